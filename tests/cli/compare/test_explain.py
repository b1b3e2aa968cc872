"""The likely cause of a rejection, and the smallest request that `explain` finds for it."""

import json
import re
import shutil
import subprocess
import time
from datetime import date

import pytest
from markdown_it import MarkdownIt

from tests.cli.compare.test_conversations import (
    GARBAGE,
    changing,
    forgetting_on_a_hit,
    has_schema,
    is_deep,
    under_load,
)
from tests.support.expert import expert
from tests.support.faults import http_error, stall
from tests.support.llama_server import LlamaServer
from tests.support.quiz import number_of, pupil, questions
from tests.support.served import write_model
from tests.support.server import is_probe
from tests.support.studies import OWN, QUICK, candidate, decision, events

SHELL = 'it\'s "$(touch made)" `touch made` ``` \\ ß !'
TEMPLATE = "{% for each in messages %}<{{ each.role }}>{{ each.content }}\n{% endfor %}"


@pytest.fixture
def study(bench, serve, folder):
    def study(model, *options, baseline=expert):
        study.servers = serve(baseline), serve(model)
        urls = (f"{'ab'[n]}={each.url}" for n, each in enumerate(study.servers))
        study.output = bench("compare", *urls, *options)[1]
        for each in study.servers:
            each.requests.clear()
        return candidate(folder)

    return study


def explanation(folder, label="b"):
    place = folder / "out" / label / "explanation"
    return {each.name: json.loads(each.read_text()) for each in place.glob("*.json")}, (
        place / "issue.md"
    ).read_text()


def curl_lines(report):
    return next(each.content for each in MarkdownIt().parse(report) if each.content.startswith("curl"))


def thinking(model):
    return lambda body: model(body) if is_probe(body) else f"<think>Let me see.</think>{model(body)}"


@pytest.mark.parametrize(
    ("model", "status", "is_told"),
    [(pupil(), "cleared", True), (pupil(range(60)), "rejected", True), (thinking(pupil()), "cleared", False)],
)
def test_a_candidate_that_stops_thinking_is_said_to(study, folder, model, status, is_told):
    found = study(model, *OWN, baseline=thinking(pupil()))
    said = re.compile(r"thinks in 0 of (\d+) replies, and the baseline in \1\b")
    assert (found["status"], bool(said.search(decision(folder)["answer"]))) == (status, is_told)
    assert status == "cleared" or said.search(found["cause"]["seen"])


def test_a_loss_that_may_lie_within_the_margin_is_named_with_its_cause(study, bench, folder):
    found = study(pupil(range(0, 60, 6)), *OWN)
    assert (found["status"], found["ci"][1] < 0) == ("undecided", True)
    assert found["explanation"].startswith("it scores lower, but 60 cases are too few to tell whether")
    assert "(10 of 60)" in found["cause"]["seen"]
    assert "shiftedx-bench explain" in study.output
    assert bench("explain", "out", "b")[0] == 0
    assert "(10 of 60)" in explanation(folder)[1]


def long_cases(folder, trigger):
    def case(number):
        messages = [{"role": "system", "content": "You are brief. You answer in JSON."}]
        for turn in range(40):
            messages.append(
                {
                    "role": "user",
                    "content": f"Note {turn}. It is long. " + (trigger + " more words") * (turn == 23),
                }
            )
            messages.append({"role": "assistant", "content": f"Noted {turn}."})
        return {
            "messages": [*messages, {"role": "user", "content": f"Question {number}?"}],
            "expected": f"a{number}",
        }

    (folder / "own.json").write_text(json.dumps(list(map(case, range(30)))))


@pytest.mark.parametrize(
    "answer", [GARBAGE, "I do not know.", http_error(500)], ids=["garbage", "wrong", "error"]
)
def test_one_character_of_a_long_conversation_is_found(study, bench, folder, answer):
    long_cases(folder, "Straße")
    study(
        lambda body: answer if "ß" in str(body) and not is_probe(body) else pupil()(body),
        *OWN,
        baseline=pupil(),
    )
    status, output = bench("explain", "out", "B")
    assert status == 0, output
    requests, report = explanation(folder)
    assert [each["content"] for each in requests["request.json"]["messages"]][:-1] == ["Straße"]
    assert sum(len(each.requests) for each in study.servers) <= 150
    assert "your own cases or traffic" in output and "your own cases or traffic" in report.partition("\n")[0]
    assert (requests["request.json"]["stream"], "Without streaming, the fault stays." in output) == (
        False,
        True,
    )


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl on PATH")
def test_the_curl_line_sends_the_request_and_runs_nothing_of_it(study, bench, folder, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-0123456789abcdef")
    (folder / "own.json").write_text(json.dumps([each | {"system": SHELL} for each in questions(30)]))
    study(
        lambda body: f"```\n# {SHELL}" if body["messages"][0]["content"] == SHELL else "ok",
        *OWN,
        "--api-key-env=MY_KEY",
        baseline=pupil(),
    )
    assert bench("explain", "out", "b", "--budget=1m")[0] == 0
    requests, report = explanation(folder)
    subprocess.run(["bash", "-c", curl_lines(report)], check=True, capture_output=True)
    server = study.servers[1]
    assert (server.requests[-1], server.headers[-1]["Authorization"]) == (
        requests["request.json"],
        "Bearer sk-0123456789abcdef",
    )
    assert not (folder / "made").exists() and "sk-0123" not in report
    assert [each.tag for each in MarkdownIt().parse(report) if each.type == "heading_open"].count("h1") == 1


FAULTS = {
    "cache": (
        forgetting_on_a_hit,
        "only on a warm cache",
        "the server's prefix cache",
        "With the prefix cache off",
        "before",
    ),
    "load": (
        lambda: under_load(lambda _: GARBAGE),
        "only under load",
        "how the server batches requests",
        "One request at a time",
        None,
    ),
    "schema": (
        lambda: changing(lambda text: text[:-2] + "and so on, " * 99, has_schema),
        "only with a JSON schema; the reply loops",
        None,
        "Without the schema",
        "",
    ),
    "stream": (
        lambda: changing(lambda _: GARBAGE, lambda body: body["stream"] and is_deep(body)),
        "from 8,192 tokens",
        None,
        "Without streaming",
        "",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_answer_says_where_it_fails_and_one_change_cures_it(study, bench, folder, name):
    model, seen, guess, cure, other = FAULTS[name]
    cause = study(model(), "--config=pool.json", "--output=out", "--context=8192")["cause"]
    assert (seen in cause["seen"], cause["guess"]) == (True, guess), cause
    assert "shiftedx-bench explain out b" in study.output
    status, output = bench("explain", "out", "b")
    cures = [line.partition(",")[0] for line in output.splitlines() if line.endswith("goes away.")]
    assert (status, cures) == (0, [cure]), output
    requests, report = explanation(folder)
    assert {each.partition("-")[2].partition("-")[0] for each in requests} == {
        "",
        "beside" if other is None else other,
    }
    assert sum(len(each.requests) for each in study.servers) <= 150
    assert "your own" not in report


def test_started_servers_take_turns_and_the_report_has_no_path(bench, folder):
    ends = [{"tokenizer.ggml.eos_token_id": 1, "llama.rope.dimension_count": count} for count in (64, 32)]
    models = (
        write_model(folder / "a.gguf", header=ends[0]),
        write_model(folder / "b.gguf", header=ends[1], wrong=1),
    )
    output = " ".join(bench("compare", *models, *QUICK)[1].split())
    assert "For b, the likely cause is the rope settings." in decision(folder)["answer"]
    assert "differs: llama.rope.dimension_count: 64 to 32 a guess" in output
    before = len(events(folder))
    status, output = bench("explain", "out", "b")
    assert status == 0, output
    turns = [each[0] for each in events(folder)[before:]]
    assert turns == ["start", "end"] * (len(turns) // 2) and len(turns) <= 24
    report = explanation(folder)[1]
    assert str(folder) not in report and "llama-server -m b.gguf" in report
    assert candidate(folder)["sha256"][0] in report


def test_a_prompt_that_differs_is_shown_as_a_diff_and_is_the_guess(bench, serve, folder):
    def server(model, template, temperature):
        settings = {"n_ctx": 32768, "params": {"temperature": temperature}}
        return serve(
            model,
            kind=LlamaServer,
            props={"chat_template": template, "default_generation_settings": settings},
        ).url

    other = TEMPLATE.replace("messages", "messages if each.role != 'tool'")
    urls = f"a={server(pupil(), TEMPLATE, 0.8)}", f"b={server(pupil(wrong=range(60)), other, 0.6)}"
    bench("compare", *urls, *OWN)
    cause = candidate(folder)["cause"]
    assert [each["suspect"] for each in cause["differences"]] == ["prompt", "sampler", "template"]
    assert (cause["differences"][0]["diff"], cause["guess"]) == (
        ["- <tool>It left today."],
        "the chat template",
    )


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d %b %Y", "%d %B %Y", "%B %d, %Y"])
def test_the_day_that_a_template_writes_is_no_difference(bench, serve, folder, form):
    def server(model, day):
        started = serve(model, kind=LlamaServer, props={"chat_template": TEMPLATE})
        render = started.render
        started.render = lambda body: f"Today is {day:{form}}.\n{render(body)}"
        return started.url

    urls = server(pupil(), date(2026, 12, 31)), server(pupil(wrong=range(60)), date(2027, 1, 1))
    bench("compare", f"a={urls[0]}", f"b={urls[1]}", *OWN)
    assert "2027" in (folder / "out" / "b" / "setup.json").read_text()
    assert candidate(folder)["cause"]["differences"] == []


def test_it_keeps_to_its_budget_and_says_what_it_cannot_do(study, bench, folder):
    state = {"answer": "no idea"}
    study(lambda body: state["answer"] or pupil()(body) if number_of(body) is not None else "ok", *OWN)
    assert "it has b" in bench("explain", "out", "c")[1]
    assert "did you mean q" in bench("explain", "out", "b", "--case=q1x")[1]
    assert bench("explain", "bin", "b")[0] == 4
    state["answer"] = None
    status, output = bench("explain", "out", "b")
    assert (status, "no lost case went wrong twice" in output) == (1, True), output
    state["answer"], started = stall, time.monotonic()
    assert (bench("explain", "out", "b", "--budget=2s")[0], time.monotonic() - started < 60) == (1, True)
    assert not (folder / "out" / "b" / "explanation").exists()
