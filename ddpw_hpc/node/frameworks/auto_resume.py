"""Attaching to the Trainers of Hugging Face and Lightning, once a task has imported them."""

from __future__ import annotations

import functools
import os
from types import ModuleType

from ..common import import_hooks, startup


def await_trainers() -> None:
    """If the job sets `auto_resume`, attach in this Python and in any that it starts."""
    if "DDPW_AUTO_RESUME" in os.environ:
        startup.offer()
        for name in import_hooks.TRAINER_MODULES:
            import_hooks.when_imported(name, attach)


@functools.cache
def attach(module: ModuleType) -> None:
    """Make the module's `Trainer` resume whenever the option or our callback asks for that."""
    from . import lightning_fit, transformers

    (transformers if module.__name__ == "transformers.trainer" else lightning_fit).attach(module)
