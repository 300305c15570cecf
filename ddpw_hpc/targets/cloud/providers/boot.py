"""The script that a container runs at boot, and the one that it leaves there to delete itself."""

from __future__ import annotations

from collections.abc import Iterable

_FOLDER = '"$HOME/.ddpw-box"'
SELF_DESTRUCT = f"sh {_FOLDER}/end"

# `ask METHOD URL [JSON]`, with the key in $KEY and on no command line. Some images have no curl.
_ASK = """\
ask() {
if command -v curl >/dev/null; then
printf 'header = "Authorization: Bearer %s"\\n' "$KEY" |
curl -fsS -m 30 -K - -X "$1" -H Content-Type:application/json -d "$3" "$2"
else KEY=$KEY python3 -c 'import os,sys,urllib.request as u
m,a,b=(sys.argv+[""])[1:4]
h={"Authorization":"Bearer "+os.environ["KEY"],"User-Agent":"ddpw"}
h["Content-Type"]="application/json"
u.urlopen(u.Request(a,b.encode(),h,method=m),timeout=30)' "$@"
fi
}
"""


def script(startup: str, variables: Iterable[str], ending: str) -> str:
    """Return a boot script that saves `ending` for SELF_DESTRUCT to run, and then runs `startup`.

    `ending` deletes the box. It can use the shell function `ask`, and the environment `variables`,
    which are saved at boot because an SSH session lacks them.
    """
    saved = "".join(f"{name}='${name}'\n" for name in variables)
    return (
        'export HOME="${HOME:-/root}"\n'
        f"mkdir -p -m 700 {_FOLDER}\n"
        f"cat >{_FOLDER}/end <<DDPW\n{saved}DDPW\n"
        f"cat >>{_FOLDER}/end {_document(_ASK + ending)}"
        f"cat >{_FOLDER}/startup {_document(startup)}"
        f"(cd; sh {_FOLDER}/startup) </dev/null >{_FOLDER}/log 2>&1\n"
    )


def _document(text: str) -> str:
    """Return `text` as a here-document. It adds less than quoting to a script of limited size."""
    end = "DDPW"
    while end in text:
        end += "_"
    return f"<<'{end}'\n{text}\n{end}\n"
