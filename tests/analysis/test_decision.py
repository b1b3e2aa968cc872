import pytest

from pytest_shiftedx.analysis.paired.draws import with_draws
from pytest_shiftedx.records.study import Study
from pytest_shiftedx.study.decision import decide
from tests.support.records import make_run, summary_of


@pytest.mark.parametrize(
    ("speeds", "ending"),
    [
        ([60], "parent, at 1.50x its decode speed."),
        ([20], "parent, at 0.50x its decode speed."),
        ([30, 60], "parent."),
        ([60, None, None], "parent."),
    ],
)
def test_the_answer_claims_only_a_speed_that_is_shown(speeds, ending):
    baseline = make_run(mine="P" * 60)
    candidate = make_run("q4", mine="P" * 60, limits={"margin": 0.2, "sequential": True})
    candidate.manifest.plan = with_draws(candidate.manifest.plan, {})
    for number, row in enumerate(candidate.rows):
        row.telemetry.decode_tok_s = speeds[number % len(speeds)]
    terms = {"margin": 0.2, "prefer": "order", "workload": "none", "command": ""}
    study = Study(baseline={"label": "parent"}, candidates=[{"label": "q4"}], **terms)
    summary = summary_of(baseline, candidate, baseline="parent")
    answer = decide(study, summary, {"parent": baseline, "q4": candidate}, []).answer
    assert answer == f"Ship q4: it is no more than 20 points worse than {ending}"
