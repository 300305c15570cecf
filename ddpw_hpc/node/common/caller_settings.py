"""The settings of the caller's interpreter, which a plain call of the task would have run under.

They travel as plain data, so the node needs no library for them that the task does not import.
"""

from __future__ import annotations

import functools
import logging
import re
import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ...store.pickles import find_attribute
from .import_hooks import when_imported
from .project_imports import is_installed

_STYLES = {logging.PercentStyle: "%", logging.StrFormatStyle: "{", logging.StringTemplateStyle: "$"}
_TORCH_FLAGS = {"benchmark": False, "deterministic": False, "enabled": True}

Handler = tuple[str, int, tuple[Any, ...]]
"""A stream handler: the stream's name in `sys`, the level, and the formatter's arguments."""
Filter = tuple[Any, str, tuple[str, str], str, int]
"""The arguments of `warnings.filterwarnings`, with the category as its module and name."""


@dataclass
class Settings:
    """How the caller logs, warns, starts processes and computes."""

    levels: dict[str, int]
    """The level of each logger that has one. The root logger's name is empty."""
    handlers: dict[str, tuple[list[Handler], bool]]
    """A logger's handlers, and whether it also passes records to its parent."""
    disabled_up_to: int
    filters: list[Filter]
    start_method: str | None
    recursion_limit: int
    torch: dict[str, Any]
    """Those of torch's settings that differ from its defaults."""


def capture() -> Settings:
    known = list(logging.root.manager.loggerDict.items())
    loggers = {name: one for name, one in known if isinstance(one, logging.Logger)}
    loggers[""] = logging.root
    processes = sys.modules.get("multiprocessing")
    method = processes.get_start_method(allow_none=True) if processes else None
    return Settings(
        levels={name: one.level for name, one in loggers.items() if one.level or not name},
        handlers={
            name: (found, one.propagate)
            for name, one in loggers.items()
            if (found := _handlers(one)) and not _is_library(name)
        },
        disabled_up_to=logging.root.manager.disable,
        filters=_filters(),
        # The first method is the default, which merely using a pool makes the chosen one.
        start_method=method
        if processes and method in processes.get_all_start_methods()[1:]
        else None,
        recursion_limit=sys.getrecursionlimit(),
        torch=_torch_settings(),
    )


def _is_library(logger: str) -> bool:
    """Whether a logger is a library's, which adds its own handlers when the node imports it."""
    file = getattr(sys.modules.get(logger.partition(".")[0]), "__file__", None)
    return logger != "__main__" and bool(file and is_installed(file))


def _handlers(logger: logging.Logger) -> list[Handler]:
    """Describe the handlers that print. If none does, one other's records go to the job's log."""
    real = [one for one in logger.handlers if not isinstance(one, logging.NullHandler)]
    streams = {id(sys.stdout): "stdout", id(sys.__stdout__): "stdout"}
    streams |= {id(sys.stderr): "stderr", id(sys.__stderr__): "stderr"}
    named = [(streams.get(id(getattr(one, "stream", None))), one) for one in real]
    passes_on = logger.propagate and logger.parent and logger.parent.hasHandlers()
    chosen = [pair for pair in named if pair[0]] or ([] if passes_on else named[:1])
    return [(stream or "stderr", one.level, _format(one.formatter)) for stream, one in chosen]


def _format(formatter: logging.Formatter | None) -> tuple[Any, ...]:
    """Return a formatter's arguments, or the usual ones if it needs more than a plain record."""
    if formatter is None:
        return ()
    with suppress(Exception):
        arguments: Any = formatter._fmt, formatter.datefmt, _STYLES[type(formatter._style)]
        logging.Formatter(*arguments).format(logging.LogRecord("", 0, "", 0, "", (), None))
        return tuple(arguments)
    return (logging.BASIC_FORMAT,)


def _filters() -> list[Filter]:
    return [
        (action, _pattern(text), (kind.__module__, kind.__qualname__), _pattern(module), line)
        for action, text, kind, module, line in warnings.filters
        if isinstance(kind, type)
    ]


def _pattern(matcher: Any) -> str:
    return (
        re.escape(matcher) + r"\Z" if isinstance(matcher, str) else getattr(matcher, "pattern", "")
    )


def _torch_settings() -> dict[str, Any]:
    torch: Any = sys.modules.get("torch")
    found: dict[str, Any] = {}
    with suppress(AttributeError, RuntimeError):  # Without torch, or if it refuses the last one.
        if torch.get_default_dtype() != torch.float32:
            found["dtype"] = str(torch.get_default_dtype()).removeprefix("torch.")
        if mode := torch.get_deterministic_debug_mode():
            found["determinism"] = mode
        flags = {name: getattr(torch.backends.cudnn, name) for name in _TORCH_FLAGS}
        found |= dict(flags.items() - _TORCH_FLAGS.items())
        if (precision := torch.get_float32_matmul_precision()) != "highest":
            found["precision"] = precision
    return found


def apply(settings: Settings) -> None:
    """Give this process the caller's settings. Call it after the task's modules are imported."""
    _apply_logging(settings)
    for one in reversed(settings.filters) if settings.filters != _filters() else ():
        when_imported(one[2][0].partition(".")[0], functools.partial(_add_filter, one))
    if method := settings.start_method:
        when_imported("multiprocessing", functools.partial(_prefer_start_method, method))
    sys.setrecursionlimit(max(settings.recursion_limit, sys.getrecursionlimit()))
    if settings.torch:
        when_imported("torch", functools.partial(_apply_to_torch, settings.torch))


def _apply_logging(settings: Settings) -> None:
    for name, level in settings.levels.items():
        logging.getLogger(name).setLevel(level)
    logging.disable(settings.disabled_up_to)
    for name, (handlers, propagates) in settings.handlers.items():
        if not (logger := logging.getLogger(name)).handlers:  # The import has added its own.
            logger.propagate = propagates
            for stream, level, arguments in handlers:
                handler = logging.StreamHandler(getattr(sys, stream))
                handler.setLevel(level)
                handler.setFormatter(logging.Formatter(*arguments))
                logger.addHandler(handler)
            if not name:
                _give_way_to_basic_config(list(logger.handlers))


def _give_way_to_basic_config(handlers: list[logging.Handler]) -> None:
    """Let the task's own `basicConfig` take effect, which it does only if there is no handler."""
    configure = logging.basicConfig

    @functools.wraps(configure)
    def replacing(**options: Any) -> None:
        for handler in handlers:
            logging.root.removeHandler(handler)
        configure(**options)

    logging.basicConfig = replacing


def _add_filter(one: Filter, _package: object) -> None:
    action, text, (module, name), where, line = one
    if isinstance(kind := find_attribute(sys.modules.get(module), name), type):
        warnings.filterwarnings(action, text, kind, where, line)


def _prefer_start_method(method: str, processes: Any) -> None:
    """Make `method` the default, so that the task can still call `set_start_method` itself."""
    default = getattr(processes.context, "_default_context", None)
    if method in processes.get_all_start_methods():
        if hasattr(default, "_default_context") and not processes.get_start_method(True):
            vars(default)["_default_context"] = processes.get_context(method)
        else:
            processes.set_start_method(method, force=True)


def _apply_to_torch(settings: dict[str, Any], torch: Any) -> None:
    for name, value in settings.items():
        if name == "dtype":
            torch.set_default_dtype(getattr(torch, value))
        elif name == "determinism":
            torch.set_deterministic_debug_mode(value)
        elif name == "precision":
            torch.set_float32_matmul_precision(value)
        else:
            setattr(torch.backends.cudnn, name, value)
