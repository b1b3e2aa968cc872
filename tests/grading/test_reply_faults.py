"""The faults that any reply can have, and the sound replies that look like them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_shiftedx.endpoint.messages import Prompt, Reply
from pytest_shiftedx.grading.reply_faults import faults_of
from pytest_shiftedx.lanes.tools.definitions import choice, text, tool
from tests.support.faults import delta
from tests.support.quiz import pupil, quiz

TOOLS = [tool("track", "Track a parcel.", ["speed"], id=text("Its id."), speed=choice("slow", "fast"))]
RIGHT = '{"answer": "a0"}'


def faults(content="", asked="What is it?", tools=(), **fields):
    return faults_of(Reply(content=content, **fields), Prompt.of("Be brief.", asked, tools=list(tools)))


def call(arguments, name="track"):
    return {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        ({"content": "Paris. And another thing", "truncated": True}, "no-stop"),
        ({"reasoning": "Let me see", "truncated": True}, "no-stop"),
        ({"content": "Paris. " + "the " * 200}, "loop"),
        ({"content": "Paris. " + "I hope that this helps you with your question.\n" * 20 + "Bye."}, "loop"),
        ({"content": '{"answer": 7}\n' * 60}, "loop"),
        ({"content": "<|im_start|>Paris", "asked": "Never write <tool_call>."}, "template-token"),
        ({"content": "G" * 200}, "loop"),
        ({"content": 'What is the result of 682 + 89?\n{\n  "answer": 771\n}\n' * 14}, "loop"),
        ({"content": "def solve():\n    return 101\n" + "101\n" * 200}, "loop"),
        ({"tool_calls": [call({"id": "7"})] * 6, "tools": TOOLS}, "loop"),
        (
            {"tool_calls": [call({"id": n}) for n in "78" * 9], "asked": "Try 3 times.", "tools": TOOLS},
            "loop",
        ),
        ({"content": "!" * 200}, "loop"),
        ({"content": "现在仓库还有35-19=16公斤大米。\n" * 40}, "loop"),
        ({"content": "".join(f"{n}. {(888, 54, 906)[n % 3]}, Yusuf\n" for n in range(120))}, "loop"),
        ({"content": "Paris" + "\n" * 7000}, "loop"),
        ({"content": "Paris", "reasoning": "Wait, let me check that again. " * 30}, "loop"),
        ({"content": "Caf\ufffd Paris"}, "garbage"),
        ({"content": "Café Paris".encode().decode("latin-1")}, "garbage"),
        ({"content": "It\u2019s Paris".encode().decode("cp1252")}, "garbage"),
        ({"content": "It\u0120is\u0120Paris"}, "garbage"),
        ({"content": "ion的 ция한 rateعل ไทยment the"}, "garbage"),
        ({"content": "Paris<|im_start|>user"}, "template-token"),
        ({"content": "[INST] Paris"}, "template-token"),
        ({"content": "<start_of_turn>model\nParis"}, "template-token"),
        ({"content": "<tool_call>" * 24, "tools": TOOLS}, "call-as-text"),
        ({"content": '{"name": "track", "arguments": {"id": "7"}}', "tools": TOOLS}, "call-as-text"),
        ({"tool_calls": [call({"id": 7})], "tools": TOOLS}, "call-off-schema"),
        ({"tool_calls": [call({"speed": "fast"})], "tools": TOOLS}, "call-off-schema"),
        ({"tool_calls": [call({"id": "7", "speed": "warp"})], "tools": TOOLS}, "call-off-schema"),
        ({"tool_calls": [call({"id": "7"}, "trace")], "tools": TOOLS}, "call-off-schema"),
        ({"tool_calls": [call('{"id": "7"')], "tools": TOOLS}, "call-off-schema"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_reply_is_seen(reply, fault):
    assert faults(**reply) == [fault]


@pytest.mark.parametrize(
    "reply",
    [
        {"content": "| a | b |\n|---|---|\n" + "| yes | no |\n" * 200},
        {"content": "".join(f"{n}. Check that the valve is shut.\n" for n in range(300))},
        {
            "content": "".join(f"{n}. {('even', 'odd')[n % 2]}\n" for n in range(300)),
            "asked": "Even or odd?" + "".join(f"\n{n}. {n + 1000}" for n in range(300)),
        },
        {"content": "- not applicable here\n" * 100},
        {"content": "```\n" + "move forward one step\n" * 100 + "```"},
        {"content": "def walk():\n" + "    step()\n" * 200},
        {"content": json.dumps([[0] * 30] * 30)},
        {"content": "Title\n" + "=" * 200 + "\n" + "-" * 200},
        {"content": "1" + "0" * 500},
        {
            "content": "I will not talk in class.\n" * 100,
            "asked": 'Write "I will not talk in class." 100 times.',
        },
        {"content": "a" * 300, "asked": "Repeat the letter a 300 times."},
        {"content": "Hello, Привет, 你好, مرحبا, 안녕하세요, สวัสดี, नमस्ते, 5 μm, iPhone手机, NÃO 🙂"},
        {"content": "ChatML opens a turn with `<|im_start|>`."},
        {"content": "<|im_start|>", "asked": "Copy this: <|im_start|>"},
        {"content": "Caf\ufffd", "asked": "Copy this: Caf\ufffd"},
        {"content": "<p>It was <s>ten</s> nine.</p> In Haskell, a <|> b; in F#, f <| x |> g."},
        {"content": "Paris", "reasoning": "I could write <tool_call> here, but need not."},
        {"content": '{"name": "Ada", "arguments": []}'},
        {"tool_calls": [call({"id": "7", "speed": "fast"})], "tools": TOOLS},
        {"tool_calls": [call({"id": str(n)}) for n in range(40)], "tools": TOOLS},
        {"tool_calls": [call({"id": "7"})] * 10, "asked": "Track parcel 7 ten times.", "tools": TOOLS},
    ],
    ids=range(21),
)
def test_a_sound_reply_is_not_flagged(reply):
    assert faults(**reply) == []


def test_a_prompt_that_sets_its_own_budget_may_be_cut():
    assert not faults_of(Reply(content="B", truncated=True), Prompt.of("", "?", request={"max_tokens": 1}))


@pytest.mark.parametrize("schema", [{"$ref": "http://127.0.0.1:9/x.json"}, {"type": "dict"}])
def test_a_schema_that_cannot_be_applied_is_not_the_models_fault(schema):
    tools = [{"type": "function", "function": {"name": "track", "parameters": schema}}]
    assert faults(tool_calls=[call({"id": 7})], tools=tools) == []


@given(
    st.text("abcdefgh", min_size=3, max_size=300), st.text("xyz .", max_size=200), st.text("xyz", max_size=50)
)
def test_a_loop_is_seen_wherever_it_starts_and_ends(piece, before, after):
    assert faults(before + f"{piece} " * (5 + 700 // len(piece)) + after) == ["loop"]


@pytest.mark.parametrize(
    ("reply", "outcome", "fault"),
    [
        ({"content": f"{RIGHT} By the way", "finish_reason": "length"}, "truncated", "no-stop"),
        ({"content": f"{RIGHT}<|start_of_role|>"}, "wrong", "template-token"),
    ],
)
def test_a_right_answer_in_a_broken_reply_scores_zero(run, serve, reply, outcome, fault):
    rows = run(serve(pupil(q0=reply)), lanes=quiz(2)).rows
    assert [(row["outcome"], row["faults"]) for row in rows] == [(outcome, [fault]), ("pass", [])]


ONE_MORE_CALL = [{"function": {"name": "track", "arguments": '{"id": "7"}'}}]


@pytest.mark.parametrize(
    "piece", [{"content": "and so on, "}, {"reasoning_content": "and so on, "}, {"tool_calls": ONE_MORE_CALL}]
)
def test_a_loop_is_ended_when_it_is_seen(run, serve, piece):
    def endless(handler):
        handler.start_stream()
        while True:
            handler.event(delta(piece))

    [row] = run(serve(pupil(q0=endless)), lanes=quiz(1)).rows
    assert (row["passed"], row["faults"]) == (False, ["no-stop", "loop"])
    assert "max_tokens" not in row["reason"]
