"""Reading the `--signal` that a user has asked sbatch for."""

from __future__ import annotations

import re
import signal

from .platform import Platform

_FORM = re.compile(r"(?:([BR]*):)?(?:SIG)?(\w+)(?:@\d+)?")


def warning_signal(platform: Platform) -> str | None:
    """Return the name of the signal that warns the ranks of their time limit, or None."""
    asked = {
        name.lstrip("-"): value for name, value in platform.slurm_additional_parameters.items()
    }
    found = _FORM.fullmatch(str(asked.get("signal") or "").upper())
    if not found or "B" in (found[1] or ""):  # With B, only the batch script gets it.
        return None
    names = {str(known.value): known.name for known in signal.Signals}
    return names.get(found[2], f"SIG{found[2]}")
