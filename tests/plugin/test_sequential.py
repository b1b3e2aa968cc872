import json

import pytest

from tests.support.expert import expert
from tests.support.quiz import asked, http_error, number_of, pupil, questions, quiz

SEQUENTIAL = ("--shiftedx-baseline=parent", "--shiftedx-sequential", "--shiftedx-label=new")


@pytest.fixture
def against(serve, run):
    """Run a candidate against a baseline that passes all 150 cases."""
    run(serve(pupil()), "--shiftedx-label=parent", lanes=quiz(150), output="parent")

    server = serve()

    def against(model, *args):
        server.model, server.requests = model, []
        done = run(server, *SEQUENTIAL, *args, lanes=quiz(150))
        return done, done.summary["comparisons"][0], asked(server)

    return against


def test_an_equal_candidate_is_cleared_in_a_random_order_and_then_only_checked(against, bench, folder):
    done, found, numbers = against(pupil())
    assert (done.status, found["promotable"], found["sequential"]["status"]) == (0, True, "cleared")
    assert len(numbers) == found["pairs"] <= 91
    assert numbers != sorted(numbers)
    assert found["ci"][0] > -0.05
    again, _, numbers = against(pupil())
    assert (again.status, len(numbers)) == (0, 12)
    assert bench("summarize", "parent", "run", "--output=again.json")[0] == 0
    assert json.loads((folder / "again.json").read_text()) == again.summary


def test_a_broken_candidate_is_rejected_in_a_few_cases(against):
    done, found, numbers = against(pupil(wrong=range(150)))
    assert (done.status, found["verdict"], found["promotable"]) == (1, "regressed", False)
    assert len(numbers) == found["pairs"] < 10


def test_workers_and_a_resume_do_not_change_the_decision(against, folder):
    model = pupil(wrong=range(0, 150, 5))
    _, alone, _ = against(model)
    (folder / "run").rename(folder / "alone")
    against(model, "--maxfail=1", "--runxfail")
    _, shared, _ = against(model, "-n2")
    assert shared["sequential"] == alone["sequential"]


def test_an_error_keeps_a_candidate_from_being_cleared_until_it_is_mended(against):
    done, found, _ = against(
        pupil(**{f"q{n}": http_error(400, "past the context size") for n in range(0, 150, 10)})
    )
    assert (done.status, found["promotable"], found["sequential"]["status"]) == (11, None, "undecided")
    done, found, _ = against(pupil())
    assert found["promotable"] is True
    assert found["pairs"] <= 91


def test_a_test_that_runs_out_of_cases_has_not_passed(against):
    done, found, numbers = against(pupil(), "--shiftedx-limit=20")
    assert (done.status, found["promotable"], len(numbers)) == (1, None, 20)
    assert found["cases_needed"] > 20


def test_own_cases_are_a_check_that_comes_first_and_can_reject(serve, run):
    cases = questions(260)
    cases[259]["critical"] = True
    lanes = {"custom": {"cases": cases}, "tools": {"count": 100}}
    run(serve(expert), "--shiftedx-label=parent", lanes=lanes, output="parent")

    def attempt(name, wrong):
        server = serve(lambda body: expert(body) if number_of(body) is None else pupil(wrong=wrong)(body))
        done = run(server, *SEQUENTIAL, lanes=lanes, output=name)
        return done.summary["comparisons"][0], asked(server), len(server.case_requests)

    found, numbers, requests = attempt("good", ())
    assert found["promotable"] is True
    assert numbers[0] == 259
    assert len(numbers) in (206, 207)  # with the first of the reserve
    assert found["pairs"] <= requests - len(numbers)
    found, numbers, requests = attempt("critical", [259])
    assert found["promotable"] is False
    assert 259 in numbers
    assert requests < 20
    found, numbers, requests = attempt("worse", range(0, 259, 2))
    assert found["verdict"] == "regressed"
    assert requests < 60
