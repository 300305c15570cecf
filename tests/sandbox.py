"""A user's project folder and job store, on this machine or on the lab's login node."""

import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import time
import uuid
from contextlib import suppress
from pathlib import Path

import ddpw_hpc

REPOSITORY = Path(__file__).parent.parent
AWKWARD = "a b 'c' \"d\" $HOME `id` 100%j é \\n #x [red]; *"

PREEMPTIBLE = ["--partition", "scavenge", "--set", "slurm_additional_parameters.nodelist=n1"]
"""The flags of a job that `Sandbox.preempt` preempts."""

# What every test script may use without importing it.
PRELUDE = """\
import json, os, signal, subprocess, sys, time
from pathlib import Path
from ddpw_hpc import *
def out(value): print("OUT", json.dumps(value, default=str), flush=True)
def until(name):
    while not os.path.exists(name): time.sleep(0.02)
def failure(call):
    try: call()
    except DdpwError as error:
        kind, cause = type(error).__name__, repr(error.__cause__)
        out(dict(vars(error), text=str(error), type=kind, cause=cause))
"""
# Collecting garbage is 40% of what torch costs a short script. Ranks are left as they are.
SPARE_COLLECTING = """\
import atexit, gc
if "RANK" not in os.environ: gc.set_threshold(10**6); atexit.register(gc.freeze)
"""


def eventually(condition, timeout=120):
    start = time.monotonic()
    while True:
        before = time.monotonic()
        if value := condition():
            break
        waited, cost = time.monotonic() - start, time.monotonic() - before
        assert waited < timeout, "gave up waiting"
        # A look may cost a process or several, which a long wait should not start all the time.
        time.sleep(min(max(waited / 10, 0.05), 0.5 + min(cost, 1.5)))
    return value


class Sandbox:
    host = "login"

    def __init__(self, root, lab=None):
        self.root, self.lab = root, lab
        self.dir, self.home = root / "project", root / "home"
        self.dir.mkdir()
        self.target = "slurm" if lab else "local"
        self.token = uuid.uuid4().hex
        self.env = {
            k: v
            for k, v in os.environ.items()
            if not k.startswith(("DDPW", "OMP_", "PYTEST", "PYTHON", "MAKE", "MFLAGS"))
        }
        self.env |= {"DDPW_HOME": str(self.home), "SANDBOX": self.token, "TARGET": self.target}
        self.env["PATH"] = os.pathsep.join(
            [str(root / "bin"), os.path.dirname(sys.executable), self.env["PATH"]]
        )
        self.env |= lab.variables if lab else {}

    def write(self, name, text="", executable=False):
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        if executable:
            path.chmod(0o755)
        return path

    def script(self, source, name="main.py"):
        """`P(...)` is a Platform on this sandbox's target."""
        helper = "def P(**fields): return Platform(target=os.environ['TARGET'], **fields)\n"
        text = PRELUDE + SPARE_COLLECTING * ("torch" in source) + helper + textwrap.dedent(source)
        # Every rank and trial imports the script again, and `*` would load all that submits jobs.
        used = ", ".join(sorted({*re.findall(r"\w+", text)} & {*ddpw_hpc.__all__}))
        return self.write(name, text.replace("ddpw_hpc import *", f"ddpw_hpc import {used}", 1))

    def shadow(self, program, body):
        """Put a shell script in front of a program."""
        self.write(f"../bin/{program}", f"#!/bin/bash\n{textwrap.dedent(body)}\n", executable=True)

    def hand_over(self):
        if self.lab:
            self.lab.hand_over(self.root)

    def popen(self, *command, cwd=None, env=None, host=None, **options):
        self.hand_over()
        return subprocess.Popen(
            [*(self.lab.prefix(host or self.host) if self.lab else ()), *map(str, command)],
            cwd=cwd or self.dir,
            env=self.env | (env or {}),
            text=True,
            **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            | options,
        )

    def run(self, *command, code=0, input=None, **options):
        """`code=None` accepts any exit code."""
        process = self.popen(*command, stdin=subprocess.PIPE, **options)
        stdout, stderr = process.communicate(input)
        assert code in (None, process.returncode), f"exit {process.returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def admin(self, *command, **options):
        """Run a command as the cluster's administrator."""
        return self.run(*command, env={"LAB_USER": "root"}, **options)

    def python(self, source, *arguments, name="main.py", **options):
        """Run a script, and return what it passed to `out`."""
        self.last = self.run(
            "python", self.script(source, name).relative_to(self.dir), *arguments, **options
        )
        return outputs(self.last.stdout)

    def ddpw(self, command, *arguments, **options):
        target = ["--target", self.target] if command in ("run", "submit", "sweep") else []
        return self.run("ddpw", command, *target, *arguments, **options)

    def submit(self, *arguments):
        return self.ddpw("submit", *arguments).stdout.strip()

    def json(self, command, *arguments, **options):
        return json.loads(self.ddpw(command, "--json", *arguments, **options).stdout)

    def wait(self, job):
        """The job's status once it has ended."""
        waiter = self.popen("ddpw", "wait", job)
        while waiter.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                waiter.communicate(timeout=2)
                break
            self.hurry()
        return self.json("status", job)

    def hurry(self):
        """Spare requeued jobs Slurm's two-minute wait. Sent at once, the update can kill them."""
        if self.lab:
            queue = self.run(
                "/usr/bin/squeue", "-h", "-r", "-t", "PD", "-o", "%i %r", code=None
            ).stdout
            waiting = [line.split()[0] for line in queue.splitlines() if line.endswith("BeginTime")]
            time.sleep(2 if waiting else 0)
            for job in waiting:
                self.admin("/usr/bin/scontrol", "update", f"job={job}", "StartTime=now", code=None)

    def preempt(self):
        """Take all of n1 for a moment, from a partition of higher priority."""
        self.run("sbatch", "-w", "n1", "-c", "32", "-o", "/dev/null", "--wrap", "true")

    def appear(self, *names):
        eventually(lambda: all((self.dir / name).exists() for name in names))

    def jobs(self):
        return sorted(self.home.glob("jobs/*"))

    def processes(self, containing=""):
        """The command lines, by id, of all that descends from this sandbox, on any host."""
        found = {}
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError), open(f"/proc/{pid}/environ", "rb", buffering=0) as environment:
                if self.token.encode() in environment.read():
                    line = Path(f"/proc/{pid}/cmdline").read_bytes().replace(b"\0", b" ").decode()
                    if containing in line:
                        found[int(pid)] = line
        return found

    def assert_no_survivors(self):
        with suppress(AssertionError):
            eventually(lambda: not self.processes(), timeout=20)
        assert self.processes() == {}

    def close(self):
        if self.lab and self.processes():
            self.run("scancel", f"--user={self.lab.user}", code=None)
        for pid in self.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def outputs(stdout):
    values = [json.loads(line[4:]) for line in stdout.splitlines() if line.startswith("OUT ")]
    return values[0] if len(values) == 1 else values
