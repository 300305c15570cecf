"""The user's keys, from files and the agent, in the order in which they are offered."""

from __future__ import annotations

import base64
import copy
import inspect
import io
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as formats
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from paramiko.agent import AgentKey, AgentSSH
from paramiko.pkey import PublicBlob

from . import prompts
from .ssh_config import Settings

_unlocked: dict[bytes, paramiko.PKey] = {}
"""Unlocked keys by the content of their files, so that each passphrase is asked for once."""


class _LockedError(Exception):
    """A key's file needs a passphrase."""


class _HeldKey(AgentKey):
    """A key that the SSH agent holds and signs with."""

    def asbytes(self) -> bytes:
        return self.blob  # paramiko's own method would drop the certificate.

    def sign_ssh_data(self, data: Any, algorithm: str | None = None) -> Any:
        try:
            return super().sign_ssh_data(data, algorithm)
        except (paramiko.SSHException, OSError):
            # The host refuses an empty signature, but an error would end the connection.
            return b""


class _Agent(AgentSSH):
    """A client for the SSH agent at any socket. paramiko's own uses only SSH_AUTH_SOCK."""

    def held(self, connection: socket.socket, path: str) -> dict[bytes, paramiko.PKey]:
        """Return the agent's keys by their public blobs, or no keys if it cannot be reached."""
        try:
            connection.settimeout(10)
            connection.connect(path)
            self._connect(connection)  # type: ignore[attr-defined]
            connection.settimeout(prompts.PATIENCE_S)  # The agent may ask the user before it signs.
            return {key.blob: _HeldKey(self, key.blob) for key in self.get_keys()}
        except (paramiko.SSHException, OSError, ValueError):
            return {}


def _load(data: bytes, passphrase: str | None) -> paramiko.PKey:
    """Load a private key. Raise ValueError for an unusable key or a wrong passphrase."""
    modern = b"BEGIN OPENSSH PRIVATE KEY" in data
    loader: Any = formats.load_ssh_private_key if modern else formats.load_pem_private_key
    # Skip the validation of the user's own RSA key, which takes longer than the whole login.
    quick = {"unsafe_skip_rsa_key_validation"} & set(inspect.signature(loader).parameters)
    try:
        key = loader(data, passphrase and passphrase.encode(), **dict.fromkeys(quick, True))
    except (TypeError, ValueError, UnsupportedAlgorithm) as error:
        if passphrase is None and "password" in str(error).lower():
            raise _LockedError from None
        raise ValueError(str(error)) from None
    if isinstance(key, rsa.RSAPrivateKey):
        return paramiko.RSAKey(key=key)
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return paramiko.ECDSAKey(vals=(key, key.public_key()))
    if isinstance(key, ed25519.Ed25519PrivateKey):
        text = key.private_bytes(
            formats.Encoding.PEM, formats.PrivateFormat.OpenSSH, formats.NoEncryption()
        )
        return paramiko.Ed25519Key(file_obj=io.StringIO(text.decode()))
    raise ValueError("this type of key is not supported")


def _public(*paths: str) -> bytes | None:
    """Return the key from the first of these files that holds a public key, or None."""
    for path in paths:
        with suppress(OSError, ValueError):
            return PublicBlob.from_file(path).key_blob
    return None


def _certifies(certificate: PublicBlob, key: paramiko.PKey) -> bool:
    line = certificate.key_type.encode() + b" " + base64.b64encode(certificate.key_blob)
    with suppress(ValueError, UnsupportedAlgorithm):
        subject = formats.load_ssh_public_key(line)
        line = subject.public_bytes(formats.Encoding.OpenSSH, formats.PublicFormat.OpenSSH)
        return base64.b64decode(line.split()[1]) == key.asbytes()
    return False


class Keys:
    """The keys to offer during one login, and the problems found in loading them."""

    def __init__(self, settings: Settings) -> None:
        self.problems: list[str] = []
        self._settings = settings
        self._socket = socket.socket(socket.AF_UNIX)
        self._certificates: list[PublicBlob] = []
        beside = [f"{path.removesuffix('.pub')}-cert.pub" for path in settings.identity_files]
        for path in dict.fromkeys([*settings.certificate_files, *beside]):
            with suppress(OSError, ValueError):
                self._certificates.append(PublicBlob.from_file(path))
        self.locked: list[tuple[str, bytes]] = []

    def close(self) -> None:
        self._socket.close()

    def ready(self) -> Iterator[tuple[str, paramiko.PKey]]:
        """Yield the keys that need no answer from the user, each with a name for messages."""
        settings = self._settings
        held = _Agent().held(self._socket, settings.agent) if settings.agent else {}
        for path in settings.identity_files:
            key = held.pop(_public(f"{path}.pub", path) or b"", None) or self._from_file(path)
            if key:
                held.pop(key.asbytes(), None)
                yield from self._forms(path, key, held)
        if not settings.identities_only:
            while held:
                key = held.pop(next(iter(held)))
                yield from self._forms("the agent's keys", key, held)

    def _from_file(self, path: str) -> paramiko.PKey | None:
        try:
            data = Path(path).read_bytes()
            return _unlocked.get(data) or _load(data, None)
        except _LockedError:
            self.locked.append((path, data))
        except FileNotFoundError:
            if len(self._settings.identity_files) == 1:
                self.problems.append(f"{path} does not exist")
        except (OSError, ValueError):
            self.problems.append(f"{path} cannot be read as a private key")
        return None

    def _forms(
        self, name: str, key: paramiko.PKey, held: dict[bytes, paramiko.PKey]
    ) -> Iterator[tuple[str, paramiko.PKey]]:
        """Yield the key with each of its certificates, and then by itself."""
        in_agent = [
            PublicBlob(other.get_name(), blob)
            for blob, other in held.items()
            if "-cert-" in other.get_name()
        ]
        for certificate in {c.key_blob: c for c in self._certificates + in_agent}.values():
            if _certifies(certificate, key):
                held.pop(certificate.key_blob, None)
                certified = (
                    _HeldKey(key.agent, key.blob) if isinstance(key, AgentKey) else copy.copy(key)
                )
                certified.public_blob = certificate
                yield f"{name} with its certificate", certified
        yield name, key

    def unlocking(self) -> Iterator[tuple[str, paramiko.PKey]]:
        """Ask for the passphrases of the keys that `ready` skipped, and yield those unlocked.

        An empty answer skips a key.
        """
        for path, data in self.locked:
            with prompts.turn():
                question = f"Passphrase for {path}: "
                for _ in range(3):
                    if data in _unlocked or not (answer := prompts.ask(question)):
                        break
                    with suppress(ValueError):
                        _unlocked[data] = _load(data, answer)
                    question = f"That was wrong. Passphrase for {path}: "
            if data in _unlocked:
                yield from self._forms(path, _unlocked[data], {})
            else:
                self.problems.append(f"{path} was not unlocked")
