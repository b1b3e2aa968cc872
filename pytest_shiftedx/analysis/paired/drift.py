"""How far one arm's greedy output lies from another's, token by token.

Where no token is forced, the runs can be made in any order, speculation shows, and any missing position fails
a limit.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

from pytest_shiftedx.analysis.arms import case_key
from pytest_shiftedx.analysis.paired.divergence import least_kl, set_agreement, set_kl
from pytest_shiftedx.analysis.paired.forced_drift import HIGHEST_KL, TracePair, add_forced
from pytest_shiftedx.analysis.paired.pairs import Pair
from pytest_shiftedx.analysis.statistics import wilson
from pytest_shiftedx.endpoint.logprobs import placed_tokens
from pytest_shiftedx.records.row import Response, Row
from pytest_shiftedx.records.summary import Comparison, Drift, LaneComparison

# A few openings and end tokens are alike in any two models.
FEWEST_POSITIONS = 64


@dataclass(frozen=True)
class Walk:
    """One prompt, up to and including the first token that differs. After it, the contexts differ too."""

    divergences: list[float]
    """The KL divergence at each position at which both arms gave their top tokens."""
    positions: int
    diverged: bool
    cut_short: bool = False
    missing: int = 0
    """The baseline's tokens that should have been compared, but at which an arm gave no top tokens."""


def replies_of(pairs: Iterable[Pair]) -> dict[str, tuple[Response, Response]]:
    """Return each case's first trial under both arms, where both wrote a response and it was kept."""
    firsts = ((pair.case_id, pair.baseline[0].response, pair.candidate[0].response) for pair in pairs)
    return {
        case_id: (before, after)
        for case_id, before, after in firsts
        if before and after and _has_text(before) and _has_text(after)
    }


def _has_text(response: Response) -> bool:
    return not (response.trace and (response.trace.forced or response.trace.hashed))


def same_output(before: Response, after: Response) -> bool:
    def output(response: Response) -> object:
        calls = [(call.name, call.arguments) for call in response.tool_calls]
        return response.reasoning or "", response.content or "", calls

    return output(before) == output(after)


def drift_of(baseline: Sequence[Row], candidate: Sequence[Row]) -> Drift | None:
    """Compare one lane's measured rows. A case is compared in the first trial that the baseline measured."""
    before = {case_key(row): row for row in _last_trial_first(baseline) if row.response}
    after = {(case_key(row), row.trial): row.response for row in _last_trial_first(candidate)}
    if not before:
        return None
    replies = {
        row.case_id: (row.response, reply)
        for key, row in sorted(before.items())
        if row.response and (reply := after.get((key, row.trial))) and _are_comparable(row.response, reply)
    }
    kinds = {row.case_id: row.family or "" for row in before.values()}
    traces = [
        TracePair(case_id, kinds[case_id], one.trace, other.trace, same_output(one, other))
        for case_id, (one, other) in replies.items()
        if one.trace and other.trace
    ]
    alike = (
        (pair.is_identical for pair in traces)
        if traces
        else (same_output(*both) for both in replies.values())
    )
    identical = sum(alike)
    drift = Drift(
        prompts=len(replies),
        identical=identical,
        identical_ci=wilson(identical / len(replies), len(replies)) if replies else (0, 1),
        missing_prompts=len(before) - len(replies),
    )
    if traces:
        add_forced(drift, traces)
        return drift
    walks = {case_id: _walk(*both) for case_id, both in replies.items()}
    drift.cut_short = sum(walk.cut_short for walk in walks.values())
    drift.missing_positions = sum(walk.missing for walk in walks.values())
    walks = {case_id: walk for case_id, walk in walks.items() if walk.positions}
    if not walks:
        return drift
    drift.first_divergence = {case_id: walk.positions for case_id, walk in walks.items() if walk.diverged}
    if drift.first_divergence:
        drift.median_first_divergence = median(drift.first_divergence.values())
    set_agreement(drift, [(walk.positions - walk.diverged, walk.positions) for walk in walks.values()])
    set_kl(drift, [walk.divergences for walk in walks.values()])
    return drift


def _are_comparable(baseline: Response, candidate: Response) -> bool:
    """Hashed tokens match only those that were hashed with the same salt."""
    one, other = baseline.trace, candidate.trace
    return not (one and other and (one.hashed or other.hashed)) or one.salt == other.salt


def _last_trial_first(rows: Iterable[Row]) -> list[Row]:
    measured = (row for row in rows if row.outcome == "measured")
    return sorted(measured, key=lambda row: (row.trial, row.run_id), reverse=True)


def _walk(baseline: Response, candidate: Response) -> Walk:
    if not baseline.logprobs:
        return Walk([], 0, diverged=False)
    (before, whole_before), (after, whole_after) = placed_tokens(baseline), placed_tokens(candidate)
    divergences, missing = [], 0
    for position, (one, other) in enumerate(zip(before, after, strict=False), 1):
        if one.top and len(other.top) >= min(len(one.top), 2):  # a token with no rival says nothing
            divergences.append(least_kl(one.top, other.top))
        else:
            missing += 1
        if one.token != other.token:
            return Walk(divergences, position, diverged=True, missing=missing)
    positions = min(len(before), len(after))
    missing += len(before) - positions
    if not (whole_before and whole_after and after):
        return Walk(divergences, positions, False, cut_short=bool(candidate.logprobs), missing=missing)
    # Some servers do not list the token that ends a reply, so one arm may stop where the other goes on.
    one_stopped = len(before) != len(after) and not same_output(baseline, candidate)
    return Walk(divergences, positions + one_stopped, diverged=one_stopped, missing=missing)


def check_drift(comparison: Comparison, most: float) -> tuple[bool | None, str]:
    """Say whether the candidate's drift is within the limit, and why or why not. None is "not shown".

    The candidate must have been measured wherever the baseline was, except that a forced position which is
    missing counts as the worst there can be. So taking evidence away can never make it pass.
    """
    lanes = [(lane, lane.drift) for lane in comparison.lanes.values() if lane.drift]
    if not lanes:
        return None, "cannot be checked: no drift case has a response in both arms"
    found = [*(drift.kl for _, drift in lanes), *(depth.kl for depth in comparison.depths)]
    kl = max((each for each in found if each is not None), default=None)
    if kl is not None and kl > most:
        return False, f"KL {kl:.4g} is above {most:g}"
    if gap := next(filter(None, (_gap(*each) for each in lanes)), None):
        return None, f"cannot be checked: {gap}"
    if kl is None:
        return None, "cannot be checked: the arms do not both have logprobs"
    for _, drift in lanes:
        if drift.missing_positions and (drift.kl_with_missing or 0) > most:
            return None, (
                f"cannot be checked: KL is {drift.kl:.4g}, but {drift.missing_positions:,} tokens "
                f"were not compared, and at {HIGHEST_KL:g} nats each they make it {drift.kl_with_missing:.4g}"
            )
    if (positions := sum(drift.positions for _, drift in lanes)) < FEWEST_POSITIONS:
        return (
            None,
            f"cannot be checked: {positions} tokens were compared, and a limit needs {FEWEST_POSITIONS}",
        )
    return True, f"KL {kl:.4g} is within {most:g}"


def _gap(lane: LaneComparison, drift: Drift) -> str | None:
    if drift.missing_prompts:
        return f"the candidate has no reply to {drift.missing_prompts:,} of the baseline's prompts"
    if drift.missing_positions and drift.kl_with_missing is None:
        return f"logprobs are missing at {drift.missing_positions:,} of the baseline's tokens"
    if drift.out_of_reach > drift.positions:
        return "the candidate's server cannot be asked about most of the baseline's tokens"
    if drift.cut_short * 2 > drift.prompts:
        return "most prompts were compared on their first token only"
    if lane.baseline_side.errors:
        return f"{lane.baseline_side.errors:,} of the baseline's prompts ended in an error"
    return None
