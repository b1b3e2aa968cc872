"""Finds the text that each token adds to a reply, where a token may hold only part of a character."""

import re
from collections.abc import Iterator, Sequence

_ESCAPE = re.compile(rb"\\x([89a-f][0-9a-f])")
LOST = "\ufffd"


def spell_bytes(names: Sequence[str]) -> Iterator[str]:
    """Spell tokens whose names give parts of characters as escapes."""
    pending = b""
    for name in names:
        pending += _ESCAPE.sub(lambda found: bytes.fromhex(found[1].decode()), name.encode())
        text = pending.decode(errors="replace")
        if text.endswith(LOST):
            yield ""
        else:
            pending = b""
            yield text


def spell_from(names: Sequence[str], text: str) -> Iterator[str]:
    """Spell tokens whose names have lost such parts, from the reply. Stop where the two disagree."""
    cursor, pending = 0, ""
    for name, following in zip(names, [*names[1:], ""], strict=False):
        pending += name
        if LOST in name and LOST in following:
            yield ""
            continue
        pattern = r"[^\x00-\x7f]+?".join(map(re.escape, re.split(f"{LOST}+", pending)))
        if LOST in name:
            pattern += f"(?={re.escape(following)})" if following else r"\Z"
        if not (found := re.compile(pattern).match(text, cursor)):
            return
        cursor, pending = found.end(), ""
        yield found[0]
