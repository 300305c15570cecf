"""A sweep's agent: it imports once, and then forks a gang of ranks for trial after trial."""

from __future__ import annotations

import base64
import dataclasses
import math
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from ...lifecycle import sweep_ends, verdict
from ...lifecycle.failures import lacked_gpu_memory
from ...lifecycle.markers import ABORT, CANCELLED, is_called_off
from ...machine import slurm_commands
from ...spec import packing
from ...store import records
from ...store.folder import Attempt, numbered
from ...store.schema import Done, End, Try, Turn
from ...store.trials import Trials
from ...view import strays
from ..common.lookout import Lookout
from ..rank import rank_variables
from . import lanes
from .agent import Agent, CalledOff
from .node_state import Node
from .trial_picker import TrialPicker

# A smaller result goes into the trial's record, which saves a file and a folder.
_INLINE_BYTES = 4096
_SCAFFOLDING = ("done-", "calls-", "pulse-", "ray-", "rendezvous", ABORT, CANCELLED)
# The next trial may take this much longer than the longest so far.
_SAFETY = 1.2


class SweepAgent(Agent):
    """The agent of a sweep's worker.

    The first node claims trials and records them. The other nodes run what it announces.
    """

    _turnstile: lanes.Turnstile | None = None
    """In a lane that shares its GPUs: the lock on them."""

    def work(self) -> Done:
        self.trials = Trials(self.job, self.node.launch.number)
        if packing.lanes(self.platform) > 1:
            count = lanes.count_for(self.node, int(self.run.path.name.rpartition("-")[2]))
            done = lanes.Lanes(self.node, count, self._lead_lane).run()
        elif self.node.index == 0:
            done = self._lead()
        else:
            return self._follow()
        if not done.stopped and (end := sweep_ends.finished(self.node.launch)):
            self.keep_created_files()
            strays.settle(self.job)
            self.node.meter.write()
            self.node.launch.conclude(end)
        return done

    def _lead_lane(self, node: Node, turnstile: lanes.Turnstile | None) -> Done:
        self.node, self._turnstile = node, turnstile
        try:
            return self._lead()
        except CalledOff:
            return node.done(failures=[*filter(None, [node.abandoned()])], stopped=True)

    def outputs(self) -> Path:
        return self.job.path / "output"

    def _follow(self) -> Done:
        """Run each try that the first node announces, until it announces that none is left."""
        for number in range(1 << 62):
            name = f"turn-{number}.json"
            self.wait_until(lambda names: name in names)  # noqa: B023
            turn = self.attempt.read(name, Turn)
            if turn is None or turn.trial is None:
                break
            stage = self.trials.stage(turn.trial, turn.number)
            stage.write(f"done-{self.node.index}", self.run_gang(stage, turn.trial))
        return self.node.done()

    def _announce(self, number: int, turn: Turn) -> None:
        if self.platform.n_nodes > 1:
            self.attempt.write(f"turn-{number}", turn)
            (self.attempt.path / f"turn-{number - 1}.json").unlink(missing_ok=True)

    def _lead(self) -> Done:
        """Claim and run trials until none is due, or until this attempt should take no more."""
        begin, plan = self.node.begin, self.job.manifest.sweep
        deadline = (begin and begin.deadline) or math.inf
        turns, longest, result = 0, 0.0, None
        rivals = (plan.parallelism if plan else 1) * packing.lanes(self.platform)
        for trial, previous in (picker := TrialPicker(self.trials, rivals)):
            with self._at_gpus(alone=bool(previous and previous.needs_gpus)):
                names = self.check_in()
                fits = time.time() + _SAFETY * longest < deadline and bool(plan and plan.pack)
                if self.node.on_notice(names) or (turns and not fits):
                    result = self.node.done(requeue=True)
                    break
                claim = self._claim_for(previous, alone=turns == 0)
                if not self.trials.claim(trial, claim):
                    picker.lost_race()
                    continue
                if turns == 0:
                    self.attempt.mark(sweep_ends.WORKED)
                result = self._run(trial, claim, turns)
            turns, longest = turns + 1, max(longest, time.time() - claim.started)
            if result:
                break
            self.node.meter.tick()
        self._announce(turns, Turn(None))
        return result or self.node.done()

    def _at_gpus(self, *, alone: bool) -> AbstractContextManager[None]:
        if not self._turnstile:
            return nullcontext()
        lookout = Lookout(self.attempt, 5, is_quiet=True)

        def pause() -> None:
            self.node.events.wait(0.05)
            nudged, self.node.events.nudged = self.node.events.nudged, False
            self.check_in(lookout.names(at_once=nudged))

        return self._turnstile.inside(pause, alone=alone)

    def _claim_for(self, previous: Try | None, *, alone: bool) -> Try:
        launch = self.node.launch.number
        counted = previous if previous and previous.launch == launch else None
        return Try(
            number=previous.number + 1 if previous else 0,
            launch=launch,
            worker=self.run.path.name,
            started=time.time(),
            alone=alone,
            used=counted.used if counted else 0,
            cut_offs=counted.cut_offs if counted else 0,
            needs_gpus=bool(previous and previous.needs_gpus),
        )

    def _run(self, trial: int, claim: Try, turn: int) -> Done | None:
        """Run a try, record it and return None. If the worker is being ended, return its Done.

        The claim then stays open, to be closed once it is known what happened to the worker.
        """
        stage, others = self.trials.stage(trial, claim.number), self.platform.n_nodes - 1
        checkpoints = rank_variables.checkpoint_dir(self.job, trial)
        for folder in (stage.path, stage.output, checkpoints):
            records.make_folder(folder)
        self._announce(turn, Turn(trial, claim.number))
        done = {0: self.run_gang(stage, trial)}
        if others:
            self.wait_until(lambda n: len(numbered(n, "done", ".json")) == others, stage=stage)
            done |= stage.done()
        end = verdict.judge(verdict.Evidence(self.platform, done))
        if self._was_interrupted(end, done):
            caught = max(node.caught for node in done.values())
            return dataclasses.replace(done[0], stopped=True, caught=caught)
        names, remarks = stage.names(), verdict.remarks(end, done.values())
        inline = self._small_results(stage, names) if end.reason == "completed" else {}
        remarks += [sweep_ends.RAN_ALONE] * claim.needs_gpus
        # Exceeding timeout_seconds is the trial's own failure, even if it shared the allocation.
        own = dataclasses.replace(claim, alone=True, remarks=remarks)
        if self._turnstile and not claim.needs_gpus and lacked_gpu_memory(end.failure):
            self.trials.record(trial, dataclasses.replace(own, end=end, needs_gpus=True))
        elif CANCELLED in names and end.reason != "completed":
            self.trials.record(trial, sweep_ends.as_cancelled(own))
        else:
            sweep_ends.close_try(self.node.launch, trial, own, end, inline)
        self._tidy(stage, names, inline, checkpoints)
        return None

    def _was_interrupted(self, end: End, done: dict[int, Done]) -> bool:
        """Whether a try ended because its worker was being ended, and not by its own doing."""
        signalled = any(node.signalled for node in done.values())
        caught = any(node.caught for node in done.values())
        if end.reason not in ("completed", "requeued"):
            # A site may announce a preemption with the user's own signal, which can kill a rank.
            return (
                signalled
                or bool(self.node.abandoned())
                or is_called_off(self.attempt.names())
                or bool(self.node.relay.has_heard and self._outside_cause())
            )
        if not (signalled or caught):
            return False
        cause = self._outside_cause()
        return cause in ("cancelled", "requeued") or (caught and cause is not None)

    def _outside_cause(self) -> str | None:
        """Return what Slurm is doing to this worker, as the kind of a Failure, or None."""
        standing = slurm_commands.standing() if self.node.on_slurm else None
        recorded = verdict.gather(self.job, self.run, self.attempt).interruption
        return recorded.kind if recorded else standing.cause if standing else None

    def _small_results(self, stage: Attempt, names: list[str]) -> dict[str, str]:
        paths = {rank: stage.result(rank) for rank in numbered(names, "result", ".pkl")}
        small = {rank: path for rank, path in paths.items() if path.stat().st_size <= _INLINE_BYTES}
        return {
            str(rank): base64.b64encode(path.read_bytes()).decode() for rank, path in small.items()
        }

    def _tidy(
        self, stage: Attempt, names: list[str], inline: dict[str, str], checkpoints: Path
    ) -> None:
        """Remove a try's files that have served their purpose, and the folders that are empty.

        A trial that printed and saved nothing leaves only its record.
        """
        spent = {stage.result(int(rank)).name for rank in inline}
        for name in names:
            if name in spent or name.startswith(_SCAFFOLDING):
                (stage.path / name).unlink(missing_ok=True)
        for folder in (stage.output, stage.path, checkpoints):
            with suppress(OSError):  # It is not empty.
                folder.rmdir()
