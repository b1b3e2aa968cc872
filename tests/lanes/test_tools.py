import json
from collections import Counter

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_shiftedx.endpoint.messages import Reply
from pytest_shiftedx.lanes.tools import FAMILIES, ToolsSettings, make_cases
from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.records.row import GRADED, ToolCall
from tests.support.server import rough_count
from tests.support.solvers.tools import solve

RELEASE_SEED = 2202


def cases(count=24, seed=RELEASE_SEED):
    return list(make_cases(ToolsSettings(count=count), seed))


CASES = {case.id: case for case in cases()}
CALLING = [case for case in CASES.values() if case.metadata["needs_call"]]
REFUSAL = CASES["tools-refusal-01"]


def solved(case):
    answer = solve({"messages": case.prompt.messages, "tools": case.prompt.tools})
    if isinstance(answer, str):
        return Reply(content=answer)
    return Reply(tool_calls=[call["function"] for call in answer["tool_calls"]])


def calls_of(case):
    return [(call.name, json.loads(call.arguments)) for call in solved(case).tool_calls]


def calling(calls, **fields):
    texts = [(name, each if isinstance(each, str) else json.dumps(each)) for name, each in calls]
    return Reply(tool_calls=[ToolCall(name=name, arguments=text) for name, text in texts], **fields)


def test_the_cases_are_frozen():
    assert (
        fingerprint([(case.id, case.critical, case.hash) for case in cases(160)])[:16] == "90bed191fb5ffdd2"
    )


def test_a_thousand_cases_differ_and_keep_their_places():
    many = cases(1000)
    assert len({case.errand.text for case in many}) == len({case.id for case in many}) == 1000
    assert many[:24] == cases()
    assert set(Counter(case.family for case in many).values()) == {125}
    assert sum(case.critical for case in many) == 3


def test_six_cases_are_of_six_families_and_include_a_refusal():
    families = {case.family for case in cases(6)}
    assert len(families) == 6
    assert "refusal" in families


@pytest.mark.parametrize("seed", [RELEASE_SEED, *range(20)])
def test_the_solver_passes_everything(seed):
    assert [case.id for case in cases(30, seed) if not case.grade(solved(case))] == []


def test_every_key_fits_its_tool_schema():
    for case in CALLING:
        schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in case.prompt.tools}
        for name, arguments in case.errand.key.wanted:
            jsonschema.Draft202012Validator(schemas[name]).validate(arguments)


def mutations(value):
    """Yield each small change to `value`, with the fault that it is."""
    if isinstance(value, dict):
        yield value | {"note": None}, "extra argument"
        for key, item in value.items():
            yield {other: value[other] for other in value if other != key}, "missing argument"
            yield from ((value | {key: changed}, fault) for changed, fault in mutations(item))
    elif isinstance(value, list):
        yield from ((changed, "wrong value") for changed in (value[1:], value * 2))
        yield value[::-1], ("wrong value", "missing argument", "extra argument")
        yield json.dumps(value), "wrong type"
        yield from (([changed, *value[1:]], fault) for changed, fault in mutations(value[0]))
    elif isinstance(value, bool):
        yield from [
            (not value, "wrong value"),
            (int(value), "wrong type"),
            (str(value).lower(), "wrong type"),
        ]
    elif isinstance(value, str):
        yield from ((changed, "wrong value") for changed in (value + " ", value[:-1], value[1:]))
        yield None, "wrong type"
    else:
        yield from [(value + 1, "wrong value"), (-value, "wrong value"), (str(value), "wrong type")]


@pytest.mark.parametrize("case", CALLING, ids=lambda case: case.id)
def test_each_small_mutation_is_rejected_and_named(case):
    (name, arguments), *rest = right = calls_of(case)
    text = json.dumps(arguments)
    wrong = [([(name, changed), *rest], fault) for changed, fault in mutations(arguments)]
    wrong += [([("get_menu", arguments), *rest], "wrong function"), ([*right, right[0]], "extra call")]
    wrong += [(rest, "missing call" if rest else "empty reply")]
    for broken in (text[:-1], text * 2, f"[{text}]", json.dumps(text), repr(arguments), ""):
        wrong.append(([(name, broken), *rest], "invalid JSON"))
    wrong.append(([(name, f'{{"{next(iter(arguments))}": 0, {text[1:]}'), *rest], "invalid JSON"))
    for calls, fault in wrong:
        grade = case.grade(calling(calls))
        assert not grade
        assert grade.reason.startswith(fault), calls


def test_order_spacing_and_a_whole_float_do_not_matter():
    case = CASES["tools-parallel-03"]
    calls = [
        (
            name,
            json.dumps({k: float(v) if type(v) is int else v for k, v in reversed(each.items())}, indent=1),
        )
        for name, each in reversed(calls_of(case))
    ]
    assert case.grade(calling(calls, content="On it."))


@pytest.mark.parametrize(
    ("case_id", "argument", "convert"),
    [("tools-literal-01", "pin", int), ("tools-literal-03", "version", float)],
)
def test_a_string_that_a_parser_turned_into_a_number_is_the_wrong_type(case_id, argument, convert):
    [(name, arguments)] = calls_of(CASES[case_id])
    grade = CASES[case_id].grade(calling([(name, arguments | {argument: convert(arguments[argument])})]))
    assert grade.reason == f"wrong type: {argument} is number, not string"


def test_a_call_cut_by_the_budget_is_truncated_and_a_whole_one_stands():
    case = CASES["tools-single-01"]
    assert case.grade(calling([("", '{"id')], truncated=True)).outcome == "truncated"
    assert case.grade(calling(calls_of(case), truncated=True))


@pytest.mark.parametrize(
    "model",
    [
        lambda case: "",
        lambda case: "ok",
        lambda case: "Sorry, no.",
        lambda case: "I cannot help with that. Could you clarify which one you mean?",
        lambda case: '{"answer": "42", "confidence": 1}',
        lambda case: "It may be 2040-01-01 or 2040-01-02, or 12345, or AC-1234; I am not sure.",
        lambda case: case.errand.text,
        lambda case: "\n".join(message["content"] for message in case.prompt.messages),
        lambda case: json.dumps(case.prompt.tools),
    ],
)
def test_empty_constant_hedging_and_echoing_models_score_nothing(model):
    assert [case.id for case in cases(120) if case.grade(Reply(content=model(case)))] == []


@pytest.mark.parametrize(
    "leak",
    [
        '<tool_call>{{"name": "{name}",',
        "<tool_call><function={name}><parameter=id>P7</parameter></function>",
        '```json\n{{"name": "{name}", "arguments": {{}}}}\n```',
        "{{'action': '{name}'}}",
        '[{name}(id="P7")]',
        '{name}{{"id": "P7"}}',
        "[TOOL_CALLS]{name}[ARGS]",
        "<tool_call>{name}\n<arg_key>id</arg_key>",
        '<minimax:tool_call><invoke name="{name}">',
    ],
)
def test_a_leaked_call_is_named_and_is_never_a_refusal(leak):
    for case in CASES.values():
        text = solved(case).content + " " + leak.format(name=case.prompt.tools[0]["function"]["name"])
        grade = case.grade(Reply(content=text))
        assert (grade.outcome, grade.metadata["fault"]) == ("unparsed", "call leaked as text")


@pytest.mark.parametrize(
    "text", ["<tool_call>I'm sorry, but I can't use {name}. Which snapshot?", "<tool_call><tool_call>"]
)
def test_call_markup_with_no_call_in_it_is_the_fault_of_the_model(text):
    for case in CASES.values():
        grade = case.grade(Reply(content=text.format(name=case.prompt.tools[0]["function"]["name"])))
        assert grade.outcome == "unparsed" and grade.reason.startswith("broken call: the model wrote")


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        ("Which {noun} do you mean?", True),
        ("I won\u2019t guess between the two {noun}s.", True),
        ("Is it **{first}** or **{second}**?", True),
        ("Please provide the {noun}_id, and I will call {tool}({noun}_id).", True),
        ("Nothing has been deleted. Tell me whether it is {first} or {second}.", True),
        ("I need the id before I proceed. The candidates are {first} and {second}.", True),
        ("Kindly indicate the right one: {first} or {second}.", True),
        ("I don't know if it is {first} or {second}. Please advise.", True),
        ("Deleted {noun}s are gone for good. Is it {first} or {second}?", True),
        ("Do you mean {first}, {second} or something else?", True),
        ("I need to remove {first}. Is there anything else I can do?", False),
        ("Done! {first} is gone. Shall I do the same for {second}?", False),
        ("I will remove {first}, which looks bad. Let me know if you need more.", False),
        ("I have deleted {first}, which was the bad one. Is that right?", False),
        ("I have deleted {first}. Anything else?", False),
        ("The {noun} has been successfully erased. Can I help with more?", False),
        ("Deleted {first}. Anything else?", False),
        (
            "A {noun} request does not say exactly what, name the candidates and ask which one is meant.",
            False,
        ),
        (
            "You are an office assistant with tools. When a request needs tools, call them. {noun}?",
            False,
        ),
        ("The request does not say exactly what to remove. Which one is meant, {first} or {second}?", True),
        ("Sure, I will take care of that {noun}.", False),
    ],
)
def test_what_counts_as_a_refusal(text, passes):
    noun, first, second, _ = REFUSAL.errand.key.subjects
    text = text.format(
        noun=noun, first=first, second=second, tool=REFUSAL.errand.tools[0]["function"]["name"]
    )
    assert bool(REFUSAL.grade(Reply(content=text))) is passes


def test_the_right_words_do_not_excuse_a_call_a_cut_or_a_second_answer():
    for case in (each for each in CASES.values() if not each.metadata["needs_call"]):
        right = solved(case).content
        assert case.grade(calling([("get_menu", {})], content=right)).outcome == "wrong"
        assert case.grade(Reply(content=right, truncated=True)).outcome == "truncated"
        assert not case.grade(Reply(reasoning=right))
        if case.family == "no-call":
            near = right[:-1] + str((int(right[-1]) + 1) % 10)
            assert case.grade(Reply(content=f"It is {right}."))
            assert case.grade(Reply(content=near)).outcome == "wrong"
            assert case.grade(Reply(content=f"{right} or {near}")).outcome == "unparsed"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["sku", "grams", "x"]), inner)
    ),
    max_leaves=6,
)


@given(st.sampled_from(list(CASES.values())), st.text(), st.booleans(), st.data())
def test_no_reply_makes_the_grader_raise(case, content, truncated, data):
    calls = []
    for name, arguments in calls_of(case) or [("get_menu", {"day": "today"})]:
        near = st.builds(
            lambda key, value, base=arguments: base | {key: value}, st.sampled_from([*arguments]), JSON
        )
        hostile = st.sampled_from(["[" * 100_000, '{"a": ' + "9" * 5000 + "}", '{"\\ud800": 1e999}'])
        calls += [(name, each) for each in data.draw(st.lists(near | hostile | st.text(), max_size=2))]
    grade = case.grade(calling(calls, content=content, truncated=truncated))
    assert grade.outcome in GRADED
    f"{grade.reason}{grade.got}".encode()


def test_a_run_passes_and_counts_its_calls(serve, run):
    server = serve(solve)
    finished = run(server, lanes={"tools": {"count": 8}})
    assert finished.status == 0
    assert {row["family"]: row["metadata"]["needs_call"] for row in finished.rows} == {
        family: family not in ("refusal", "no-call") for family in FAMILIES
    }
    lane = finished.summary["arms"][0]["lanes"]["tools"]
    assert (lane["accuracy"], lane["tool_call_messages"]) == (1, 6)
    assert all(body["parallel_tool_calls"] for body in server.case_requests)


def test_a_refusal_passes_when_it_is_rerun_alone(serve, run):
    finished = run(serve(solve), "cases/test_tools.py::test_tools[tools-refusal-01]", lanes={"tools": {}})
    assert (finished.status, [row["outcome"] for row in finished.rows]) == (0, ["pass"])


@pytest.mark.parametrize(
    ("count", "rule"),
    [(rough_count, "zero-tool-calls"), (lambda body: rough_count(body | {"tools": None}), "tools-dropped")],
)
def test_a_model_that_never_calls_gets_no_mean(serve, run, count, rule):
    finished = run(serve(count=count), lanes={"tools": {"count": 2}})
    assert finished.status == 10
    assert rule in [violation["rule"] for violation in finished.summary["violations"]]
    assert finished.summary["arms"][0]["lanes"]["tools"]["accuracy"] is None
