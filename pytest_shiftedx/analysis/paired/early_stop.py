"""Tells when a running candidate is already shown to have regressed.

The test takes 2% from the lanes' share of false alarms, which the variants divide, and needs at least nine
lost cases. A stopped run is partial, and overstates the loss.
"""

import math
from collections import Counter
from collections.abc import Iterable
from fractions import Fraction

from pytest_shiftedx.analysis.arms import CaseKey, case_key, observation_key
from pytest_shiftedx.analysis.paired.fixed import EARLY_STOP_ALPHA, PairedTest
from pytest_shiftedx.analysis.paired.matchups import counterpart
from pytest_shiftedx.analysis.paired.pairs import Pair, by_case, group_difference
from pytest_shiftedx.analysis.statistics import Differences
from pytest_shiftedx.lanes.stored import lane_traits, upgrade
from pytest_shiftedx.records.manifest import Manifest
from pytest_shiftedx.records.row import GRADED, Row
from pytest_shiftedx.records.runs import Run

# The stakes of the bets on a loss that the e-process mixes.
STAKES = [tenths / 10 for tenths in range(1, 10)]


class EProcess:
    """A mixture e-process: against an equal arm, mean wealth reaches 1 / alpha with chance alpha at most."""

    def __init__(self, alpha: float = EARLY_STOP_ALPHA) -> None:
        self._goal = len(STAKES) / alpha
        self._log_wealth = [0.0] * len(STAKES)
        self._differences: Differences = Counter()

    def settle(self, difference: Fraction) -> bool:
        """Take one more observation, and tell whether the loss is shown."""
        self._differences[difference] += 1
        if not difference:
            return False
        for index, stake in enumerate(STAKES):
            self._log_wealth[index] += math.log1p(-stake * difference)
        wealth = sum(math.exp(min(each, 700)) for each in self._log_wealth)
        # The summary of the stopped run must come to the same verdict.
        return wealth >= self._goal and PairedTest(self._differences).shows_loss()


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
        baseline = upgrade(Run(list(baseline_rows), manifest))
        ignored = {lane for lane, traits in lane_traits(baseline).items() if not traits.in_verdict}
        for row in baseline.rows:
            parts.setdefault((row.variant, row.lane), []).append(row)
        self._baseline = {key: by_case(rows, GRADED) for key, rows in parts.items() if key[1] not in ignored}
        self._sizes = Counter(
            (variant, observation_key(rows[0]))
            for (variant, _), cases in self._baseline.items()
            for rows in cases.values()
        )
        self._baseline_variants = list(dict.fromkeys(variant for variant, _ in parts))
        self._parent = parent
        self._trials = trials
        self._alpha = EARLY_STOP_ALPHA / variants
        self._seen: dict[tuple[str, str, CaseKey], dict[int, Row]] = {}
        self._groups: dict[tuple[str, tuple[str, ...]], list[Pair]] = {}
        self._processes: dict[str, EProcess] = {}

    def observe(self, row: Row) -> bool:
        """Take a row of the candidate, new or replayed. A group counts once all of it is graded."""
        variant = counterpart(row.variant, self._baseline_variants, self._parent)
        before = self._baseline.get((variant, row.lane), {}).get(case_key(row))
        if not before or row.outcome not in GRADED:
            return False
        trials = self._seen.setdefault((row.variant, row.lane, case_key(row)), {})
        if row.trial in trials:
            return False
        trials[row.trial] = row
        if len(trials) != self._trials:
            return False
        group = self._groups.setdefault((row.variant, observation_key(before[0])), [])
        group.append(Pair(before, list(trials.values())))
        if len(group) != self._sizes[variant, observation_key(before[0])]:
            return False
        return self._processes.setdefault(row.variant, EProcess(self._alpha)).settle(group_difference(group))
