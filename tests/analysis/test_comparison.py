import pytest

from pytest_shiftedx.records.runs import Run
from tests.support.records import make_run, summary_of

GATE = {"context": "P" * 15, "quality": "P" * 10, "tools": "P" * 6, "agentic": "PP", "vision": "PPPP"}
MANY = "P" * 100
SAMPLED = {"request": {"temperature": 1.0}}


def compare(baseline, candidate, **limits):
    runs = make_run("parent", **baseline), make_run("q4", **candidate)
    return summary_of(*runs, baseline="parent", **limits).comparisons[0]


def quality(baseline, candidate, **limits):
    return compare({"quality": baseline}, {"quality": candidate}, **limits)


def timed(letters=MANY, **telemetry):
    return {"quality": letters, "row": {"telemetry": telemetry}}


def test_eight_against_six_of_ten_is_inconclusive():
    found = quality("PPPPPPPPWW", "PPPPPWWWPW")
    lane = found.lanes["quality"]
    assert (found.verdict, found.promotable, found.zero_regression_gate) == ("inconclusive", None, False)
    assert (lane.pairs, lane.delta, lane.p_value) == (10, -0.2, 0.625)
    assert (lane.improvements, lane.regressions) == (["q-8"], ["q-5", "q-6", "q-7"])
    assert lane.nodeids["q-5"] == "cases/test_quality.py::test_quality[q-5]"
    assert f"About {found.cases_needed} cases would settle it" in found.explanation


@pytest.mark.parametrize(
    ("before", "after"), [("PPPPPPPPWW", "PPPPPWWWPW"), ("PW" + "P" * 8, "WP" + "P" * 8)]
)
def test_the_cases_needed_do_settle_it(before, after):
    repeats = -(-quality(before, after).cases_needed // 10)
    assert quality(before * repeats, after * repeats).verdict != "inconclusive"
    assert quality(before * (repeats // 3), after * (repeats // 3)).verdict == "inconclusive"


def test_six_gains_and_three_losses_in_twenty_are_inconclusive():
    found = quality("WWWWWWPPP" + "P" * 7 + "W" * 4, "PPPPPPWWW" + "P" * 7 + "W" * 4)
    assert (found.verdict, found.delta) == ("inconclusive", 0.15)


def test_pairing_sees_a_loss_that_the_two_scores_hide():
    found = quality("P" * 80 + "W" * 20, "P" * 72 + "W" * 28)
    assert (found.verdict, found.lanes["quality"].verdict, found.promotable) == (
        "regressed",
        "regressed",
        False,
    )
    assert found.p_value == pytest.approx(0.0078125)


def test_many_equal_cases_are_promotable_and_a_few_are_not_yet():
    many, few = quality(MANY, MANY), compare(GATE, GATE)
    assert (many.verdict, many.promotable, many.reasons, many.cases_needed) == (
        "non-inferior",
        True,
        [],
        None,
    )
    assert (few.verdict, few.promotable, few.zero_regression_gate) == ("inconclusive", None, True)
    assert compare(GATE, GATE, margin=0.1).verdict == "non-inferior"


@pytest.mark.parametrize("stop_early", [False, True])
def test_a_lanes_collapse_is_caught_whatever_the_other_lanes_gain(stop_early):
    baseline = GATE | {"context": "WWWWPPP" + "P" * 8, "quality": "WWWPPP" + "P" * 4}
    candidate = GATE | {"context": "PPPPWWW" + "P" * 8, "quality": "PPPWWW" + "P" * 4, "tools": "W" * 6}
    found = compare(baseline, candidate, stop_early=stop_early)
    assert found.p_value > 0.05
    assert found.verdict == "regressed"
    assert [name for name, lane in found.lanes.items() if lane.verdict == "regressed"] == ["tools"]
    assert "tools fell" in found.explanation


def test_a_large_lanes_loss_is_not_hidden_by_anothers_gain():
    found = compare(
        {"quality": "W" * 12 + MANY, "tools": "P" * 12 + MANY},
        {"quality": "P" * 12 + MANY, "tools": "W" * 12 + MANY},
    )
    assert (found.delta, found.verdict) == (0, "regressed")


@pytest.mark.parametrize(("passes", "noted"), [(5, True), (6, False)])
def test_a_baseline_with_nothing_to_lose_is_pointed_out(passes, noted):
    letters = ("P" * passes).ljust(100, "T")
    assert any("damage cannot show" in note for note in quality(letters, letters).notes) == noted


def test_trials_of_a_case_are_one_cluster():
    once, often = quality("PPPP", "PPWW"), quality(["PPPP"] * 8, ["PPWW"] * 8)
    assert (often.pairs, often.p_value, often.ci, often.verdict) == (4, once.p_value, once.ci, "inconclusive")


def test_trials_are_compared_as_per_case_means():
    lane = quality("PPW", ["PWP", "PPW", "PPW", "PPP"]).lanes["quality"]
    assert lane.delta == pytest.approx((0 - 0.25 + 0.5) / 3)
    assert (lane.regressions, lane.improvements) == (["q-1"], ["q-2"])


def test_errors_are_no_regressions_and_stay_in_view():
    found = quality("P" * 20, "P" + "E" * 19)
    lane = found.lanes["quality"]
    assert (lane.pairs, lane.unpaired, lane.candidate_side.errors, lane.regressions) == (1, 19, 19, [])
    assert (found.verdict, found.partial, found.status) == ("inconclusive", True, "undecided")
    assert "quality (1 of 20 cases paired; errors: 19)" in found.reasons[0]


@pytest.mark.parametrize(
    ("baseline", "candidate"),
    [
        ({"quality": MANY + "P"}, {"quality": MANY + "."}),
        ({"quality": MANY + "S"}, {"quality": MANY + "S"}),
        ({"quality": MANY, "tools": "."}, {"quality": MANY, "tools": "."}),
        ({"quality": [MANY, MANY]}, {"quality": [MANY, "E" + MANY[1:]]}),
        ({"quality": MANY}, {"quality": MANY, "diagnostic": True}),
    ],
)
def test_partial_evidence_is_not_promotable(baseline, candidate):
    found = compare(baseline, candidate)
    assert (found.verdict, found.status) == ("non-inferior", "undecided")
    assert "partial" in found.reasons[0]


def test_a_void_lane_is_in_no_verdict_and_blocks_promotion():
    found = compare({"quality": MANY, "context": "P" * 9}, {"quality": MANY, "context": "W" * 8 + "I"})
    assert (found.pairs, found.verdict, found.promotable) == (100, "non-inferior", False)
    assert (found.lanes["context"].delta, found.zero_regression_gate) == (None, False)
    assert found.reasons == ["the protocol was violated: prompt-length-mismatch"]


def test_other_workloads_are_compared_only_on_request():
    assert (quality(MANY, MANY + "W").pairs, quality(MANY, MANY + "W").promotable) == (0, False)
    shared = compare({"quality": MANY}, {"quality": MANY + "W", "tools": "W"}, common_subset=True)
    assert (shared.pairs, list(shared.lanes), shared.promotable) == (100, ["quality"], True)


def test_the_same_id_for_another_task_is_no_pair():
    runs = [Run(make_run(label, quality="PPP").rows) for label in ("parent", "q4")]
    runs[1].rows[0].case_hash = "another"
    assert summary_of(*runs, baseline="parent", common_subset=True).comparisons[0].pairs == 2


def test_the_boundary_lane_is_in_no_verdict():
    found = compare({"quality": MANY, "boundary": "P" * 9}, {"quality": MANY, "boundary": "W" * 9})
    assert (found.pairs, found.verdict, list(found.lanes)) == (100, "non-inferior", ["quality"])


@pytest.mark.parametrize(
    ("sampler", "before", "after", "counts"),
    [
        ({}, "P", "W", True),
        ({}, "PPP", "PPW", False),
        (SAMPLED, "P", "W", False),
        (SAMPLED, "PPP", "PWW", False),
        (SAMPLED, "PP", "WW", True),
        (SAMPLED, "PPPPP", "WWWWP", True),
    ],
)
def test_under_sampling_a_critical_flip_must_repeat(sampler, before, after, counts):
    baseline, candidate = (
        {"quality": [letter + MANY * 2 for letter in letters], "row": {"critical": True}} | sampler
        for letters in (before, after)
    )
    found = compare(baseline, candidate)
    assert (found.verdict, found.promotable) == (
        "non-inferior",
        None if before == "P" and sampler else not counts,
    )
    assert found.lanes["quality"].critical_regressions == (["q-0"] if counts else [])


def test_promotion_stays_within_one_surface():
    found = compare(*({"quality": MANY, "declared": {"surface": surface}} for surface in ("GPU", "NPU")))
    assert (found.verdict, found.promotable, found.varied) == ("non-inferior", None, ["surface"])
    assert "surface" in found.reasons[0]


def test_thinking_less_is_not_decoding_faster():
    found = compare(timed(wall_s=8, prefill_tok_s=100), timed(wall_s=2, prefill_tok_s=50))
    assert (found.speed_ratio, found.prefill_ratio, found.wall_ratio) == (1, 0.5, 4)


def test_the_speed_ratio_is_a_geometric_mean():
    runs = make_run("parent", quality="PW"), make_run("q4", quality="PW")
    runs[1].rows[0].telemetry.decode_tok_s, runs[1].rows[1].telemetry.decode_tok_s = 160, 10
    found = summary_of(*runs, baseline="parent").comparisons[0]
    assert (found.speed_ratio, found.speed_ci) == (1, (0.25, 4))


@pytest.mark.parametrize("mark", ["warm_cache", "contended"])
def test_a_marked_timing_makes_a_ratio_only_with_another(mark):
    mixed = compare(timed(), timed(decode_tok_s=80, **{mark: True}), min_speedup=1.1)
    assert (mixed.speed_ratio, mixed.wall_ratio, mixed.unlike_timings) == (None, None, 100)
    assert mixed.status == "undecided"
    both = compare(timed(**{mark: True}), timed(decode_tok_s=80, **{mark: True}))
    assert (both.speed_ratio, both.marked_timings) == (2, 100)


@pytest.mark.parametrize(("cached", "ratio"), [(3, 1), (4000, None)])
def test_cached_tokens_mark_a_row_that_has_no_mark(cached, ratio):
    assert compare(timed(), timed(prompt_tokens=4096, cached_tokens=cached)).wall_ratio == ratio


def test_a_servers_clock_is_set_only_against_a_servers():
    by_server = timed(decode_tok_s=None, server_decode_tok_s=60)
    assert compare(timed(), by_server).speed_ratio is None
    assert compare(timed(server_decode_tok_s=30), by_server).speed_ratio == 2


@pytest.mark.parametrize(("speed", "promotable"), [(44, True), (43.9, False)])
def test_the_speed_threshold(speed, promotable):
    assert compare(timed(), timed(decode_tok_s=speed), min_speedup=1.1).promotable is promotable


def test_ece_delta_is_taken_on_the_pairs():
    found = compare(
        {"quality": "PPW", "row": {"confidence": 0.9}}, {"quality": "PP.", "row": {"confidence": 0.6}}
    )
    assert found.lanes["quality"].ece_delta == pytest.approx(0.3)


def test_other_wording_is_told_from_a_flip():
    found = compare(
        *(
            {"quality": "PP", "row": {"response": {"content": text}}}
            for text in ("It is 84.", "That makes 84.")
        )
    )
    assert (found.lanes["quality"].identical_outputs, found.zero_regression_gate) == (0, True)
