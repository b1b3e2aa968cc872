from pytest_shiftedx.records.row import Row, Telemetry
from pytest_shiftedx.run import progress
from pytest_shiftedx.run.progress import Progress
from tests.support.quiz import pupil, quiz


def test_time_left_counts_prefill_by_the_token_and_the_rest_by_the_case():
    clock = iter([0, 5, 100])
    lengths = {"short": 1000, "long": 99_000}
    watcher = Progress(
        {("context", name, "default", 1): n for name, n in lengths.items()}, lambda: next(clock)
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


def test_a_slow_run_shows_progress(serve, run, monkeypatch):
    monkeypatch.setattr(progress, "INTERVAL_S", 0)
    run(serve(pupil()), lanes=quiz(3)).result.stdout.fnmatch_lines(
        ["*.  shiftedx: 1/3 cases*", ".  shiftedx: 2/3 cases*"]
    )
