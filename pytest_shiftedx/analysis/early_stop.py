"""Tells when a running candidate is already shown to have regressed."""

import math
from collections import Counter
from collections.abc import Iterable
from fractions import Fraction

from pytest_shiftedx.analysis.arms import CaseKey, case_key
from pytest_shiftedx.analysis.pairs import Pair, by_case
from pytest_shiftedx.analysis.statistics import Differences
from pytest_shiftedx.analysis.verdict import EARLY_STOP_ALPHA, Evidence
from pytest_shiftedx.lanes.stored import lane_traits
from pytest_shiftedx.records.manifest import Manifest
from pytest_shiftedx.records.row import GRADED, Row
from pytest_shiftedx.records.runs import Run

# The shares of their wealth that the gamblers stake on a loss, case after case.
STAKES = [tenths / 10 for tenths in range(1, 10)]


class EProcess:
    """A mixture e-process: against an equal arm, mean wealth reaches 1 / alpha with chance alpha at most."""

    def __init__(self, alpha: float = EARLY_STOP_ALPHA) -> None:
        self._goal = len(STAKES) / alpha
        self._log_wealth = [0.0] * len(STAKES)
        self._differences: Differences = Counter()

    def settle(self, difference: Fraction) -> bool:
        """Take one more case, and tell whether the loss is shown."""
        self._differences[difference] += 1
        if not difference:
            return False
        for index, stake in enumerate(STAKES):
            self._log_wealth[index] += math.log1p(-stake * difference)
        wealth = sum(math.exp(min(each, 700)) for each in self._log_wealth)
        # The summary of the stopped run must come to the same verdict.
        return wealth >= self._goal and Evidence(self._differences).shows_loss()


class EarlyStop:
    """`baseline_rows` (standing rows) and `manifest` are the baseline's; the rest is the candidate's.

    A variant meets the baseline's of the same name, or else its `parent` or only one.
    """

    def __init__(
        self,
        baseline_rows: Iterable[Row],
        trials: int = 1,
        variants: int = 1,
        parent: str | None = None,
        manifest: Manifest | None = None,
    ) -> None:
        parts: dict[tuple[str, str], list[Row]] = {}
        baseline = Run(list(baseline_rows), manifest)
        ignored = {lane for lane, traits in lane_traits(baseline).items() if not traits.in_verdict}
        for row in baseline.rows:
            parts.setdefault((row.variant, row.lane), []).append(row)
        self._baseline = {key: by_case(rows, GRADED) for key, rows in parts.items() if key[1] not in ignored}
        self._baseline_variants = {variant for variant, _ in parts}
        self._parent = parent or min(self._baseline_variants, default="")
        self._trials = trials
        self._alpha = EARLY_STOP_ALPHA / variants
        self._seen: dict[tuple[str, str, CaseKey], dict[int, Row]] = {}
        self._wagers: dict[str, EProcess] = {}

    def observe(self, row: Row) -> bool:
        """Take a row of the candidate, new or replayed. A case counts once all its trials are graded."""
        variant = row.variant if row.variant in self._baseline_variants else self._parent
        before = self._baseline.get((variant, row.lane), {}).get(case_key(row))
        if not before or row.outcome not in GRADED:
            return False
        trials = self._seen.setdefault((row.variant, row.lane, case_key(row)), {})
        if row.trial in trials:
            return False
        trials[row.trial] = row
        if len(trials) != self._trials:
            return False
        wager = self._wagers.setdefault(row.variant, EProcess(self._alpha))
        return wager.settle(Pair(before, list(trials.values())).difference)
