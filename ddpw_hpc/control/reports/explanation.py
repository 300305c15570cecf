"""Putting a job's state, end and use of resources into plain words."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from ...lifecycle import verdict
from ...lifecycle.failures import lacked_gpu_memory
from ...machine import slurm_log
from ...spec.messages import plural
from ...spec.platform import Platform, summary
from ...spec.states import State
from ...spec.units import GIB, show_bytes, show_seconds
from ...store import resuming
from ...store.folder import Attempt, JobFolder
from ...store.schema import End, Failure, Usage
from ...store.trials import Trials
from ...targets.protocol import Report
from ..monitor import metrics, sweep_progress, wandb_link
from . import allocation_state, file_remarks, pauses, provenance, sweep_usage

_VERBS = {
    State.COMPLETED: "completed",
    State.CANCELLED: "was cancelled",
    State.TIMEOUT: "timed out",
}
_WASTED = 0.5


def explain(job: JobFolder, report: Report) -> str:
    handle = job.current().handle()
    slurm = f", Slurm job {handle.slurm_id}" if handle and handle.slurm_id else ""
    title = f"{'Sweep' if job.manifest.sweep else 'Job'} {job.id} ({job.manifest.name}{slurm})"
    if report.end:
        parts = [f"{title} {ending(job, report.end)}"]
    else:
        state = (
            "cannot be reached; it may be running"
            if report.state is State.UNKNOWN
            else f"is {report.state}"
        )
        parts = [f"{title} {state}. {report.detail}".strip()]
    parts += filter(None, [allocation_state.line(job, report.end), *pauses.lines(job, report.end)])
    if job.manifest.sweep:
        parts += _trials(job, ended=report.end is not None)
        parts += sweep_usage.lines(job)
    attempts = job.attempts()
    earlier = attempts if report.state is State.PENDING else attempts[:-1]
    if attempts[len(earlier) :]:
        parts += verdict.remarks(report.end, attempts[-1].done().values())
        parts += _fresh_start(job, attempts)
    parts += file_remarks.lines(job)
    parts.append(f"Asked for: {summary(job.platform.replace(target=job.where))}.")
    if names := nodes(job):
        where = f", in the allocation {job.platform.allocation}" * job.kind.held
        parts.append(f"Nodes: {', '.join(names)}{where}.")
    if attempts and not job.manifest.terms:
        parts += _usage(job.platform, attempts[-1], completed=report.state is State.COMPLETED)
    parts += _held(job)
    if job.kind.rented:
        from . import costs

        parts += costs.lines(job)
    if attempts and (logged := metrics.of(job)):
        parts += ["Metrics:", *metrics.lines(logged)]
    parts += filter(None, [wandb_link.line(job)])
    parts += provenance.lines(job)
    for attempt in earlier[-10:]:
        end = attempt.end()
        remarks = verdict.remarks(end, attempt.done().values())
        parts.append(" ".join([f"Attempt {attempt.number}: {_one_line(end)}", *remarks]))
    return "\n".join([*parts, f"Folder: {job.path}"])


def nodes(job: JobFolder) -> list[str]:
    """Return the names of the latest attempt's nodes. For a sweep, those of all its workers."""
    names: list[str] = []
    for attempt in job.current().latest_attempts():
        begin = attempt.begin()
        names += (begin and begin.hosts) or [one.host for one in attempt.arrivals().values()]
    return list(dict.fromkeys(names))


def _trials(job: JobFolder, *, ended: bool) -> Iterator[str]:
    trials = Trials(job, job.current().number)
    yield f"Trials: {sweep_progress.count(trials, ended=ended)}."
    failed = ((index, record) for index, record in trials.incomplete() if trials.has_failed(record))
    for index, record in itertools.islice(failed, 10):
        assert record
        failure = record.end and record.end.failure
        is_limit = failure and failure.kind in ("memory", "timeout")
        advice = _advice(job, failure, None) if failure and is_limit else ""
        yield " ".join(filter(None, [f"Trial {index}: {_one_line(record.end)}", advice]))
    for index, remarks in itertools.islice(trials.remarks(), 10):
        yield " ".join([f"Trial {index}:", *remarks])


def _fresh_start(job: JobFolder, attempts: list[Attempt]) -> Iterator[str]:
    """Say where the last attempt resumed, or warn that it may have repeated earlier work."""
    last, begin = attempts[-1], attempts[-1].begin()
    before = attempts[-2].end() if len(attempts) > 1 else None
    was_cut_off = before and before.reason in ("preempted", "timeout", "worker_lost")
    if start := resuming.start_of(last):
        yield from [f"Attempt {last.number}: {start}"] if last.number else []
    elif job.platform.auto_resume and not job.manifest.sweep:
        yield resuming.NO_TRAINER
    elif was_cut_off and begin and begin.has_checkpoints is False:
        yield (
            f"Attempt {last.number} may have started over. ddpw runs the program again from its "
            "first line, and nothing was in context().checkpoint_dir. A Hugging Face or Lightning "
            "Trainer continues with auto_resume=True or --auto-resume. Any other program that "
            "saves elsewhere must be told to resume."
        )


def held_seconds(job: JobFolder) -> dict[str, float]:
    """Return the GPU-seconds that keep-alive held in the task and in callers, over all launches."""
    holds = [hold for launch in job.launches() for hold in launch.holds()]
    return {
        "task": sum(hold.gpu_seconds for hold in holds if hold.in_task),
        "caller": sum(hold.gpu_seconds for hold in holds if not hold.in_task),
    }


def _held(job: JobFolder) -> Iterator[str]:
    where = {"task": "in the task", "caller": "by callers that waited"}
    spans = [f"{show_seconds(s)} {where[who]}" for who, s in held_seconds(job).items() if s]
    if spans:
        yield f"GPU time held by keep-alive, which is not use: {'; '.join(spans)}."


def _one_line(end: End | None) -> str:
    if end is None:
        return "cut off without a record, by a lost node or by Slurm."
    return end.failure.message.partition("\n")[0] if end.failure else end.reason


def ending(job: JobFolder, end: End, attempt: Attempt | None = None) -> str:
    """Describe an end, as the rest of a sentence that starts with the job's name, plus details."""
    text = _VERBS.get(end.state, "failed") + "."
    if failure := end.failure:
        advice = _advice(job, failure, attempt or job.current().last_attempt())
        said_twice = failure.message == f"The job {text}"
        lines = [
            text if said_twice else f"{text} {failure.message}",
            failure.traceback.rstrip(),
            advice,
            end.note,
        ]
        text = "\n".join(filter(None, lines))
    return text


def _peak(attempt: Attempt | None) -> int:
    return (
        max((usage.peak_memory for usage in attempt.usage().values()), default=0) if attempt else 0
    )


def _retry_with(job: JobFolder, flags: str) -> str:
    return "" if job.manifest.in_process else f" To retry with that: `ddpw retry {job.id} {flags}`"


def _more_time(job: JobFolder, failure: Failure, attempt: Attempt | None) -> str:
    """Return the advice for a time limit, with a command that doubles the limit."""
    platform, begin = job.platform, attempt and attempt.begin()
    granted = (begin.deadline - begin.time) / 60 if begin and begin.deadline else 0
    flags = []
    if is_tasks := bool(platform.timeout_seconds and "timeout_seconds" in failure.message):
        seconds = math.ceil(2 * (platform.timeout_seconds or 0))
        flags.append(f"--set timeout_seconds={seconds}")
    minutes = platform.timeout_min or round(granted)
    if minutes and (not is_tasks or seconds > 60 * minutes):
        more = math.ceil(120 * minutes)
        flags.append(f"--time {more}s" if more % 60 else f"--time {more // 60}m")
    advice = "Save and call context().requeue() when should_stop() is true, or raise the limit."
    return advice + (_retry_with(job, " ".join(flags)) if flags else "")


def _more_rent(job: JobFolder) -> str:
    """Return the command that doubles each limit that may have ended a job's lease."""
    own = job.platform
    flags = [
        *[f"--time {math.ceil(2 * (own.timeout_min or 0))}m"] * bool(own.timeout_min),
        *[f"--budget {2 * (own.budget or 0):g}"] * bool(own.budget),
    ]
    if own.timeout_seconds:
        flags.append(f"--set timeout_seconds={math.ceil(2 * own.timeout_seconds)}")
    return f"Try twice as much.{_retry_with(job, ' '.join(flags))}" if flags else ""


def _advice(job: JobFolder, failure: Failure, attempt: Attempt | None) -> str:
    platform = job.platform
    if failure.kind == "memory":
        asked = (platform.mem_per_node or 0) * GIB
        in_cgroup = (failure.memory_limit or 0, failure.memory_limit or asked)
        reached, limit = slurm_log.memory_figures(failure.traceback) or in_cgroup
        peak = max(_peak(attempt), reached)
        against = f"{show_bytes(limit)} allowed" if limit else "the site's default"
        more = math.ceil(2 * max(peak, limit, 1) / GIB)
        return (
            f"It had reached {show_bytes(peak)} on a node, against {against}. Try "
            f"mem_per_node={more}.{_retry_with(job, f'--mem {more}G')}"
        )
    if lacked_gpu_memory(failure):
        return (
            "The GPU ran out of memory, which mem_per_node does not help. Try a smaller batch, "
            "mixed precision, activation checkpointing, or a gpu_type with more memory."
        )
    if failure.kind == "timeout" and not (job.kind.held and "its allocation" in failure.message):
        return _more_time(job, failure, attempt)
    if failure.kind == "lease":
        return _more_rent(job)
    if failure.kind == "signal" and failure.exit_code == 137 and (peak := _peak(attempt)):
        return f"The node's processes held {show_bytes(peak)} at their peak."
    return ""


def _usage(platform: Platform, attempt: Attempt, *, completed: bool) -> Iterator[str]:
    nodes, begin = list(attempt.usage().values()), attempt.begin()
    if not nodes or begin is None:
        return
    end = attempt.end()
    seconds = max(usage.seconds for usage in nodes)
    elapsed = max(end.time - begin.time, seconds) if end else seconds
    limit = begin.deadline - begin.time if begin.deadline else (platform.timeout_min or 0) * 60
    cpus = max(usage.cpu_seconds / max(usage.seconds, 0.01) for usage in nodes)
    memory, asked = _peak(attempt), (platform.mem_per_node or 0) * GIB
    used = [
        f"time {show_seconds(elapsed)}"
        + (f" of {show_seconds(round(limit / 10) * 10)}" if limit >= 10 else ""),
        f"CPU {cpus:.1f}"
        + (
            f" of {plural(platform.n_cpus_per_node, 'core')}"
            if platform.n_cpus_per_node
            else " cores"
        ),
        f"memory {show_bytes(memory)}"
        + (f" of {show_bytes(asked)}" if asked else "")
        + " at its peak",
        *_gpu_use(nodes),
    ]
    yield f"Used{' on the busiest node' if len(nodes) > 1 else ''}: {'; '.join(used)}."
    fitting = {
        "n_cpus_per_node": max(math.ceil(cpus * 1.5), platform.n_procs_per_node),
        "mem_per_node": math.ceil(memory * 1.5 / GIB),
        "timeout_min": math.ceil((elapsed * 1.5 + platform.stop_notice) / 60),
    }
    smaller = [
        f"{name}={n}"
        for name, n in fitting.items()
        if n <= (getattr(platform, name) or 0) * _WASTED
    ]
    if completed and smaller:
        yield (
            "Most of the request went unused. A smaller one starts sooner: try "
            f"{', '.join(smaller)}."
        )


def _gpu_use(nodes: list[Usage]) -> Iterator[str]:
    loads = [usage.gpu_utilisation for usage in nodes if usage.gpu_utilisation is not None]
    if loads:
        fullest = max(nodes, key=lambda usage: usage.gpu_peak_memory or 0)
        peak, total = (
            show_bytes(fullest.gpu_peak_memory or 0),
            show_bytes(fullest.gpu_total_memory or 0),
        )
        yield f"GPU {sum(loads) / len(loads):.0f}% busy, with {peak} of {total} at its peak"
