"""The forms that a secret takes when Python, JSON, a shell or a URL escapes it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

Escape = Callable[[str], Iterator[str]]

SHORTEST_PART = 8
"""A part of a secret counts only from this length on, because shorter texts turn up by chance."""

_IN_DOLLAR_QUOTES = dict(zip("\a\b\x1b\f\n\r\t\v\\'", "abEfnrtv\\'", strict=True))
# What the common URL libraries leave as it is, besides letters, digits and `-._`.
_KEPT_IN_URLS = ("~", "~/", "~!*'()", "*", "~!#$%&'()*+,/:;=?@[]")


def _utf8(text: str) -> bytes:
    """Return the text's bytes, with any that were not UTF-8 in the environment put back."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeError:
        return text.encode(errors="surrogatepass")


def _in_python(text: str) -> Iterator[str]:
    """Yield the text as it looks inside the repr of a string or of bytes."""
    # The added quote makes repr() choose single quotes, as it does if any text nearby has one.
    for shown in (repr(text + '"')[1:-2], ascii(text + '"')[1:-2], repr(_utf8(text) + b'"')[2:-2]):
        yield from (shown, shown.replace("\\'", "'"))


def _in_json(text: str) -> Iterator[str]:
    yield from (json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1])


def _in_dollar_quotes(character: str, *, ascii_only: bool) -> str:
    if character in _IN_DOLLAR_QUOTES:
        return f"\\{_IN_DOLLAR_QUOTES[character]}"
    if character.isprintable() and (character.isascii() or not ascii_only):
        return character
    return "".join(f"\\{byte:03o}" for byte in _utf8(character))


def _in_shell(text: str) -> Iterator[str]:
    """Yield the text as `set -x`, shlex, `export -p` and `printf %q` quote it."""
    yield from (text.replace("'", "'\\''"), text.replace("'", "'\"'\"'"))
    yield re.sub(r'[\\"$`]', r"\\\g<0>", text)
    yield re.sub(r"""[][ \\'"$`|&;()<>!{}*?^,]|^[#~]|(?<=[=:])~""", r"\\\g<0>", text)
    for ascii_only in (False, True):  # Which of the two bash prints depends on the locale.
        yield "".join(_in_dollar_quotes(each, ascii_only=ascii_only) for each in text)


def _in_urls(text: str) -> Iterator[str]:
    for kept in _KEPT_IN_URLS:
        quoted = re.sub(
            rf"[^-.\w{re.escape(kept)}]+",
            lambda found: "%" + _utf8(found[0]).hex("%").upper(),
            text,
            flags=re.ASCII,
        )
        yield from (quoted, quoted.replace("%20", "+"))


def _in_other_output(text: str) -> Iterator[str]:
    """Yield the text as an ASCII terminal shows it, and as JSON from PHP and from Go has it."""
    yield text.encode("ascii", "backslashreplace").decode()
    yield json.dumps(text)[1:-1].replace("/", "\\/")
    as_json = json.dumps(text, ensure_ascii=False)[1:-1]
    yield re.sub("[<>&]", lambda found: f"\\u{ord(found[0]):04x}", as_json)


_ANYWHERE = (_in_python, _in_json, _in_shell, _in_urls, _in_other_output)
# Escapes nest: a traceback may show the repr of an error that quotes a command with JSON in it.
_LAYERS = (_ANYWHERE, _ANYWHERE, (_in_python, _in_json))
# A longer text, such as a key file, gets one layer fewer. All three would take seconds to prepare.
_LONG = 256


def _escaped(text: str, layers: Iterable[Iterable[Escape]]) -> set[bytes]:
    """Return the bytes of the text itself, and of what these layers of escapes make of it."""
    texts = {text, _utf8(text).decode(errors="surrogateescape")}
    for layer in layers if re.search(r"[^-.\w]", text, re.ASCII) else ():  # Most tokens are plain.
        texts |= {form for each in texts for escape in layer for form in escape(each)}
    forms = set(map(_utf8, texts))
    for each in texts:
        forms |= {each.encode(errors=errors) for errors in ("replace", "surrogatepass")}
        with suppress(UnicodeError):
            forms.add(os.fsencode(each))
    return forms


def as_stored(text: str) -> set[bytes]:
    """Return the forms that a text can have in a pickle or a record, also as JSON inside those."""
    return _escaped(text, [[_in_json]] * 2)


def forms_of(secret: str) -> set[bytes]:
    """Return all that is masked for a secret.

    That includes each of its lines, and its words as an unquoted `echo $SECRET` joins them.
    """
    parts = {*secret.splitlines(), " ".join(secret.split())}
    texts = {secret, *(part for part in parts if len(part) >= SHORTEST_PART)}
    return {
        form
        for text in texts
        for form in _escaped(text, _LAYERS if len(text) <= _LONG else _LAYERS[1:])
    }
