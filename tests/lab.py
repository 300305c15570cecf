"""A real three-node Slurm cluster on this machine, run by the `slurm-lab` script."""

import fcntl
import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

SCRIPT = Path(__file__).with_name("slurm-lab")
HOW_TO_RUN = "the Slurm lab needs root and installs Debian packages: run `make test CLUSTER=1`"


def is_wanted():
    return os.environ.get("CI") == "true" or os.environ.get("CLUSTER") == "1"


class Lab:
    def __init__(self, accounting):
        # Sockets live in this folder, so its path has to be short.
        self.path = Path(tempfile.mkdtemp(prefix="lab-", dir="/var/tmp"))
        self.path.chmod(0o755)
        self.variables = {"LAB": str(self.path), "LAB_ACCOUNTING": str(int(accounting))}

    def __call__(self, *arguments):
        subprocess.run([SCRIPT, *arguments], env=os.environ | self.variables, check=True)

    def prefix(self, host="login"):
        return [str(SCRIPT), "on", host]


@contextmanager
def running(accounting=True):
    lab = Lab(accounting)
    try:
        with open(SCRIPT) as lock:  # Only one at a time may install packages.
            fcntl.flock(lock, fcntl.LOCK_EX)
            lab("install")
        try:
            lab("up")
        except subprocess.CalledProcessError:
            for log in (lab.path / "log").iterdir():
                print(log.name, log.read_text()[-1500:], sep="\n")
            raise
        yield lab
    finally:
        lab("down")
