"""The environments that `ddpw env sync` has built, and which project's jobs use each."""

from __future__ import annotations

import dataclasses
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ...spec.errors import DdpwError
from ...spec.messages import warn
from ...store import records, tree

if TYPE_CHECKING:
    from ...transport.session import Session
    from .settings import Config

_RECIPES = ("uv.lock", "requirements.txt", "pyproject.toml")


@dataclass(frozen=True)
class Synced:
    """The record of an environment that was built on a target."""

    interpreter: str
    digest: str
    """The digest of the recipe that it was built from."""


def project_of(cwd: Path) -> Path:
    """Return the nearest folder in the project that lists requirements, or else its root."""
    root = tree.project_root(cwd)
    inside = (folder for folder in (cwd, *cwd.parents) if folder.is_relative_to(root))
    return next((f for f in inside if any((f / name).exists() for name in _RECIPES)), root)


def record_path(configured: Config, target: str, project: Path) -> Path:
    key = repr((target, configured.targets.get(target, {}).get("host"), str(project)))
    return configured.home.path / "synced" / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"


def build_on(far: Session, configured: Config, root: str | None, base: str | None) -> str:
    """Build the project's environment at the far end, and return its interpreter."""
    from . import requirements

    recipe = dataclasses.asdict(requirements.read(project_of(configured.cwd)))
    return str(far.ask("build_environment", recipe=recipe, root=root, python=base))


def interpreter(configured: Config, target: str) -> str | None:
    """Return the interpreter that was built on a target for the current project, if any.

    It warns once if the requirements have changed since the build.
    """
    if not (configured.home.path / "synced").exists():
        return None
    project = project_of(configured.cwd)
    if (record := records.read(record_path(configured, target, project), Synced)) is None:
        return None
    from . import requirements

    try:
        is_current = requirements.read(project).digest == record.digest
    except DdpwError:
        is_current = False
    if not is_current and (target, project) not in _warned:
        _warned.add((target, project))
        warn(f"the requirements have changed. `ddpw env sync {target}` builds them there.")
    return record.interpreter


_warned: set[tuple[str, Path]] = set()
