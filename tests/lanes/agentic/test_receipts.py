import pytest

from pytest_shiftedx.lanes.agentic.harness import answer_in, classify

TESTS = {"status": str, "tests": int}


@pytest.mark.parametrize(
    ("result", "status"),
    [
        ("5 passed, 0 failed", "success"),
        ("3 passed in 0.1s", "success"),
        ("12 passed, 2 xfailed", "success"),
        ("log: 3 failed attempts\n4 passed", "success"),
        ('{"status": "ok", "error": null, "note": "2 failed"}', "success"),
        ('{"exit_code": 0, "error": "", "ok": true}', "success"),
        ("10 failed, 5 passed", "failure"),
        ("1 error in 0.2s", "failure"),
        ("0 passed", "failure"),
        ('{"exit_code": 1}', "failure"),
        ('{"ok": false}', "failure"),
        ('{"success": false}', "failure"),
        ('{"status": " Not_Found "}', "failure"),
        ('{"error": {"code": 3}}', "failure"),
        ("Traceback (most recent call last):\n  ...", "failure"),
        ("  Error : no such thing", "failure"),
        ("FileNotFoundError a.txt", "failure"),
        ("patch rejected", "failure"),
        ('{"status": "timeout"}', "transient"),
        ('{"error": "busy", "retryable": true}', "transient"),
        ('{"status": "running"}', "provisional"),
        ('{"price": 3, "stale": true}', "provisional"),
    ],
)
def test_a_result_is_classified(result, status):
    assert classify(result, "verification") == status


def test_a_log_that_tells_of_failures_was_still_read():
    assert classify("last night: 3 failed", "investigation") == "success"


@pytest.mark.parametrize(
    ("result", "role", "types", "answer"),
    [
        ("3 passed in 0.1s", "verification", TESTS, {"status": "passed", "tests": 3}),
        ("5 passed, 0 failed", "verification", TESTS, {"status": "passed", "tests": 5}),
        ('{"rows": 4, "extra": 1}', "investigation", {"rows": int}, {"rows": 4}),
        ("0 passed", "verification", TESTS, None),
        ("1 failed, 3 passed", "verification", TESTS, None),
        ("all is well", "verification", TESTS, None),
        ("3 passed", "investigation", TESTS, None),
        ("3 passed", "verification", {"tests": int}, None),
        ('{"rows": "4"}', "investigation", {"rows": int}, None),
        ('{"rows": true}', "investigation", {"rows": int}, None),
        ('{"rows": 4}', "investigation", {"rows": int, "done": bool}, None),
        ('{"rows": 4, "stale": true}', "investigation", {"rows": int}, None),
        ('{"rows": 4, "status": "running"}', "investigation", {"rows": int}, None),
    ],
)
def test_only_a_whole_and_current_answer_is_taken_from_a_result(result, role, types, answer):
    assert answer_in(result, role, types) == answer
