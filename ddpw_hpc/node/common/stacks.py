"""Python stacks as faulthandler prints them, which works even while a rank is blocked in C."""

from __future__ import annotations

import linecache
import re
import signal
from collections import defaultdict
from collections.abc import Iterable, Mapping

from ...spec.messages import ranges
from ...store.folder import OWN_FRAMES, RUNTIME_ENTRY, Attempt, numbered
from ...store.schema import Stacks

# This is neither SIGUSR1, which NCCL may take, nor SIGUSR2, which sites send.
STACK_SIGNAL: int = getattr(signal, "SIGRTMIN", signal.SIGURG - 4) + 4
REQUEST = "stack-request"

_FRAME = re.compile(r'\s*File "(.*)", line (\d+) in (.*)')
_THREAD = re.compile(r"^(Current thread|Thread) 0x.*$", re.MULTILINE)
_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})")


def readable(dump: str, *, crashed: bool = False) -> str:
    """Return a dump's main thread, or the one that crashed, as a traceback with source lines."""
    pieces = _THREAD.split(dump)
    threads = list(zip(pieces[1::2], pieces[2::2], strict=True))
    if not threads:
        return ""
    current = [text for title, text in threads if crashed and title == "Current thread"]
    lines = []
    for path, number, function in reversed(_FRAME.findall((current or [threads[-1][1]])[0])):
        path = _ESCAPE.sub(lambda match: chr(int(match[1][1:], 16)), path)
        if not path.startswith(OWN_FRAMES) and not path.endswith(RUNTIME_ENTRY):
            lines.append(f'  File "{path}", line {number}, in {function}')
            if source := linecache.getline(path, int(number)).strip():
                lines.append(f"    {source}")
    return "\n".join(lines)


def answers(stage: Attempt, request: int) -> dict[int, Stacks]:
    """Return the stacks with which the nodes have answered a request, by node."""
    return stage.by_node(f"stacks-{request}", Stacks)


def requests(names: list[str]) -> list[int]:
    """Return the numbers of the requests for stacks among a folder's `names`."""
    return numbered(names, REQUEST)


def groups(nodes: Iterable[Stacks]) -> list[tuple[list[int], list[str], str]]:
    """Group ranks by their stack, and return each group's ranks, hosts and stack.

    The smallest group comes first, because it is the odd one out.
    """
    members: Mapping[str, dict[int, str]] = defaultdict(dict)
    for node in nodes:
        for rank, stack in node.by_rank.items():
            members[stack][int(rank)] = node.host
    found = [(sorted(who), sorted(set(who.values())), stack) for stack, who in members.items()]
    return sorted(found, key=lambda group: (len(group[0]), group[0]))


def render(nodes: Iterable[Stacks]) -> str:
    """Return the stacks as text, with each distinct stack shown once."""
    found = groups(nodes)
    blocks = []
    for ranks, hosts, stack in found:
        odd = " <- differs from most" if len(ranks) < len(found[-1][0]) else ""
        title = f"Rank{'s' if len(ranks) > 1 else ''} {ranges(ranks)} on {', '.join(hosts)}:{odd}"
        blocks.append(f"{title}\n{stack}")
    return "\n\n".join(blocks)
