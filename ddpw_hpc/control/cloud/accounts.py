"""Configuring credentials, and finding those that a target's name stands for."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...machine import secrets
from ...spec import checks, credential, tracking
from ...spec.credential import PROVIDERS, Credential
from ...spec.errors import DdpwError, PlatformError, did_you_mean
from ...spec.platform import Platform
from ...spec.site import BUILT_IN, CLOUD
from ...store import snapshots
from ...store.folder import JobFolder
from ...targets.probe import Probe
from ..bundle.secret_check import holds_text
from ..config import settings
from ..config.files import ConfigFile, home_file, with_table
from ..config.settings import Config


def configure(registry: Mapping[str, Any] | None, use: Iterable[str] | None) -> None:
    """Check credentials and tracking settings, and make them this process's Registry."""
    registry = {} if registry is None else registry
    if not isinstance(registry, Mapping):
        raise PlatformError("registry must be a dict, with 'credentials' and perhaps 'tracking'.")
    for key in registry.keys() - {"credentials", "tracking"}:
        hint = did_you_mean(str(key), ["credentials", "tracking"])
        raise PlatformError(f"registry has no key {key!r}.{hint}")
    given: dict[str, Credential] = {}
    rows = registry.get("credentials", ())
    for row in rows if isinstance(rows, list | tuple) else [None]:
        if not isinstance(row, Mapping):
            raise PlatformError(
                "credentials must be a list of dicts: cred_id, provider, secret_ref."
            )
        table = dict(row)
        name = checks.line("cred_id", table.pop("cred_id", table.get("provider")))
        if name in given:
            raise PlatformError(f"Two credentials have the cred_id {name!r}.")
        given[name] = credential.from_table(name, table)
    chosen = None if use is None else checks.several("use", use, "a list of cred_ids")
    runs = tracking.check("tracking", registry["tracking"]) if "tracking" in registry else None
    before, settings.registry = settings.registry, settings.Registry(given)
    try:
        known = set(Config.load().credentials)
    finally:
        settings.registry = before
    for name in set(chosen or ()) - known:
        hint = did_you_mean(str(name), known) or f" There are: {', '.join(known) or 'none'}."
        raise PlatformError(f"use names {name!r}, which is no credential.{hint}")
    settings.registry = settings.Registry(given, chosen, runs)


def connect(
    configured: Config,
    provider: str,
    name: str | None,
    reference: str | None,
    extra: dict[str, str],
    *,
    replace: bool = False,
) -> str:
    """Save a credential and return its name, once listing its boxes shows that the key works.

    A credential of that name keeps its other options. It becomes another account only with
    `replace`, and then loses them.
    """
    from ...targets.cloud import market

    name = name or provider.lower()
    if name in (*BUILT_IN, *configured.targets) or not re.fullmatch(r"\w[\w.-]*", name):
        raise PlatformError(f"A credential cannot be called {name!r}. Give another name.")
    file = ConfigFile.read(home_file(configured.home))
    table = {"provider": provider} | ({"secret_ref": reference} if reference else {}) | extra
    before = file.data().get("credentials", {}).get(name, {})
    old = configured.credentials.get(name)
    is_fresh = replace or (old and old.provider != provider.lower())
    account = credential.from_table(name, table if is_fresh else before | table).anchored()
    if old and not replace and _payer(old) != _payer(account):
        raise PlatformError(
            f"The credential {name!r} is another account already ({old.provider}, "
            f"{old.secret_ref or 'its default login'}). Give this one another name, or replace "
            "that with --replace."
        )
    market.provider_of(account, configured.home).boxes()
    table |= {"secret_ref": account.secret_ref} if account.secret_ref else {}
    file.save(with_table(file, "credentials", name, table, replace=replace))
    return name


def _payer(account: Credential) -> tuple[object, ...]:
    return account.provider, account.key_file or account.secret_ref, account.options.get("project")


def key_problem(account: Credential) -> str | None:
    """Return why an account's key cannot be found, or None. The provider is not asked."""
    try:
        secrets.resolve({account.name: account.secret_ref} if account.secret_ref else {}, ".")
    except PlatformError as error:
        return str(error)
    return None


def listing(configured: Config) -> list[dict[str, Any]]:
    """Return a row for each credential, like those that `ssh_targets.listing` has for targets."""
    rows = []
    for one in configured.credentials.values():
        error = key_problem(one)
        found = f"for rent; {'its key is found' if one.secret_ref else 'it uses its own login'}"
        row = {"name": one.name, "kind": CLOUD, "host": one.provider, "error": error}
        probe = Probe(CLOUD, error=error).to_json()
        rows.append(row | {"labels": {}, "free": None if error else found, "probe": probe})
    return rows


def credentials_for(configured: Config, name: str, narrowed: str | None = None) -> list[Credential]:
    """Return the credentials that match a target's name and, if given, the provider `narrowed`.

    A credential's own name selects it alone, even if it is also that of a provider. If there is
    none, raise an error that says how to add one.
    """
    names = {name, narrowed or CLOUD} - {CLOUD}
    found = [one for one in configured.credentials.values() if names <= {one.name, one.provider}]
    if found:
        return [one for one in found if one.name in names] or found
    if len(names) > 1:
        raise PlatformError(f"target={name!r} contradicts provisioning's provider {narrowed!r}.")
    wanted = next(iter(names), "runpod")
    if wanted not in PROVIDERS:
        known = [*PROVIDERS, *configured.credentials]
        hint = did_you_mean(wanted, known) or f" There are: {', '.join(known)}."
        raise PlatformError(f"There is no provider or credential {wanted!r}.{hint}")
    raise DdpwError(
        f"no credential is configured. Run `ddpw cloud connect {wanted} --secret-ref "
        "env://VARIABLE`, or call configure()."
    )


def keep_keys_home(job: JobFolder, platform: Platform, credentials: Iterable[Credential]) -> None:
    """Refuse a job that would carry a credential's key to the box.

    Whoever operates a box can read what is on it, and could rent more boxes with the key.
    """
    sent = set()
    for name, reference in platform.secrets.items():
        with suppress(PlatformError):
            sent |= set(secrets.resolve({name: reference}, job.manifest.cwd).values())
    for one in credentials:
        with suppress(PlatformError):  # The provider's adapter reports an unreadable key.
            if one.secret_ref:
                key = secrets.resolve({"key": one.secret_ref}, ".")["key"]
                if key in sent or holds_text(job, key) or _in_project(job, one):
                    raise DdpwError(
                        f"The key of {one.name} ({one.secret_ref}) would travel to the box, in the "
                        "job's secrets, env, arguments or project. Leave it out of those."
                    )


def _in_project(job: JobFolder, one: Credential) -> bool:
    """Whether a snapshot has a credential's key, as one that is older than the credential may."""
    code, path = job.manifest.code, one.key_file
    listing = snapshots.listing_of(Path(code.snapshot)) if code.snapshot and path else None
    return bool(path and listing and os.path.relpath(path, code.root) in listing[0])
