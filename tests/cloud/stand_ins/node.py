"""One node of a rented box: a home folder, a host key and an sshd of its own."""

import json
import os
import shlex
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ...sandbox import AWKWARD
from ...ssh.servers import SSHD

POWER = ("poweroff", "shutdown", "halt", "reboot", "systemctl")
REAL_POWER = sorted(
    {
        os.path.realpath(path)
        for folder in ("/sbin", "/usr/sbin", "/bin", "/usr/bin")
        for name in POWER
        if os.path.exists(path := f"{folder}/{name}")
    }
)

# A stand-in for nvidia-ml-py. Where RENTED_GPUS is not set, it finds none.
NVML = """\
import os
from types import SimpleNamespace as S
COUNT, GB, NAME = os.environ.get("RENTED_GPUS", "0:0:").split(":")
def nvmlInit():
    if os.environ.get("RENTED_DRIVER", "") not in os.environ.get("LD_LIBRARY_PATH", ""):
        raise OSError("libnvidia-ml.so.1: cannot open shared object file")
def nvmlShutdown(): pass
def nvmlDeviceGetCount(): return int(COUNT)
def nvmlDeviceGetHandleByIndex(index): return index
def nvmlDeviceGetName(index): return NAME
def nvmlDeviceGetUUID(index): return f"GPU-rented-{index}"
def nvmlDeviceGetMemoryInfo(index): return S(used=0, total=int(GB) << 30)
def nvmlDeviceGetUtilizationRates(index): return S(gpu=0)
def nvmlDeviceGetComputeRunningProcesses(index): return []
"""


def new_key(path):
    """Writes the private half, and returns the public one."""
    key, kinds = Ed25519PrivateKey.generate(), serialization
    path.touch(0o600)
    path.write_bytes(
        key.private_bytes(kinds.Encoding.PEM, kinds.PrivateFormat.OpenSSH, kinds.NoEncryption())
    )
    public = key.public_key().public_bytes(kinds.Encoding.OpenSSH, kinds.PublicFormat.OpenSSH)
    return public.decode()


class Node:
    def __init__(self, root, gpus, address=("127.0.0.1", 0)):
        """`gpus` is COUNT:GB:NAME."""
        self.root, self.home, self.bin = root, root / "home", root / "bin"
        self.bin.mkdir(parents=True)
        (self.home / ".ssh").mkdir(parents=True)
        self._address, self._init, self._runs = address, None, 0
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{self.bin}:/usr/bin:/bin",
            "RENTED_GPUS": gpus,
            "RENTED_DRIVER": f"{root}/driver",
            # No way to the real machine's service manager.
            "SYSTEMD_OFFLINE": "1",
            "DBUS_SYSTEM_BUS_ADDRESS": "unix:path=/nonexistent",
        }
        self.image = {
            "PATH": f"{root}/conda:{self.env['PATH']}",
            "LD_LIBRARY_PATH": self.env["RENTED_DRIVER"],
            "IMAGE_SAYS": AWKWARD,
        }
        """What a container's first process or a machine's login shell has, and SSH lacks."""
        (root / "conda").mkdir()
        self.program(
            "../conda/python3", f'IMAGE_PYTHON=yes exec {shlex.quote(sys.executable)} "$@"'
        )
        # A login shell would put the real machine's own PATH back.
        lines = (f"export {name}={shlex.quote(value)}\n" for name, value in self.image.items())
        (self.home / ".profile").write_text("".join(lines))
        for name in ("python", "python3"):
            self.program(name, f'exec {shlex.quote(sys.executable)} "$@"')
        off = f'kill "$(cat {shlex.quote(str(root))}/init.pid)"'
        only_off = '[ "${0##*/}" != systemctl ] || [ "$1" = poweroff ] || exit 1'
        for name in POWER:
            self.program(name, f"{only_off}\n{off}")
        self.program("sudo", '[ "$1" != -n ] || shift\nexec "$@"')
        for name in ("apt-get", "service", "ssh-keygen"):
            self.program(name, f'echo {name} "$@" >> {shlex.quote(str(root))}/asked')

    def program(self, name, body):
        path = self.bin / name
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    def authorise(self, public_key):
        with open(self.home / ".ssh/authorized_keys", "a") as file:
            print(public_key, file=file)

    @contextmanager
    def refusing_logins(self):
        """Connections that are open stay open."""
        kept = (keys := self.home / ".ssh/authorized_keys").read_text()
        keys.write_text("")
        yield
        keys.write_text(kept)

    def power_on(self):
        new_key(self.root / "host_key")
        options = [
            f'HostKey "{self.root}/host_key"',
            f'AuthorizedKeysFile "{self.home}/.ssh/authorized_keys"',
            "SetEnv " + " ".join(f'"{name}={value}"' for name, value in self.env.items()),
            # sshd starts a session in the home folder that the password file names.
            'ForceCommand cd && eval "$SSH_ORIGINAL_COMMAND"',
            f"UsePAM {'no' if os.getuid() else 'yes'}",
            "KexAlgorithms curve25519-sha256@libssh.org",
            *("StrictModes no", "PermitUserRC no", "PermitRootLogin yes"),
            *("PasswordAuthentication no", "KbdInteractiveAuthentication no"),
        ]
        (self.root / "sshd_config").write_text("\n".join(options) + "\n")
        sshd = [SSHD, "-i", "-f", f"{self.root}/sshd_config", "-E", f"{self.root}/sshd.log"]
        with socket.create_server(self._address) as listener, open(self.root / "log", "a") as log:
            self.host, self.port = listener.getsockname()
            settings = {"listener": listener.fileno(), "sshd": sshd, "programs": REAL_POWER}
            settings["substitute"] = str(self.bin / "poweroff")
            self._init = subprocess.Popen(
                [sys.executable, "-IS", Path(__file__).with_name("init.py"), json.dumps(settings)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                bufsize=0,
                cwd=self.home,
                env={},
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        (self.root / "init.pid").write_text(str(self._init.pid))

    def start(self, argv, variables):
        """Returns the path of its output. That with `.done` appears once it has ended."""
        self._runs += 1
        output = self.root / f"run-{self._runs}"
        wrapper = ["/bin/sh", "-c", '"$@" > "$0" 2>&1; : > "$0.done"', str(output)]
        with suppress(BrokenPipeError):
            line = json.dumps([wrapper + argv, self.env | variables])
            self._init.stdin.write(line.encode() + b"\n")
        return output

    @property
    def is_off(self):
        return bool(self._init) and self._init.poll() is not None

    def end(self):
        if self._init:
            self._init.terminate()
            self._init.stdin.close()
            self._init.wait()
