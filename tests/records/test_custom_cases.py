import csv
import json
from pathlib import Path

import pytest

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.lanes.custom import CustomSettings, make_cases
from pytest_shiftedx.records.case_sources import read_case_file

CLEAN = [("007", "Say, in\ntwo lines", "3.10"), ("2", 'A "café"; or', "true")]
ROWS = '007{0}"Say, in\ntwo lines"{0}3.10\n2{0}"A ""café""; or"{0}true\n'
CSV = "id,prompt,expected\n" + ROWS.format(",")
OBJECTS = [
    '{"id": "007", "prompt": "Say, in\\ntwo lines", "expected": 3.10}',
    '{"ID": 2, "Prompt": "A \\"café\\"; or", "expected": true, "note": [1]}',
]


def read(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    return [(case.id, case.prompt, case.expected) for case in read_case_file(tmp_path / name).cases]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", CSV),
        ("a.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("a.csv", CSV.replace("\n", "\r")),
        ("a.csv", "sep=;\nID;Prompt;Expected\n" + ROWS.format(";") + ";;\n\n"),
        ("a.tsv", "id\tprompt\texpected\n" + ROWS.format("\t")),
        ("a.txt", "My cases, May\n\n id , prompt , expected ,,\n" + ROWS.format(", ")),
        ("a.csv", "[draft] cases\n" + CSV + "id,prompt,expected\n"),
        ("a.csv", ',expected,note,id,prompt\n0,3.10,,007,"Say, in\ntwo lines"\n1,true,x,2,A "café"; or'),
        ("a.json", f"[{', '.join(OBJECTS)}]"),
        ("a.jsonl", "\ufeff" + "\r\n\r\n".join(OBJECTS)),
        ("a.json", "\r".join(OBJECTS)),
        ("a.jsonl", f"[\n{', '.join(OBJECTS)}]"),
        ("a.json", f'{{\n  "version": 2,\n  "cases": [{", ".join(OBJECTS)}]\n}}'),
        ("a.csv", "ID,Question,Answer\n" + ROWS.format(",")),
    ],
    ids=range(14),
)
def test_files_as_people_save_them(tmp_path, name, text):
    assert read(tmp_path, name, text) == CLEAN


def test_a_long_prompt_fits_in_a_cell(tmp_path):
    limit = csv.field_size_limit()
    assert read(tmp_path, "a.csv", f"id,prompt,expected\na,{'x' * 200_000},b") == [("a", "x" * 200_000, "b")]
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", CSV + "007,Again,x\n", "a.csv, line 5: duplicate id '007', first used at line 2"),
        (
            "a.json",
            f'[{OBJECTS[1]}, {{"id": "2 ", "prompt": "a", "expected": 1}}]',
            "item 2: duplicate id '2', first used at item 1",
        ),
        ("a.csv", CSV + "c,One, two,x\n", "line 5: has 4 cells, but the header has 3"),
        ("a.csv", CSV + 'c,"Open,x\nd,e,f\n', "line 5: a quoted cell does not end properly"),
        ("a.csv", CSV + "c,,Short\n", "line 5: prompt: is empty"),
        (
            "a.csv",
            "id,task,answer\n1,a,b\n",
            "(use --shiftedx-column=prompt=NAME); the file starts with: id,t",
        ),
        ("a.csv", "id,prompt,expected,Expected\n1,a,b,c\n", "names the column expected twice"),
        ("a.csv", "id,prompt,expected\n", "holds no cases"),
        ("a.csv", "", "the file is empty"),
        ("a.json", "[]", "holds no cases"),
        ("a.json", "[1]", "item 1: must be an object with a prompt"),
        (
            "a.json",
            '{\n  "prompt": "a"\n}\n{\n  "prompt": "b"\n}',
            "line 1: must hold a JSON list, or one whole object on each line",
        ),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.jsonl", OBJECTS[0] + "\n{oops", "line 2, column 2: is not valid JSON"),
        ("a.jsonl", OBJECTS[0] + '\n{"expected": "b"}', "line 2: prompt: is empty"),
        ("a.jsonl", '{"prompt": "b", "expected": [["c"]]}', "expected: must be a text or a list of texts"),
        (
            "a.jsonl",
            '{"task": "b"}',
            "none of task is known as a prompt; choose with --shiftedx-column=prompt=",
        ),
        (
            "a.csv",
            "input,question\na,b",
            "question and input could each be prompt; choose with --shiftedx-column",
        ),
        (
            "a.csv",
            "prompt,expected,match\na,1;5,number",
            "line 2: expected: '1;5' does not suit match number",
        ),
        ("a.csv", 'prompt,expected,match\na,"1,5",number', "write one number with a decimal point"),
        ("a.csv", "prompt,expected,match\na,(,regex", "does not suit match regex: missing )"),
        ("a.csv", "prompt,expected,match\na,{a: 1},json", "does not suit match json"),
        ("a.csv", "prompt,expected,match\na,Paris,choice", "write one of the letters A, B"),
        ("a.csv", "prompt,expected,critical\na,b,maybe", "line 2: critical: "),
        ("a.csv", "prompt,A,B,C,answer\na,x,,z,C", "choices: one is empty, and a later one is not"),
        ("a.csv", "prompt,A,B,answer\na,x,y,2", "line 2: the answer '2' is not the letter, the index from 0"),
        ("a.csv", "prompt,A,B,answer\na,1,0,1", "could be an index from 0 or the text of a choice"),
        ("a.jsonl", '{"messages": [{"content": "a"}]}', "a message has no role (first at a.jsonl, line 1)"),
        (
            "a.jsonl",
            '{"prompt": "a", "tools": [{"name": "f"}], "expected": {"name": "g"}}',
            "offers no tool g",
        ),
        ("a.jsonl", '{"id": "a\\nb", "prompt": "b", "expected": "c"}', "id: must be one line"),
        ("a.jsonl", '{"id": "a", "prompt": "\\ud800", "expected": "c"}', "line 1: holds a broken escape"),
    ],
    ids=range(31),
)
def test_a_bad_file_names_the_place_and_the_cause(tmp_path, name, text, message):
    with pytest.raises(InputError) as raised:
        read(tmp_path, name, text)
    assert name in str(raised.value) and message in str(raised.value)


def cases_in(tmp_path, content, *args):
    path = tmp_path / ("a.csv" if isinstance(content, str) else "a.jsonl")
    path.write_text(content if isinstance(content, str) else "\n".join(map(json.dumps, content)))
    return read_case_file(path, *args).cases


LABELLED = [{"label": "1", "text": "x"}, {"label": "2", "text": "y"}, {"label": "3", "text": "z"}]


@pytest.mark.parametrize(
    "content",
    [
        [{"question": "Which one?", "choices": ["x", "y", "z"], "answer": 1}],
        [{"question": "Which one?", "options": {"A": "x", "B": "y", "C": "z"}, "answer": "b"}],
        [{"question": {"stem": "Which one?", "choices": LABELLED}, "answerKey": "2"}],
        [{"question_stem": "Which one?", "choices": {"text": [*"xyz"], "label": [*"ABC"]}, "answerKey": "B"}],
        "Question,A,B,C,D,Answer\nWhich one?,x,y,z,,B",
        "prompt,choice1,choice2,choice3,expected\nWhich one?,x,y,z,y",
        "question,choices,answer\nWhich one?,\"['x', 'y', 'z']\",1",
    ],
    ids=range(7),
)
def test_choice_questions_load_in_the_usual_layouts(tmp_path, content):
    [case] = cases_in(tmp_path, content)
    assert (case.match, case.accepted) == ("choice", ["B"])
    assert case.conversation == [{"role": "user", "content": "Which one?\nA. x\nB. y\nC. z"}]


def test_choices_that_are_numbers_do_not_confuse_an_index(tmp_path):
    assert cases_in(tmp_path, [{"question": "a", "choices": ["1", "0"], "answer": 1}])[0].accepted == ["B"]
    assert [case.accepted for case in cases_in(tmp_path, "prompt,A,B,answer\na,1,0,1\nb,5,7,7")] == [
        ["A"],
        ["B"],
    ]


def test_a_file_of_six_columns_needs_no_header(tmp_path):
    assert [case.accepted for case in cases_in(tmp_path, "Is it?,w,x,y,z,D\nWhy?,w,x,y,z,A")] == [
        ["D"],
        ["A"],
    ]


def test_a_worked_answer_is_graded_as_its_number_but_our_own_column_stays_as_it_is(tmp_path):
    worked = "2 * 600 = <<2*600=1200>>1200\n#### 1,200"
    [public], [ours] = (cases_in(tmp_path, [{"prompt": "a", key: worked}]) for key in ("answer", "expected"))
    assert (public.match, public.expected, ours.match, ours.expected) == ("number", "1,200", "exact", worked)


def test_messages_and_several_answers_load_under_other_names(tmp_path):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "When?"}]
    [case] = cases_in(tmp_path, [{"input": messages, "ideal": ["2030", 2031]}])
    assert (case.conversation, case.accepted) == (messages, ["2030", "2031"])
    for column, accepted in [("answers", ["a", "b"]), ("expected", ['["a", "b"]'])]:
        assert cases_in(tmp_path, f'prompt;{column}\nWhich?;["a", "b"]')[0].accepted == accepted


def test_the_user_names_columns_and_a_row_overrules_the_match_of_the_file(tmp_path):
    content = "Text,Input,Label,system,match\na,b,1,linux,\nc,d,2,mac,regex"
    cases = cases_in(tmp_path, content, "number", {"prompt": "Text", "expected": "label", "system": "none"})
    assert [(case.prompt, case.system, case.match) for case in cases] == [
        ("a", None, "number"),
        ("c", None, "regex"),
    ]
    with pytest.raises(InputError, match="there is no column 'gold'; it has text, input"):
        cases_in(tmp_path, content, None, {"expected": "gold"})


@pytest.mark.parametrize(
    "cell",
    [
        "llm-rubric:Is polite",
        "similar(0.8):Hi",
        "is-json",
        "latency(500)",
        "file://a.py",
        "contains:{{city}}",
    ],
)
def test_an_assertion_that_cannot_be_graded_is_counted_and_its_row_replayed(tmp_path, cell):
    (tmp_path / "a.csv").write_text(f"prompt,__expected,__expected2\na,b,\nc,{cell},\nd,{cell},contains:e")
    found = read_case_file(tmp_path / "a.csv")
    assert [case.accepted for case in found.cases] == [["b"], [], ["e"]]
    assert [each.messages for each in found.logged] == [[{"role": "user", "content": "c"}]]
    assert "2 of promptfoo's assertions cannot be graded" in found.description


def test_an_assertion_is_no_literal_answer_in_a_renamed_column_unless_the_row_says_so(tmp_path):
    cases = cases_in(
        tmp_path, "prompt,expected,match\na,icontains:Paris,\nb,icontains:Paris,exact\nc,cost: 5,"
    )
    assert [case.accepted for case in cases] == [["Paris"], ["icontains:Paris"], ["cost: 5"]]


ASKED = [{"role": "user", "content": "Where?"}]
CALL = {"id": "1", "type": "function", "function": {"name": "find", "arguments": "{}"}}


@pytest.mark.parametrize(
    ("reply", "more", "accepted"),
    [
        ({"content": "Paris."}, {}, ["Paris"]),
        ({"content": [{"type": "text", "text": "42"}], "weight": 1}, {}, ["42"]),
        ({"content": "Paris"}, {"expected": "Oslo"}, ["Oslo"]),
        ({"content": "That depends on where you are, and on how you travel."}, {}, []),
        ({"tool_calls": [CALL]}, {"tools": [{"name": "find"}]}, [json.dumps([CALL], sort_keys=True)]),
    ],
)
def test_a_last_assistant_message_is_never_sent_and_a_short_one_is_the_key(tmp_path, reply, more, accepted):
    [case] = cases_in(tmp_path, [{"messages": [*ASKED, {"role": "assistant"} | reply]} | more])
    assert (case.conversation, case.accepted) == (ASKED, accepted)


def test_a_reply_before_the_prompt_is_history_and_long_replies_leave_the_other_keys(tmp_path):
    short, long = ([*ASKED, {"role": "assistant", "content": text}] for text in ("Oslo", "It is far. " * 9))
    assert cases_in(tmp_path, [{"messages": short, "prompt": "Why?"}])[0].messages == short
    cases = cases_in(tmp_path, [{"messages": short}, {"messages": long}])
    assert [case.expected for case in make_cases(CustomSettings(cases=cases), 0)] == ["Oslo"]


def test_a_made_id_survives_reordering_and_additions(tmp_path):
    before = {case.prompt: case.id for case in cases_in(tmp_path, "prompt,expected\na,1\nb,2")}
    after = cases_in(tmp_path, "prompt,expected\nc,3\nb,2\na,1\na,1", "number")
    assert [case.id for case in after[1:]] == [before["b"], before["a"], before["a"] + "-2"]
    assert [case.group for case in after] == [None, None, before["a"], before["a"]]


def test_prompts_alone_are_a_file_without_answers(tmp_path):
    (tmp_path / "a.json").write_text('["Hello", "Write a poem"]')
    found = read_case_file(tmp_path / "a.json")
    assert not found.keyed and [case.prompt for case in found.cases] == ["Hello", "Write a poem"]


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv", 'prompt\na\nb\nc\n"'), ("a.jsonl", "{}\n{}\n{}\n{"), ("a.json", "[{},{},{},{")],
)
def test_too_many_cases_are_refused_before_the_rest_is_read(tmp_path, monkeypatch, name, text):
    monkeypatch.setattr("pytest_shiftedx.records.case_files.MAX_CASES", 2)
    with pytest.raises(InputError, match="holds more than the limit of 2 entries"):
        read(tmp_path, name, text)


def test_the_example_application_loads():
    cases = read_case_file(Path(__file__).parents[2] / "docs/examples/shop.jsonl").cases
    assert (len(cases), sum(case.critical for case in cases)) == (30, 2)
    assert {case.match for case in cases} == {"tool-call", "contains", "number"}
    assert all(case.system and len(case.tools) == 3 for case in cases)
