"""The script that a container runs at boot, and the one that it leaves there to delete itself."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

_FOLDER = '"$HOME/.ddpw-box"'
ENVIRONMENT = ".ddpw-box/env"
"""The file, under a box's home folder, with the variables that its image or runtime sets."""
# These belong to the boot, to a login, to a notebook, or to the provider's idea of a cluster.
_NOT_FOR_JOBS = (
    "DDPW_BOOT PUBLIC_KEY JUPYTER_TOKEN JUPYTER_PASSWORD OPEN_BUTTON_TOKEN HOME USER LOGNAME SHELL "
    "PWD OLDPWD SHLVL TERM MPLBACKEND MASTER_ADDR MASTER_PORT NODE_RANK WORLD_SIZE"
)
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


def keep_environment(private: Iterable[str] = ()) -> str:
    """Return the commands that save the present variables, which an SSH session would lack."""
    left_out = " ".join([_NOT_FOR_JOBS, *private])
    return (
        f"mkdir -p -m 700 {_FOLDER}\nsh -c 'unset {left_out}; export -p' >\"$HOME/{ENVIRONMENT}\"\n"
    )


def script(startup: str, variables: Sequence[str], ending: str) -> str:
    """Return a boot script that saves `ending` for SELF_DESTRUCT to run, and then runs `startup`.

    `ending` deletes the box. It can use the shell function `ask`, and the environment `variables`,
    which are saved for it alone. All other variables are saved for the jobs.
    """
    saved = "".join(f"{name}='${name}'\n" for name in variables)
    return (
        'export HOME="${HOME:-/root}"\n'
        f"{keep_environment(variables)}"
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
