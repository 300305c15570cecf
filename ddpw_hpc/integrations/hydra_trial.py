"""What a rank does for one job of a Hydra multirun. Stored payloads name this module."""

from __future__ import annotations

import dataclasses
import functools
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle
from hydra import version
from hydra.core import utils
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig, OmegaConf, flag_override

from ..node.common import hydra_folders, project_imports
from ..store.folder import JobFolder
from . import hydra_surroundings
from .submitit_environment import job_id

OUTCOME = "_ddpw_job_return"
"""The attribute of a task's exception that holds its pickled JobReturn.

From version 1.4 on, Hydra keeps the exception's frames in that.
"""


@dataclasses.dataclass
class App:
    """What Hydra knows of the caller's program, apart from the config of a trial."""

    version_base: Any
    search_path: list[tuple[str, str]]
    """Each provider of configs, with its path."""
    stored: list[Any]
    """The program's own entries in the ConfigStore."""
    context: Any
    """The HydraContext without its loader. In place of callbacks that the rank has to build from
    the config, it has their class."""


class Task(functools.partial[Any]):
    """The app's function, called through Hydra's `run_job`.

    It is a partial so that the app's function decides what the job's project and imports are.
    """

    def __call__(self, /, config: DictConfig, *, app: App) -> Any:
        rank, composer = int(os.environ["RANK"]), _Composer(app, config.hydra.job.name)
        version.VersionBase.instance().setbase(app.version_base)
        utils.JobRuntime().set("name", config.hydra.job.name)
        GlobalHydra.instance().hydra = composer  # type: ignore[assignment]
        job, trial = JobFolder(Path(os.environ["DDPW_JOB_DIR"])), int(os.environ["DDPW_TRIAL"])
        with flag_override(config.hydra, "readonly", False):
            config.hydra.job.id = job_id(job, trial)
            config.hydra.runtime.cwd = os.getcwd()
            logs = hydra_folders.resolved(config, lambda: config.hydra.launcher.submitit_folder)
            hydra_surroundings.enter(job, config.hydra.job.id, os.path.abspath(str(logs)))
            folder = hydra_folders.settle_trial(config)
        if rank:
            _keep_files_apart(config, folder, rank)
        context = dataclasses.replace(app.context, config_loader=composer)
        if isinstance(context.callbacks, type):
            context.callbacks = context.callbacks(config)
        outcome = hydra_folders.plain(utils.run_job)(
            hydra_context=context,
            task_function=self.func,
            config=config,
            job_dir_key="hydra.sweep.dir",
            job_subdir_key="hydra.sweep.subdir",
        )
        try:
            return outcome.return_value  # This raises the exception that `run_job` has caught.
        except Exception as error:
            if getattr(outcome, "_remote_traceback", None):
                with suppress(Exception):  # Without it, the traceback is shown as text.
                    outcome.cfg = outcome.hydra_cfg = None
                    vars(error)[OUTCOME] = cloudpickle.dumps(outcome)
            raise


def _keep_files_apart(config: DictConfig, folder: str, rank: int) -> None:
    """Keep a later rank from writing the configs and the log that rank 0 writes."""
    settings = config.hydra
    with flag_override(settings, ["readonly", "struct"], False):
        settings.runtime.output_dir = folder.replace("${", "\\${")
        # A callback may write beside the configs, so then each rank needs a place for them.
        has_own = settings.callbacks and settings.output_subdir is not None
        settings.output_subdir = f"{settings.output_subdir}/rank-{rank}" if has_own else None
        for handler in (OmegaConf.select(settings, "job_logging.handlers") or {}).values():
            name = hydra_folders.resolved(config, functools.partial(handler.get, "filename"))
            if name and not name.startswith("/dev/"):
                stem, suffix = os.path.splitext(name)
                handler.filename = f"{stem}.rank-{rank}{suffix}".replace("${", "\\${")


class _Composer:
    """Stands in for the caller's Hydra, so that `hydra.compose` reads the job's frozen configs.

    The real one is made on first use, because that loads every plugin and few tasks need it.
    """

    def __init__(self, app: App, name: str) -> None:
        self._app, self._name = app, name

    @functools.cached_property
    def _hydra(self) -> Any:
        from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
        from hydra._internal.hydra import Hydra
        from hydra.core.plugins import Plugins

        Plugins.instance()
        job, search_path = JobFolder(Path(os.environ["DDPW_JOB_DIR"])), ConfigSearchPathImpl()
        for provider, path in self._app.search_path:
            folder = path.removeprefix("file://")
            is_folder = os.path.isabs(folder)
            search_path.append(provider, project_imports.frozen(job, folder) if is_folder else path)
        for entry in self._app.stored:
            ConfigStore.instance().store(entry.name, entry.node, entry.group, entry.package)
        GlobalHydra.instance().clear()
        return Hydra.create_main_hydra2(self._name, search_path)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._hydra, name)
