"""Making the snapshot of a job's project, or saying beforehand what it would hold."""

from __future__ import annotations

import dataclasses
import os
import sys
from pathlib import Path

from ...spec.errors import PlatformError
from ...spec.jobspec import JobSpec
from ...spec.messages import warn
from ...store import records, snapshots, tree
from ...store.folder import JobFolder
from ...store.home import Home
from ...store.schema import Code
from ...view import file_kinds, git_questions, paths
from . import git_folder, import_scan, repository, selection
from .project_code import Draft, source_folder
from .size_limits import TooLargeError

_MOST_LISTED = 12


def select(draft: Draft, spec: JobSpec, home: Home, *, away: bool) -> tree.Tree | None:
    """Return what becomes of each of the project's files, or None if no snapshot is made."""
    platform, given = spec.platform, source_folder(spec)
    if away and platform.source is False and (draft.code.main_file or draft.code.module_files):
        raise PlatformError(
            f"source=False runs in place, and {platform.target!r} does not have this "
            "machine's files. Leave it out, or run what is there with `-- python PATH`."
        )
    anchor = draft.anchor or (Path.cwd() if platform.include else None)
    root = given or (tree.project_root(anchor.resolve()) if anchor else None)
    if root is None or platform.source is False:
        return None
    references = (ref[7:] for ref in platform.secrets.values() if ref.startswith("file://"))
    avoid = [home.path, Home.default().path, *(Path(r).expanduser().resolve() for r in references)]
    avoid += draft.keys
    use: selection.Use = "away" if away else "copy" if given else "view"
    is_optional = use == "view" and spec.kind == "command" and not draft.code.scripts
    sent = (
        import_scan.library_files(draft.outside, list(map(os.path.abspath, sys.path)))
        if away
        else []
    )
    wishes = selection.Wishes(
        use, [*draft.needed, *sent], platform.include, avoid, draft.reads_dotenv, is_optional
    )
    if away and (outside := [file for file in draft.needed if not file.is_relative_to(root)]):
        warn(f"{outside[0]} is outside the project {root}, so it stays behind.")
    try:
        return selection.select(root, wishes)
    except TooLargeError:
        if not is_optional:
            raise
        warn(f"{root} is too large to snapshot, so the job uses its files as they are by then.")
        return None


def freeze(
    draft: Draft, spec: JobSpec, job: JobFolder, home: Home, *, away: bool
) -> tuple[Code, tree.Tree | None]:
    """Make the snapshot for a job. Return the job's Code, and the Tree if the snapshot is new."""
    if spec.platform.source is True and not away and (shared := _of_outer_job(draft)):
        return shared, None
    selected = select(draft, spec, home, away=away)
    return _store(draft, selected, spec, job, home, away) if selected else draft.code, selected


def _store(
    draft: Draft, selected: tree.Tree, spec: JobSpec, job: JobFolder, home: Home, away: bool
) -> Code:
    is_plain = spec.platform.source is True and not away
    head = repository.head(selected.root)
    code = dataclasses.replace(
        draft.code,
        root=str(selected.root),
        snapshot=str(snapshots.snapshot(home, selected)),
        commit=head.commit if head else None,
        branch=head.branch if head else None,
    )
    if away:
        start = "." * (spec.platform.source is not True)
        return dataclasses.replace(code, start_in=start, left_out=_staying(selected, spec))
    if is_plain and head:
        git_folder.write(job.git, head, selected)
        with records.writing(job.git):
            git_questions.prepare(job.git, head.index.parent, str(selected.root))
        return dataclasses.replace(code, git_folder=str(job.git))
    return dataclasses.replace(code, own_copy=not is_plain)


def _of_outer_job(draft: Draft) -> Code | None:
    """Return the Code for a task that a job submits from its view, which shares its snapshot."""
    if paths.VARIABLE not in os.environ or not draft.anchor:
        return None
    view = paths.View.decode(os.environ[paths.VARIABLE])
    if not view.original(str(draft.anchor.resolve())):
        return None
    outer, code = JobFolder(Path(view.job)).manifest.code, draft.code

    def original(path: str) -> str:
        return view.original(path) or path

    return dataclasses.replace(
        code,
        **{n: getattr(outer, n) for n in ("root", "snapshot", "commit", "branch", "git_folder")},
        sys_path=list(map(original, code.sys_path)),
        main_file=code.main_file and original(code.main_file),
        module_files={name: original(path) for name, path in code.module_files.items()},
        scripts={position: original(path) for position, path in code.scripts.items()},
    )


def rows(selected: tree.Tree, *, away: bool) -> list[tuple[str, str, str]]:
    """Return each path of a tree, what becomes of it, and why. A folder ends with a slash."""
    left_out = set(selected.left_out)

    def fate(name: str) -> str:
        if name in left_out or (away and os.path.isabs(selected.links.get(name, ""))):
            return "left out"
        return "frozen" if name in selected.files else "linked"

    return [
        (name + "/" * (name in selected.folders), fate(name), reason)
        for name, reason in sorted(selected.reasons.items())
    ]


def _staying(selected: tree.Tree, spec: JobSpec) -> list[str]:
    """Return some paths that do not travel, and a count of the rest.

    Those on the command line come first, and then folders and settings, from the top down.
    """
    names = [name for name, fate, _ in rows(selected, away=True) if fate == "left out"]
    words = (os.path.realpath(word.rpartition("=")[2] or "/") for word in spec.command)
    said = {os.path.relpath(word, selected.root) for word in words}
    said |= {f"{folder}/" for name in said for folder in repository.folders_of(f"{name}/")}
    names.sort(
        key=lambda name: (
            name not in said,
            not (file_kinds.is_settings(name) or name.endswith("/") or name == ".env"),
            name.rstrip("/").count("/"),
            name,
        )
    )
    rest = len(names) - _MOST_LISTED
    history = [".git/"] * repository.is_repository(selected.root)
    return names[:_MOST_LISTED] + history + [f"{rest:,} more"] * (rest > 0)
