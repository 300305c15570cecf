"""A tiny GPT-2 that outlasts time limits: `ddpw run --auto-resume train_hugging_face.py`.

It is an ordinary Hugging Face script, which knows nothing of ddpw and downloads nothing.
"""

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

set_seed(0)
config = GPT2Config(
    vocab_size=32, n_positions=16, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
)
model = GPT2LMHeadModel(config)
# Each text counts upwards from a random token, so the model has to learn to add one.
texts = (torch.randint(32, (256, 1)) + torch.arange(16)) % 32
data = [{"input_ids": text, "labels": text} for text in texts]

arguments = TrainingArguments(
    "tiny-gpt2",
    max_steps=60,
    learning_rate=0.01,
    logging_steps=10,
    save_steps=25,
    disable_tqdm=True,
    use_cpu=not torch.cuda.is_available(),
)
trainer = Trainer(model, arguments, train_dataset=data[:224], eval_dataset=data[224:])
trainer.train()
loss = trainer.evaluate()["eval_loss"]
trainer.save_model()
if trainer.is_world_process_zero():
    print(f"The loss is {loss:.3f} after {trainer.state.global_step} steps.")
