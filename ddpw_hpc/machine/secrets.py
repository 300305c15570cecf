"""Looking secrets up, and keeping their values out of what is stored."""

from __future__ import annotations

import dataclasses
import os
import re
from base64 import b64decode
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..spec.errors import PlatformError
from ..store.schema import Failure
from . import processes

MASK = b"***"


def resolve(references: Mapping[str, str], cwd: str) -> dict[str, str]:
    """Return each secret's value, read from the variable or file that its reference names."""
    values = {}
    for name, reference in references.items():
        scheme, _, where = reference.partition("://")
        try:
            if scheme == "env":
                values[name] = os.environ[where]
            else:
                text = Path(cwd, os.path.expanduser(where)).read_bytes().decode("utf-8-sig")
                values[name] = text.rstrip("\r\n")
        except (KeyError, OSError, UnicodeError) as error:
            why = (
                "it is not set" if scheme == "env" else getattr(error, "strerror", "not UTF-8 text")
            )
            raise PlatformError(
                f"The secret {name} cannot be read from {reference} on {processes.host()}: {why}."
            ) from None
    return values


class Mask:
    """A filter that replaces secrets in a stream, also where one is split between two writes."""

    def __init__(self, values: Iterable[str]) -> None:
        forms = set()
        for value in values:
            # Mask it as printed, as repr() shows it, and line by line if it has several lines.
            lines = [line for line in value.splitlines() if len(line) >= 8]
            forms |= {os.fsencode(form) for form in (value, repr(value)[1:-1], *lines) if form}
        self._forms = sorted(forms, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._forms))) if forms else None
        self._held = b""

    def text(self, text: str) -> str:
        if not self._pattern:
            return text
        return self._pattern.sub(MASK, text.encode(errors="replace")).decode(errors="replace")

    def failure(self, failure: Failure) -> Failure:
        """Return the failure with secrets masked, and without its exception if that holds one."""
        leaks = self._pattern and self._pattern.search(b64decode(failure.exception or ""))
        return dataclasses.replace(
            failure,
            message=self.text(failure.message),
            traceback=self.text(failure.traceback),
            exception=None if leaks else failure.exception,
        )

    def feed(self, data: bytes) -> bytes:
        """Take more of the stream, and return the masked bytes that are safe to write so far.

        The last bytes are held back if they may be the start of a secret.
        """
        if not self._pattern:
            return data
        data = self._held + data
        cut = len(data)
        for start in range(max(0, len(data) - len(self._forms[0]) + 1), len(data)):
            tail = data[start:]
            if any(form.startswith(tail) and form != tail for form in self._forms):
                cut = start
                break
        for match in self._pattern.finditer(data):
            if match.start() < cut < match.end():
                cut = match.start()
        self._held = data[cut:]
        return self._pattern.sub(MASK, data[:cut])

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return self._pattern.sub(MASK, held) if self._pattern else held
