"""Checking a host's key against known_hosts files.

paramiko's own reader knows no wildcards or markers, and rewrites the file to add a line.
"""

from __future__ import annotations

import base64
import hashlib
import hmac
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..spec.errors import LoginError
from . import prompts
from .ssh_config import Settings

if TYPE_CHECKING:
    import paramiko

_CERTIFIED = "-cert-v01@openssh.com"


@dataclass(frozen=True)
class Entry:
    """One line of a known_hosts file. `place` is the file and the line number."""

    marker: str
    """Empty, `@cert-authority` or `@revoked`."""
    hosts: str
    kind: str
    key: bytes
    place: str

    def names(self, host: str) -> bool:
        """Whether this entry applies to the host."""
        if self.hosts.startswith("|1|"):
            with suppress(ValueError):
                return self.hosts == _hashed(host, base64.b64decode(self.hosts.split("|")[2]))
            return False
        patterns = self.hosts.lower().split(",")
        barred = any(_like(host, pattern[1:]) for pattern in patterns if pattern.startswith("!"))
        return not barred and any(_like(host, pattern) for pattern in patterns)


def _like(host: str, pattern: str) -> bool:
    if "*" not in pattern and "?" not in pattern:
        return host == pattern
    return bool(re.fullmatch(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), host))


def _hashed(host: str, salt: bytes) -> str:
    parts = salt, hmac.digest(salt, host.encode(), "sha1")
    return "|1|" + "|".join(base64.b64encode(part).decode() for part in parts)


def parse(text: str, path: str) -> Iterator[Entry]:
    """Yield the entries of a known_hosts file. Like ssh, skip lines that cannot be read."""
    for number, line in enumerate(text.split("\n"), 1):
        words = line.split()
        marker = words.pop(0) if words and words[0].startswith("@") else ""
        if len(words) >= 3 and not words[0].startswith("#"):
            with suppress(ValueError):
                key = base64.b64decode(words[2], validate=True)
                yield Entry(marker, words[0], words[1], key, f"{path}:{number}")


@dataclass(frozen=True)
class Known:
    """The entries that the known_hosts files have for one host."""

    name: str
    entries: tuple[Entry, ...]
    portless: tuple[Entry, ...] = ()
    """Entries for the same host without its port. ssh trusts them if there are no others."""

    def marked(self, marker: str) -> list[Entry]:
        """Return the entries with this marker that count for the host. Plain keys have `""`."""
        own = [entry for entry in self.entries if entry.marker == marker]
        others = [entry for entry in self.portless if entry.marker == marker]
        return own + others if marker == "@revoked" else own or others

    def prefer(self, algorithms: Iterable[str]) -> tuple[str, ...]:
        """Sort host key algorithms so that those for which we know a key or authority come first.

        Otherwise a host with several keys could show an unknown one, and seem to have changed.
        """
        kinds = {entry.kind for entry in self.marked("")}
        authority = bool(self.marked("@cert-authority"))

        def rank(algorithm: str) -> int:
            if algorithm.endswith(_CERTIFIED):
                return 0 if authority else 3
            return 1 if re.sub("rsa-sha2-.*", "ssh-rsa", algorithm) in kinds else 2

        return tuple(sorted(algorithms, key=rank))


def read(settings: Settings) -> Known:
    """Read the user's and the system's known_hosts files, and return the host's entries."""
    entries: list[Entry] = []
    for path in settings.user_known_hosts + settings.global_known_hosts:
        try:
            entries += parse(Path(path).read_text(errors="replace"), path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            if path in settings.user_known_hosts:
                raise LoginError(
                    f"The key of {settings.alias!r} cannot be checked: {path}: {error.strerror}. "
                    "Make that file readable."
                ) from None
    bare = _bare_name(settings)
    name = bare if settings.key_alias or settings.port == 22 else f"[{bare}]:{settings.port}"
    portless = [entry for entry in entries if name != bare and entry.names(bare)]
    return Known(name, tuple(entry for entry in entries if entry.names(name)), tuple(portless))


def _bare_name(settings: Settings) -> str:
    return (settings.key_alias or settings.hostname).lower()


def fingerprint(key: bytes) -> str:
    return "SHA256:" + base64.b64encode(hashlib.sha256(key).digest()).decode().rstrip("=")


def _signer(certificate: bytes, kind: str, host: str) -> tuple[bytes, bool]:
    """Return the key that signed a certificate, and whether that is valid for this host now."""
    from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization as formats

    try:
        parsed = formats.load_ssh_public_identity(
            kind.encode() + b" " + base64.b64encode(certificate)
        )
        if not isinstance(parsed, formats.SSHCertificate):
            return b"", False
        parsed.verify_cert_signature()
    except (ValueError, InvalidSignature, UnsupportedAlgorithm):
        return b"", False
    line = parsed.signature_key().public_bytes(
        formats.Encoding.OpenSSH, formats.PublicFormat.OpenSSH
    )
    names = [name.decode(errors="replace") for name in parsed.valid_principals]
    return base64.b64decode(line.split()[1]), (
        parsed.type == formats.SSHCertificateType.HOST
        and parsed.valid_after <= time.time() < parsed.valid_before
        and not parsed.critical_options
        and (not names or any(_like(host, name) for name in names))
    )


def _is_trusted(settings: Settings, known: Known, key: paramiko.PKey) -> bool:
    """Whether the host's key is trusted. A revoked or changed key raises LoginError."""
    shown, signer, vouched = key.asbytes(), b"", False
    if blob := key.public_blob:
        signer, vouched = _signer(blob.key_blob, blob.key_type, _bare_name(settings))
    for entry in known.marked("@revoked"):
        if entry.key in (shown, signer):
            raise LoginError(
                f"The host key of {settings.alias!r} ({fingerprint(shown)}) is revoked in "
                f"{entry.place}. Tell its administrators."
            )
    if vouched and any(entry.key == signer for entry in known.marked("@cert-authority")):
        return True
    if any(entry.key == shown for entry in known.marked("")):
        return True
    for entry in known.entries:
        if not entry.marker:
            path = entry.place.rpartition(":")[0]
            raise LoginError(
                f"The host key of {settings.alias!r} has changed: it is {fingerprint(shown)}, but "
                f"{entry.place} has {fingerprint(entry.key)}. Someone may be intercepting the "
                "connection. If its administrators confirm the new key, remove the old one with "
                f"`ssh-keygen -f '{path}' -R '{known.name}'`."
            )
    return False


def verify(settings: Settings, known: Known, key: paramiko.PKey) -> None:
    """Raise LoginError unless the host's key is known or is accepted. Save a newly accepted key."""
    if _is_trusted(settings, known, key):
        return
    with prompts.turn():
        if _is_trusted(settings, read(settings), key):  # Another thread may just have asked.
            return
        if settings.checking not in ("accept-new", "no"):
            _confirm(settings, known.name, key)
        _remember(settings, known.name, key)


def _confirm(settings: Settings, name: str, key: paramiko.PKey) -> None:
    shown = fingerprint(key.asbytes())
    unknown = f"The host key of {settings.alias!r} ({name}) is unknown: {key.get_name()} {shown}."
    if settings.checking != "ask":
        raise LoginError(f"{unknown} StrictHostKeyChecking is on, so add it to known_hosts first.")
    if settings.batch or not prompts.possible():
        raise LoginError(
            f"{unknown} Run `ssh {settings.alias}` on a terminal to check and accept it."
        )
    question = f"{unknown}\nTrust it (yes/no)? "
    while (answer := prompts.ask(question, echo=True)) and answer.strip().lower() == "y":
        question = "Type yes or no: "
    if (answer or "").strip() != shown and (answer or "").strip().lower() != "yes":
        raise LoginError(f"{unknown} You did not accept it. Ask its administrators for the key.")


def _remember(settings: Settings, name: str, key: paramiko.PKey) -> None:
    if not settings.user_known_hosts:
        return
    path = Path(settings.user_known_hosts[0])
    name = _hashed(name, os.urandom(20)) if settings.hash_known_hosts else name
    line = f"{name} {key.get_name()} {key.get_base64()}\n".encode()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with path.open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            file.write(line if file.read(1) in (b"", b"\n") else b"\n" + line)
    except OSError as error:
        raise LoginError(
            f"The host key of {settings.alias!r} cannot be saved in {path}: {error.strerror}. "
            "Make that file writable."
        ) from None
