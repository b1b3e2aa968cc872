"""Keeps the secrets that were typed into a server's command out of all that is stored or shown.

Each moves into an environment variable, which the command then names. Servers and workers inherit it.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from itertools import count, takewhile
from typing import Annotated

from pydantic import AfterValidator

from pytest_shiftedx.errors import InputError

REDACTED = "[redacted]"
# A shorter key is a placeholder such as "none", which a right answer may well contain.
SHORTEST_SECRET = 8
PREFIX = "SHIFTEDX_SECRET_"
# Not every name that ends in "token": --eos-token is no secret.
_NAME = re.compile(
    r"(?i:[\w-]*(?:api[-_]?keys?|(?:hf|hub|auth|access|api|bearer)[-_]?token|secret(?:[-_]key)?|password))"
    r"|--token|--key|-hft|Bearer|(?:[A-Z0-9_]*_)?(?:KEY|TOKEN)"
)
_EXPANSION = re.compile(r"\$[{(A-Za-z_]|`|\$\Z")


def typed_secrets() -> list[str]:
    """llama-server takes several keys with commas between them, and may print each alone."""
    values = (value for name, value in os.environ.items() if name.startswith(PREFIX))
    return [each for value in values for each in {value, *value.split(",")} if each]


def pattern_of(secrets: Iterable[str]) -> str:
    """Return a pattern that finds the secrets in a message. A short one must be a whole word."""
    return "|".join(
        re.escape(each) if len(each) >= SHORTEST_SECRET else rf"(?<!\w){re.escape(each)}(?!\w)"
        for each in sorted(secrets, key=len, reverse=True)
    )


def by_quoting(command: str, change: Callable[[str], str]) -> str:
    """Change each stretch of a shell command that is in single quotes, in double quotes or in neither."""
    return re.sub(r"""'[^']*'|"(?:\\.|[^"\\])*"|(?:\\.|[^'"])+""", lambda piece: change(piece[0]), command)


def without_secrets(command: str) -> str:
    """Return a shell command that does the same, and that stops if a secret's variable is not set."""
    for name, secret in dict.fromkeys(_secrets_in(command)):
        command = _moved(command, name, secret)
    if any(_secrets_in(command)):
        raise InputError("a key in the server's command holds quotes or escapes; pass it in a variable")
    return command


# Records that an earlier release stored may hold a key.
Command = Annotated[str, AfterValidator(without_secrets)]


def _moved(command: str, name: str, secret: str) -> str:
    stem = PREFIX + name.strip("-").replace("-", "_").upper()
    names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
    variable = next(each for each in names if os.environ.setdefault(each, secret) == secret)
    gap, whole = f"${{{variable}:?}}", rf"""(?<![^\s'"=]){re.escape(secret)}(?![^\s'";&|)<>])"""
    spelt = {"'": f"'\"{gap}\"'", '"': gap}
    return by_quoting(command, lambda piece: re.sub(whole, spelt.get(piece[0], f'"{gap}"'), piece))


def _secrets_in(command: str) -> Iterator[tuple[str, str]]:
    """Yield each secret with the name of its flag or variable. A word may be a command in its turn."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        words = list(lexer)
    except ValueError:
        words = [word.strip("'\"") for word in command.split()]
    for place, word in enumerate(words):
        name, equals, value = word.partition("=")
        if place and words[place - 1] in ("--serve", "--server-args", "-c"):
            yield from _secrets_in(word)
        elif _NAME.fullmatch(name) and (equals or name.startswith("-") or name == "Bearer"):
            first, *later = [value] if equals else words[place + 1 :] or [""]
            # vLLM takes several keys in a row. A model's name may follow as well, but looks different.
            alike = takewhile(re.compile(re.escape(first[:3])).match, later)
            if first.strip(";&|<>()") and (equals or not first.startswith("--")):
                yield from ((name, each) for each in (first, *alike) if not _EXPANSION.search(each))
        elif len(inner := value if equals and " " not in name else word) < len(command):
            yield from _secrets_in(inner) if re.search(r"[\s=]", inner) else ()
