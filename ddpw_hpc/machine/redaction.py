"""Hiding what looks like a secret in a command line, in settings or in source code.

It works without knowing the secret's value, which `secrets.Mask` needs.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

HIDDEN = "***"
# `max_tokens`, `tokenizer`, `pad_token` and `sort_key` are not secrets.
_NAME = (
    r"(?:(?<!pad.)(?<!eos.)(?<!bos.)(?<!unk.)(?<!sep.)(?<!cls.)(?<!mask.)(?<!per.)token"
    r"|secrets?|passw(?:or)?d|passphrase|credentials?|authorization"
    r"|(?:api|access|secret|private|auth|wandb|license|openai).?key)"
)
_IS_NAME = rf"(?i:.*{_NAME})|(?:env\.)?[A-Z0-9_]+_(?:KEY|PASS|PAT)"
_KNOWN = (
    r"\b(?:(?:hf_|gh[opsu]_)[A-Za-z0-9]{16,}"
    r"|(?:github_pat_|glpat-|sk-|xox[bp]-|AKIA|AIza)[\w-]{16,})"
    r"|(?<=Bearer )[\w.+/=-]{12,}"
)
_IN_URL = r"(://[^\s/:@]*:)(?!\d+/)[^\s@${]+(?=@)"
_KEY_BLOCK = r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)"
_ASSIGNED = rf"((?:(?i:{_NAME})|[A-Z0-9]_KEY)[\"'\]]{{0,2}}[ \t]*[:=][ \t]*"
_IN_WORD = _ASSIGNED + r""")(?:"[^"$][^"]*"|'[^']+'|[^\s"'$][^\s,;&]*)"""
_AFTER_FLAG = rf"(--[\w-]*(?i:{_NAME}) +)[^\s$-]\S*"
# In a program, a bare word is a variable. So only a quoted text counts there.
_IN_CODE = _ASSIGNED + r"""["'])[^\s"'$<{\[][^\s"']{5,}(?=["'])"""
_IN_SETTINGS = _ASSIGNED + r"""["']?)[^\s"'$<{\[][^\s"']{5,}"""
_HINTS = (
    *("token", "secret", "pass", "credential", "authorization", "key", "bearer", "@"),
    *("hf_", "gho_", "ghp_", "ghs_", "ghu_", "_pat", "pat-", "sk-", "xox", "akia", "aiza"),
)
"""Whatever the patterns match has one of these in it."""


def _has_hint(text: str) -> bool:
    """Whether the patterns could match. Asking first spares a submission their compilation."""
    return any(map(text.lower().__contains__, _HINTS))


def _names_secret(name: str) -> bool:
    return _has_hint(name) and bool(re.fullmatch(_IS_NAME, name))


def _without(text: str, *patterns: str) -> str:
    """Hide the known shapes of secrets, and what follows the first group of each pattern."""
    text = re.sub(f"{_KNOWN}|{_KEY_BLOCK}", HIDDEN, text)
    for pattern in (_IN_URL, *patterns):
        text = re.sub(pattern, rf"\g<1>{HIDDEN}", text)
    return text


def in_file(text: str, name: str) -> str:
    """Return the text of the file called `name`, with its secrets hidden."""
    is_python = name.endswith((".py", ".pyi", ".pyx"))
    return _without(text, _IN_CODE) if is_python else _without(text, _IN_SETTINGS, _AFTER_FLAG)


def in_words(words: Iterable[str]) -> list[str]:
    """Return a command line with its secrets hidden, as in `--env TOKEN=x` or `--api-key x`."""
    shown, is_value = [], False
    for word in words:
        name, equals, _ = word.partition("=")
        is_named = " " not in name and _names_secret(name)
        if is_value and not word.startswith("--"):
            shown.append(HIDDEN)
        else:
            shown.append(f"{name}={HIDDEN}" if is_named and equals else in_value(word))
        is_value = is_named and not equals and word.startswith("-")
    return shown


def in_value(value: Any, name: str = "") -> Any:
    """Return plain data with its secrets hidden. A reference such as `env://NAME` is no secret."""
    if isinstance(value, dict):
        outer = name if _names_secret(name) else ""
        return {key: in_value(item, outer or str(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [in_value(item, name) for item in value]
    if not isinstance(value, str) or value.startswith(("env://", "file://")):
        return value
    if _names_secret(name):
        return HIDDEN
    return _without(value, _IN_WORD, _AFTER_FLAG) if _has_hint(value) else value
