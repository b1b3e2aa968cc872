from pytest_shiftedx.analysis.paired.early_stop import EarlyStop

from tests.support.records import make_rows, make_run, run_of, summary_of

BASELINE = make_rows("P" * 60)


def stop_of(rows, baseline=BASELINE, **options):
    watch = EarlyStop(baseline, **options)
    return next((number for number, row in enumerate(rows, 1) if watch.observe(row)), None)


def test_it_stops_once_the_loss_is_shown_and_the_summary_agrees():
    assert stop_of(make_rows("W" * 60)) == 9
    stopped = make_run("q4", quality="W" * 9 + "." * 51, stopped_early=True, limits={"stop_early": True})
    (found,) = summary_of(run_of(BASELINE), stopped, baseline="parent").comparisons
    assert (found.verdict, found.partial, found.promotable) == ("regressed", True, False)


def test_errors_gains_and_other_cases_do_not_stop_it():
    assert stop_of(make_rows("E" * 60)) is None
    assert stop_of(make_rows("P" * 60), make_rows("W" * 60)) is None
    assert stop_of(make_rows("W" * 60, case_hash="another")) is None
    assert stop_of(make_rows("W" * 60, "boundary"), make_rows("P" * 60, "boundary")) is None


def test_a_case_counts_once_however_many_trials_or_replays():
    rows = [row for trial in (1, 2, 3) for row in make_rows("WWWW", trial=trial)]
    assert stop_of(rows * 3, trials=3) is None
    rows = [row for trial in (1, 2) for row in make_rows("W" * 20, trial=trial)]
    assert stop_of(rows, trials=2) == 29


def test_each_variant_meets_its_like():
    baseline = make_rows("W" * 30, variant="ar") + make_rows("P" * 30, variant="d1")
    assert stop_of(make_rows("W" * 30, variant="ar"), baseline, variants=2) is None
    assert stop_of(make_rows("W" * 30, variant="d1"), baseline, variants=2) == 10
    assert stop_of(make_rows("W" * 30), baseline, parent="d1") == 9
