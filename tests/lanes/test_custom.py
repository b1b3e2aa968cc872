import json

import pytest

from pytest_shiftedx.endpoint.messages import Reply
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.lanes.custom import CustomSettings, make_cases
from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.run.plan import Plan, read_spec
from pytest_shiftedx.run.settings import make_settings


def case(expected, **fields):
    row = {"prompt": "Which?", "expected": expected} | fields
    return next(make_cases(CustomSettings(cases=[row]), 0))


@pytest.mark.parametrize(
    ("expected", "reply", "outcome"),
    [
        ("New York", '{"answer": "  new \\n YORK "}', "pass"),
        ("Straße", '{"answer": "STRASSE"}', "pass"),
        ("42", '{"answer": 42}', "pass"),
        ("3.10", '{"answer": 3.10}', "pass"),
        ("TRUE", '{"answer": true}', "pass"),
        ('[1, "a"]', '{"answer": [1,"a"]}', "pass"),
        ("yes", " Yes\n", "pass"),
        ("yes", '{"answer": "yes."}', "wrong"),
        ("007", '{"answer": 7}', "wrong"),
        ("42", '{"answer": 42.0}', "wrong"),
        ("yes", '{"answer": "yes or no"}', "wrong"),
        ("yes", '{"answer": ["yes"]}', "wrong"),
        ("yes", '{"answer": "no"} {"answer": "yes"}', "unparsed"),
        ("yes", "I would not say yes", "unparsed"),
        ("yes", "", "unparsed"),
        ("36", r"The final answer is: $\boxed{36}$", "pass"),
        ("B", '{"answer": B, "confidence": 0.9}', "pass"),
        ("2", r'{"reasoning": "\(1+1\)", "answer": "2"}', "pass"),
        (r"\frac{1}{2}", r'{"answer": "\frac{1}{2}"}', "pass"),
        (r"\frac{1}{2}", r"So it is $\boxed{\frac{1}{2}}$.", "pass"),
        ("New York", "**New York**", "pass"),
        ("36", "Final Answer: The final answer is $36$. I hope it is correct.", "pass"),
        ("New York", "Let me think.\n**Answer:** New York\n\nIt is the largest.", "pass"),
        ("New York", "The answer is New York, because it is the largest.", "pass"),
        ("New York", "The answer is New York City.", "wrong"),
        ("New York", "The answer is New York or Boston.", "wrong"),
        ("New York", "Answer: New York. Or maybe Boston.", "unparsed"),
        ("New York", '{"answer": "New York"}\nThe answer is based on the census.', "pass"),
        ("New York", '{"answer": "Boston"}\nWait, I made a mistake. It is New York.', "pass"),
        ("New York", '{"answer": "New York"}\nWait, I made a mistake. It is Boston.', "wrong"),
        ("New York", '{"answer": "New York"}\nActually, it is Boston.', "wrong"),
        (["NYC", "New York"], '{"answer": "new york"}', "pass"),
        (["NYC", "New York"], '{"answer": "York"}', "wrong"),
    ],
)
def test_grading_is_a_normalised_exact_match(expected, reply, outcome):
    assert case(expected).grade(Reply(content=reply)).outcome == outcome


CITIES = {"match": "choice", "choices": ["Rome", "Paris", "Both A and B", "Oslo"]}


@pytest.mark.parametrize(
    ("fields", "expected", "right", "not_right"),
    [
        (
            {"match": "number"},
            "57,500",
            [
                '{"answer": "57,500"}',
                "$57500.00",
                "57 500 pounds",
                "57500kg",
                "about 57.5 thousand",
                "5.75e4",
            ],
            ["57,501", "57.500", "-57500", "57500 or 57501", "57500 + x", r"57500\pi", "at least 57500"],
        ),
        ({"match": "number"}, "0.50", ["1/2", r"\boxed{\frac{1}{2}}", ".5", "1/2 or 0.5"], ["1", "2", "5"]),
        (
            {"match": "number"},
            "60",
            ['{"answer": "60%"}', "Sixty."],
            ["sixty-one", "60^2", "sqrt(60)", "No one"],
        ),
        (
            CITIES,
            "B",
            [
                "B",
                "(b)",
                "B. Paris",
                "paris",
                '{"answer": B}',
                "A city on the Seine, so B.",
                "A is wrong. B is right.",
            ],
            [
                "A",
                "A or B",
                "B, D",
                "Both A and B",
                "C. Both A and B",
                "Rome",
                "It is not B.",
                "A. Rome\nB. Paris",
            ],
        ),
        ({"match": "choice"}, "A", ["A", "The answer is A because it is larger."], ["A good question.", "B"]),
        (
            {"match": "contains"},
            ["30 days", "a month"],
            ["You have **30 days**.", "Up to a month.", "A week. Wait, I made a mistake: 30 days."],
            [
                "130 days",
                "I thought of 30 days. The answer is a week.",
                "not 30 days",
                "14 days or 30 days",
                "30 days. I was wrong: a week.",
                r"30 days? \boxed{7}",
            ],
        ),
        (
            {"match": "regex"},
            r"^[A-Z]{2}\d+$",
            ["AB12", '{"answer": "AB12"}', "`AB12`"],
            ["ab12", "AB12 or AB13"],
        ),
        (
            {"match": "json"},
            {"n": 3, "tags": ["a"]},
            ['{"tags": ["a"], "n": 3.0}', 'Sure:\n```json\n{"n": 3, "tags": ["a"]}\n```\nDone [1].'],
            ['{"n": "3", "tags": ["a"]}', '{"n": 3}', '{"n": 4, "tags": []} or {"n": 3, "tags": ["a"]}'],
        ),
        (
            {"match": "json"},
            [1, True],
            ["[1, true]", "It is [1, true].", '{"answer": [1, true]}'],
            ["[1, 1]", "1"],
        ),
    ],
    ids=range(9),
)
def test_each_match_takes_the_answer_in_any_wrapping_and_no_other(fields, expected, right, not_right):
    own = case(expected, **fields)
    assert [text for text in right if not own.grade(Reply(content=text))] == []
    echo = "\n".join(message["content"] for message in own.prompt.messages)
    assert [text for text in [*not_right, "", echo] if own.grade(Reply(content=text))] == []
    assert not own.grade(Reply(reasoning=right[0]))


def test_text_that_stands_only_in_an_echo_is_not_contained():
    own = case("Paris", match="contains", prompt="Is Paris the capital? Name the capital of France.")
    assert not own.grade(Reply(content=own.question)) and own.grade(Reply(content=f"{own.question} Paris."))


TOOLS = [{"name": "track", "parameters": {"type": "object", "properties": {"id": {"type": "string"}}}}]
TRACK = {"name": "track", "arguments": {"id": "7"}}


@pytest.mark.parametrize(
    ("expected", "arguments", "reason"),
    [
        (TRACK, ['{"id": "7"}'], None),
        (TRACK, ['{"id": 7}'], "wrong type: id is number, not string"),
        (TRACK, [], "no call: the reply is text"),
        ([TRACK, TRACK], ['{"id": "7"}'], "missing call: track"),
        ([[TRACK], []], [], None),
        ([], ['{"id": "7"}'], "extra call: track, though no tool is needed"),
    ],
)
def test_a_tool_call_is_graded_as_in_the_tools_lane(expected, arguments, reason):
    own = case(expected, match="tool-call", tools=TOOLS)
    reply = Reply(content="On it.", tool_calls=[{"name": "track", "arguments": each} for each in arguments])
    assert (own.grade(reply).reason, own.metadata["needs_call"]) == (
        reason,
        expected not in ([], [[TRACK], []]),
    )


def test_an_application_is_sent_as_written(serve, run, folder):
    call = {"id": "a1", "type": "function", "function": {"name": "track", "arguments": '{"id": "7"}'}}
    messages = [
        {"role": "user", "content": "Where is 7?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a1", "content": "Oslo"},
    ]
    row = {"system": "Be brief.", "messages": messages, "tools": TOOLS, "expected": "Oslo", "critical": True}
    (folder / "app.jsonl").write_text(json.dumps(row | {"family": "parcels", "group": "7"}))
    server = serve(lambda body: "It is in Oslo.")
    finished = run(server, "--shiftedx-cases=app.jsonl", "--shiftedx-match=Contains")
    [sent], [row] = server.case_requests, finished.rows
    assert sent["messages"] == [{"role": "system", "content": "Be brief."}, *messages]
    assert sent["tools"] == [{"type": "function", "function": TOOLS[0]}]
    assert [row[key] for key in ("outcome", "critical", "family", "group")] == ["pass", True, "parcels", "7"]


def test_a_run_says_which_columns_it_used_and_which_misses_are_only_spelling(serve, run, folder):
    (folder / "mine.csv").write_text("Task,Gold,Note\nPrice?,13.50,x\nCount?,4,y\n")
    finished = run(
        serve(lambda body: '{"answer": "$13.5"}'),
        "--shiftedx-cases=mine.csv",
        "--shiftedx-column=prompt=Task",
    )
    assert (
        "mine.csv: 2 cases; columns prompt=task, expected=gold; match exact; not used: note"
        in finished.output
    )
    figures = finished.summary["arms"][0]["lanes"]["custom"]["figures"]
    assert figures == {"Misses that --shiftedx-match=number would pass": 1}
    assert "Misses that --shiftedx-match=number would pass" in finished.output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            ["--shiftedx-cases=mine.csv"],
            "not used: label. Name the answers with --shiftedx-column=expected=NAME",
        ),
        (
            ["--shiftedx-cases=mine.csv", "--shiftedx-match=fuzzy"],
            "--shiftedx-match: Input should be 'exact'",
        ),
        (
            ["--shiftedx-cases=mine.csv", "--shiftedx-column=gold=label"],
            "there is no field 'gold'; choose from id",
        ),
        (["--shiftedx-match=number"], "--shiftedx-match needs --shiftedx-cases"),
    ],
)
def test_bad_options_are_refused(serve, run, folder, options, message):
    (folder / "mine.csv").write_text("prompt,label\nWho?,Bond\n")
    finished = run(serve(), *options)
    assert finished.status == 4 and message in finished.output


def test_a_miss_that_looks_right_is_explained():
    found = case("cafe\u0301").grade(Reply(content='{"answer": "Café"}'))
    assert found.outcome == "wrong" and "how its accents are encoded" in found.reason


def test_cut_prose_does_not_pass():
    assert case("yes").grade(Reply(content="yes", truncated=True)).outcome == "truncated"


def test_the_case_hash_is_frozen():
    assert case("yes").hash[:16] == "c2abc3e7af1d61cc"
    assert len({case("1").hash, case("2").hash, case("1", match="number").hash, case(["1", "2"]).hash}) == 4


def test_three_columns_keep_the_hash_of_their_workload():
    released = {"cases": [{"id": "a", "prompt": "Which?", "expected": "yes"}]}
    assert fingerprint(CustomSettings(**released).model_dump(mode="json")) == fingerprint(released)


def test_a_case_file_becomes_tests(serve, run, folder):
    (folder / "mine.csv").write_text("id,prompt,expected\n007,Who?,Bond\ncafé [1],Where?,Oslo\nc,When?,now\n")
    replies = {
        "Who?": '{"answer": "bond", "confidence": 0.75}',
        "Where?": "Oslo",
        "When?": '{"answer": "never"}',
    }
    server = serve(lambda body: replies.get(body["messages"][-1]["content"], "ok"))
    finished = run(server, "--shiftedx-cases=mine.csv")
    assert finished.status == 1
    keys = ("case_id", "outcome", "confidence", "metadata")
    assert [[row[key] for key in keys] for row in finished.rows] == [
        ["007", "pass", 0.75, {"form_followed": True}],
        ["café [1]", "pass", None, {"form_followed": False}],
        ["c", "wrong", None, {"form_followed": True}],
    ]
    assert "Bond" not in json.dumps(server.requests)


def test_prompts_without_answers_serve_for_drift(folder):
    rows = [
        {"system": "Be brief.", "messages": [{"role": "user", "content": "Hi"}], "prompt": "Write a poem"}
    ]
    (folder / "mine.json").write_text(json.dumps(rows))
    options = {"endpoint": ["http://127.0.0.1:8080"], "cases": "mine.json", "config": "drift-v2"}
    hooks = standalone_hooks()
    plan = Plan(read_spec(make_settings(options), with_lanes=True, hooks=hooks), hooks)
    [own] = [each for each in plan.lanes["drift"].cases if each.family == "own"]
    assert [message["content"] for message in own.prompt.messages] == ["Be brief.", "Hi", "Write a poem"]
    assert plan.lanes["custom"].cases == []
