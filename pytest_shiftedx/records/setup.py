"""What a deployment makes of a request beside its weights, and what a study concludes from two of them."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from pytest_shiftedx.records.base import Record

Suspect = Literal[
    "end-token", "prompt", "tokenizer", "rope", "header", "kv-cache", "drafting", "quant", "runtime",
    "arguments", "sampler", "template", "window", "weights", "prefix-cache", "load",
]  # fmt: skip
# The entries of a GGUF header that change a reply, whatever the quant.
_TELLING = re.compile(
    r"\.rope\.|\.(context_length|attention\.(sliding_window|scale|\w*epsilon)|\w+_scale|\w+_softcapping|expert_used_count)$"
    r"|^tokenizer\.ggml\.((eos|eot|eom|bos)_token_id|add_\w+|pre|model)$"
)
MOST_ENTRIES, LONGEST_TEXT = 200, 100_000


class Setup(Record):
    """What is null or empty was not told."""

    prompt: str | None = Field(default=None, max_length=LONGEST_TEXT)
    """One fixed conversation with a tool call, as the chat template writes it."""
    token_ids: list[int] | None = Field(default=None, max_length=LONGEST_TEXT)
    """Of one fixed text."""
    template: str | None = Field(default=None, max_length=LONGEST_TEXT)
    header: dict[str, str] = Field(default={}, max_length=MOST_ENTRIES)
    """The end tokens, the rope settings, the trained window and the like."""
    sampler: dict[str, str] = Field(default={}, max_length=MOST_ENTRIES)
    """The server's defaults."""


def as_texts(entries: Mapping[str, Any]) -> dict[str, str]:
    """Write numbers to six digits, since some servers give as doubles what others give as floats."""
    plain = {key[:80]: value for key, value in entries.items() if isinstance(value, str | int | float)}
    texts = {
        key: f"{value:.6g}" if isinstance(value, float) else str(value)[:80] for key, value in plain.items()
    }
    return dict(list(texts.items())[:MOST_ENTRIES])


def telling_entries(header: Mapping[str, Any]) -> dict[str, str]:
    numbers = {
        key: int(value) if isinstance(value, float) and value.is_integer() else value
        for key, value in header.items()
    }
    return as_texts({key: value for key, value in numbers.items() if _TELLING.search(key)})


class Difference(Record):
    suspect: Suspect
    text: str
    """What differs, from the baseline's to the candidate's."""
    diff: list[str] = []
    """Of a text: the baseline's lines start with -, and the candidate's with +."""


class Cause(Record):
    """Why a candidate was rejected."""

    seen: str
    """What went wrong in its replies."""
    differences: list[Difference] = []
    """What was seen to differ between the two deployments, and could matter. The likeliest is first."""
    guess: str | None = None
    """What is likely to blame. It follows from the two above, and was not tested."""
