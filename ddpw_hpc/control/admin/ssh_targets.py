"""Adding SSH targets to the configuration, listing them, and removing them."""

from __future__ import annotations

import re
from typing import Any

from ...spec.address import Address
from ...spec.errors import DdpwError, PlatformError, did_you_mean
from ...spec.platform import Platform, to_json
from ...spec.site import BUILT_IN, LOCAL, SLURM
from ...targets.probe import Probe, free
from ...transport.session import session
from ..config import settings
from ..config.files import ConfigFile, home_file, with_table, without_table
from ..config.settings import Config
from ..placement import target_probes


def join(
    host: str, name: str | None, interpreter: str | None, labels: dict[str, str], kind: str | None
) -> tuple[str, Probe]:
    """Probe a host and save it as a target. An existing target keeps its other settings."""
    settings.ssh_host("The host", host)
    name = name or host.rpartition("@")[2]
    if name in BUILT_IN or not re.fullmatch(r"\w[\w.-]*", name):
        raise PlatformError(f"A target cannot be called {name!r}. Give another with --name.")
    before = Config.load().targets.get(name, {})
    if before.get("host", host) != host:
        raise PlatformError(
            f"The target {name!r} is {before['host']} already. Give another --name, or run "
            f"`ddpw leave {name}` first."
        )
    own = {key: before[key] for key in ("setup", "env", "interpreter") if key in before}
    platform = Platform(**own | ({"interpreter": interpreter} if interpreter else {}))
    far = session(Address(host, before.get("transport", "auto")), platform.interpreter)
    probe = Probe.from_json(far.ask("probe", kind=kind, platform=to_json(platform), software=True))
    if probe.error:
        raise DdpwError(f"{host} was not added: {probe.error}")
    fields: dict[str, Any] = {"host": host, "kind": probe.kind}
    fields |= {"interpreter": interpreter} if interpreter else {}
    fields |= {"labels": before.get("labels", {}) | labels} if labels else {}
    file = ConfigFile.read(home_file())
    file.save(with_table(file, "targets", name, fields))
    return name, probe


def leave(name: str) -> None:
    """Remove a target from the configuration files.

    Its jobs go on and can still be opened, because each records how to reach its host.
    """
    configured = Config.load()
    if name not in configured.targets:
        known = ", ".join(configured.targets) or "none"
        hint = did_you_mean(name, configured.targets) or f" There are: {known}."
        raise PlatformError(f"There is no configured target {name!r}.{hint}")
    for file in map(ConfigFile.read, configured.files):
        if name in file.data().get("targets", {}):
            file.save(without_table(file, "targets", name))


def listing(configured: Config, *, software: bool = False) -> list[dict[str, Any]]:
    """Return a row for this machine and each configured target, with what is free there."""
    import shutil

    names = dict.fromkeys([LOCAL, *[SLURM] * bool(shutil.which("sbatch")), *configured.pool()])
    targets = [configured.apply(Platform(target=name)) for name in names]
    probes = target_probes.probe_all(targets, software=software)
    return [
        {
            "name": platform.target,
            "kind": probe.kind,
            "host": site.host,
            "labels": site.labels,
            "free": None if probe.error else free(probe),
            "error": probe.error,
            "probe": probe.to_json(),
        }
        for (platform, site), probe in zip(targets, probes, strict=True)
    ]
