"""Finds the best deployment that fits in --fit, and what a candidate loses on the cases that place it."""

import math
from collections.abc import Sequence
from typing import TypeVar

from pytest_shiftedx.analysis.paired.pairs import Pair, differences_of, scores_of
from pytest_shiftedx.analysis.statistics import mean_difference, paired_interval
from pytest_shiftedx.records.base import grouped
from pytest_shiftedx.records.decision import Placement, ScoreChange
from pytest_shiftedx.records.study import Deployment, Study
from pytest_shiftedx.study.evidence import CandidateEvidence

Evidence = TypeVar("Evidence", bound=CandidateEvidence)
# A candidate that keeps less of the baseline's score is broken, however little it drifts.
LEAST_RECOVERY = 0.25


def fits(study: Study, deployment: Deployment) -> bool:
    return bool(study.fit and deployment.memory_bytes and not study.is_too_large(deployment))


def best_that_fits(study: Study, tests: Sequence[Evidence]) -> Evidence | None:
    """Return the candidate to use if none is cleared, and the baseline does not fit."""
    if not study.fit or fits(study, study.baseline) or any(each.is_cleared() for each in tests):
        return None
    return min(
        (each for each in tests if fits(study, each.deployment) and each.can_be_placed),
        key=_rank,
        default=None,
    )


def is_past_the_best(study: Study, tried: Sequence[CandidateEvidence]) -> bool:
    """Whether the last of these is rejected, and drifts more than a larger one that is not cleared either."""
    if not (study.fit and study.prefer == "largest" and tried[-1].can_be_placed and tried[-1].is_rejected()):
        return False
    larger = (_rank(each) for each in tried[:-1] if fits(study, each.deployment) and each.can_be_placed)
    return any(not is_broken and drift <= _rank(tried[-1])[1] < math.inf for is_broken, drift in larger)


def _rank(evidence: CandidateEvidence) -> tuple[bool, float]:
    """A test rejects after so few cases that drift ranks candidates better than their scores do."""
    found = evidence.comparison
    assert found and found.sequential
    before, after = found.sequential.baseline_score or 0, found.sequential.candidate_score or 0
    return (
        after < LEAST_RECOVERY * before,
        found.drift.kl if found.drift and found.drift.kl is not None else math.inf,
    )


def placement_of(evidence: CandidateEvidence) -> Placement | None:
    """Return None until all the cases that place the candidate are answered."""
    if not (evidence.can_be_placed and (pairs := evidence.placing_pairs())):
        return None
    skills = grouped(pairs, lambda pair: str(pair.baseline[0].metadata.get("skill") or pair.baseline[0].lane))
    before, after = scores_of(pairs)
    by_skill = {name: _change(skills[name]) for name in sorted(skills)}
    return Placement(**dict(_change(pairs)), recovery=after / before if before else None, by_skill=by_skill)


def _change(pairs: Sequence[Pair]) -> ScoreChange:
    differences = differences_of(pairs)
    return ScoreChange(pairs=len(pairs), delta=mean_difference(differences), ci=paired_interval(differences))
