"""Sizes and durations: reading them as Slurm does, and writing them for people."""

import math
import re

GIB = 1 << 30

_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_MEMORY = re.compile(rf"{_NUMBER}\s*(?:([kmgt])(?:i?b)?)?", re.IGNORECASE | re.ASCII)
_GIB_PER_UNIT = {"k": 2.0**-20, "m": 2.0**-10, "g": 1.0, "t": 1024.0}
_CLOCK = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?", re.ASCII)
_SPAN = re.compile(
    rf"\s*{_NUMBER}\s*(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)",
    re.IGNORECASE | re.ASCII,
)
_SECONDS_PER_UNIT = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def parse_gib(text: str) -> float:
    """Return the GiB in `"64G"`, `"512MB"` or `"64"`. All units are binary, as in Slurm."""
    match = _MEMORY.fullmatch(text.strip())
    if not match:
        raise ValueError(f"{text!r} is not a size")
    return float(match[1]) * _GIB_PER_UNIT[(match[2] or "g").lower()]


def parse_seconds(text: str, bare_unit: int = 60) -> float:
    """Return the seconds in `"1h30m"` or in any of sbatch's forms of a duration.

    A bare number counts in units of `bare_unit` seconds.
    """
    text = text.strip()
    if re.fullmatch(_NUMBER, text, re.ASCII):
        return float(text) * bare_unit
    if clock := _CLOCK.fullmatch(text):
        days, parts = clock[1], [int(part) for part in clock.groups()[1:] if part is not None]
        # Without days, two parts are minutes and seconds; with days, hours and minutes.
        units = (60, 1) if days is None and len(parts) == 2 else (3600, 60, 1)
        return int(days or 0) * 86400 + sum(n * u for n, u in zip(parts, units, strict=False))
    if not text or _SPAN.sub("", text):
        raise ValueError(f"{text!r} is not a duration")
    return sum(float(n) * _SECONDS_PER_UNIT[unit[0].lower()] for n, unit in _SPAN.findall(text))


def slurm_memory(gib: float) -> str:
    """Format an amount of memory for Slurm, which takes only whole numbers: 1.5 GiB is `1536M`."""
    mib = math.ceil(gib * 1024)
    return f"{mib // 1024}G" if mib % 1024 == 0 else f"{mib}M"


def show_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.0f} {unit}"
        count /= 1024
    return f"{count:.1f}".removesuffix(".0") + " GiB"


def show_dollars(amount: float | None) -> str:
    if amount is None:
        return "an unknown price"
    is_exact = round(amount, 2) == round(amount, 3) or amount >= 10
    return f"${amount:,.{2 if is_exact else 3}f}"


def show_seconds(seconds: float) -> str:
    """Format a duration in its two largest units, such as `2 h 5 min`."""
    if seconds < 10:
        return f"{seconds:.1f}".removesuffix(".0") + " s"
    whole = round(seconds)
    parts = [
        (whole // 86400, "d"),
        (whole // 3600 % 24, "h"),
        (whole // 60 % 60, "min"),
        (whole % 60, "s"),
    ]
    first = next(index for index, (count, _) in enumerate(parts) if count)
    return " ".join(f"{count} {unit}" for count, unit in parts[first : first + 2] if count)


def parse_ranges(text: str) -> list[int]:
    """Return the numbers in a list such as `0-2,5`, as Slurm and Linux write it."""
    pairs = re.findall(r"([0-9]+)(?:-([0-9]+))?", text)
    return [number for low, high in pairs for number in range(int(low), int(high or low) + 1)]
