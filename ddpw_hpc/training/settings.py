"""The Trainer's own options, checked. This imports no torch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from ..spec import checks
from ..spec.errors import ArgumentTypeError, did_you_mean

HOOKS = ("on_fit_start", "on_step_end", "on_epoch_end", "on_fit_end")
_PRECISIONS = {"32": "fp32", "32-true": "fp32", "16": "fp16", "16-mixed": "fp16"}
_PRECISIONS |= {"bf16-mixed": "bf16"}


@dataclass
class Settings:
    """The Trainer's options, checked and normalised. docs/training.md describes the fields."""

    max_epochs: int | None
    max_steps: int | None
    precision: str
    accumulate_grad_batches: int
    gradient_clip_val: float | None
    checkpoint_every: int | str | None
    checkpoint_dir: str | None
    log_every: int
    progress: bool
    callbacks: Sequence[Any]
    ddp_options: Mapping[str, Any]

    def __post_init__(self) -> None:
        for name in ("max_epochs", "max_steps", "accumulate_grad_batches", "log_every"):
            if getattr(self, name) is not None or not name.startswith("max"):
                setattr(self, name, checks.whole(1)(name, getattr(self, name)))
        if self.max_steps is None:
            self.max_epochs = self.max_epochs or 1
        spelt = _PRECISIONS.get(str(self.precision), self.precision)
        self.precision = checks.one_of("fp32", "bf16", "fp16")("precision", spelt)
        clip: object = self.gradient_clip_val
        if clip is not None and (isinstance(clip, bool) or not isinstance(clip, Real) or clip <= 0):
            raise checks.refuse("gradient_clip_val", "a positive number", clip)
        checks.flag("progress", self.progress)
        every = self.checkpoint_every
        if every is not None and not self.checkpoint_seconds:
            self.checkpoint_every = checks.whole(1)("checkpoint_every", every)
        if self.checkpoint_dir is not None:
            self.checkpoint_dir = checks.path("checkpoint_dir", self.checkpoint_dir)
        if not isinstance(self.ddp_options, Mapping):
            raise checks.refuse("ddp_options", "a dict of DDP's keywords", self.ddp_options)
        given = self.callbacks
        self.callbacks = list(given) if isinstance(given, list | tuple) else [given]
        for callback in self.callbacks:
            _check_callback(callback)

    @property
    def checkpoint_seconds(self) -> float | None:
        """The seconds between checkpoints, or None unless `checkpoint_every` is a duration."""
        every = self.checkpoint_every
        if not isinstance(every, str) or every.isdecimal():
            return None
        return float(checks.duration(1)("checkpoint_every", every))


OPTION_NAMES = tuple(field.name for field in fields(Settings))


def hooks(callback: Any) -> dict[str, Any]:
    """Return a callback's hooks by name. A plain function stands for `on_epoch_end`."""
    found = {name: getattr(callback, name) for name in HOOKS if hasattr(callback, name)}
    return found or ({"on_epoch_end": callback} if callable(callback) else {})


def _check_callback(callback: Any) -> None:
    if isinstance(callback, type):
        raise ArgumentTypeError(f"callbacks takes instances: write {callback.__name__}().")
    known = f"The Trainer calls {', '.join(HOOKS)}."
    for name in dir(callback):
        if name.startswith("on_") and name not in HOOKS and callable(getattr(callback, name)):
            raise ArgumentTypeError(
                f"{type(callback).__name__}.{name} would never be called. "
                f"{known}{did_you_mean(name, HOOKS)}"
            )
    if not hooks(callback):
        raise ArgumentTypeError(
            f"The callback {callback!r} is no function and has no hook. {known}"
        )
