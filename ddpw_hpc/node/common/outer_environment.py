"""Getting back the variables that a container or a wrapper of the interpreter drops or replaces.

The script hands its environment over on a pipe. That passes through Apptainer even with
`--cleanenv`, and keeps secrets off command lines and out of files.
"""

from __future__ import annotations

import os
import re
import stat
import sys
from collections.abc import Mapping

from ...machine import slurm_job
from ...spec.messages import say
from ...spec.platform import Platform

_PIPE = 90  # Above the descriptors that Slurm gives a task, such as MPI's.
_FLAG = "--outer-environment"
CARRIER = ["-c", f'exec {_PIPE}< <(/usr/bin/env -0); exec "$@" {_FLAG}', "ddpw"]
"""The arguments with which bash runs a step and gives it the pipe."""
_DESCRIBES_JOB = re.compile(
    r"SLURMD?_.*|DDPW_.*|(CUDA|HIP|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|CUDA_DEVICE_ORDER"
)
_HOST_GPU_LIBRARIES = "/.singularity.d/libs"


def _read() -> dict[str, str]:
    """Return the script's environment, or nothing if a wrapper has closed the pipe."""
    try:
        if not stat.S_ISFIFO(os.fstat(_PIPE).st_mode):
            return {}
    except OSError:
        return {}
    with open(_PIPE, "rb") as pipe:
        entries = [os.fsdecode(entry).partition("=") for entry in pipe.read().split(b"\0")]
    return {name: value for name, _, value in entries if name}


def _wanted(platform: Platform, outer: Mapping[str, str]) -> dict[str, str]:
    """Return the values that `env` and `secrets` need in this process."""
    sources = [ref[6:] for ref in platform.secrets.values() if ref.startswith("env://")]
    values = dict(platform.env)
    # A template may have changed a value since. PATH has only been lengthened to find the wrapper.
    values |= {n: outer[n] for n in (*platform.env, *sources) if n in outer and n != "PATH"}
    if "LD_LIBRARY_PATH" in values:
        ours, inner = values["LD_LIBRARY_PATH"], os.environ.get("LD_LIBRARY_PATH", "")
        if f":{ours}:" in f":{inner}:":  # The wrapper has added folders that its Python needs.
            values["LD_LIBRARY_PATH"] = inner
        elif _HOST_GPU_LIBRARIES in inner.split(":"):  # `--nv` puts the driver there.
            values["LD_LIBRARY_PATH"] = ":".join(filter(None, (ours, _HOST_GPU_LIBRARIES)))
    return values


def restore(platform: Platform, *, under_srun: bool) -> None:
    """Put back `env`, the secrets, and the variables that describe the job, if a script sent them.

    If `env` had not held, the interpreter starts again, because the loader and Python read such
    variables as LD_LIBRARY_PATH and PYTHONPATH only at the start. With `under_srun`, exit with the
    cause if Slurm's variables are lost for good.
    """
    if sys.argv[-1] == _FLAG:
        outer = _read()
        for name in filter(_DESCRIBES_JOB.fullmatch, outer):
            os.environ.setdefault(name, outer[name])
        changed = {k: v for k, v in _wanted(platform, outer).items() if os.environ.get(k) != v}
        os.environ.update(changed)
        if changed.keys() & platform.env.keys():
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:-1]])
    if under_srun and not slurm_job.in_step():
        say(
            f"Slurm's variables did not reach {sys.executable}, because the interpreter or the "
            f"template clears the environment and does not pass file descriptor {_PIPE} on. Let "
            "one of the two through, for example by leaving out --cleanenv."
        )
        os._exit(1)
