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


def _settle(config: Any, key: str, subkey: str | None) -> None:
    """Point the config at the folder that this run gets."""
    from hydra.core.hydra_config import HydraConfig
    from omegaconf import OmegaConf, read_write

    def named() -> str:
        parts = (str(OmegaConf.select(config, name)) for name in (key, subkey) if name)
        return os.path.abspath(os.path.join(*parts))

    holder, clock = HydraConfig.instance(), OmegaConf.get_cache(config)["now"]
    before = holder.cfg
    holder.set_config(config)  # The folder's name may use `${hydra:...}`.
    try:
        asked, times = named(), dict(clock)
        clock.update({pattern: ",".join(pattern) for pattern in times})
        timeless = named()  # It has the patterns of `${now:...}` in place of the time.
        clock.update(times)
    finally:
        holder.cfg = before
    if timeless != asked and any(code in timeless for code in _SECONDS):
        folder = _timed(asked, f"{timeless} {config.hydra.overrides.task}")
    else:
        folder = _fixed(asked)
    if folder != asked:
        with read_write(config.hydra):
            OmegaConf.update(config, subkey or key, folder.replace("${", "\\${"))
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


def _new_folder(wanted: str) -> str:
    """Create the folder, with a number after its name if that is taken, and return its path."""
    path, number = wanted, 1
    while True:
        try:
            os.makedirs(path)
            return path
        except FileExistsError:
            number += 1
            path = f"{wanted}-{number}"


def _record(parent: str, subject: str) -> str:
    import hashlib

    os.makedirs(folder := os.path.join(parent, "hydra"), exist_ok=True)
    return os.path.join(folder, hashlib.sha256(os.fsencode(subject)).hexdigest()[:16])


def _agreed(record: str, choose: Callable[[], str]) -> str:
    """Return what the first process to come here has chosen, and written to the file `record`."""
    try:
        with open(record, "xb") as file:
            file.write(os.fsencode(choice := choose()) + b"\0")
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
