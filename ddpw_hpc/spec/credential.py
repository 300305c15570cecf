"""Credential: an account with a provider of rented GPUs. It holds a reference, never a key."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import checks, spellings
from .errors import PlatformError, did_you_mean

_COMMON: dict[str, checks.Check] = {
    "poll_interval": checks.duration(1),
    "request_timeout": checks.duration(1),
}
_OVER_HTTP = _COMMON | {"base_url": checks.url}
_LOGIN: dict[str, checks.Check] = {"ssh_user": checks.line}
OPTIONS: dict[str, dict[str, checks.Check]] = {
    "runpod": _OVER_HTTP | {"cloud": checks.one_of("secure", "community", "any")},
    "vastai": _OVER_HTTP
    | _LOGIN
    | {"verified": checks.flag, "python": checks.line}
    | dict.fromkeys(
        ("min_reliability", "min_download_mbit", "min_upload_mbit", "min_disk_mb", "min_cuda"),
        checks.number,
    ),
    "gcp": _OVER_HTTP
    | _LOGIN
    | {
        "project": checks.line,
        "zones": lambda name, value: [
            checks.line(name, zone) for zone in checks.several(name, value, "a list of zones")
        ],
        "network": checks.line,
        "subnetwork": checks.line,
        "ssh_port": checks.whole(1, 65535),
    },
    "colab": _COMMON
    | _LOGIN
    | {
        "auth": checks.one_of("oauth2", "adc"),
        "command": checks.path,
        "runtime_limit": checks.duration(1),
    },
}
PROVIDERS = tuple(OPTIONS)
_NEED_A_KEY = ("runpod", "vastai")


@dataclass(frozen=True)
class Credential:
    """A named account with a provider, with its options and the place where its key is kept."""

    name: str
    provider: str
    secret_ref: str | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def anchored(self) -> Credential:
        """Return the credential with its key's path made absolute, so it works from any folder."""
        scheme, _, where = (self.secret_ref or "").partition("://")
        if scheme != "file" or where.startswith("~"):
            return self
        return dataclasses.replace(self, secret_ref=f"file://{os.path.abspath(where)}")

    @property
    def title(self) -> str:
        """The provider and the account, for a message about what is billed."""
        return self.provider + f" (the account {self.name})" * (self.name != self.provider)

    @property
    def key_file(self) -> Path | None:
        scheme, _, where = (self.secret_ref or "").partition("://")
        return Path(os.path.expanduser(where)).resolve() if scheme == "file" else None

    @property
    def poll_interval(self) -> float:
        """The seconds between queries about a box that is starting or being deleted."""
        return float(self.options.get("poll_interval", 3))

    @property
    def request_timeout(self) -> float:
        return float(self.options.get("request_timeout", 30))


def from_table(name: str, table: Mapping[str, Any]) -> Credential:
    """Check a table of a credential's options, and return the Credential.

    The table may leave the provider out if the credential is named after it.
    """
    options = spellings.options(table)
    provider = checks.one_of(*PROVIDERS)("provider", options.pop("provider", name))
    reference, known = options.pop("secret_ref", None), OPTIONS[provider]
    for key in options.keys() - known.keys():
        hint = did_you_mean(key, [*known, "secret_ref"]) or f" It takes: {', '.join(known)}."
        hint = " A key is given as secret_ref = 'env://NAME'." if "key" in key else hint
        raise PlatformError(f"A {provider} credential has no option {key!r}.{hint}")
    if reference is None and provider in _NEED_A_KEY:
        raise PlatformError(
            f"A {provider} credential needs a secret_ref, which says where its key is: "
            "'env://VARIABLE' or 'file://PATH'. The command takes it as --secret-ref."
        )
    if reference is not None:
        checks.secret_reference("secret_ref", reference)
    return Credential(name, provider, reference, {k: known[k](k, v) for k, v in options.items()})
