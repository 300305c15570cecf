"""Keeping a snapshot within its limits, by linking the largest data or else by a refusal."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NoReturn

from ...spec.errors import DdpwError
from ...spec.messages import warn
from ...store.tree import MAX_BYTES, MAX_FILES, Tree
from ...view import file_kinds
from .repository import folders_of

_LIMITS = f"{MAX_BYTES // 10**6} MB and {MAX_FILES:,} files"


class TooLargeError(DdpwError):
    """A project's code is past the limits of a snapshot."""


def enforce(tree: Tree, needed: set[str], *, may_link_code: bool) -> None:
    """Link the largest folders that hold no code until the rest fits, or raise if it never does."""
    if _fits(tree):
        return
    code = [] if may_link_code else [name for name in tree.files if name.endswith(".py")]
    kept = needed | {part for name in code for part in (name, *folders_of(name))}
    groups = defaultdict(list)
    for name in (*tree.files, *tree.links):
        top = next((part for part in (*folders_of(name), name) if part not in kept), None)
        if top and not (top == name and file_kinds.is_settings(name)):
            groups[top].append(name)

    def weight(top: str) -> float:
        size = sum(tree.files.get(name, 0) for name in groups[top])
        return size / MAX_BYTES + len(groups[top]) / MAX_FILES

    size, count, linked = sum(tree.files.values()), len(tree.files) + len(tree.links), []
    for top in sorted(groups, key=weight, reverse=True):
        if size <= MAX_BYTES and count <= MAX_FILES:
            break
        linked.append(top)
        size -= sum(tree.files.get(name, 0) for name in groups[top])
        count -= len(groups[top]) - 1
    if size > MAX_BYTES or count > MAX_FILES:
        refuse(tree)
    for top in linked:
        for name in groups[top]:
            for table in (tree.files, tree.links, tree.reasons):
                table.pop(name, None)
        tree.links[top], tree.reasons[top] = str(tree.root / top), "too large to freeze"
        tree.folders |= {top} - {*groups[top]}
    shown = ", ".join(linked[:5]) + (f" and {len(linked) - 5:,} more" if linked[5:] else "")
    warn(f"a snapshot holds at most {_LIMITS}, so these are not frozen: {shown}.")


def _fits(tree: Tree) -> bool:
    return sum(tree.files.values()) <= MAX_BYTES and len(tree.files) + len(tree.links) <= MAX_FILES


def refuse(tree: Tree) -> NoReturn:
    sizes: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    for path in (*tree.files, *tree.links):
        folder = path.split("/")[0] + "/" if "/" in path else "./"
        sizes[folder] += tree.files.get(path, 0)
        counts[folder] += 1
    total = sizes.total()
    largest = (sizes if total > MAX_BYTES else counts).most_common(5)
    rows = "".join(f"\n  {f}  {sizes[f] / 1e6:,.0f} MB, {counts[f]:,} files" for f, _ in largest)
    raise TooLargeError(
        f"{tree.root} is too large to snapshot: at least {total / 1e6:,.0f} MB in "
        f"{counts.total():,} files, and the limits are {_LIMITS}. Its largest folders:{rows}\n"
        "List those that are not code in .ddpwignore, or run in place with source=False."
    )
