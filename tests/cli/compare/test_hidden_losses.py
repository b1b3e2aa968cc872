"""Losses that a mean would hide: in a family, in the user's cases, in broken replies and in the premise."""

import itertools
import json

import pytest

from pytest_shiftedx import load_run
from pytest_shiftedx.endpoint import requester
from pytest_shiftedx.lanes.tools.case import after_call
from pytest_shiftedx.lanes.tools.definitions import tool
from tests.support import faults
from tests.support.expert import expert
from tests.support.llama_server import LlamaServer
from tests.support.quiz import http_error, number_of, pupil, questions
from tests.support.served import write_model
from tests.support.server import FakeServer, is_probe, rough_count
from tests.support.studies import OWN, QUICK, candidate, decision, family_finder


@pytest.fixture
def compare(bench, serve, folder):
    """Compare two models or servers, and return the candidate's result and all that was printed."""

    def compare(baseline, other, *args):
        urls = ((each if isinstance(each, FakeServer) else serve(each)).url for each in (baseline, other))
        args = args if OWN[0] in args else ("--context=0", *args)
        status, output = bench("compare", *map("{}={}".format, "ab", urls), "--output=out", *args)
        assert status == (0 if candidate(folder)["status"] == "cleared" else 1), output
        return candidate(folder), " ".join(output.split())

    return compare


def own_cases(folder, count, family=lambda number: None):
    cases = [each | {"family": family(number)} for number, each in enumerate(questions(count))]
    (folder / "own.json").write_text(json.dumps(cases))
    return "--cases=own.json"


def losing(numbers):
    return lambda body: "no idea" if number_of(body) in numbers else expert(body)


def with_message(change):
    """Return the expert, with each message of a case changed."""

    def model(body):
        message = FakeServer.message_of(expert(body))[0]
        return message if is_probe(body) else change(message, body)

    return model


@pytest.mark.parametrize("lost", [["call-nested"], ["sums", "table", "copying", "lookup", "call-choice"]])
def test_a_family_that_the_baseline_aces_and_the_candidate_lost_is_named(compare, folder, lost):
    family_of = family_finder(folder / "out" / "workload.json")
    found, _ = compare(expert, lambda body: "No idea." if family_of(body) in lost else expert(body))
    assert found["status"] == "rejected"
    assert all(family in found["explanation"] for family in lost)
    assert not any(part["left_out"] for part in decision(folder)["mix"])


def thinking(tokens):
    def change(message, body):
        if body["max_tokens"] < tokens:
            return {"content": None, "reasoning_content": "Hm", "finish_reason": "length"}
        return message | {"reasoning_content": " ".join(map(str, range(300)))}

    return with_message(change)


@pytest.mark.parametrize("tokens", [300, 3000])
def test_a_candidate_that_thinks_first_is_cleared(compare, tokens):
    assert compare(expert, thinking(tokens), *QUICK)[0]["status"] == "cleared"


@pytest.mark.parametrize("tokens", [300, 3000])
def test_a_family_with_long_replies_stays_in_the_test(compare, folder, tokens):
    def baseline(body):
        return thinking(tokens)(body) if body.get("tools") else expert(body)

    found, _ = compare(
        baseline, with_message(lambda each, body: "No." if body.get("tools") else each), *QUICK
    )
    assert found["status"] == "rejected"
    assert not any(part["left_out"] for part in decision(folder)["mix"])


@pytest.mark.parametrize("lost", [7, 3])
def test_a_firm_loss_on_the_users_cases_rejects_with_the_figures(compare, folder, lost):
    found, output = compare(expert, losing(range(lost)), "--config=pool.json", own_cases(folder, 20))
    assert found["status"] == "rejected"
    assert f"your cases fell from 20/20 to {20 - lost}/20" in output
    assert f"20 to {20 - lost} of 20" in output
    assert found["own"]["lost"] == [f"q{number}" for number in range(lost)]


def test_a_small_family_of_the_users_is_lost_though_their_mean_holds(compare, folder):
    cases = own_cases(folder, 100, lambda number: "refunds" if number < 3 else "other")
    found, _ = compare(expert, losing(range(3)), "--config=pool.json", cases)
    assert found["status"] == "rejected"
    assert "refunds" in found["explanation"]


def tossing(numbers, greedy):
    """Return the expert, but for cases that it passes every other time when sampled."""
    tosses = itertools.cycle([True, False])

    def model(body):
        is_right = number_of(body) not in numbers or (next(tosses) if body["temperature"] else greedy)
        return expert(body) if is_right else "no idea"

    return model


def test_borderline_cases_are_repeated_on_both_arms_and_then_clear(compare, folder):
    args = "--config=pool.json", own_cases(folder, 20)
    found, output = compare(tossing({0, 1, 2}, True), tossing({0, 1, 2}, False), *args)
    assert (found["status"], found["own"]["repeated"], found["own"]["lost"]) == ("cleared", 3, [])
    assert "Of 20 cases of yours it passes 17, and a 20" in output
    assert [len(load_run(f"out/{label}").repeats) for label in "ab"] == [24, 24]


def test_lucky_gains_do_not_offset_firm_losses(compare, folder):
    def lucky(body):
        return "no idea" if number_of(body) in (5, 6, 7) else tosses(body)

    tosses, args = tossing({0, 1, 2}, True), ("--config=pool.json", own_cases(folder, 20))
    found, _ = compare(tossing({0, 1, 2}, False), lucky, *args)
    assert (found["status"], found["own"]["candidate"], found["own"]["baseline"]) == ("rejected", 17, 17)


@pytest.mark.parametrize(("config", "size"), [("pool.json", 30), ("none", 30), ("pool.json", 4)])
def test_every_family_of_a_large_file_is_asked(compare, folder, config, size):
    cases = own_cases(folder, 2000, lambda number: "rare" if number < size else f"usual{number % 3}")
    found, _ = compare(expert, losing(range(size)), f"--config={config}", cases)
    assert found["status"] == "rejected"
    assert "rare" in found["explanation"]


@pytest.mark.parametrize(
    ("broken", "named"),
    [({"finish_reason": "length"}, "does not stop"), ({"reasoning_content": "so " * 400}, "loops")],
)
def test_right_answers_in_broken_replies_are_rejected_for_that_reason(compare, broken, named):
    found, _ = compare(expert, with_message(lambda message, _: message | broken), *QUICK)
    assert found["status"] == "rejected"
    assert named in found["explanation"]
    assert (found["delta"], found["recovery"]) == (None, None)


def erring_once(every, fault=faults.server_error):
    seen = set()

    def model(body):
        number = number_of(body)
        is_new = number is not None and number not in seen
        seen.add(number)
        return fault if is_new and len(seen) % every == 0 else pupil()(body)

    return model


@pytest.mark.parametrize("fault", [faults.server_error, faults.reset_in_stream, http_error(400)])
def test_errors_count_against_a_candidate_though_a_second_try_answers(compare, folder, fault):
    found, _ = compare(pupil(), erring_once(11, fault), "--config=none", own_cases(folder, 400))
    assert found["status"] == "rejected"
    assert "server error" in " ".join(found["reasons"])


@pytest.mark.parametrize("answers", [[False], [False, True]])
def test_own_cases_on_which_the_server_keeps_erring_are_lost(compare, folder, answers):
    turns = [itertools.cycle(answers) for _ in range(6)]

    def erring(body):
        return (
            http_error()
            if number_of(body) in (1, 3, 5) and not next(turns[number_of(body)])
            else expert(body)
        )

    found, _ = compare(expert, erring, "--config=pool.json", own_cases(folder, 20))
    assert (found["status"], found["own"]["candidate"]) == ("rejected", 17)


def test_a_loss_that_shows_only_under_greedy_decoding_is_not_cleared(compare, folder):
    def greedy(body):
        return expert(body) if body["temperature"] else losing(range(6))(body)

    assert compare(expert, greedy, "--config=pool.json", own_cases(folder, 20))[0]["status"] == "undecided"


def test_a_sample_of_the_users_cases_grows_while_it_could_hide_a_loss(compare, folder):
    found, _ = compare(expert, losing(range(0, 400, 25)), "--config=pool.json", own_cases(folder, 400))
    assert found["own"]["cases"] > 200


def test_one_blip_does_not_reject(compare, folder):
    errors = [faults.server_error]
    blip = lambda body: errors.pop() if errors and number_of(body) is not None else pupil()(body)  # noqa: E731
    assert compare(pupil(), blip, "--config=none", own_cases(folder, 400))[0]["status"] == "cleared"


def test_errors_that_both_arms_have_do_not_reject(compare, folder):
    found, _ = compare(erring_once(11), erring_once(11), "--config=none", own_cases(folder, 400))
    assert found["status"] == "cleared"


def test_the_baselines_errors_hide_no_wrong_answers(compare, folder):
    args = "--config=none", own_cases(folder, 400)
    assert compare(erring_once(7), pupil(wrong=range(0, 400, 7)), *args)[0]["status"] == "rejected"


@pytest.mark.parametrize("pattern", [r"Question (7|33)\?", r"Question \d*[05]\?"])
def test_a_server_that_crashes_on_two_cases_is_rejected(bench, folder, pattern):
    models = write_model(folder / "a.gguf", "F16"), write_model(folder / "b.gguf", dies_at=pattern)
    assert bench("compare", *models, *QUICK, "--cases=own.json")[0] == 1
    assert candidate(folder)["status"] == "rejected"
    assert "takes the server down" in candidate(folder)["explanation"]


@pytest.mark.parametrize("stall", [faults.stall, faults.stall_in_stream, faults.endless_keepalives])
def test_a_server_that_stalls_has_failed_after_two_cases(compare, serve, monkeypatch, stall):
    monkeypatch.setattr(requester, "STALL_SECONDS", 1)
    monkeypatch.setattr(requester, "PACE_ALLOWANCE", 0)
    server = serve(lambda body: "ok" if number_of(body) is None else stall)
    assert compare(pupil(), server, *OWN)[0]["status"] == "failed"
    assert sum(number_of(body) is not None for body in server.requests) <= 3  # one is drift's


def without_role(role):
    return lambda body: rough_count(body | {"messages": [m for m in body["messages"] if m["role"] != role]})


@pytest.mark.parametrize(
    ("count", "status", "named"),
    [
        (without_role("system"), "rejected", "drops the system message"),
        (lambda body: without_role("system")(body) + 200, "rejected", "drops the system message"),
        (
            lambda body: rough_count(
                body | {"messages": [m for m in body["messages"] if "tool_calls" not in m]}
            ),
            "rejected",
            "drops the tool call",
        ),
        (without_role("tool"), "rejected", "drops the tool message"),
        (lambda body: min(rough_count(body), 2048), "rejected", "the server cuts it"),
        (lambda body: rough_count(body) - 9, "cleared", ""),
        (lambda body: rough_count(body) * 3 // 4, "cleared", ""),
    ],
)
def test_a_gap_in_prompt_counts_rejects_only_if_the_probe_finds_a_loss(
    compare, serve, folder, count, status, named
):
    turns = [("system", "Be brief."), ("user", "lengthwise," * 1100)]
    history = [{"role": role, "content": text} for role, text in turns] + after_call(
        tool("t", ""), {}, "done"
    )
    (folder / "own.json").write_text(json.dumps([each | {"messages": history} for each in questions(60)]))
    found, _ = compare(pupil(), serve(pupil(), count=count), *OWN)
    assert found["status"] == status
    assert named in found["explanation"]


@pytest.mark.parametrize("window", [2048, 16384])
def test_a_smaller_window_is_rejected_unless_the_user_needs_no_more(compare, serve, window):
    props = {"default_generation_settings": {"n_ctx": window}, "model_path": "other.gguf"}
    servers = serve(pupil(), kind=LlamaServer), serve(pupil(), kind=LlamaServer, props=props)
    found, _ = compare(*servers, *OWN)
    assert found["status"] == "rejected"
    assert f"--context {window}" in found["explanation"]
    assert compare(*servers, *OWN, "--context=0")[0]["status"] == "rejected"
    assert compare(*servers, *OWN, f"--context={window + 1}")[0]["status"] == "rejected"
    assert compare(*servers, *OWN, f"--context={window}")[0]["status"] == "cleared"


class Vllm(FakeServer):
    """It has no tool parser, and refuses an output budget that passes its window."""

    window = 4096

    def answer_get(self, handler):
        entry = {"id": self.name, "owned_by": "vllm", "max_model_len": self.window}
        handler.send({"data": [entry]}) if handler.path == "/v1/models" else super().answer_get(handler)

    def answer_chat(self, handler, body):
        if body.get("tools") or self.count(body) + body["max_tokens"] > self.window:
            return http_error(400, "bad request")(handler)
        return super().answer_chat(handler, body)


def test_tools_that_the_baselines_server_refuses_are_named_as_not_covered(compare, serve):
    found, output = compare(serve(expert, kind=Vllm), serve(expert, kind=Vllm), *QUICK)
    assert found["status"] == "cleared"
    assert "Not covered: tools." in output
    assert "--enable-auto-tool-choice" in output


def test_tools_that_only_the_candidates_server_refuses_reject_it(compare, serve):
    found, _ = compare(expert, serve(expert, kind=Vllm), *QUICK)
    assert found["status"] == "rejected"
    assert "--enable-auto-tool-choice" in found["explanation"]


@pytest.mark.parametrize("words", [0, 2500])
def test_the_output_budget_fits_the_window(run, serve, words):
    case = {"id": "q", "prompt": "Question 0?", "expected": "a0", "system": "Be brief. " + "word " * words}
    server = serve(pupil(), kind=Vllm)
    assert run(server, lanes={"custom": {"cases": [case]}}).status == 0
    assert server.requests[-1]["max_tokens"] + rough_count(server.requests[-1]) > 0.9 * Vllm.window
