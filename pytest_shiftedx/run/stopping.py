"""Decides in which order a sequential run asks its cases, and when a run has asked enough."""

from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile

from pytest_shiftedx.analysis.paired.draws import Draws, in_draws, shuffled, with_draws
from pytest_shiftedx.analysis.paired.early_stop import EarlyStop
from pytest_shiftedx.analysis.paired.matchups import counterpart
from pytest_shiftedx.analysis.paired.obstacles import is_rejected
from pytest_shiftedx.lanes.stored import upgrade
from pytest_shiftedx.records.decision import SequentialResult
from pytest_shiftedx.records.manifest import Manifest
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.summary import Summary
from pytest_shiftedx.run.attempt import CaseItem
from pytest_shiftedx.run.manifest import joined
from pytest_shiftedx.run.messages import DrawLimits
from pytest_shiftedx.run.plan import planned_case


def asking_order(limits: DrawLimits, items: Sequence[CaseItem]) -> dict[tuple[str, str], int]:
    """Return the place of each case that may be asked now, by its lane and id.

    The checks come first: cases that are only measured, critical ones, and the user's own. Then the draws.
    """
    selected = {each.key[:2]: planned_case(each.lane, each.case) for each in items}
    lanes = {each.lane: each.definition for each in items if each.definition}
    traits = limits.traits | {name: lane.traits for name, lane in lanes.items()}
    plan = with_draws(joined(limits.plan, list(selected.values())), traits)
    cases = [case for case in plan if (case.lane, case.case_id) in selected]
    measured = [case for case in cases if case.lane in traits and not traits[case.lane].scored]
    checks = [case for group in shuffled(case for case in cases if case.draw is None) for case in group]
    draws = takewhile(
        lambda group: (
            limits.paired is None or all((case.lane, case.case_id) in limits.paired for case in group)
        ),
        in_draws(cases)[: limits.most],
    )
    order = [
        *measured,
        *(case for case in cases if case.critical),
        *checks,
        *(case for group in draws for case in group),
    ]
    return {
        key: place for place, key in enumerate(dict.fromkeys((case.lane, case.case_id) for case in order))
    }


class StoppingRule:
    """Watches a run's rows for an early stop, or for the end of a sequential test."""

    def __init__(self, manifest: Manifest, baseline: Run | None, summary: Callable[[], Summary]) -> None:
        self._manifest, self._summary = manifest, summary
        self._early_stop: EarlyStop | None = None
        self._tests: dict[str, Draws] = {}
        self._checks: set[tuple[str, str, str, int]] = set()
        """The rows of the checks that have not come yet."""
        if baseline is None:
            return
        rows, before = upgrade(baseline).standing_rows(), baseline.manifest
        parent = before.variants.parent if before else None
        variants = [variant.name for variant in manifest.variants.variants]
        if manifest.limits.stop_early:
            self._early_stop = EarlyStop(rows, manifest.trials, len(variants), parent, before)
        if manifest.limits.sequential:
            known = list(dict.fromkeys(row.variant for row in rows))
            for variant in variants:
                like = counterpart(variant, known, parent)
                paired = (row for row in rows if row.variant == like)
                self._tests[variant] = Draws(manifest, paired, before.trials if before else 1)
            self._checks = {
                (case.lane, case.case_id, variant, trial)
                for case in manifest.plan
                if (case.draw is None or case.critical) and case.selected
                for variant in variants
                for trial in range(1, manifest.trials + 1)
            }

    def replay(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self._take(row)

    def observe(self, row: Row) -> str | None:
        """Take a new row, and return why the run should stop, if it should."""
        is_check = row.key in self._checks
        if self._take(row):
            return "stopping early: the candidate has regressed"
        if row.outcome == "invalid" and self._tests:
            return "stopping: after an invalid case, the candidate cannot be cleared"
        # A summary takes time, and only a miss or the end of a lane's checks can reject.
        if is_check and (row.passed is False or all(lane != row.lane for lane, *_ in self._checks)):
            named = [each for each in self._summary().comparisons if each.named_baseline]
            if all(is_rejected(each, self._manifest.limits) for each in named):
                return "stopping: a check has rejected the candidate"
        statuses = {test.result().status for test in self._tests.values()}
        if not statuses or "undecided" in statuses or ("cleared" in statuses and self._checks):
            return None
        return f"stopping: the sequential test has {' and '.join(sorted(statuses))} the candidate"

    def evidence(self) -> SequentialResult | None:
        return next((test.report() for test in self._tests.values()), None)

    def draws_if_decided(self) -> int | None:
        """Return how many draws the sequential test took, if it is over."""
        results = [test.result() for test in self._tests.values()]
        is_over = results and all(result.status != "undecided" for result in results)
        return max(result.drawn for result in results) if is_over else None

    def _take(self, row: Row) -> bool:
        self._checks.discard(row.key)
        if test := self._tests.get(row.variant):
            test.observe(row)
        return bool(self._early_stop and self._early_stop.observe(row))
