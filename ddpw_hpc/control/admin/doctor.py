"""Checking the whole path to a target with a tiny job."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from ...node.checkup import examine
from ...spec.errors import DdpwError, RemoteError, WaitTimeoutError
from ...spec.jobspec import JobSpec
from ...spec.kinds import kind_of
from ...spec.platform import Platform, given_fields
from ...targets import batch_target
from ...targets.protocol import Check
from ..config.settings import Config
from ..job import Job
from ..placement import survey, target_probes
from ..submit import submission

_FIXES = {
    "SSH": "Make `ssh HOST python3 --version` work, and show Python 3.10 or later.",
    "submission": "Change the request as the message says; `ddpw plan` lists what would fit.",
    "queue": "Try another partition, or a longer --timeout; `ddpw plan` estimates the wait.",
    "job folder": "Set the target's job_root, or DDPW_HOME, to a folder that all nodes share.",
    "setup": "Correct that command in the target's or the profile's setup.",
    "interpreter": "Set interpreter, or setup, to a Python 3.10 or later that the nodes can run.",
    "torch": (
        "Install torch into that interpreter, name another as interpreter, activate one in setup, "
        "or run `ddpw env sync`. Jobs that do not use torch need none of this."
    ),
    "GPUs": (
        "Check nvidia-smi on that node, the target's gpu_request, and that torch is a GPU build."
    ),
    "rendezvous": "Set the target's master_interface or master_suffix, or an open master_port.",
    "all-reduce": "Name the fast network in env, with NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME.",
}
# For each check that a job can fail before its task runs, a pattern that the error matches.
_SIGNS = {
    "job folder": "job folder|working directory|disk is full",
    "setup": "setup command",
    "GPUs": "GPU",
    "rendezvous": "rendezvous|cannot reach|master_",
    "interpreter": "",
}


def _failed(name: str, detail: object) -> Check:
    return Check(name, "failed", str(detail), _FIXES[name])


def _way_there(platform: Platform) -> Iterator[Check]:
    """Yield the checks of SSH and of the scheduler, unless the Platform has a choice of targets."""
    if survey.has_choice(platform):
        return
    site = (applied := Config.load().apply(platform))[1]
    is_batch = kind_of(platform.target, site).batch
    if (far := target_probes.session_for(*applied)) is None:
        yield from batch_target(platform.target, site).diagnose() if is_batch else ()
        return
    try:
        found = far.ask("diagnose", kind=site.kind) if is_batch else far.ask("nothing") or ()
    except DdpwError as error:
        yield _failed("SSH", error)
        return
    yield Check("SSH", "ok", f"ddpw runs on {site.host}")
    yield from (Check(**check) for check in found)


def checks(platform: Platform, timeout: float) -> Iterator[Check]:
    """Yield the result of each check, in the order in which a job meets them.

    It stops at the first failure, because the later checks depend on the earlier ones.
    """
    for check in _way_there(platform):
        yield check
        if check.result == "failed":
            return
    tiny: dict[str, Any] = {
        "name": "doctor",
        "timeout_min": 5,
        "source": False,
        "retry": 0,
        "verbose": False,
    }
    if platform.world_size == 1 and not platform.n_gpus_per_node and platform.engine != "ray":
        tiny["n_procs_per_node"] = 2
    platform = platform.replace(
        **{k: v for k, v in tiny.items() if k not in given_fields(platform)}
    )
    try:
        job = Job(submission.submit(JobSpec(platform, "remote", examine), attached=True))
    except DdpwError as error:
        yield _failed("submission", error)
        return
    yield Check("submission", "ok", f"job {job.id}")
    try:
        yield from _findings(job.results(timeout))
    except WaitTimeoutError:
        yield _failed("queue", job.explain())
    except RemoteError as error:
        yield _failed(
            next(name for name, sign in _SIGNS.items() if re.search(sign, str(error))), error
        )
    finally:
        job.cancel()


def _findings(ranks: list[dict[str, Any]]) -> Iterator[Check]:
    yield Check(
        "job folder", "ok", "seen from " + ", ".join(dict.fromkeys(r["host"] for r in ranks))
    )
    for name in ("interpreter", "torch", "GPUs", "rendezvous", "all-reduce"):
        for rank in ranks:
            if rank.get("failed", [None])[0] == name:
                yield _failed(name, f"on {rank['host']}: {rank['failed'][1]}")
                return
        shown = ranks[:1] if name in ("rendezvous", "all-reduce") else ranks
        yield Check(name, "ok", "; ".join(dict.fromkeys(rank[name] for rank in shown)))
