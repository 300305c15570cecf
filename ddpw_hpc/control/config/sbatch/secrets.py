"""Keeping the secrets that a batch script spells out from its profile and from our notes."""

from __future__ import annotations

import re

_ASSIGNED = re.compile(
    r"(?<![\w.-])((?:[A-Za-z_]\w*)?(?:TOKEN|SECRET|PASSWORD|_KEY)(?:_KEY|_ID)?)="
    r"""('[^']+'|"[^"$`]+"|[^\s"'$`;&|,()]+(?![^\s"';&|,)]))""",
    re.ASCII,
)


class Hidden:
    """The variables whose values have been taken out of a script."""

    def __init__(self) -> None:
        self.names: list[str] = []

    def by_reference(self, command: str) -> str:
        """Return a command that takes each secret from the environment instead."""
        found = (match[1] for match in _ASSIGNED.finditer(command))
        self.names = list(dict.fromkeys([*self.names, *found]))
        return self.removed(command)

    def by_name(self, exports: str) -> str:
        """Return a list for `--export` that names each secret without its value."""
        self.by_reference(exports)
        return _ASSIGNED.sub(r"\1", exports)

    def removed(self, text: str) -> str:
        return _ASSIGNED.sub(r"\1=$\1", text)

    def notes(self) -> list[str]:
        return [
            f"{name} looks like a secret, so its value is left out. Export it before you submit."
            for name in self.names
        ]
