import pytest

from pytest_shiftedx.analysis.gates import exit_status, reports_of
from tests.analysis.test_drift import LESS_SURE, SURE, drift_run
from tests.support.records import make_rows, make_run, run_of, summary_of

MANY = "P" * 100
GATES = ["promotable", "significant", "non-inferior", "zero-regression"]


def outcome(*runs, **options):
    summary = summary_of(*runs, **options)
    return exit_status(reports_of(summary)), [gate.name for gate in summary.gates if not gate.passed]


@pytest.mark.parametrize(
    ("letters", "least", "expected"),
    [
        ("WWW", None, (0, [])),
        ("WWW", 0, (0, [])),
        ("PPPW", 0.75, (0, [])),
        ("PPPW", 0.76, (1, ["min-accuracy"])),
        ("MM", None, (0, [])),
        ("MM", 0.5, (1, ["min-accuracy"])),
        ("SS", 0, (1, ["evidence"])),
        ("P" + "E" * 19, None, (11, [])),
        ("WE", 0.5, (11, ["min-accuracy"])),
        ("PEI", 0.5, (10, ["min-accuracy"])),
    ],
)
def test_one_arm(letters, least, expected):
    assert outcome(make_run(quality=letters), min_accuracy=least) == expected


def test_min_accuracy_holds_for_each_lane_and_names_a_skipped_one():
    assert outcome(make_run(quality=MANY, tools="PW"), min_accuracy=0.9) == (1, ["min-accuracy"])
    (gate,) = summary_of(make_run(quality="P", vision="SS", drift="M"), min_accuracy=0.9).gates
    assert gate.passed
    assert "vision: skipped" in gate.message


@pytest.mark.parametrize(
    ("before", "after", "failing"),
    [
        (MANY, MANY, []),
        (MANY * 2, "W" + MANY + MANY[1:], ["zero-regression"]),
        ("PPPP", "PPPP", ["non-inferior", "promotable"]),
        (MANY, "W" * 9 + MANY[9:], GATES),
        ("P.", ".P", GATES),
    ],
    ids=["equal", "one-loss", "few", "regressed", "no-pairs"],
)
@pytest.mark.parametrize("gate", GATES)
def test_the_gates_against_a_baseline(before, after, failing, gate):
    found = outcome(make_run(quality=before), make_run("q4", quality=after), baseline="parent", gate=gate)
    assert found == ((1, [gate]) if gate in failing else (0, []))


def test_the_baseline_is_not_under_test():
    runs = make_run(quality="WWE"), make_run("q4", quality="PPP")
    summary = summary_of(*runs, baseline="parent", min_accuracy=0.9, gate="significant")
    assert exit_status(reports_of(summary, "q4")) == 0
    assert exit_status(reports_of(summary)) == 11


def test_limits_come_from_the_candidates_manifest():
    parent = make_run(quality="PP", limits={"min_speedup": 9})
    candidate = make_run("q4", quality="PW", limits={"gate": "zero-regression"}, baseline_run_id="run-parent")
    assert outcome(parent, candidate, baseline="parent") == (1, ["zero-regression"])
    assert outcome(candidate) == (0, [])
    assert "only with --baseline" in summary_of(candidate).notes[0]
    assert (
        "not fixed in its manifest" in summary_of(parent, candidate, baseline="parent", margin=0.2).notes[0]
    )


def test_variants_gate_only_on_what_the_user_declared():
    rows = make_rows(MANY, variant="ar") + make_rows("W" * 100, variant="d1")
    run = run_of(
        rows, variants={"parent": "ar", "min_speedup": 1.1, "variants": [{"name": "ar"}, {"name": "d1"}]}
    )
    (comparison,) = summary_of(run).comparisons
    assert (comparison.verdict, comparison.min_speedup, comparison.promotable) == ("regressed", 1.1, False)
    assert outcome(run) == (0, [])
    assert outcome(run, min_speedup=1.5) == (1, ["min-speedup"])
    assert outcome(run, gate="non-inferior") == (1, ["non-inferior"])
    assert outcome(run, baseline="ar") == (1, ["promotable", "min-speedup"])


@pytest.mark.parametrize(
    ("limits", "logprobs", "failing"),
    [
        ({}, True, []),
        ({"max_drift": 0.2}, True, []),
        ({"max_drift": 0.1}, True, ["max-drift"]),
        ({"max_drift": 9}, False, ["max-drift"]),
        ({"gate": "zero-regression"}, True, ["zero-regression"]),
    ],
)
def test_drift_gates_only_on_a_declared_limit(limits, logprobs, failing):
    runs = drift_run("f16", [SURE] * 64), drift_run("q4", [LESS_SURE] * 64, logprobs=logprobs)
    assert outcome(*runs, baseline="f16", **limits) == (len(failing), failing)


def test_a_limit_with_nothing_to_check_fails():
    assert outcome(make_run(quality="P"), max_drift=1, min_speedup=1) == (1, ["min-speedup", "max-drift"])
