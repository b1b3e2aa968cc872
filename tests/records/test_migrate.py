"""What the first release did not record is filled in as a run is read, and its files stay as they are."""

from contextlib import closing

import pytest

from pytest_shiftedx.lanes import vision
from pytest_shiftedx.lanes.registry import built_in_lane
from pytest_shiftedx.records.runs import Run, RunWriter, load_manifest, load_run
from tests.support.records import make_row, make_run, run_of, save_run

FIRST_LANES = ("context", "quality", "tools", "agentic", "vision", "drift", "custom", "boundary")


@pytest.fixture
def stored(tmp_path):
    def store(run):
        run.manifest.lanes = None
        for case in run.manifest.plan:
            case.selected = None
        return save_run(run, tmp_path)

    return store


def test_the_built_in_lanes_get_their_traits(stored):
    run = load_run(stored(make_run(**dict.fromkeys([*FIRST_LANES, "mine"], "P"))))
    assert run.manifest.lanes == {name: built_in_lane(name).traits_under({}) for name in FIRST_LANES}


def test_imported_tasks_are_an_agents_and_come_from_no_seed(stored):
    traits = load_run(stored(make_run(agentic="P", source="tau2"))).manifest.lanes["agentic"]
    assert traits.multi_turn
    assert not traits.generated


def test_an_export_hides_the_ids_of_test_functions(stored):
    own = make_row("withheld-0123456789ab", lane="boundary")
    assert load_run(stored(run_of([own]))).manifest.lanes == {}
    assert load_run(stored(run_of([own, make_row(lane="boundary")]))).manifest.lanes["boundary"].in_verdict


@pytest.mark.parametrize(
    ("given", "selected"),
    [
        ({}, [True, True, False]),
        ({"quality": "P."}, [None] * 3),
        ({"ended_at": None}, [None] * 3),
        ({"stopped_early": True}, [None] * 3),
    ],
)
def test_a_run_that_ended_with_whole_lanes_had_selected_those(stored, given, selected):
    run = load_run(stored(make_run(**{"quality": "PP", "tools": "."} | given)))
    assert [case.selected for case in run.manifest.plan] == selected


def test_vision_twins_get_the_groups_that_new_ones_have(stored):
    cases = list(vision.LANE.cases(vision.LANE.settings(), 0))
    groups = [case.group for case in cases]
    run = run_of([make_row(case.id, lane="vision") for case in cases])
    assert len(set(groups)) == len(cases) / 2
    assert [case.group for case in load_run(stored(run)).manifest.plan] == groups
    resumed = save_run(run_of(run.rows), stored(run))
    assert [row.group for row in load_run(resumed).rows] == groups


def test_every_reader_migrates_and_none_writes(stored):
    folder = stored(run_of([make_row("vision-count-1a", lane="vision")]))
    before = {path: path.read_bytes() for path in folder.iterdir()}
    run = load_run(folder)
    assert load_manifest(folder / "manifest.json", run.rows) == run.manifest
    with closing(RunWriter(folder)) as writer:
        assert Run(writer.rows, writer.earlier, writer.files) == run
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(("named", "gate"), [(False, "promotable"), (True, "significant")])
def test_the_former_default_gate_holds_only_where_the_user_named_it(tmp_path, named, gate):
    run = make_run(quality="P", limits={"gate": "significant", "gate_named": named})
    assert load_run(save_run(run, tmp_path)).manifest.limits.gate == gate


def test_a_run_of_today_is_left_as_it_is(tmp_path):
    run = make_run(quality="PP", tools=".", lanes={})
    assert load_run(save_run(run, tmp_path)).manifest == run.manifest
