"""Brings token probabilities into one form, so that different runtimes can be compared."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from pytest_shiftedx.endpoint.values import counts, label, number, objects
from pytest_shiftedx.records.row import Response, TokenLogprobs

# Byte-level BPE writes each byte that is not printable as a character from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + place): byte for place, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}


def piece_text(piece: str) -> str:
    """Return the text of a raw vocabulary piece, such as `Ġcapital` or `▁capital`."""
    if all(character in _BYTE_OF for character in piece):
        return _decoded(bytes(_BYTE_OF[character] for character in piece))
    return piece.replace("▁", " ")


def _decoded(data: bytes) -> str:
    # Tokens that hold part of a character stay distinct.
    return data.decode(errors="backslashreplace")


def read_logprobs(
    entries: list[dict[str, Any]], text_of: Callable[[str], str] = str
) -> list[TokenLogprobs] | None:
    """Return None unless every generated token is named and has a probability."""
    tokens = []
    for entry in entries:
        if (chosen := read_entry(entry, text_of)) is None:
            return None
        top = summed(
            filter(None, (read_entry(rival, text_of) for rival in objects(entry.get("top_logprobs"))))
        )
        tokens.append(TokenLogprobs(token=chosen[0], logprob=chosen[1], top=top))
    return tokens or None


def read_entry(entry: dict[str, Any], text_of: Callable[[str], str] = str) -> tuple[str, float] | None:
    logprob = number(entry.get("logprob"), -1e300, 1e-3)
    if logprob is None or not isinstance(entry.get("token"), str):
        return None
    data = counts(entry.get("bytes"))
    token = _decoded(bytes(data)) if data and max(data) < 256 else text_of(label(entry["token"]) or "")
    return token, min(logprob, 0.0)


def summed(listed: Iterable[tuple[str, float]]) -> dict[str, float]:
    """Return the logprob of each name, where several tokens may share one."""
    top: dict[str, float] = {}
    for name, logprob in listed:
        top[name] = _either(top[name], logprob) if name in top else logprob
    return top


def _either(one: float, other: float) -> float:
    """The log probability of either of two tokens that have the same text."""
    return min(max(one, other) + math.log1p(math.exp(-abs(one - other))), 0.0)


def placed_tokens(response: Response) -> tuple[list[TokenLogprobs], bool]:
    """Return the tokens whose place in the reply is certain, and whether that is all of them.

    llama.cpp lists no drafted token. Repeated words hide where such a gap lies, so only the first is certain.
    """
    tokens, text = response.logprobs or [], (response.reasoning or "") + (response.content or "")
    spelt = "".join(each.token for each in tokens)
    if "\\x" in spelt:  # parts of characters are written as escapes
        text = text.encode("ascii", "ignore").decode()
    # The tokens may hold more than the text does, such as think tags.
    remaining = iter(spelt)
    if all(character in remaining for character in text.replace("\ufffd", "")):
        return tokens, True
    return [each for each in tokens[:1] if text.startswith(each.token)], False
