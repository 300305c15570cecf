"""Reading shell commands without running them."""

from __future__ import annotations

import ast
import operator
import os
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=(.*)", re.DOTALL | re.ASCII)
DECLARATIONS = ("export", "declare", "typeset", "readonly", "local")
_OPERATOR = re.compile(r"[0-9]*[<>]+[&|-]?|&>>?|&&|\|[|&]?|;;?|[&()\n]")
_BLANK = re.compile(r"(?:[^\S\n]|\\\n)*(?:#.*)?")
_OPENS_BLOCK = ("if", "while", "until", "for", "case", "select", "function", "{")
_KEYWORDS = ("if", "while", "until", "then", "elif", "else", "fi", "do", "done", "esac", *"{}!")
_CLOSERS = {"$(": ")", "${": "}", '"': '"', "`": "`", "'": "'", "(": ")"}
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?[-=](.*))?\}", re.DOTALL)
_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
}
_LONGEST_VALUE = 10**4


def _piece_end(text: str, start: int) -> int:
    """Return where the character, quotation or expansion at `start` ends."""
    awaited: list[str] = []
    at = start
    while at < len(text):
        inside, pair = awaited[-1] if awaited else "", text[at : at + 2]
        opener = pair if pair in _CLOSERS else pair[0]
        if pair[0] == inside:
            awaited.pop()
        elif inside == "'":
            pass
        elif pair[0] == "\\":
            at += 1
        elif opener in _CLOSERS and not (inside == '"' and opener in "'("):
            awaited.append(_CLOSERS[opener])
            at += len(opener) - 1
        at += 1
        if not awaited:
            break
    return min(at, len(text))


def _word_end(text: str, start: int) -> int:
    at = start
    while at < len(text):
        is_array = text[at] == "(" and at > start and text[at - 1] == "="
        if (text[at].isspace() or text[at] in ";&|()<>") and not is_array:
            break
        at = _piece_end(text, at)
    return at


def _tokens(text: str) -> Iterator[str]:
    """Yield the words and operators as they are written, without redirections or comments."""
    at, redirection, document_ends = 0, "", list[str]()
    while (blank := _BLANK.match(text, at)) and (at := blank.end()) < len(text):
        found = _OPERATOR.match(text, at)
        end = found.end() if found else _word_end(text, at)
        token, at = text[at:end], end
        if found and re.search("[<>]", token):
            redirection = token
        elif redirection and not found:
            document_ends += [re.sub(r"""['"\\]""", "", token)] * (redirection in ("<<", "<<-"))
            redirection = ""
        else:
            yield token
        while token == "\n" and document_ends:
            last = re.compile(rf"^\t*{re.escape(document_ends.pop(0))}$", re.MULTILINE)
            at = line.end() if (line := last.search(text, at)) else len(text)


def simple_commands(text: str) -> list[list[str]]:
    """Return the words of each simple command in the text, as they are written."""
    commands: list[list[str]] = [[]]
    for token in _tokens(text):
        if _OPERATOR.fullmatch(token):
            commands.append([])
        elif commands[-1] or token not in _KEYWORDS:
            commands[-1].append(token)
    return [words for words in commands if words]


def function_name(command: str) -> str | None:
    """Return the name of the function that a command defines, or None."""
    found = re.match(r"function\s+([\w-]+)|([\w-]+)\s*\(\s*\)", command)
    return (found[1] or found[2]) if found else None


def is_block(command: str) -> bool:
    """Whether the command is a condition, a loop or a function, whose parts may not all run."""
    tokens = list(_tokens(command))
    starts = [now for last, now in zip([";", *tokens], tokens, strict=False) if last in "&&||;\n"]
    return any(token in _OPENS_BLOCK for token in starts) or bool(function_name(command))


def assigned(words: list[str]) -> dict[str, str]:
    """Return the values, as they are written, that a simple command gives to variables for good."""
    found = [ASSIGNMENT.fullmatch(word) for word in words]
    lasts = words[0] in DECLARATIONS or all(found)
    return {one[1]: one[2] for one in found if one and lasts}


def written(value: str) -> str:
    """Return a word for a value from `Variables`, whose expansions are left to the shell."""
    return f'"{value}"' if re.search("[$`]", value) else shlex.quote(value)


class Variables:
    """The values that are known before a script runs. Other expansions stay as they are written."""

    def __init__(self, known: dict[str, str]) -> None:
        self.known, self.uncertain = dict(known), set[str]()

    def learn(self, words: list[str], *, certain: bool = True) -> None:
        """Take note of the assignments in a simple command."""
        for name, text in assigned(words).items():
            value = self.value(text)
            if any(word.startswith(f"{name}+=") for word in words):
                value = self.known.get(name, f"${name}") + value
            if certain and not text.startswith("(") and len(value) < _LONGEST_VALUE:
                self.known[name] = value
            else:
                self.known.pop(name, None)
                self.uncertain.add(name)

    def words(self, word: str) -> list[str]:
        """Return the words that the shell makes of one that is written."""
        if "$" not in word or re.search("""['"]""", word) or ASSIGNMENT.fullmatch(word):
            return [self.value(word)]
        return [Variables({}).value(part) for part in _tokens(self.value(word)) if part != "\n"]

    def value(self, word: str, quoted: bool = False) -> str:
        """Return a word without its quotes, and with the known variables filled in."""
        value, at = ("$HOME", 1) if word.startswith("~/") and not quoted else ("", 0)
        while at < len(word):
            bare = re.compile(r"\$\w+").match(word, at)
            end = at + 1 if quoted and word[at] in "'(" else _piece_end(word, at)
            piece, at = word[at : bare.end() if bare else end], bare.end() if bare else end
            if piece[0] == "\\":
                value += piece[1:].strip("\n")
            elif piece[0] in "'\"" and len(piece) > 1:
                value += piece[1:-1] if piece[0] == "'" else self.value(piece[1:-1], quoted=True)
            else:
                value += self._expansion(piece)
        return value

    def _expansion(self, piece: str) -> str:
        if found := _VARIABLE.fullmatch(piece):
            name, default = found[1] or found[2], found[3]
            is_unset = not (name in os.environ or name in self.uncertain or "SLURM" in name)
            return self.known.get(name, default if default and is_unset else piece)
        if piece.startswith("$(("):
            with suppress(SyntaxError, ValueError, KeyError, ArithmeticError, RecursionError):
                formula = re.sub(r"[${}]", "", piece[1:])
                return str(self._number(ast.parse(formula, mode="eval").body))
        return piece

    def _number(self, node: ast.expr) -> int:
        if isinstance(node, ast.BinOp):
            return _ARITHMETIC[type(node.op)](self._number(node.left), self._number(node.right))
        return int(self.known[node.id] if isinstance(node, ast.Name) else ast.unparse(node))
