"""The `trial` that a search's objective gets on each rank.

Only rank 0 talks to the study. It publishes each parameter and each decision to prune, and the
other ranks wait for those. So rank 0 may make calls that the others leave out, such as `report`.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import optuna

from ..node.context import context


class Answers:
    """What rank 0 has learnt from the study, by question. With a single rank it keeps nothing."""

    def __init__(self, store: Any = None) -> None:
        self._store = store

    @staticmethod
    @contextmanager
    def among_ranks() -> Iterator[Answers]:
        if context().world_size == 1:
            yield Answers()
            return
        import torch.distributed as dist

        host, wait = os.environ["MASTER_ADDR"], timedelta(minutes=30)
        leads = context().global_rank == 0
        store = dist.TCPStore(host, 0, None, True, wait, wait_for_workers=False) if leads else None
        port = [store.port if store else 0]
        dist.broadcast_object_list(port)
        yield Answers(store or dist.TCPStore(host, port[0], timeout=wait))
        dist.barrier()  # Rank 0 holds the store, which the others may still be reading.

    def give(self, question: str, answer: Any) -> None:
        if self._store:
            self._store.set(question, json.dumps(answer))

    def take(self, question: str) -> Any:
        return json.loads(self._store.get(question))


class Leader(optuna.Trial):
    """Rank 0's trial, which is Optuna's own. `note` is called with the parameters so far."""

    def __init__(
        self,
        study: optuna.Study,
        identity: int,
        answers: Answers,
        note: Callable[[dict[str, Any]], None],
    ) -> None:
        super().__init__(study, identity)
        self._answers, self._note, self._decisions = answers, note, 0
        self._noted = set(self.params)
        answers.give("number", self.number)
        note(self.shown())

    def shown(self) -> dict[str, Any]:
        """Return the parameters as the sweep's table shows them."""
        plain = int | float | str | None
        return {name: v if isinstance(v, plain) else repr(v) for name, v in self.params.items()}

    def _drawn(self, name: str, answer: float) -> None:
        self._answers.give(f"parameter {name}", answer)
        if name not in self._noted:
            self._noted.add(name)
            self._note(self.shown())

    def suggest_float(self, name: str, *args: Any, **kwargs: Any) -> float:
        self._drawn(name, value := super().suggest_float(name, *args, **kwargs))
        return value

    def suggest_int(self, name: str, *args: Any, **kwargs: Any) -> int:
        self._drawn(name, value := super().suggest_int(name, *args, **kwargs))
        return value

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        value = super().suggest_categorical(name, choices)
        self._drawn(name, self.distributions[name].to_internal_repr(value))
        return value

    def should_prune(self) -> bool:
        self._decisions += 1
        self._answers.give(f"decision {self._decisions}", decision := bool(super().should_prune()))
        return decision


class Follower(optuna.trial.FixedTrial):
    """The trial of every other rank, whose reports and attributes go nowhere."""

    def __init__(self, answers: Answers) -> None:
        self._answers, self._decisions = answers, 0
        self._given: dict[str, Any] = {}
        super().__init__(self._given, answers.take("number"))

    def suggest_float(self, name: str, *args: Any, **kwargs: Any) -> float:
        self._given[name] = self._answers.take(f"parameter {name}")
        return super().suggest_float(name, *args, **kwargs)

    def suggest_int(self, name: str, *args: Any, **kwargs: Any) -> int:
        self._given[name] = self._answers.take(f"parameter {name}")
        return super().suggest_int(name, *args, **kwargs)

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        self._given[name] = choices[int(self._answers.take(f"parameter {name}"))]
        return super().suggest_categorical(name, choices)

    def should_prune(self) -> bool:
        self._decisions += 1
        return bool(self._answers.take(f"decision {self._decisions}"))
