"""Stops a run once the candidate is shown to have regressed."""

from collections.abc import Callable

from pytest_shiftedx.analysis.early_stop import EarlyStop
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.run.session import Sitting


class EarlyStopper:
    def __init__(self, sitting: Sitting, baseline: Run, stop: Callable[[str], None]) -> None:
        self._sitting, self._stop = sitting, stop
        manifest = sitting.manifest
        parent = baseline.manifest.variants.parent if baseline.manifest else None
        variants = len(manifest.variants.variants)
        self._test = EarlyStop(baseline.standing_rows(), manifest.trials, variants, parent)
        for row in sitting.standing_rows().values():
            self._test.observe(row)

    def pytest_shiftedx_row(self, row: Row) -> None:
        if self._test.observe(row):
            self._sitting.manifest.stopped_early = True
            self._stop("stopping early: the candidate has regressed")
