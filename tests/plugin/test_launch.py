import fcntl
import json
import shlex
import signal
import sys
from pathlib import Path

import pytest

from pytest_shiftedx.endpoint import launch
from tests.support.quiz import questions, start_pytest, wait_for

# A server with a child that ignores SIGTERM. Each holds a lock on a file for as long as it lives.
SERVER = """
import fcntl, os, signal, sys, time
sys.path.insert(0, {root!r})
from tests.support.quiz import number_of, pupil
from tests.support.server import FakeServer

starts = open("starts", "a")
print("start", file=starts, flush=True)
fcntl.flock(starts, fcntl.LOCK_EX)
if "stubborn" in sys.argv and os.fork() == 0:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(120)
    os._exit(0)

def model(body):
    if number_of(body) == 1 and "hang" in sys.argv:
        open("hanging", "w").close()
        time.sleep(120)
    if number_of(body) == 1 and "crash" in sys.argv:
        print("failed to allocate the KV cache", flush=True)
        os._exit(1)
    return pupil()(body)

def list_the_cache(server, handler):
    handler.send(dict(data=[dict(id="another"), dict(id=server.name)]))

if "cache" in sys.argv:
    FakeServer.answer_get = list_the_cache
FakeServer(model, port=int(sys.argv[1]))
time.sleep(120)
"""


def options(folder, *quirks):
    (folder / "server.py").write_text(SERVER.format(root=str(Path(__file__).parents[2])))
    (folder / "quiz.json").write_text(json.dumps(questions(5)))
    command = f"{shlex.quote(sys.executable)} server.py {{port}} {' '.join(quirks)}"
    return [f"--shiftedx-serve={command}", "--shiftedx-cases=quiz.json"]


def all_ended(folder):
    with (folder / "starts").open() as starts:
        try:
            fcntl.flock(starts, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


@pytest.mark.parametrize("workers", [[], ["-n2"]])
def test_one_server_is_started_and_stopped(pytester, folder, workers):
    pytester.runpytest(*options(folder), *workers).assert_outcomes(passed=5)
    assert (folder / "starts").read_text() == "start\n"
    assert all_ended(folder)


@pytest.mark.parametrize(("signum", "quirk"), [(signal.SIGINT, ""), (signal.SIGKILL, "stubborn")])
def test_no_process_outlives_a_run_that_is_ended(folder, signum, quirk):
    arguments = options(folder, "hang", quirk)
    with start_pytest(*arguments, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        wait_for((folder / "hanging").exists)
        assert not all_ended(folder)
        process.send_signal(signum)
        process.communicate()
    wait_for(lambda: all_ended(folder), seconds=30)


def test_a_local_model_is_asked_for_by_name_among_others_in_the_cache(pytester, folder, monkeypatch):
    serve, cases = options(folder, "cache")
    command = serve.removeprefix("--shiftedx-serve=")
    monkeypatch.setattr(launch, "transformers_command", lambda model: command)
    pytester.runpytest("--shiftedx-local=fake-model", cases).assert_outcomes(passed=5)


def test_a_server_that_cannot_start_shows_its_log(pytester, folder):
    result = pytester.runpytest(*options(folder), "--shiftedx-serve=echo no model on {port}; exit 3")
    assert result.ret == 11
    result.stdout.fnmatch_lines(["*ended with status 3*", "The end of the server's log:", "no model on *"])


def test_a_server_that_dies_shows_its_log(pytester, folder):
    result = pytester.runpytest(*options(folder, "crash"))
    assert result.ret == 11
    result.stdout.fnmatch_lines(["The end of the server's log:", "failed to allocate the KV cache"])


def test_a_typed_key_reaches_the_server_alone_and_the_rerun_starts_the_same_server(pytester, folder):
    serve, cases = options(folder, "--api-key", key := "sk-typed-0123456789")
    serve = serve.replace("=", f"=echo {key} >> seen; ", 1)
    result = pytester.runpytest(serve, cases, "--shiftedx-output=run")
    stored = "".join(path.read_text() for path in (folder / "run").iterdir())
    assert (result.ret, key in stored + result.stdout.str()) == (0, False)
    rerun = json.loads((folder / "run/manifest.json").read_text())["rerun_options"]
    pytester.runpytest(*rerun).assert_outcomes(passed=5)
    assert (folder / "seen").read_text().split() == [key, key]


def test_the_command_must_take_the_port(pytester, folder):
    result = pytester.runpytest(*options(folder), "--shiftedx-serve=true")
    assert result.ret == 4
    assert "{port}" in result.stderr.str()
