import json

import pytest

from pytest_shiftedx.cli.doctor import display
from pytest_shiftedx.endpoint.probes.behaviour import Repeats
from pytest_shiftedx.records.row import Telemetry
from tests.support import faults
from tests.support.faults import delta, events, http_error
from tests.support.mtplx import MtplxServer
from tests.support.server import has_image
from tests.support.tokenizers import counter, saved_tokenizer


@pytest.fixture
def doctor(bench, folder, monkeypatch):
    """Runs the doctor with one small workload in the place of the shipped ones."""
    (folder / "small.json").write_text('{"name": "small", "lanes": {"tools": {"count": 2}}}')
    monkeypatch.setattr(display, "shipped_folder", lambda name: folder)

    def doctor(server, *args):
        status, output = bench("doctor", "--base-url", server.url, "--output", "out/doctor.json", *args)
        report = json.loads((folder / "out/doctor.json").read_text())
        return status, output, report, {name: probe["answer"] for name, probe in report["probes"].items()}

    return doctor


def test_a_sound_server(serve, doctor, folder):
    tokenizer = saved_tokenizer(folder, thinking=True)
    count = counter(tokenizer)
    server = serve(
        lambda body: {"content": "one two three", "finish_reason": "length"},
        kind=MtplxServer,
        window=2048,
        count=lambda body: 900 if has_image(body) else count(body),
    )
    status, output, report, answers = doctor(server, "--tokenizer", tokenizer, "--overflow")
    assert (status, len(answers)) == (0, 19)
    assert {name: answer for name, answer in answers.items() if answer != "yes"} == {
        "logprobs": "no",
        "tool-calls": "unknown",
        "prefix-reuse": "no",
        "sampler": "unknown",
    }
    (estimate,) = report["estimates"]
    seconds = estimate["prompt_tokens"] / report["prefill_tok_s"] + 2 * 1000 / report["decode_tok_s"]
    assert (estimate["cases"], estimate["seconds"]) == (2, pytest.approx(seconds))
    assert "Runtime   mtplx" in output and "Rough time" in output


def test_a_server_that_fails_quietly(serve, doctor):
    def model(body):
        usage = {"prompt_tokens": 50, "completion_tokens": 600}
        return events(delta({"content": f"\x1b[2J{len(server.requests)}"}, "stop") | {"usage": usage})

    server = serve(model)
    status, output, report, answers = doctor(server, "--overflow", "--context-window=512")
    bad = {"tools", "images", "thinking-switch", "output-cap", "logprobs", "repeatable", "overflow"}
    assert status == 0 and {answers[name] for name in bad} == {"no"}
    assert report["probes"]["overflow"]["evidence"].startswith("silent-truncation")
    assert output.count("Fix:") >= len(bad) and "\x1b" not in output


@pytest.mark.parametrize(
    ("past", "answer"), [("ok", "no"), (http_error(400), "yes"), (faults.reset, "unknown")]
)
def test_overflow_is_opt_in_and_a_crash_is_no_refusal(serve, doctor, past, answer):
    def count(body):
        return len(str(body["messages"]).split())

    server = serve(lambda body: past if count(body) > 1000 else "ok", count=count)
    assert doctor(server, "--context-window=1000")[3]["overflow"] == "unknown"
    assert max(map(count, server.requests)) < 1000
    assert doctor(server, "--context-window=1000", "--overflow")[3]["overflow"] == answer


@pytest.mark.parametrize(
    ("cold", "warm", "answer"),
    [(2, 0.1, "yes"), (2, 1.9, "no"), (2, 0.7, "unknown"), (0.02, 0.001, "unknown")],
)
def test_an_unreported_cache_is_told_by_time_only_where_that_is_clear(cold, warm, answer):
    first, again = (Telemetry(wall_s=seconds, prompt_tokens=300) for seconds in (cold, warm))
    assert Repeats(first, again, again).reuse(again).answer == answer


def test_the_wrong_model_ends_the_table(serve, doctor):
    status, _, _, answers = doctor(serve(), "--model=other")
    assert (status, answers) == (10, {"model": "no"})


def test_every_shipped_workload_is_estimated(serve, bench):
    status, output = bench("doctor", "--base-url", serve().url)
    assert status == 0 and all(name in output for name in ("demo-v1", "quant-gate-v1", "context-release-v1"))


@pytest.mark.parametrize(
    ("option", "status", "message"),
    [
        ("--timeout=nan", 4, "nan is not a number of 0.001 or more"),
        ("--context-window=8k", 4, "8k is not a whole number"),
        ("--output=.", 4, "is a folder"),
        ("--model=fake-model", 11, "HTTP 500: it failed"),
    ],
)
def test_what_stops_the_doctor(serve, bench, option, status, message):
    found, output = bench("doctor", "--base-url", serve(lambda body: faults.server_error).url, option)
    assert found == status and message in output


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ({"tool_calls": [{"function": {"name": "tide_table", "arguments": "{}"}}]}, "yes"),
        ('<tool_call>\n{"name": "tide_table", "arguments": {}}\n</tool_call>', "no"),
    ],
)
def test_a_call_that_the_server_does_not_parse(serve, doctor, reply, answer):
    answers = doctor(serve(lambda body: reply if "tools" in body else "ok"))[3]
    assert (answers["tools"], answers["tool-calls"]) == ("yes", answer)
