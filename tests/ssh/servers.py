"""SSH servers on the loopback interface, and a user whose SSH files are all in one folder."""

import fcntl
import getpass
import os
import pty
import select
import shutil
import socket
import subprocess
import sys
import termios
import textwrap
import threading
import time
from contextlib import suppress

import paramiko
import pytest

from .. import lab as labs

SSHD = "/usr/sbin/sshd"

PRELUDE = """\
import os, signal, sys, threading, time
from ddpw_hpc.spec.address import Address
from ddpw_hpc.spec.errors import UnreachableError
from ddpw_hpc.transport.ssh import forget, open_pipe
def run(host, transport="auto", command="echo ran"):
    try: pipe = open_pipe(Address(host, transport), command)
    except UnreachableError as error: return f"{type(error).__name__}: {error}"
    try: return b"".join(iter(lambda: pipe.read(4096, 120), b"")).decode().strip()
    finally: pipe.close()
"""


def need_openssh():
    if labs.is_wanted() and not os.path.exists(SSHD):
        with open(labs.SCRIPT) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            subprocess.run([labs.SCRIPT, "install"], check=True)
    if not os.path.exists(SSHD):
        pytest.skip("needs OpenSSH's server and client")
    if os.getuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)


class Server:
    """Accepts connections itself, so that it can count and cut them."""

    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.connections = []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                self.connections.append(connection)
                self.serve(connection)

    def serve(self, connection):
        """This one never says a word."""

    def cut(self):
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()


class Sshd(Server):
    """OpenSSH's own. `keys` and `options` take effect with the next connection."""

    def __init__(self, user, *options):
        self.user, self.keys, self.options = user, ["host"], list(options)
        self.prefix = []
        super().__init__()

    def serve(self, connection):
        root = self.user.root
        options = [
            *self.options,
            *(f"HostKey={root / key}" for key in self.keys),
            f"AuthorizedKeysFile={root}/authorized_keys",
            f"SetEnv=HOME={root}",
            f"UsePAM={'no' if os.getuid() else 'yes'}",
            "KexAlgorithms=curve25519-sha256@libssh.org",
            *("StrictModes=no", "PermitUserRC=no", "PermitRootLogin=yes"),
            *("PasswordAuthentication=no", "KbdInteractiveAuthentication=no"),
        ]
        command = [*self.prefix, SSHD, "-i", "-f", os.devnull, "-E", root / "sshd.log"]
        process = subprocess.Popen(
            command + [f"-o{option}" for option in options], stdin=connection, stdout=connection
        )

        def hang_up():
            process.wait()
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

        threading.Thread(target=hang_up, daemon=True).start()


class Asking(Server):
    """Wants each of `steps` in turn: publickey, password (`sesame`) or a code (`123456`)."""

    def __init__(self, user, *steps):
        self.user, self.steps, self.answers = user, steps, []
        super().__init__()

    def serve(self, connection):
        transport = paramiko.Transport(connection)
        transport.add_server_key(paramiko.Ed25519Key(filename=str(self.user.root / "host")))
        transport.start_server(threading.Event(), _Steps(self))


class _Steps(paramiko.ServerInterface):
    def __init__(self, server):
        self.server, self.left = server, list(server.steps)

    def get_allowed_auths(self, username):
        return self.left[0]

    def _judge(self, method, right):
        if method != self.left[0] or not right:
            return paramiko.AUTH_FAILED
        del self.left[0]
        return paramiko.AUTH_PARTIALLY_SUCCESSFUL if self.left else paramiko.AUTH_SUCCESSFUL

    def check_auth_publickey(self, username, key):
        return self._judge("publickey", key.get_base64() in self.server.user.public("id"))

    def check_auth_password(self, username, password):
        self.server.answers.append(password)
        return self._judge("password", password == "sesame")

    def check_auth_interactive(self, username, submethods):
        if self.left[0] != "keyboard-interactive":
            return paramiko.AUTH_FAILED
        return paramiko.InteractiveQuery("", "Look at your \x1b[2Jphone", ("Code: ", False))

    def check_auth_interactive_response(self, responses):
        self.server.answers += responses
        return self._judge("keyboard-interactive", responses == ["123456"])

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED

    def check_channel_exec_request(self, channel, command):
        output = subprocess.run(command, shell=True, stdout=subprocess.PIPE, check=True).stdout
        channel.sendall(output)
        channel.shutdown_write()
        self.channel = channel  # Collecting it would close it before the request is answered.
        return True


class User:
    """Has the key `id`, which the servers accept, and knows the servers' key `host`."""

    def __init__(self, root):
        self.root, self.servers, self.name = root, [], getpass.getuser()
        self.config, self.known_hosts = root / ".ssh/config", root / ".ssh/known_hosts"
        self.config.parent.mkdir()
        self.config.touch()
        self.key("host")
        self.authorise(self.key("id"))
        # OpenSSH takes its home from the password file, so only -F keeps it out of the real one.
        (root / "bin").mkdir()
        wrapper = root / "bin/ssh"
        wrapper.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {self.config} "$@"\n')
        wrapper.chmod(0o755)
        self.env = {"HOME": str(root), "PATH": f"{root}/bin:{os.environ['PATH']}"}
        self.env |= {"SSH_AUTH_SOCK": "", "SHELL": "/bin/sh"}

    def keygen(self, *arguments):
        command = ["ssh-keygen", "-q", *arguments]
        subprocess.run(command, cwd=self.root, check=True, capture_output=True)

    def key(self, name, *options, kind="ed25519", passphrase=""):
        self.keygen("-t", kind, "-a", "1", "-N", passphrase, "-f", name, *options)
        return name

    def public(self, name):
        return " ".join((self.root / f"{name}.pub").read_text().split()[:2])

    def authorise(self, name, options=""):
        with open(self.root / "authorized_keys", "a") as file:
            print(options, self.public(name), file=file)

    def host(self, alias, server, known=True, **options):
        """Describe a server in the SSH configuration."""
        options = {
            "HostName": "127.0.0.1",
            "Port": server.port,
            "IdentityFile": self.root / "id",
            "UserKnownHostsFile": self.known_hosts,
            "GlobalKnownHostsFile": self.root / "global",
        } | options
        with open(self.config, "a") as file:
            print(f"Host {alias}", *(f"  {k} {v}" for k, v in options.items()), sep="\n", file=file)
        if known:
            with open(self.known_hosts, "a") as file:
                print(f"[127.0.0.1]:{server.port}", self.public("host"), file=file)
        self.servers.append(server)
        return server

    def python(self, source, **options):
        """A process with no terminal."""
        return subprocess.Popen(
            [sys.executable, "-c", PRELUDE + textwrap.dedent(source)],
            env=os.environ | self.env,
            start_new_session=True,
            **options,
        )

    def close(self):
        for server in self.servers:
            server.close()


class Terminal:
    """A script whose controlling terminal we type on."""

    def __init__(self, user, source):
        self._ours, theirs = pty.openpty()
        take = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0)\n"
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        self.process = user.python(take + textwrap.dedent(source), **streams)
        self._theirs, self.screen, self._seen = theirs, "", 0

    def expect(self, text):
        deadline = time.monotonic() + 120
        while (found := self.screen.find(text, self._seen)) < 0:
            ended = self.process.poll() is not None
            if select.select([self._ours], [], [], 0.1)[0]:
                self.screen += os.read(self._ours, 4096).decode()
            else:
                assert not ended and time.monotonic() < deadline, f"no {text!r} in\n{self.screen}"
        self._seen = found + len(text)

    def answer(self, question, keys):
        self.expect(question)
        os.write(self._ours, keys.encode())

    def echoes(self):
        return bool(termios.tcgetattr(self._ours)[3] & termios.ECHO)

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        try:
            assert kind or self.process.wait(120) == 0
        finally:
            self.process.kill()
            os.close(self._ours)
            os.close(self._theirs)
