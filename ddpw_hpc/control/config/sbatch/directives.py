"""Reading `#SBATCH` lines as sbatch does."""

from __future__ import annotations

from collections.abc import Iterator

from ....spec.errors import PlatformError
from ....targets.slurm import option_names

Options = dict[str, "str | bool"]
"""The values of sbatch options by long name. A flag without a value has True."""
_MAGIC = "#SBATCH"


def words(text: str) -> list[str]:
    """Split the text of a directive into words, as sbatch does.

    Quotes group words, a backslash escapes even inside quotes, and an unquoted # starts a comment.
    """
    found: list[str] = []
    word: str | None = None
    quote, characters = "", iter(text)
    for character in characters:
        if character == "\\":
            word = (word or "") + next(characters, "")
        elif character in "'\"" and quote in ("", character):
            word, quote = word or "", "" if quote else character
        elif quote or not (character.isspace() or character == "#"):
            word = (word or "") + character
        elif character == "#":
            break
        elif word is not None:
            found.append(word)
            word = None
    if quote:
        raise PlatformError(f"a {quote} is not closed.")
    return found if word is None else [*found, word]


def read(text: str) -> tuple[Options, str, list[str]]:
    """Return a script's options, the commands after them, and notes on what sbatch would ignore."""
    lines, notes = text.split("\n"), []
    arguments: list[tuple[int, str]] = []
    first_command = len(lines)
    for index, line in enumerate(lines):
        if line.startswith(_MAGIC) and index < first_command:
            try:
                arguments += [(index + 1, word) for word in words(line.removeprefix(_MAGIC))]
            except PlatformError as error:
                raise PlatformError(f"line {index + 1}: {error}") from None
        elif line.lstrip().startswith(_MAGIC):
            why = "it comes after the first command" if index > first_command else "it is indented"
            notes.append(
                f"line {index + 1} is ignored, as sbatch ignores it, because {why}: {line.strip()}"
            )
        elif line.strip() and not line.lstrip().startswith("#"):
            first_command = min(first_command, index)
    options: Options = {}
    for name, value in _options(arguments):
        options.pop(name, None)  # The last wins, also among options that exclude one another.
        options[name] = value
    if not options:
        notes.append("there are no #SBATCH directives.")
    return options, "\n".join(lines[first_command:]), notes


def _options(arguments: list[tuple[int, str]]) -> Iterator[tuple[str, str | bool]]:
    pending = arguments[::-1]
    while pending:
        line, word = pending.pop()
        if word.startswith("--") and len(word) > 2:
            spelt, equals, value = word[2:].partition("=")
            name, attached = option_names.full_name(spelt), value if equals else None
        elif word[:1] == "-" and word[1:2] in option_names.SHORT:
            name, attached = option_names.SHORT[word[1]], word[2:] or None
            if attached and name in option_names.BARE and name != "no-kill":  # As in `-Hs`.
                pending.append((line, f"-{attached}"))
                attached = None
        elif word.lower() in ("hetjob", "packjob", ":"):
            raise PlatformError(f"line {line}: heterogeneous jobs cannot be imported.")
        else:
            raise PlatformError(f"line {line}: sbatch would refuse {word!r}, which is no option.")
        # We cannot know whether a site's own option takes a value, so judge by the next word.
        follows = bool(pending) and pending[-1][0] == line and not pending[-1][1].startswith("-")
        if (
            attached is not None
            or name in option_names.BARE
            or not (follows or option_names.is_known(name))
        ):
            yield name, True if attached is None else attached
        elif not pending or pending[-1][1].startswith("--"):
            raise PlatformError(f"line {line}: {word} needs a value.")
        else:
            yield name, pending.pop()[1]
