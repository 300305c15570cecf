"""Saving and continuing the `fit()` of Lightning's Trainer.

Our checkpoints are made just before a batch is fetched or an epoch begins, when the batch before
has been logged and validated. No callback is called at the first of these moments, so we wrap the
loops. Nothing is half done then, so Lightning's own repairs after a restart are turned off.
"""

from __future__ import annotations

import functools
import inspect
import os
import sys
import warnings
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from ...spec.errors import DdpwError
from ...store.pickles import find_attribute
from . import lightning, lightning_loaders, patches, switch
from .lightning_loaders import EpochStart, RandomState
from .trainings import Training, model_traits

_NEEDED = (
    "_run_stage()",
    "save_checkpoint(filepath, weights_only)",
    "_checkpoint_connector._parse_ckpt_path",
    "_logger_connector.log_metrics",
    "fit_loop._combined_loader",
    "fit_loop._data_fetcher",
    "fit_loop._last_train_dl_reload_epoch",
    "fit_loop.on_advance_start()",
    "fit_loop.on_iteration_done()",
    "fit_loop.epoch_loop.advance(data_fetcher)",
    "fit_loop.epoch_loop.batch_progress.current.completed",
    "fit_loop.epoch_loop.val_loop.on_iteration_done()",
)
_FILE = "model.ckpt"
_tuned: weakref.WeakSet[Any] = weakref.WeakSet()
"""The models whose hyperparameters a Tuner has set, perhaps differently in each attempt."""


def attach(package: ModuleType) -> None:
    """Wrap `fit` and the logging of the Trainer in one of Lightning's two packages."""
    patches.wrap(package.Trainer, "fit", functools.partial(_fit, package))
    module = sys.modules.get(f"{package.__name__}.trainer.connectors.logger_connector")
    if find_attribute(module, "_LoggerConnector.log_metrics"):  # Otherwise `fit` says so.
        patches.wrap(vars(module)["_LoggerConnector"], "log_metrics", _log)


def _log(log: Callable[..., None], connector: Any, metrics: Any, *args: Any, **kwargs: Any) -> None:
    if switch.is_on(connector.trainer.callbacks):
        switch.record(connector.trainer.global_step, metrics)
    log(connector, metrics, *args, **kwargs)


def _fit(
    package: ModuleType, fit: Callable[..., None], trainer: Any, /, *args: Any, **kwargs: Any
) -> None:
    if not switch.is_on(trainer.callbacks):
        return fit(trainer, *args, **kwargs)
    patches.require(trainer, _NEEDED, f"Lightning {package.__version__}", "2.6")
    switch.heed(trainer.callbacks)
    signature = inspect.signature(fit)
    call = signature.bind(trainer, *args, **kwargs)
    model = call.arguments["model"]
    if any(getattr(callback, "_early_exit", False) for callback in trainer.callbacks):
        _tuned.add(model)
        return fit(trainer, *args, **kwargs)
    if os.environ.get("DDPW_BOARD"):
        lightning.replace_handler(package)
    place = os.path.join(trainer.default_root_dir, str(getattr(trainer.logger, "name", "")))
    with Training(trainer.world_size, _traits(trainer, model), place) as training:
        if saved := training.checkpoint:
            call.arguments["ckpt_path"] = saved / _FILE
            if "weights_only" in signature.parameters:  # Hyperparameters may be any objects.
                call.arguments["weights_only"] = False
        else:
            call.arguments["ckpt_path"] = training.origin(call.arguments.get("ckpt_path"))
        run = _Run(package, trainer, training)
        with run.attached(has_checkpoint=call.arguments["ckpt_path"] is not None):
            return fit(*call.args, **call.kwargs)


def _traits(trainer: Any, model: Any) -> dict[str, Any]:
    given = {} if model in _tuned else getattr(model, "hparams", {})
    rates = {str(name): repr(value) for name, value in given.items() if isinstance(value, float)}
    limits = {"max_epochs": trainer.max_epochs, "max_steps": trainer.max_steps}
    return model_traits(model) | rates | limits


@dataclass(frozen=True)
class _OwnState:
    """What one rank stores beside Lightning's checkpoint, which lacks it."""

    random: RandomState
    epoch_start: EpochStart | None
    """None between two epochs."""
    metrics: dict[str, Any]
    accumulation: int
    reload_epoch: float
    """The epoch in which the training data was last loaded anew."""


class _Run:
    """One call of `fit()`."""

    def __init__(self, package: ModuleType, trainer: Any, training: Training) -> None:
        self._package, self._trainer, self._training = package, trainer, training
        self._loop = trainer.fit_loop
        self._to_restore: _OwnState | None = training.own_state() if training.checkpoint else None
        self._epoch_start = EpochStart()
        self._started: list[Any] = []
        self._seen_step = 0
        self._is_save_due = False

    def attached(self, *, has_checkpoint: bool) -> ExitStack:
        """Change the Trainer, and return what changes it back."""
        trainer, stack = self._trainer, ExitStack()
        _around(stack, trainer, "_run_stage", self._run_stage)
        stack.enter_context(patches.replaced(trainer, **{lightning.ASKS_TO_STOP: True}))
        if self._training.checkpoint:
            _around(stack, trainer.strategy, "load_checkpoint", self._load)
        if not has_checkpoint:  # Lightning would take any job's hpc_ckpt_N.ckpt in its folder.
            connector = trainer._checkpoint_connector
            _around(stack, connector, "_parse_ckpt_path", lambda *args, **kwargs: None)
        return stack

    def _load(self, load: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Keep each ModelCheckpoint from forgetting its best score in a new version's folder."""
        checkpoint = load(*args, **kwargs)
        for callback in self._trainer.checkpoint_callbacks:
            state = checkpoint.get("callbacks", {}).get(callback.state_key, {})
            if "dirpath" in state:
                state["dirpath"] = callback.dirpath
        return checkpoint

    def _run_stage(self, run_stage: Callable[[], None]) -> None:
        trainer, loop, own = self._trainer, self._loop, self._to_restore
        if not trainer.training:
            return run_stage()
        self._training.begin(trainer.ckpt_path)
        self._seen_step = trainer.global_step
        if own:
            trainer.callback_metrics.update(own.metrics)
            trainer.accumulate_grad_batches = own.accumulation
        if own and self._training.progress.finished:
            self._end_restart()
            return own.random.restore([])
        with ExitStack() as stack:
            _around(stack, loop, "on_advance_start", self._before_epoch)
            _around(stack, loop.epoch_loop, "advance", self._before_batch)
            _around(stack, trainer, "save_checkpoint", self._note_save)
            combined = sys.modules[f"{self._package.__name__}.utilities.combined_loader"]
            plain = patches.wrap(combined.CombinedLoader, "__iter__", self._note_iter)
            stack.callback(setattr, combined.CombinedLoader, "__iter__", plain)
            if own:
                warnings.filterwarnings("ignore", "You're resuming from a checkpoint that ended")
            run_stage()
        return self._save(None, finished=True)

    @property
    def _loaders(self) -> list[Any]:
        return getattr(self._loop._combined_loader, "flattened", [])

    def _end_restart(self) -> None:
        for loop in (self._loop, self._loop.epoch_loop, self._loop.epoch_loop.val_loop):
            loop.on_iteration_done()

    def _note_save(self, save: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        self._is_save_due = True
        save(*args, **kwargs)

    def _note_iter(self, start: Callable[[Any], Any], combined: Any) -> Any:
        if combined is self._loop._combined_loader:
            lasting = [each for each in self._loaders if getattr(each, "persistent_workers", False)]
            had_workers = any(each is old for each in lasting for old in self._started)
            self._epoch_start = EpochStart(RandomState.now(self._loaders), had_workers=had_workers)
            self._started = lasting
        return start(combined)

    def _before_epoch(self, begin_epoch: Callable[[], None]) -> None:
        if (own := self._to_restore) and own.epoch_start is None:
            self._to_restore = None
            self._end_restart()
            self._loop._last_train_dl_reload_epoch = own.reload_epoch
            own.random.restore(self._loaders)
        self._pause(None)
        begin_epoch()

    def _before_batch(self, advance: Callable[[Any], None], fetcher: Any) -> None:
        batches = self._loop.epoch_loop.batch_progress.current.completed
        if (own := self._to_restore) and own.epoch_start:
            self._to_restore = None
            self._end_restart()
            self._loop._last_train_dl_reload_epoch = own.reload_epoch
            lightning_loaders.skip(fetcher, batches, own.epoch_start)
            self._epoch_start = own.epoch_start
            own.random.restore(self._loaders)
        elif batches == 0:
            self._epoch_start.at_first_batch = RandomState.now(self._loaders)
        else:
            self._pause(self._epoch_start)
        advance(fetcher)

    def _pause(self, epoch_start: EpochStart | None) -> None:
        """Save or stop if that is due, but only after a step, when no gradients are pending."""
        trainer = self._trainer
        if trainer.global_step == self._seen_step:
            return
        self._seen_step, stopping = trainer.global_step, self._training.should_stop()
        if stopping or self._is_save_due:
            self._save(epoch_start)
        if stopping:
            for logger in trainer.loggers:
                logger.finalize("finished")
            self._training.leave()

    def _save(self, epoch_start: EpochStart | None, *, finished: bool = False) -> None:
        trainer = self._trainer
        metrics = {name: value.cpu() for name, value in trainer.callback_metrics.items()}
        random, reloaded = RandomState.now(self._loaders), self._loop._last_train_dl_reload_epoch
        own = _OwnState(random, epoch_start, metrics, trainer.accumulate_grad_batches, reloaded)
        self._training.save(trainer.global_step, self._write, own, finished=finished)
        self._is_save_due = False

    def _write(self, folder: Path) -> None:
        strategy = self._trainer.strategy
        writer = strategy.checkpoint_io
        if isinstance(writer, self._package.plugins.AsyncCheckpointIO):  # It would return early.
            strategy.checkpoint_io = writer.checkpoint_io
        try:
            self._trainer.save_checkpoint(folder / _FILE, weights_only=False)
        finally:
            strategy.checkpoint_io = writer
        if self._trainer.is_global_zero and not (folder / _FILE).exists():
            raise DdpwError(f"auto_resume could not save: Lightning wrote nothing to {folder}.")


def _around(stack: ExitStack, owner: Any, name: str, around: Callable[..., Any]) -> None:
    """Until the stack closes, make one object's method call `around(method, ...)`."""
    method = functools.partial(around, getattr(owner, name))
    stack.enter_context(patches.replaced(owner, **{name: method}))
