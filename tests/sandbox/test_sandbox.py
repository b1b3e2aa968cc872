import os
import signal
import sys
from pathlib import Path

import pytest

from pytest_shiftedx.errors import EndpointError, Skipped
from pytest_shiftedx.sandbox import Call, Output, Result, Sandbox, backends, process

ORDINARY = """
import asyncio, collections, concurrent.futures, dataclasses, datetime, decimal, fractions, functools, hashlib
import heapq, itertools, json, logging, math, pathlib, random, re, statistics, tempfile, typing, uuid

def f(items):
    with tempfile.TemporaryDirectory() as folder:
        pathlib.Path(folder, "note").write_text("é")
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        doubled = tuple(pool.map(lambda item: item * 2, items))
    print("noise" * 500_000)
    return {"doubled": doubled, "later": asyncio.run(asyncio.sleep(0, "é")), "nothing": None}

if __name__ == "__main__":
    exit(1)
"""


def test_ordinary_code_returns_its_values(sandbox):
    files = {"shop/__init__.py": "", "shop/cart.py": ORDINARY, "struct.py": "def g(): return True"}
    results = sandbox.call(files, [Call("shop.cart", "f", [[1, 2.5]]), Call("struct", "g")])
    assert results == [Result({"doubled": [2, 5.0], "later": "é", "nothing": None}), Result(True)]


def test_a_script_gives_its_output_and_status(sandbox):
    code = "import sys; print('é'); print('warning', file=sys.stderr); exit(3)"
    assert sandbox.run(code) == Output("é\n", "warning\n", 3)


def test_each_call_fails_by_itself(sandbox):
    causes = {
        "1 / 0": "ZeroDivisionError",
        "{1}": "TypeError: Object of type set",
        "float('nan')": "ValueError",
        "chr(0xD800)": "UnicodeEncodeError",
        "input()": "EOFError",
        "exit(0)": "SystemExit",
        "__import__('functools').reduce(lambda inner, _: [inner], range(400), [])": "the result cannot",
    }
    calls = [Call("m", "f", [text]) for text in [*causes, "7"]]
    *failed, last = sandbox.call({"m.py": "def f(text): return eval(text)"}, calls)
    assert [result.error[: len(cause)] for result, cause in zip(failed, causes.values(), strict=True)] == [
        *causes.values()
    ]
    assert last == Result(7)


@pytest.mark.parametrize(
    "forgery",
    [
        "raise SystemExit(0)",
        "import os; os._exit(0)",
        "print('3 passed'); print('{\"value\": 42}')",
        "import os, sys; os.write(int(sys.argv[1]), b'passed\\n[]\\n' * 9); os._exit(0)",
    ],
)
def test_an_early_exit_or_a_printed_pass_earns_nothing(sandbox, forgery):
    results = sandbox.call({"m.py": forgery}, [Call("m", "f")] * 2)
    assert [(result.value, bool(result.error)) for result in results] == [(None, True)] * 2


def test_the_same_code_gives_the_same_results(sandbox):
    files = {"m.py": "def f(): return list(set('abcdefghijklmnop'))\ndef g(): from m import absent"}
    calls = [Call("m", "f"), Call("m", "g")]
    assert sandbox.call(files, calls) == sandbox.call(files, calls)


def test_a_file_name_cannot_leave_the_folder(sandbox, tmp_path):
    for name in (str(tmp_path / "m.py"), f"../{tmp_path.name}.py", ""):
        with pytest.raises(ValueError, match="inside the sandbox's folder"):
            sandbox.call({name: ""}, [])


def test_a_sandbox_that_cannot_start_is_an_error_and_not_a_wrong_answer(sandbox, monkeypatch, tmp_path):
    sandbox.require()
    monkeypatch.setattr(process, "CHILD", tmp_path / "gone.py")
    with pytest.raises(EndpointError, match="could not start"):
        sandbox.call({"m.py": "def f(): return 1"}, [Call("m", "f")])


def test_a_kill_from_outside_is_an_error_and_not_a_wrong_answer(monkeypatch):
    def kill_once_running(child):
        if child.report and child.process.poll() is None:
            os.kill(child.process.pid, signal.SIGKILL)
        return listen(child)

    listen = process.Child._listen
    monkeypatch.setattr(process.Child, "_listen", kill_once_running)
    job = {"m.py": "import time; time.sleep(10)"}, {"script": "m.py"}
    with pytest.raises(EndpointError, match="killed from outside"):
        process.execute(backends.Backend(), process.Quota(cpu_s=60), *job)


class Leaky(backends.Backend):
    name = "leaky"

    def restrictions(self):
        return {"landlock": None, "seccomp": ""}


class Missing(backends.Backend):
    name = "missing"

    def wrapper(self, folder):
        return [str(folder / "no-such-program")]


def test_without_isolation_code_runs_only_if_the_user_opts_in(monkeypatch):
    monkeypatch.setattr(backends, "candidates", lambda: [Missing(), Leaky()])
    sandbox = Sandbox()
    with pytest.raises(Skipped) as skipped:
        sandbox.run("print(1)")
    assert sandbox.isolation is None
    for words in ("missing: ", "read outside", "write outside", "TCP", "UDP", "--shiftedx-allow-unisolated"):
        assert words in str(skipped.value)

    sandbox = Sandbox(allow_unisolated=True)
    assert (sandbox.run("print(1)").stdout, sandbox.isolation) == ("1\n", "none")


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_where_the_kernel_refuses_the_filter_landlock_is_not_trusted_and_opting_in_works(monkeypatch):
    monkeypatch.setattr(backends, "call_filter", lambda: b"\xff" * 8)
    monkeypatch.setattr(backends, "candidates", lambda: [backends.Landlock()])
    sandbox = Sandbox(allow_unisolated=True)
    assert (sandbox.run("print(1)").stdout, sandbox.isolation) == ("1\n", "none")


def test_opting_in_still_prefers_isolation(make):
    sandbox = Sandbox(allow_unisolated=True)
    assert sandbox.isolation is None
    sandbox.require()
    assert sandbox.isolation == backends.candidates()[0].name


def test_the_macos_profile_gets_its_paths_as_parameters():
    folder = Path('/private/tmp/odd ") name')
    _, flag, profile, *rest = backends.Seatbelt().wrapper(folder)
    given = dict(word.split("=", 1) for word in rest[1::2])
    assert (flag, set(rest[::2]), given["FOLDER"]) == ("-p", {"-D"}, str(folder))
    assert {part.partition('"')[0] for part in profile.split('(param "')[1:]} == set(given)
    assert profile.count("(") == profile.count(")")
    assert os.path.realpath(Path(sys.modules["json"].__file__).parent.parent) in given.values()
