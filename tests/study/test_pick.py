import pytest

from pytest_shiftedx.analysis.paired.draws import with_draws
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.records.study import Study
from pytest_shiftedx.study.folder import StudyFolder
from tests.support.records import make_run, save_run


@pytest.mark.parametrize(
    ("speeds", "ending"),
    [
        ([60], "parent, at 1.50x its speed to an answer."),
        ([20], "parent, at 0.50x its speed to an answer."),
        ([27, 60], "parent."),
        ([41], "parent."),
    ],
)
def test_the_answer_claims_only_a_speed_that_is_shown(speeds, ending, tmp_path):
    baseline = make_run(mine="P" * 60)
    candidate = make_run("q4", mine="P" * 60, limits={"margin": 0.2, "sequential": True})
    candidate.manifest.plan = with_draws(candidate.manifest.plan, {})
    for number, row in enumerate(candidate.rows):
        row.telemetry.wall_s = 40 / speeds[number % len(speeds)]
    study = Study(baseline={"label": "parent"}, candidates=[{"label": "q4"}], margin=0.2)
    folder = StudyFolder(tmp_path)
    for run in (baseline, candidate):
        save_run(run, folder.run_folder(run.manifest.label))
    answer = folder.summary(study, standalone_hooks())[0].decision.answer
    assert answer.startswith(f"Ship q4: it is no more than 20 points worse than {ending} Conversations")
