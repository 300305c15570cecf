"""The `.git` of a job's view, in which git finds the commit and the branch of the submission.

It is a small repository of its own that borrows the project's objects. So later commits do not
show in it, and nothing that a job does there can harm the project's history.
"""

from __future__ import annotations

import json
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from ...store import records
from ...store.tree import Tree
from ...view.building import NESTED
from . import repository
from .repository import Head, folders_of, git


def write(folder: Path, head: Head, tree: Tree) -> None:
    """Write the repository for the project, and inside it one for each of its submodules."""
    for prefix in sorted(tree.tracked):
        own = repository.head(tree.root / prefix) if prefix else head
        if own:
            inner = folder / NESTED / quote(f"{prefix}.git", safe="") if prefix else folder
            _write(inner, own, tree, prefix)


def _write(folder: Path, head: Head, tree: Tree, prefix: str) -> None:
    root, linked = tree.root / prefix, tree.reasons.keys() - tree.files.keys()
    common = head.common.resolve()
    is_sha256 = len(head.commit) == 64
    settings = [
        f"[include]\npath = {json.dumps(str(common / 'config'), ensure_ascii=False)}",
        f"[core]\nbare = false\nrepositoryformatversion = {is_sha256:d}",
        *["[extensions]\nobjectformat = sha256"] * is_sha256,
    ]
    # A link to a folder does not match a pattern such as `data/`.
    inside = (n.removeprefix(prefix) for n in linked & tree.folders if n.startswith(prefix))
    unseen = (re.sub(r"[][*?\\ ]", r"\\\g<0>", name) for name in inside)
    excluded = "".join(f"\n/{name}" for name in unseen if "\n" not in name)
    with suppress(OSError):
        excluded = os.fsdecode((common / "info/exclude").read_bytes()) + excluded
    texts = {
        "HEAD": f"ref: refs/heads/{head.branch}" if head.branch else head.commit,
        "config": "\n".join(settings),
        "objects/info/alternates": str(common / "objects"),
        "info/exclude": excluded,
        "packed-refs": os.fsdecode(git(root, "show-ref") or b"").strip(),
    }
    with records.writing(folder):
        for name in ("refs", "objects/info", "info"):
            (folder / name).mkdir(parents=True)
        for name, text in texts.items():
            (folder / name).write_bytes(os.fsencode(f"{text}\n" if text else ""))
        for source in (head.index, common / "shallow", *common.glob("sharedindex.*")):
            with suppress(FileNotFoundError):
                shutil.copyfile(source, folder / source.name)
        if (common / "lfs").exists():
            (folder / "lfs").symlink_to(common / "lfs")
    # Git would take the link that stands for a tracked file as a change to it.
    links = (name for name in tree.tracked[prefix] if linked & {name, *folders_of(name)})
    if names := [name.removeprefix(prefix) for name in links]:
        order = ("update-index", "-z", "--assume-unchanged", "--stdin")
        git(root, f"--git-dir={folder}", *order, feed=os.fsencode("\0".join(names)))
