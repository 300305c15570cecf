"""Logging in on a paramiko connection: keys, one-time codes and passwords, in any order."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

import paramiko

from ..spec.errors import LoginError, UnreachableError
from . import pipe, prompts
from .ssh_child import unreachable
from .ssh_config import Settings
from .ssh_keys import Keys
from .ssh_wire import FAILURES

if TYPE_CHECKING:
    from .ssh_connection import Connection

_TRIES = 3
_passwords: dict[tuple[str, str, int], str] = {}

Attempt = Callable[[], list[str]]
"""One try at logging in. If the host accepts it, it returns the methods that are wanted next."""
Challenge = tuple[str, str, list[tuple[str, bool]]]


def log_in(connection: Connection, settings: Settings) -> None:
    """Log in on the connection, or raise LoginError or UnreachableError with the reason."""
    with closing(Keys(settings)) as keys:
        login = _Login(connection, settings, keys)
        try:
            login.run()
        except UnreachableError:
            raise
        except FAILURES:
            # The host hung up after too many tries.
            if "authentication" in connection.farewell.lower():
                raise login.failure() from None
            reason = connection.farewell or "the login was cut off"
            raise unreachable(settings.alias, reason) from None


class _Login:
    """One login, which tries the methods that the host allows until it succeeds or none is left."""

    def __init__(self, connection: Connection, settings: Settings, keys: Keys) -> None:
        self._connection, self._settings, self._keys = connection, settings, keys
        self._terminal = not settings.batch and prompts.possible()
        self._allowed: list[str] | None = None
        self._refused: list[str] = []
        self._wanted: list[str] = []
        self._who = f"{settings.user}@{settings.alias}"
        connection.auth_timeout = prompts.PATIENCE_S if self._terminal else pipe.STALL_S

    def run(self) -> None:
        sources = {
            "publickey": self._with_keys(),
            "keyboard-interactive": self._with_questions(),
            "password": self._with_passwords(),
        }
        left = list(self._settings.methods)
        while not self._connection.is_authenticated():
            method = next((method for method in left if self._allows(method)), None)
            if method is None:
                raise self.failure()
            if step := next(sources[method], None):
                blind = self._allowed is None
                if not self._try(*step) and blind:  # The host may want this method later.
                    sources[method] = chain([step], sources[method])
            else:
                left.remove(method)

    def _allows(self, method: str) -> bool:
        return self._allowed is None or method in self._allowed

    def _try(self, name: str, attempt: Attempt) -> bool:
        """Make one try and note its outcome. Return False if the host does not take the
        method now.
        """
        try:
            self._allowed = attempt()
            self._refused.clear()
        except paramiko.BadAuthenticationType as error:
            self._allowed = error.allowed_types
            return False
        except paramiko.AuthenticationException as error:
            # paramiko also reports a lost connection and a timeout as refusals.
            if not self._connection.is_active() or "timeout" in str(error):
                raise EOFError from None
            self._refused.append(name)
        return True

    def _offers(self, method: str) -> bool:
        """Whether the host takes this method now. It is checked before the user is prompted."""
        if self._allowed is None:
            self._try("", partial(self._connection.auth_none, self._settings.user))
        return self._allows(method) and not self._connection.is_authenticated()

    def _with_keys(self) -> Iterator[tuple[str, Attempt]]:
        offer = partial(self._connection.auth_publickey, self._settings.user)
        for name, key in self._keys.ready():
            yield name, partial(offer, key)
        if not self._terminal:
            self._wanted += [f"the passphrase of {path}" for path, _ in self._keys.locked]
        elif self._keys.locked and (self._refused or self._offers("publickey")):
            for name, key in self._keys.unlocking():
                yield name, partial(offer, key)

    def _with_passwords(self) -> Iterator[tuple[str, Attempt]]:
        settings = self._settings
        account = (settings.user, settings.hostname, settings.port)

        def offer(password: str) -> list[str]:
            _passwords.pop(account, None)
            methods = self._connection.auth_password(settings.user, password, fallback=False)
            _passwords[account] = password
            return methods

        if not self._offers("password"):
            return
        if account in _passwords:
            yield "the password", partial(offer, _passwords[account])
        if not self._terminal:
            self._wanted.append("a password")
            return
        for _ in range(_TRIES):
            if not (password := prompts.ask(f"Password for {self._who}: ")):
                return
            yield "the password", partial(offer, password)

    def _with_questions(self) -> Iterator[tuple[str, Attempt]]:
        if not self._offers("keyboard-interactive"):
            return
        for _ in range(_TRIES):
            asked: list[str] = []
            yield "your answers", partial(self._converse, asked)
            if not asked:
                self._refused = [name for name in self._refused if name != "your answers"]
                return

    def _converse(self, asked: list[str]) -> list[str]:
        """Run one keyboard-interactive login, and add the host's questions to `asked`.

        paramiko delivers the questions in its own thread. They are passed to this one, so that
        Ctrl-C can interrupt the prompt.
        """
        events: queue.SimpleQueue[Challenge | list[str] | Exception] = queue.SimpleQueue()
        answers: queue.SimpleQueue[list[str] | None] = queue.SimpleQueue()

        def relay(title: str, text: str, questions: list[tuple[str, bool]]) -> list[str]:
            events.put((title, text, questions))
            if (given := answers.get()) is None:
                raise EOFError  # Hang up, so that no wrong answer counts against the account.
            return given

        def attempt() -> None:
            try:
                events.put(self._connection.auth_interactive(self._settings.user, relay))
            except Exception as error:
                events.put(error)

        threading.Thread(target=attempt, name="ddpw-ssh-login", daemon=True).start()
        try:
            with prompts.turn():
                while isinstance(event := events.get(), tuple):
                    asked += [question for question, _ in event[2]]
                    answers.put(self._answer(*event))
        finally:
            answers.put(None)
        if isinstance(event, Exception):
            raise event
        return event

    def _answer(self, title: str, text: str, questions: list[tuple[str, bool]]) -> list[str]:
        if self._terminal:
            prompts.tell("".join(f"{part.rstrip()}\n" for part in (title, text) if part.strip()))
        given = []
        for question, echo in questions:
            answer = prompts.ask(f"({self._who}) {question}", echo=echo) if self._terminal else None
            if answer is None:
                last_line = prompts.printable(question).strip().rpartition("\n")[2]
                self._wanted.append(f"an answer to {last_line!r}")
                raise self.failure()
            given.append(answer)
        return given

    def failure(self) -> LoginError:
        """Return the error that says why the login failed, and what to do about it."""
        alias, facts = self._settings.alias, list(self._keys.problems)
        if refused := [name for name in dict.fromkeys(self._refused) if name]:
            facts.insert(0, f"it refused {', '.join(refused)}")
        advice = f'Check that `ssh {alias}` works; if it does, set transport = "openssh".'
        if self._connection.farewell:
            facts.append(f"it hung up ({self._connection.farewell})")
            advice = "Name the right key with IdentityFile and `IdentitiesOnly yes`."
        if self._wanted:
            facts.append(f"it needs {' or '.join(self._wanted)}")
        elif self._allowed:
            facts.append(f"it accepts {', '.join(self._allowed)}")
        if self._wanted and not self._terminal:
            advice = (
                "There is no terminal to ask on. Run this from one, add the key to ssh-agent, or "
                f"open a shared connection (ControlMaster) with `ssh {alias}` first."
            )
        if any("certificate" in name for name in refused):
            advice = f"The certificate may have expired. {advice}"
        reasons = "; ".join(facts) or "there is no key to offer"
        return LoginError(
            f"Cannot log in to {alias!r} as {self._settings.user}: {reasons}. {advice}"
        )
