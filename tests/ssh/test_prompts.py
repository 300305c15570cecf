"""Logins that need the user: on a terminal, and without one."""

import subprocess

import pytest

from .servers import Asking, Sshd, Terminal
from .test_transports import user  # noqa: F401

KEY, CODE, PASSWORD = "publickey", "keyboard-interactive", "password"


def test_each_question_is_asked_once_in_a_process(user):  # noqa: F811
    coded = user.host("coded", Asking(user, KEY, CODE))
    user.host("backwards", Asking(user, CODE, KEY))
    worded = user.host("worded", Asking(user, PASSWORD))
    user.authorise(user.key("locked", passphrase="open up"))
    user.host("locked", Sshd(user), IdentityFile=user.root / "locked")
    new = user.host("new", Sshd(user), known=False)
    script = """
        from concurrent.futures import ThreadPoolExecutor
        print(list(ThreadPoolExecutor().map(run, ["coded"] * 3)), run("backwards"))
        for host in ("worded", "locked", "new"):
            if host == "new": print(run(host))
            first = run(host)
            forget(Address(host))
            print(host, first, run(host))
        forget(Address("coded"))
        try: run("coded")
        except KeyboardInterrupt: print("interrupted")
    """
    with Terminal(user, script) as terminal:
        terminal.answer("@coded) Code: ", "000000\n")
        terminal.answer("@coded) Code: ", "123456\n")
        terminal.answer("@backwards) Code: ", "123456\n")
        terminal.expect("['ran', 'ran', 'ran'] ran")
        terminal.answer("Password for", "sesame\n")
        terminal.expect("worded ran ran")
        terminal.answer("Passphrase for", "wrong\n")
        terminal.answer("That was wrong", "open up\n")
        terminal.expect("locked ran ran")
        terminal.answer("(yes/no)? ", "no\n")
        terminal.expect("LoginError: The host key of 'new'")
        terminal.answer("(yes/no)? ", "yes\n")
        terminal.expect("new ran ran")
        terminal.answer("Code: ", "\x03")
        terminal.expect("interrupted")
        assert terminal.echoes()
    assert coded.answers == ["000000", "123456"] and worded.answers == ["sesame"] * 2
    listed = subprocess.check_output(["ssh-keygen", "-lf", user.root / "host.pub"], text=True)
    assert listed.split()[1] in terminal.screen and "Look at your" in terminal.screen
    assert not any(word in terminal.screen for word in ("123456", "sesame", "open up", "\x1b"))
    assert user.known_hosts.read_text().count(f":{new.port} ") == 1


def test_openssh_asks_on_the_terminal_and_outlives_ctrl_c(user):  # noqa: F811
    user.authorise(user.key("locked", passphrase="open up"))
    shared = {"ControlMaster": "auto", "ControlPath": user.root / "%p", "ControlPersist": 60}
    user.host("shared", Sshd(user), IdentityFile=user.root / "locked", **shared)
    user.host("gate", Sshd(user))
    user.host("jumped", Sshd(user), ProxyJump="gate")
    user.host("proxied", Sshd(user), ProxyCommand="ssh -W %h:%p gate")
    script = """
        try: run("shared")
        except KeyboardInterrupt: print("interrupted")
        addresses = [Address("shared")] * 2 + [Address("jumped", "openssh"), Address("proxied")]
        pipes = [open_pipe(address, "cat") for address in addresses]
        try:
            print("waiting")
            pipes[0].read(1, 120)
        except KeyboardInterrupt:
            for pipe in pipes: pipe.write(b"x")
            print([pipe.read(1, 120) for pipe in pipes])
    """
    try:
        with Terminal(user, script) as terminal:
            terminal.answer("locked': ", "\x03")
            terminal.expect("interrupted")
            terminal.answer("locked': ", "open up\n")
            terminal.answer("waiting", "\x03")
            terminal.expect(str([b"x"] * 4))
            assert terminal.echoes()
    finally:
        subprocess.run(["ssh", "-O", "exit", "shared"], capture_output=True)


def test_without_a_terminal_nothing_waits_or_guesses(user):  # noqa: F811
    coded = user.host("coded", Asking(user, KEY, CODE))
    worded = user.host("worded", Asking(user, PASSWORD))
    user.authorise(user.key("locked", passphrase="open up"))
    user.host("locked", Sshd(user), IdentityFile=user.root / "locked")
    user.host("new", Sshd(user), known=False)
    user.host("beyond", Sshd(user), ProxyJump="worded")
    script = """
        for transport in ("paramiko", "openssh"):
            for host in ("coded", "worded", "locked", "new", "beyond"):
                print(repr(run(host, transport)))
    """
    process = user.python(script, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    lines = process.stdout.read().splitlines()
    process.communicate()
    assert len(lines) == 10
    assert all("LoginError: " in line and "terminal" in line for line in lines), lines
    assert "Code:" in lines[0] and "a password" in lines[1] and "passphrase" in lines[2]
    assert coded.answers == worded.answers == []


@pytest.mark.cluster
def test_a_key_and_a_code_from_pam_on_openssh(user):  # noqa: F811
    check = user.root / "check"
    check.write_text("#!/bin/sh\ntr -d '\\0' | grep -qx 123456\n")
    check.chmod(0o755)
    (user.root / "pam").mkdir()
    rules = [f"auth requisite pam_exec.so expose_authtok {check}"]
    rules += [f"{kind} required pam_permit.so" for kind in ("auth", "account", "session")]
    (user.root / "pam/sshd").write_text("\n".join(rules) + "\n")
    wanted = f"AuthenticationMethods={KEY},{CODE}"
    server = user.host("h", Sshd(user, wanted, "KbdInteractiveAuthentication=yes"))
    mount = f'mount --bind {user.root}/pam /etc/pam.d && exec "$@"'
    server.prefix = ["unshare", "--mount", "sh", "-c", mount, "sh"]
    with Terminal(user, "print(run('h'), run('h'), run('h', 'openssh'))") as terminal:
        for _ in ("paramiko", "openssh"):
            terminal.answer("Password: ", "123456\n")
        terminal.expect("ran ran ran")
