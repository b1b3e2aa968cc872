"""Reads what a reply does: its calls, or its label, number or JSON. Two replies can then be compared.

Free text is what the model has composed: words that the prompt does not hold, and that are no code. Any
other text may take its place.
"""

import json
import re
from contextlib import suppress
from typing import Any

from pytest_shiftedx.endpoint.messages import Prompt, Reply
from pytest_shiftedx.grading.final_answer import SENTENCE_END, marks_in
from pytest_shiftedx.records.custom_cases import is_small_talk, number_in
from pytest_shiftedx.records.traffic import ANY_TEXT

Action = dict[str, Any]
PROSE: Action = {"text": "prose"}
SMALL_TALK: Action = {"text": "small talk"}
SILENCE: Action = {"text": "none"}

FEWEST_FREE_WORDS, MOST_LABEL_WORDS, LONGEST_LABEL = 4, 3, 60
# No two models write so long a text alike, even if it is code.
LONGEST_EXACT = 200
MAX_NESTING = 32
_CODE = re.compile(
    r"[=|*<>{}`\\]|&&|\w_\w|(?:^| )(?:--?\w|[.~]?/\w)|^(?:SELECT|INSERT|UPDATE|DELETE|DROP|WITH) "
)
_EXACT_NAME = re.compile(r"(?i)(?:command|cmd|sql|code|script|expression|pattern|path|address|date|time)s?$")
# A word in a script that has spaces, or two characters of one that has none.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]{2}|[^\s\u0e00-\u0e7f\u3040-\u9fff]+")


def action_of(reply: Reply, prompt: Prompt) -> Action:
    said = "\n".join(_texts([prompt.messages, prompt.tools]))
    if reply.tool_calls:
        calls = [[call.name, _value(_parsed(call.arguments or "{}"), said)] for call in reply.tool_calls]
        return {"calls": calls}
    if not (text := reply.content.strip()):
        return SILENCE
    if isinstance(parsed := _parsed(re.sub(r"\A```\w*+|```\Z", "", text)), dict | list):
        # A model's own confidence moves with the smallest change in it.
        value = _value(
            {key: parsed[key] for key in parsed if key != "confidence"}
            if isinstance(parsed, dict)
            else parsed,
            said,
        )
        return {"answer": value} if set(map(str, _leaves(value))) != {ANY_TEXT} else PROSE
    marked = [SENTENCE_END.split(mark.text.strip())[0] for mark in marks_in(text)]
    label = " ".join((marked[-1] if marked else text).strip("*_`\"'.\u3002 \n").casefold().split())
    if (number := number_in(label)) is not None:
        return {"answer": str(number.normalize())}
    is_label = 0 < len(label) <= LONGEST_LABEL and len(_WORD.findall(label)) <= MOST_LABEL_WORDS
    system = " ".join(_texts([each for each in prompt.messages if each["role"] == "system"]))
    if is_label and is_small_talk(label) and not re.search(rf"(?i)(?<!\w){re.escape(label)}(?!\w)", system):
        return SMALL_TALK
    return {"answer": label} if is_label else PROSE


def does_the_same(wanted: Action, got: Action) -> bool:
    """The order of calls does not matter."""
    if "calls" not in wanted or "calls" not in got:
        return fits(wanted, got)
    spare = list(got["calls"])
    for call in sorted(wanted["calls"], key=lambda call: str(call).count(ANY_TEXT)):
        if (twin := next((each for each in spare if fits(call, each)), None)) is None:
            return False
        spare.remove(twin)
    return not spare


def fits(wanted: Any, got: Any) -> bool:
    """Compare by JSON type: true is not 1 and "3" is not 3, but 3.0 is. `ANY_TEXT` takes any text."""
    if isinstance(wanted, dict) and isinstance(got, dict):
        return wanted.keys() == got.keys() and all(fits(wanted[key], got[key]) for key in wanted)
    if isinstance(wanted, list) and isinstance(got, list):
        return len(wanted) == len(got) and all(map(fits, wanted, got))
    if wanted == ANY_TEXT:
        return isinstance(got, str) and bool(got.strip())
    return isinstance(wanted, bool) == isinstance(got, bool) and bool(wanted == got)


def _parsed(text: str) -> Any:
    """Text that is no JSON, or none that a row can hold, stays as it is."""
    with suppress(ValueError, RecursionError):
        json.dumps(value := json.loads(text), allow_nan=False, ensure_ascii=False).encode()
        return value
    return text


def _value(value: Any, said: str, depth: int = 0, name: str = "") -> Any:
    """Return it with its free text left open. A null is an argument that was left out."""
    if isinstance(value, dict | list) and depth > MAX_NESTING:
        return json.dumps(value)
    if isinstance(value, dict):
        return {key: _value(each, said, depth + 1, key) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_value(each, said, depth + 1, name) for each in value]
    return ANY_TEXT if isinstance(value, str) and _is_free(value.strip(), name, said) else value


def _is_free(text: str, name: str, said: str) -> bool:
    words = [each for each in _WORD.findall(text) if not re.search(r"\d|^\W+$", each)]
    is_words = len(words) >= FEWEST_FREE_WORDS and not (_CODE.search(text) or _EXACT_NAME.search(name))
    return (is_words or len(text) > LONGEST_EXACT) and text not in said


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, dict | list):
        return [
            leaf for each in (value.values() if isinstance(value, dict) else value) for leaf in _leaves(each)
        ]
    return [value]


def _texts(value: Any) -> list[str]:
    return [leaf for leaf in _leaves(value) if isinstance(leaf, str)]
