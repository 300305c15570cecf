"""Reading and writing the TOML files that hold targets and profiles."""

from __future__ import annotations

import datetime
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...spec.errors import PlatformError
from ...store import records
from ...store.home import Home
from ...store.text import decode

PROJECT_FILE = "ddpw.toml"


def home_file(home: Home | None = None) -> Path:
    return (home or Home.default()).path / "config.toml"


def project_file(start: Path | None = None) -> Path | None:
    """Return the nearest `ddpw.toml`, looking no higher than the git work tree's top or `~`."""
    start = start or Path.cwd()
    for folder in (start, *start.parents):
        file = folder / PROJECT_FILE
        # Skip a parent folder that anyone can write to, such as /tmp. A stranger could leave a file
        # there, and its setup lines would run as this user.
        if file.is_file() and (folder == start or not folder.stat().st_mode & 0o002):
            return file
        if (folder / ".git").exists() or folder == Path.home():
            break
    return None


@dataclass(frozen=True)
class ConfigFile:
    """A TOML file's path and text. The text is empty if the file does not exist."""

    path: Path
    text: str

    @staticmethod
    def read(path: Path) -> ConfigFile:
        try:
            return ConfigFile(path, decode(path.read_bytes()) if path.exists() else "")
        except OSError as error:
            raise PlatformError(f"Cannot read {path}: {error.strerror}.") from None

    def document(self) -> Any:
        import tomlkit

        try:
            return tomlkit.parse(self.text)
        except tomlkit.exceptions.TOMLKitError as error:
            number = error.line if isinstance(error, tomlkit.exceptions.ParseError) else 0
            where = f"{self.path}, line {number}" if number else self.path
            hint = _syntax_hint("".join(self.text.split("\n")[number - 1 : number]))
            raise PlatformError(f"{where}: this is not TOML ({error}). {hint}") from None

    def data(self) -> dict[str, Any]:
        return _plain(self.document().unwrap()) if self.text.strip() else {}

    def error(self, keys: tuple[str, ...], message: str) -> PlatformError:
        """Return an error that names a key's line. `keys` is its tables, and then the key."""
        table: tuple[str, ...] = ()
        best = (0, 1)
        for number, line in enumerate(self.text.split("\n"), 1):
            header = re.match(r"\s*\[+([^\]=]+)\]+\s*(#|$)", line)
            name = header[1] if header else line.partition("=")[0] if "=" in line else ""
            parts = tuple(
                part.strip().strip("'\"") for part in re.findall(r"\"[^\"]*\"|[^.]+", name)
            )
            table = parts if header else table
            path = parts if header else table + parts
            depth = min(len(path), len(keys))
            if parts and path[:depth] == keys[:depth] and depth > best[0]:
                best = depth, number
        return PlatformError(f"{self.path}, line {best[1]}: {message}")

    def save(self, text: str) -> None:
        with records.writing(self.path):
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        mode = self.path.stat().st_mode if self.path.exists() else None
        with records.replacing(self.path.resolve()) as file:
            file.write(text.encode())
            if mode:
                os.fchmod(file.fileno(), mode)


def _syntax_hint(line: str) -> str:
    if "\xa0" in line:
        return "That line has a no-break space, as text from web pages does. Type it again."
    if line.lstrip().startswith("```"):
        return "Remove the lines with backticks."
    if re.search(r"=\s*(True|False|TRUE|FALSE)\b", line):
        return "Write true and false in lower case."
    return 'Text goes in plain "quotes".'


def _plain(value: Any) -> Any:
    """Turn dates and times back into text, because TOML reads an unquoted `04:00:00` as a time."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.isoformat() if isinstance(value, datetime.time | datetime.date) else value


def as_toml(name: str, fields: Mapping[str, Any]) -> str:
    import tomlkit

    return tomlkit.dumps({"profiles": {name: dict(fields)}})


def save_profile(path: Path, name: str, fields: Mapping[str, Any], *, replace: bool) -> None:
    """Write a profile to a file, leaving the rest of the file and its comments as they are."""
    import tomlkit

    file = ConfigFile.read(path)
    document = file.document()
    profiles = document.setdefault("profiles", tomlkit.table(is_super_table=True))
    if name in profiles and not replace:
        raise file.error(
            ("profiles", name), f"there is a profile {name!r} already. --force replaces it."
        )
    profiles[name] = dict(fields)
    file.save(tomlkit.dumps(document))


def with_table(
    file: ConfigFile, section: str, name: str, fields: Mapping[str, Any], *, replace: bool = False
) -> str:
    """Return the file's text with `fields` set in one table, keeping all else and the comments.

    With `replace`, the table's other fields are removed.
    """
    import tomlkit

    document = file.document()
    tables = document.setdefault(section, tomlkit.table(is_super_table=True))
    table = tables.setdefault(name, tomlkit.table())
    for key in [key for key in table if replace and key not in fields]:
        del table[key]
    for key, value in fields.items():
        if isinstance(value, dict):
            table[key] = tomlkit.inline_table()
            table[key].update(value)
        else:
            table[key] = value
    return tomlkit.dumps(document)


def without_table(file: ConfigFile, section: str, name: str) -> str:
    import tomlkit

    document = file.document()
    del document[section][name]
    return tomlkit.dumps(document)
