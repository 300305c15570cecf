"""The records of `auto_resume`: how far a training has come, and where an attempt took it up."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .folder import Attempt

START = "resumed.json"
NO_TRAINER = (
    "auto_resume is on, but no Trainer of Hugging Face or Lightning has begun to train. Only "
    "their train() and fit() are saved and continued. A loop of your own must save when "
    "context().should_stop() is true, and then call context().requeue()."
)


@dataclass(frozen=True)
class Progress:
    """`progress.json`: the state of one call of `train()` or `fit()`, over all attempts."""

    traits: dict[str, Any] = field(default_factory=dict)
    """What tells this training from another."""
    place: str = ""
    """The folder that the script gave its Trainer, without dates."""
    origin: str | None = None
    """The checkpoint that the script itself started the first attempt from."""
    checkpoint: str | None = None
    """The name of our latest complete checkpoint."""
    step: int = 0
    finished: bool = False


@dataclass(frozen=True)
class Start:
    """`resumed.json`: where the latest training of an attempt began."""

    number: int
    """Which of the program's trainings it is, counted from 1."""
    step: int | None
    """The step of our checkpoint, or None if there was none."""
    finished: bool = False

    def __str__(self) -> str:
        which = "The training" if self.number == 1 else f"Training {self.number}"
        if self.step is None:
            return f"{which} started from its beginning, since it had no checkpoint yet."
        if self.finished:
            return f"{which} had finished at step {self.step}, so its end was loaded."
        return f"{which} resumed at step {self.step}."


def start_of(stage: Attempt) -> Start | None:
    return stage.read(START, Start)
