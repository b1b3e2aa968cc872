import json

import pytest

from pytest_shiftedx.endpoint.messages import Reply
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.lanes.custom import CustomSettings, make_cases
from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.records.case_sources import read_case_file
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


@pytest.mark.parametrize(
    ("question", "expected", "right", "wrong"),
    [
        ("Profit?", "70000", "$70,000", "$7,000"),
        ("How many?", "42", "42.0", "42 or 43"),
        ("Change?", "-1,200.5", "-1200.50", "1200.5"),
        ("Share?", "45%", "45 percent", "54%"),
        ("How much is it?", "3.10", "$3.1", "3.01"),
        ("Which Python?", "3.10", "3.10", "3.1"),
        ("Which version?", "3.1", "3.1", "3.10"),
        ("Agent?", "007", "007", "7"),
        ("Part?", "12e3", "12E3", "12000"),
        ("Whom do I call?", "+3120555", "+3120555", "3120555"),
        ("Which day?", "3/4", "3/4", "0.75"),
        ("Which?\nA) Rome\nB) Paris", "B", "(B) Paris", "A"),
        ("Which vitamin?", "B", "b", "B) 12"),
        ("Extract it.", '{"n": 3, "m": 1}', {"m": 1, "n": 3.0}, {"n": 4, "m": 1}),
    ],
)
def test_a_key_is_graded_as_the_kind_that_it_plainly_is(question, expected, right, wrong):
    own = case(expected, prompt=question)
    grades = [bool(own.grade(Reply(content=json.dumps({"answer": each})))) for each in (right, wrong)]
    assert grades == [True, False]
    assert own.hash == case(expected, prompt=question, match="exact").hash


def answering(answer):
    return lambda body: json.dumps({"answer": answer})


@pytest.mark.parametrize(("options", "passed"), [([], 1), (["--shiftedx-match=exact"], 0)])
@pytest.mark.parametrize(
    "stored", [{}, {"grader_version": 2, "outcome": "wrong", "passed": False, "metadata": {}}]
)
def test_both_arms_are_graded_alike_however_the_baseline_was(
    serve, run, bench, folder, stored, options, passed
):
    (folder / "mine.csv").write_text("prompt,expected\nProfit?,70000\n")
    server = serve(answering("$70,000"))
    [row] = run(server, "--shiftedx-cases=mine.csv", "--shiftedx-label=old", output="old").rows
    (folder / "old/custom.jsonl").write_text(json.dumps(row | stored) + "\n")
    gate = "--shiftedx-baseline=old", "--shiftedx-gate=significant"
    done = run(server, "--shiftedx-cases=mine.csv", *gate, *options)
    bench("summarize", "old", "run", "--baseline=old", "--output=both.json")
    for summary in (done.summary, json.loads((folder / "both.json").read_text())):
        assert [arm["lanes"]["custom"]["passed"] for arm in summary["arms"]] == [passed, passed]
        assert summary["comparisons"][0]["lanes"]["custom"]["pairs"] == 1


def test_a_stored_miss_that_was_only_spelling_passes_when_its_run_is_resumed(serve, run, folder):
    (folder / "mine.csv").write_text("prompt,expected\nProfit?,70000\n")
    server = serve(answering("$70,000"))
    [row] = run(server, "--shiftedx-cases=mine.csv").rows
    older = {"grader_version": 2, "outcome": "wrong", "passed": False, "metadata": {}}
    (folder / "run/custom.jsonl").write_text(json.dumps(row | older) + "\n")
    done = run(server, "--shiftedx-cases=mine.csv")
    passed = done.summary["arms"][0]["lanes"]["custom"]["passed"]
    assert (done.status, passed, len(server.case_requests)) == (0, 1, 1)


QUESTIONS = {
    "Paris": "What is the capital of France?",
    "Berlin": "What is the capital of Germany?",
    "New Delhi": "What is the capital of India?",
    "France": "Which country makes Comte?",
    "Austin": "Where is the shop?",
    "Friday": "When does it come?",
    "14": "How many are left?",
    "30 days": "How long may I wait?",
    "positive": "Is this positive or negative: I love it.",
    "negative": "Is this positive or negative: I hate it.",
    "Mars": "List the inner planets.",
    "Lennon": "Who wrote it?",
    "green": "What colour is it?",
    "Ahoy": "Greet me as a pirate.",
}


@pytest.mark.parametrize(
    ("key", "right", "guesses"),
    [
        (
            "Paris",
            [
                "The capital of France is Paris.",
                "Paris, France.",
                "Sure, Paris, of course!",
                "It is Paris, not Berlin.",
                "Paris is the capital, and it is older than Berlin and New Delhi.",
                "One thinks of Lyon, Paris, Nice. The capital is Paris.",
                "Paris. Berlin is the capital of Germany.",
                "Candidates:\n- Lyon\n- Paris\n\nThe capital is Paris.",
            ],
            [
                "Paris, Berlin",
                "It is Paris, Berlin and New Delhi.",
                "Berlin Paris New Delhi",
                "Lyon, Paris, Nice",
                "Paris, Lyon, or Nice",
                "1. Lyon\n2. **Paris**\n3. Nice",
                "Paris? Lyon? Nice?",
                "Paris / Berlin",
                "It is one of Lyon, Nice and Paris.",
                "It could be Paris. It could be Lyon.",
                "Possible answers:\n- Paris, a large city\n- Lyon, a smaller one",
                " ".join(f"To one question the answer would surely seem {key}." for key in QUESTIONS),
            ],
        ),
        ("30 days", ["You have 30 days, from 1 May."], ["7 days, 30 days, 90 days", "30 days; 14"]),
        ("Friday", ["On Friday, 14 March."], ["Monday, Tuesday, Friday"]),
        ("positive", ["It is positive, not negative."], ["positive, negative", "negative\npositive"]),
        ("green", ["It is green, soft, round."], ["red, green, blue"]),
        ("Austin", ["In Austin, Texas, USA."], ["Austin, Paris, Berlin"]),
        ("Mars", ["Mercury, Venus, Earth, Mars"], []),
        ("Lennon", ["Harrison, Lennon and Starr."], ["Maybe Harrison, Lennon and Starr."]),
        ("Ahoy", ["Ahoy, matey, welcome!"], []),
    ],
    ids=range(9),
)
def test_contains_passes_a_sentence_and_no_list_of_guesses(key, right, guesses):
    rows = [{"prompt": text, "expected": each, "match": "contains"} for each, text in QUESTIONS.items()]
    [own] = [each for each in make_cases(CustomSettings(cases=rows), 0) if each.expected == key]
    assert [text for text in right if not own.grade(Reply(content=text))] == []
    assert [text for text in guesses if own.grade(Reply(content=text))] == []


@pytest.mark.parametrize(
    ("cells", "right", "wrong"),
    [
        (["icontains:Paris"], "It is paris.", "It is Rome."),
        (["contains-any: Lyon, Paris"], "It is Paris.", "It is Rome."),
        (["icontains-all:red,blue"], "Blue\nand red.", "Blue."),
        (["equals:70000"], "$70,000", "7"),
        (["Note: 10:30"], "Note: 10:30", "10:30"),
        ([r"regex:^\d+$"], "12", "a12"),
        (["starts-with:Dear (a)"], "Dear (a) Ada", "O Dear (a)"),
        (["icontains:Paris", "", "not-icontains:sorry"], "Paris.", "Sorry, Paris."),
    ],
)
@pytest.mark.parametrize("name", ["tests.csv", "tests.jsonl"])
def test_a_promptfoo_assertion_is_read(tmp_path, name, cells, right, wrong):
    row = {"question": "Which?"} | {f"__expected{n or ''}": cell for n, cell in enumerate(cells)}
    table = f"{';'.join(row)}\n{';'.join(row.values())}"
    (tmp_path / name).write_text(table if name.endswith("csv") else json.dumps(row))
    [own] = make_cases(CustomSettings(cases=read_case_file(tmp_path / name).cases), 0)
    assert [bool(own.grade(Reply(content=text))) for text in (right, wrong)] == [True, False]


@pytest.mark.parametrize(
    ("fixed", "header"),
    [("Who?,Bond\nWhere?,Oslo\n", "prompt,expected\n"), ("b,Where?,Oslo\na,Who?,Bond\n", "id,prompt,gold\n")],
)
def test_regrade_takes_corrected_keys_and_its_run_goes_on_with_them(serve, run, bench, folder, fixed, header):
    (folder / "mine.csv").write_text(header + fixed.replace("Bond", "Bnod"))
    (folder / "fixed.csv").write_text(header + fixed)
    server = serve(lambda body: "It is Bond." if "Who?" in str(body) else "In Oslo.")
    run(server, "--shiftedx-cases=mine.csv", "--shiftedx-match=contains")
    assert "Regraded 2 rows, and 1 changed" in bench("regrade", "run", "--cases=fixed.csv", "--output=new")[1]
    resumed = run(server, "--shiftedx-cases=fixed.csv", "--shiftedx-match=contains", output="new")
    assert (resumed.status, len(resumed.rows), len(server.case_requests)) == (0, 2, 2), resumed.output
    (folder / "fixed.csv").write_text(header + fixed.replace("Who?", "Whom?"))
    output = bench("regrade", "run", "--cases=fixed.csv", "--output=other")[1]
    assert "0 changed" in output and "fixed.csv does not ask their questions" in output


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


def test_a_run_says_which_columns_it_used_and_how_it_grades(serve, run, folder):
    (folder / "mine.csv").write_text("Task,Gold,Note\nPrice?,13.50,x\nCount?,4,y\n")
    finished = run(
        serve(lambda body: '{"answer": "$13.5"}'),
        "--shiftedx-cases=mine.csv",
        "--shiftedx-column=prompt=Task",
    )
    assert (
        "mine.csv: 2 cases; columns prompt=task, expected=gold; match number; not used: note"
        in finished.output
    )
    assert [row["outcome"] for row in finished.rows] == ["pass", "wrong"]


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
