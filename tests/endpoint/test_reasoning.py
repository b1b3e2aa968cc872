"""Reasoning markup and end markers, as each family's chat template writes them."""

import re

import pytest

from pytest_shiftedx.endpoint.messages import leaked_call
from pytest_shiftedx.endpoint.reasoning import split_thinking
from pytest_shiftedx.errors import EndpointError
from pytest_shiftedx.records.variants import Variant
from tests.support.endpoints import ONE_CASE, endpoint_of

DRAFT, ANSWER = 'Maybe {"answer": "ok"}. No.', '{"answer": "no"}'
HARMONY = "<|channel|>analysis<|message|>T<|end|><|start|>assistant<|channel|>final"
# T stands for the thought, and A for the answer.
FORMS = [
    "<think>T</think>\n\nA<|im_end|>\n",
    "<seed:think>T</seed:think>A<seed:eos>",
    "<mm:think>T</mm:think>A[e~[",
    "<ifm|think_fast>T</ifm|think_fast>A",
    "<think:opensource>T</think:opensource>A",
    "<thought>T</thought>A[|endofturn|]",
    "<think>T</think><response>A</response><|end_of_text|>",
    "[THINK]T[/THINK]A</s>",
    f"{HARMONY}<|message|>A<|return|>",
    f"{HARMONY} <|constrain|>json<|message|>A",
    "analysisTassistantfinalA",
    "analysisTassistantfinal jsonA",
    "<|channel>thought\nT<channel|>A<turn|>",
    "<|START_THINKING|>T<|END_THINKING|><|START_RESPONSE|>A<|END_RESPONSE|><|END_OF_TURN_TOKEN|>",
    "<|open|>think<|sep|>T<|close|>think<|sep|><|open|>response<|sep|>A<|close|>response<|sep|>",
    "◁think▷T◁/think▷A",
    " to=self<|message|>T<|eom|><|start|>assistant to=user<|message|>A<|eot|>",
    " to=selfTassistant to=userA",
    "<|think|>T<|end|><|begin|>assistant<|content|>A<|end|>",
    "<|inner_prefix|>T<|inner_suffix|>A<|assistant_end|>",
    "Here are my reasoning steps:\nT\n[BEGIN FINAL RESPONSE]\nA\n[END FINAL RESPONSE]",
]


def around(form):
    """Return what stands before the thought, between it and the answer, and after that."""
    return re.split(r"(?<![A-Z_])[TA](?![A-Z_])", form)


@pytest.mark.parametrize("form", FORMS)
def test_a_draft_in_a_thought_is_never_the_answer(form):
    opening, closing, ending = around(form)
    content = opening + DRAFT + closing + ANSWER + ending
    assert split_thinking(content)[:2] == (DRAFT, ANSWER)
    assert split_thinking(content.removeprefix(opening))[1] == ANSWER  # the template opened it
    assert split_thinking(opening + DRAFT)[1].strip() == ""  # the budget ran out


@pytest.mark.parametrize(
    ("content", "answer"),
    [
        ("ok<|im_end|>", "ok"),
        ("ok\n<|eot_id|><|end_of_text|>\n", "ok"),
        ("<|channel|>final <|constrain|>json<|message|>{}", "{}"),
        ("final{}", "{}"),
    ],
)
def test_markers_are_not_part_of_the_answer(content, answer):
    assert split_thinking(content)[:2] == ("", answer)


@pytest.mark.parametrize(
    "text",
    [
        "analysis of variance",
        "final answer: 4",
        "<s>wrong</s>",
        "<response>4</response>",
        "The marker <|im_end|> ends a turn.\n",
    ],
)
def test_an_answer_that_only_looks_like_markup_is_left_alone(text):
    assert split_thinking(text) == ("", text, 0)


def test_a_call_that_follows_a_thought_is_not_taken_for_part_of_it():
    content = HARMONY.replace("final", "commentary to=functions.wipe<|message|>{}")
    assert leaked_call(split_thinking(content)[1])


def test_a_thought_whose_end_was_stripped_is_not_graded(serve):
    endpoint = endpoint_of(serve(lambda body: f"thought\n{DRAFT}{ANSWER}"), variant=Variant(thinking=True))
    with pytest.raises(EndpointError, match="reasoning parser"):
        endpoint.chat("?")


@pytest.mark.parametrize(
    ("options", "way_out"),
    [([], "max_tokens=N"), (["--shiftedx-declare=context_window=100"], "context window of 100 tokens")],
)
def test_a_thought_that_is_cut_off_is_truncated_with_advice(serve, run, options, way_out):
    server = serve(
        lambda body: {"content": "<think>It is ok", "finish_reason": "length"}, count=lambda body: 98
    )
    [row] = run(server, *options, lanes=ONE_CASE).rows
    assert row["outcome"] == "truncated" and "still thinking" in row["reason"] and way_out in row["reason"]


@pytest.mark.parametrize(("thought", "said"), [("\n\n", True), ("Hm.", False)])
def test_a_model_that_leaves_its_thought_empty_is_said_to(serve, run, thought, said):
    done = run(serve(lambda body: f"<think>{thought}</think>ok"), "--shiftedx-thinking=on", lanes=ONE_CASE)
    assert (done.status, "1 with no thought, though thinking was on" in done.output) == (0, said)
