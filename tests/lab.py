"""A real three-node Slurm cluster on this machine, run by the `slurm-lab` script."""

import fcntl
import functools
import os
import subprocess
import sys
import tempfile
import warnings
from contextlib import contextmanager, suppress
from pathlib import Path

SCRIPT = Path(__file__).with_name("slurm-lab")
HOW_TO_RUN = "the Slurm lab needs root and installs Debian packages: run `make test CLUSTER=1`"
USER, USER_ID, GROUP_ID = "ada", 4242, 100
_SUITES = ("forky", "trixie")
"""The Debian releases with a later Slurm than this machine's, newest first."""
_CONTROLLERS = {"freezer", "memory", "cpuset", "cpuacct", "devices"}


def is_wanted():
    return os.environ.get("CI") == "true" or os.environ.get("CLUSTER") == "1"


@functools.cache
def has_cgroups():
    """Whether this machine lets us make the cgroups, of version 1, that the lab needs."""
    lines = [line.split(":") for line in Path("/proc/self/cgroup").read_text().splitlines()]
    usable = {
        controller
        for _, names, own in lines
        for controller in names.split(",")
        if os.access(f"/sys/fs/cgroup/{names}{own}", os.W_OK)
    }
    return usable >= _CONTROLLERS


class Lab:
    def __init__(self, options):
        # Sockets live in this folder, so its path has to be short.
        self.path = Path(tempfile.mkdtemp(prefix="lab-", dir="/var/tmp"))
        self.path.chmod(0o755)
        self.options, self.variables = options, {"LAB": str(self.path)}
        self.user = options.get("LAB_USER", "root")
        self.cgroups = "LAB_CGROUPS" in options

    def __call__(self, *arguments):
        env = os.environ | self.options | self.variables
        subprocess.run([SCRIPT, *arguments], env=env, check=True)

    def prefix(self, host="login"):
        return [str(SCRIPT), "on", host]

    def start(self):
        try:
            with open(SCRIPT) as lock:  # Only one at a time may install packages.
                fcntl.flock(lock, fcntl.LOCK_EX)
                self("install")
            self("up")
        except BaseException:
            for log in self.path.glob("log/*"):
                print(log.name, log.read_text()[-1500:], sep="\n")
            self("down")
            raise
        return self

    def hand_over(self, folder):
        """Give the lab's user the files that a test, which runs as root, has put in a folder."""
        for parent, folders, names in os.walk(folder) if self.user != "root" else ():
            if parent.endswith("/.ddpw") and os.lstat(parent).st_uid == USER_ID:
                # Only the user writes these copies of ddpw_hpc, which are most of the files.
                folders[:] = {*folders} - {"tools", "runtimes", "objects"}
            for path in (parent, *(os.path.join(parent, name) for name in names)):
                with suppress(FileNotFoundError):
                    if os.lstat(path).st_uid == 0:
                        os.lchown(path, USER_ID, GROUP_ID)


_usable_suites = [*_SUITES]


def _start_newest(options):
    while _usable_suites:
        try:
            return Lab(options | {"LAB_SUITE": _usable_suites[0]}).start()
        except subprocess.CalledProcessError:
            suite = _usable_suites.pop(0)
            warnings.warn(f"The lab cannot run the Slurm of Debian {suite} here.", stacklevel=1)
    return Lab(options).start()


@contextmanager
def running(shown=(), *, plain=False, accounting=True, cgroups="1", caching=False, conf=""):
    """Start a lab like a production site: an ordinary user, cgroups and the newest Slurm.

    A `plain` lab has root, no cgroups and this machine's own Slurm. The user can reach the folders
    in `shown`. The other arguments are the options of `slurm-lab`.
    """
    options = {"LAB_ACCOUNTING": f"{accounting:d}", "LAB_CACHING": f"{caching:d}", "LAB_CONF": conf}
    if plain:
        lab = Lab(options).start()
    else:
        needed = (SCRIPT.parent.parent, sys.prefix, sys.base_prefix, *shown)
        options |= {"LAB_USER": USER, "LAB_SHOW": ":".join(map(os.path.realpath, needed))}
        if has_cgroups():
            options["LAB_CGROUPS"] = cgroups
        else:
            warnings.warn("The lab runs without cgroups: there is no cgroup v1.", stacklevel=1)
        lab = _start_newest(options)
    try:
        yield lab
    finally:
        lab("down")
