"""The training loop, as every rank runs it."""

from __future__ import annotations

import time
from contextlib import ExitStack, closing
from typing import Any

import torch

from ..spec.errors import DdpwError
from ..spec.messages import say, warn
from ..spec.platform import Platform
from . import checkpoints, checks, locations, metrics, nesting, randomness, sharding, workers
from .progress import Progress
from .ranks import Ranks, join
from .run import History, Order, Run
from .settings import hooks
from .stepping import Stepper


def on_rank(order: Order, *, platform: Platform) -> tuple[dict[str, Any], History] | None:
    """Train on one rank of a job that `fit` has submitted. Rank 0 returns weights and history."""
    ranks = join()
    # The configuration may have given the job more ranks than the caller knew of.
    checks.check(order.model, order.train, order.validation, order.settings, ranks.world)
    history = Loop(order, ranks, platform.seed).run()
    return (order.model.cpu().state_dict(), history) if ranks.rank == 0 else None


class Loop:
    """One rank's training: its epochs, validation, callbacks, metrics and checkpoints."""

    def __init__(self, order: Order, ranks: Ranks, seed: int | None) -> None:
        """Set up the training. If `seed` is None, one is drawn from rank 0's torch generator."""
        self._order, self._ranks, self._settings = order, ranks, order.settings
        self._stepper = stepper = Stepper(order.model, ranks, order.settings)
        self._run = Run(order.model, stepper.optimizer, stepper.scheduler, ranks.rank)
        self._hooks = [hooks(callback) for callback in order.settings.callbacks]
        self._watches_steps = any("on_step_end" in own for own in self._hooks)
        self._progress = Progress(
            speaks=ranks.rank == 0 and order.settings.progress, live=order.live
        )
        self._meter = metrics.Meter()
        self._folder = locations.own_folder(ranks.job, order.settings.checkpoint_dir)
        self._seed = ranks.broadcast(int(torch.randint(2**32, ())) if seed is None else seed)
        self._batch = 0
        """This rank's position within the epoch, counted in batches."""
        self._length: int | None = None
        self._finished = False
        self._interval = order.settings.checkpoint_seconds or float("inf")
        self._saved_at, self._has_saved, self._save_is_due = time.monotonic(), False, False

    def run(self) -> History:
        """Resume from a checkpoint if there is one, train to the end, and return the history."""
        order, ranks, settings = self._order, self._ranks, self._settings
        if not order.model.training:
            order.model.train()
        saved = checkpoints.read(self._folder, order.resume_from, ranks)
        self._seed = saved["seed"] if saved else self._seed
        randomness.seed(randomness.derive(self._seed, "rank", ranks.rank), ranks.device)
        # This comes first, so that it cannot overwrite what is restored.
        self._call("on_fit_start")
        if saved:
            self._restore(saved)
        del saved
        with ExitStack() as stack:
            stack.callback(self._progress.clear)
            stack.enter_context(workers.supervised())
            steps = (settings.accumulate_grad_batches, settings.max_steps)
            train = sharding.share(order.train, ranks, self._seed, *steps)
            stack.callback(train.close)
            validation = None
            if order.validation is not None:
                seed = randomness.derive(self._seed, "validation")
                validation = sharding.share(order.validation, ranks, seed)
                stack.callback(validation.close)
            while not self._finished:
                self._end_epoch(self._train(train), validation)
        self._call("on_fit_end")
        return self._run.history

    def _train(self, share: sharding.Share) -> bool:
        """Train for the rest of the epoch, and return whether the epoch's end was reached."""
        run = self._run
        if self._out_of_steps():
            return self._batch == self._length
        self._progress.begin(self._batch)
        with closing(share.pieces(run.epoch, self._batch)) as pieces:
            for piece in pieces:
                values = self._stepper.backward(piece, self._batch)
                if piece.size:
                    self._meter.add(values, piece.size)
                self._batch, self._length = self._batch + 1, share.length
                if piece.ends_step:
                    self._step()
                    if self._out_of_steps():
                        return self._batch == self._length
        if not self._batch:
            raise DdpwError(
                f"train_loader gave no batch in epoch {run.epoch}. Check its data, and that it can "
                "be read more than once."
            )
        return True

    def _step(self) -> None:
        run, settings = self._run, self._settings
        self._stepper.step()
        run.step += 1
        if run.step % settings.log_every == 0:
            self._log()
        if self._watches_steps:
            self._call("on_step_end")
        self._progress.update(run.epoch, self._batch, self._length, run.metrics)
        if self._should_stop():
            self._requeue()
        every = settings.checkpoint_every
        if self._save_is_due or (isinstance(every, int) and run.step % every == 0):
            self._save()

    def _out_of_steps(self) -> bool:
        most = self._settings.max_steps
        return self._run.stopping or (most is not None and self._run.step >= most)

    def _at_limit(self) -> bool:
        most = self._settings.max_epochs
        return self._out_of_steps() or (most is not None and self._run.epoch >= most)

    def _validate(self, share: sharding.Share) -> metrics.Sums:
        """Run the validation, and return this rank's sums.

        It draws nothing from the training's generators, so it can be repeated after an
        interruption.
        """
        ranks, meter, stop = self._ranks, metrics.Meter(), None
        seed = randomness.derive(self._seed, "validation", self._run.epoch, ranks.rank)
        with (
            randomness.aside(seed, ranks.device),
            self._stepper.evaluating(),
            closing(share.pieces(self._run.epoch)) as pieces,
        ):
            for index, piece in enumerate(pieces):
                if piece.size:
                    meter.add(self._stepper.evaluate(piece, index), piece.size)
                if stop := self._should_stop():
                    break
        if stop is None:
            raise DdpwError(f"val_loader gave no batch in epoch {self._run.epoch}. Check its data.")
        if stop:
            self._requeue()
        return meter.take("epoch")

    def _end_epoch(self, is_whole: bool, validation: sharding.Share | None) -> None:
        run = self._run
        self._stepper.share_buffers()
        validated = self._validate(validation) if validation else {}
        self._log()
        # An epoch that was cut short keeps its sums, for a later run that goes on with it.
        trained = self._meter.take("epoch") if is_whole else self._meter.sums()["epoch"]
        means = metrics.means(self._ranks.gather(trained | validated))
        run.metrics = row = {"epoch": run.epoch, "step": run.step, **means}
        run.history.append(row)
        self._record({"epoch": run.epoch} | {n: v for n, v in means.items() if n not in trained})
        self._progress.epoch_ended(row)
        if is_whole:
            self._stepper.end_epoch(row)
        self._call("on_epoch_end")
        run.metrics = means
        if is_whole:
            run.epoch, self._batch = run.epoch + 1, 0
        self._finished = self._at_limit()
        if self._finished or self._save_is_due:
            self._save()

    def _call(self, hook: str) -> None:
        if called := [own[hook] for own in self._hooks if hook in own]:
            for function in called:
                function(self._run)
            self._run.stopping = self._ranks.total([self._run.stopping]) != [0]

    def _log(self) -> None:
        """Record the recent steps' means over all ranks, and decide whether a checkpoint is due.

        This is the only place within an epoch where a rank waits for its device.
        """
        is_due = time.monotonic() - self._saved_at >= self._interval
        reports = self._ranks.gather((self._meter.take("recent"), is_due))
        self._save_is_due = reports[0][1]  # Rank 0's clock decides, so all ranks save together.
        if means := metrics.means(sums for sums, _ in reports):
            self._run.metrics = means
            self._record({"lr": self._run.optimizer.param_groups[0].get("lr")} | means)

    def _record(self, values: dict[str, Any]) -> None:
        if self._ranks.job and self._ranks.rank == 0:
            known = {name: value for name, value in values.items() if value is not None}
            self._ranks.job.log(step=self._run.step, **known)

    def _should_stop(self) -> bool:
        if job := self._ranks.job:
            job.heartbeat()
        return bool(job and job.should_stop())

    def _requeue(self) -> None:
        assert self._ranks.job
        self._save()
        self._progress.clear()
        if self._ranks.rank == 0:
            say(f"saved at step {self._run.step}. The job's next attempt goes on from there.")
        self._ranks.job.requeue()

    def _layout(self) -> dict[str, Any]:
        """Return the settings that a position within an epoch depends on."""
        return {
            "ranks": self._ranks.world,
            "batch_size": self._order.train.batch_size,
            "accumulate_grad_batches": self._settings.accumulate_grad_batches,
        }

    def _limits(self) -> list[int | None]:
        return [self._settings.max_epochs, self._settings.max_steps]

    def _save(self) -> None:
        run, ranks = self._run, self._ranks
        self._save_is_due = False
        if not self._folder:
            return
        own = {"random": randomness.state(ranks.device), "sums": self._meter.sums()}
        of_ranks = ranks.gather(nesting.plain(own))
        if ranks.rank == 0:
            callbacks = self._settings.callbacks
            content = self._stepper.state() | {
                "epoch": run.epoch,
                "batch": self._batch,
                "batches": self._length,
                "step": run.step,
                "stopping": run.stopping,
                "finished": self._finished,
                "limits": self._limits(),
                "layout": self._layout(),
                "seed": self._seed,
                "ranks": of_ranks,
                "metrics": run.metrics,
                "history": run.history,
                "callbacks": [c.state_dict() for c in callbacks if hasattr(c, "state_dict")],
            }
            path = checkpoints.write(self._folder, run.step, content)
            if not self._has_saved:
                checkpoints.warn_if_unloadable(path)
        ranks.total([0])  # A barrier: no rank may end, or read the file, before it is written.
        self._saved_at, self._has_saved = time.monotonic(), True

    def _restore(self, saved: dict[str, Any]) -> None:
        run, ranks = self._run, self._ranks
        self._stepper.restore(saved)
        stateful = [c for c in self._settings.callbacks if hasattr(c, "state_dict")]
        if len(stateful) == len(saved["callbacks"]):
            for callback, state in zip(stateful, saved["callbacks"], strict=True):
                callback.load_state_dict(state)
        run.epoch, run.step, run.metrics = saved["epoch"], saved["step"], saved["metrics"]
        # With other limits, this is a new run that carries on from an old one.
        same_run = saved["limits"] == self._limits()
        run.stopping = saved["stopping"] and same_run
        self._finished = self._at_limit() and (saved["finished"] or not same_run)
        run.history = [
            row for row in saved["history"] if self._finished or row["epoch"] < run.epoch
        ]
        if self._finished and ranks.rank == 0:
            say("that run has finished. Raise max_epochs or max_steps to train further.")
        if saved["layout"] == self._layout():
            own = saved["ranks"][ranks.rank]
            randomness.restore(own["random"], ranks.device)
            self._meter = metrics.Meter(own["sums"])
            self._batch, self._length = saved["batch"], saved["batches"]
        elif saved["batch"] and not self._finished and ranks.rank == 0:
            warn(
                f"the checkpoint was made with {saved['layout']}, and this run has "
                f"{self._layout()}, so epoch {run.epoch} begins again."
            )
