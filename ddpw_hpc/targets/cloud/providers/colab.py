"""Google Colab, through Google's own command. A box is a runtime, and its id is its name."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from pathlib import Path

from ....spec.credential import Credential
from ....spec.errors import ProviderError
from ..protocol import (
    FAILED,
    PREFIX,
    RUNNING,
    STARTING,
    Box,
    Endpoint,
    Need,
    NoAnswerError,
    Offer,
    OfferGoneError,
    Order,
)
from . import boot, cards, causes, colab_command
from .colab_command import NAMELESS, Call, Command, Session

TITLE = "Colab"
GPUS = {"T4": 16, "L4": 24, "A100": 40, "G4": 96, "H100": 80}
"""Colab's GPUs with their GB, cheapest first. The command treats any other name as an A100."""
_PATIENCE = 6
"""How many times `request_timeout` a new runtime may take."""
_BY_HAND = "end it under Runtime > Manage sessions in Colab"
_BOOTED = "ddpw: booted"
# This does what `google.colab.runtime.unassign()` does. Only the kernel has TBE_RUNTIME_ADDR.
_ENDING = 'KEY=none\nask POST "http://$TBE_RUNTIME_ADDR/unassign"'
# The driver's libraries are outside the loader's cache.
_DRIVER = 'export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:-/usr/lib64-nvidia}"\n'
# Colab takes a runtime back once its kernel is idle, whatever else runs there.
_STAY_BUSY = "import time\nwhile True: time.sleep(60)\n"


class Adapter:
    """The Provider for Colab."""

    self_destruct = boot.SELF_DESTRUCT
    python: str | None = None

    def __init__(self, credential: Credential, folder: Path) -> None:
        if credential.secret_ref:
            raise ProviderError(
                "Colab uses the login of the `colab` command. Take secret_ref out of the "
                f"credential {credential.name!r}."
            )
        self._credential, self._folder = credential, folder
        self._command, self._lock = Command(credential, folder), threading.Lock()
        self._unfinished: dict[str, Call] = {}
        self._before: dict[str, set[str]] = {}
        """For each order, the runtimes that existed before it was first sent."""

    def offers(self, need: Need) -> list[Offer]:
        """Return an offer without a price for each GPU that fits.

        Colab quotes no dollars, and reveals stock and entitlement only when asked to create.
        """
        if need.nodes > 1:
            raise causes.one_node_only(TITLE, need.nodes)
        if not need.gpus:
            raise causes.gpus_only(TITLE)
        if need.gpus > 1:
            raise ProviderError(f"A Colab runtime has one GPU, and {need.gpus} were asked for.")
        fitting = {gpu: gb for gpu, gb in GPUS.items() if cards.fits(gpu, gb, "cuda", need)}
        if not fitting:
            known = ", ".join(cards.label(gpu, gb) for gpu, gb in GPUS.items())
            raise ProviderError(f"Colab has no GPU that fits. It has: {known}.")
        self._check_balance()
        longest = self._credential.options.get("runtime_limit", 12 * 3600)
        return [
            Offer(gpu, cards.label(gpu, gb), 1, None, longest=longest)
            for gpu, gb in fitting.items()
        ]

    def create(self, order: Order) -> str:
        if order.offer.id not in GPUS or order.need.nodes > 1:
            raise ProviderError(f"Colab has one node with one of: {', '.join(GPUS)}.")
        if order.image:
            raise ProviderError("Colab runs only its own image. Leave `image` out.")
        # Go on with an unfinished call, because a second one would take the first runtime's name.
        call = self._unfinished.pop(order.name, None)
        if not call and self._exists(order):
            return order.name
        for attempt in range(3):
            time.sleep(self._credential.poll_interval * attempt)
            call = call or self._command.start("new", "-s", order.name, "--gpu", order.offer.id)
            if (output := call.output(self._credential.request_timeout * _PATIENCE)) is None:
                self._unfinished[order.name] = call
            if "Allocation refused" in (output or ""):
                raise causes.no_capacity(TITLE, order.offer, colab_command.gist(output or ""))
            if "rejected accelerator" in (output or ""):
                raise OfferGoneError(f"The Colab account has no quota for {order.offer.gpu_type}.")
            if not (failure := self._command.failure("create a box", call, output)):
                return order.name
            if not colab_command.is_throttled(output):
                break
            call = None
        raise failure or AssertionError

    def _exists(self, order: Order) -> bool:
        """Whether the order's runtime exists. Raise if a new one without a name has appeared.

        A create whose reply was lost leaves a runtime without a name, which may be anyone's.
        """
        try:
            self._check_balance()
            sessions = self._sessions()
        except NoAnswerError as error:  # Nothing has been ordered yet.
            raise ProviderError(str(error)) from None
        before = self._before.setdefault(order.name, {session.endpoint for session in sessions})
        for new in (session for session in sessions if session.endpoint not in before):
            if new.name == NAMELESS and new.hardware == order.offer.id:
                raise ProviderError(
                    f"Colab has a new {new.hardware} runtime without a name, {new.endpoint}, which "
                    "may come from an order that got no answer. It uses compute units: "
                    f"{_BY_HAND}."
                )
        return any(session.name == order.name for session in sessions)

    def box(self, box_id: str, order: Order) -> Box | None:
        sessions, note = self._sessions(), self._folder / f"{box_id}.runtime"
        session = next((s for s in sessions if s.name == box_id), None)
        if not session:
            # The command forgets a name when the kernel refuses it, though the runtime goes on.
            with suppress(FileNotFoundError):
                if note.read_text() in (s.endpoint for s in sessions):
                    return Box(box_id, box_id, FAILED, detail=f"nameless: {_BY_HAND}")
                note.unlink()
                note.with_suffix(".booted").unlink()
            return None
        if not note.exists():
            note.write_text(session.endpoint)
        if not self._boot(box_id, order):
            return Box(box_id, box_id, STARTING, detail="its kernel does not answer")
        user = self._credential.options.get("ssh_user", "root")
        proxy = self._command.proxy(box_id, order.key_file)
        node = Endpoint(box_id, 22, user, None, proxy, is_exclusive=True)
        return Box(box_id, box_id, RUNNING, None, [node], session.hardware)

    def _boot(self, name: str, order: Order) -> bool:
        """Run the boot script once through the kernel, and leave a cell running that never ends.

        Return whether both have happened. Colab itself runs nothing at boot. Success is read from
        the output, because `exec` exits with 0 even if the code fails.
        """
        done = self._folder / f"{name}.booted"
        script = _DRIVER + boot.script(order.startup, ["TBE_RUNTIME_ADDR"], _ENDING)
        code = (
            f"import subprocess\nsubprocess.run(['sh', '-c', {script!r}], start_new_session=True)\n"
            f"print({_BOOTED!r})\n"
        )
        with self._lock, suppress(NoAnswerError):
            has_run = not done.exists() and _BOOTED in self._command.run_cell(name, code)
            if has_run and self._command.leave_cell(name, _STAY_BUSY):
                done.touch()
        return done.exists()

    def boxes(self) -> list[Box]:
        ours = (session for session in self._sessions() if session.name.startswith(PREFIX))
        return [Box(s.name, s.name, RUNNING, detail=s.hardware) for s in ours]

    def destroy(self, box_id: str) -> None:
        try:
            self._command.run("delete a box", "stop", "-s", box_id)
        except NoAnswerError:  # It also fails for a runtime that Colab has taken back.
            if any(session.name == box_id for session in self._sessions()):
                raise

    def _sessions(self) -> list[Session]:
        output = self._command.run("list its boxes", "sessions")
        if (sessions := colab_command.sessions(output)) is None:
            raise _not_understood("sessions", output)
        return sessions

    def _check_balance(self) -> None:
        output = self._command.run("show the balance", "usage")
        if (units := colab_command.balance(output)) is None:
            raise _not_understood("usage", output)
        if units <= 0:
            raise ProviderError(
                f"The Colab account has no funds: {units:g} compute units. Colab's terms allow SSH "
                "only with a positive balance. Buy some with `colab pay`."
            )


def _not_understood(command: str, output: str) -> NoAnswerError:
    said = causes.quoting(colab_command.gist(output))
    return NoAnswerError(f"What `colab {command}` printed is not understood.{said}")
