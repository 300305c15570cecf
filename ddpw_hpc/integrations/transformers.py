"""The callback that makes one Hugging Face Trainer save at the stop notice, and continue later."""

from __future__ import annotations

import importlib
from typing import Any

from transformers import TrainerCallback

from ..node.frameworks import auto_resume, switch

__all__ = ["AutoResume"]


class AutoResume(switch.Switch, TrainerCallback):  # type: ignore[misc]
    """Does for one Trainer what `auto_resume` does for a job. Outside a job it does nothing."""

    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        self._check_heeded("Add it before train(), which must call the Trainer's own train().")


# No callback can choose the checkpoint, so `train` has to look for this one.
auto_resume.attach(importlib.import_module("transformers.trainer"))
