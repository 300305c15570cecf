"""Looking secrets up, and keeping their values out of what is stored."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import os
import re
from base64 import b64decode
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..spec.errors import PlatformError
from ..store.schema import Failure
from . import processes
from .secret_forms import SHORTEST_PART, forms_of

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


def _any_of(forms: list[bytes]) -> bytes:
    """Return a pattern that matches the longest of these sorted, distinct forms.

    Forms share the pattern for the bytes that they start with, so hundreds cost no more than a few.
    """
    common = os.path.commonprefix(forms) or b""  # noqa: RUF071
    rests = [form[len(common) :] for form in forms if form != common]
    if not rests:
        return re.escape(common)
    branches = (_any_of(list(alike)) for _, alike in itertools.groupby(rests, lambda rest: rest[0]))
    optional = b"?" if len(rests) < len(forms) else b""
    return b"%s(?:%s)%s" % (re.escape(common), b"|".join(branches), optional)


class _Forms:
    """All forms of some secrets, arranged for searching."""

    def __init__(self, values: Iterable[str]) -> None:
        self._sorted = sorted(set().union(*map(forms_of, values)))
        self.pattern = re.compile(_any_of(self._sorted))
        self._longest = {form[:1]: len(form) for form in sorted(self._sorted, key=len)}
        """The length of the longest form that starts with each byte."""

    def unfinished_from(self, data: bytes) -> int:
        """Return where the end of `data` may be the start of a secret, or else its length."""
        cut = len(data)
        for first, longest in self._longest.items():
            start = max(len(data) - longest, -1)
            while (start := data.find(first, start + 1, cut)) >= 0:
                tail = data[start:]
                after = bisect_right(self._sorted, tail)
                if after < len(self._sorted) and self._sorted[after].startswith(tail):
                    cut = start
        return cut


# An agent masks the same secrets for every rank and trial.
_arranged = functools.lru_cache(maxsize=4)(_Forms)


class Mask:
    """A filter that replaces secrets in a stream, also where one is escaped or split in two."""

    def __init__(self, values: Iterable[str]) -> None:
        secrets = frozenset(filter(None, values))
        self._forms = _arranged(secrets) if secrets else None
        self._held = b""

    def text(self, text: str) -> str:
        """Return the text with secrets masked, including one that a length limit has cut short."""
        if not self._forms:
            return text
        data = self._forms.pattern.sub(MASK, text.encode(errors="replace"))
        cut = self._forms.unfinished_from(data)
        data = data[:cut] + MASK if len(data) - cut >= SHORTEST_PART else data
        return data.decode(errors="replace")

    def failure(self, failure: Failure) -> Failure:
        """Return the failure with secrets masked, and without its exception if that holds one."""
        leaks = self._forms and self._forms.pattern.search(b64decode(failure.exception or ""))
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
        if not self._forms:
            return data
        data = self._held + data
        cut, done, pieces = self._forms.unfinished_from(data), 0, []
        for match in self._forms.pattern.finditer(data):
            if match.end() > cut:
                cut = min(cut, match.start())
                break
            pieces += [data[done : match.start()], MASK]
            done = match.end()
        self._held = data[cut:]
        return b"".join([*pieces, data[done:cut]])

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return self._forms.pattern.sub(MASK, held) if self._forms else held
