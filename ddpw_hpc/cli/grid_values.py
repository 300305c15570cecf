"""Splitting the values of a `--grid` at the commas that are neither in brackets nor in quotes."""

import csv
import re

_CLOSERS = {"[": "]", "(": ")", "{": "}"}
_QUOTED = re.compile(r"""\s*("(?:[^"]|"")*"?|'[^']*,[^']*'(?=\s*(,|$)))""")
_IN_BRACKETS = re.compile(r""""[^"]*"|'[^']*'|[][(){}]""")


def split(listed: str) -> list[str]:
    """Return the values, without the quotes around them. A bracket that never closes is text."""
    text, values, start = listed.replace("\n", " "), [], 0
    while start <= len(text):
        quoted = _QUOTED.match(text, start)
        end = quoted.end() if quoted else start
        while end < len(text) and text[end] != ",":
            end = _past_brackets(text, end) if text[end] in _CLOSERS else end + 1
        value = text[start:end].strip()
        if quoted:
            value = next(csv.reader([value]))[0] if value[0] == '"' else value[1:-1]
        values.append(value.strip())
        start = end + 1
    return values


def _past_brackets(text: str, opening: int) -> int:
    """Return the position after the bracket that closes this one, or else after this one."""
    awaited = []
    for match in _IN_BRACKETS.finditer(text, opening):
        if match[0] in _CLOSERS:
            awaited.append(_CLOSERS[match[0]])
        elif len(match[0]) == 1 and match[0] != awaited.pop():
            break
        if not awaited:
            return match.end()
    return opening + 1
