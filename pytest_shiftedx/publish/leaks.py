"""Recognises access tokens, private keys, user-specific paths and loopback URLs in bytes.

Every pattern starts with a literal and is bounded, so that a scan is quick and linear.

The shapes of several tokens follow the rules of gitleaks and detect-secrets, which know many more.
"""

import re
import string
from collections.abc import Callable, Iterator
from dataclasses import dataclass

# No leak, with the text before it that decides whether it is one, is longer than this.
REACH = 4096
_SHORTEST_LEAK = 6
_IS_TEXT = bytes(32 <= byte < 127 for byte in range(256))

_ESCAPED = re.compile(rb"\\u00([2-7][0-9A-Fa-f])")
_PERCENT = re.compile(rb"%([2-9A-Fa-f][0-9A-Fa-f])")
_BACKSLASHES = re.compile(rb"\\\\+")
_PATH_BYTES = (string.ascii_letters + string.digits + "._~/+-").encode()


def _anywhere(before: bytes) -> bool:
    return True


def _starts_a_word(before: bytes) -> bool:
    return not before[-1:].isalnum() or before[-2:] in (b"\\n", b"\\r", b"\\t")


def _in_absolute_path(before: bytes) -> bool:
    """Tell an absolute path or a file URL from docs/home/index and https://example.org/home/news."""
    rest = before.rstrip(_PATH_BYTES)
    lead = before[len(rest) + rest.endswith(b"\\") :]
    if rest.endswith(b":") and lead.startswith(b"//"):
        return rest.endswith(b"file:")
    # A compiler flag or, in a binary file, a length may stand right before the path.
    return re.match(rb"(?:-[a-z]|[a-z0-9])?(?:/|$)", lead) is not None


@dataclass(frozen=True)
class _Shape:
    what: str
    pattern: re.Pattern[bytes]
    fits: Callable[[bytes], bool]
    """Given the text before a match."""


def _shapes(what: str, *patterns: str, fits: Callable[[bytes], bool] = _starts_a_word) -> list[_Shape]:
    return [_Shape(what, re.compile(pattern.encode()), fits) for pattern in patterns]


_ALNUM = "[A-Za-z0-9]"
_USER = r"(?:[\w\x80-\xff]|\\u)"
_CASED = [
    *_shapes("a Hugging Face token", rf"hf_(?:oauth_)?{_ALNUM}{{20}}", rf"api_org_{_ALNUM}{{20}}"),
    *_shapes("an API key", rf"sk-(?:(?:proj|svcacct|admin|ant|or)-[\w-]{{16}}|[\w-]{{0,24}}{_ALNUM}{{16}})"),
    *_shapes("an API key", rf"gsk_{_ALNUM}{{40}}", rf"xai-{_ALNUM}{{40}}", r"nvapi-[\w-]{40}"),
    *_shapes("a GitHub token", rf"gh[oprsu]_{_ALNUM}{{20}}", r"github_pat_\w{20}"),
    *_shapes("a GitLab token", r"gl(?:pat|oas|dt|rt|cbt|ptt|ft|imt|agent|soat)-[\w-]{20}"),
    *_shapes("an AWS access key", r"A[KS]IA[A-Z0-9]{16}(?![A-Za-z0-9])"),
    *_shapes("a Google API key", r"AIza[\w-]{35}"),
    *_shapes("a Slack token", r"xox[abeprs]-[\w-]{10}", r"hooks\.slack\.com/services/[\w/]{20}"),
    *_shapes("a package registry token", r"pypi-AgE[\w-]{40}", rf"npm_{_ALNUM}{{36}}"),
    *_shapes("a Stripe key", rf"k_(?<=[rs]k_)(?:live|test)_{_ALNUM}{{16}}", fits=_anywhere),
    *_shapes("a JSON Web Token", r"eyJ[\w-]{8,512}+\.eyJ[\w-]{8}"),
    *_shapes("a private key", r"BEGIN (?:[A-Z0-9]{1,12} ){0,3}PRIVATE KEY", r"PuTTY-User-Key-File-\d"),
    *_shapes("a private key", r"AGE-SECRET-KEY-1[A-Z0-9]{20}"),
    *_shapes("a user-specific path", rf"/Users/(?!Shared\b){_USER}", fits=_in_absolute_path),
]

# These are matched against lower case.
_LOOPBACK = r"(?:(?:[\w-]{1,63}\.)?localhost|127(?:\.\d{1,3}){1,3}|0\.0\.0\.0|\[[0:]{2,38}1?\])"
# Sixteen or more characters with a digit among them, which leaves out words and most placeholders.
_VALUE = r"""["'\\ ]{0,4}[:=]["'\\ ]{0,4}(?=[\w.+/-]{0,64}\d)[\w.+/-]{16}"""
_UNCASED = [
    *_shapes("a bearer token", r"bearer {1,4}(?!your[_-])(?=[a-z]{24}|[\w.~+/-]{0,64}[\d_-])[\w.~+/-]{16}"),
    *_shapes("a basic-auth header", r"""authorization["'\\ :=]{1,8}basic [a-z0-9+/]{8}"""),
    *_shapes(
        "a key or password",
        rf"api[_-]?key{_VALUE}",
        rf"_(?:token|(?:secret|access|master|holdout)_key){_VALUE}",
        rf"secret{_VALUE}",
        rf"password{_VALUE}",
        fits=_anywhere,
    ),
    *_shapes("a URL with a password", r"://[\w.~+-]{0,64}:[\w.~+!=-]{1,256}@[\w\[]", fits=_anywhere),
    *_shapes(
        "a user-specific path",
        rf"/(?:home/{_USER}|root/|run/user/\d|var/folders/\w|pytest-of-\w)",
        fits=_in_absolute_path,
    ),
    *_shapes(
        "a user-specific path",
        rf":(?<=[a-z]:)[\\/](?:users|documents and settings)[\\/](?!public\b){_USER}",
        fits=_anywhere,
    ),
    *_shapes("a loopback URL", rf"://(?:[^\s/@]{{1,128}}@)?{_LOOPBACK}(?![\w-]|\.\w)", fits=_anywhere),
    *_shapes("a loopback URL", r"localhost:\d\d", r"127\.0\.0\.1:\d\d"),
]


def find_leaks(data: bytes) -> set[tuple[int, str]]:
    """Return the line, from 0, and the kind of each leak."""
    # Without its zero bytes, UTF-16 and UTF-32 text of these shapes is ASCII.
    views = [_strings(data), _strings(data.replace(b"\0", b""))] if b"\0" in data else [data]
    return {leak for view in views for leak in _leaks_in(_unescaped(view))}


def _strings(data: bytes) -> bytes:
    """Keep a binary file's line breaks and its runs of text, so that model weights are scanned quickly."""
    mask = data.translate(_IS_TEXT) + b"\0"
    pieces, done = [], 0
    while (start := mask.find(b"\1" * _SHORTEST_LEAK, done)) >= 0:
        end = mask.find(b"\0", start)
        # The next byte may start a name that is not ASCII.
        pieces += [b"\n" * data.count(b"\n", done, start), data[start : end + 1], b"\0"]
        done = end + 1
    return b"".join(pieces)


def _unescaped(data: bytes) -> bytes:
    """Undo JSON and URL escapes, however often they were applied. Line breaks stay where they are."""
    data = _BACKSLASHES.sub(rb"\\", data).replace(b"\\/", b"/")
    for escape in (_ESCAPED, _PERCENT):
        data = escape.sub(lambda found: bytes.fromhex(found[1].decode()), data)
    return data


def _leaks_in(data: bytes) -> Iterator[tuple[int, str]]:
    lowered = data.lower()
    for shapes, text in ((_CASED, data), (_UNCASED, lowered)):
        for shape in shapes:
            line = counted = position = 0
            while found := shape.pattern.search(text, position):
                start = found.start()
                position = start + 1
                if shape.fits(lowered[max(start - 256, 0) : start]):
                    line, counted = line + text.count(b"\n", counted, start), start
                    yield line, shape.what
                    # One of a kind is enough for a line.
                    position = text.find(b"\n", start) + 1 or len(text)
