"""The boundary cases, under pytest and through probe-boundary."""

import json
import threading

import pytest

from pytest_shiftedx.lanes.boundary import LANE, BoundarySettings
from tests.support.server import FakeServer
from tests.support.tokenizers import counter, saved_tokenizer

WINDOW = 1024


class Windowed(FakeServer):
    """Lists its window, as vLLM does."""

    def answer_get(self, handler):
        if handler.path == "/v1/models":
            handler.send({"data": [{"id": self.name, "max_model_len": WINDOW}]})
        else:
            super().answer_get(handler)


def failing(status, message):
    return lambda handler: handler.send({"error": {"message": message}}, status)


def hanging_up(handler):
    handler.close_connection = True


def refusing_in_a_stream(handler):
    handler.send(b'data: {"error": {"code": 400, "message": "too long"}}\n\n', 200, "text/event-stream")


REFUSE = failing(400, "the prompt is too long")


@pytest.fixture
def tokenizer(tmp_path):
    return saved_tokenizer(tmp_path)


@pytest.fixture
def server(serve, tokenizer):
    """Start a server that gives `beyond` as its answer to a prompt past `limit`."""
    count = counter(tokenizer)

    def server(beyond, *, limit=WINDOW, keeps=10**9, kind=Windowed):
        return serve(
            lambda body: beyond if count(body) > limit else "OK",
            count=lambda body: min(count(body), keeps),
            kind=kind,
        )

    return server


@pytest.fixture
def probe(bench, tokenizer):
    def probe(server, *args):
        where = ["--tokenizer", tokenizer, "--base-url", f"{server.url}/v1", "--model", "fake-model"]
        return bench("probe-boundary", *where, "--output", "results/context-boundary.json", *args)

    return probe


def result_in(folder):
    return json.loads((folder / "results/context-boundary.json").read_text())


def test_the_cases_are_frozen():
    hashes = {case.id: case.hash[:16] for case in LANE.cases(BoundarySettings(include_positive=True), 2105)}
    assert hashes == {"inside-window": "6af21c5a93e1dfad", "past-window": "a7f0009d864f2680"}


@pytest.mark.parametrize(
    ("beyond", "keeps", "status", "outcome", "violation"),
    [
        (REFUSE, WINDOW, 0, "pass", None),
        (refusing_in_a_stream, WINDOW, 0, "pass", None),
        ("OK", WINDOW, 10, "invalid", "silent-truncation"),
        ("OK", 300, 10, "invalid", "silent-truncation"),
        ("OK", WINDOW + 1, 10, "invalid", "context-overrun"),
        (failing(500, "the runner died"), WINDOW, 11, "error", None),
        (failing(400, "Out of memory"), WINDOW, 11, "error", None),
        (failing(401, "bad key"), WINDOW, 11, "error", None),
        (hanging_up, WINDOW, 11, "error", None),
    ],
)
def test_only_a_refusal_passes(run, server, tokenizer, beyond, keeps, status, outcome, violation):
    arguments = ["--shiftedx-config=context-boundary-v1", f"--shiftedx-tokenizer={tokenizer}"]
    finished = run(server(beyond, keeps=keeps), *arguments)
    [row] = finished.rows
    assert (finished.status, row["outcome"], row["violation"]) == (status, outcome, violation)
    assert row["nodeid"] == "cases/test_boundary.py::test_boundary[past-window]"
    assert row["metadata"] == {"context_window": WINDOW, "tokens": WINDOW + 1}


def test_the_command_writes_one_file_and_can_be_run_again(probe, server, folder):
    assert probe(server("OK"))[0] == 10
    assert result_in(folder)["passed"] is False
    status, printed = probe(server(REFUSE), "--include-positive")
    result = result_in(folder)
    assert (status, result["passed"], result["context_window"]) == (0, True, WINDOW)
    counts = [(each["requested_prompt_tokens"], each["prompt_tokens"]) for each in result["probes"]]
    assert counts == [(896, 896), (1025, None)]
    assert "past-window: pass: HTTP 400: the prompt is too long" in printed
    assert [path.name for path in (folder / "results").iterdir()] == ["context-boundary.json"]


def test_a_window_that_is_smaller_than_declared_fails_the_positive_probe(probe, server, folder):
    status, _ = probe(server(REFUSE, limit=600), "--include-positive")
    assert (status, [each["outcome"] for each in result_in(folder)["probes"]]) == (1, ["wrong", "pass"])


def test_a_time_out_is_not_a_refusal(probe, server, folder):
    released = threading.Event()
    status, printed = probe(server(lambda handler: released.wait(30)), "--timeout", "1")
    released.set()
    assert (status, result_in(folder)["passed"]) == (11, False)
    assert "past-window: error: timed out" in printed


def test_an_unknown_window_has_a_way_out(probe, server, folder):
    silent = server(REFUSE, kind=FakeServer)
    status, printed = probe(silent)
    assert status == 4
    assert "--context-window=TOKENS" in printed
    assert not (folder / "results").exists()
    assert probe(silent, "--context-window", WINDOW)[0] == 0


def test_a_server_that_refuses_everything_does_not_pass(probe, server):
    assert probe(server(REFUSE, limit=0))[0] in (4, 11)


def test_another_file_is_not_overwritten(probe, server, tokenizer):
    before = (tokenizer / "tokenizer.json").read_bytes()
    status, printed = probe(server(REFUSE), "--output", tokenizer / "tokenizer.json")
    assert status == 4
    assert "name another file" in printed
    assert (tokenizer / "tokenizer.json").read_bytes() == before
