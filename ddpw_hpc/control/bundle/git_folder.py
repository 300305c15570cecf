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

from ...store import records
from ...store.tree import Tree
from .repository import Head, folders_of, git


def write(folder: Path, head: Head, tree: Tree) -> None:
    common = head.common.resolve()
    is_sha256 = len(head.commit) == 64
    settings = [
        f"[include]\npath = {json.dumps(str(common / 'config'), ensure_ascii=False)}",
        f"[core]\nbare = false\nrepositoryformatversion = {is_sha256:d}",
        *["[extensions]\nobjectformat = sha256"] * is_sha256,
    ]
    linked = tree.reasons.keys() - tree.files.keys()
    # A link to a folder does not match a pattern such as `data/`.
    unseen = (re.sub(r"[][*?\\ ]", r"\\\g<0>", name) for name in linked & tree.folders)
    excluded = "".join(f"\n/{name}" for name in unseen if "\n" not in name)
    with suppress(OSError):
        excluded = os.fsdecode((common / "info/exclude").read_bytes()) + excluded
    texts = {
        "HEAD": f"ref: refs/heads/{head.branch}" if head.branch else head.commit,
        "config": "\n".join(settings),
        "objects/info/alternates": str(common / "objects"),
        "info/exclude": excluded,
        "packed-refs": os.fsdecode(git(tree.root, "show-ref") or b"").strip(),
    }
    with records.writing(folder):
        for name in ("refs", "objects/info", "info"):
            (folder / name).mkdir(parents=True)
        for name, text in texts.items():
            (folder / name).write_bytes(os.fsencode(f"{text}\n" if text else ""))
        for source in (head.index, common / "shallow", *common.glob("sharedindex.*")):
            with suppress(FileNotFoundError):
                shutil.copyfile(source, folder / source.name)
        for name in {"modules", "lfs"} & {*os.listdir(common)}:
            (folder / name).symlink_to(common / name)
    # Git would take the link that stands for a tracked file as a change to it.
    if names := [name for name in tree.tracked if linked & {name, *folders_of(name)}]:
        order = ("update-index", "-z", "--assume-unchanged", "--stdin")
        git(tree.root, f"--git-dir={folder}", *order, feed=os.fsencode("\0".join(names)))
