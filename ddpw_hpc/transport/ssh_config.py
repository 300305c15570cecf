"""What the user's SSH configuration says about one host."""

from __future__ import annotations

import getpass
import hashlib
import os
import pwd
import re
import shutil
import socket
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..spec.address import Address
from ..spec.errors import LoginError, UnreachableError
from . import here

CONNECT_TIMEOUT_S = 15
_MOST_HOPS = 8
_DEFAULT_KEYS = ["~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519"]
_METHODS = {
    "publickey": "pubkeyauthentication",
    "keyboard-interactive": "kbdinteractiveauthentication",
    "password": "passwordauthentication",
}
_YES, _NO = ("yes", "true"), ("no", "false", "off")

Options = Mapping[str, list[str]]
"""The values of each option, by its name in lower case."""


@dataclass(frozen=True)
class Settings:
    """The SSH settings for one host, with defaults applied and tokens expanded."""

    alias: str
    """The host as the user names it."""
    hostname: str
    user: str
    port: int
    identity_files: tuple[str, ...]
    identities_only: bool
    certificate_files: tuple[str, ...]
    agent: str | None
    methods: tuple[str, ...]
    batch: bool
    key_alias: str | None
    user_known_hosts: tuple[str, ...]
    global_known_hosts: tuple[str, ...]
    checking: str
    """StrictHostKeyChecking: `yes`, `ask`, `accept-new` or `no`."""
    hash_known_hosts: bool
    connect_timeout: int | None
    proxy_command: str | None
    control_path: str | None
    overrides: tuple[str, ...]
    """The options to give the OpenSSH client, so that the user's settings cannot break a pipe."""
    jump: Settings | None = None
    """The settings of the last jump host on the way to this one, if there is any."""


def resolve(address: Address) -> Settings:
    """Return the settings for an address, including those of its jump hosts."""
    return _resolve(address, None, 0)


def _resolve(address: Address, through: str | None, depth: int) -> Settings:
    _check(address.host)
    if depth > _MOST_HOPS:
        raise LoginError(
            f"ProxyJump leads in a circle through {address.host!r}. "
            "Give that host `ProxyJump none` in your SSH configuration."
        )
    user, _, alias = address.host.rpartition("@")
    home = os.path.expanduser("~")
    options: dict[str, list[str]] = {}
    if address.known_hosts is None and shutil.which("ssh"):
        options = _from_openssh(address)
        home = _home_of_openssh() or home
    elif address.known_hosts is None:
        options = _from_paramiko(alias, home)
    given = {"user": user, "port": address.port, "proxycommand": address.proxy_command}
    options |= {name: [str(value)] for name, value in given.items() if value}
    if through:
        options |= {"proxyjump": [through], "proxycommand": ["none"]}
    settings = interpret(alias, options, home, os.environ)
    if address.identity_file:
        key = os.path.expanduser(address.identity_file)
        settings = replace(
            settings, identity_files=(key,), identities_only=True, certificate_files=()
        )
    if address.known_hosts is not None:
        return replace(
            settings,
            agent=None,
            methods=("publickey",),
            user_known_hosts=(os.path.expanduser(address.known_hosts),),
            global_known_hosts=(),
            checking="accept-new",
        )
    hops = options.get("proxyjump", ["none"])[0]
    if settings.proxy_command or hops.lower() == "none":
        return settings
    tokens = {"h": settings.hostname, "n": alias, "p": str(settings.port), "r": settings.user}
    earlier, _, last = _fill(hops, tokens).rpartition(",")
    return replace(settings, jump=_resolve(hop(last), earlier, depth + 1))


def _check(host: str) -> None:
    """Refuse a host's name that could be taken for an option or for shell syntax.

    The name reaches ssh's command line, and a shell by way of ProxyCommand.
    """
    name = host.rpartition("@")[2]
    odd = re.search(r"""[\s'"`$;&<>|(){}]""", host) or not host.isprintable()
    if odd or not name or host[0] in "-@" or name[0] == "-" or "\\" in name:
        raise LoginError(
            f"{host!r} is not a host. Give an alias from your SSH configuration, "
            "a host's name, or user@host."
        )


def hop(text: str) -> Address:
    """Parse one entry of ProxyJump, which has the form `[ssh://][user@]host[:port]`."""
    user, at, place = text.strip().removeprefix("ssh://").rpartition("@")
    parts = re.fullmatch(r"(?:\[(.+)\]|([^:]+))(?::([0-9]{1,5}))?/?", place)
    if not parts:
        return Address(user + at + place)
    return Address(user + at + (parts[1] or parts[2]), port=int(parts[3]) if parts[3] else None)


def _home_of_openssh() -> str | None:
    try:
        return pwd.getpwuid(os.getuid()).pw_dir
    except KeyError:
        return None


def _from_openssh(address: Address) -> dict[str, list[str]]:
    port = ["-p", str(address.port)] if address.port else []
    reply = here.run(["ssh", "-G", *port, "--", address.host], os.environ, timeout=60)
    if not reply.ok:
        passing = reply.code is None or "Could not resolve" in reply.error
        said = [line for line in reply.error.splitlines() if not line.startswith("Pseudo-term")]
        raise (UnreachableError if passing else LoginError)(
            f"Your SSH settings for {address.host!r} cannot be read: {' '.join(said)}\n"
            f"Correct them until `ssh -G {address.host}` works."
        )
    options: dict[str, list[str]] = {}
    for line in reply.out.splitlines():
        name, _, value = line.partition(" ")
        options.setdefault(name, []).append(value)
    return options


def _from_paramiko(alias: str, home: str) -> dict[str, list[str]]:
    import paramiko

    path = os.path.join(home, ".ssh", "config")
    try:
        config = paramiko.SSHConfig.from_path(path)
        # Leave most tokens to `interpret`. paramiko knows fewer, and not the user that we were
        # given.
        config.TOKENS_BY_CONFIG_KEY = {"hostname": ["%h"], "match-exec": ["%h", "%n", "%p", "%r"]}
        found = config.lookup(alias)
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, paramiko.SSHException) as error:
        raise LoginError(f"{path} cannot be read: {error}. Correct it.") from None
    # Without OpenSSH there is no client to share a connection with.
    found.pop("controlpath", None)
    return {k: v if isinstance(v, list) else [v] for k, v in found.items() if v is not None}


def _fill(text: str, tokens: Mapping[str, str]) -> str:
    return re.sub("%(.)", lambda m: "%" if m[1] == "%" else tokens.get(m[1], m[0]), text)


def interpret(alias: str, options: Options, home: str, variables: Mapping[str, str]) -> Settings:
    """Apply OpenSSH's defaults, and expand the tokens that `ssh -G` leaves."""

    def one(name: str, default: str = "") -> str:
        value = options.get(name, [default])[0]
        return "" if value.lower() == "none" else value

    def path(text: str) -> str:
        text = home + text[1:] if text.startswith("~/") else os.path.expanduser(text)
        return re.sub(r"\$\{(\w+)\}", lambda m: variables.get(m[1], m[0]), _fill(text, tokens))

    def paths(name: str, default: list[str]) -> tuple[str, ...]:
        return tuple(path(text) for text in options.get(name, default) if text.lower() != "none")

    def listed(name: str, default: str) -> tuple[str, ...]:
        # `ssh -G` joins paths with spaces and does not quote those that contain one.
        return tuple(path(text) for text in re.split(r"\s+(?=[/~%])", one(name, default)) if text)

    hostname, user = one("hostname") or alias, one("user") or getpass.getuser()
    port, timeout, local = one("port", "22"), one("connecttimeout") or "0", socket.gethostname()
    if not (port.isdecimal() and 0 < int(port) < 65536 and timeout.isdecimal()):
        raise LoginError(
            f"The port ({port}) or ConnectTimeout ({timeout}) of {alias!r} is not valid. "
            "Give a whole number."
        )
    key_alias = one("hostkeyalias")
    tokens = {"d": home, "h": hostname, "i": str(os.getuid()), "k": key_alias or alias}
    tokens |= {"L": local.split(".")[0], "l": local, "n": alias, "p": port, "r": user}
    tokens["u"] = getpass.getuser()
    tokens["C"] = hashlib.sha1(f"{local}{hostname}{port}{user}".encode()).hexdigest()
    agent = one("identityagent", "SSH_AUTH_SOCK")
    named = re.fullmatch(r"(SSH_AUTH_SOCK)|\$(\w+)", agent)
    checking = one("stricthostkeychecking", "ask").lower()
    return Settings(
        alias=alias,
        hostname=hostname,
        user=user,
        port=int(port),
        identity_files=paths("identityfile", _DEFAULT_KEYS),
        identities_only=one("identitiesonly").lower() in _YES,
        certificate_files=paths("certificatefile", []),
        agent=(variables.get(named[1] or named[2]) if named else path(agent)) or None,
        methods=tuple(
            method
            for method in one("preferredauthentications", ",".join(_METHODS)).split(",")
            if method in _METHODS and one(_METHODS[method]).lower() not in _NO
        ),
        batch=one("batchmode").lower() in _YES,
        key_alias=key_alias or None,
        user_known_hosts=listed("userknownhostsfile", "~/.ssh/known_hosts ~/.ssh/known_hosts2"),
        global_known_hosts=listed("globalknownhostsfile", "/etc/ssh/ssh_known_hosts"),
        checking="yes" if checking in _YES else "no" if checking in _NO else checking,
        hash_known_hosts=one("hashknownhosts").lower() in _YES,
        connect_timeout=int(timeout) or None,
        proxy_command=_fill(one("proxycommand"), tokens) or None,
        control_path=one("controlpath") or None,
        overrides=_overrides({name: values[0] for name, values in options.items()}),
    )


def _overrides(options: Mapping[str, str]) -> tuple[str, ...]:
    """Return the options for the OpenSSH client that keep a pipe working under these settings.

    An option that an older client would refuse is named only if `ssh -G` showed it.
    """
    needed = {
        "remotecommand": "none",
        "sessiontype": "default",
        "stdinnull": "no",
        "forkafterauthentication": "no",
    }
    found = [f"{name}={value}" for name, value in needed.items() if name in options]
    if options.get("serveraliveinterval", "0") == "0":
        found.append("ServerAliveInterval=15")
    if "controlpath" in options and options.get("controlmaster") in ("true", "auto"):
        found.append("ControlMaster=auto")
        if options.get("controlpersist") == "no":
            # Otherwise our client is the master, and closing one pipe ends all who share it.
            found.append("ControlPersist=60")
    return tuple(found)
