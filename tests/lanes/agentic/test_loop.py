"""What the loop and the grader do with replies that are not as asked."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_shiftedx.records.agentic import AgenticMetadata
from tests.support.agents import HARNESS, PROFILES, attempt, case_named, cases_of, looping, scripted
from tests.support.solvers.agentic import solve

CASE = case_named("status-noisy-tests")
RUN, RIGHT = ("run_tests", {"suite": "all"}), json.dumps(CASE.answer)
COUNT = CASE.answer["tests"]


def raw(name, arguments, **more):
    return {"content": "", "tool_calls": [{"function": {"name": name, "arguments": arguments}}], **more}


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize(
    ("name", "arguments", "error"),
    [
        ("run_everything", "{}", 'unknown tool "run_everything"; the tools are list_files, '),
        ("", "{}", "unknown tool"),
        ("run_tests", '{"suite": "al', "not valid JSON"),
        ("run_tests", '{"suite": NaN}', "not valid JSON"),
        ("run_tests", '{"suite": "\\ud800"}', "not valid JSON"),
        pytest.param("run_tests", "[" * 9000, "not valid JSON", id="deep"),
        pytest.param("run_tests", '{"suite": "%s"}' % ("a" * 20_000), "longer than", id="long"),
        ("run_tests", '["all"]', "must be a JSON object"),
        ("run_tests", "", 'needs the parameter "suite"'),
        ("run_tests", '{"suite": ["all"]}', "must be one of: all"),
        ("run_tests", '{"suite": "all", "fast": true}', 'has no parameter "fast"'),
    ],
)
def test_a_malformed_call_gets_an_error_and_the_loop_goes_on(name, arguments, error, profile):
    grade, requests = attempt(CASE, scripted(raw(name, arguments), RUN, RIGHT), profile)
    assert grade
    counts = grade.metadata
    assert (counts["emitted_calls"], counts["failed_calls"], counts["dispatched_calls"]) == (2, 1, 1)
    assert counts["transcript"]["turns"][0]["calls"][0]["arguments"][:100] == arguments[:100]
    [call], result = requests[1]["messages"][2]["tool_calls"], requests[1]["messages"][3]
    assert error in json.loads(result["content"])["error"] and result["tool_call_id"] == call["id"]
    assert call["function"]["name"] and isinstance(json.loads(call["function"]["arguments"]), dict)


@pytest.mark.parametrize(
    ("refresh", "status"),
    [(True, "dispatched"), (None, "dispatched"), (1, "malformed"), ("true", "malformed")],
)
def test_arguments_are_checked_by_json_type(refresh, status):
    model = scripted(("get_price", {"sku": "x", "refresh": refresh}), "")
    grade, _ = attempt(case_named("stale-cached-price"), model)
    assert grade.metadata["transcript"]["turns"][0]["calls"][0]["status"] == status


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (f"```json\n{RIGHT}\n```", "pass"),
        (f'The run gave {{"xfailed": 2}}, so: {RIGHT}. Again: {RIGHT}', "pass"),
        (f'{{"tests": {COUNT}.0, "status": " Passed"}}', "pass"),
        (f"{{\u201cstatus\u201d: \u201cpassed\u201d, \u201ctests\u201d: {COUNT}}}", "pass"),
        (rf'$\boxed{{\{{\text{{"status"}}: "passed", "tests": {COUNT}\}}}}$', "pass"),
        (f"{{'status': 'passed', 'tests': {COUNT}}}", "pass"),
        (f'{{"status": "failed", "tests": 0}} Wait, I made a mistake. {RIGHT}', "pass"),
        (f'{RIGHT} Wait, I made a mistake. {{"status": "failed", "tests": 0}}', "wrong"),
        (f'{{"status": "failed", "tests": 0}} or {RIGHT}', "unparsed"),
        (f'{{"status": "not passed", "tests": {COUNT}}}', "wrong"),
        (f'{{"status": "passed", "tests": -{COUNT}}}', "wrong"),
        (f'{{"status": "passed", "tests": "{COUNT}"}}', "unparsed"),
        (f'{{"status": "passed", "tests": {COUNT}, "note": ""}}', "unparsed"),
        ('{"status": "passed", "tests": true}', "unparsed"),
        ('{"status": "passed", "tests": 1e999}', "unparsed"),
        ('{"status": "passed"}', "unparsed"),
        (f"{COUNT} passed", "unparsed"),
        ("", "unparsed"),
    ],
)
def test_the_final_answer_is_read_by_its_declared_form(answer, outcome):
    assert attempt(CASE, scripted(RUN, answer))[0].outcome == outcome


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ({"content": f"Perhaps {RIGHT}, but"}, "truncated"),
        ({"content": f"{RIGHT} is tempting, but"}, "truncated"),
        ({"content": ""}, "truncated"),
        ({"content": '<tool_call>{"name": "run_t'}, "truncated"),
        (raw("run_tests", '{"su'), "truncated"),
        ({"content": f"```json\n{RIGHT}"}, "pass"),
    ],
)
def test_a_reply_cut_by_the_budget_passes_only_if_the_answer_is_whole(reply, outcome, profile):
    grade, _ = attempt(CASE, scripted(RUN, reply | {"finish_reason": "length"}), profile)
    assert (grade.outcome, grade.metadata["projected"]) == (outcome, False)


def test_a_call_left_as_text_is_neither_run_nor_an_answer():
    leak = f'<tool_call>{{"name": "run_tests", "arguments": {{"suite": "all"}}}}</tool_call> {RIGHT}'
    grade, _ = attempt(CASE, scripted(leak))
    assert grade.outcome == "unparsed" and "leaked call" in grade.reason
    assert (grade.metadata["dispatched_calls"], grade.metadata["failed_calls"]) == (
        0,
        CASE.instructions.max_turns,
    )
    assert attempt(CASE, scripted(leak, RUN, RIGHT))[0]


@pytest.mark.parametrize("profile", PROFILES)
def test_turns_are_bounded(profile):
    grade, requests = attempt(CASE, looping, profile)
    assert (grade.reason, len(requests)) == ("no final answer within 24 turns", 24)
    assert grade.metadata["dispatched_calls"] == (1 if profile == HARNESS else 24)


def test_calls_and_what_is_stored_are_bounded():
    flood = raw("x" * 100_000, "y" * 100_000)
    grade, _ = attempt(CASE, scripted({"content": "z" * 1_000_000, "tool_calls": flood["tool_calls"] * 2000}))
    assert (grade.reason, grade.metadata["emitted_calls"]) == ("no final answer within 40 calls", 2000)
    assert len(json.dumps(grade.metadata)) < 400_000


def test_the_last_allowed_call_still_counts():
    assert attempt(CASE, scripted([RUN] * 40, RIGHT))[0]
    assert not attempt(CASE, scripted([RUN] * 41, RIGHT))[0]


SCRIPTED = cases_of("core", "expanded")
TEXT = st.text(st.characters(exclude_categories=["Cs"]), max_size=12)
VALUES = st.sampled_from(["", ".", "all", "../x", "\ud800", "\0", True, 3, 2.5, None, [], {}]) | TEXT


@settings(max_examples=60)
@given(st.sampled_from(SCRIPTED), st.sampled_from(PROFILES), st.data())
def test_no_reply_makes_the_loop_or_the_grader_raise(case, profile, data):
    def objects(keys):
        return st.fixed_dictionaries(dict.fromkeys(keys, VALUES)).map(json.dumps)

    calls = [st.builds(raw, st.just(tool.name), objects(tool.parameters)) for tool in case.instructions.tools]
    replies = st.one_of(*calls, st.builds(raw, TEXT, TEXT), objects(case.answer), TEXT)
    first = solve(
        {
            "messages": [
                {"role": "system", "content": case.instructions.system},
                {"role": "user", "content": case.instructions.prompt},
            ]
        }
    )
    grade, requests = attempt(
        case, scripted(first, *data.draw(st.lists(replies, min_size=1, max_size=5))), profile
    )
    assert not grade or grade.metadata["projected"]
    assert AgenticMetadata(**grade.metadata).model_dump_json()
    assert json.dumps(requests, ensure_ascii=False).encode()
