"""Google's `colab` command, with its habits: what it prints, its exit codes and its state file."""

import argparse
import json
import shlex
import sys
import time
from pathlib import Path

from cryptography.hazmat.primitives import serialization

from .cloud import USER, Cloud, Reply

GPUS = {"T4": "16:Tesla T4", "L4": "24:NVIDIA L4", "A100": "40:NVIDIA A100-SXM4-40GB"}
GPUS |= {"H100": "80:NVIDIA H100 80GB HBM3", "G4": "96:NVIDIA RTX PRO 6000 Blackwell"}
BANNER = "\n[colab] A new version of Colab CLI is available: 9.9.9 (current: 0.7.5)\n\n"
# `sessions` is both `status` and `list`.
STEPS = {"usage": "offers", "new": "create", "sessions": "list", "stop": "destroy"}


def printed(out="", errors="", code=0, *node):
    return Reply(200, "\0".join(map(str, (code, BANNER + out, errors, *node))))


class Parser(argparse.ArgumentParser):
    def error(self, message):
        raise printed("", f"Error: {message}\n", 2)


def parser():
    whole = Parser(allow_abbrev=False)
    whole.add_argument("--auth", choices=["oauth2", "adc"], required=True)
    whole.add_argument("--config", type=Path, required=True)
    commands = whole.add_subparsers(dest="command", required=True)
    for name, options in {
        "usage": [],
        "sessions": [],
        "new": ["-s", "--gpu"],
        "stop": ["-s"],
        "exec": ["-s", "-f"],
        "ssh": ["-s", "-i"],
    }.items():
        command = commands.add_parser(name)
        for option in options:
            command.add_argument(option, required=True)
        if name == "exec":
            command.add_argument("--timeout", type=float, default=30)
    command.add_argument("--proxy-mode", action="store_true", required=True)
    return whole


class StandIn(Cloud):
    """A runtime has one GPU and no price, and takes one SSH connection at a time.

    `lost` fails after the name is saved. `nameless` fails before that, and leaves an orphan.
    """

    provider = "colab"

    def __init__(self, folder):
        super().__init__(folder)
        self.balance, self._parser = 87.5, parser()
        program = self.folder / "bin/colab"
        program.parent.mkdir()
        client = [sys.executable, "-IS", str(Path(__file__).with_name("colab_client.py"))]
        program.write_text(f'#!/bin/sh\nexec {shlex.join(client)} {self.port} {self.key} "$@"\n')
        program.chmod(0o755)
        self.env = {"BIN": str(program.parent), "PYTHONPATH": self.env["PYTHONPATH"]}
        self.table = {"provider": "colab", "poll_interval": 0.05, "ssh_user": USER}

    def let_hours_pass(self):
        """Colab takes back the runtimes whose kernels have no cell to run."""
        with self._lock:
            for box in list(self.boxes.values()):
                if box.facts["cell"].with_suffix(".done").exists():
                    self.delete(box)

    def fault(self, step, kind, times=1):
        """Faults for `status` and `list` are one. `funds` empties the balance."""
        step = "offers" if kind == "funds" else {"status": "list"}.get(step, step)
        super().fault(step, kind, times)

    def refusal(self, kind):
        if kind == "funds":
            return printed("Current balance: 0.00 compute units\nUsage rate: 0.00/hr\n")
        failed = "ColabRequestError: Failed to issue request"
        errors = {
            "429": f"{failed}: Too Many Requests",
            "500": f"{failed} ?colab-runtime-proxy-token={self.key}: Internal Server Error",
            "gone": "[colab] Allocation refused (precondition failed).",
            "quota": "[colab] Backend rejected accelerator 'A100'.",
            "key": "To authorize colab-cli, visit this URL in any browser:\nAborted.",
            "refused": f"{failed}: Forbidden",
        }
        return printed("", errors[kind] + "\n", 1)

    def route(self, request):
        if found := [b for b in self.boxes.values() if request.path == f"/{b.key}/unassign"]:
            return "self_destruct", self.unassign, found
        if request.path != "/command":
            raise Reply(404)
        request.body = request.body.split("\0")
        given = self._parser.parse_args(request.body)
        return STEPS.get(given.command, given.command), getattr(self, given.command), [given]

    def admit(self, request):
        if request.step != "self_destruct":
            super().admit(request)

    def spoil(self, request, reply):
        if request.fault == "garbled":
            return printed("Something else\n")
        return None if request.fault == "nameless" else super().spoil(request, reply)

    def unassign(self, request, box):
        self.delete(box, request)
        return Reply(200)

    def _state(self, given):
        return json.loads(given.config.read_text()) if given.config.exists() else {}

    def _save(self, given, state):
        draft = given.config.with_suffix(".draft")
        draft.write_text(json.dumps(state))
        draft.replace(given.config)

    def _box(self, given):
        return self.boxes.get(self._state(given).get(given.s, {}).get("endpoint"))

    def usage(self, request, given):
        return printed(f"Current balance: {self.balance:.2f} compute units\nUsage rate: 0.00/hr\n")

    def new(self, request, given):
        gpu = getattr(given, "gpu", "CPU").upper()
        gpu = gpu if gpu in GPUS or gpu == "CPU" else "A100"
        box = self.rent(request, given.s, 0, f"1:{GPUS[gpu]}" if gpu in GPUS else "0:0:")
        box.facts["gpu"] = gpu
        if request.fault != "nameless":
            self._save(given, self._state(given) | {given.s: {"endpoint": box.id}})
        return printed(f"[colab] Creating session '{given.s}'...\n[colab] Session READY.\n")

    def sessions(self, request, given):
        state = {k: v for k, v in self._state(given).items() if v["endpoint"] in self.boxes}
        self._save(given, state)
        names = {session["endpoint"]: name for name, session in state.items()}
        lines = [
            f"[{names.get(box.id, '?')}] {box.id} | Hardware: {box.facts.get('gpu', 'T4')} | "
            "Shape: Standard | Variant: GPU\n"
            for box in self.boxes.values()
        ]
        return printed("".join(lines) or "[colab] No active sessions found on server.\n")

    def stop(self, request, given):
        state = self._state(given)
        if given.s not in state:
            return printed(f"[colab] Session '{given.s}' not found.\n")
        if not (box := self._box(given)):
            return printed("", "ColabRequestError: Failed to issue request: Not Found\n", 1)
        if request.fault != "ignored":
            self.delete(box)
            self._save(given, {name: kept for name, kept in state.items() if name != given.s})
        return printed("[colab] Session terminated.\n")

    def exec(self, request, given):
        if not (box := self._box(given)):
            return printed(f"[colab] Session '{given.s}' not found.\n", "", 1)
        if not box.boots:
            return printed("", "TimeoutError: Timeout waiting for the kernel\n")
        node, address = box.nodes[0], f"127.0.0.1:{self.port}/{box.key}"
        code = Path(given.f).read_text()
        output = node.start(
            ["python3", "-IS", "-c", code], node.image | {"TBE_RUNTIME_ADDR": address}
        )
        box.facts["cell"], deadline = output, time.monotonic() + given.timeout
        self._lock.release()  # What it started may be asking for the end of this box.
        try:
            while not output.with_suffix(".done").exists() and not node.is_off:
                if time.monotonic() > deadline:  # The cell goes on.
                    return printed("", "TimeoutError: Timeout waiting for output\n", 1)
                time.sleep(0.01)
        finally:
            self._lock.acquire()
        return printed(output.read_text() if output.exists() else "")

    def ssh(self, request, given):
        if given.s not in self._state(given):
            self.new(request, given)
        if not (box := self._box(given)) or not box.boots:
            return printed("", "[colab] Bad gateway (HTTP 502).\n", 1)
        kinds, node = serialization, box.nodes[0]
        key = kinds.load_ssh_private_key(Path(given.i).read_bytes(), None).public_key()
        node.authorise(
            key.public_bytes(kinds.Encoding.OpenSSH, kinds.PublicFormat.OpenSSH).decode()
        )
        return printed("", "", 0, node.port, node.root / "connected")
