"""Decides, from a summary alone, whether the declared gates hold and how the command exits.

A variant that is compared with its parent fails a run only under a gate or limit that the user named. With a
baseline too, it meets its namesake in that run, or else that run's parent, and those comparisons carry the
gates.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from pytest_shiftedx.analysis.paired.drift import check_drift
from pytest_shiftedx.analysis.paired.speed import check_speed
from pytest_shiftedx.analysis.scores.accuracy import check_accuracy
from pytest_shiftedx.errors import ExitStatus
from pytest_shiftedx.records.base import grouped
from pytest_shiftedx.records.manifest import Gate, Limits
from pytest_shiftedx.records.summary import (
    ArmSummary,
    Comparison,
    GateResult,
    ObstacleKind,
    Summary,
    Violation,
)
from pytest_shiftedx.text import listed

# Whether one lane or comparison meets a gate, and the evidence in a line.
Check = tuple[bool | None, str]


_EVERY_GATE: set[ObstacleKind] = {"regressed", "own-critical", "own-cases", "faults", "lane-at-zero"}
# The obstacles that fail each gate that asks for less than `promotable` does.
_FAILING: dict[Gate, set[ObstacleKind]] = {
    "significant": _EVERY_GATE,
    "zero-regression": _EVERY_GATE | {"missing", "insensitive"},
    "non-inferior": _EVERY_GATE | {"missing", "insensitive", "collapse", "inconclusive"},
}
_WORST_LAST = [ExitStatus.OK, ExitStatus.FAILED, ExitStatus.INCOMPLETE, ExitStatus.VIOLATION]


@dataclass(frozen=True)
class RunReport:
    """A finding about a whole run, such as a gate's result. The plugin shows it as a test."""

    name: str
    status: ExitStatus
    message: str


def exit_status(reports: Iterable[RunReport]) -> ExitStatus:
    return max((report.status for report in reports), key=_WORST_LAST.index, default=ExitStatus.OK)


def reports_of(summary: Summary, label: str | None = None) -> list[RunReport]:
    """With `label`, errors in the other runs are theirs, and only make the comparison partial."""
    if decision := summary.decision:
        status = ExitStatus.OK if decision.pick else ExitStatus.FAILED
        if decision.baseline_fault and not decision.pick:
            status = ExitStatus.INCOMPLETE if decision.baseline_failed else ExitStatus.VIOLATION
        return [RunReport("decision", status, decision.answer)]
    reports = violation_reports(summary.violations) + [
        RunReport(f"gate[{gate.name}]", ExitStatus.OK if gate.passed else ExitStatus.FAILED, gate.message)
        for gate in summary.gates
    ]
    lanes = (lane for arm in summary.arms if label in (None, arm.label) for lane in arm.lanes.values())
    if errors := sum(lane.outcomes.get("error", 0) for lane in lanes):
        message = f"{errors} of the run's cases ended in an error; name the same output to ask them again"
        reports.append(RunReport("complete", ExitStatus.INCOMPLETE, message))
    return reports


def violation_reports(violations: Iterable[Violation]) -> list[RunReport]:
    return [
        RunReport(f"protocol[{rule}]", ExitStatus.VIOLATION, "\n".join(each.message for each in found))
        for rule, found in grouped(violations, lambda each: each.rule).items()
    ]


def check_gates(summary: Summary) -> list[GateResult]:
    """Return one result for each declared gate."""
    limits, arms = summary.limits, _under_test(summary)
    names = {arm.name for arm in arms}
    comparisons = [each for each in summary.comparisons if each.candidate in names]
    named = [each for each in comparisons if each.named_baseline]
    comparisons = named or comparisons
    gates = []
    if idle := [
        arm for arm in arms if not any(_has_evidence(each) for each in arms if each.label == arm.label)
    ]:
        gates.append(
            _gate("evidence", [(False, f"{arm.name}: no case was graded or measured") for arm in idle])
        )
    if limits.min_accuracy is not None:
        gates.append(_gate("min-accuracy", _accuracy_checks(arms, limits.min_accuracy)))
    # Drift needs a baseline, so in a run that has no right answers, naming one declares no gate.
    if limits.gate_named or not all(_only_measures(summary, each) for each in named):
        gates.append(_gate(limits.gate, (_status_check(each, limits) for each in comparisons)))
    if limits.min_speedup is not None or any(each.min_speedup for each in named):
        gates.append(_gate("min-speedup", _speed_checks(comparisons)))
    if limits.max_drift is not None:
        gates.append(
            _gate("max-drift", (_placed(each, check_drift(each, limits.max_drift)) for each in comparisons))
        )
    return gates


def _under_test(summary: Summary) -> list[ArmSummary]:
    """A baseline from other runs is not under test. A parent variant of the same run is."""
    arms = {arm.name: arm for arm in summary.arms}
    named = [each for each in summary.comparisons if each.named_baseline]
    tested = {run_id for each in named for run_id in arms[each.candidate].run_ids}
    return [arm for arm in summary.arms if not named or tested.intersection(arm.run_ids)]


def _only_measures(summary: Summary, comparison: Comparison) -> bool:
    """Whether every lane that was to be compared was measured in both arms, and none has right answers."""
    arm = summary.arm(comparison.candidate)
    is_measured = (
        lane.pairs and not arm.lanes[name].traits.scored for name, lane in comparison.lanes.items()
    )
    return bool(comparison.lanes) and all(is_measured) and not (arm.lanes_not_run and comparison.partial)


def _has_evidence(arm: ArmSummary) -> bool:
    return any(lane.graded or "measured" in lane.outcomes for lane in arm.lanes.values())


def _gate(name: str, checks: Iterable[Check]) -> GateResult:
    found = list(checks) or [(False, "cannot be checked: there is nothing to check it on")]
    failed = [line for passed, line in found if not passed]
    return GateResult(name=name, passed=not failed, message="\n".join(failed or [line for _, line in found]))


def _accuracy_checks(arms: Sequence[ArmSummary], least: float) -> list[Check]:
    return (
        [check for arm in arms for check in check_accuracy(arm, least)] if least else [(True, "report only")]
    )


def _status_check(comparison: Comparison, limits: Limits) -> Check:
    place, gate, lanes = _place(comparison), limits.gate, comparison.lanes.values()
    # A run that stops for a rejection never shows what a lesser gate would have found.
    has_stopped = limits.sequential or (limits.stop_early and comparison.partial)
    is_strict = gate == "promotable" or (has_stopped and comparison.status == "rejected")
    reasons = [each.text for each in comparison.obstacles if is_strict or each.kind in _FAILING[gate]]
    if is_strict:
        passed = comparison.status == "cleared"
    elif comparison.verdict != "regressed" and (
        void := [name for name, lane in comparison.lanes.items() if lane.void]
    ):
        return False, f"{place}: cannot be checked: a violation voids {listed(void)}"
    elif not (comparison.pairs or reasons or (gate == "significant" and any(lane.pairs for lane in lanes))):
        return False, f"{place}: cannot be checked: no case was graded in both arms"
    else:
        passed = not reasons
    if gate == "zero-regression":
        lost = [lane.nodeids.get(case, case) for lane in lanes for case in lane.regressions]
        count = f"{len(lost)} of {sum(lane.pairs for lane in lanes if lane.ci)} cases regressed"
        if lost or passed:
            return not lost, f"{place}: {count}: {listed(lost)}" if lost else f"{place}: {count}"
    found = f"{comparison.verdict}, and it {comparison.standing}" if passed else "; ".join(reasons)
    return passed, f"{place}: {found}. {comparison.explanation}"


def _speed_checks(comparisons: Iterable[Comparison]) -> Iterator[Check]:
    for each in comparisons:
        if each.min_speedup:
            yield _placed(each, check_speed(each, each.min_speedup))


def _placed(comparison: Comparison, check: Check) -> Check:
    return check[0], f"{_place(comparison)}: {check[1]}"


def _place(comparison: Comparison) -> str:
    return f"{comparison.candidate} against {comparison.baseline}"
