"""Decides, from a summary alone, whether the declared gates hold and how the command exits.

A variant that is compared with its parent fails a run only under a gate or limit that the user named. With a
baseline too, it meets its namesake in that run, or else that run's parent, and those comparisons carry the
gates.
"""

from collections.abc import Iterable, Iterator, Sequence

from pytest_shiftedx.analysis.paired.drift import check_drift
from pytest_shiftedx.analysis.paired.obstacles import failing
from pytest_shiftedx.analysis.paired.speed import check_speed
from pytest_shiftedx.analysis.scores.accuracy import check_accuracy
from pytest_shiftedx.errors import ExitStatus
from pytest_shiftedx.records.manifest import Gate, Limits
from pytest_shiftedx.records.summary import ArmSummary, Comparison, GateResult, Summary
from pytest_shiftedx.text import listed

# Whether one lane or comparison meets a gate, and the evidence in a line.
Check = tuple[bool | None, str]


def check_gates(summary: Summary, limits: Limits, label: str | None = None) -> list[GateResult]:
    """Return one result for each declared gate. Without `label`, all but the baseline is under test."""
    arms = _under_test(summary, label)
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
    if named or limits.gate_named or limits.gate != "significant":
        gates.append(_gate(limits.gate, (_verdict_check(each, limits.gate) for each in comparisons)))
    if limits.min_speedup is not None or any(each.min_speedup for each in named):
        gates.append(_gate("min-speedup", _speed_checks(comparisons)))
    if limits.max_drift is not None:
        gates.append(
            _gate("max-drift", (_placed(each, check_drift(each, limits.max_drift)) for each in comparisons))
        )
    return gates


def exit_status(summary: Summary, gates: Sequence[GateResult], label: str | None = None) -> ExitStatus:
    """With `label`, errors in the other runs are theirs, and only make the comparison partial."""
    if summary.violations:
        return ExitStatus.VIOLATION
    arms = summary.arms if label is None else _under_test(summary, label)
    if any("error" in lane.outcomes for arm in arms for lane in arm.lanes.values()):
        return ExitStatus.INCOMPLETE
    is_good = all(gate.passed for gate in gates) and any(map(_has_evidence, arms))
    return ExitStatus.OK if is_good else ExitStatus.FAILED


def _under_test(summary: Summary, label: str | None) -> list[ArmSummary]:
    """A baseline from other runs is not under test. A parent variant of the same run is."""
    arms = {arm.name: arm for arm in summary.arms}
    named = [each for each in summary.comparisons if each.named_baseline]
    tested = {run_id for each in named for run_id in arms[each.candidate].run_ids}
    return [
        arm
        for arm in summary.arms
        if label in (None, arm.label) and (not named or tested.intersection(arm.run_ids))
    ]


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


def _verdict_check(comparison: Comparison, gate: Gate) -> Check:
    place = _place(comparison)
    lanes = comparison.lanes.values()
    reasons = failing(comparison, gate)
    if comparison.verdict != "regressed":
        if void := [name for name, lane in comparison.lanes.items() if lane.void]:
            return False, f"{place}: cannot be checked: a violation voids {listed(void)}"
        # Drift gates only on a declared limit, so a baseline alone asks nothing of a run that only measures.
        if not comparison.pairs and gate == "significant" and lanes and all(lane.pairs for lane in lanes):
            if not reasons:
                return True, f"{place}: only measured, with no accuracy to check"
        elif not comparison.pairs:
            return False, f"{place}: cannot be checked: no case was graded in both arms"
    if gate == "zero-regression":
        lost = [lane.nodeids.get(case, case) for lane in lanes for case in lane.regressions]
        count = f"{len(lost)} of {sum(lane.pairs for lane in lanes if lane.ci)} cases regressed"
        if lost or not reasons:
            return not lost, f"{place}: {count}{': ' * bool(lost)}{listed(lost)}"
    if reasons:
        return False, f"{place}: {'; '.join(reasons)}. {comparison.explanation}"
    return True, f"{place}: {comparison.verdict}, and it {comparison.standing}. {comparison.explanation}"


def _speed_checks(comparisons: Iterable[Comparison]) -> Iterator[Check]:
    for each in comparisons:
        if each.min_speedup:
            yield _placed(each, check_speed(each, each.min_speedup))


def _placed(comparison: Comparison, check: Check) -> Check:
    return check[0], f"{_place(comparison)}: {check[1]}"


def _place(comparison: Comparison) -> str:
    return f"{comparison.candidate} against {comparison.baseline}"
