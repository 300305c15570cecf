"""Reading what a project needs installed, as a recipe that another host can follow."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from ...spec.errors import PlatformError, did_you_mean
from ...store.text import decode
from ...targets.environments import CONSTRAINTS, LOCK, PROJECT, REQUIREMENTS, URL_LOGIN, Recipe
from .files import ConfigFile

_OURS = "ddpw-hpc"
_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable"}
_SHORT |= {"-i": "--index-url", "-f": "--find-links"}
_PLACES = ("--index-url", "--extra-index-url", "--find-links")
_VALUED = {*_SHORT.values(), *_PLACES, "--no-binary", "--only-binary", "--trusted-host"}
_VALUED |= {"--use-feature"}
_SWITCHES = {"--no-index", "--pre", "--prefer-binary", "--require-hashes"}
_REMOTE = re.compile(r"(?!(\w+\+)?file:)[a-z][\w+]*://|\$\{", re.IGNORECASE)
_PATH = re.compile(r"[.~]|.*[/\\]|file:|.*\.(whl|zip|tar\.gz)$")
_NO_TRAVEL = "is on this machine and cannot travel. Name it by an index, a URL or a git address."


def read(root: Path) -> Recipe:
    """Return a project's recipe, from the first of uv.lock, requirements.txt and pyproject.toml."""
    root = root.resolve()
    kind = next((name for name in (LOCK, REQUIREMENTS, PROJECT) if (root / name).is_file()), None)
    if kind is None:
        raise PlatformError(
            f"{root} has no {LOCK}, {REQUIREMENTS} or {PROJECT}. List the project's "
            "dependencies in one of them."
        )
    project = _Project(root)
    if kind == LOCK:
        return _locked(project)
    flat = _Flattener(project)
    if kind == REQUIREMENTS:
        flat.include(root / REQUIREMENTS, REQUIREMENTS, REQUIREMENTS)
    elif not flat.add_dependencies("", PROJECT):
        raise PlatformError(
            f"{root / PROJECT} does not list dependencies under [project], or leaves them to its "
            f"build tool. List them there or in {REQUIREMENTS}, or run `uv lock`."
        )
    if not (files := flat.files())[REQUIREMENTS]:
        flat.notes.append(f"{kind} lists nothing to install, so the environment is empty.")
    return Recipe(kind, files, project.requires_python, notes=flat.notes)


def _refuse(where: str, problem: str) -> PlatformError:
    """Return an error that says where the problem is, with any login in a URL masked."""
    return PlatformError(URL_LOGIN.sub("****", f"{where}: {problem}"))


def _check_secrets(text: str, where: str) -> None:
    """Refuse text with a URL that holds a password or a token.

    A lone user name counts as a token, except over SSH. `${NAME}` is allowed, because the host
    fills it in.
    """
    for scheme, login in re.findall(r"(\w+)://([^/\s\"]+)@", text):
        is_name = scheme == "ssh" and ":" not in login
        if not is_name and not re.fullmatch(r"([^:]*:)?\$\{\w+\}|\$\{\w+\}:", login):
            raise _refuse(
                where,
                "a URL holds a password or a token, which would be stored on the host. Move it to "
                "the host's ~/.netrc. In requirements.txt, ${NAME} reads a variable of the host.",
            )


def _parse(text: str, where: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement:
        raise _refuse(where, f"{text!r} is not a requirement, such as torch>=2.3.") from None


def _toml(path: Path) -> Any:
    return ConfigFile.read(path).document().unwrap()


class _Project:
    """A project's folder and the contents of its pyproject.toml."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.data = _toml(root / PROJECT)
        self.name = canonicalize_name(self.get("project.name", ""))
        self.requires_python = self.get("project.requires-python", "")
        try:
            SpecifierSet(self.requires_python)
        except InvalidSpecifier:
            problem = f'requires-python is {self.requires_python!r}. Write it like ">=3.10".'
            raise _refuse(PROJECT, problem) from None

    def get(self, key: str, default: Any) -> Any:
        """Return the value at a dotted key, or `default`. A value of another type is refused."""
        value = self.data
        for part in key.split("."):
            if not isinstance(value, dict) or part not in value:
                return default
            value = value[part]
        if not isinstance(value, type(default)):
            wanted = {"str": "text in quotes", "list": "a [list]", "dict": "a table"}
            raise _refuse(PROJECT, f"{key} must be {wanted[type(default).__name__]}.")
        return value


class _Flattener:
    """A collector of the requirements and constraints in files and in those that they include."""

    def __init__(self, project: _Project) -> None:
        self.project = project
        self.lines: dict[str, list[str]] = {REQUIREMENTS: [], CONSTRAINTS: []}
        self.implied: list[Requirement] = []
        self.notes: list[str] = []
        self.seen: set[tuple[object, str]] = set()

    def files(self) -> dict[str, str]:
        lines = self.lines[REQUIREMENTS]
        sourced = set(map(canonicalize_name, self.project.get("tool.uv.sources", {})))
        for name in (canonicalize_name(needed.name) for needed in self.implied):
            # Given only the name, an index would serve some other package.
            if name in sourced and (name, REQUIREMENTS) not in self.seen:
                raise _refuse(PROJECT, f"{name} comes from [tool.uv.sources]. Run `uv lock`.")
        # A file with hashes pins everything already, and pip then refuses a line without one.
        if not any("--hash" in line for line in lines):
            lines = [*lines, *map(str, self.implied)]
        found = {REQUIREMENTS: lines, CONSTRAINTS: self.lines[CONSTRAINTS]}
        return {
            name: "".join(f"{line}\n" for line in lines)
            for name, lines in found.items()
            if lines or name == REQUIREMENTS
        }

    def is_new(self, *key: Any) -> bool:
        """Record `key` as seen, and return whether this is the first time."""
        new = key not in self.seen
        self.seen.add(key)
        return new

    def include(self, path: Path, into: str, where: str) -> None:
        if not (path := path.resolve()).is_relative_to(self.project.root):
            raise _refuse(where, f"{path} is outside the project. Move it inside.")
        try:
            text = decode(path.read_bytes()) if self.is_new(path, into) else ""
        except OSError as error:
            raise _refuse(where, f"cannot read {path}: {error.strerror}.") from None
        for number, line in _logical_lines(text):
            where = f"{path.relative_to(self.project.root)}, line {number}"
            if not line.isprintable():
                raise _refuse(where, "this is not plain text. Save the file as UTF-8.")
            if not line.startswith("-"):
                self.add(line, into, where)
                continue
            for option, value in _options(line, where):
                if option == "--editable":
                    is_folder = re.match(r"\w[\w.-]*($|[\[;]| ;)", value)
                    self.add(f"./{value}" if is_folder else value, into, where)
                elif option not in ("--requirement", "--constraint"):
                    self.add_option(option, value, where)
                elif _REMOTE.match(value):
                    raise _refuse(where, f"{value} may change unseen. Save it in the project.")
                else:
                    inner = CONSTRAINTS if option == "--constraint" else into
                    self.include(path.parent / value.replace("\\", "/"), inner, where)

    def add_option(self, option: str, value: str, where: str) -> None:
        _check_secrets(value, where)
        # An absolute path is taken to be the host's, such as a cluster's own folder of wheels.
        if option in _PLACES and not (_REMOTE.match(value) or value.startswith(("/", "file:///"))):
            raise _refuse(where, f"{value} {_NO_TRAVEL}")
        self.lines[REQUIREMENTS].append(
            f"{option} {shlex.quote(value) if ' ' in value else value}".strip()
        )

    def add(self, line: str, into: str, where: str, condition: str = "") -> None:
        """Add one requirement. `condition` is the marker of the line that asked for it."""
        text = re.split(r"\s+--(?=[a-z])", line)[0]
        name, extras, marker, place = _identify(text, self.project.root, where)
        marker = f"({marker}) and ({condition})" if marker and condition else marker or condition
        if name in (_OURS, self.project.name):
            if into == REQUIREMENTS:
                self.replace(name, extras, marker, where)
        elif place and not _REMOTE.match(place):
            raise _refuse(where, f"{place} {_NO_TRAVEL}")
        elif where != PROJECT:
            _check_secrets(line, where)
            self.lines[into].append(f"{line} ; {condition}" if condition else line)
            self.seen.add((name, into))
        else:
            _check_secrets(line, where)
            self.imply(_parse(text, where), marker, where)

    def imply(self, needed: Requirement, marker: str, where: str) -> None:
        needed.marker = _parse(f"x; {marker}", where).marker if marker else None
        self.implied.append(needed)

    def replace(self, name: str, extras: Iterable[str], marker: str, where: str) -> None:
        """Replace a package that travels with the job by the packages that it needs."""
        if name == _OURS:
            for needed in _our_extras(extras, where):
                self.imply(needed, marker, where)
            return
        if not self.add_dependencies(marker, where):
            self.notes.append(
                f"{where}: the project is not installed, and has no {PROJECT} that lists its "
                f"dependencies. Only those in {REQUIREMENTS} are installed."
            )
        groups = self.project.get("project.optional-dependencies", {})
        groups = {canonicalize_name(extra): lines for extra, lines in groups.items()}
        for extra in sorted(map(canonicalize_name, extras)):
            if not isinstance(groups.get(extra), list):
                hint = did_you_mean(extra, groups)
                raise _refuse(where, f"{PROJECT} does not list the extra {extra!r}.{hint}")
            for line in groups[extra] if self.is_new(f"[{extra}]", marker) else []:
                self.add(str(line), REQUIREMENTS, PROJECT, marker)

    def add_dependencies(self, marker: str, where: str) -> bool:
        """Add the project's dependencies. Return False if only building it would reveal them."""
        project = self.project
        if "dependencies" in project.get("project.dynamic", []):
            names = project.get("tool.setuptools.dynamic.dependencies", {}).get("file")
            names = names or project.get("tool.hatch.metadata.hooks.requirements_txt.files", [])
            for name in names if isinstance(names, list) else [names]:
                self.include(project.root / str(name), REQUIREMENTS, where)
            return bool(names)
        lines = project.get("project.dependencies", [])
        for line in lines if self.is_new("", marker) else []:
            self.add(str(line), REQUIREMENTS, PROJECT, marker)
        return bool(lines or (project.name and not project.get("tool.poetry.dependencies", {})))


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line and its first line number, with comments removed and continuations joined."""
    start, pending = 0, ""
    for number, line in enumerate([*text.split("\n"), ""], 1):
        start = start if pending else number
        # Pasted text brings odd spaces, and files that were joined bring byte-order marks.
        line = re.sub(r"\s", " ", re.sub("[\ufeff\u200b]", "", line))
        pending += re.sub(r"(^| )#.*", "", line).rstrip()
        if pending.endswith("\\"):
            pending = pending[:-1]
        elif pending:
            yield start, re.sub(" +", " ", pending).strip()
            pending = ""


def _options(line: str, where: str) -> Iterator[tuple[str, str]]:
    """Yield the pip options on a line under their long names, each with its value."""
    if editable := re.match(r"(?:-e|--editable[ =]) *(\S.*)", line):
        yield "--editable", re.sub(r"""^(["'])(.*?)\1""", r"\2", editable[1])
        return
    try:
        words = shlex.split(line.replace("\\", "/"))
    except ValueError:
        raise _refuse(where, "a quotation mark is not closed.") from None
    while words:
        word = words.pop(0)
        option, value = word.partition("=")[::2] if word[:2] == "--" else (word[:2], word[2:])
        option = _SHORT.get(option, option)
        if option in _SWITCHES:
            yield option, ""
        elif option not in _VALUED:
            hint = did_you_mean(option, sorted(_VALUED | _SWITCHES))
            raise _refuse(where, f"{word!r} is not an option of a requirements file.{hint}")
        elif value or words:
            yield option, value or words.pop(0)
        else:
            raise _refuse(where, f"{option} needs a value.")


def _identify(text: str, root: Path, where: str) -> tuple[str | None, set[str], str, str]:
    """Return a requirement's package name, extras, marker, and URL or path.

    The name is None if only building the package would reveal it.
    """
    place, _, marker = (part.strip() for part in text.partition(";"))
    if re.match(r"[\w.-]+ *(\[.*?\])? *@", text) or not (
        _PATH.match(place) or _REMOTE.match(place)
    ):
        found = _parse(text, where)
        name = canonicalize_name(found.name)
        return name, found.extras, str(found.marker or ""), found.url or ""
    extras = set(re.findall(r"[\w.-]+", "".join(re.findall(r"\[(.*?)\]", place))))
    address = re.sub(r"\[.*?\]", "", place)
    if named := re.search(r"[#&]egg=([\w.-]+)|(?:^|/)(\w+)-\d[^/]*\.(?:whl|tar\.gz)$", address):
        return canonicalize_name(named[1] or named[2]), extras, marker, place
    if _REMOTE.match(address):
        is_ours = re.search(r"/ddpw[-_]hpc(\.git)?([@#].*)?$", address)
        return _OURS if is_ours else None, extras, marker, place
    if "\0" in (path := re.sub("^file:(//)?", "", unquote(address))):
        raise _refuse(where, f"{place} is not a path.")
    folder = (root / path).resolve()
    owner = _Project(folder).name if os.path.isfile(folder / PROJECT) else ""
    return owner if owner or folder == root else None, extras, marker, place


def _our_extras(extras: Iterable[str], where: str) -> Iterator[Requirement]:
    """Yield the requirements that extras such as `ddpw-hpc[torch]` add.

    The other dependencies of ddpw-hpc are left out, because they serve only the caller.
    """
    from importlib import metadata

    for extra in sorted(extras):
        found = []
        with suppress(metadata.PackageNotFoundError):
            needs = map(Requirement, metadata.requires(_OURS) or [])
            found = [need for need in needs if f'extra == "{extra}"' in str(need.marker)]
        if not found:
            raise _refuse(where, f"{_OURS}[{extra}] is not known. List its packages by name.")
        yield from found


def _locked(project: _Project) -> Recipe:
    import tomlkit

    if not (project.root / PROJECT).is_file():
        raise _refuse(LOCK, f"there is no {PROJECT} beside it. Restore that, or remove the lock.")
    file = ConfigFile.read(project.root / LOCK)
    _check_secrets(file.text, LOCK)
    lock = file.document().unwrap()
    try:
        left_out = _check_lock(lock["package"], project)
    except (KeyError, TypeError, AttributeError):
        raise _refuse(LOCK, "this is not a lock that uv wrote. Run `uv lock`.") from None
    # Keep only what uv reads beside a lock, so that a change to another tool's settings does not
    # rebuild the environment.
    settings = project.get("tool.uv", {}).items()
    kept = {
        "project": {"name": project.name, "version": "0"},
        "dependency-groups": project.get("dependency-groups", {}),
        "tool": {"uv": {k: v for k, v in settings if k not in ("sources", "workspace")}},
    }
    _check_secrets(text := tomlkit.dumps(kept), PROJECT)
    return Recipe(LOCK, {LOCK: file.text, PROJECT: text}, project.requires_python, left_out)


def _check_lock(packages: list[Any], project: _Project) -> list[str]:
    """Refuse a lock that is stale or needs this machine's files. Return the packages to omit."""
    own = next((package for package in packages if package["name"] == project.name), None)
    if own is None:
        raise _refuse(
            LOCK,
            f"it does not hold the [project] of {PROJECT}. Run `uv lock` or, for a workspace, "
            f"put a member's dependencies in {REQUIREMENTS} with `uv export`.",
        )
    locked = own.get("metadata", {}).get("requires-dist", [])
    for line in project.get("project.dependencies", []):
        need = _parse(str(line), PROJECT)
        entries = [entry for entry in locked if entry["name"] == canonicalize_name(need.name)]
        if not any(
            need.specifier == entry.get("specifier", "")
            or entry.keys() & {"git", "url", "path", "directory", "editable", "virtual"}
            for entry in entries
        ):
            raise _refuse(LOCK, f"it is older than {PROJECT}'s {line!r}. Run `uv lock`.")
    groups = own.get("dev-dependencies", {})
    defaults = project.get("tool.uv", {}).get("default-groups", [])
    waiting = [{"name": project.name}]
    for group in groups.keys() - {"dev"}:
        waiting += groups[group] if defaults == "all" or group in defaults else []
    for edge in waiting:
        for package in (package for package in packages if package["name"] == edge["name"]):
            source = package["source"]
            place = source.get("editable") or source.get("directory") or source.get("path")
            if not re.match(r"/|\w+://", registry := source.get("registry", "/")):
                place = registry
            if place and package["name"] not in (_OURS, project.name):
                raise _refuse(LOCK, f"{package['name']} ({place}) {_NO_TRAVEL}")
            extras = [
                package.get("optional-dependencies", {}).get(x, []) for x in edge.get("extra", [])
            ]
            for needs in (package.get("dependencies", []), *extras):
                waiting += [need for need in needs if need not in waiting]
    return [_OURS] if any(package["name"] == _OURS for package in packages) else []
