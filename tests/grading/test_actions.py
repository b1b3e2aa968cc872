"""Whether a reply does what the baseline's does."""

import json

import pytest

from pytest_shiftedx import Prompt, Reply
from pytest_shiftedx.grading.actions import PROSE, action_of, does_the_same
from pytest_shiftedx.lanes.tools.grading import Calls
from pytest_shiftedx.records.row import ToolCall

PROMPT = Prompt.of("Be brief.", 'Send the words "meet me at the old mill" to Ann.')


def reply(said):
    if isinstance(said, str):
        return Reply(content=said)
    calls = said if isinstance(said, list) else [said]
    return Reply(tool_calls=[ToolCall(name="send", arguments=json.dumps(each)) for each in calls])


@pytest.mark.parametrize(
    ("baseline", "candidate", "is_same"),
    [
        ({"to": "Ann", "n": 3}, {"n": 3.0, "to": "Ann", "cc": None}, True),
        ({"to": "Ann", "n": 3}, {"to": "Ann", "n": "3"}, False),
        ({"to": "Ann", "why": "she asked us to write"}, {"to": "Ann", "why": "her wish"}, True),
        ({"to": "Ann", "why": "she asked us to write"}, {"to": "Bob", "why": "she asked us to write"}, False),
        ({"why": "she asked us to write"}, {"why": " "}, False),
        ({"why": "お客様から連絡がありました"}, {"why": "依頼です"}, True),
        ({"text": "meet me at the old mill"}, {"text": "meet me at the new mill"}, False),
        ({"run": "git log --oneline -n 5"}, {"run": "git log --oneline -n 6"}, False),
        ([{"to": "Ann"}, {"to": "Bob"}], [{"to": "Bob"}, {"to": "Ann"}], True),
        ({"query": "SELECT status FROM orders WHERE id IN (7)"}, {"query": "DROP TABLE orders"}, False),
        ({"command": "git push origin main"}, {"command": "git reset origin main"}, False),
        ({"when": "March 3, 2025 10:00"}, {"when": "March 4, 2025 10:00"}, False),
        ([{"to": "Ann"}], [{"to": "Ann"}, {"to": "Ann"}], False),
        ("Positive.", "**positive**", True),
        ("positive", "negative", False),
        ("positive", "I think that this is a positive one.", False),
        ("$1,200.50", "1200.5", True),
        ("Twice nine is what we need. Answer: 18", "So the sum gives \\boxed{18}", True),
        ('{"a": [1], "confidence": 0.9}', '```json\n{"confidence": 1, "a": [1]}\n```', True),
        ('{"a": true}', '{"a": 1}', False),
    ],
)
def test_the_same_calls_label_number_or_json(baseline, candidate, is_same):
    wanted, got = (action_of(reply(each), PROMPT) for each in (baseline, candidate))
    assert wanted != PROSE and does_the_same(wanted, got) == is_same


@pytest.mark.parametrize(
    "text",
    [
        "You're welcome!",
        "Thank you.",
        "That depends on the day.",
        '{"reply": "Here is a whole fluent sentence."}',
    ],
)
def test_prose_is_no_key(text):
    assert "text" in action_of(reply(text), PROMPT)


def test_a_key_may_leave_an_argument_open():
    key = Calls([("send", {"to": "Ann", "text": "<any>"})])
    assert key.judge(reply({"to": "Ann", "text": "Hi"}), []) is None
    assert "to should be" in str(key.judge(reply({"to": "Bob", "text": "Hi"}), []))
    assert key.judge(reply({"to": "Ann"}), [])
