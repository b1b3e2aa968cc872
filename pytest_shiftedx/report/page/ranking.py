"""Ranks the candidates of a summary, each with its standing and what it costs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_shiftedx.records.decision import STANDINGS, CandidateResult, CandidateStatus, Decision
from pytest_shiftedx.records.files import load
from pytest_shiftedx.records.manifest import Manifest
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.study import DEPLOYMENT_FILE, Deployment
from pytest_shiftedx.records.summary import ArmSummary, Comparison, Summary
from pytest_shiftedx.report.decision_table import STATUS_TONES, memory_of
from pytest_shiftedx.report.tables import Tone, marked_name

_ORDERS = {"size": "the smallest", "speed": "the fastest", "order": "the one named", "largest": "the largest"}


@dataclass
class Candidate:
    """A candidate, as one line of the ranked table."""

    name: str
    title: str
    """The name, with what a reader must know before trusting its figures."""
    status: CandidateStatus
    reasons: list[str]
    comparison: Comparison | None
    size_bytes: int | None
    recovery: float | None = None
    result: CandidateResult | None = None
    """What a study made of it."""
    rank: int = 0

    def __post_init__(self) -> None:
        found = self.comparison or Comparison(baseline="", candidate=self.name, lanes={})
        figures = self.result or found
        self.pairs, self.delta, self.ci = figures.pairs, figures.delta, figures.ci
        # A mean without a void lane would look sound. That of a placed candidate has every lane.
        if any(lane.void for lane in found.lanes.values()) and not (self.result and self.result.placed):
            self.delta = self.ci = None
        self.memory = memory_of(self.result) if self.result else ""
        self.speed_ratio, self.kl = found.wall_ratio, found.drift.kl if found.drift else None
        self.path = found.sequential.path if found.sequential else []

    @property
    def change(self) -> float:
        """Where a plot puts it. With no estimate, that is the end of its interval that is nearest to zero."""
        low, high = self.ci or (0, 0)
        return min(max(low, 0), high) if self.delta is None else self.delta

    @property
    def standing(self) -> str:
        return STANDINGS[self.status]

    @property
    def tone(self) -> Tone:
        return STATUS_TONES[self.status]

    @property
    def may_ship(self) -> bool:
        return self.status == "cleared"


@dataclass
class Ranking:
    candidates: list[Candidate]
    baselines: list[str]
    baseline_size: int | None
    margin: float
    order: str
    """How the candidates are ranked, in words."""
    pick: Candidate | None
    baseline_memory: str = ""
    best_fit: Candidate | None = None
    """Where none is cleared, and the baseline does not fit."""

    @property
    def cases_differ(self) -> bool:
        return _cases_differ(self.candidates)


def rank(summary: Summary, runs: Sequence[Run]) -> Ranking:
    """As for the gates, a variant's comparison with its parent counts only if no baseline was named."""
    comparisons = [each for each in summary.comparisons if each.named_baseline] or summary.comparisons
    if summary.decision:
        by_label = {summary.arm(each.candidate).label: each for each in comparisons}
        ranking = _as_decided(summary.decision, by_label)
    else:
        ranking = _by_standing(summary, comparisons, runs)
    for place, candidate in enumerate(ranking.candidates, 1):
        candidate.rank = place
    return ranking


def _as_decided(decision: Decision, compared: dict[str, Comparison]) -> Ranking:
    # A test rejects after so few pairs that drift orders the rejected better than their loss does.
    by_drift = all(each.kl is not None for each in decision.candidates if each.status == "rejected")

    def place(result: CandidateResult) -> tuple[bool, int, float]:
        loss = (result.kl or 0) if by_drift else -result.ci[1] if result.ci else 0
        standing = list(STANDINGS).index(result.status)
        return (
            result.label not in (decision.pick, decision.best_fit),
            standing,
            loss if result.status == "rejected" else 0,
        )

    candidates = [
        Candidate(
            each.label,
            each.label,
            each.status,
            [each.explanation] if each.explanation else each.reasons,
            compared.get(each.label),
            each.size_bytes,
            each.recovery,
            each,
        )
        for each in sorted(decision.candidates, key=place)
    ]
    order = f"by standing, then {_ORDERS[decision.prefer]} first"
    if sum(each.status == "rejected" for each in decision.candidates) > 1:
        order += ", and the rejected by " + ("drift" if by_drift else "their loss")
    pick = next((candidate for candidate in candidates if candidate.name == decision.pick), None)
    size = decision.baseline_result.size_bytes
    best = candidates[0] if candidates[0].name == decision.best_fit and not pick else None
    memory = memory_of(decision.baseline_result)
    return Ranking(candidates, [decision.baseline], size, decision.margin, order, pick, memory, best)


def _by_standing(summary: Summary, comparisons: list[Comparison], runs: Sequence[Run]) -> Ranking:
    arms = ((each, summary.arm(each.candidate)) for each in comparisons)
    candidates = [
        Candidate(arm.name, marked_name(arm), each.status, each.reasons, each, _size_of(arm, runs))
        for each, arm in arms
    ]
    # Changes over different cases cannot be ranked against each other, and drift can.
    by_drift = all(candidate.kl is not None for candidate in candidates) and (
        _cases_differ(candidates) or all(candidate.ci is None for candidate in candidates)
    )
    sizes = {candidate.size_bytes for candidate in candidates if candidate.may_ship}
    by_size = len(sizes) > 1 and None not in sizes

    def place(candidate: Candidate) -> tuple[int, float, float]:
        size = (candidate.size_bytes or 0) if by_size and candidate.may_ship else 0
        loss = (candidate.kl or 0) if by_drift else -candidate.change if candidate.ci else 2
        return list(STANDINGS).index(candidate.status), size, loss

    candidates.sort(key=place)
    order = "by standing, then by " + ("drift" if by_drift else "the change in score")
    if by_size:
        order += "; of those that may ship, the smallest is first"
    baselines = list(dict.fromkeys(each.baseline for each in comparisons))
    size = _size_of(summary.arm(baselines[0]), runs) if len(baselines) == 1 else None
    pick = next((candidate for candidate in candidates if candidate.may_ship), None)
    return Ranking(candidates, baselines, size, summary.limits.margin, order, pick)


def _cases_differ(candidates: list[Candidate]) -> bool:
    return len({candidate.pairs for candidate in candidates if candidate.ci}) > 1


def manifests_of(arm: ArmSummary, runs: Sequence[Run]) -> list[Manifest]:
    return [run.manifest for run in runs if run.manifest and run.manifest.run_id in arm.run_ids]


def _size_of(arm: ArmSummary, runs: Sequence[Run]) -> int | None:
    """Return the size of its files, if a study recorded it. Some servers tell that of their tensors."""
    for run in runs:
        is_own = run.manifest and run.manifest.run_id in arm.run_ids
        if is_own and run.files and (path := run.files.path / DEPLOYMENT_FILE).is_file():
            return load(Deployment, path).size_bytes
    sizes = (re.search(r" (\d{1,15}) bytes$", each.server.weights or "") for each in manifests_of(arm, runs))
    return next((int(size[1]) for size in sizes if size), None)
