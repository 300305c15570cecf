"""Targets and profiles: checking them, and applying them to a Platform."""

from __future__ import annotations

import dataclasses
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...spec import checks, credential, packing, spellings, tracking
from ...spec.address import TRANSPORTS
from ...spec.credential import PROVIDERS, Credential
from ...spec.errors import PlatformError, UnschedulableError, did_you_mean
from ...spec.kinds import CONFIGURABLE, is_queued
from ...spec.platform import Platform, given_fields
from ...spec.site import ALLOCATION, CLOUD, HOST, LOCAL, REMOTE, SLURM, Site
from ...store.folder import JobFolder
from ...store.home import Home
from . import synced_envs
from .files import ConfigFile, home_file, project_file

if TYPE_CHECKING:
    from ..client import Client

_FIELDS = {f.name: f for f in dataclasses.fields(Platform) if f.name != "upon_finish"}
_TARGET_DEFAULTS = (
    "partition",
    "account",
    "qos",
    "constraint",
    "gpu_request",
    "setup",
    "env",
    "interpreter",
    "template",
    "template_options",
    "slurm_additional_parameters",
    "tracking",
)


def _words(split: Callable[[str], list[str]]) -> checks.Check:
    def check(name: str, value: Any) -> list[str]:
        try:
            words = split(value) if isinstance(value, str) else value
        except ValueError:
            words = None
        if not isinstance(words, list):
            raise checks.refuse(name, "a list", value)
        return [checks.line(name, word) for word in words]

    return check


def _directive_names(name: str, value: Any) -> list[str]:
    names = [
        checks.option_name(word)
        for word in _words(lambda text: re.findall(r"[^\s,]+", text))(name, value)
    ]
    if needed := {"output", "array"} & set(names):
        raise PlatformError(f"{name} cannot leave out {min(needed)}: no job would work.")
    return names


def ssh_host(name: str, value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[\w\[][\w.@:%+\[\]-]*", value):
        raise checks.refuse(name, "an SSH alias or user@host", value)
    return value


def _table_of(check: checks.Check) -> checks.Check:
    def table(name: str, value: Any) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise checks.refuse(name, "a table, such as { a100 = 80 }", value)
        return {key: check(f"{name}.{key}", item) for key, item in value.items()}

    return table


_SITE_CHECKS: dict[str, checks.Check] = {
    "omit": _directive_names,
    "srun_args": _words(shlex.split),
    "master_suffix": checks.line,
    "master_interface": checks.line,
    "job_root": checks.path,
    "poll_interval": checks.duration(1),
    "allow_preemptible": checks.flag,
    "kind": checks.one_of(*CONFIGURABLE),
    "host": ssh_host,
    "transport": checks.one_of(*TRANSPORTS),
    "labels": _FIELDS["worker_labels"].metadata["check"],
    "gpu_memory": _table_of(checks.memory),
    "gpu_vendor": checks.one_of("cuda", "rocm"),
    "allow_keep_alive": checks.flag,
}
_CHECKS = {
    "profiles": {name: f.metadata["check"] for name, f in _FIELDS.items()},
    "targets": {name: _FIELDS[name].metadata["check"] for name in _TARGET_DEFAULTS} | _SITE_CHECKS,
}


def layered(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    """Return `top`'s fields laid over `base`'s.

    Dicts other than `retry` are merged, and `top`'s `setup` lines follow `base`'s.
    """
    merged = dict(top)
    for name, value in top.items():
        if name == "setup" and name in base:
            merged[name] = [*base[name], *value]
        elif isinstance(value, dict) and isinstance(base.get(name), dict) and name != "retry":
            merged[name] = base[name] | value
    return {**base, **merged}


@dataclass(frozen=True)
class Registry:
    """The settings that `configure()` has given this process. They win over the files."""

    credentials: dict[str, Credential] = field(default_factory=dict)
    use: list[str] | None = None
    tracking: dict[str, Any] | bool | None = None


registry = Registry()


@dataclass
class Config:
    """The targets, profiles and credentials from the configuration files and `configure()`."""

    targets: dict[str, dict[str, Any]] = field(default_factory=dict)
    profiles: dict[str, dict[str, Any]] = field(default_factory=dict)
    credentials: dict[str, Credential] = field(default_factory=dict)
    tracking: dict[str, Any] | None = None
    """The `[tracking]` table, which applies to every job."""
    key_files: list[Path] = field(default_factory=list)
    """The files that hold the keys of all credentials, even those that `use` leaves out."""
    files: list[Path] = field(default_factory=list)
    sources: list[Path] = field(default_factory=list)
    """The files that were looked for, whether or not they exist."""
    home: Home = field(default_factory=Home.default)
    cwd: Path = field(default_factory=Path.cwd)

    @staticmethod
    def load(client: Client | None = None) -> Config:
        """Read the home's file and then the project's, whose keys win.

        If the client names a file, only that one is read.
        """
        home = Home(client.home) if client else Home.default()
        if client and client.config:
            if not client.config.is_file():
                raise PlatformError(f"There is no configuration file {client.config}.")
            return Config.read([client.config], home)
        return Config.read(filter(None, (home_file(home), project_file())), home)

    @staticmethod
    def read(paths: Iterable[Path], home: Home, cwd: Path | None = None) -> Config:
        config = Config(sources=list(paths), home=home, cwd=cwd or Path.cwd())
        for path in filter(Path.exists, config.sources):
            config._add(ConfigFile.read(path))
        known, use = config.credentials | registry.credentials, registry.use
        every = (*config.credentials.values(), *registry.credentials.values())
        config.key_files = [key for one in every if (key := one.key_file)]
        config.credentials = {n: one for n, one in known.items() if use is None or n in use}
        if registry.tracking is not None:
            config._track(registry.tracking)
        return config

    def _track(self, own: Any) -> None:
        self.tracking = None if own is False else (self.tracking or {}) | own

    def is_cloud(self, name: str) -> bool:
        """Whether a name stands for rented boxes. A configured target of that name wins."""
        return name in (CLOUD, *PROVIDERS, *self.credentials) and name not in self.names()

    def names(self) -> list[str]:
        return list(dict.fromkeys([LOCAL, SLURM, ALLOCATION, *self.targets]))

    def pool(self) -> list[str]:
        """Return the names of the targets that `remote` stands for."""
        return [name for name in self.targets if is_queued(name)]

    def _add(self, file: ConfigFile) -> None:
        self.files.append(file.path)
        for section, tables in file.data().items():
            if section == "tracking":
                self._track(_entry(file, (section,), tables, _CHECKS["profiles"])[1])
                continue
            if section not in (*_CHECKS, "credentials"):
                hint = (
                    did_you_mean(section, [*_CHECKS, "tracking", "credentials"])
                    or " Keys go under [targets.NAME] or [profiles.NAME]."
                )
                raise file.error((section,), f"unknown key {section!r}.{hint}")
            for name, table in tables.items() if isinstance(tables, dict) else [("", None)]:
                if not isinstance(table, dict):
                    raise file.error((section, name), f"settings go under [{section}.NAME].")
                if section == "credentials":
                    try:
                        self.credentials[name] = credential.from_table(name, table)
                    except PlatformError as error:
                        raise _located(file, (section, name), table, error) from None
                    continue
                merged = getattr(self, section).setdefault(name, {})
                for key, value in table.items():
                    merged.update([_entry(file, (section, name, key), value, _CHECKS[section])])

    def apply(self, platform: Platform, *, synced: bool = True) -> tuple[Platform, Site]:
        """Return the Platform with its target's defaults filled in, and that target's Site."""
        is_cloud = self.is_cloud(platform.target)
        if platform.target not in (known := self.names()) and not is_cloud:
            hint = (
                did_you_mean(
                    platform.target, [*known, REMOTE, CLOUD, *PROVIDERS, *self.credentials]
                )
                or f" There are: {', '.join(dict.fromkeys(known))}."
            )
            raise UnschedulableError({platform.target: f"there is no such target.{hint}"})
        inherited = self.targets.get(SLURM, {}) if platform.target == ALLOCATION else {}
        inherited = {} if "host" in inherited else inherited
        settings = inherited | self.targets.get(platform.target, {})
        defaults = {key: value for key, value in settings.items() if key not in _SITE_CHECKS}
        site = Site(**{key: value for key, value in settings.items() if key in _SITE_CHECKS})
        site = Site(kind=CLOUD) if is_cloud else site
        if site.kind == HOST and not site.host:
            raise PlatformError(f"The target {platform.target!r} has kind='host', but no host.")
        if site.host and not is_queued(platform.target):
            raise PlatformError(f"The target {platform.target!r} cannot have a host. Rename it.")
        if synced and (python := synced_envs.interpreter(self, platform.target)):
            defaults["interpreter"] = python
        if self.tracking is not None:
            defaults = layered({"tracking": self.tracking}, defaults)
        for name in defaults.keys() & {*packing.FIELDS}:
            raise PlatformError(f"{name} describes a sweep, not a target. Move it to a profile.")
        fields = layered(defaults, given_fields(platform))
        trial = Platform(**tracking.completed(fields, os.environ, self.cwd.name))
        return packing.for_worker(trial), site


def _entry(
    file: ConfigFile, keys: tuple[str, ...], value: Any, known: dict[str, checks.Check]
) -> tuple[str, Any]:
    """Check one key of a table, and return its field's name and its value."""
    key, name = keys[-1], keys[-1].replace("-", "_")
    if name not in known:
        elsewhere = next(
            (f" It belongs under [{s}.NAME]." for s in _CHECKS if name in _CHECKS[s]), ""
        )
        raise file.error(
            keys, f"unknown key {key!r}.{elsewhere or did_you_mean(name.lower(), known)}"
        )
    check = known[name]
    if check in (checks.line, checks.path) and type(value) is int:  # An account such as 1234.
        value = str(value)
    is_switch = check in (checks.flag, checks.source, checks.keep_alive, tracking.check)
    if is_switch and str(value).lower() in ("true", "false"):
        value = str(value).lower() == "true"
    if type(value) is float and value.is_integer():
        value = int(value)
    if (name, value) in (("gpu_request", False), ("ipc_groups", False)):  # TOML has no null.
        return name, "none" if name == "gpu_request" else None
    if name == "template" and isinstance(value, str) and (file.path.parent / value).is_file():
        value = str(file.path.parent / value)
    written = value
    if name in ("keep_alive", "provisioning", "tracking") and isinstance(value, dict):
        value = spellings.options(value)
    try:
        checked = check(name, value)
    except PlatformError as error:
        raise _located(file, keys, written, error) from None
    is_object = name == "device" or dataclasses.is_dataclass(checked)
    return name, value if is_object else checked  # Profiles travel with jobs, as plain data.


def _located(
    file: ConfigFile, keys: tuple[str, ...], value: Any, error: PlatformError
) -> PlatformError:
    """Return `error` with the line of `keys`. For a table, use the first key the message names."""
    own = {key.replace("-", "_"): key for key in value} if isinstance(value, dict) else {}
    named = [own[word] for word in re.findall(r"\w+", str(error)) if word in own]
    return file.error((*keys, *named[:1]), str(error))


def profile(name: str) -> Platform:
    """Return the named profile. Inside a job, use the profiles that the job was submitted with."""
    folder = os.environ.get("DDPW_JOB_DIR")
    profiles = JobFolder(Path(folder)).manifest.profiles if folder else Config.load().profiles
    if name not in profiles:
        listed = (
            f" There are: {', '.join(profiles)}."
            if profiles
            else " Add [profiles.NAME] to ddpw.toml."
        )
        raise PlatformError(
            f"There is no profile {name!r}.{did_you_mean(name, profiles) or listed}"
        )
    try:
        return Platform(**profiles[name])
    except PlatformError as error:
        raise PlatformError(f"In the profile {name!r}: {error}") from None
