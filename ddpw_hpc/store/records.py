"""Small versioned JSON records. A reader sees a whole record or none."""

from __future__ import annotations

import dataclasses
import errno
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from ..spec.errors import StoreError
from . import exclusive
from .outages import patiently

FORMAT = 1
NO_SPACE = (errno.ENOSPC, errno.EDQUOT)

R = TypeVar("R")


class DiskFullError(StoreError):
    """A write failed for lack of space or quota."""


def names_in(folder: Path, *, fresh: bool = False) -> list[str]:
    """Return the names in a folder, or an empty list if the folder is absent.

    Wait for a file by listing its folder: NFS remembers for up to a minute that a name was missing.
    Some file systems remember listings too. `fresh` gets past that, for one more call.
    """
    if fresh:
        refresh(folder)
    try:
        return patiently(lambda: os.listdir(folder), folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def refresh(path: Path) -> None:
    """Make this machine forget what it has cached about a file or folder, by touching it."""
    with suppress(OSError):
        os.utime(path)


def make_folder(path: Path) -> None:
    """Create a folder, and any that are missing above it."""

    def create() -> None:
        with suppress(FileExistsError):
            path.mkdir()

    with writing(path):
        try:
            patiently(create, path)
        except FileNotFoundError:
            make_folder(path.parent)
            patiently(create, path)


def temporary_name(path: Path) -> Path:
    return path.with_name(f".{os.urandom(6).hex()}.tmp")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the operating system's errors into ones that say what to do."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_SPACE:
            what = (
                "the disk is full" if error.errno == errno.ENOSPC else "the disk quota is used up"
            )
            raise DiskFullError(
                f"Cannot write {path}: {what} ({error.strerror}). Free some space, with "
                "`ddpw clean` for one, or point DDPW_HOME at a larger file system."
            ) from None
        raise StoreError(f"Cannot write {path}: {error}.") from error


@contextmanager
def _drafting(path: Path) -> Iterator[BinaryIO]:
    draft = temporary_name(path)
    try:
        with open(draft, "wb") as file:
            yield file
        os.replace(draft, path)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` once it has been written in full."""
    with writing(path), _drafting(path) as file:
        yield file


def _fields_of(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def encode(record: Any) -> bytes:
    return json.dumps({"format": FORMAT, **_fields_of(record)}, default=_fields_of).encode() + b"\n"


def write_with(path: Path, fill: Callable[[BinaryIO], object]) -> None:
    """Replace a file with what `fill` writes. After an outage, `fill` is called again."""

    def attempt() -> None:
        with _drafting(path) as file:
            fill(file)

    with writing(path):
        patiently(attempt, path)


def write(path: Path, record: Any) -> None:
    write_with(path, lambda file: file.write(encode(record)))


def write_once(path: Path, record: Any, *, durable: bool = False) -> bool:
    """Write a record unless one is there. Of several racing writers, exactly one gets True."""
    draft = temporary_name(path)

    def fill() -> None:
        with open(draft, "wb") as file:
            file.write(encode(record))
            if durable:
                file.flush()
                os.fsync(file.fileno())

    try:
        with writing(path):
            patiently(fill, path)
            return patiently(lambda: exclusive.publish(draft, path), path)
    finally:
        with suppress(OSError):
            draft.unlink()


def mark(path: Path) -> None:
    """Create an empty file, for a marker whose presence is all that matters."""
    with writing(path):
        patiently(lambda: os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o666)), path)


def read_bytes(path: Path) -> bytes:
    return patiently(path.read_bytes, path)


def _parse(path: Path) -> Any:
    try:
        return json.loads(read_bytes(path))
    except ValueError:  # A cached size may have cut off a record that has been replaced.
        refresh(path)
        return json.loads(read_bytes(path))


def read(path: Path, kind: type[R]) -> R | None:
    """Return the record at `path`, or None if there is none."""
    try:
        data = _parse(path)
        if data["format"] > FORMAT:
            raise StoreError(
                f"{path} is in format {data['format']}, from a newer release; this one reads up "
                f"to format {FORMAT}. Upgrade ddpw-hpc."
            )
        return decode(data, kind)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise StoreError(f"The record {path} is damaged ({error}).") from None


_PLAIN: dict[str, type | tuple[type, ...]] = {
    "str": str,
    "int": int,
    "float": (int, float),
    "bool": bool,
    "list": list,
    "dict": dict,
}


def _decode_nested(value: Any, kind: type) -> Any:
    return [decode(item, kind) for item in value] if type(value) is list else decode(value, kind)


def decode(data: dict[str, Any], kind: type[R]) -> R:
    """Build a record from plain data. Keys that this release does not know are passed over."""
    values = {}
    for field in dataclasses.fields(kind):  # type: ignore[arg-type]
        if field.name not in data:
            continue
        value, annotation = data[field.name], str(field.type)
        if value is not None or not annotation.endswith("None"):
            if not isinstance(value, _PLAIN.get(annotation.split("[")[0].split()[0], object)):
                raise TypeError(f"{field.name} is {value!r}")
            if inner := field.metadata.get("record"):
                value = _decode_nested(data[field.name], inner)
        values[field.name] = value
    return kind(**values)
