"""Answering git's questions from the view, for a job that asks them in its working directory.

That folder is the real project, whose commit may have moved on. Only then is a script named `git`
put first on PATH, and it leaves alone every command that could change something.
"""

from __future__ import annotations

import os
from pathlib import Path
from shlex import quote

from .paths import View, status_of

_SCRIPT = """#!/bin/sh
set -f
IFS=: rest=
for folder in $PATH; do [ "$folder" = {own} ] || rest=$rest:$folder; done
IFS=' ' PATH=${{rest#:}}
case "$*" in
*--show-toplevel* | *--git-dir* | *--absolute-git-dir* | *--git-common-dir*) ;;
rev-parse* | rev-list* | describe* | log* | show* | status* | diff* | name-rev* | branch | \\
  "branch --show-current" | "symbolic-ref HEAD" | "symbolic-ref --short HEAD")
  if [ "$(git rev-parse --show-toplevel 2>/dev/null)" = {root} ]; then
    inside=$DDPW_VIEW_BASE$(pwd -P)
    [ "$(cd "$inside" 2>/dev/null && pwd -P)" = "$inside" ] || inside=$DDPW_VIEW_BASE{root}
    cd "$inside"
  fi
  ;;
esac
exec git "$@"
"""


def prepare(repository: Path, original: Path, root: str) -> None:
    """Write the script into a job's repository, with a link to the `original` one."""
    (repository / "original").symlink_to(original)
    (folder := repository / "bin").mkdir()
    text = _SCRIPT.format(own=quote(str(folder)), root=quote(root))
    (folder / "git").write_bytes(os.fsencode(text))
    (folder / "git").chmod(0o755)


def offer(view: View, repository: str) -> None:
    """Put the script first on PATH if the project's HEAD has moved since the submission."""
    found = (status_of(f"{repository}/original/{name}") for name in ("logs/HEAD", "HEAD"))
    if view.is_followed and any(one and one.st_mtime > view.submitted for one in found):
        os.environ["DDPW_VIEW_BASE"] = view.base
        os.environ["PATH"] = os.pathsep.join([f"{repository}/bin", *os.get_exec_path()])
