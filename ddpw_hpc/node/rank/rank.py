"""The life of one rank, from the fork to its exit."""

from __future__ import annotations

import dataclasses
import faulthandler
import json
import os
import runpy
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from ...lifecycle import failures
from ...machine import processes
from ...spec.platform import given_fields
from ...store.folder import Attempt, Launch
from .. import payload
from ..common import breakpoints, grace, hydra_folders, project_imports, startup, steps
from ..common.stacks import STACK_SIGNAL
from ..frameworks import auto_resume, lightning
from . import checkpoint_method, fork_safety, placeholders, seeds, shutdown, task_call


@dataclass(frozen=True)
class Assignment:
    """What a rank needs besides its environment. It can cross an `exec` as JSON."""

    stage: str
    attempt: int
    rank: int
    trial: int | None
    reports: int
    """A pipe for JSON lines to the agent."""
    dumps: int
    """A pipe for faulthandler."""


def start(launch: Launch, assignment: Assignment, *, fresh: bool) -> NoReturn:
    """Turn a newly forked process into a rank, in a fresh interpreter if `fresh` is set."""
    try:
        processes.die_with_parent()
        if fresh and launch.job.manifest.kind != "command":
            os.set_inheritable(assignment.reports, True)
            os.set_inheritable(assignment.dumps, True)
            line = steps.command(launch, "rank", sys.executable)
            os.execv(sys.executable, [*line, json.dumps(dataclasses.asdict(assignment))])
        _Rank(launch, assignment).live()
    finally:
        os._exit(1)


def resume(launch: Launch, assignment: str) -> NoReturn:
    """Run the rank in the fresh interpreter that `start` has executed."""
    _Rank(launch, Assignment(**json.loads(assignment))).live()


class _Rank:
    """One rank as seen from inside its own process."""

    def __init__(self, launch: Launch, assignment: Assignment) -> None:
        self.job = launch.job
        self.assignment = assignment
        self.stage = Attempt(Path(assignment.stage), assignment.attempt)
        self.pid = os.getpid()

    def live(self) -> NoReturn:
        """Run the task, report any failure to the agent, and exit."""
        project_imports.use_snapshot(self.job)
        code, inherited = 0, len(sys.modules)
        try:
            self._run()
        except failures.Requeue:
            pass  # The request for a requeue is already on the board.
        except BaseException as error:
            if not failures.is_clean_exit(error):
                code = self._fail(error)
        shutdown.leave(code, inherited)

    def _report(self, message: dict[str, object]) -> None:
        if os.getpid() == self.pid:  # A child that the task forked may end up here too.
            data = json.dumps(message).encode() + b"\n"
            with suppress(OSError):
                while data:
                    data = data[os.write(self.assignment.reports, data) :]

    def _started(self) -> None:
        self._report({"started": True})

    def _fail(self, error: BaseException) -> int:
        failure = failures.from_exception(error, self.assignment.rank)
        with suppress(Exception):  # The task may have closed standard error.
            if not isinstance(error, SystemExit):
                sys.stderr.write(failure.traceback)
            elif not isinstance(error.code, int | None):
                print(error.code, file=sys.stderr)
        if failure.kind != "peer" and os.getpid() == self.pid:
            with suppress(Exception):  # The failure has to be reported whatever the debugger does.
                breakpoints.examine(error)
        self._report({"failure": dataclasses.asdict(failure)})
        return failure.exit_code

    def _run(self) -> None:
        manifest = self.job.manifest
        os.set_inheritable(self.assignment.reports, False)
        os.set_inheritable(self.assignment.dumps, False)
        if manifest.kind == "command":
            self._become_command()
        faulthandler.enable(self.assignment.dumps)
        faulthandler.register(STACK_SIGNAL, self.assignment.dumps)
        fork_safety.wait_for_gloo_at_forks()
        grace.outlast_warning()
        grace.spare_loader_workers()
        if "ddpw_hpc.node.context" in sys.modules:  # The agent has imported it for the task.
            grace.spare_children()
        lightning.share_signals()
        auto_resume.await_trainers()
        hydra_folders.keep_apart()
        breakpoints.redirect()
        seeds.reseed_from_system()
        sys.argv = self._enter_project()
        if manifest.kind in ("script", "module"):
            self._run_script()
        else:
            self._call_function()

    def _enter_project(self) -> list[str]:
        """Enter the job's view, and return the command line that the task gets there."""
        manifest, trial = self.job.manifest, self.assignment.trial
        words = list(manifest.argv)
        if trial is not None and manifest.kind not in ("wrapper", "remote"):
            words = placeholders.fill(words, payload.trial_arguments(self.job, trial)[1])
        for position, path in manifest.code.scripts.items():
            words[int(position)] = project_imports.frozen(self.job, path)
        return project_imports.enter_view(self.job, words)

    def _become_command(self) -> NoReturn:
        line = self._enter_project()
        startup.offer()
        os.environ.setdefault("PYTHONUNBUFFERED", "1")
        self._offer_interpreters_programs()
        for number in (signal.SIGPIPE, signal.SIGXFSZ, STACK_SIGNAL):  # This process ignores them.
            signal.signal(number, signal.SIG_DFL)
        self._started()
        try:
            os.execvp(line[0], line)
        except OSError as error:
            problem = f"Cannot run {self.job.manifest.argv[0]!r}: {error.strerror}."
            print(problem, file=sys.stderr)
            os._exit(127 if isinstance(error, FileNotFoundError) else 126)

    def _offer_interpreters_programs(self) -> None:
        """Put the folder of the Platform's `interpreter` on PATH, unless `env` sets PATH.

        `-- python x.py` and `-- pytest` then run the programs of the job's environment.
        """
        platform, folder = self.job.platform, os.path.dirname(sys.executable)
        path = os.get_exec_path()
        if platform.interpreter and "PATH" not in platform.env and folder not in path:
            os.environ["PATH"] = os.pathsep.join([folder, *path])

    def _run_script(self) -> None:
        code, platform = self.job.manifest.code, self.job.platform
        if "seed" in given_fields(platform):
            seeds.apply(platform.seed)
        self._started()
        if code.main_file:
            project_imports.import_script(
                project_imports.frozen(self.job, code.main_file), "__main__"
            )
        else:
            sys.modules["__main__"] = ModuleType("__main__")
            runpy._run_module_as_main(sys.argv[0])  # type: ignore[attr-defined]

    def _call_function(self) -> None:
        rank, platform = self.assignment.rank, self.job.platform
        master = {name: os.environ[name] for name in ("MASTER_ADDR", "MASTER_PORT")}
        call = payload.load(self.job, self.assignment.trial, warnings=rank == 0)
        checkpoint_method.adapt(call, self.job, self.assignment.trial)
        try:
            if self.job.manifest.kind == "wrapper":
                # We create the process group, so undo any change that the import made to these.
                os.environ.update(master)
                value = task_call.call_wrapped(call, platform, self.stage, self._started)
            else:
                value = task_call.call_remote(call, platform, self._started)
        except SystemExit as error:
            if not failures.is_clean_exit(error):
                raise
            value = None
        if os.getpid() != self.pid:
            return  # A child that the task forked has returned too, but it is not the rank.
        task_call.store_result(self.stage, rank, value)
        if rank == 0 and call.upon_finish:
            call.upon_finish()
        self._report({"returned": True})
