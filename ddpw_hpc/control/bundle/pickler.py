"""Pickling a function and its arguments: by name where that is safe, otherwise by value."""

from __future__ import annotations

import functools
import io
import linecache
import marshal
import operator
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from importlib import import_module
from types import CodeType, FunctionType, ModuleType
from typing import Any, BinaryIO

import cloudpickle

from ...node import payload
from ...node.common import caller_settings
from ...node.common.fingerprints import fingerprint
from ...node.payload import Payload, Scope
from ...spec.errors import DdpwError
from ...spec.jobspec import innermost
from ...spec.messages import warn
from ...store.pickles import MAIN_NAMES, Undecorated, depth_of
from . import source_facts, used_globals
from .configs import Configs

_CACHED = type(functools.cache(print))
_HAVE_NAMES = (FunctionType, type, _CACHED)


class Script:
    """The running script, and whether a node may import it again."""

    def __init__(self) -> None:
        self.module = sys.modules["__main__"]
        file = getattr(self.module, "__file__", None)
        self.file = os.path.abspath(file) if file and os.path.isfile(file) else None
        self.name = getattr(getattr(self.module, "__spec__", None), "name", None)
        """The script's module name, if it was started with `python -m`."""

    @functools.cached_property
    def _guarded(self) -> list[Any]:
        return source_facts.guarded(source_facts.parse(self.file)) if self.file else []

    @functools.cached_property
    def guarded_names(self) -> set[str]:
        """The names that the script binds under its `__main__` guard."""
        return source_facts.bound_names(self._guarded)

    @functools.cached_property
    def importable(self) -> bool:
        """Whether a node can safely import the script.

        It cannot if this submission comes from unguarded code, which the import would run again.
        """
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
        line = None
        while frame:
            if frame.f_globals is vars(self.module) and frame.f_code.co_name == "<module>":
                line = frame.f_lineno
            frame = frame.f_back
        if line is None:  # The script has run to its end, in a rank's import or `python -i`.
            return self.file is not None and (
                self.module.__name__ != "__main__" or bool(self._guarded)
            )
        return any(part.lineno <= line <= part.end_lineno for part in self._guarded)


class TaskPickler:
    """A pickler of tasks that records the modules, names and sources that they refer to."""

    def __init__(self, function: Callable[..., Any], *, may_name_script: bool = True) -> None:
        """Without `may_name_script`, what the running script defines is pickled by value."""
        self.script = Script()
        self.named: dict[int, Any] = {}
        """The functions and classes that were pickled by name, keyed by `id`."""
        self.modules: set[str] = set()
        """Modules that loading or running the pickles will import."""
        self.identifiers: set[str] = set()
        self.sources: dict[str, list[str]] = {}
        self.has_bytecode = False
        self.configs = Configs()
        task = innermost(function)
        task = getattr(task, "__func__", task)
        self.entry: Any = task if isinstance(task, _HAVE_NAMES) else type(task)
        self._script_by_name = may_name_script
        # In a spawned child the script has another name, and has been imported once already.
        if may_name_script and self.script.module.__name__ == "__main__":
            self._script_by_name = self.goes_by_name(self.entry)

    def goes_by_name(self, obj: Any) -> bool:
        """Whether a node can find this function or class by importing its module."""
        if depth_of(obj) is None:
            return False
        if obj.__module__ not in MAIN_NAMES:
            return True
        top = obj.__qualname__.partition(".")[0]
        return (
            self._script_by_name and self.script.importable and top not in self.script.guarded_names
        )

    @property
    def needs_script(self) -> bool:
        return any(obj.__module__ in MAIN_NAMES for obj in self.named.values())

    def note(self, obj: Any) -> Any:
        """Note what `obj` refers to. Return how to pickle it, or None to let cloudpickle decide."""
        if isinstance(obj, CodeType):  # cloudpickle would drop its file's name.
            return marshal.loads, (marshal.dumps(obj),)
        if type(obj) is Undecorated:
            return operator.getitem, ((obj.function,), 0)
        self.configs.note(obj)
        if isinstance(obj, ModuleType):
            self.modules.add(obj.__name__)
            # cloudpickle refuses a module of a class of its own, such as torch.backends.cudnn.
            if type(obj) is not ModuleType and sys.modules.get(obj.__name__) is obj:
                return import_module, (obj.__name__,)
        elif issubclass(type(obj), _HAVE_NAMES) and self.goes_by_name(obj):
            self.named[id(obj)] = obj
            self.modules.add(obj.__module__)
            self.identifiers.update(obj.__qualname__.split("."))
            if depth := depth_of(obj):
                return payload.undecorated, (obj.__module__, obj.__qualname__, depth)
            return NotImplemented if obj.__module__ in MAIN_NAMES else None
        elif type(obj) is _CACHED:
            return payload.cached, (obj.__wrapped__, obj.cache_parameters())
        elif type(obj) is FunctionType:
            self.has_bytecode = True
            self.modules.update(used_globals.instructions(obj, "IMPORT_NAME"))
            for code in used_globals.nested_code(obj.__code__):
                self.identifiers.update(code.co_names)
            filename = obj.__code__.co_filename
            if filename not in self.sources and (lines := linecache.getlines(filename)):
                self.sources[filename] = lines
        return None

    def pickler(self, file: Any) -> Any:
        return _Pickler(file, self)

    def problem_with(self, value: object) -> Exception | None:
        """Return the error that pickling `value` raises, or None if it can be pickled."""
        try:
            self.pickler(_Nowhere()).dump(value)
        except Exception as error:
            return error
        return None

    def write(self, file: BinaryIO, call: Payload) -> None:
        """Pickle the payload to `file`, followed by the Scope that it needs."""
        pickler = self.pickler(file)
        try:
            pickler.dump(call)
        except OSError:
            raise
        except Exception as error:
            raise self.blame(call, error) from error
        self.configs.take_resolvers(self._optional_pickle)
        scope = self._scope()
        scope.settings, scope.configs = caller_settings.capture(), self.configs.state()
        pickler.dump(scope)
        self.modules |= self.configs.targets

    def _optional_pickle(self, value: object) -> bytes:
        """Pickle what the task may do without, so it does not tie the job to this Python."""
        has_bytecode, buffer = self.has_bytecode, io.BytesIO()
        try:
            self.pickler(buffer).dump(value)
        finally:
            self.has_bytecode = has_bytecode
        return buffer.getvalue()

    def blame(self, call: Payload, error: Exception, where: str = "") -> DdpwError:
        """Return an error that names the part of the call that cannot be pickled."""
        parts = [(f"Argument {position + 1}", value) for position, value in enumerate(call.args)]
        parts += [(f"The argument {name!r}", value) for name, value in call.kwargs.items()]
        parts += [
            ("upon_finish", call.upon_finish),
            ("The function, or something that it refers to,", call.function),
        ]
        label = next((label for label, value in parts if self.problem_with(value)), "The call")
        return DdpwError(
            f"{label}{where} cannot be pickled, so it cannot be sent to the job: {error}. "
            "Pass what it is made from, and create it inside the task."
        )

    def _scope(self) -> Scope:
        scope = Scope(sources=self.sources)
        for (module, name), value, reassigned in self._globals():
            if reassigned and (error := self.problem_with(value)):
                problem = f"the task uses the global {name}, which cannot be pickled ({error})"
                if module in MAIN_NAMES and name in self.script.guarded_names:
                    raise DdpwError(
                        f"The script assigns under its guard, and {problem}. Create it "
                        "inside the task."
                    )
                warn(f"{problem}, so the job starts with what importing its module gives.")
            elif reassigned:
                scope.sent[module, name] = value
            elif digest := fingerprint(value):
                hint = (
                    f"the value {value!r}"
                    if isinstance(value, int | float | None)
                    else "another value"
                )
                scope.expected[module, name] = digest, hint
        return scope

    def _globals(self) -> Iterator[tuple[tuple[str, str], Any, bool]]:
        """Yield the globals that the task uses from modules that a node imports again.

        Each comes as its module and name, its value, and whether it may be assigned after import.
        """
        later: dict[str, set[str]] = {}
        for (module, name), value in used_globals.used_by(self.named.values()).items():
            is_script = module in MAIN_NAMES
            if module not in later:
                later[module] = source_facts.declared_global(
                    source_facts.parse(sys.modules[module].__file__ or "")
                )
                later[module] |= self.script.guarded_names if is_script else set()
            by_value = is_script and "." in name and name.partition(".")[0] in later[module]
            if (self.needs_script or not is_script) and not by_value:
                yield (module, name), value, name in later[module]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: Any, pickler: TaskPickler) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._packer = pickler

    def reducer_override(self, obj: Any) -> Any:
        reduced = self._packer.note(obj)
        return super().reducer_override(obj) if reduced is None else reduced


class _Nowhere:
    """A file that discards what is written to it."""

    def write(self, data: object) -> None:
        pass
