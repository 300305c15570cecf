"""Calling our own code on another machine, over one channel for each host and process."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from ..spec import errors
from ..spec.address import Address
from ..spec.errors import DdpwError, LoginError, UnreachableError
from ..spec.messages import say
from . import bootstrap
from .pipe import Pipe
from .wire import Message, Wire

T = TypeVar("T")
# The far end shows that it is alive every few seconds, however long its work takes.
_SILENCE = 30.0
_TRIES = 3
# Wait long after a failed login, because sites lock an account out after a few of them.
_REST_AFTER_LOGIN, _LONGEST_REST = 300.0, 30.0


class Session:
    """The channel to the far end on one host. It is opened when needed, and again after a loss."""

    def __init__(self, address: Address, python: str | None) -> None:
        self.address, self._python = address, python
        self.notes: dict[str, Any] = {}
        """The caller's notes on what the far end remembers. They are cleared with the channel."""
        self._lock = threading.RLock()
        self._channel: tuple[Pipe, Wire] | None = None
        self._failure: tuple[UnreachableError, float] | None = None
        self._rest = 1.0

    def _open(self) -> tuple[Pipe, Wire]:
        from .ssh import open_pipe

        if self._channel:
            return self._channel
        if self._failure and time.monotonic() < self._failure[1]:
            raise type(self._failure[0])(str(self._failure[0]))
        pipe = None
        try:
            pipe = open_pipe(self.address, bootstrap.COMMAND)
            bootstrap.start(pipe, self.address, self._python)
        except BaseException as error:
            if pipe:
                pipe.close()
            if isinstance(error, LoginError):
                self._failure = error, time.monotonic() + _REST_AFTER_LOGIN
            elif isinstance(error, UnreachableError) and not pipe:
                self._failure = error, time.monotonic() + self._rest
                self._rest = min(2 * self._rest, _LONGEST_REST)
            raise
        read = pipe.read
        self._channel = pipe, Wire(lambda size: read(size, _SILENCE), pipe.write)
        self._failure, self._rest = None, 1.0
        return self._channel

    def close(self) -> None:
        with self._lock:
            channel, self._channel, self._failure = self._channel, None, None
            self.notes.clear()
            if channel:
                channel[0].close()

    def call(
        self,
        operation: str,
        sending: Iterable[Message] = (),
        receiving: Callable[[Any, bytes], None] | None = None,
        /,
        **arguments: Any,
    ) -> Any:
        """Call an operation at the far end, and return its result or raise its error.

        It takes one round trip, however many messages go with it in `sending` or come back to
        `receiving`.
        """
        with self._lock:
            pipe, wire = self._open()
            try:
                wire.send([operation, arguments], flush=False)
                for head, attached in sending:
                    wire.send(head, attached, flush=False)
                wire.send(None)
                kind, value = _answer(wire, receiving)
            except UnreachableError as error:
                said = "\n".join(pipe.errors().splitlines()[-5:]) * ("Traceback" in pipe.errors())
                self.close()
                lost = f"The connection to {self.address.host} was lost. {error} {said}"
                raise UnreachableError(lost.strip()) from None
            except BaseException:  # The channel is unusable, as half an answer is still on its way.
                self.close()
                raise
        if kind == "error":
            known = getattr(errors, value[0], DdpwError)
            raise (known if issubclass(known, DdpwError) else DdpwError)(value[1])
        return value

    def converse(
        self, operation: str, /, **arguments: Any
    ) -> tuple[Callable[[], bytes], Callable[[bytes], None]]:
        """Start an operation that streams both ways, and return functions to read and to write.

        It takes up the session until that is closed.
        """
        _, wire = self._open()
        wire.send([operation, arguments])

        def read() -> bytes:
            while True:
                (kind, _), attached = wire.receive()
                if kind == "piece":
                    return attached

        return read, lambda data: wire.send("data", data)

    def insist(self, work: Callable[[], T]) -> T:
        """Return the result of `work`, repeating it if a broken connection cuts it off.

        All operations are safe to repeat.
        """
        with self._lock:
            for _ in range(_TRIES - 1):
                try:
                    return work()
                except UnreachableError:
                    if self._failure:  # The host itself does not answer.
                        raise
            return work()

    def ask(self, operation: str, /, **arguments: Any) -> Any:
        """Call an operation at the far end, repeating it if the connection breaks."""
        return self.insist(lambda: self.call(operation, **arguments))


def _answer(wire: Wire, receiving: Callable[[Any, bytes], None] | None) -> tuple[str, Any]:
    while True:
        (kind, value), attached = wire.receive()
        if kind == "piece" and receiving:
            receiving(value, attached)
        elif kind == "say":
            say(value)
        elif kind in ("result", "error"):
            return kind, value


_sessions: dict[Address, Session] = {}
os.register_at_fork(after_in_child=_sessions.clear)


def session(address: Address, python: str | None = None) -> Session:
    """Return this process's session with the host at this address."""
    return _sessions.setdefault(address, Session(address, python))


def side_by_side(tasks: Iterable[Callable[[], T]]) -> list[T | DdpwError]:
    """Run the tasks in parallel, and return each one's value or DdpwError.

    One silent host then does not hold up the others. Any other error is raised.
    """
    work = list(tasks)
    outcomes: list[Any] = [None] * len(work)

    def run(index: int) -> None:
        try:
            outcomes[index] = work[index]()
        except Exception as error:
            outcomes[index] = error

    threads = [threading.Thread(target=run, args=[i], daemon=True) for i in range(1, len(work))]
    for thread in threads:
        thread.start()
    if work:
        run(0)
    for thread in threads:
        thread.join()
    for outcome in outcomes:
        if isinstance(outcome, Exception) and not isinstance(outcome, DdpwError):
            raise outcome
    return outcomes
