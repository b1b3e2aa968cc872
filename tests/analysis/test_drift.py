import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from pytest_shiftedx.analysis.paired.divergence import least_kl
from pytest_shiftedx.analysis.paired.drift import check_drift
from pytest_shiftedx.records.row import Response, TokenLogprobs
from tests.support.records import make_row, run_of, summary_of

SURE, LESS_SURE, OTHER = {"a": 0.8, "b": 0.1}, {"a": 0.6, "b": 0.3}, {"a": 0.3, "b": 0.6}


def token(chances):
    best = max(chances, key=chances.get)
    top = {text: math.log(chance) for text, chance in chances.items()}
    return TokenLogprobs(token=best, logprob=top[best], top=top)


def drift_run(label, *prompts, logprobs=True):
    rows = []
    for number, steps in enumerate(prompts):
        tokens = [token(chances) for chances in steps]
        response = {
            "content": "".join(each.token for each in tokens),
            "logprobs": tokens if logprobs else None,
        }
        rows.append(make_row(f"d-{number}", "measured", lane="drift", label=label, response=response))
    return run_of(rows)


def drift_between(baseline, candidate):
    return summary_of(baseline, candidate, baseline="f16").comparisons[0].lanes["drift"].drift


def divergence(baseline, candidate):
    return least_kl(baseline.top, candidate.top)


def test_a_token_that_the_candidate_does_not_list_has_at_most_its_smallest_probability():
    found = divergence(token({"a": 0.7, "b": 0.2, "c": 0.05}), token({"a": 0.5, "b": 0.1, "d": 0.3}))
    assert found == pytest.approx(stats.entropy([0.7, 0.2, 0.05, 0.05], [0.5, 0.1, 0.1, 0.3]))


def test_lists_that_share_no_token_are_far_apart():
    found = divergence(token({"a": 0.9, "b": 0.05}), token({"c": 0.2, "d": 0.01}))
    assert found == pytest.approx(stats.entropy([0.9, 0.05, 0.05], [0.01, 0.01, 0.98]))


@settings(max_examples=40)
@given(st.lists(st.tuples(st.floats(1e-4, 1), st.floats(1e-4, 1)), min_size=2, max_size=12))
def test_divergence_is_a_lower_bound(weights):
    p, q = ([weight / sum(side) for weight in side] for side in zip(*weights, strict=True))
    tops = [
        dict(sorted(zip("abcdefghijkl", side, strict=False), key=lambda item: -item[1])[:4])
        for side in (p, q)
    ]
    assert 0 <= divergence(*map(token, tops)) <= stats.entropy(p, q) + 1e-9


def rounded(values, bits):
    mantissa, exponent = np.frexp(values)
    return np.ldexp(np.round(mantissa * 2**bits), exponent - bits)


@pytest.mark.parametrize(("bits", "noise"), [(8, 0.08), (8, 0.3), (8, 3), (11, 0.03)])
def test_logprobs_worked_out_in_16_bits_give_the_true_divergence(bits, noise):
    """As in mlx-lm, whose probabilities at one position add up to between 0.94 and 1.07 in bfloat16."""
    dice, found, truth = np.random.default_rng(0), [], []
    for _ in range(300):
        logits = 24 - np.cumsum(dice.exponential(1.2, 40))
        arms = [rounded(each, bits) for each in (logits, logits + dice.normal(0, noise, 40))]
        truth.append(stats.entropy(*map(np.exp, arms)))
        given = (rounded(each - rounded(np.logaddexp.reduce(each), bits), bits) for each in arms)
        tops = [{str(n): float(f"{each[n]:.6g}") for n in np.argsort(-each)[:11]} for each in given]
        found.append(least_kl(*tops))
    assert np.mean(found) == pytest.approx(np.mean(truth), rel=0.1)


def test_an_arm_does_not_drift_from_itself():
    drift = drift_between(*(drift_run(label, [SURE, OTHER], [{"a": 1.0}]) for label in ("f16", "again")))
    assert (drift.identical, drift.kl, drift.top1_agreement, drift.first_divergence) == (2, 0, 1, {})
    assert drift.top1_ci[0] < 0.9


def test_nothing_after_the_first_divergence_is_compared():
    drift = drift_between(
        drift_run("f16", [SURE, SURE, SURE, SURE], [SURE]),
        drift_run("q4", [LESS_SURE, OTHER, OTHER, OTHER], [SURE]),
    )
    expected = [stats.entropy([0.8, 0.1, 0.1], q) for q in ([0.6, 0.3, 0.1], [0.3, 0.6, 0.1])]
    assert (drift.identical, drift.positions, drift.first_divergence) == (1, 3, {"d-0": 2})
    assert (drift.kl, drift.top1_agreement) == pytest.approx((sum(expected) / 3, 2 / 3))
    assert drift.kl_ci == pytest.approx((0, sum(expected) / 2))


def test_stopping_sooner_is_a_divergence():
    assert drift_between(drift_run("f16", [SURE] * 3), drift_run("q4", [SURE])).first_divergence == {"d-0": 2}


@pytest.mark.parametrize(("listed", "positions"), [([0, 2], 1), ([0, 1], 1), ([1], 0)])
def test_with_an_unlisted_token_only_the_first_is_compared(listed, positions):
    baseline, drafted = (drift_run(label, [SURE, OTHER, SURE]) for label in ("f16", "drafted"))
    response = drafted.rows[0].response
    response.logprobs = [response.logprobs[place] for place in listed]
    drift = drift_between(baseline, drafted)
    assert (drift.identical, drift.cut_short, drift.positions, drift.first_divergence) == (
        1,
        1,
        positions,
        {},
    )
    assert drift.kl == (0 if positions else None)


def test_tokens_that_are_not_in_the_text_are_no_gap():
    runs = [
        drift_run(label, [{"<think>": 1}, SURE, {"</think>": 1}, {"\\xc3": 1}, {"\\xa9": 1}])
        for label in ("f16", "q4")
    ]
    for run in runs:
        run.rows[0].response.reasoning, run.rows[0].response.content = "a", "é"
    assert (drift_between(*runs).cut_short, drift_between(*runs).positions) == (0, 5)


def test_without_logprobs_there_is_text_agreement_alone():
    drift = drift_between(drift_run("f16", [SURE], [SURE]), drift_run("q4", [SURE], [OTHER], logprobs=False))
    assert (drift.prompts, drift.identical, drift.kl, drift.top1_agreement) == (2, 1, None, None)


def test_drift_has_no_accuracy_and_is_in_no_verdict():
    summary = summary_of(drift_run("f16", [SURE]), drift_run("q4", [OTHER]), baseline="f16")
    (comparison,) = summary.comparisons
    assert (summary.arms[1].lanes["drift"].accuracy, summary.arms[1].partial) == (None, False)
    assert (comparison.pairs, comparison.verdict, comparison.promotable) == (0, "inconclusive", None)


def checked(baseline, candidate, most):
    return check_drift(summary_of(baseline, candidate, baseline="f16").comparisons[0], most)


def test_tokens_without_rivals_are_counted_and_meet_no_limit():
    baseline, drafted = (drift_run(label, [SURE] * 70) for label in ("f16", "drafted"))
    assert checked(baseline, drafted, 0.1) == (True, "KL 0 is within 0.1")
    drafted.rows[0].response.logprobs[1:] = [TokenLogprobs(token="a", logprob=0)] * 69
    drift = drift_between(baseline, drafted)
    assert (drift.kl, drift.positions, drift.missing_positions) == (0, 1, 69)
    assert checked(baseline, drafted, 0.1) == (
        None,
        "cannot be checked: logprobs are missing at 69 of the baseline's tokens",
    )


def lose(run, number, how, place):
    row = run.rows[number]
    if how == "drop":
        del run.rows[number]
    elif how == "error":
        run.rows[number] = row.model_copy(update={"outcome": "error", "response": None})
    elif how == "empty":
        row.response = Response(content="")
    elif how == "no logprobs":
        row.response.logprobs = None
    elif how == "cut":
        row.response.content, row.response.logprobs = (
            row.response.content[:place],
            row.response.logprobs[:place],
        )
    elif how == "unlisted":
        del row.response.logprobs[place]
    elif how == "no rivals":
        row.response.logprobs[place].top = {}


LOSSES = ["none", "drop", "error", "empty", "no logprobs", "cut", "unlisted", "no rivals"]


@settings(max_examples=80, deadline=None)
@given(
    st.lists(
        st.lists(st.sampled_from([SURE, LESS_SURE, OTHER]), min_size=3, max_size=3), min_size=3, max_size=3
    ),
    st.lists(st.tuples(st.sampled_from(LOSSES), st.integers(0, 2)), min_size=3, max_size=3),
)
def test_losing_evidence_never_meets_a_limit_that_was_missed(prompts, losses):
    enough = [SURE] * 64
    baseline, candidate = drift_run("f16", *[[SURE] * 3] * 3, enough), drift_run("q4", *prompts, enough)
    most = drift_between(baseline, candidate).kl - 1e-9
    for number in (2, 1, 0):
        lose(candidate, number, *losses[number])
    assert not checked(baseline, candidate, most)[0]
