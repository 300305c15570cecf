"""A job's or a trial's state, and the buttons on its page."""

from __future__ import annotations

import re
import shlex
from typing import Any

from ..control.access import stack_requests
from ..control.monitor import status
from ..control.reports import explanation, summaries
from ..control.submit import relaunch
from ..control.sweep import Sweep
from ..control.trial import end_of, findings, stage_of
from ..machine import redaction
from ..node.common import stacks as node_stacks
from ..spec.messages import ranges
from ..store.folder import JobFolder
from ..store.trials import read_parameters
from .background_tasks import BackgroundTask
from .state import INTERVAL, Dashboard, Given
from .subject import Subject

# These lines are cut from the explanation, because the page shows them elsewhere.
_ELSEWHERE = re.compile(r"\nMetrics:(\n  .+ at step .+)+(\n  and \d+ more.*)?|\nFolder: .*\Z")


def _of_job(job: JobFolder) -> dict[str, Any]:
    found, manifest = summaries.details(job, fresh=False), job.manifest
    is_whole = bool(manifest.sweep) and found["reason"] == "completed"
    return found | {
        "explanation": _ELSEWHERE.sub("", found["explanation"]),
        "command": shlex.join(redaction.in_words(manifest.argv)),
        "cwd": manifest.cwd,
        "gpus": job.platform.n_nodes * job.platform.n_gpus_per_node,
        "is_rented": job.kind.rented,
        "is_tied": job.kind.rented and not job.platform.detach,
        "can_retry": bool(found["reason"]) and not manifest.in_process and not is_whole,
    }


def _of_trial(job: JobFolder, index: int) -> dict[str, Any]:
    trial = Sweep(job)[index]
    end, search = end_of(trial), findings(trial)
    # This avoids `trial.error`, which would unpickle the task's exception in this process.
    ending = explanation.ending(job, end, stage_of(trial)) if end else f"is {trial.state}."
    return {
        "id": job.id,
        "name": job.manifest.name,
        "target": job.where,
        "world_size": job.platform.world_size,
        "state": trial.state,
        "seconds": trial.seconds,
        "rank": end.failure.rank if end and end.failure else None,
        "parameters": search.parameters if search else read_parameters(job)[index],
        "explanation": f"Trial {index} {ending}",
    }


def _details(subject: Subject) -> dict[str, Any]:
    job, index = subject.job, subject.trial
    found = _of_job(job) if index is None else _of_trial(job, index)
    numbers = [] if subject.is_sweep else [stage.number for stage in subject.stages()]
    return found | {"attempts": numbers, "is_away": bool(job.manifest.away)}


def details(dashboard: Dashboard, given: Given) -> dict[str, Any]:
    subject = Subject.of(dashboard, given)
    return dashboard.shared.get(("details", subject), INTERVAL, lambda: _details(subject))


def stacks(dashboard: Dashboard, given: Given) -> list[dict[str, Any]]:
    """Return the stacks of the running ranks, with the ranks grouped by stack."""
    subject = Subject.of(dashboard, given)
    trial = None if subject.trial is None else Sweep(subject.job)[subject.trial]
    groups = node_stacks.groups(stack_requests.ask(subject.job, trial))
    return [
        {
            "title": f"Rank{'s' * (len(ranks) > 1)} {ranges(ranks)} on {', '.join(hosts)}",
            "is_odd": len(ranks) < len(groups[-1][0]),
            "stack": text,
        }
        for ranks, hosts, text in groups
    ]


def cancel(dashboard: Dashboard, given: Given) -> BackgroundTask:
    job = dashboard.job(given)

    def work(_: BackgroundTask) -> str:
        return f"Job {job.id} {'is cancelled' if status.cancel(job) else 'had already ended'}."

    return dashboard.tasks.start(f"Cancelling {job.id}", work, ends=True)


def retry(dashboard: Dashboard, given: Given) -> BackgroundTask:
    job = dashboard.job(given)

    def work(_: BackgroundTask) -> str:
        relaunch.relaunch(job)
        return f"Job {job.id} is submitted again."

    return dashboard.tasks.start(f"Retrying {job.id}", work)
