"""The random state that a rank starts with."""

import random
import sys

from ..common.project_imports import when_imported


def reseed_from_system() -> None:
    """Give numpy and torch fresh seeds from the system, if they are already imported.

    Forked ranks would otherwise all draw the same numbers. `random` reseeds itself after a fork.
    """
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def apply(seed: int) -> None:
    """Seed `random`, numpy and torch, without importing one that the task does not use."""
    random.seed(seed)
    when_imported("numpy.random", lambda numpy_random: numpy_random.seed(seed))
    when_imported("torch", lambda torch: torch.manual_seed(seed))
