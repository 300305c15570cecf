"""Both SSH transports against OpenSSH's server on the loopback interface."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from ddpw_hpc.spec.address import Address
from ddpw_hpc.spec.errors import LoginError, UnreachableError
from ddpw_hpc.transport import pipe as pipes
from ddpw_hpc.transport import prompts, ssh, ssh_child, ssh_connection
from ddpw_hpc.transport.ssh import forget, open_pipe

from ..sandbox import eventually
from .servers import Server, Sshd, User, need_openssh

both = pytest.mark.parametrize("transport", ["paramiko", "openssh"])


@pytest.fixture
def user(monkeypatch):
    need_openssh()
    # Sockets live in this folder, so its path has to be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as root, closing(User(Path(root))) as made:
        for name, value in made.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(prompts, "possible", lambda: False)
        monkeypatch.setattr(ssh, "_settings", {})
        yield made
        for address in list(ssh._settings):
            forget(address)


def everything(pipe):
    with closing(pipe):
        return b"".join(iter(lambda: pipe.read(1 << 16, 120), b""))


def logs_in(host, transport="paramiko", **fields):
    address = Address(host, transport, **fields)
    try:
        return everything(open_pipe(address, "echo in")) == b"in\n"
    finally:
        forget(address)


def refusal(host, transport="paramiko", kind=LoginError, **fields):
    with pytest.raises(UnreachableError) as caught:
        logs_in(host, transport, **fields)
    assert type(caught.value) is kind, caught.value
    return str(caught.value)


@both
def test_bytes_travel_both_ways_whatever_stderr_and_the_settings_do(user, transport):
    meddling = {"RemoteCommand": "true", "RequestTTY": "force", "StdinNull": "yes"}
    meddling |= {"PermitLocalCommand": "yes", "LocalCommand": "echo local"}
    server = Sshd(user)
    taken = {"LocalForward": f"{server.port} 127.0.0.1:{server.port}"}
    user.host("h", server, ExitOnForwardFailure="yes", **meddling, **taken)
    data = os.urandom(3 << 20)
    noise = "head -c 18000000 /dev/zero >&2; echo last words >&2"
    pipe = open_pipe(Address("h", transport), f"head -c 1; {noise}; head -c {len(data)}")
    with pytest.raises(UnreachableError, match="'h': no answer"):
        pipe.read(1, 0.01)
    pipe.write(b"x")
    assert pipe.read(9, 120) == b"x"
    writer = threading.Thread(target=pipe.write, args=(data,))
    writer.start()
    assert everything(pipe) == data
    writer.join()
    assert pipe.errors().endswith("last words\n") and len(pipe.errors()) < 10_000
    with pytest.raises(UnreachableError):
        pipe.write(b"late")


@both
def test_a_cut_is_no_end_of_output_and_the_next_pipe_connects_again(user, transport):
    server = user.host("h", Sshd(user))
    address = Address("h", transport)
    with closing(open_pipe(address, "cat")) as pipe:
        server.cut()
        with pytest.raises(UnreachableError, match="'h': the connection was lost"):
            pipe.read(1, 120)
        with pytest.raises(UnreachableError):
            pipe.write(b"x")
    assert everything(open_pipe(address, "echo again; exit 3")) == b"again\n"


@both
def test_a_command_that_takes_no_input_stalls_the_writer_only_so_long(user, transport, monkeypatch):
    user.host("h", Sshd(user))
    command = f"while [ -d {user.root} ]; do sleep 0.5; done"
    with closing(open_pipe(Address("h", transport), command)) as pipe:
        monkeypatch.setattr(pipes, "STALL_S", 0.3)
        with pytest.raises(UnreachableError, match=r"took no data|was lost"):
            pipe.write(bytes(16 << 20))


def test_a_host_that_falls_silent_is_noticed(user, monkeypatch):
    user.host("h", Sshd(user))
    monkeypatch.setattr(ssh_connection, "KEEPALIVE_S", 0.05)
    with closing(open_pipe(Address("h"), "echo $PPID; cat")) as pipe:
        # A stopped sshd keeps its socket open, like a host behind a network that has gone.
        sshd = int(pipe.read(99, 120))
        os.kill(sshd, signal.SIGSTOP)
        try:
            monkeypatch.setattr(pipes, "STALL_S", 0.3)
            with pytest.raises(UnreachableError, match="was lost"):
                pipe.read(1, 120)
        finally:
            os.kill(sshd, signal.SIGCONT)


def test_threads_share_one_connection_until_it_is_forgotten(user):
    server, address = user.host("h", Sshd(user)), Address("h")
    with ThreadPoolExecutor(5) as pool:
        said = pool.map(lambda n: everything(open_pipe(address, f"printf {n}")), range(5))
        assert b"".join(said) == b"01234"
    assert len(server.connections) == 1
    forget(address)
    assert logs_in("h") and len(server.connections) == 2


def test_a_fork_has_its_own_connection_and_exit_is_quiet(user):
    server = user.host("h", Sshd(user))
    user.host("mute", Server(), ProxyCommand="echo no SSH here")
    script = """
        import warnings
        warnings.filterwarnings("ignore", ".*multi-threaded")
        assert "paramiko" not in sys.modules
        pipes = [open_pipe(Address("h", transport), "cat") for transport in ("paramiko", "openssh")]
        if os.fork() == 0:
            for pipe in pipes:
                try: pipe.write(b"child")
                except UnreachableError: pipe.close()
            sys.exit(run("h") != "ran")
        assert os.wait()[1] == 0
        for pipe in pipes:
            pipe.write(b"p")
            assert pipe.read(99, 120) == b"p"
        print(run("mute"))
        import paramiko
        assert paramiko.SSHConfig.from_text("Match exec true\\n Port 5").lookup("x")["port"] == "5"
    """
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = user.python(script, **options)
    output, errors = process.communicate()
    assert (errors, process.returncode) == (b"", 0)
    assert output.startswith(b"UnreachableError: Cannot reach 'mute'")
    assert len(server.connections) == 3


def test_a_control_path_makes_one_login_serve_every_pipe(user):
    server = user.host("h", Sshd(user), ControlMaster="auto", ControlPath=user.root / "%p")
    try:
        first, second = open_pipe(Address("h"), "cat"), open_pipe(Address("h"), "cat")
        first.close()
        second.write(b"x")
        assert second.read(1, 120) == b"x"
        second.close()
        assert logs_in("h", "auto") and len(server.connections) == 1
    finally:
        subprocess.run(["ssh", "-O", "exit", "h"], capture_output=True, check=True)


@both
def test_what_may_pass_is_told_from_what_will_not(user, transport):
    user.host("closed", Server()).close()
    user.host("mute", Server(), ConnectTimeout=1)
    user.host("stranger", Sshd(user), IdentityFile=user.root / user.key("other"))
    user.host("no-proxy", Server(), ProxyCommand=user.root / "absent")
    user.host("a", Server(), ProxyJump="b")
    user.host("b", Server(), ProxyJump="a")
    assert "refused" in refusal("closed", transport, UnreachableError)
    assert "'mute'" in refusal("mute", transport, UnreachableError)
    assert "`ssh stranger`" in refusal("stranger", transport)
    assert "absent" in refusal("no-proxy", transport)
    assert "circle" in refusal("a", transport)
    for host in ("-oProxyCommand=true", "me@-v", "", "a b", "a;b", "a\n", "me@"):
        assert "is not a host" in refusal(host, transport)
    assert "paramiko" in refusal("closed", "telnet")
    user.config.write_text("Nonsense yes\n")
    assert "nonsense" in refusal("closed", transport)


@both
def test_an_unknown_key_is_refused_or_appended_and_a_changed_one_always_refused(user, transport):
    server = Sshd(user)
    for checking in ("ask", "yes", "accept-new", "no"):
        user.host(checking, server, False, StrictHostKeyChecking=checking, HashKnownHosts="yes")
    user.host("beyond", server, False, ProxyJump="no", StrictHostKeyChecking="no", HostKeyAlias="b")
    # Some versions of OpenSSH do not end an unfinished line before they add one.
    before = "# mine\nnot an entry" + ("\n" if transport == "openssh" else "")
    user.known_hosts.write_text(before)
    assert "unknown" in refusal("ask", transport) and "unknown" in refusal("yes", transport)
    assert user.known_hosts.read_text() == before
    assert logs_in("accept-new", transport)
    assert user.known_hosts.read_text().startswith(before.rstrip() + "\n|1|")
    user.keygen("-F", f"[127.0.0.1]:{server.port}", "-f", user.known_hosts)
    assert logs_in("yes", transport)
    before = user.known_hosts.read_text()
    server.keys = [user.key("new")]
    for host in ("accept-new", "no", "beyond"):
        assert "has changed" in refusal(host, transport)
    assert user.known_hosts.read_text() == before


def test_known_hosts_is_read_as_openssh_reads_it(user):
    server = user.host("h", Sshd(user), False)
    user.host("aliased", server, False, HostKeyAlias="Pet")
    server.keys = ["host", user.key("rsa", "-b", "1024", kind="rsa"), user.key("ec", kind="ecdsa")]
    name, key = f"[127.0.0.1]:{server.port}", user.public("host")

    def knowing(*lines):
        user.known_hosts.write_text("".join(f"{line}\n" for line in lines))
        return "h"

    assert logs_in(knowing(f"{name} {user.public('rsa')}"))
    assert logs_in(knowing(f"other,[127.?.*]:* {user.public('ec')}"))
    assert logs_in(knowing(f"127.0.0.1 {key}"))
    assert "unknown" in refusal(knowing(f"*:*,!{name} {key}"))
    assert "revoked" in refusal(knowing(f"{name} {key}", f"@revoked * {key}"))
    (user.root / "global").write_text(f"pet {key}\n")
    knowing()
    assert logs_in("aliased")

    authority = f"@cert-authority * {user.public(user.key('ca'))}"
    for certified in ("rsa", "ec", "host"):
        server.options = [f"HostCertificate={user.root}/{certified}-cert.pub"]
        user.keygen("-s", "ca", "-I", "h", "-h", "-n", "127.0.0.1", f"{certified}.pub")
        assert logs_in(knowing(authority))
    assert "revoked" in refusal(knowing(authority, f"@revoked * {user.public('ca')}"))
    assert "unknown" in refusal(knowing(f"@cert-authority * {user.public('ec')}"))
    for flaw in (["-n", "elsewhere"], ["-n", "127.0.0.1", "-V", "-2d:-1d"]):
        user.keygen("-s", "ca", "-I", "h", "-h", *flaw, "host.pub")
        assert "unknown" in refusal(knowing(authority))


@both
def test_a_rented_box_has_its_own_key_and_known_hosts(user, transport):
    server = user.host("127.0.0.1", Sshd(user), ProxyCommand="false", User="nobody")
    key = shutil.copy(user.root / "id", user.root / "a key")
    known = user.root / "box 100%"
    box = {"port": server.port, "identity_file": str(key), "known_hosts": str(known)}
    host = f"{user.name}@127.0.0.1"
    assert logs_in(host, transport, **box) and user.public("host") in known.read_text()
    server.keys = [user.key("new")]
    assert "has changed" in refusal(host, transport, **box)


def test_keys_of_each_kind_from_files_and_the_agent_with_and_without_certificates(user):
    root = user.root
    server = Sshd(user, f"TrustedUserCAKeys={root / user.key('ca')}.pub", "MaxAuthTries=3")
    user.key("rsa", "-b", "1024", kind="rsa")
    user.key("pem", "-m", "PEM", kind="ecdsa")
    for name in ("rsa", "pem"):
        user.host(name, server, IdentityFile=root / name)
        user.keygen("-s", "ca", "-I", name, "-n", user.name, f"{name}.pub")
        assert logs_in(name)
    (root / "pem-cert.pub").rename(root / "moved")
    user.host("named", server, IdentityFile=root / "pem", CertificateFile=root / "moved")
    assert logs_in("named") and "it refused" in refusal("pem")
    user.keygen("-s", "ca", "-I", "old", "-n", user.name, "-V", "-2d:-1d", "pem.pub")
    assert "may have expired" in refusal("pem")

    agent = subprocess.Popen(["ssh-agent", "-D", "-a", root / "agent"], stdout=subprocess.PIPE)
    try:
        agent.stdout.readline()

        def holding(*names):
            variables = os.environ | {"SSH_AUTH_SOCK": str(root / "agent")}
            for words in (["-D"], names):
                subprocess.run(["ssh-add", "-q", *words], cwd=root, env=variables, check=True)

        held = {"IdentityAgent": root / "agent", "IdentityFile": root / "absent"}
        user.host("held", server, **held)
        user.host("only", server, **held, IdentitiesOnly="yes")
        user.host("public", server, **held | {"IdentityFile": root / "id.pub"})
        holding("rsa")
        assert logs_in("held") and "absent does not exist" in refusal("only")
        holding("pem", "host", "ca", "id")
        assert "IdentitiesOnly" in refusal("held") and logs_in("public")
    finally:
        agent.terminate()
        agent.communicate()


@both
def test_each_jump_has_its_own_settings_and_host_key(user, transport):
    first, second, last = Sshd(user), Sshd(user), Sshd(user)
    user.authorise(user.key("second"))
    user.host("first", first)
    user.host("second", second, Port=1, IdentityFile=user.root / "second")
    user.host("last", last, ProxyJump=f"first,{user.name}@second:{second.port}")
    assert logs_in("last", transport)
    assert [len(server.connections) for server in user.servers] == [1, 1, 1]
    last.close()
    assert "'last'" in refusal("last", transport, UnreachableError)
    second.cut()
    second.keys = [user.key("new")]
    first.cut()
    assert "has changed" in refusal("last", transport)


def test_a_proxy_command_gets_its_tokens_and_is_reaped(user):
    user.host("gate", Sshd(user))
    user.host("h", Sshd(user), ProxyCommand="ssh -W %h:%p %r@gate")
    assert logs_in("h")
    eventually(lambda: not ssh_child._running)
    user.host("barred", Sshd(user), ProxyCommand="ssh -oBatchMode=yes -W %h:%p nobody@gate")
    user.servers[0].options = ["DenyUsers=nobody"]
    assert "Permission denied" in refusal("barred")


def test_without_openssh_paramiko_reads_the_settings(user, monkeypatch):
    user.host("gate", Sshd(user), IdentityFile="~/id", ControlPath="~/%C")
    user.host("h", Sshd(user), ProxyJump="gate")
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable))
    assert logs_in("h", "auto") and len(user.servers[0].connections) == 1
    assert "not on PATH" in refusal("h", "openssh")
