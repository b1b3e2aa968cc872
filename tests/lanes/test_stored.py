"""Stored runs get their lanes' traits and groups, and a lane's name has no effect."""

import pytest

from pytest_shiftedx.analysis.arms import group_arms
from pytest_shiftedx.lanes import vision
from pytest_shiftedx.lanes.registry import LANES, built_in_lane
from pytest_shiftedx.lanes.stored import lane_traits, upgrade
from pytest_shiftedx.records.manifest import LaneTraits
from pytest_shiftedx.records.runs import Run
from tests.support.records import OUTCOMES, make_row, make_rows, make_run, run_of, summary_of

BUILT_IN = {name: built_in_lane(name).traits_under({}) for name in LANES}


def functions(letters, lane, label="parent"):
    ids = [f"test_mine.py::test_it[{number}]" for number in range(len(letters))]
    fields = {"lane": lane, "label": label, "telemetry": {"tool_call_messages": 0}}
    return [make_row(id, OUTCOMES[each], nodeid=id, **fields) for id, each in zip(ids, letters, strict=True)]


def test_a_run_that_recorded_no_traits_gets_the_built_in_ones():
    run = make_run(**dict.fromkeys([*LANES, "mine"], "P"))
    assert upgrade(run).manifest.lanes == lane_traits(Run(run.rows)) == BUILT_IN
    assert upgrade(upgrade(run)) == upgrade(run)
    assert run.manifest.lanes is None


def test_recorded_traits_stand():
    recorded = {"boundary": LaneTraits(), "mine": LaneTraits(in_verdict=False)}
    assert lane_traits(make_run(boundary="P", mine="P", lanes=recorded)) == recorded


def test_imported_tasks_are_an_agents_and_come_from_no_seed():
    traits = lane_traits(make_run(agentic="P", source="tau2"))["agentic"]
    assert (traits.multi_turn, traits.generated) == (True, False)


@pytest.mark.parametrize("recorded", [None, {}, BUILT_IN], ids=["released", "no-workload", "namesake"])
@pytest.mark.parametrize("lane", [*LANES, "skip"])
def test_the_name_of_a_users_lane_has_no_effect(lane, recorded):
    def summary(name):
        before = run_of(functions("P" * 20, name), lanes=recorded)
        after = run_of(functions("W" * 20, name, "q4"), lanes=recorded)
        return summary_of(before, after, baseline="parent")

    found, usual = summary(lane), summary("mine")
    assert found.comparisons[0].verdict == "regressed"
    assert found.violations == []
    assert [arm.lanes[lane] for arm in found.arms] == [arm.lanes["mine"] for arm in usual.arms]


def test_a_users_tests_count_even_beside_the_cases_of_a_lane_that_does_not():
    own, probes = functions("PP", "boundary"), make_rows("PP", "boundary")
    again = [row.model_copy(update={"run_id": "again"}) for row in own]
    for runs in ([own + probes], [again, probes], [probes, again]):
        (arm,) = group_arms([run_of(rows) for rows in runs])
        assert arm.traits_of("boundary").in_verdict


def test_a_released_export_hides_the_ids_of_test_functions():
    assert lane_traits(run_of([make_row("withheld-0123456789ab", lane="boundary")])) == {}


def test_stored_vision_twins_get_the_groups_that_new_ones_have():
    cases = list(vision.LANE.cases(vision.LANE.settings(), 0))
    run = run_of([make_row(case.id, lane="vision") for case in cases] + functions("PP", "vision"))
    groups = [case.group for case in cases] + [None, None]
    assert [case.group for case in upgrade(run).manifest.plan] == groups
    assert [row.group for row in group_arms([Run(run.rows)])[0].rows["vision"]] == groups
    assert len(set(groups)) == len(cases) / 2 + 1
