"""`ddpw keep` and `ddpw gpus`."""

import math
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from ..control.monitor.gpu_hold import forbidden_here
from ..control.monitor.status import status
from ..spec.errors import DdpwError, NoGPUError, WaitTimeoutError
from ..spec.keep_alive import KeepAlive, seconds
from ..spec.messages import say
from ..spec.units import show_bytes, show_seconds
from ..store.home import Home
from . import output


def _option(name: str, placeholder: str, text: str) -> Any:
    return typer.Option(name, metavar=placeholder, help=text)


def keep(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="-- COMMAND", help="Hold while it runs.", show_default=False),
    ] = None,
    gpu_ids: Annotated[str | None, _option("--gpu-ids", "0,2", "By default all visible.")] = None,
    vram: Annotated[str, _option("--vram", "SIZE", "Memory to hold on each.")] = "1GiB",
    span: Annotated[str | None, _option("--for", "SPAN", "Hold this long, such as 30m.")] = None,
    until_file: Annotated[Path | None, _option("--until-file", "PATH", "Until it exists.")] = None,
    until_job: Annotated[str | None, _option("--until-job", "ID", "Until it has ended.")] = None,
    interval: Annotated[str, _option("--interval", "SPAN", "The pause between bursts.")] = "1s",
    busy_threshold: Annotated[
        float, _option("--busy-threshold", "PERCENT", "Sleep above this load; -1 never does.")
    ] = 25,
    max_duration: Annotated[
        str | None, _option("--max-duration", "SPAN", "Let go after this. By default 1h, or --for.")
    ] = None,
) -> None:
    """Hold this machine's GPUs for a while, if your site allows it.

    Check its policy first: many forbid it.
    """
    from ..keepalive.keeper import Keeper
    from ..machine import gpus as discovery

    if sum(given is not None for given in (command or None, span, until_file, until_job)) > 1:
        raise typer.BadParameter("give only one of --for, --until-file, --until-job and a command.")
    try:
        ids = None if gpu_ids is None else [int(word) for word in gpu_ids.split(",")]
    except ValueError:
        raise DdpwError(f"--gpu-ids takes numbers such as 0,2, not {gpu_ids!r}.") from None
    wanted = math.inf if span is None else seconds("--for", span)
    limit = seconds("--max-duration", max_duration or span or "1h")
    settings = KeepAlive(
        vram, gpu_ids=ids, interval=interval, busy_threshold=busy_threshold, max_duration=limit
    )
    job = None if until_job is None else Home.default().find(until_job)
    if why := forbidden_here():
        raise DdpwError(f"No GPU is held: {why}.")
    if not discovery.devices():
        raise NoGPUError(f"No GPU can be held: this machine has none{discovery.describe_mask()}.")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with Keeper(settings):
        if command:
            raise typer.Exit(_run(command))
        is_met = _wait(
            lambda: (until_file and until_file.exists()) or (job and status(job).end),
            min(wanted, limit),
        )
    if not is_met and (until_file or job):
        what = f"job {job.id} has not ended" if job else f"{until_file} does not exist"
        raise WaitTimeoutError(f"After {show_seconds(limit)} (--max-duration), {what}.")


def _wait(condition: Callable[[], object], limit: float) -> bool:
    deadline = time.monotonic() + limit
    while not condition():
        if (left := deadline - time.monotonic()) <= 0:
            return False
        time.sleep(min(left, 0.25))
    return True


def _run(command: list[str]) -> int:
    try:
        child = subprocess.Popen(command)
    except OSError as error:
        say(f"cannot run {command[0]!r}: {error.strerror}.")
        return 127 if isinstance(error, FileNotFoundError) else 126
    signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    # Ignore Ctrl-C here, because the terminal sends it to the command as well.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    code = child.wait()
    return code if code >= 0 else 128 - code


def gpus(as_json: output.AsJson = False) -> None:
    """Show the visible GPUs, with their memory and utilisation."""
    from ..machine import gpu_telemetry
    from ..machine import gpus as discovery

    found = gpu_telemetry.readings() or [
        gpu_telemetry.Reading(gpu.name, total=int(gpu.memory_gb * 2**30) if gpu.memory_gb else None)
        for gpu in discovery.devices()
    ]
    if as_json:
        output.print_json([{"id": index, **vars(gpu)} for index, gpu in enumerate(found)])
    elif found:
        output.print_table(
            ["ID", "NAME", "USED", "MEMORY", "UTILISATION"],
            (
                [
                    *(index, gpu.name),
                    *("unknown" if n is None else show_bytes(n) for n in (gpu.used, gpu.total)),
                    "unknown" if gpu.utilisation is None else f"{gpu.utilisation}%",
                ]
                for index, gpu in enumerate(found)
            ),
        )
    else:
        say(f"this machine has no visible GPU{discovery.describe_mask()}.")
