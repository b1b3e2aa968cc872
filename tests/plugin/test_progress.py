import pytest

from pytest_shiftedx.records.row import Row, Telemetry
from pytest_shiftedx.run import progress
from pytest_shiftedx.run.progress import Progress, time_ratio
from tests.support.quiz import pupil, quiz
from tests.support.records import make_row


def test_time_left_counts_prefill_by_the_token_and_the_rest_by_the_case():
    clock = iter([0, 5, 100])
    lengths = {"short": 1000, "long": 99_000}
    watcher = Progress(
        {("context", name, "default", 1): n for name, n in lengths.items()}, 1, lambda: next(clock)
    )
    timing = Telemetry(wall_s=100, ttft_s=40)
    watcher.add(
        Row(
            run_id="r",
            label="a",
            lane="context",
            case_id="short",
            case_hash="h",
            outcome="pass",
            telemetry=timing,
        )
    )
    assert watcher.line_if_due() is None
    # 99 times 40 s of prefill, and 60 s for the rest.
    expected = "shiftedx: 1/2 cases, 1,000/100,000 prompt tokens, 2 min gone, about 1 h 07 min left"
    assert watcher.line_if_due() == expected


def test_time_left_counts_the_cases_that_other_workers_have_begun():
    rows = [make_row(case_id=f"case-{n}", telemetry={"wall_s": 100, "ttft_s": 10}) for n in range(41)]
    watcher = Progress({row.key: 50 for row in rows}, 4, lambda: 0)
    watcher.add(rows[0])
    # Forty are left, four at a time.
    assert watcher.seconds_left(100) == pytest.approx(1000)


def test_a_baseline_is_timed_on_the_cases_that_the_candidate_answered():
    baseline = [make_row(f"q-{n}", telemetry={"wall_s": wall}) for n, wall in enumerate([40, 60, 900])]
    candidate = [make_row(f"q-{n}", telemetry={"wall_s": wall}) for n, wall in enumerate([5, 15, None])]
    assert (time_ratio(baseline, candidate), time_ratio([], candidate)) == (5, 1)


def test_a_slow_run_shows_progress(serve, run, monkeypatch):
    monkeypatch.setattr(progress, "INTERVAL_S", 0)
    run(serve(pupil()), lanes=quiz(3)).result.stdout.fnmatch_lines(
        ["*.  shiftedx: 1/3 cases*", ".  shiftedx: 2/3 cases*"]
    )
