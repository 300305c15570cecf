"""Telling which of a project's untracked files look like secrets."""

from __future__ import annotations

import re
from contextlib import suppress

_CERTAIN = re.compile(
    r"\.env(\..*)?|.*\.(env|pem|key|p12|pfx|ppk|keytab|kdbx)|id_(rsa|dsa|ecdsa|ed25519)(_.*)?"
    r"|\.(envrc|netrc|pypirc|npmrc|pgpass|git-credentials|ssh|aws|gnupg|kube)|kaggle\.json",
    re.IGNORECASE,
)
_SUGGESTIVE = re.compile(
    r"(^|[._ -])(secrets?|credentials?|creds|tokens?|passw(or)?ds?|(api)?keys?|auth"
    r"|service.?account)([._ -]|$)",
    re.IGNORECASE,
)
_CONTENT = re.compile(
    rb"PRIVATE KEY-----|\b(hf_|ghp_|gho_|github_pat_|glpat-|sk-|xox[bp]-|AKIA|AIza)[\w-]{16}"
    rb"|://[^\s/:@]+:[^\s/@${]+@"
    rb"|(?i:token|secret|passw(or)?d|(api|access|secret|private|wandb).?key)[\"']?[ \t]*[:=][ \t]*"
    rb"[\"']?[\w+/][\w+/=.!@#%-]{5,}(?![\w(\[.])"
)


def is_secret(name: str) -> bool:
    """Whether files or folders of this name hold secrets nearly always."""
    return bool(_CERTAIN.fullmatch(name))


def may_be_secret(name: str) -> bool:
    return is_secret(name) or bool(_SUGGESTIVE.search(name))


def holds_secret(path: str) -> bool:
    """Whether a small file's text has a key, a token or a password in it."""
    with suppress(OSError), open(path, "rb") as file:
        return bool(_CONTENT.search(file.read(1 << 17)))
    return False
