"""Small versioned JSON records. A reader sees a whole record or none."""

from __future__ import annotations

import dataclasses
import errno
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from ..spec.errors import StoreError

FORMAT = 1
NO_SPACE = (errno.ENOSPC, errno.EDQUOT)

R = TypeVar("R")


class DiskFullError(StoreError):
    """A write failed for lack of space or quota."""


def names_in(folder: Path) -> list[str]:
    """Return the names in a folder, or an empty list if the folder is absent.

    Wait for a file by listing its folder: NFS remembers for up to a minute that a name was missing.
    """
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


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
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` once it has been written in full."""
    draft = temporary_name(path)
    try:
        with writing(path):
            with open(draft, "wb") as file:
                yield file
            os.replace(draft, path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def encode(record: Any) -> bytes:
    return json.dumps({"format": FORMAT, **dataclasses.asdict(record)}).encode() + b"\n"


def write(path: Path, record: Any) -> None:
    with replacing(path) as file:
        file.write(encode(record))


def write_once(path: Path, record: Any, *, durable: bool = False) -> bool:
    """Write a record unless one is there. Of several racing writers, exactly one gets True."""
    draft = temporary_name(path)
    try:
        with writing(path):
            with open(draft, "wb") as file:
                file.write(encode(record))
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            return _link(draft, path)
    finally:
        with suppress(OSError):
            draft.unlink()


def _link(draft: Path, path: Path) -> bool:
    try:
        os.link(draft, path)
    except FileExistsError:
        # NFS may resend the request, which then fails on the link that we made ourselves.
        return draft.stat().st_nlink == 2
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
            raise
        # No hard links on this file system: an exclusive create picks the winner instead.
        try:
            path.with_name(f".{path.name}.lock").touch(exist_ok=False)
        except FileExistsError:
            return False
        os.replace(draft, path)
    return True


def mark(path: Path) -> None:
    """Create an empty file, for a marker whose presence is all that matters."""
    with writing(path):
        path.touch()


def read(path: Path, kind: type[R]) -> R | None:
    """Return the record at `path`, or None if there is none."""
    try:
        data = json.loads(path.read_bytes())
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
