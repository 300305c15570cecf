"""The commands that report on jobs."""

import itertools
import pprint
import time
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Annotated

import typer

from ..control.job import Job, Stored
from ..control.monitor import downloads, trial_cancel
from ..control.monitor import logs as log_text
from ..control.monitor import wait as waiting
from ..control.monitor.log_files import LogFiles
from ..control.monitor.patience import left_of, sitting_out
from ..control.monitor.results import attempt_of, check_rank, results_of
from ..control.reports import summaries
from ..control.sweep import Sweep, attend
from ..control.trial import Trial, end_of, stage_of
from ..spec.messages import say
from ..spec.units import show_seconds
from ..store.folder import JobFolder
from ..store.home import Home
from . import output, trial_tables
from .output import AsJson, Key, Keys

Rank = Annotated[int | None, typer.Option("--rank", metavar="N", help="One rank only.")]
Timeout = Annotated[
    str | None,
    typer.Option("--timeout", metavar="SPAN", help="Give up after this: seconds, or such as 90m."),
]


def ls(
    limit: Annotated[
        int, typer.Option("--limit", "-n", metavar="N", min=1, help="How many to show.")
    ] = 50,
    every: Annotated[bool, typer.Option("--all", "-a", help="Show all jobs.")] = False,
    as_json: AsJson = False,
    target: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Also take in the jobs submitted on this SSH target."),
    ] = None,
) -> None:
    """List jobs, newest first."""
    if target:
        from ..control.access import adoption

        adoption.adopt(target, None if every else limit)
    jobs = Home.default().jobs()
    shown = list(itertools.islice(jobs, None if every else limit))
    downloads.look_ahead(shown, fresh=True)
    rows = [summaries.summary(job, fresh=True) for job in shown]
    if as_json:
        output.print_json(rows)
    elif rows:
        headings = ["ID", "NAME", "STATE", "TARGET", "SLURM", "RANKS", "SUBMITTED", "TIME"]
        has_note = any(row.is_allocation for row in rows)
        output.print_table(
            [*headings, "TRIALS", *["NOTE"] * has_note],
            (
                [
                    *(row.id, row.name, row.state, row.target, row.slurm_id, row.world_size),
                    row.submitted and time.strftime("%b %d %H:%M", time.localtime(row.submitted)),
                    row.seconds and show_seconds(row.seconds),
                    row.trials,
                    *[row.message.partition("\n")[0] if row.is_allocation else None] * has_note,
                ]
                for row in rows
            ),
        )
    else:
        say("no jobs yet. Start one with `ddpw run SCRIPT.py`.")
    if next(jobs, None):
        say(f"these are the newest {limit}; --all shows the rest.")


def status(key: Key, as_json: AsJson = False) -> None:
    """Say why a job waits or how it ended, and what it used."""
    if as_json:
        output.print_json(summaries.details(Home.default().find(key)))
    else:
        log_text.show([Stored(Home.default().find(key)).explain()])


def logs(
    key: Key,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on until the job ends.")
    ] = False,
    rank: Rank = None,
    trial: output.TrialIndex = None,
    attempt: Annotated[
        int | None, typer.Option(metavar="N", help="An earlier attempt, counted from 0.")
    ] = None,
    tail: Annotated[
        int | None,
        typer.Option("--tail", "-n", metavar="N", min=0, help="Only each rank's last N lines."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print a job's output."""
    if follow and (as_json or attempt is not None):
        raise typer.BadParameter("--follow goes with neither --json nor --attempt.")
    folder = Home.default().find(key)
    size = check_rank(folder, rank, attempt)
    files = LogFiles(folder, rank, tail)
    if folder.manifest.sweep or trial is not None:
        with sitting_out(folder) if follow else nullcontext():
            _trial_logs(files, trial, follow=follow, as_json=as_json)
    elif follow:
        waiting.follow(folder, files, folder.current().last_attempt())
    elif as_json:
        stage = files.of_attempt(attempt_of(folder, attempt))
        ranks = range(size) if rank is None else [rank]
        output.print_json({n: log_text.text(stage, size, n, tail) for n in ranks})
    else:
        stage = files.of_attempt(attempt_of(folder, attempt))
        log_text.show(log_text.lines(stage, size, rank, tail))


def _trial_logs(files: LogFiles, index: int | None, *, follow: bool, as_json: bool) -> None:
    """Print the logs of one trial or of all. With `follow`, print each when its trial ends."""
    job, size = files.job, files.job.platform.world_size
    chosen: Iterable[Trial] = Sweep(job) if index is None else [output.trial_of(job, index)]
    if follow:
        files.follow()
        ended = (trial for trial in Sweep(job).as_completed() if index in (None, trial.index))
        chosen = itertools.islice(ended, None if index is None else 1)
    elif job.manifest.away:
        chosen = list(chosen)
        files.fetch([stage_of(trial) for trial in chosen])
    texts = {}
    for trial in chosen:
        if follow:
            files.fetch([stage_of(trial)])
        stage = files.of_try(stage_of(trial), end_of(trial))
        if as_json:
            texts[trial.index] = log_text.text(stage, size, files.rank, files.tail)
        else:
            label = f"[trial {trial.index}] " if index is None else ""
            lines = log_text.lines(stage, size, files.rank, files.tail)
            log_text.show(label + line for line in lines)
    if as_json:
        output.print_json(texts)


def result(
    key: Key,
    rank: Rank = None,
    span: Timeout = None,
    sort: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Order a sweep's table; -COLUMN reverses.")
    ] = None,
    as_json: AsJson = False,
    as_csv: trial_tables.AsCsv = False,
) -> None:
    """Wait, and print a function's value or a sweep's table."""
    timeout = None if span is None else output.seconds("--timeout", span)
    folder, start = Home.default().find(key), time.monotonic()
    check_rank(folder, rank)
    if folder.manifest.sweep:
        if rank:
            raise typer.BadParameter("a sweep's table shows rank 0.", param_hint="--rank")
        end = attend(folder, timeout)
        with sitting_out(folder, left_of(timeout, start)):
            trial_tables.show(folder, as_json=as_json, as_csv=as_csv, sort=sort or "trial")
        output.exit_as(folder, end)
    if sort or as_csv:
        raise typer.BadParameter(
            f"--sort and --csv are for sweeps, and {folder.id} is a single job."
        )
    if (end := waiting.wait(folder, timeout)).reason != "completed":
        output.exit_as(folder, end)
    with sitting_out(folder, left_of(timeout, start)):
        (value,) = results_of(folder, [rank or 0], end)
    if as_json:
        output.print_json(value)
    elif folder.manifest.kind in ("wrapper", "remote"):
        log_text.show(
            [value if isinstance(value, str) else pprint.pformat(value, sort_dicts=False)]
        )
    else:
        say(
            f"job {folder.id} completed. A command returns no value; its files are in "
            f"{Job(folder).output_dir}"
        )


def wait(keys: Keys, span: Timeout = None, as_json: AsJson = False) -> None:
    """Wait for jobs to end.

    It exits with the code of the first that did not complete.
    """
    timeout = None if span is None else output.seconds("--timeout", span)
    jobs, start = [Home.default().find(key) for key in keys], time.monotonic()
    ends = [waiting.wait(job, left_of(timeout, start)) for job in jobs]
    if as_json:
        rows = [summaries.summary(job) for job in jobs]
        output.print_json(rows if len(rows) > 1 else rows[0])
    else:
        log_text.show(f"{job.id} {end.state}" for job, end in zip(jobs, ends, strict=True))
    for job, end in zip(jobs, ends, strict=True):
        if end.reason != "completed":
            output.exit_as(job, end)


def _cancel_trial(job: JobFolder, index: int, as_json: bool) -> None:
    output.trial_of(job, index)  # It refuses a trial that the job does not have.
    cancelled, state = trial_cancel.cancel(job, index), Sweep(job)[index].state
    what = "is cancelled" if cancelled else f"had already ended: {state}"
    say(f"trial {index} of sweep {job.id} {what}.")
    if as_json:
        output.print_json({"id": job.id, "trial": index, "cancelled": cancelled, "state": state})


def cancel(keys: Keys, as_json: AsJson = False, trial: output.TrialIndex = None) -> None:
    """End jobs for good, or one trial of a sweep."""
    if trial is not None:
        if len(keys) > 1:
            raise typer.BadParameter("it goes with one sweep.", param_hint="--trial")
        _cancel_trial(Home.default().find(keys[0]), trial, as_json)
        return
    jobs, rows = [Stored(Home.default().find(key)) for key in keys], []
    for job in jobs:
        cancelled = job.cancel()
        rows.append({"id": job.id, "cancelled": cancelled, "state": job.state})
        say(
            f"job {job.id} is cancelled."
            if cancelled
            else f"job {job.id} had already ended: {job.state}."
        )
    if as_json:
        output.print_json(rows if len(rows) > 1 else rows[0])
