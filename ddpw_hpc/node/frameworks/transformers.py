"""Saving and continuing the `train()` of Hugging Face's Trainer.

Our checkpoints are made just before a step or an epoch begins. By then the step before has been
logged and evaluated, and it is where the Trainer restores the random state when it resumes.
"""

from __future__ import annotations

import inspect
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import Any

from ...spec.messages import warn
from ..common import grace
from . import patches, switch
from .trainings import Training, model_traits

_NEEDED = (
    "_save_checkpoint(model, trial)",
    "_load_rng_state(checkpoint)",
    "set_initial_training_values",
    "callback_handler.callbacks",
    "state.stateful_callbacks",
)
_TRAITS = (
    "learning_rate",
    "weight_decay",
    "num_train_epochs",
    "max_steps",
    "gradient_accumulation_steps",
)


def attach(module: ModuleType) -> None:
    """Wrap `train` and `log` of the Trainer in `transformers.trainer`."""
    patches.wrap(module.Trainer, "train", _train)
    patches.wrap(module.Trainer, "log", _log)


def _callbacks(trainer: Any) -> list[Any]:
    return getattr(getattr(trainer, "callback_handler", None), "callbacks", [])


def _log(log: Callable[..., None], trainer: Any, logs: Any, *args: Any, **kwargs: Any) -> None:
    log(trainer, logs, *args, **kwargs)
    if switch.is_on(_callbacks(trainer)):
        switch.record(trainer.state.global_step, logs)


def _train(train: Callable[..., Any], trainer: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not switch.is_on(_callbacks(trainer)):
        return train(trainer, *args, **kwargs)
    version = sys.modules["transformers"].__version__
    patches.require(trainer, _NEEDED, f"transformers {version}", "5.27")
    switch.heed(_callbacks(trainer))
    call = inspect.signature(train).bind(trainer, *args, **kwargs)
    if call.arguments.get("trial") is not None:
        warn("auto_resume leaves hyperparameter_search() alone, because its trials do not repeat.")
        return train(trainer, *args, **kwargs)

    def train_from(checkpoint: str | None) -> Any:
        call.arguments["resume_from_checkpoint"] = checkpoint
        return train(*call.args, **call.kwargs)

    settings = trainer.args
    traits = model_traits(trainer.model) | {name: getattr(settings, name) for name in _TRAITS}
    if not settings.auto_find_batch_size:
        traits["batch size"] = settings.train_batch_size
    with Training(settings.world_size, traits, str(settings.output_dir)) as training:
        return _Run(trainer, training).train(
            train_from, call.arguments.get("resume_from_checkpoint")
        )


class _Run:
    """One call of `train()`. It is also the callback through which we see that call's events."""

    def __init__(self, trainer: Any, training: Training) -> None:
        self._trainer, self._training = trainer, training
        self._origin: Any = None
        self._seen_step = 0
        self._is_save_due = False

    def train(self, train_from: Callable[[str | None], Any], given: Any) -> Any:
        """Train from our checkpoint, or else from the one that the script has `given`."""
        trainer, training = self._trainer, self._training
        _turn_off_jit_checkpoints(trainer)
        self._origin = self._choose(given)
        with ExitStack() as stack:
            _callbacks(trainer).insert(0, self)
            stack.callback(trainer.remove_callback, self)
            if training.checkpoint:
                stack.enter_context(patches.replaced(trainer.args, eval_on_start=False))
            if training.progress.finished:
                return self._load_end(train_from)
            result = train_from(self._origin)
        self._save(result)
        return result

    def _choose(self, given: Any) -> Any:
        if saved := self._training.checkpoint:
            return str(saved / f"checkpoint-{self._training.progress.step}")
        origin = self._training.origin(given)
        if origin is True:  # If there is none, the Trainer is left to say so.
            find = sys.modules["transformers.trainer_utils"].get_last_checkpoint
            return find(self._trainer.args.output_dir) or True
        return origin or None

    def _load_end(self, train_from: Callable[[str | None], Any]) -> Any:
        """Bring back the end of a finished training. Left alone, the Trainer would go on."""
        trainer = self._trainer
        plan = trainer.set_initial_training_values

        def no_epochs(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
            return (0, *plan(*args, **kwargs)[1:])

        with (
            patches.replaced(trainer, set_initial_training_values=no_epochs, log=_ignore),
            patches.replaced(trainer.args, load_best_model_at_end=False),
        ):
            train_from(self._origin)
        trainer._load_rng_state(self._origin)
        return self._training.own_state()

    def _save(self, result: Any = None) -> None:
        """Save a checkpoint of ours, which is the last if the training has a `result`."""
        trainer = self._trainer

        def write(folder: Path) -> None:
            # The script's own checkpoints, its best one and its repository must not be touched.
            with patches.replaced(
                trainer.args,
                output_dir=str(folder),
                save_strategy=type(trainer.args.save_strategy)("no"),
                save_total_limit=None,
                save_only_model=False,
                save_on_each_node=False,
                push_to_hub=False,
            ):
                trainer._save_checkpoint(trainer.model_wrapped, None)

        self._training.save(trainer.state.global_step, write, result, finished=result is not None)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("on_"):
            return _ignore
        raise AttributeError(name)

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._seen_step = state.global_step
        self._training.begin(self._origin)
        if self._training.checkpoint and not args.restore_callback_states_from_checkpoint:
            _restore_callbacks(_callbacks(self._trainer), state.stateful_callbacks)

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._is_save_due = True

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.global_step == self._seen_step:  # Each attempt takes at least one step.
            return
        self._seen_step, stopping = state.global_step, self._training.should_stop()
        if stopping or self._is_save_due:
            self._is_save_due = False
            self._save()
        if stopping:
            self._training.leave()

    on_epoch_begin = on_step_begin


def _ignore(*args: Any, **kwargs: Any) -> None:
    """Stand in for an event or a method that is to do nothing."""


def _restore_callbacks(callbacks: list[Any], states: dict[str, Any]) -> None:
    """Give callbacks such as early stopping their saved state, and keep the script's objects."""
    for name, saved in states.items():
        alike = [callback for callback in callbacks if type(callback).__name__ == name]
        history = saved if isinstance(saved, list) else [saved]  # Each save appends to a list.
        for callback, state in zip(reversed(alike), reversed(history), strict=False):
            for attribute, value in state.get("attributes", {}).items():
                setattr(callback, attribute, value)


def _turn_off_jit_checkpoints(trainer: Any) -> None:
    """Undo `enable_jit_checkpoint`, under which `train()` would return as if it had finished."""
    for callback in list(_callbacks(trainer)):
        if manager := getattr(callback, "jit_manager", None):
            trainer.remove_callback(callback)
            if getattr(signal.getsignal(signal.SIGTERM), "__self__", None) is manager:
                before = getattr(manager, "_original_sigterm_handler", None)
                signal.signal(signal.SIGTERM, before or signal.SIG_DFL)
                grace.outlast_warning()
