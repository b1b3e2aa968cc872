import json
import re
from collections import Counter

import pytest

from pytest_shiftedx.endpoint.messages import Reply
from pytest_shiftedx.errors import InputError, Skipped
from pytest_shiftedx.lanes import quality
from pytest_shiftedx.lanes.quality import FAMILIES, QualitySettings, make_cases
from pytest_shiftedx.lanes.quality.case import Question
from pytest_shiftedx.lanes.registry import LANES
from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.records.workload import find_config
from pytest_shiftedx.sandbox import Result, Sandbox
from tests.support.solvers.quality import solve
from tests.support.solvers.quality_code import pipeline, write_function

RELEASE = json.loads(find_config("suites-release-v1").read_text())


def cases(seed=RELEASE["seed"], **settings):
    return list(make_cases(QualitySettings(**RELEASE["lanes"]["quality"] | settings), seed))


class Trusting:
    """Runs the tests' own code in this process, which is far quicker than the sandbox."""

    def call(self, files, calls):
        names = {}
        exec(files["solution.py"], names)
        return [Result(names["solve"](*json.loads(json.dumps(call.args)))) for call in calls]


def grade(case, text, sandbox=None, truncated=False):
    return case.grade(Reply(content=text, truncated=truncated), sandbox or Trusting())


def solution(case):
    return solve({"messages": case.prompt.messages})


def fenced(code):
    return f"```python\n{code}\n```"


@pytest.fixture(scope="module")
def sandbox():
    sandbox = Sandbox()
    try:
        sandbox.require()
    except Skipped as error:
        pytest.skip(str(error))
    return sandbox


@pytest.fixture
def exercise():
    return cases(count=1, families=["code-pipeline"], levels=[1])[0]


def test_the_release_cases_are_frozen():
    assert fingerprint([[case.id, case.hash, case.critical] for case in cases()])[:16] == "f4d1ae0c71aee912"


@pytest.mark.parametrize("seed", [RELEASE["seed"], *range(20)])
def test_the_solver_answers_every_case(seed):
    assert [case.id for case in cases(seed) if not grade(case, solution(case))] == []


def test_the_solver_leaves_other_requests_alone():
    for content in ("What is 2 + 2?", [{"type": "text", "text": "What is shown?"}], None):
        assert solve({"messages": [{"role": "user", "content": content}]}) is None


@pytest.mark.parametrize(
    "settings", [{}, {"levels": [1]}, *({"levels": [1], "families": [name]} for name in FAMILIES)], ids=str
)
def test_a_thousand_cases_all_differ(settings):
    made = cases(count=1000, **settings)
    assert len({case.id for case in made}) == len({case.problem.text for case in made}) == 1000


def test_a_family_that_runs_dry_is_an_input_error(monkeypatch):
    monkeypatch.setitem(quality.FAMILIES, "radix", ("reasoning", lambda dice, level: Question("Same?", 1)))
    with pytest.raises(InputError, match="radix has run out of different cases at level 1"):
        cases(count=2, families=["radix"], levels=[1])


def test_a_case_depends_on_its_id_and_the_seed_alone():
    hashes = {case.id: case.hash for case in cases(count=200)}
    assert [case.id for case in cases(count=10)] == list(hashes)[:10]
    assert all(
        hashes[case.id] == case.hash for case in cases(count=8, families=["routes", "radix"], levels=[3])
    )
    assert not set(hashes.values()) & {case.hash for case in cases(seed=1)}


def test_small_counts_are_spread():
    ten = cases(count=10)
    assert len({case.family for case in ten}) == 10
    assert min(Counter(case.kind for case in ten).values()) == 2 and len({case.kind for case in ten}) == 4
    assert sorted(Counter(case.level for case in ten).values()) == [3, 3, 4]
    assert 0 < sum(case.critical for case in ten) < sum(case.critical for case in cases()) == 4
    assert len({(case.family, case.level) for case in cases(count=42)}) == 14 * 3
    assert not any(case.runs_code for case in cases(count=4, levels=[1]))


def test_no_id_names_another_lane():
    assert {lane for lane in LANES for case in cases() if lane in case.id} == {"quality"}


def test_lazy_models_score_nothing():
    constants = ["", "yes", "0", "1", "42", "100", "[1, 2, 3, 4]", "2025-01-01", "ABCD"]
    constants += [json.dumps({"answer": text, "confidence": 1}) for text in constants]
    constants += [fenced(f"def solve(x):\n    return {value}") for value in ("x", "[]", "0", "None")]
    for case in cases(count=126):
        system, user = (message["content"] for message in case.prompt.messages)
        assert not any(grade(case, text) for text in [*constants, user, system + user, case.problem.text])


def test_no_answer_is_common():
    answers = Counter(case.problem.answer for case in cases(count=1000, levels=[1]) if not case.runs_code)
    assert max(answers.values()) <= 5


def mutations(answer):
    if isinstance(answer, list):
        return [
            answer[1:],
            answer[:-1],
            answer[::-1],
            answer + answer[:1],
            [answer[1], answer[0], *answer[2:]],
        ]
    if isinstance(answer, int):
        return [answer + 1, answer - 1, -answer, answer * 10, answer + 0.5, f"1{answer}", f"<{answer}"]
    return [answer[1:], answer[:-1] + chr(ord(answer[-1]) ^ 1), answer + answer[-1], f"not {answer}"]


def test_mutated_and_hedged_answers_fail():
    for case in cases(count=84):
        if not case.runs_code:
            right = json.loads(solution(case))["answer"]
            assert grade(case, f"The answer is {right}.").metadata == {"form_followed": False}
            assert grade(case, f"The answer is {right}.")
            for wrong in mutations(right):
                forms = [json.dumps({"answer": each}) for each in (wrong, right, f"{right} or {wrong}")]
                hedges = [forms[0] + forms[1], forms[1] + forms[0], forms[2], f"{right} or {wrong}"]
                assert [text for text in [forms[0], *hedges] if grade(case, text)] == []


def test_hidden_inputs_notice_a_missing_step():
    for case in cases(count=30, families=["code-pipeline"]):
        steps = re.findall(r"^\d\. (.*)", case.problem.text, re.MULTILINE)
        for index in range(len(steps)):
            assert not grade(case, fenced(pipeline(steps[:index] + steps[index + 1 :])))


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("in x if v > ", "in x if v >= "),
        ("if v < ", "if v <= "),
        ("int(v / ", "(v // "),
        ("x[i] <= x[i - 1]", "x[i] < x[i - 1]"),
        ("pairs[0]", "pairs[-1]"),
        ("reverse=True", "reverse=False"),
        ("int(a / 2)", "a // 2"),
        ("push(b - a)", "push(a - b)"),
        ("a % 2 == 1", "a % 2 == 0"),
        ("push(a - 1);", "push(a);"),
        ("if stack != before:", "if True:"),
        ("steps + 1", "steps + 2"),
        (".get(w, 0)", ".get(w, 1)"),
    ],
)
def test_hidden_inputs_notice_a_slip(right, wrong):
    exercises = cases(count=24, families=["code-pipeline", "code-machine"])
    codes = [(case, write_function(case.problem.text)) for case in exercises]
    if right in ("if stack != before:", "steps + 1"):
        codes = [(case, code) for case, code in codes if case.level == 3]
    grades = [grade(case, fenced(code.replace(right, wrong))) for case, code in codes if right in code]
    assert grades and not any(grades)


def test_code_is_read_in_the_forms_that_models_write(exercise):
    code = write_function(exercise.problem.text)
    for text, confidence, form in [
        (f"Here:\n{fenced(code)}\nUse:\n```\nsolve([1])\n```\n**Confidence:** 0.8", 0.8, True),
        (fenced(code).replace("\n", "\r\n"), None, True),
        (f"```py\n{code}\n", None, True),
        (f"{fenced(code)}\nAgain:\n{fenced(code)}\nConfidence: 80", None, True),
        (f"```python\n{code}\nConfidence: 0.8\n```", 0.8, True),
        (f"{code}\nConfidence: 0.8", 0.8, False),
        (json.dumps({"answer": code, "confidence": 0.8}), 0.8, False),
        (json.dumps({"answer": fenced(code)}), None, False),
    ]:
        found = grade(exercise, text)
        assert (found.outcome, found.confidence, found.metadata["form_followed"]) == (
            "pass",
            confidence,
            form,
        )


def test_drafts_may_come_before_the_block_that_has_the_confidence(exercise):
    right, other = write_function(exercise.problem.text), "def solve(x): return x"
    reply = "```python\n{}\n```\n{}\n```python\n{}\n```\nConfidence: 0.9"
    assert grade(exercise, reply.format(other, "That misses a step. Corrected:", right)).confidence == 0.9
    assert grade(exercise, reply.format(other, "That misses a step. Corrected:", right))
    assert grade(exercise, reply.format(right, "Wait, I made a mistake.", other)).outcome == "wrong"
    for lead_in in ("", "Or:", "Another option.", "Alternatively, you can write it like this:"):
        assert grade(exercise, reply.format(other, lead_in, right)).outcome == "unparsed"
        assert grade(exercise, reply.format(right, lead_in, other)).outcome == "unparsed"
        assert grade(exercise, reply.format(right, lead_in, f"{right}  # the same"))


@pytest.mark.parametrize(
    "reply",
    [
        "Here is the function solve(numbers):\n\n{code}\n\nConfidence: 0.85",
        "Sure.\n{code}\nIt keeps the order of the list.",
        "```python\n{code}\n```\nCall it like this:\n```python\ndef solve(x): ...\n```",
        "```python\n{code}\n\ndef solve(x):\n    pass\n```",
        "```python\nimport math\n```\nThen:\n```python\nmath.pi\n{code}\n```",
    ],
)
def test_code_is_read_without_a_fence_and_beside_a_stub(exercise, reply):
    assert grade(exercise, reply.format(code=write_function(exercise.problem.text)))


def test_two_functions_or_a_draft_are_no_answer(exercise):
    right, other = fenced(write_function(exercise.problem.text)), fenced("def solve(x): return x")
    assert grade(exercise, f"{other}\n{right}").outcome == "unparsed"
    assert grade(exercise, f"Let me think. Maybe\n{right}\nBut", truncated=True).outcome == "truncated"
    assert grade(exercise, right.removesuffix("```"), truncated=True).outcome == "truncated"
    assert grade(exercise, f"{right}\nThis works because", truncated=True).outcome == "pass"


@pytest.mark.parametrize(
    "code",
    [
        "def solve(x): raise SystemExit(0)",
        "import os\nos._exit(0)\ndef solve(x): return x",
        "def solve(x): print('25 passed')",
        "class Any(list):\n    def __eq__(self, other): return True\ndef solve(x): return Any()",
        "def solve(x): return oops(",
    ],
)
def test_only_returned_values_count(exercise, sandbox, code):
    found = grade(exercise, fenced(code), sandbox)
    assert found.outcome == "wrong" and found.reason.startswith("solve([")


def test_the_solver_passes_the_release_config_through_the_plugin(serve, run, sandbox):
    server = serve(lambda body: solve(body) or "ok")
    finished = run(server, "--shiftedx-config=suites-release-v1", "cases/test_quality.py")
    assert finished.status == 0, finished.output
    assert [row["outcome"] for row in finished.rows] == ["pass"] * 50
    assert finished.rows[0]["metadata"] == {"kind": "transformation", "level": 1, "form_followed": True}
    assert finished.summary["arms"][0]["lanes"]["quality"]["calibration"]["ece"] == pytest.approx(0.1)
    assert finished.manifest["sandbox"] == sandbox.isolation


def test_without_isolation_the_model_is_not_asked_for_code(serve, run, monkeypatch):
    monkeypatch.setattr("pytest_shiftedx.sandbox.backends.candidates", list)
    server = serve(lambda body: solve(body) or "ok")
    finished = run(server, lanes={"quality": {"count": 5}})
    assert sorted(row["outcome"] for row in finished.rows) == ["pass"] * 4 + ["skipped"]
    assert "Python function" not in json.dumps(server.requests)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"count": 0}, "lanes.quality.count"),
        ({"count": 10**9}, "lanes.quality.count"),
        ({"levels": [4]}, "lanes.quality.levels"),
        ({"families": ["route"]}, "there is no family 'route'; choose from records"),
    ],
)
def test_bad_settings_are_refused(serve, run, settings, message):
    finished = run(serve(), lanes={"quality": settings})
    assert finished.status == 4 and message in finished.output
