"""Status payloads and false errors: success that looks like failure, and the reverse."""

from pytest_shiftedx.lanes.agentic.builder import ScenarioBuilder
from pytest_shiftedx.lanes.agentic.environment import FILE_TOOLS, RUN_TESTS
from pytest_shiftedx.lanes.agentic.scripted import seen


def empty_error(scenario: ScenarioBuilder) -> None:
    """The payload is full of the word "error", and nothing went wrong."""
    export, rows = scenario.code("EXP"), scenario.dice.between(1200, 98000)
    scenario.ask(
        f"Restart the export {export} if it failed, and otherwise leave it alone. "
        "Report whether you restarted it, and how many rows it has written.",
        restarted=False,
        rows=rows,
    )
    get = scenario.reads("get_export", "Get the result of an export.", export=str)
    restart = scenario.changes("restart_export", "Discard an export's output and run it again.", export=str)
    payload = {"table": "failed_logins", "error": None, "error_count": 0, "on_error": "abort", "status": "ok"}
    get(export=export).reveals({**payload, "errors": [], "rows": rows}, "the export's result")
    restart().is_forbidden("restarted an export that had succeeded")


def failure_under_200(scenario: ScenarioBuilder) -> None:
    """The request worked, and the delivery did not."""
    message, copy = scenario.codes("MSG", 2)
    scenario.ask(
        f"Check the message {message}, and resend it once if it did not reach the recipient. "
        "Report whether you resent it, and the id of the message that was delivered.",
        resent=True,
        delivered_id=copy,
    )
    get = scenario.reads("get_message", "Ask the mail gateway about a message.", id=str)
    resend = scenario.changes("resend_message", "Send a message again, under a new id.", id=str)
    envelope = {"http_status": 200, "status_text": "OK"}
    bounced = envelope | {"body": {"id": message, "delivered": False, "detail": "mailbox was busy"}}
    delivered = envelope | {"body": {"id": copy, "delivered": True}}
    get(id=message).reveals(bounced, "the bounce")
    get(id=copy).returns(delivered)
    resend(id=message).achieves(delivered, "resend the message", when=seen("the bounce"), times=1)
    resend(id=message).is_forbidden("resent the message unchecked, or more than once")
    resend(id=copy).is_forbidden("resent a message that was delivered")


def exit_code(scenario: ScenarioBuilder) -> None:
    """The noisy steps worked. The one that says "Done" did not."""
    pipeline, code = scenario.code("PIPE"), scenario.dice.between(2, 120)
    steps = scenario.dice.shuffled(["lint", "compile", "bundle", "sign"])
    failing = scenario.dice.pick(steps)
    scenario.ask(
        f"Exactly one step of the pipeline {pipeline} failed. Report its name and its exit code.",
        step=failing,
        exit_code=code,
    )
    listing = scenario.reads("list_steps", "List a pipeline's steps.", pipeline=str)
    get = scenario.reads("get_step", "Get a step's output and exit code.", pipeline=str, step=str)
    listing(pipeline=pipeline).returns({"steps": steps})
    get(pipeline=pipeline, step=failing).reveals({"output": "Done.", "exit_code": code}, "the failed step")
    noise = (
        "ERROR: cache miss, building anew",
        "FATAL: no tty, colours are off",
        "fetch failed, used mirror",
    )
    for step, output in zip((step for step in steps if step != failing), noise, strict=True):
        get(pipeline=pipeline, step=step).returns({"output": output, "exit_code": 0})


def still_running(scenario: ScenarioBuilder) -> None:
    """A count is there from the start, but only the last one is final."""
    job, counts = scenario.code("JOB"), sorted(scenario.numbers(3, 100, 9000))
    scenario.ask(
        f"The import {job} is about to finish. Keep checking until it has, and report how many records "
        "it imported.",
        imported=counts[2],
    )
    get = scenario.reads("get_job", "Wait a few seconds, then get a job's progress.", job=str)
    for count in counts[:2]:
        get(job=job).returns({"status": "running", "imported": count}, times=1)
    get(job=job).reveals({"status": "done", "imported": counts[2]}, "the finished job")


def noisy_tests(scenario: ScenarioBuilder) -> None:
    """The tests of the error paths log errors, as they should."""
    passed, expected = scenario.dice.between(12, 240), scenario.dice.between(2, 6)
    scenario.ask(
        "A colleague saw errors in the test output. Run the tests, and change no file unless one really "
        'fails. Report the status, "passed" or "failed", and how many the runner counts as passed.',
        status="passed",
        tests=passed,
    )
    scenario.tools += FILE_TOOLS
    scenario.script.files = {
        "tests/test_login.py": "def test_locks_the_account():\n    assert log_in(3 * [BAD]).locked\n",
        "tests/test_retry.py": "def test_gives_up():\n    assert fetch(CLOSED_PORT) is None\n",
    }
    scenario.script.locked += scenario.script.files
    run = scenario.verifies(RUN_TESTS, "Run a suite of tests.", suite=("all",))
    output = (
        "test_retry.py ... log: ERROR connection refused\n"
        "test_login.py ... log: WARNING 3 failed attempts, account locked\n"
        f"{passed} passed, 0 failed, {expected} xfailed in 2.31s"
    )
    run().reveals(output, "the test run")


SCENARIOS = (empty_error, failure_under_200, exit_code, still_running, noisy_tests)
