"""Keeping Hydra's runs from overwriting each other's output folders.

Hydra names a folder after the second in which a run starts, and a launcher starts many at once.
Any Python of a job may load this file, so it imports nearly nothing until Hydra is imported.
"""

from __future__ import annotations

import os
import sys
import time

from .import_hooks import when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_SECONDS = ("%S", "%s", "%f", "%T", "%X", "%c")
_PATIENCE = 120
_SWEEP_KEYS = ("hydra.sweep.dir", "hydra.sweep.subdir")


def keep_apart() -> None:
    """Choose each run's folder from now on, as soon as this process has imported Hydra."""
    when_imported("hydra.core.utils", _wrap_run_job)


def _say(message: str) -> None:
    if os.environ.get("RANK", "0") == "0":
        print(f"ddpw: {message}", file=sys.stderr, flush=True)


def _wrap_run_job(utils: Any) -> None:
    import functools
    import inspect

    original = getattr(utils, "run_job", None)
    if hasattr(original, "keeps_apart"):
        return
    if not original or not {"config", "job_dir_key"} <= {*inspect.signature(original).parameters}:
        _say("warning: this Hydra is unknown to ddpw, so runs may share an output folder.")
        return

    @functools.wraps(original)
    def run_job(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        if "DDPW_OUTPUT_DIR" in os.environ:
            _settle(given["config"], given["job_dir_key"], given.get("job_subdir_key"))
        return original(*args, **kwargs)

    vars(run_job)["keeps_apart"] = True
    for name, module in list(sys.modules.items()):  # A preloaded Hydra has copied the name.
        if name.startswith("hydra.") and vars(module).get("run_job") is original:
            vars(module)["run_job"] = run_job


def plain(run_job: Any) -> Any:
    """Return Hydra's `run_job` as it was before `keep_apart`."""
    return run_job.__wrapped__ if hasattr(run_job, "keeps_apart") else run_job


def resolved(config: Any, read: Callable[[], str]) -> str:
    """Return what `read` gives while `${hydra:...}` refers to this config."""
    from hydra.core.hydra_config import HydraConfig

    holder = HydraConfig.instance()
    before, holder.cfg = holder.cfg, config  # `set_config` would spend its time on a copy.
    try:
        return read()
    finally:
        holder.cfg = before


def _named(config: Any, *keys: str | None) -> str:
    from omegaconf import OmegaConf

    parts = (str(OmegaConf.select(config, key)) for key in keys if key)
    return resolved(config, lambda: os.path.abspath(os.path.join(*parts)))


def _pattern(config: Any, asked: str, *keys: str | None) -> str | None:
    """Return the folder with the patterns of `${now:...}` in it, if it is named by the second."""
    from omegaconf import OmegaConf

    times = dict(clock := OmegaConf.get_cache(config)["now"])
    clock.update({pattern: ",".join(pattern) for pattern in times})
    try:
        timeless = _named(config, *keys)
    finally:
        clock.update(times)
    return timeless if timeless != asked and any(code in timeless for code in _SECONDS) else None


def _settle(config: Any, key: str, subkey: str | None) -> None:
    """Point the config at the folder that this run gets."""
    asked = _named(config, key, subkey)
    if timeless := _pattern(config, asked, key, subkey):
        folder = _timed(asked, f"{timeless} {config.hydra.overrides.task}")
    else:
        folder = _fixed(asked)
    _point(config, subkey or key, asked, folder)


def settle_trial(config: Any) -> str:
    """Point the config of a launcher's trial at its folder, and return that.

    It is the same on every rank and in every try, so that a trial can resume from its files.
    """
    asked, inside = _named(config, *_SWEEP_KEYS), config.hydra.output_subdir

    def choose() -> str:
        if not (inside and _is_below(inside) and _pattern(config, asked, *_SWEEP_KEYS)):
            return _fixed(asked)
        if (folder := _new_folder(asked, inside)) != asked:
            _say(f"warning: another run has Hydra's folder {asked}, so this one gets {folder}.")
        return folder

    subject = f"{os.environ['DDPW_TRIAL']} {asked}"
    folder = _agreed(_record(os.environ["DDPW_JOB_DIR"], subject), choose)
    _point(config, _SWEEP_KEYS[1], asked, folder)
    return folder


def _is_below(path: str) -> bool:
    return not os.path.isabs(path) and os.path.normpath(path).split(os.sep)[0] not in (".", "..")


def of_trial(config: Any, job_folder: str, trial: int) -> str:
    """Return the folder that `settle_trial` has chosen, or else the one that the config names."""
    asked = _named(config, *_SWEEP_KEYS)
    try:
        with open(_record(job_folder, f"{trial} {asked}"), "rb") as file:
            return os.fsdecode(file.read().rstrip(b"\0")) or asked
    except FileNotFoundError:
        return asked


def _point(config: Any, key: str, asked: str, folder: str) -> None:
    from omegaconf import OmegaConf, read_write

    if folder != asked:
        with read_write(config.hydra):
            OmegaConf.update(config, key, folder.replace("${", "\\${"))
    if (ranks := os.environ.get("WORLD_SIZE", "1")) != "1":
        _say(
            f"Hydra's output folder is {folder}. Unless its name depends on the rank, all {ranks} "
            "ranks share it, so they must not write files of the same name."
        )


def _timed(asked: str, run: str) -> str:
    """Return a new folder for a run that is named by its time, and the same one on all ranks."""
    trial = os.environ.get("DDPW_TRIAL")
    wanted = asked if trial is None else f"{asked}-trial-{trial}"
    if os.environ.get("WORLD_SIZE", "1") == "1":
        return _new_folder(wanted)
    record = _record(os.path.dirname(os.environ["DDPW_OUTPUT_DIR"]), run)
    # A rank may start the same run several times, so it counts them.
    count = _new_folder(f"{record}.rank{os.environ.get('RANK')}").rpartition(".rank")[2]
    return _agreed(f"{record}-{count.partition('-')[2]}", lambda: _new_folder(wanted))


def _fixed(asked: str) -> str:
    """Return the folder that the user has named, unless another trial of this sweep has it."""
    trial = os.environ.get("DDPW_TRIAL", "")

    def take() -> str:
        if os.path.exists(os.path.join(asked, ".hydra")):
            print(
                f"ddpw: warning: another run has used Hydra's output folder {asked}, and this one "
                "replaces its files. To keep both, give each its own hydra.run.dir.",
                file=sys.stderr,
            )
        return trial

    owner = _agreed(_record(os.environ["DDPW_JOB_DIR"], asked), take)
    if owner == trial:
        return asked
    folder = f"{asked}-trial-{trial}"
    _say(f"warning: trial {owner} has Hydra's output folder {asked}, so this one gets {folder}.")
    return _fixed(folder)


def _new_folder(wanted: str, inside: str = "") -> str:
    """Create the folder, with a number after its name if that is taken, and return its path.

    With `inside`, it is taken only if it has that subfolder.
    """
    path, number = wanted, 1
    while True:
        try:
            os.makedirs(os.path.join(path, inside))
            return path
        except FileExistsError:
            number += 1
            path = f"{wanted}-{number}"


def _record(parent: str, subject: str) -> str:
    import hashlib

    return os.path.join(parent, "hydra", hashlib.sha256(os.fsencode(subject)).hexdigest()[:16])


def _agreed(record: str, choose: Callable[[], str]) -> str:
    """Return what the first process to come here has chosen, and written to the file `record`."""
    os.makedirs(os.path.dirname(record), exist_ok=True)
    try:
        with open(record, "xb") as file:
            try:
                file.write(os.fsencode(choice := choose()) + b"\0")
            except BaseException:
                os.unlink(record)  # The next try must not wait for a choice that never comes.
                raise
        return choice
    except FileExistsError:
        deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        with open(record, "rb") as content:
            if (data := content.read()).endswith(b"\0"):
                return os.fsdecode(data[:-1])
        time.sleep(0.05)
    _say(f"warning: {record} stayed empty for {_PATIENCE} s, so Hydra's folder is chosen anew.")
    return choose()
