"""Letting a rank's child outlive the SIGTERM that some sites send to every process of a job.

The child must still end when its parent terminates it. The agent tells the two apart: it adds a
byte to a file, the tally, for each SIGTERM that it gets from Slurm itself.

Any Python that a rank starts may load this file, so it imports nothing of ours.
"""

import os
import signal
import time

TALLY_SUFFIX = "-warnings"


def tally() -> "int | None":
    """Return how often Slurm has warned every process, or None if it never does that here."""
    try:
        return os.stat(os.environ["DDPW_BOARD"] + TALLY_SUFFIX).st_size
    except (KeyError, OSError):
        return None


def install(*, exit_quietly: bool = False) -> None:
    """Outlive Slurm's SIGTERM. Any other kills this process, or makes it exit with code 0."""
    seen = tally() or 0

    def on_term(number: int, frame: object) -> None:
        nonlocal seen
        # Slurm sends SIGCONT first, and then it is worth waiting longer for the agent.
        give_up = time.monotonic() + (3 if signal.sigtimedwait([signal.SIGCONT], 0) else 0.1)
        while time.monotonic() < give_up:
            count = tally() or 0
            if count > seen:
                seen = count
                return
            time.sleep(0.01)
        if exit_quietly:
            os._exit(0)
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)

    signal.signal(signal.SIGTERM, on_term)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCONT])


def install_at_start() -> None:
    """Shield a new interpreter, if its site warns every process and it has no handler."""
    if tally() is not None and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        install()
