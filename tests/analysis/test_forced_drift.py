import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_shiftedx.analysis.paired.drift import check_drift
from pytest_shiftedx.publish.public.export import public_run
from pytest_shiftedx.records.row import Response
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.trace import Trace, TracedToken
from tests.support.records import make_row, summary_of


def traced(label, *prompts, forced=None, texts="abcdefgh", **fields):
    """Each prompt lists the probability of "yes" at each position, or None where there is none."""
    fields = {
        "route": "llama.cpp",
        "salt": "s",
        "forced": label != "f16" if forced is None else forced,
    } | fields
    rows = []
    for number, chances in enumerate(prompts):
        tops = [{} if p is None else {"yes": math.log(p), "no": math.log1p(-p)} for p in chances]
        tokens = [TracedToken(text=text, top=top) for text, top in zip(texts, tops, strict=False)]
        response = Response(trace=Trace(tokens=tokens, **fields))
        family = ("chat", "code")[number % 2]
        rows.append(
            make_row(f"d-{number}", "measured", lane="drift", label=label, family=family, response=response)
        )
    return Run(rows, None)


def compared(baseline, candidate):
    return summary_of(baseline, candidate, baseline="f16").comparisons[0]


def drift_between(baseline, candidate):
    return compared(baseline, candidate).lanes["drift"].drift


def kl(p, q):
    return p * math.log(p / q) + (1 - p) * math.log((1 - p) / (1 - q))


def test_every_position_counts_after_a_divergence_too():
    drift = drift_between(traced("f16", [0.9] * 3, [0.9]), traced("q4", [0.9, 0.2, 0.6], [0.8]))
    each = [0, kl(0.9, 0.2), kl(0.9, 0.6), kl(0.9, 0.8)]
    assert (drift.positions, drift.identical, drift.first_divergence) == (4, 1, {"d-0": 2})
    figures = drift.kl, drift.kl_median, drift.kl_p99, drift.top1_agreement
    assert figures == pytest.approx((sum(each) / 4, each[3], each[1], 0.75), rel=1e-4)
    assert (drift.kinds["chat"].kl, drift.kinds["code"].kl) == pytest.approx(
        (sum(each[:3]) / 3, each[3]), rel=1e-4
    )
    worst = drift.worst[0]
    assert (worst.position, worst.context, worst.baseline_token, worst.candidate_token) == (
        2,
        "a",
        "yes",
        "no",
    )
    assert (worst.baseline_probability, worst.candidate_probability) == pytest.approx((0.9, 0.2))


def test_no_drift_clears_nothing():
    comparison = compared(traced("f16", *[[0.9] * 8] * 50), traced("q4", *[[0.9] * 8] * 50))
    assert (comparison.lanes["drift"].drift.kl, comparison.verdict) == (0, "inconclusive")
    assert not comparison.promotable


def test_arms_that_wrote_their_own_tokens_are_compared_until_they_differ():
    drift = drift_between(traced("f16", [0.9] * 4), traced("q4", [0.9] * 4, forced=False, texts="axcd"))
    assert (drift.positions, drift.missing_positions, drift.forced_prompts) == (2, 2, 0)
    assert "--shiftedx-baseline" in drift.notes[0]


def test_unlike_templates_are_named():
    drift = drift_between(traced("f16", [0.9], prompt_tokens=30), traced("q4", [0.9], prompt_tokens=31))
    assert "chat templates" in drift.notes[0]


def test_exports_with_unlike_salts_give_no_figure():
    drift = drift_between(public_run(traced("f16", [0.9])), public_run(traced("q4", [0.9], salt="other")))
    assert (drift.kl, drift.missing_prompts) == (None, 1)


def test_an_export_can_be_exported_again():
    public = public_run(traced("f16", [0.9]))
    assert public_run(public).rows == public.rows


chances = st.lists(st.sampled_from([1e-30, 0.01, 0.5, 0.9]), min_size=6, max_size=6)


@given(chances, st.sets(st.integers(0, 5), min_size=1))
def test_missing_positions_never_help_a_candidate_pass(chances, lost):
    rest = [[0.9] * 8] * 8
    baseline = traced("f16", [0.9] * 6, *rest)
    most = drift_between(baseline, traced("q4", chances, *rest)).kl - 1e-9
    gaps = [None if n in lost else p for n, p in enumerate(chances)]
    with_gaps = compared(baseline, traced("q4", gaps, *rest))
    assert with_gaps.lanes["drift"].drift.missing_positions == len(lost)
    assert not check_drift(with_gaps, most)[0]


def test_a_missing_position_counts_as_the_worst():
    comparison = compared(traced("f16", *[[0.9] * 8] * 10), traced("q4", *[[None, *[0.9] * 7]] * 10))
    assert [check_drift(comparison, most)[0] for most in (2.49, 2.51)] == [None, True]


@pytest.mark.parametrize(("prompts", "tokens", "passed"), [(5, 5, None), (63, 1, None), (8, 8, True)])
def test_a_limit_is_not_met_on_a_few_tokens(prompts, tokens, passed):
    runs = (traced(label, *[[0.9] * tokens] * prompts) for label in ("f16", "q4"))
    assert check_drift(compared(*runs), 0.1)[0] is passed
