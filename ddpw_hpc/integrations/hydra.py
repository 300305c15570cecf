"""A Hydra multirun as a sweep. The launcher in `hydra_plugins.ddpw_launcher` calls this.

Each trial's config is composed here, in the caller, so that no later edit can change it.
"""

from __future__ import annotations

import dataclasses
import io
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import cloudpickle
from hydra import version
from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn, JobStatus, filter_overrides
from hydra.errors import CompactHydraException
from hydra.experimental.callback import Callback
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf, flag_override
from omegaconf.errors import OmegaConfBaseException

from ..control.bundle.configs import secrets_read_by
from ..control.bundle.sweep_spec import SweepSpec, bounded
from ..control.config.platform_text import literal
from ..control.submit import submission
from ..control.sweep import Sweep
from ..control.trial import Trial
from ..node.common import hydra_folders
from ..spec.errors import DdpwError, PlatformError
from ..spec.jobspec import JobSpec
from ..spec.messages import plural, say, warn
from ..spec.states import State
from ..store import pickles
from ..store.folder import JobFolder
from . import hydra_settings
from .hydra_trial import OUTCOME, App, Task
from .submitit_environment import job_id

log = logging.getLogger(__name__)


class LauncherError(DdpwError, CompactHydraException):
    """One of our errors, in the form that Hydra prints without a traceback."""


@contextmanager
def _told_plainly(prefix: str = "") -> Iterator[None]:
    try:
        yield
    except DdpwError as error:
        raise LauncherError(f"ddpw: {prefix}{error}") from error


class Multirun:
    """One multirun. Its sweeper hands over batches of overrides, and each becomes a sweep."""

    def __init__(
        self,
        keys: Mapping[str, Any],
        context: HydraContext,
        function: TaskFunction,
        config: DictConfig,
    ) -> None:
        self._context, self._function, self._config = context, function, config
        self._secrets = secrets_read_by(config)
        self._composed: dict[tuple[str, ...], DictConfig] = {}
        self._load = context.config_loader.load_sweep_config
        is_basic = config.hydra.sweeper._target_.endswith(".basic_sweeper.BasicSweeper")
        with _told_plainly("hydra.launcher: "):
            self._settings = self._read(keys)
            if self._settings.platform.detach:
                self._check_detach(is_basic)
        if is_basic:
            vars(context.config_loader)["load_sweep_config"] = self._load_and_keep

    def _read(self, keys: Mapping[str, Any]) -> hydra_settings.Settings:
        written: Any = OmegaConf.to_container(self._config.hydra.launcher)
        chosen = {
            key: OmegaConf.to_container(value, resolve=True)
            if OmegaConf.is_config(value)
            else value
            for key, value in keys.items()
            if written.get(key) != f"${{.fallback.{key}}}"
        }
        for key, value in chosen.items():
            for name in (name for name, text in self._secrets.items() if text in str(value)):
                raise PlatformError(
                    f"{key} holds the value of {name}, which looks like a secret and would be "
                    f"stored with the job. Use hydra.launcher.secrets=[{name}] instead."
                )
        fallback: Any = chosen.pop("fallback")
        return hydra_settings.read(chosen, fallback)

    def _check_detach(self, is_basic: bool) -> None:
        sweeper = self._config.hydra.sweeper
        if not is_basic:
            raise PlatformError(
                f"detach=true returns before any trial has a result, but "
                f"{sweeper._target_.rpartition('.')[2]} needs the results to go on. Leave detach "
                "out, or use Hydra's basic sweeper."
            )
        if sweeper.get("max_batch_size"):
            raise PlatformError(
                "detach=true cannot wait for one batch before the next, as "
                "hydra.sweeper.max_batch_size asks. Use hydra.launcher.parallelism instead."
            )
        for callback in self._context.callbacks.callbacks:
            if getattr(type(callback), "on_multirun_end", None) not in (
                None,
                Callback.on_multirun_end,
            ):
                warn(
                    f"with detach=true, {type(callback).__name__}.on_multirun_end is called "
                    "before the trials have run."
                )

    def _load_and_keep(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        """Compose a config, and keep it for its trial.

        The basic sweeper composes every config to check it, and a second time would cost as much.
        """
        config = self._composed[tuple(sweep_overrides)] = self._load(master_config, sweep_overrides)
        return config

    def _trial_config(self, overrides: Sequence[str], number: int) -> DictConfig:
        config = self._composed.pop(tuple(overrides), None)
        config = self._load(self._config, list(overrides)) if config is None else config
        settings, platform = config.hydra, self._settings.platform
        with flag_override(settings, ["readonly", "struct"], False):
            settings.job.num = number
            for name in settings.job.env_copy:  # The rank reads it, so that it is not stored.
                settings.job.env_set[name] = f"${{oc.env:{name}}}"
            # As plain data, this does not need the sweeper's plugin on the node.
            sweeper = OmegaConf.to_container(settings.sweeper, enum_to_str=True)
            settings.sweeper = None
            settings.sweeper = sweeper
            settings.launcher.nodes = platform.n_nodes
            settings.launcher.tasks_per_node = platform.n_procs_per_node
            if platform.n_gpus_per_node:
                settings.launcher.gpus_per_node = platform.n_gpus_per_node
        return config

    def _app(self) -> App:
        context: Any = self._context
        search_path = context.config_loader.get_search_path().get_path()
        return App(
            version.getbase(),
            [(str(element.provider), str(element.path)) for element in search_path],
            list(_own_entries(ConfigStore.instance().repo)),
            dataclasses.replace(context, config_loader=None, callbacks=self._callbacks()),
        )

    def _callbacks(self) -> Any:
        """Return the callbacks as they are now, or their class if they must not be stored."""
        callbacks = self._context.callbacks
        with suppress(Exception):
            data = cloudpickle.dumps(callbacks)
            if not any(os.fsencode(text) in data for text in self._secrets.values()):
                return callbacks
        return type(callbacks)

    def launch(self, batch: Sequence[Sequence[str]], first: int) -> list[JobReturn]:
        """Run a trial for each list of overrides, and return what Hydra's sweepers expect."""
        settings, platform = self._settings, self._settings.platform
        folder = Path(str(self._config.hydra.sweep.dir))
        folder.mkdir(parents=True, exist_ok=True)
        if "mode" in self._config.hydra.sweep:
            folder.chmod(int(str(self._config.hydra.sweep.mode), 8))
        with _told_plainly():
            configs = [self._trial_config(one, n) for n, one in enumerate(bounded(batch), first)]
            labels = [_columns(one, n if first else None) for n, one in enumerate(batch, first)]
            calls = [((config,), dict[str, Any]()) for config in configs]
            job = submission.submit(
                JobSpec(platform, "remote", Task(self._function), kwargs={"app": self._app()}),
                SweepSpec(calls, settings.parallelism, settings.pack, labels, made_by="Hydra"),
                attached=not platform.detach,
            )
            if job.manifest.away and platform.verbose:
                say(
                    f"Hydra's output folders will be on {job.where}. After the sweep, "
                    f"`ddpw fetch {job.id} FOLDER` brings those that lie in the project."
                )
            if platform.detach:
                print(job.id, flush=True)
                return [_described(job, *pair) for pair in enumerate(configs)]
            for number, overrides in enumerate(batch, first):
                log.info(f"\t#{number} : {' '.join(filter_overrides(overrides))}")
            return _awaited(job, configs)


def _own_entries(group: Mapping[str, Any]) -> Iterator[Any]:
    """Yield the entries of the ConfigStore that are neither Hydra's nor a plugin's."""
    for name, entry in group.items():
        if isinstance(entry, Mapping):
            yield from _own_entries(entry) if name != "hydra" else ()
        elif entry.provider != "hydra":
            yield entry


def _columns(overrides: Sequence[str], number: int | None) -> dict[str, Any]:
    """Return a trial's overrides as columns, with Hydra's number if that is not the trial's."""
    columns: dict[str, Any] = {} if number is None else {"hydra.job.num": number}
    for override in overrides:
        key, _, text = override.partition("=")
        if key.startswith("~"):
            columns[key[1:]] = "~"
        elif not key.lstrip("+").startswith(("hydra.", "hydra/")):
            value = literal(text)
            columns[key.lstrip("+")] = value if isinstance(value, str | int | float) else text
    return columns


def _awaited(job: JobFolder, configs: list[DictConfig]) -> list[JobReturn]:
    sweep = Sweep(job)
    if sweep.wait() is State.CANCELLED:  # A sweeper must not take this for a batch of bad values.
        raise DdpwError(f"sweep {job.id} was cancelled. `ddpw retry {job.id}` runs what is left.")
    returns = [_with_outcome(_described(job, t.index, configs[t.index]), t) for t in sweep]
    if failed := sum(one.status is JobStatus.FAILED for one in returns):
        say(
            f"{failed} of {plural(len(returns), 'trial')} failed. `ddpw result {job.id}` lists "
            f"them, and `ddpw retry {job.id}` runs them again."
        )
    return returns


def _with_outcome(outcome: JobReturn, trial: Trial) -> JobReturn:
    if (error := trial.error) is None:
        outcome.return_value = trial.result()
        return outcome
    outcome.status, outcome.return_value = JobStatus.FAILED, LauncherError(str(error))
    if original := error.__cause__:  # Sweepers and callers expect the task's own exception.
        with suppress(Exception):
            own: JobReturn = pickles.Unpickler(io.BytesIO(vars(original).pop(OUTCOME))).load()
            kept = ("cfg", "hydra_cfg", "working_dir")
            return dataclasses.replace(own, **{name: getattr(outcome, name) for name in kept})
        # Our error has the traceback, as text.
        outcome.return_value, error.__cause__, original.__cause__ = original, None, error
    return outcome


def _described(job: JobFolder, index: int, config: DictConfig) -> JobReturn:
    """Return a trial's JobReturn, with None for its value. It takes the config apart."""
    settings = config.hydra
    overrides: Any = OmegaConf.to_container(settings.overrides.task)
    outcome = JobReturn(overrides)
    outcome.status, outcome.task_name = JobStatus.COMPLETED, settings.job.name
    with flag_override(settings, ["readonly", "struct"], False):
        settings.job.id = job_id(job, index)
        with suppress(OmegaConfBaseException):  # Its name may need a variable of the rank's.
            folder = hydra_folders.of_trial(config, str(job.path), index)
            settings.runtime.output_dir = folder.replace("${", "\\${")
            moves = settings.job.chdir or (
                settings.job.chdir is None and not version.base_at_least("1.2")
            )
            outcome.working_dir = folder if moves else os.getcwd()
    outcome.hydra_cfg = OmegaConf.masked_copy(config, "hydra")
    outcome.cfg = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    return outcome
