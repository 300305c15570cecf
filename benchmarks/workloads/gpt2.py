"""Three steps of a small GPT-2 under Hugging Face's Trainer.

With the argument `fail`, the last rank fails in the first attempt. Rank 0 then prints the seconds
from that failure until all ranks have taken a step again.
"""

import os
import sys
import time
from pathlib import Path

import torch
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)

FAILED = Path("failed-at")


class Failing(TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step != 1:
            return
        if os.environ["TORCHELASTIC_RESTART_COUNT"] != "0":
            if state.is_world_process_zero:
                print("again after", time.time() - float(FAILED.read_text()))
        elif args.process_index == args.world_size - 1:
            FAILED.write_text(str(time.time()))
            raise RuntimeError("a planned failure")


set_seed(0)
config = GPT2Config(
    vocab_size=64, n_positions=16, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
)
data = [{"input_ids": text, "labels": text} for text in torch.randint(64, (256, 16))]
arguments = TrainingArguments(
    "gpt2-out", max_steps=3, save_strategy="no", use_cpu=True, disable_tqdm=True
)
callbacks = [Failing()] if "fail" in sys.argv else []
result = Trainer(
    GPT2LMHeadModel(config), arguments, train_dataset=data, callbacks=callbacks
).train()
print("loss", result.training_loss)
torch.distributed.destroy_process_group()
