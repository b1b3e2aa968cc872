"""Whether a candidate may ship: what was not measured, or could not have shown a loss, never helps it."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_shiftedx.records.row import Response
from pytest_shiftedx.records.runs import Run
from tests.analysis.test_drift import LESS_SURE, SURE, drift_run
from tests.support.records import make_rows, make_run, run_of, save_run, summary_of

MANY = "P" * 100
GATES = ("significant", "non-inferior", "zero-regression", "promotable")
SAMPLED = {"request": {"temperature": 1.0}}
LLAMA = {"build": "b1", "template_sha256": "t", "weights": "7 parameters"}


def arms(baseline, candidate):
    return make_run("parent", **baseline), make_run("q4", **candidate)


def compared(*runs, **limits):
    return summary_of(*runs, baseline="parent", **limits).comparisons[0]


def passed_gates(*runs):
    found = (summary_of(*runs, baseline="parent", gate=gate, gate_named=True).gates for gate in GATES)
    return [gates[-1].name for gates in found if gates[-1].passed]


@pytest.mark.parametrize(
    ("baseline", "candidate"),
    [
        ({"quality": MANY * 3}, {"quality": MANY + "." * 200}),
        ({"quality": "P" * 80 + "E" * 120}, {"quality": MANY * 2}),
        ({"quality": MANY, "vision": "PP"}, {"quality": MANY, "vision": "SS"}),
        ({"quality": MANY, "tools": "PP"}, {"quality": MANY, "tools": ".."}),
    ],
    ids=["killed", "baseline-errors", "refuses-images", "lane-never-reached"],
)
def test_missing_evidence_passes_no_gate_that_claims_equality(baseline, candidate):
    assert passed_gates(*arms(baseline, candidate)) == ["significant"]


def test_cases_that_were_not_selected_or_apply_to_neither_arm_are_not_missed():
    runs = arms(*[{"quality": MANY + "..", "vision": "SS"}] * 2)
    for run in runs:
        for case in run.manifest.plan[100:102]:
            case.selected = False
    assert passed_gates(*runs) == ["significant", "non-inferior", "zero-regression"]


@pytest.mark.parametrize(("lane", "gates"), [("mine", []), ("quality", ["significant", "non-inferior"])])
def test_a_critical_regression_fails_every_gate_if_the_mark_is_the_users(lane, gates):
    critical = {"row": {"critical": True}}
    runs = arms({lane: "PP" + MANY * 3} | critical, {lane: "WW" + MANY * 3} | critical)
    assert (passed_gates(*runs), compared(*runs).promotable) == (gates, False)


@pytest.mark.parametrize(("passes", "sampler", "fails"), [(4, {}, True), (3, {}, False), (4, SAMPLED, False)])
def test_a_lane_that_falls_to_zero_from_four_greedy_passes_fails_every_gate(passes, sampler, fails):
    runs = arms(*({"quality": MANY * 4, "vision": letter * passes} | sampler for letter in "PW"))
    assert (passed_gates(*runs) == []) == fails


def test_a_missed_limit_keeps_a_candidate_from_shipping():
    half = arms(*[{"quality": "PW" * 100}] * 2)
    assert (compared(*half).promotable, compared(*half, min_accuracy=0.9).promotable) == (True, False)
    drifted = drift_run("parent", [SURE] * 64), drift_run("q4", [LESS_SURE] * 64)
    runs = [run_of(own.rows + more.rows) for own, more in zip(half, drifted, strict=True)]
    assert [compared(*runs, max_drift=most).promotable for most in (1, 0.01)] == [True, False]


def test_an_unfinished_case_is_a_miss_for_the_least_accuracy():
    gates = [summary_of(make_run(quality=each), min_accuracy=0.9).gates[0] for each in ("PPP...", "PPPEEE")]
    assert [(gate.passed, "3/6 is below 90%" in gate.message) for gate in gates] == [(False, True)] * 2
    assert not summary_of(make_run(quality="P", tools="."), min_accuracy=0.9).gates[0].passed


@pytest.mark.parametrize(
    ("before", "after", "way_out"),
    [
        ("P" * 5 + "W" * 295, "U" * 300, "easier cases"),
        ("P" * 387 + "T" * 113, "P" * 387 + "T" * 113, "max_tokens"),
    ],
)
def test_a_baseline_that_could_not_have_shown_a_loss_clears_nothing(before, after, way_out):
    runs = arms({"quality": before} | SAMPLED, {"quality": after} | SAMPLED)
    found = compared(*runs)
    assert found.verdict == "non-inferior"
    assert found.promotable is None
    assert way_out in found.reasons[0]
    assert passed_gates(*runs) == ["significant"]


@pytest.mark.parametrize(("margin", "least"), [(0.04, 16), (0.05, 20), (0.15, 30), (0.2, 40), (0.4, 70)])
def test_a_wide_margin_does_not_need_a_perfect_baseline(margin, least):
    for passes, promotable in ((least, True), (least - 1, None)):
        results = {"quality": "P" * passes + "W" * (100 - passes)} | SAMPLED
        assert compared(*arms(results, results), margin=margin).promotable is promotable


@pytest.mark.parametrize("sampler", [{}, SAMPLED])
def test_a_small_lane_that_collapsed_is_named(sampler):
    found = compared(*arms(*({"quality": "P" * 320, "custom": each * 5} | sampler for each in "PW")))
    assert (found.promotable, found.reasons) == (False, ["custom fell from 5/5 to 0/5"])


def test_a_family_that_collapsed_is_named_whatever_the_others_gain():
    runs = arms({"quality": "P" * 20 + "W" * 20 + MANY * 9}, {"quality": "W" * 20 + "P" * 20 + MANY * 9})
    for run in runs:
        for number, row in enumerate(run.rows):
            row.family = f"f{number // 20}"
    found = compared(*runs)
    assert (found.verdict, found.reasons) == (
        "non-inferior",
        ["the family f0 of quality fell from 20/20 to 0/20"],
    )


def never_calling(letters, **manifest):
    row = {"metadata": {"needs_call": True}, "telemetry": {"tool_call_messages": 0}}
    return {"tools": letters, "row": row} | manifest


@pytest.mark.parametrize(("build", "verdict"), [("b1", "regressed"), ("b2", "inconclusive")])
def test_losing_every_call_on_the_same_server_counts_against_the_model(build, verdict):
    runs = arms({"tools": "PPP", "server": LLAMA}, never_calling("WWW", server=LLAMA | {"build": build}))
    summary = summary_of(*runs, baseline="parent")
    assert (summary.comparisons[0].verdict, summary.arm("q4").lanes["tools"].accuracy) == (verdict, None)
    assert ("the model is the cause" in summary.violations[0].message) == (verdict == "regressed")


def test_a_rerun_with_no_call_is_a_miss_and_a_cut_off_names_the_budget():
    assert summary_of(make_run(**never_calling("W", diagnostic=True))).violations == []
    [violation] = summary_of(make_run(**never_calling("TT"))).violations
    assert "output budget" in violation.message
    assert "template" not in violation.message


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ("P" * 5 + "W" * 37, "W" * 42, "points to a loss"),
        ("PPP", "WWW", "scored lower|points to a loss"),
        ("PPPW", "PPWP", "scored no lower"),
    ],
)
def test_the_words_agree_with_the_figures(before, after, words):
    explanation = compared(*arms({"quality": before}, {"quality": after})).explanation
    assert any(each in explanation for each in words.split("|"))


def served(quant, replies="same", **server):
    declared = {"declared": {"quant": quant}} if quant else {}
    return {"quality": MANY, "row": {"response": {"content": replies}}, "server": LLAMA | server} | declared


@pytest.mark.parametrize(
    ("baseline", "candidate", "reason"),
    [
        (served("F16"), served("Q2_K"), "probably not restarted"),
        (served(None), served(None), "seem to be one deployment"),
        (served("F16"), served("Q2_K", "other"), None),
        (served("F16"), served("Q2_K", weights="5 parameters"), None),
        (served("F16", weights_type="F16"), served("BF16", weights_type="BF16"), None),
        (served("F16", weights_path="a.gguf"), served("BF16", weights_path="b.gguf"), None),
        (served("F16"), served("BF16") | {"model": "bf16.gguf"}, None),
        (served(None), served(None, build="b2"), None),
    ],
)
def test_two_arms_that_are_one_deployment_clear_nothing(baseline, candidate, reason):
    found = compared(*arms(baseline, candidate))
    assert found.promotable is (None if reason else True)
    assert all(reason in each for each in found.reasons)


def test_runs_that_repeat_a_seed_are_not_further_trials():
    runs = [make_run(run_id=name, quality="PW", row={"request_hash": "h"}, **SAMPLED) for name in "ab"]
    summary = summary_of(*runs)
    assert summary.arms[0].lanes["quality"].trials is None
    assert "repeat the seed" in summary.notes[0]


def test_errors_that_were_asked_again_still_count():
    parent, candidate = arms({"quality": MANY}, {"quality": MANY})
    mended = replace(candidate, rows=make_rows("E" * 60, label="q4") + candidate.rows)
    assert compared(parent, mended).status == "rejected"


def test_a_ledger_that_lost_its_manifest_is_not_promotable():
    parent, candidate = arms({"quality": MANY}, {"quality": MANY, "row": {"replica": 0}})
    found = compared(parent, Run(candidate.rows))
    assert found.promotable is None
    assert "lost its manifest" in found.reasons[0]


def test_a_run_with_its_own_older_copy_is_refused(bench, folder):
    for name, letters in (("new", "PP"), ("same", "PP"), ("old", "PE")):
        save_run(make_run(quality=letters), folder / name)
    assert bench("summarize", "new", "same")[0] == 0
    status, output = bench("summarize", "new", "old")
    assert status == 4
    assert "unlike copies of one run" in output


def test_a_group_is_one_observation():
    runs = arms({"mine": "P" * 6} | SAMPLED, {"mine": "W" * 6} | SAMPLED)
    assert compared(*runs).verdict == "regressed"
    for row in runs[0].rows + runs[1].rows:
        row.group = str(int(row.case_id[-1]) // 2)
    found = compared(*runs)
    assert (found.pairs, found.observations, found.p_value, found.verdict) == (6, 3, 0.25, "inconclusive")
    assert (
        summary_of(runs[0]).arms[0].lanes["mine"].ci
        == summary_of(make_run(mine="PPP")).arms[0].lanes["mine"].ci
    )


def timed(**telemetry):
    return {"quality": "P" * 80, "row": {"telemetry": {"completion_tokens": 50} | telemetry}}


def speed_gate(*runs):
    return summary_of(*runs, baseline="parent", min_speedup=1.1).gates[-1]


@pytest.mark.parametrize(
    ("candidate", "fault"),
    [
        (timed(decode_tok_s=52), None),
        (timed(decode_tok_s=52, completion_tokens=200, wall_s=3), "4.00x the tokens"),
        (timed(decode_tok_s=52, wall_s=3), "3.00x as long"),
    ],
)
def test_faster_decoding_is_no_gain_if_answers_take_longer(candidate, fault):
    gate = speed_gate(*arms(timed(), candidate))
    assert gate.passed == (not fault)
    assert (fault or "") in gate.message


def test_the_verdict_gives_the_cost_of_a_correct_answer():
    found = compared(*arms(timed(), timed(completion_tokens=200, wall_s=3) | {"quality": "PW" * 40}))
    assert (found.token_ratio, found.time_to_correct_ratio) == (4, 6)


@pytest.mark.parametrize(
    ("speeds", "fault"),
    [([52] + [None] * 79, "only 1 of 80"), ([20, 30, 70, 100] * 2, "interval reaches down")],
)
def test_a_speed_up_needs_most_pairs_timed_and_an_interval_that_shows_it(speeds, fault):
    runs = arms(*[{"quality": "P" * len(speeds)}] * 2)
    for row, speed in zip(runs[1].rows, speeds, strict=True):
        row.telemetry.decode_tok_s = speed
    gate = speed_gate(*runs)
    assert gate.passed is False
    assert fault in gate.message


def test_one_pause_does_not_move_the_speed():
    runs = arms(timed(), timed(decode_tok_s=52))
    runs[0].rows[7].telemetry.decode_tok_s = 0.2
    assert compared(*runs).speed_ratio == 1.3


def test_timings_under_other_numbers_of_workers_are_unlike():
    def shared(workers):
        return timed(contended=True, workers=workers)

    assert [compared(*arms(shared(4), shared(each))).unlike_timings for each in (4, 2)] == [0, 80]


@pytest.mark.parametrize(("cached", "notes"), [(None, 1), (0, 0)])
def test_the_verdict_says_what_a_speed_interval_does_not_cover(cached, notes):
    found = compared(*arms(timed(cached_tokens=cached), timed(cached_tokens=cached))).speed_notes
    assert len(found) == notes


CASE = st.tuples(st.sampled_from(["PP"] * 8 + ["WW", "PW", "WP"]), st.sampled_from([20, 44, 60, 60, 90]))
LIMITS = {"margin": 0.2, "min_speedup": 1.1, "max_drift": 0.05, "min_accuracy": 0.7}


def damaged(row, how):
    if how == "error":
        return row.model_copy(update={"outcome": "error", "passed": None, "response": None})
    miss = {} if row.outcome == "measured" else {"outcome": "unparsed", "passed": False}
    quick = row.telemetry.model_copy(update={"wall_s": 0.01, "completion_tokens": 1, "decode_tok_s": 500})
    return row.model_copy(update={"response": Response(content=""), "telemetry": quick} | miss)


def good_news(*runs):
    summaries = [summary_of(*runs, baseline="parent", gate=gate, **LIMITS) for gate in GATES[1:3]]
    plain = summary_of(*runs, baseline="parent", margin=0.2)
    promoted = {
        f"promotable {n}" for n, each in enumerate([summaries[0], plain]) if each.comparisons[0].promotable
    }
    return promoted | {gate.name for summary in summaries for gate in summary.gates if gate.passed}


@settings(max_examples=50)
@given(st.lists(CASE, min_size=12, max_size=30), st.lists(st.booleans(), min_size=1, max_size=3), st.data())
def test_taking_evidence_from_a_candidate_never_helps_it(cases, drifts, data):
    runs = []
    for side, label in enumerate(("parent", "q4")):
        letters = "".join(outcomes[side] for outcomes, _ in cases)
        rows = make_rows(letters[:4], "mine", label=label) + make_rows(letters[4:], label=label)
        for row, (_, speed) in zip(rows, cases, strict=True):
            row.response, row.telemetry.completion_tokens = Response(content=f"{label} says"), 40
            row.telemetry.decode_tok_s = speed if side else 40
        prompts = [[LESS_SURE if far and side else SURE] * 32 for far in drifts]
        runs.append(run_of(rows + drift_run(label, *prompts).rows))
    rows = runs[1].rows
    harm = data.draw(
        st.dictionaries(st.integers(0, len(rows) - 1), st.sampled_from(["drop", "error", "empty"]))
    )
    kept = [
        damaged(row, harm[n]) if n in harm else row for n, row in enumerate(rows) if harm.get(n) != "drop"
    ]
    assert good_news(runs[0], replace(runs[1], rows=kept)) <= good_news(*runs)
