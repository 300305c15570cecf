"""Warnings about command lines that are valid, but probably not what was meant."""

from contextlib import suppress
from pathlib import Path

from ..machine.slurm_job import in_own_allocation
from ..spec.jobspec import JobSpec
from ..spec.messages import warn
from ..spec.platform import given_fields
from ..spec.site import LOCAL

_OUR_FLAGS = (
    *("--target", "--profile", "--partition"),
    *("--nodes", "--gpus", "--procs", "--cpus", "--mem", "--time"),
)


def point_out(spec: JobSpec) -> None:
    """Warn of our flags after the script, and of a cluster's flags without `--target`.

    Either mistake would run a job that is meant for the cluster on the login node.
    """
    given = given_fields(spec.platform)
    if spec.kind == "script" and not given and (flag := _stray_flag(*spec.command)):
        script = spec.command[0]
        warn(f"{flag} follows {script}, so it goes to the script. ddpw's flags go before it.")
    is_default = spec.platform.target == LOCAL and "target" not in given
    if is_default and not in_own_allocation() and not spec.platform.fallback_targets:
        for field in sorted(given.keys() & {"partition", "account"})[:1]:
            warn(f"--{field} is for a cluster, and with no --target the job runs on this machine.")


def _stray_flag(script: str, *arguments: str) -> str | None:
    """Return the first of our flags among the arguments that the script's source never mentions."""
    flags = [flag for word in arguments if (flag := word.partition("=")[0]) in _OUR_FLAGS]
    with suppress(OSError):
        source = Path(script).read_bytes() if flags else b""
        return next((flag for flag in flags if flag.encode() not in source), None)
    return None
