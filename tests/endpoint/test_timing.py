import json

import pytest

from pytest_shiftedx.endpoint.http.assembly import Arrival, Assembler
from pytest_shiftedx.endpoint.reasoning import split_thinking
from pytest_shiftedx.endpoint.timing import decode_speed, measure, total
from pytest_shiftedx.records.row import Telemetry
from tests.support.faults import delta


def timed(*steps, **usage):
    assembler = Assembler()
    ending = (steps[-1][0], delta({}, "stop") | {"usage": usage})
    for seconds, event in [*((seconds, delta(fields)) for seconds, fields in steps), ending]:
        assembler.feed(f"data: {json.dumps(event)}\n\n".encode(), seconds)
    completion = assembler.finish()
    _, answer, start = split_thinking(completion.content)
    return measure(completion, start if answer else None, {})


def test_first_token_counts_reasoning_but_not_the_role():
    steps = (0.005, {"role": "assistant", "content": ""}), (0.4, {"reasoning": "Hm"}), (3.0, {"content": "4"})
    seen = timed(*steps, prompt_tokens=100, prompt_tokens_details={"cached_tokens": 20})
    assert (seen.ttft_s, seen.first_answer_s, seen.wall_s, seen.prefill_tok_s) == (0.4, 3.0, 3.0, 200)


def test_first_answer_comes_after_thinking_in_the_content():
    seen = timed(
        *((float(second), {"content": text}) for second, text in enumerate(["12.</th", "ink>\n", "15"], 1))
    )
    assert (seen.ttft_s, seen.first_answer_s) == (1, 3)


def test_a_held_back_call_has_a_first_token_but_no_decode_speed():
    seen = timed(
        (2.0, {"tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}), completion_tokens=120
    )
    assert (seen.ttft_s, seen.decode_tok_s) == (2.0, None)


def test_reasoning_that_was_never_sent_does_not_raise_the_speed():
    steps = [(10 + step / 10, {"content": "a"}) for step in range(11)]
    seen = timed(*steps, completion_tokens=111, completion_tokens_details={"reasoning_tokens": 100})
    assert seen.decode_tok_s == pytest.approx(10)


@pytest.mark.parametrize(
    "thought",
    [
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}]},
        {"content": [{"type": "thinking", "thinking": "Hm"}]},
        {"content": [{"type": "reasoning", "text": "Hm"}]},
        {"reasoning_text": "Hm"},
    ],
)
def test_thinking_in_any_form_is_timed_as_output(thought):
    steps = [(step / 20, thought if step <= 20 else {"content": "a"}) for step in range(1, 26)]
    seen = timed(*steps, completion_tokens=25)
    assert (seen.ttft_s, seen.first_answer_s, seen.decode_tok_s) == (0.05, 1.05, pytest.approx(20))


@pytest.mark.parametrize(
    ("thoughts", "written", "reasoning", "speed"),
    [(20, 5, 20, 20), (20, 25, 20, 20), (5, 20, 5, 20), (5, 25, 5, 20), (20, 5, None, None)],
)
def test_reasoning_that_is_counted_apart_is_added(thoughts, written, reasoning, speed):
    steps = [(step / 20, {"reasoning" if step < thoughts else "content": "a"}) for step in range(25)]
    seen = timed(*steps, completion_tokens=written, completion_tokens_details={"reasoning_tokens": reasoning})
    assert (seen.decode_tok_s, seen.completion_tokens) == (pytest.approx(speed), 25 if speed else 5)


@pytest.mark.parametrize(
    ("times", "tokens", "speed"),
    [
        ([step / 10 for step in range(11)], 44, 40),  # four tokens a chunk
        ([step / 10 for step in range(11)], 11, 10),
        ([step / 10 for step in range(11)], 12, 10),  # and an end token with no text
        ([0, 0, 0, 0.1, 0.2, 0.3], 6, 10),  # the first read held three
        ([step / 10 for step in range(11)], 0, None),  # chunks are never taken for tokens
        ([2, 2.001], 120, None),
        ([2 + step / 10_000 for step in range(200)], 200, None),  # a burst
        ([2] * 99 + [2.5], 100, None),
    ],
)
def test_decode_speed(times, tokens, speed):
    assert decode_speed([Arrival(time, 4, 4) for time in times], tokens) == pytest.approx(speed)


def test_total_adds_counts_and_weighs_speeds_by_time():
    one = {"wall_s": 1, "ttft_s": 0.5, "completion_tokens": 10, "decode_tok_s": 10, "prompt_tokens": 5}
    two = {"wall_s": 2, "ttft_s": 0.1, "completion_tokens": 90, "decode_tok_s": 30, "draft_n": 7}
    both = total(
        [
            Telemetry(**one, accepted_by_depth=[1], peak_memory_bytes=8, thought=False, wire_faults=["a"]),
            Telemetry(**two, accepted_by_depth=[2, 3], peak_memory_bytes=6, thought=True, wire_faults=["a"]),
        ]
    )
    sums = {"wall_s": 3, "completion_tokens": 100, "draft_n": 7, "accepted_by_depth": [3, 3]}
    assert both == Telemetry(
        **sums, ttft_s=0.5, decode_tok_s=25, peak_memory_bytes=8, thought=True, wire_faults=["a"]
    )
    assert total([]) == Telemetry()
