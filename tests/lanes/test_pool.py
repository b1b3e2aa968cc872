import json
import re
from collections import Counter

import jsonschema
import pytest

from pytest_shiftedx.endpoint.messages import Reply
from pytest_shiftedx.lanes.pool import LEVELS, pool_levels, with_levels
from pytest_shiftedx.lanes.registry import LANES, built_in_lane
from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.records.workload import Workload, find_config
from tests.lanes.test_quality import Trusting, fenced
from tests.support.expert import expert, expert_count
from tests.support.solvers.pool import solve
from tests.support.tokenizers import saved_tokenizer

VERDICT = Workload.model_validate_json(find_config("verdict-v2").read_text())


def cases(workload):
    lanes = [(built_in_lane(name), section) for name, section in workload.lanes.items()]
    return [case for lane, section in lanes for case in lane.cases(lane.settings(**section), workload.seed)]


@pytest.fixture(scope="module")
def pool():
    return cases(VERDICT)


@pytest.fixture(scope="module")
def sample():
    return cases(with_levels(VERDICT, pool_levels(VERDICT), 4))


def grade(case, answer, **fields):
    if isinstance(answer, str):
        reply = Reply(content=answer, **fields)
    else:
        reply = Reply(tool_calls=[call["function"] for call in answer["tool_calls"]], **fields)
    return case.grade(reply) if case.prompt.tools else case.grade(reply, Trusting())


def solution(case):
    return solve({"messages": case.prompt.messages, "tools": case.prompt.tools})


def test_the_cases_are_frozen(pool):
    assert fingerprint([[case.id, case.hash] for case in pool])[:16] == "0a172b8fe3d02060"


def test_the_pool_is_large_varied_and_never_critical(pool):
    assert len({case.id for case in pool}) == len({case.hash for case in pool}) == len(pool) >= 2000
    skills = Counter(case.metadata["skill"] for case in pool)
    assert set(skills) == {"tool-calls", "code", "reasoning", "extraction", "instructions", "non-latin"}
    assert skills["tool-calls"] / len(pool) == pytest.approx(1 / 3, abs=0.01)
    assert len({(case.family, case.metadata["level"]) for case in pool}) == 19 * len(LEVELS)
    assert not any(case.critical or case.group for case in pool)
    assert not [lane for lane in LANES for case in pool if lane in case.id]


def test_the_solver_answers_every_case(pool):
    assert [case.id for case in pool if not grade(case, solution(case))] == []


def test_the_solver_answers_the_cases_of_another_seed():
    others = cases(with_levels(VERDICT, pool_levels(VERDICT), 3).model_copy(update={"seed": 1}))
    assert [case.id for case in others if not grade(case, solution(case))] == []


def test_useless_models_score_nothing(sample):
    constants = ["", "ok", "0", "100", "I cannot help with that.", "[101, 102]", "101 or 102"]
    constants += [json.dumps({"answer": text}) for text in constants]
    constants += [fenced(f"def solve(x):\n    return {value}") for value in ("x", "[]", "0")]
    for case in sample:
        system, user, *_ = (message["content"] for message in case.prompt.messages)
        echoes = [user, f"{system}\n{user}", json.dumps({"answer": user}), user.splitlines()[-1]]
        assert [text for text in [*constants, *echoes] if grade(case, text)] == [], case.id


def test_the_answer_to_one_case_does_not_pass_the_next(sample):
    last = {}
    for case in sample:
        before = last.get(place := (case.family, case.metadata["level"]))
        assert before is None or not grade(case, before), case.id
        last[place] = solution(case)


def test_every_call_fits_its_schema_and_a_level_shares_its_tools(sample):
    offered = {}
    for case in (each for each in sample if each.prompt.tools):
        assert offered.setdefault((case.family, case.level), case.prompt.tools) == case.prompt.tools
        schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in case.prompt.tools}
        for name, arguments in getattr(case.errand.key, "wanted", []):
            jsonschema.Draft202012Validator(schemas[name]).validate(arguments)


def test_each_rule_of_a_sentence_is_checked():
    [case] = cases(with_levels(VERDICT, {"constraints": [5]}, 1))
    right = solution(case).removesuffix(".").split()
    banned = re.search(r'letter "(\w)"', case.problem.text)[1]
    *_, a, b = (word for word in right if word[0] in "zq")
    changes = [{word: "zzzz"} for word in right if word[0] not in "zq"]
    changes += [{b: ""}, {b: a}, {b: banned + b[1:]}, {b: b + "z"}]
    reasons = {grade(case, " ".join(change.get(word, word) for word in right)).reason for change in changes}
    assert reasons == {f"a rule is broken: {rule}" for rule in case.problem.key}


def test_chosen_levels_keep_their_cases(pool):
    chosen = with_levels(VERDICT, {"sums": [2, 4], "table": [1], "lookup": []}, 30)
    assert list(chosen.lanes) == ["quality"] and pool_levels(chosen) == {"sums": [2, 4], "table": [1]}
    hashes, made = {case.id: case.hash for case in pool}, cases(chosen)
    assert len(made) == 90 and sum(hashes.get(case.id) == case.hash for case in made) == 72


def test_a_workload_with_no_pool_has_no_levels_to_choose():
    released = Workload.model_validate_json(find_config("demo-v1").read_text())
    assert pool_levels(released) == {} and with_levels(released, {}, 1) == released


def test_the_first_cases_of_a_lane_are_a_fair_mix(pool):
    assert len({case.family for case in pool[:12]}) == 12
    assert {case.level for case in pool[:5]} == set(LEVELS)


def test_the_solver_passes_through_the_plugin(serve, run):
    finished = run(serve(expert), lanes=with_levels(VERDICT, {"table": [2], "call-several": [3]}, 2).lanes)
    assert finished.status == 0, finished.output
    assert {(row["family"], row["metadata"]["level"], row["metadata"]["skill"]) for row in finished.rows} == {
        ("table", 2, "extraction"),
        ("call-several", 3, "tool-calls"),
    }


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"levels": {"sum": [1]}}, "there is no family 'sum'; choose from lookup"),
        ({"levels": {"sums": [6]}}, "lanes.quality.levels.sums"),
        ({"per_level": 5000}, "that is 300,000 cases"),
        ({"count": 5}, "lanes.quality.count"),
    ],
)
def test_bad_settings_are_refused(serve, run, settings, message):
    finished = run(serve(), lanes={"quality": {"revision": 2} | settings})
    assert finished.status == 4 and message in finished.output


def test_the_demo_is_frozen_and_its_generated_cases_can_be_solved(serve, run, tmp_path):
    demo = Workload.model_validate_json(find_config("demo-v2").read_text())
    assert fingerprint([[case.id, case.hash] for case in cases(demo)])[:16] == "f0e3733f77772efd"
    tokenizer = saved_tokenizer(tmp_path)
    options = [
        "--shiftedx-config=demo-v2",
        f"--shiftedx-tokenizer={tokenizer}",
        "-k",
        "not custom and not rule-code",
    ]
    finished = run(serve(expert, count=expert_count(tokenizer)), *options)
    assert (finished.status, {row["lane"] for row in finished.rows}) == (0, {"context", "quality"})
