"""Keeping the meaning of a Slurm dependency that names one of our arrays.

Slurm knows only an array's allocations. Their numbers are not those of its jobs, and they succeed
even when a job fails.
"""

from __future__ import annotations

from ...spec.errors import JobNotFoundError, PlatformError
from ...store.folder import JobFolder
from ...store.home import Home


def split(dependency: str) -> tuple[str, list[str]]:
    """Return what Slurm can wait for itself, and the ids of the sweeps that must complete first."""
    terms, after = [], []
    for term in dependency.split(","):
        kind, *named = term.replace("?", ":").split(":")
        arrays = {base: sweep for base in sorted({*map(_base, named)}) if (sweep := _sweep(base))}
        if not arrays:
            terms.append(term)
            continue
        kept = [name for name in named if _base(name) not in arrays]
        is_whole = all(_names_all(named, base, sweep) for base, sweep in arrays.items())
        if "?" in dependency or not (kind == "afterany" or (kind == "afterok" and is_whole)):
            raise PlatformError(
                f"dependency={term!r:.200} is not supported, because it names the array "
                f"{min(arrays)}, whose jobs share allocations. Use afterok on the whole array, "
                "or afterany."
            )
        if kind == "afterok":
            after += [sweep.id for sweep in arrays.values()]
        else:
            kept += arrays
        terms += [":".join([kind, *kept])] if kept else []
    return ",".join(terms), after


def _base(name: str) -> str:
    return name.partition("_")[0].partition("+")[0]


def _sweep(slurm_id: str) -> JobFolder | None:
    try:
        job = Home.default().find(slurm_id) if slurm_id.isdecimal() else None
    except JobNotFoundError:
        return None
    handle = job.launch(0).handle() if job and job.manifest.sweep else None
    return job if handle and handle.slurm_id == slurm_id else None


def _names_all(named: list[str], base: str, sweep: JobFolder) -> bool:
    count = sweep.manifest.sweep.count if sweep.manifest.sweep else 0
    return base in named or {f"{base}_{index}" for index in range(count)} <= set(named)
