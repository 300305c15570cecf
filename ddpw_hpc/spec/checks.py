"""Checks for Platform's fields. Each takes a name and a value, and returns the value to keep."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from numbers import Integral, Real
from typing import Any, TypeVar

from .device import Device
from .environment import RESERVED
from .errors import PlatformError, did_you_mean
from .keep_alive import KeepAlive
from .retry import Retry
from .units import parse_gib, parse_seconds

R = TypeVar("R")
Check = Callable[[str, Any], Any]

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")
OWN_DIRECTIVES = {
    "nodes": "Use n_nodes.",
    "output": "Use console_logs for a copy of the logs.",
    "error": "Use console_logs for a copy of the logs.",
    "open-mode": "Logs are kept per attempt.",
    "array": "Use map() or `ddpw sweep`.",
    "wrap": "Use `ddpw submit -- COMMAND`.",
    "wait": "Use run() or job.wait().",
    "test-only": "Use `ddpw script` to see what would be submitted.",
}


def refuse(field: str, wanted: str, value: object, hint: str = "") -> PlatformError:
    """Return the error to raise for a field whose value is not what is `wanted`."""
    return PlatformError(f"{field} must be {wanted}, not {value!r}.{hint}")


def whole(least: int, most: int | None = None) -> Check:
    """Return a check for a whole number within these limits, which may be given as text."""
    wanted = (
        f"a whole number from {least} to {most}" if most else f"a whole number, {least} or more"
    )

    def check(field: str, value: Any) -> int:
        spelt = isinstance(value, str) and re.fullmatch(r"\s*-?[0-9]+\s*", value)
        if not spelt and (isinstance(value, bool) or not isinstance(value, Integral)):
            raise refuse(field, wanted, value)
        if int(value) < least or (most is not None and int(value) > most):
            raise refuse(field, wanted, value)
        return int(value)

    return check


def one_of(*choices: str) -> Check:
    """Return a check that accepts one of these words in any case, and keeps it in lower case."""

    def check(field: str, value: Any) -> str:
        if isinstance(value, str) and value.lower() in choices:
            return value.lower()
        hint = did_you_mean(str(value).lower(), choices)
        raise refuse(field, f"one of {', '.join(choices)}", value, hint)

    return check


def _amount(field: str, value: Any, parse: Callable[[str], float], wanted: str) -> float:
    try:
        number = parse(value) if isinstance(value, str) else value
    except ValueError:
        raise refuse(field, wanted, value) from None
    if isinstance(number, bool) or not isinstance(number, Real):
        raise refuse(field, wanted, value)
    amount = float(number)
    if not math.isfinite(amount) or amount < 0:
        raise refuse(field, wanted, value)
    return int(amount) if amount.is_integer() else amount


def number(field: str, value: Any) -> float:
    return _amount(field, value, float, "a number, 0 or more")


def memory(field: str, value: Any) -> float:
    """Return an amount of memory in GiB, given as a number or as text such as `64G`."""
    return _amount(field, value, parse_gib, "a number of GiB, or a size such as '64G' or '512M'")


def duration(unit: int) -> Check:
    """Return a check for a positive duration, which is kept in units of `unit` seconds."""
    name = "minutes" if unit == 60 else "seconds"
    wanted = f"a positive number of {name}, or a duration such as '90m' or '1-12:00:00'"

    def check(field: str, value: Any) -> float:
        given = value.total_seconds() / unit if isinstance(value, timedelta) else value
        amount = _amount(field, given, lambda text: parse_seconds(text, unit) / unit, wanted)
        if amount == 0:
            raise refuse(field, wanted, value, " Leave it out for no limit.")
        return amount

    return check


def encoded(text: str) -> bytes:
    """Return text as the system gets it: in UTF-8, unless the locale has a way to write it.

    The locale comes first because the text may hold paths, which must keep their bytes.
    """
    try:
        return os.fsencode(text)
    except UnicodeEncodeError:
        return text.encode("utf-8", "surrogateescape")


def _writable(field: str, text: str) -> str:
    """Return text in a form that can be a path, an argument or a variable in this locale."""
    try:
        return os.fsdecode(encoded(text))
    except UnicodeError:
        raise refuse(field, "valid Unicode", text) from None


def line(field: str, value: Any) -> str:
    """Check that the value is one line of text, with no control characters.

    The text may land in an #SBATCH directive, where a newline would start a command.
    """
    if not isinstance(value, str) or not value.strip():
        raise refuse(field, "some text", value)
    if _CONTROL_CHARACTER.search(value):
        raise refuse(field, "one line, with no newline or other control character", value)
    return _writable(field, value)


def path(field: str, value: Any) -> str:
    return line(field, os.fspath(value) if isinstance(value, os.PathLike) else value)


def url(field: str, value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"https?://[!-?A-~]+", value):
        raise PlatformError(f"{field} must be an http or https address, with no password in it.")
    return value.rstrip("/")


def flag(field: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise refuse(field, "True or False", value)
    return value


def function(field: str, value: Any) -> Any:
    if not callable(value):
        raise refuse(field, "a function", value)
    return value


def device(field: str, value: Any) -> Device:
    return value if isinstance(value, Device) else Device.from_str(str(value))


def source(field: str, value: Any) -> bool | str:
    """Check Platform's `source`, which is True, False or a folder's path."""
    return value if isinstance(value, bool) else path(field, value)


def several(field: str, value: Any, wanted: str) -> list[Any]:
    """Return the value's items as a list. A string counts as a single item."""
    if isinstance(value, str):
        return [value]
    if not isinstance(value, Iterable) or isinstance(value, Mapping | bytes):
        raise refuse(field, wanted, value)
    return list(value)


def shell_lines(field: str, value: Any) -> list[str]:
    lines = several(field, value, "a shell command or a list of them")
    if not all(isinstance(item, str) and "\0" not in item for item in lines):
        raise refuse(field, "a shell command or a list of them", value)
    return [item.replace("\r\n", "\n") for item in lines]


def paths(field: str, value: Any) -> list[str]:
    given = [value] if isinstance(value, os.PathLike) else value
    return [path(field, item) for item in several(field, given, "a path or a list of them")]


def modules(field: str, value: Any) -> list[str]:
    names = several(field, value, "a list of module names")
    for name in names:
        if not isinstance(name, str) or not all(part.isidentifier() for part in name.split(".")):
            raise refuse(field, "a list of module names, such as ['pandas']", value)
    return names


def options(field: str, value: Any) -> dict[str, Any]:
    """Check a template's options, whose values are integers, text, paths or lists of those."""
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise refuse(field, "a dict of names and values", value)

    def plain(name: str, item: Any) -> Any:
        if isinstance(item, list | tuple):
            return [plain(name, part) for part in item]
        return item if isinstance(item, int) else path(f"{field}[{name!r}]", item)

    return {name: plain(name, item) for name, item in value.items()}


def _variable(field: str, name: Any) -> str:
    if not isinstance(name, str) or not _VARIABLE.fullmatch(name):
        raise PlatformError(
            f"{field} has {name!r}, which is not a variable's name. Use letters, digits and _."
        )
    if name in RESERVED:
        hint = f"Use {name.lower()}." if name.startswith("MASTER_") else "Leave it out."
        raise PlatformError(f"{field} cannot set {name}: ddpw sets it for each rank. {hint}")
    return name


def environment(field: str, value: Any) -> dict[str, str]:
    """Check a dict of environment variables, and turn its values into text."""
    if not isinstance(value, Mapping):
        raise refuse(field, "a dict of names and values", value)
    checked = {}
    for name, item in value.items():
        text = os.fspath(item) if isinstance(item, os.PathLike) else item
        if not isinstance(text, str | Real) or "\0" in str(text):
            raise refuse(f"{field}[{name!r}]", "text or a number", item)
        checked[_variable(field, name)] = _writable(field, str(text))
    return checked


def secrets(field: str, value: Any) -> dict[str, str]:
    """Return a reference for each secret. In a list, a name stands for `env://NAME`.

    No message here repeats a value, because it may be the secret itself.
    """
    if not isinstance(value, Mapping):
        names = several(field, value, "a list or a dict")
        value = {name if isinstance(name, str) else None: f"env://{name}" for name in names}
    for name, reference in value.items():
        if not isinstance(name, str) or not _VARIABLE.fullmatch(name):
            raise PlatformError(f"{field} takes the names of variables, not their values.")
        _variable(field, name)
        secret_reference(f"{field}[{name!r}]", reference)
    return dict(value)


def secret_reference(field: str, value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"(env|file)://.+", value):
        raise PlatformError(
            f"{field} must be a reference, 'env://VARIABLE' or 'file://PATH', "
            "and never the secret itself."
        )
    return value


def directives(field: str, value: Any) -> dict[str, Any]:
    """Check a dict of further sbatch options, and refuse those that ddpw reserves."""
    if not isinstance(value, Mapping):
        raise refuse(field, "a dict of sbatch options", value)
    checked = {}
    for key, item in value.items():
        if not isinstance(key, str) or not re.fullmatch(r"(--)?[A-Za-z][\w-]+", key, re.ASCII):
            raise PlatformError(
                f"{field} has {key!r}, which is not the long name of an sbatch option, "
                "such as 'mail-type'."
            )
        option = option_name(key)
        if option in OWN_DIRECTIVES:
            raise PlatformError(f"{field} cannot set {key!r}. {OWN_DIRECTIVES[option]}")
        if isinstance(item, list | tuple):
            item = ",".join(map(str, item))
        plain = item is None or item == "" or isinstance(item, bool | int | float)
        checked[key] = item if plain else path(f"{field}[{key!r}]", item)
    return checked


def option_name(key: str) -> str:
    """Return sbatch's own spelling of an option: `mail-type` for `mail_type` or `--mail-type`."""
    return key.removeprefix("--").replace("_", "-")


def groups(field: str, value: Any) -> list[list[int]]:
    wanted = "None, or a list of lists of ranks such as [[0, 1], [2, 3]]"
    checked = []
    for group in several(field, value, wanted):
        if isinstance(group, str) or not isinstance(group, Iterable):
            raise refuse(field, wanted, value)
        checked.append([whole(0)(f"Each rank in {field}", rank) for rank in group])
    if not all(checked):
        raise refuse(field, "free of empty groups", value)
    return checked


def groups_cover(layout: list[list[int]], world_size: int) -> None:
    """Raise unless each rank is in exactly one group. An empty list of groups passes."""
    fix = f"Put each rank from 0 to {world_size - 1} in exactly one group."
    seen: set[int] = set()
    for rank in (rank for group in layout for rank in group):
        if rank in seen:
            raise PlatformError(f"ipc_groups overlap: rank {rank} is there twice. {fix}")
        if rank >= world_size:
            raise PlatformError(
                f"ipc_groups has rank {rank}, but the world size is {world_size}. {fix}"
            )
        seen.add(rank)
    if layout and (missing := sorted(set(range(world_size)) - seen)):
        raise PlatformError(f"ipc_groups leaves out rank {missing[0]}. {fix}")


def retry(field: str, value: Any) -> Retry:
    """Return a Retry, given one, a dict of its fields, or a number of further attempts."""
    if isinstance(value, Retry):
        return value
    if isinstance(value, Mapping) and set(value) <= {"max_attempts", "on"}:
        return Retry(**value)
    return Retry(whole(0)(field, value) + 1)


def keep_alive(field: str, value: Any) -> KeepAlive | None:
    if isinstance(value, bool):
        return KeepAlive() if value else None
    if isinstance(value, KeepAlive):
        return value
    if not isinstance(value, Mapping):
        raise refuse(field, "True, False or a KeepAlive", value)
    return record(field, KeepAlive, value)


def record(field: str, kind: type[R], given: Mapping[str, Any]) -> R:
    """Build a dataclass from a table of its fields, as found in a configuration or a manifest."""
    known = vars(kind)["__dataclass_fields__"]
    for key in given:
        if key not in known:
            hint = did_you_mean(str(key), known) or f" There are: {', '.join(known)}."
            raise PlatformError(f"{field} has no option {key!r}.{hint}")
    try:
        return kind(**given)
    except TypeError as error:
        raise PlatformError(f"In {field}: {error}") from None


def jobs(field: str, value: Any) -> list[str]:
    """Return a list of job ids, given one or several jobs or ids."""
    several = isinstance(value, list | tuple | set)
    ids = [getattr(job, "id", job) for job in (value if several else [value])]
    if not all(isinstance(job, str | int) and not isinstance(job, bool) for job in ids):
        raise refuse(field, "a list of jobs or of their ids", value)
    return [str(job) for job in ids]
