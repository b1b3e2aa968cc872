"""Reading logs: each format, each container, conversations and the sample."""

import json
from collections import Counter

import openpyxl
import pyarrow
import pytest
from pyarrow import parquet

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records import case_sources, containers
from pytest_shiftedx.records.case_sources import read_case_file
from tests.support.traffic import PROSE, SYSTEM, TOOLS, call, exchange, track, write_log


def said(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def read(tmp_path, *records, name="log.jsonl", **options):
    (tmp_path / name).write_text("".join(json.dumps(each) + "\n" for each in records))
    return read_case_file(tmp_path / name, **options)


def histories(found):
    """Return the last message before each turn."""
    return sorted(each.messages[turn.at - 1]["content"] for each in found.logged for turn in each.turns)


CHAT = said("One?", PROSE, "Two?", PROSE)
TREE = {str(n): each | {"parentId": str(n - 1) if n else None} for n, each in enumerate(CHAT)}
FORMATS = {
    "chat": {"messages": CHAT},
    "bare list": CHAT,
    "another key": {"id": 3, "run": {"steps": [each | {"agent": "main"} for each in CHAT]}},
    "ShareGPT": {
        "conversations": [
            {"from": ("Human", "gpt")[n % 2], "value": each["content"]} for n, each in enumerate(CHAT)
        ]
    },
    "Open WebUI": {"chat": {"messages": [], "history": {"messages": TREE | {"again": TREE["3"]}}}},
    "Alpaca": {"instruction": "Two?", "input": "", "output": PROSE, "history": [["One?", PROSE]]},
    "LangChain": {
        "history": [
            {"type": ("human", "ai")[n % 2], "content": each["content"]} for n, each in enumerate(CHAT)
        ]
    },
    "its prompt again": {"prompt": "One?", "messages": CHAT},
    "an agent's answer beside it": {"answer": "done", "trajectory": CHAT},
    "a farewell": {
        "messages": [*CHAT[:3], {"role": "assistant", "content": "You're welcome! Have a great day."}]
    },
    "evals": {"item": {"messages": CHAT}},
}


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    "save", [json.dumps, lambda record: "\ufeff" + json.dumps([record], indent=1).replace("\n", "\r\n")]
)
def test_each_assistant_turn_is_a_case_of_one_conversation(tmp_path, name, save):
    (tmp_path / "log.json").write_text(save(FORMATS[name]))
    found = read_case_file(tmp_path / "log.json")
    assert histories(found) == ["One?", "Two?"] and len(found.log.conversations) == 1
    assert [each.messages for each in found.logged] == [CHAT[:3]]


def test_of_a_request_only_its_last_turn_was_recorded(tmp_path):
    batch = {
        "custom_id": "1",
        "url": "/v1/chat/completions",
        "body": {"messages": CHAT[:3], "seed": 4, "stop": ["x"]},
    }
    found = read(tmp_path, batch, exchange("Three?", PROSE, before=CHAT[:2]))
    assert histories(found) == ["Three?", "Two?"] and len(found.log.conversations) == 2
    assert {json.dumps(each.request) for each in found.logged} == {"{}", '{"stop": ["x"]}'}


def test_requests_that_repeat_a_beginning_are_one_conversation_in_any_order(tmp_path):
    def conversation(opening, topic):
        texts = [opening, PROSE, f"{topic}?", PROSE, f"More on {topic}?"]
        return [exchange(texts[n], PROSE, before=said(*texts[:n])) for n in (4, 0, 2, 2)]

    long = "Please read this long opening message of mine, with all its details, first."
    greeted = read(
        tmp_path, *conversation("Hi", "tea"), *conversation("Hi", "jam"), *conversation("Hi", "oil")
    )
    assert sorted(map(len, greeted.log.conversations.values())) == [2, 2, 3]
    branched = read(tmp_path, *conversation(long, "tea"), *conversation(long, "jam"))
    assert list(map(len, branched.log.conversations.values())) == [5]
    assert [each.turns[0].at for each in branched.logged] == [2, 4, 4, 6, 6]


def test_tools_are_derived_from_calls_and_results_find_their_calls(tmp_path):
    def errand(**arguments):
        made = {"from": "function_call", "value": json.dumps({"name": "find", "arguments": arguments})}
        steps = [{"from": "human", "value": str(arguments)}, made, {"from": "observation", "value": {"n": 1}}]
        return {"conversations": [*steps, {"from": "gpt", "value": PROSE}]}

    found = read(tmp_path, errand(city="Oslo", days=2), errand(city="Rome"))
    assert "derived from its calls: find" in found.description
    *_, made, result = found.logged[0].messages
    assert result == {"role": "tool", "tool_call_id": made["tool_calls"][0]["id"], "content": '{"n": 1}'}
    schema = found.logged[1].tools[0]["function"]["parameters"]
    assert schema["required"] == ["city"] and schema["properties"]["days"] == {"type": "number"}


def test_labelled_and_unlabelled_rows_mix_and_no_answer_is_sent(tmp_path):
    rows = [
        exchange("Logged?", "yes"),
        exchange("Keyed?", "no") | {"expected": 3.5},
        {"messages": said("Tuned?", "Oslo.")},
    ]
    rows += [{"prompt": "Plain?", "expected": "a"}, {"id": "mine", "prompt": "Open?", "critical": True}]
    rows += [{"instruction": "Add.", "input": "2 and 2", "output": "4"}]
    found = read(tmp_path, *rows)
    keys = {case.conversation[-1]["content"]: case.accepted for case in found.keyed}
    assert keys == {"Keyed?": ["3.5"], "Tuned?": ["Oslo"], "Plain?": ["a"], "Add.\n\n2 and 2": ["4"]}
    assert histories(found) == ["Logged?", "Open?"]
    assert [turn.id for each in found.logged for turn in each.turns if turn.critical] == ["mine"]


def test_a_row_without_a_key_keeps_its_labels_and_its_prompt(tmp_path):
    rows = [
        {"id": f"m{n}", "group": "g", "critical": not n, "messages": said(f"Number {n}?")} for n in range(2)
    ]
    found = read(tmp_path, *rows, {"prompt": "And then?", "history": CHAT[:2]})
    assert histories(found) == ["And then?", "Number 0?", "Number 1?"] and len(found.log.conversations) == 2
    assert [turn.id for each in found.logged for turn in each.turns if turn.critical] == ["m0"]


def test_requests_whose_task_is_in_the_system_message_are_apart(tmp_path):
    rows = [{"request": {"system": f"Ticket {n}", "messages": said("Classify it.")}} for n in range(3)]
    assert len(read(tmp_path, *rows).log.conversations) == 3


def test_what_cannot_be_replayed_is_counted_and_named(tmp_path):
    chained = {"request": {"input": "Go on.", "previous_response_id": "r1"}, "response": {}}
    audio = {"request": {"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]}}
    read(tmp_path, exchange("Half \ud83d?", PROSE), chained, chained, audio, {"request": {"messages": 7}})
    with (tmp_path / "log.jsonl").open("a") as log:
        log.write('oops\n{"request": {"mess')
    description = read_case_file(tmp_path / "log.jsonl").description
    assert "2 left out, since its history is kept by the server" in description
    assert all(
        each in description
        for each in ("1 turn with", "input_audio", "not valid JSON", "cut short", "a list")
    )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("promptfooconfig.yaml", "tests: []", "is YAML, such as promptfoo's"),
        ("conversations.json", '[{"mapping": {}, "current_node": "a"}]', "is ChatGPT's export"),
        ("a.xlsx", "prompt\nHi", "cannot be read as a workbook"),
        ("a.parquet", "prompt\nHi", "cannot be read as Parquet"),
        ("a.csv", "language,body,__expected\nFrench,Hi,icontains:salut", "'prompt={{language}} {{body}}'"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError) as raised:
        read_case_file(tmp_path / name)
    assert message in str(raised.value)


def test_a_template_fills_promptfoos_variables(tmp_path):
    (tmp_path / "a.csv").write_text("Language,body,__expected\nFrench,Hi {{body}},icontains:salut")
    [case] = read_case_file(tmp_path / "a.csv", named={"prompt": "In {{ language }}: {{body}}"}).cases
    assert (case.prompt, case.accepted) == ("In French: Hi {{body}}", ["salut"])


def test_a_folder_of_workbooks_parquet_and_json(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Cases")
    for row in (["My cases"], [], ["Question", "Answer"], ["Half of 7?", 3.5], ["Twice 4?", 8.0], ["Why?"]):
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    result = {"role": "tool", "content": "sent", "tool_call_id": "call00001"}
    errand = [
        *said("Track it."),
        {"role": "assistant"} | track(1),
        result,
        {"role": "assistant", "content": PROSE},
    ]
    parquet.write_table(pyarrow.Table.from_pylist([{"messages": errand}]), tmp_path / "b.parquet")
    (tmp_path / "chats").mkdir()
    (tmp_path / "chats" / "c.json").write_text(json.dumps(CHAT, indent=1))
    (tmp_path / "notes.txt").write_text("mine")
    found = read_case_file(tmp_path)
    assert [case.accepted for case in found.keyed] == [["3.5"], ["8"]]
    assert histories(found) == ["One?", "Track it.", "Two?", "Why?", "sent"]
    assert "files not read: notes.txt" in found.description and "sheets not read: Sheet" in found.description


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_a_case_file_states_its_system_prompt_and_tools_once(tmp_path, name):
    shared = {"system": SYSTEM["content"], "tools": TOOLS}
    cases = [
        {
            "prompt": "Track 7.",
            "expected": {"name": "track_parcel", "arguments": {"order": 7, "note": "<any>"}},
        }
    ]
    cases += [{"prompt": "Hello?", "system": "Another."}]
    found = read(
        tmp_path, *([shared | {"cases": cases}] if name == "a.json" else [shared, *cases]), name=name
    )
    assert [(case.system, case.tools) for case in found.cases] == [
        (SYSTEM["content"], TOOLS),
        ("Another.", TOOLS),
    ]
    assert found.cases[0].match == "tool-call"


def test_a_sample_is_fair_by_conversation_and_by_tool_and_stays_as_the_log_grows(tmp_path):
    path = tmp_path / "log.jsonl"
    write_log(path, tracks=600, refunds=3, chats=900)
    long = [
        each for n in range(300) for each in (*said(f"Step {n}."), {"role": "assistant"} | call("step", n=n))
    ]
    with path.open("a") as log:
        print(json.dumps({"steps": long}), file=log)
    found = read_case_file(path)
    families = Counter(turn.family for each in found.logged for turn in each.turns)
    assert families.total() == 200 and families["refund_parcel()"] == 3 and families["step()"] == 5
    assert 35 <= families["prose"] <= 45
    with path.open("a") as log:
        log.writelines(json.dumps(exchange(f"Track order {n}.", track(n))) + "\n" for n in range(600, 900))
    assert read_case_file(path).sampled(found.logged).logged == found.logged


@pytest.mark.parametrize("as_list", [False, True])
def test_an_even_share_of_a_large_log_is_read(tmp_path, monkeypatch, as_list):
    monkeypatch.setattr(case_sources, "MOST_READ_MESSAGES", 2000)
    monkeypatch.setattr(containers, "LARGE_BYTES", 100_000)
    records = [exchange(f"Track order {n}.", track(n)) for n in range(2000)]
    found = read(tmp_path, *([records] if as_list else records))
    assert "one in 8 of its records was read" in found.description or "one in 4" in found.description
    orders = [int(each.split()[-1][:-1]) for each in histories(found)]
    assert len(orders) == 200 and 80 < sum(order < 1000 for order in orders) < 120
