"""Each rule fires, and nearly does."""

import json
from datetime import timedelta

import pytest

from pytest_shiftedx.analysis.rules import RULES, check_before_run
from pytest_shiftedx.analysis.summary import summarize
from pytest_shiftedx.errors import InputError
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.records.manifest import Limits
from pytest_shiftedx.records.protocol import Protocol, load_protocol
from pytest_shiftedx.records.runs import Run
from tests.support.records import START, make_row, make_run, run_of

HOOKS = standalone_hooks()
DEFAULT = load_protocol()
PER_ROW = [name for name, rule in DEFAULT.rules.items() if rule.per_row]
OLD, NEW, NEWER = "1111111", "2222222", "3333333"


def amended(**sections):
    return Protocol(**DEFAULT.model_dump() | sections)


def judged(*runs, protocol=DEFAULT, **limits):
    baseline = runs[0].rows[0].label if len(runs) > 1 else None
    return summarize(runs, hooks=HOOKS, baseline=baseline, protocol=protocol, limits=Limits(**limits))


def broken(*runs, **options):
    return [violation.rule for violation in judged(*runs, **options).violations]


def pair(first, second, lane="quality"):
    return make_run("a", **{lane: "PW"}, **first), make_run("b", **{lane: "PW"}, **second)


def test_every_built_in_rule_is_worded_in_the_file():
    assert {rule.name for rule in RULES} == DEFAULT.rules.keys() - set(PER_ROW)


@pytest.mark.parametrize("rule", PER_ROW)
def test_an_invalid_row_names_its_rule_evidence_and_way_out(rule):
    invalid = make_row("q-1", "invalid", violation=rule, reason="sent 4096, but the server reports 2050")
    summary = judged(run_of([make_row(), invalid]))
    [violation] = summary.violations
    assert violation.rule == rule
    for part in ("q-1", "reports 2050", DEFAULT.rules[rule].way_out):
        assert part in violation.message
    lane = summary.arms[0].lanes["quality"]
    assert (lane.graded, lane.accuracy) == (1, None)
    assert broken(run_of([make_row(), invalid, make_row("q-1")])) == [], "a later attempt stands"


@pytest.mark.parametrize(("named", "shown"), [("tools-dropped",) * 2, ("mine",) * 2, (None, "invalid-row")])
def test_an_invalid_row_surfaces_under_a_protocol_without_rules(named, shown):
    assert broken(run_of([make_row(outcome="invalid", violation=named)]), protocol=Protocol()) == [shown]


def test_the_file_words_a_rule_and_decides_its_force_and_reach():
    run = make_run(tools="W", row={"metadata": {"needs_call": True}, "telemetry": {"tool_call_messages": 0}})
    entry = {"description": "", "way_out": "Ask Ann.", "voids": False}
    summary = judged(run, protocol=amended(rules={"zero-tool-calls": entry}))
    assert summary.violations[0].message.endswith("Way out: Ask Ann.")
    assert summary.arms[0].lanes["tools"].accuracy == 0
    assert broken(run, protocol=amended(rules={"zero-tool-calls": entry | {"in_force": False}})) == []


def test_a_rule_in_force_that_nothing_checks_is_refused():
    with pytest.raises(InputError, match="mine in force, but no plugin provides it"):
        judged(make_run(quality="P"), protocol=amended(rules={"mine": {"description": "", "way_out": ""}}))


def tool_row(case_id, needs_call, messages, outcome="pass"):
    counts = {"tool_call_messages": messages}
    return make_row(case_id, outcome, lane="tools", metadata={"needs_call": needs_call}, telemetry=counts)


def test_zero_tool_calls():
    refusal, miss = tool_row("refusal", False, 0), tool_row("miss", True, 0, "wrong")
    summary = judged(run_of([refusal, miss]))
    assert [violation.rule for violation in summary.violations] == ["zero-tool-calls"]
    assert summary.arms[0].lanes["tools"].accuracy is None
    assert broken(run_of([refusal, miss, tool_row("one", True, 1, "wrong")])) == []
    assert broken(run_of([refusal])) == []
    assert broken(run_of([refusal, tool_row("down", True, 0, "error")])) == []


def test_an_agent_must_act_even_where_its_rows_do_not_say_so():
    silent = {"telemetry": {"tool_call_messages": 0}}
    assert broken(Run(make_run(agentic="PP", row=silent).rows)) == ["zero-tool-calls"]
    assert broken(Run(make_run(tools="PP", row=silent).rows)) == [], "these may be refusals"


def test_a_graded_row_whose_counts_differ_voids_its_lane():
    def ledger(reported):
        counts = {"requested_prompt_tokens": 4096, "prompt_tokens": reported}
        return Run([make_row(lane="context", telemetry=counts)])

    summary = judged(ledger(2048))
    [violation] = summary.violations
    assert (violation.rule, summary.arms[0].lanes["context"].accuracy) == ("prompt-length-mismatch", None)
    assert "sent 4096 prompt tokens, but the server reports 2048" in violation.message
    assert broken(ledger(4096)) == []


@pytest.mark.parametrize("field", ["started_at", "ended_at"])
def test_missing_time(field):
    run = run_of([make_row(), make_row("q-1", **{field: None})])
    summary = judged(run)
    assert f"1 of 2 rows lack {field} (q-1)" in summary.violations[0].message
    assert summary.arms[0].lanes["quality"].accuracy == 1
    assert broken(run, protocol=amended(required={"row_fields": ["nodeid"]})) == []


def test_a_mean_without_tool_call_messages_is_void():
    uncounted = {"telemetry": {"tool_call_messages": None}}
    summary = judged(make_run(agentic="PP", row=uncounted))
    assert [violation.rule for violation in summary.violations] == ["missing-field"]
    assert summary.arms[0].lanes["agentic"].accuracy is None
    assert broken(make_run(quality="PP", agentic="E", row=uncounted)) == []


def test_unmatched_cases():
    three, two = make_run("a", quality="PPP"), make_run("b", quality="PP")
    assert "only a has q-2" in judged(three, two).violations[0].message
    assert broken(three, make_run("b", quality="PPP", tools="P")) == ["unmatched-cases"]
    assert broken(three, two, common_subset=True) == []
    reseeded = make_run("b", quality="PPP", row={"case_hash": "another"})
    assert "another task has the same id" in judged(three, reseeded).violations[0].message
    assert broken(three, reseeded, common_subset=True) == ["unmatched-cases"]


def test_one_workload_run_in_part_is_only_partial():
    summary = judged(make_run("a", quality="PP.", tools="P"), make_run("b", quality=".PE", tools="."))
    assert (summary.violations, summary.comparisons[0].partial) == ([], True)


def declaring(**declared):
    return {"declared": declared}


def variant(**fields):
    return {"variants": {"variants": [fields]}}


@pytest.mark.parametrize(
    ("first", "second", "things"),
    [
        (declaring(model="x", quant="Q8"), declaring(model="y", quant="Q4"), ["model", "quant"]),
        (declaring(model="x", quant="Q8"), declaring(model="y", quant="q8"), ["model"]),
        (declaring(model="x", quant="Q8"), declaring(quant="Q4"), ["quant"]),
        (
            declaring(hf_revision="a", kv_cache="f16"),
            declaring(hf_revision="b", kv_cache="q8"),
            ["model", "kv_cache"],
        ),
        (
            declaring(hf_repo="o/a", quant="Q8"),
            declaring(hf_repo="o/b", quant="Q4") | {"model": "b"},
            ["quant"],
        ),
        (declaring(runtime_commit="abcdef0"), declaring(runtime_commit="ABCDEF0123"), []),
        (declaring(runtime_commit="b650"), declaring(runtime_commit="b6501"), ["runtime_build"]),
        (declaring(surface="GPU", backend="rocm"), declaring(surface="NPU", backend="xrt"), ["surface"]),
        (
            declaring(quant="Q8", backend="rocm"),
            declaring(quant="Q4", backend="vulkan"),
            ["quant", "runtime_build"],
        ),
        (declaring(quant="Q8", mtp_depth="0"), declaring(quant="Q4", mtp_depth="2"), ["quant", "variant"]),
        ({"request": {"temperature": 0}}, {"request": {"temperature": 1, "top_k": 20}}, ["sampler"]),
        ({"request": {"top_p": 1}}, {"request": {"top_p": 1.0}}, []),
        (
            declaring(quant="Q8"),
            declaring(quant="Q4") | {"request": {"temperature": 1}},
            ["quant", "sampler"],
        ),
        ({}, variant(request={"depth": 2, "temperature": 1}), ["variant", "sampler"]),
        (variant(thinking=False), variant(thinking=True, reasoning_effort="low"), ["thinking"]),
        (variant(thinking=True, reasoning_effort="high"), variant(thinking=True), ["thinking"]),
        (variant(thinking=False, reasoning_effort="high"), variant(thinking=False), []),
        (variant() | declaring(model="x"), variant(thinking=True) | declaring(model="y"), ["model"]),
        (
            variant(thinking=False) | declaring(quant="8"),
            variant(thinking=True) | declaring(quant="4"),
            ["quant", "thinking"],
        ),
    ],
)
def test_confounded(first, second, things):
    summary = judged(*pair(first, second))
    assert summary.comparisons[0].varied == things
    assert [violation.rule for violation in summary.violations] == ["confounded"] * (len(things) > 1)


def test_the_harness_is_a_thing_only_where_it_acts():
    runs = declaring(quant="Q8"), declaring(quant="Q4") | {"agentic_profile": "shiftedx-harness-v1"}
    assert broken(*pair(*runs, lane="agentic")) == ["confounded"]
    assert broken(*pair(*runs)) == []


def test_the_file_decides_what_counts_as_a_thing():
    runs = pair(declaring(quant="Q8", host="x"), declaring(quant="Q4", host="y"))
    factors = {"quant": ["declared.quant"], "machine": ["declared.host"]}
    assert broken(*runs) == []
    [violation] = judged(*runs, protocol=amended(comparisons={"factors": factors})).violations
    assert "quant (quant Q8 to Q4); machine (host x to y)" in violation.message


def test_what_was_not_declared_is_not_equal():
    both = {"model": "x", "backend": "metal", "surface": "GPU"}
    [comparison] = judged(*pair(declaring(**both, quant="Q8"), declaring(**both))).comparisons
    assert (comparison.varied, comparison.undeclared) == ([], ["quant", "kv_cache", "runtime_build"])


@pytest.mark.parametrize(
    ("build", "is_undeclared", "notes"),
    [
        ("b1", False, []),
        ("b2", True, ["Not declared, but the servers report another build: b1 and b2."]),
        (None, True, []),
        ("0.0.0", True, ["Not declared, but the servers report another build: b1 and 0.0.0."]),
    ],
)
def test_a_build_that_the_servers_report_need_not_be_declared(build, is_undeclared, notes):
    runs = pair({"server": {"build": "b1"}}, {"server": {"build": build}})
    [comparison] = judged(*runs).comparisons
    assert ("runtime_build" in comparison.undeclared) == is_undeclared
    assert [note for note in comparison.notes if "another build" in note] == notes


def test_variants_of_one_run_share_all_else():
    [comparison] = judged(run_of([make_row(variant="ar"), make_row(variant="d1")])).comparisons
    assert (comparison.varied, comparison.undeclared) == (["variant"], [])


@pytest.mark.parametrize(("thought", "flagged"), [(True, True), (False, False), (None, False)])
def test_observed_thinking_that_differs_is_flagged(thought, flagged):
    rows = ({"row": {"telemetry": {"thought": each}}} for each in (False, thought))
    assert ("Observed thinking differs" in str(judged(*pair(*rows)).comparisons[0].notes)) == flagged


def test_thinking_is_counted_on_the_cases_that_both_answered():
    rows = [make_row(f"q-{n}", telemetry={"thought": n < 2}) for n in range(20)]
    fewer = [make_row(f"q-{n}", label="b", telemetry={"thought": True}) for n in range(2)]
    fewer += [make_row(f"q-{n}", "skipped", label="b") for n in range(2, 20)]
    [comparison] = judged(run_of(rows), run_of(fewer)).comparisons
    assert dict(comparison.thinking) == {"pairs": 2, "baseline": 2, "candidate": 2}


@pytest.mark.parametrize(("surface", "promotable"), [("GPU", True), ("NPU", None)])
def test_promotion_stays_within_a_surface(surface, promotable):
    gpu = make_run("a", quality="P" * 200, **declaring(surface="GPU"))
    other = make_run("b", quality="P" * 200, **declaring(surface=surface))
    assert judged(gpu, other).comparisons[0].promotable is promotable


def test_unlisted_surface():
    assert broken(make_run(quality="P", **declaring(surface="Metal"))) == ["unlisted-surface"]
    assert broken(make_run(quality="P", **declaring(surface="npu"))) == []


def test_unlisted_quant():
    def violations(**declared):
        run = make_run(quality="P", declared=declared)
        return judged(run, protocol=load_protocol("protocol-series-v1")).violations

    for typo, meant in [("Q4KM", "Q4_K_M"), ("UD-IQ4-XS", "UD-IQ4_XS"), ("UD-Q4_K_L", "UD-Q4_K_XL")]:
        [violation] = violations(quant=typo)
        assert violation.rule == "unlisted-quant"
        assert f"nearest spelling is {meant}." in violation.message
    assert violations(quant="q4_k_m") == []
    assert [violation.rule for violation in violations()] == ["missing-field"]


def on_build(build, letters="PPWW", hours=0, speed=40, **fields):
    times = {"started_at": START + timedelta(hours=hours), "ended_at": START + timedelta(hours=hours)}
    declared = fields.pop("declared", {}) | {"runtime_commit": build}
    row = times | {"telemetry": {"decode_tok_s": speed}}
    return make_run(f"on-{build}", quality=letters, declared=declared, row=row, **times, **fields)


def test_a_new_build_needs_an_anchor_whose_delta_is_then_shown():
    series = amended(builds=[OLD, NEW])
    assert broken(on_build(f"{OLD}abc"), protocol=series) == []
    assert broken(on_build(NEW), protocol=series) == ["unanchored-build"]
    summary = judged(on_build(OLD), on_build(NEW, "PPPW", hours=4, speed=50), protocol=series)
    assert summary.violations == []
    assert "+25.0 points over 4 cases, decode speed x1.25" in summary.notes[0]

    recorded = amended(builds=[OLD, NEW], anchors=json.loads(summary.model_dump_json())["anchors"])
    later = judged(on_build(NEW, hours=500), protocol=recorded)
    assert (later.violations, later.notes[0]) == ([], summary.notes[0])
    assert broken(on_build(NEWER), protocol=recorded) == ["unanchored-build"]
    chained = judged(on_build(NEW), on_build(NEWER), protocol=recorded)
    assert [(anchor.old, anchor.new) for anchor in chained.anchors] == [(OLD, NEW), (NEW, NEWER)]


@pytest.mark.parametrize(
    ("new", "workload", "why"),
    [
        (on_build(NEW, hours=4.1), {}, "span 4.1 hours"),
        (on_build(NEW, "PPW."), {}, "is incomplete"),
        (on_build(NEW, "PPWE"), {}, "is incomplete"),
        (on_build(NEW, "PPW"), {}, "their cases differ"),
        (on_build(NEW, request={"temperature": 1}), {}, "also differ in sampler"),
        (on_build(NEW), {"workload": "other"}, "did not run the anchor workload"),
        (on_build(NEW), {"declared": {"quant": "Q4"}}, "anchor workload's quant, Q4"),
    ],
)
def test_two_runs_that_are_nearly_an_anchor_pair(new, workload, why):
    summary = judged(on_build(OLD), new, protocol=amended(builds=[OLD], anchor_workload=workload))
    assert why in summary.violations[-1].message
    assert (summary.violations[-1].rule, summary.anchors) == ("unanchored-build", [])


@pytest.mark.parametrize(
    ("model", "build", "fires"),
    [
        ("Big", OLD, True),
        ("big", "fffffff", True),
        ("big", "", True),
        ("big", NEW, False),
        ("big", NEWER, False),
        ("small", OLD, False),
    ],
)
def test_below_minimum_build(model, build, fires):
    series = amended(builds=[OLD, NEW, NEWER], minimum_builds={"big": NEW})
    run = on_build(build, declared={"model": model})
    assert ("below-minimum-build" in broken(run, protocol=series)) == fires


@pytest.mark.parametrize(
    ("pin", "fault"),
    [
        ({"task_ids": ["q-1", "q-0"], "seed": 42, "sha256": "AB"}, None),
        ({"task_ids": ["q-0"]}, "adds the tasks q-1"),
        ({"task_ids": ["q-0", "q-1", 7]}, "lacks the tasks 7"),
        ({"seed": 300}, "seed is 42, not 300"),
        ({"sha256": "cd"}, "sha256 is ab, not cd"),
    ],
)
def test_unpinned_tasks(pin, fault):
    run = make_run(quality="P.", workload={"name": "w", "sha256": "ab", "lanes": {"agentic": {"seed": 42}}})
    violations = judged(run, protocol=amended(task_pins={"w": pin, "other": {"seed": 1}})).violations
    assert [(each.rule, fault in each.message) for each in violations] == [("unpinned-tasks", True)] * bool(
        fault
    )


def before(run, baseline=None, protocol=DEFAULT):
    return [violation.rule for violation in check_before_run(run.manifest, baseline, protocol, HOOKS)]


def test_what_manifests_show_is_found_before_the_run():
    baseline = make_run("a", quality="PI", **declaring(model="x", quant="Q8"))
    assert before(make_run("b", quality="PP", **declaring(model="x", quant="Q4")), baseline) == []
    assert before(make_run("b", quality="PP", **declaring(model="y", quant="Q4")), baseline) == ["confounded"]
    assert before(make_run("a", run_id="again", quality="PPP"), baseline) == ["unmatched-cases"]
    assert before(make_run("b", quality="PPP", limits={"common_subset": True}), baseline) == []
    assert before(make_run("b", quality="PP"), Run(baseline.rows)) == []
    variants = {
        "parent": "ar",
        "variants": [{"name": "ar"}, {"name": "d1", "request": {"depth": 1, "top_k": 9}}],
    }
    assert before(make_run(quality="P", variants=variants)) == ["confounded"]


def test_the_run_that_completes_an_anchor_pair_may_start():
    series = amended(builds=[OLD])
    assert before(on_build(NEW, hours=1), on_build(OLD), series) == []
    assert before(on_build(NEW, hours=5), on_build(OLD), series) == ["unanchored-build"]
    assert before(on_build(NEW), None, series) == ["unanchored-build"]
