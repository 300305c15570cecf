"""Calling back once a module is imported. Any Python of a job may load this, so it is small."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

TRAINER_MODULES = ("transformers.trainer", "lightning.pytorch", "pytorch_lightning")
"""The modules whose `Trainer` can resume under `auto_resume`."""


class _Hook:
    """An import hook that calls back once a module has been imported, and then removes itself."""

    def __init__(self, name: str, callback: Callable[[Any], object]) -> None:
        self.name, self.callback, self.looking = name, callback, False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self.name or self.looking:
            return None
        import importlib.util

        self.looking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.looking = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_then_call(module: ModuleType) -> None:
                execute(module)
                sys.meta_path.remove(self)
                self.callback(module)

            vars(spec.loader)["exec_module"] = execute_then_call
        return spec


def when_imported(name: str, callback: Callable[[Any], object]) -> None:
    """Call back with a module: now if it is loaded, else as soon as the task imports it."""
    if name in sys.modules:
        callback(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Hook(name, callback))
