"""The watchdog on each rented node, and the commands that the caller sends to it.

It is a shell script, because it starts at boot, before anything of ours has arrived. It reads a few
files that hold times by the node's own clock:

    beat    the box lives at least until then; the caller's heartbeat keeps moving this
    idle    for a detached job: how long the box lives on after the job was last seen running
    stop    when to end a job that still runs, by giving it `end.json`
    end     when to end the box, even if it has a heartbeat or a job
    limit   when to end the box, whatever else is the case

Before `limit`, it spares a box whose files are being fetched. It knows that by the time of a file
that the far end touches while it sends.
"""

from __future__ import annotations

import shlex
from contextlib import closing

from ...spec.address import Address
from ...spec.errors import UnreachableError
from ...store import records
from ...store.changes import SENDING
from ...store.schema import End
from ...transport.ssh import open_pipe
from .terms import Span

_SCRIPT = """mkdir -p {folder}; cd {folder} || exit
[ -e beat ] || echo $(($(date +%s) + {first})) >beat
[ -e end ] || echo $(($(date +%s) + {end})) >end
[ -e limit ] || echo $(($(date +%s) + {limit})) >limit
cat >dog.$$ <<'DDPW_END'
due() {{ [ "$now" -ge "$(cat $1 2>/dev/null || echo $2)" ]; }}
: >awake
while sleep {tick}; do
now=$(date +%s)
if grep -qs '{name}/runtime[s]' /proc/[0-9]*/cmdline; then
[ -e idle ] && echo $((now + $(cat idle))) >busy
due stop 9999999999 && for l in "$(cat root)"/jobs/*/launch-*; do
[ -e "$l/end.json" ] || {{ cp end.json "$l/.end"; ln "$l/.end" "$l/end.json"; }}; done
fi
sent=$(date -r {sending} +%s 2>/dev/null || echo 0)
if due limit 0 || {{ [ $((now - sent)) -gt {patience} ] &&
{{ due end 0 || {{ due beat 0 && due busy 0; }}; }}; }}; then (
{self_destruct}
); sleep {tick}; fi
done
DDPW_END
$(command -v setsid) nohup sh dog.$$ </dev/null >/dev/null 2>&1 &
"""
_DONE = "ddpw-7f3a-done"


def job_root(name: str) -> str:
    return f"~/.ddpw/{name}"


def _folder(name: str) -> str:
    return f"~/.{name}"


def script(
    name: str, self_destruct: str, first: float, end: float, limit: float, patience: float
) -> str:
    """Return the shell script that starts a node's watchdog.

    `first`, `end` and `limit` are the seconds until the first heartbeat is due, and until the times
    of those names. `patience` is the heartbeat's timeout, and also the longest pause in a fetch.
    """
    return _SCRIPT.format(
        folder=_folder(name),
        name=name,
        sending=f"{job_root(name)}/{SENDING}",
        first=int(first),
        end=int(end),
        limit=int(limit),
        patience=int(patience),
        tick=int(min(max(patience / 10, 1), 10)),
        self_destruct=self_destruct.strip() or ":",
    )


def _tell(address: Address, commands: str) -> None:
    with closing(open_pipe(address, "sh -s")) as pipe:
        pipe.write(f"(\n{commands}\n) </dev/null && echo {_DONE}; exit\n".encode())
        heard = b""
        while _DONE.encode() not in heard:
            if not (more := pipe.read(4096, 30)):
                raise UnreachableError(f"The box's watchdog does not answer. {pipe.errors()}")
            heard += more


def _put(name: str, files: dict[str, str]) -> str:
    """Return a command that replaces these files of the watchdog. Each value is a shell word."""
    writes = (f"echo {word} >{file}.$$ && mv -f {file}.$$ {file}" for file, word in files.items())
    return " && ".join([f"cd {_folder(name)}", *writes])


def _after(seconds: float) -> str:
    return f"$(($(date +%s) + {round(seconds)}))"


def check(address: Address, name: str) -> None:
    """Raise UnreachableError unless the node's watchdog has started.

    No job may run on a node that could not end itself.
    """
    _tell(address, f"test -e {_folder(name)}/awake")


def beat(address: Address, name: str, seconds: float) -> None:
    _tell(address, _put(name, {"beat": _after(seconds)}))


def arm(address: Address, name: str, span: Span, verdict: End) -> None:
    """Tell the watchdog when to end the job, with `verdict`, and when to end the box."""
    files = {
        "root": job_root(name),
        "end.json": shlex.quote(records.encode(verdict).decode().strip()),
        "stop": _after(span.stop),
        "end": _after(span.end),
        "limit": _after(span.limit),
    }
    _tell(address, _put(name, files))


def detach(address: Address, name: str, idle: float) -> None:
    """Tell the watchdog to expect no heartbeat, and to end the box `idle` seconds after its job."""
    _tell(address, _put(name, {"idle": str(round(idle)), "busy": _after(idle), "beat": "0"}))
