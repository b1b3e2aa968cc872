"""Stored runs get their lanes' traits, and a lane's name has no effect."""

import pytest

from pytest_shiftedx.analysis.arms import group_arms
from pytest_shiftedx.lanes.registry import LANES, built_in_lane
from pytest_shiftedx.lanes.stored import lane_traits
from pytest_shiftedx.records.manifest import LaneTraits
from pytest_shiftedx.records.runs import Run
from tests.support.records import OUTCOMES, make_row, make_rows, make_run, run_of, summary_of

BUILT_IN = {name: built_in_lane(name).traits_under({}) for name in LANES}


def functions(letters, lane, label="parent"):
    ids = [f"test_mine.py::test_it[{number}]" for number in range(len(letters))]
    fields = {"lane": lane, "label": label, "telemetry": {"tool_call_messages": 0}}
    return [make_row(id, OUTCOMES[each], nodeid=id, **fields) for id, each in zip(ids, letters, strict=True)]


def test_a_ledger_without_a_manifest_gets_the_built_in_traits():
    assert lane_traits(Run(make_run(**dict.fromkeys([*LANES, "mine"], "P")).rows)) == BUILT_IN


def test_recorded_traits_stand():
    recorded = {"boundary": LaneTraits(), "mine": LaneTraits(in_verdict=False)}
    assert lane_traits(make_run(boundary="P", mine="P", lanes=recorded)) == recorded


@pytest.mark.parametrize("recorded", [{}, BUILT_IN], ids=["no-workload", "namesake"])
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


def test_an_export_without_a_manifest_may_hide_the_ids_of_test_functions():
    assert lane_traits(Run([make_row("withheld-0123456789ab", lane="boundary")])) == {}
