"""Tells the answer that a reply marks as its own from the working that leads to it."""

import re

DOUBT = re.compile(
    r"\b(?:or|either|alternat\w++|another|also|otherwise|maybe|perhaps|possibl[ey]|may|might|could|if|guess"
    r"|candidates?|options?|unsure|not sure)\b",
    re.IGNORECASE,
)
_LABEL = re.compile(
    r"^[#>*_ ]{0,8}+(?:final )?answer[*_ ]{0,4}+:"
    r"""|\{\s{0,16}+["']?answer["'}\s]{0,4}+:"""  # the declared form, in faulty JSON or in LaTeX
    r"|\\boxed\b"
    r"""|\b(?:the|my) (?:final )?answer is(?=[\s:*`$\\(\["']{1,8}+(?-i:[-0-9A-Z]))""",
    re.IGNORECASE | re.MULTILINE,
)
_SENTENCE_END = re.compile(r"[.!?]\s|\n")
_SENTENCE_LENGTH = 200


def leads_in_with_doubt(before: str) -> bool:
    """Whether the last words of `before` offer what follows as only one possibility."""
    before = before[-_SENTENCE_LENGTH:]
    ends_with_or = re.search(r"\b(?:or|alternatively)\W*+\Z", before, re.IGNORECASE)
    return bool(ends_with_or or DOUBT.search(_SENTENCE_END.split(before)[-1]))


def conclusion(text: str) -> str:
    """Return all that follows the first label such as `Answer:`, so that a second answer still counts."""
    label = _LABEL.search(text)
    return text[label.end() :] if label and not leads_in_with_doubt(text[: label.start()]) else text
