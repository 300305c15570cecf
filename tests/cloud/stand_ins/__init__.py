"""Stand-ins for the providers of rented GPUs. Each node of a box is a real sshd on loopback."""

import importlib
from contextlib import closing


def stand_in(provider, folder):
    """A context manager for one provider's `Cloud`. Several may share a folder."""
    return closing(importlib.import_module(f".{provider}", __name__).StandIn(folder))
