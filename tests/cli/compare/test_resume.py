"""`compare` goes on after errors, and after cases or candidates were added."""

import json

from tests.support.expert import expert
from tests.support.quiz import asked, http_error, pupil, questions
from tests.support.served import missing
from tests.support.server import is_probe
from tests.support.studies import OWN, QUICK, decision, statuses


def test_when_the_cases_run_out_it_says_so_and_added_cases_go_on(bench, serve, folder):
    (folder / "own.json").write_text(json.dumps(questions(8)))
    command = ("compare", f"a={serve(pupil()).url}", f"b={serve(pupil()).url}", *OWN)
    status, output = bench(*command)
    assert status == 1
    assert decision(folder)["next"] is None
    assert "The cases ran out" in output
    (folder / "own.json").write_text(json.dumps(questions(60)))
    assert bench(*command)[0] == 0


def test_a_pilot_that_got_only_errors_is_asked_again(bench, serve):
    is_down = True
    base = serve(lambda body: http_error(400) if is_down and not is_probe(body) else missing(0)(body))
    command = ("compare", f"a={base.url}", f"b={serve(missing(0)).url}", *QUICK)
    assert bench(*command)[0] == 11
    is_down = False
    assert bench(*command)[0] == 0


def test_an_error_of_the_baseline_past_the_first_block_is_mended(bench, serve, folder):
    is_down = True
    base = serve(lambda body: http_error(400) if is_down and len(asked(base)) > 30 else pupil()(body))
    good, bad = (f"{label}={serve(pupil(wrong=range(count))).url}" for label, count in (("b", 0), ("c", 60)))
    assert bench("compare", f"a={base.url}", good, *OWN, "--margin=0.1")[0] == 11
    is_down = False
    assert bench("compare", f"a={base.url}", bad, good, *OWN, "--margin=0.1")[0] == 0


def test_a_candidate_that_joins_after_cases_were_added_is_decided(bench, serve, folder):
    base, bad, good = (
        f"{label}={serve(pupil(wrong=wrong)).url}"
        for label, wrong in (("a", ()), ("b", range(99)), ("c", ()))
    )
    assert bench("compare", base, bad, *OWN)[0] == 1
    (folder / "own.json").write_text(json.dumps(questions(90)))
    assert bench("compare", base, bad, good, *OWN)[0] == 0


def test_cases_that_were_added_for_one_candidate_do_not_reject_the_next(bench, serve, folder):
    (folder / "own.json").write_text(json.dumps(questions(8)))
    command = ("compare", *(f"{label}={serve(pupil()).url}" for label in "abc"), *OWN)
    assert bench(*command)[0] == 1
    (folder / "own.json").write_text(json.dumps(questions(60)))
    assert (bench(*command)[0], statuses(folder)) == (0, {"b": "cleared", "c": "undecided"})
    assert (bench(*command, "--all")[0], statuses(folder)) == (0, {"b": "cleared", "c": "cleared"})


def test_a_baseline_that_cut_a_prompt_short_is_asked_again_once_it_is_mended(bench, serve, folder):
    window, long = 2050, {"id": "long", "prompt": "word " * 8000, "expected": "a", "critical": True}
    (folder / "own.json").write_text(json.dumps([*questions(60), long]))
    base = serve(pupil(), count=lambda body: min(len(str(body["messages"])) // 4, window))
    command = ("compare", f"a={base.url}", f"b={serve(pupil()).url}", *OWN)
    assert bench(*command)[0] == 10
    window = 32768
    assert bench(*command)[0] == 0


def test_an_error_in_the_pilot_gets_another_try_before_it_counts_as_a_miss(bench, serve, folder):
    errors = [http_error(400)]
    base = serve(lambda body: errors.pop() if errors and not is_probe(body) else missing(0)(body))
    bench("compare", f"a={base.url}", f"b={serve(missing(1)).url}", *QUICK)
    assert [part["pilot_passed"] for part in decision(folder)["mix"]] == [5, 5, 5]


def test_a_candidate_that_skips_cases_is_not_told_to_go_on(bench, serve, folder):
    variants = {"parent": "p", "variants": [{"name": "p"}, {"name": "q", "skip_lanes": {"tools": "no"}}]}
    (folder / "v.json").write_text(json.dumps(variants))
    assert bench("compare", serve(expert).url, "--variants=v.json", *QUICK)[0] == 1
    assert decision(folder)["next"] is None


def test_a_baselines_error_outside_the_plan_holds_nothing_up(bench, serve, folder):
    erring = pupil(**{f"q{number}": http_error() for number in range(45, 60)})
    command = "compare", f"a={serve(erring).url}", f"b={serve(pupil()).url}", *OWN
    assert bench(*command)[0] == 11
    status, output = bench(*command, "--limit=45")
    assert status == 0, output
