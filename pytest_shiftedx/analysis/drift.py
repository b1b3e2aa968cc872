"""How far one arm's greedy output lies from another's, token by token."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

from pytest_shiftedx.analysis.arms import case_key
from pytest_shiftedx.analysis.pairs import Pair
from pytest_shiftedx.analysis.statistics import bootstrap, wilson
from pytest_shiftedx.records.row import Response, Row, TokenLogprobs
from pytest_shiftedx.records.summary import Comparison, Drift, LaneComparison

# Servers round their logprobs, so a rest smaller than this is not known.
LEAST_REST = 1e-6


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
    """Return each case's first trial under both arms, where its responses were kept."""
    firsts = ((pair.case_id, pair.baseline[0].response, pair.candidate[0].response) for pair in pairs)
    return {case_id: (before, after) for case_id, before, after in firsts if before and after}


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
        if row.response and (reply := after.get((key, row.trial)))
    }
    identical = sum(same_output(*both) for both in replies.values())
    drift = Drift(
        prompts=len(replies),
        identical=identical,
        identical_ci=wilson(identical / len(replies), len(replies)) if replies else (0, 1),
        missing_prompts=len(before) - len(replies),
    )
    walks = {case_id: _walk(*both) for case_id, both in replies.items()}
    drift.cut_short = sum(walk.cut_short for walk in walks.values())
    drift.missing_positions = sum(walk.missing for walk in walks.values())
    walks = {case_id: walk for case_id, walk in walks.items() if walk.positions}
    if not walks:
        return drift
    drift.positions = sum(len(walk.divergences) for walk in walks.values())
    drift.first_divergence = {case_id: walk.positions for case_id, walk in walks.items() if walk.diverged}
    if drift.first_divergence:
        drift.median_first_divergence = median(drift.first_divergence.values())
    drift.top1_agreement = 1 - len(drift.first_divergence) / sum(walk.positions for walk in walks.values())
    drift.top1_ci = _agreement_interval(list(walks.values()), drift.top1_agreement)
    clusters = [
        (math.fsum(walk.divergences), len(walk.divergences)) for walk in walks.values() if walk.divergences
    ]
    if clusters:
        drift.kl = math.fsum(total for total, _ in clusters) / sum(size for _, size in clusters)
        drift.kl_ci = bootstrap(clusters)
    return drift


def _last_trial_first(rows: Iterable[Row]) -> list[Row]:
    measured = (row for row in rows if row.outcome == "measured")
    return sorted(measured, key=lambda row: (row.trial, row.run_id), reverse=True)


def _agreement_interval(walks: list[Walk], agreement: float) -> tuple[float, float]:
    """Resampling prompts gives no width when none diverged, so it is never let below Wilson's."""
    low, high = wilson(agreement, sum(walk.positions for walk in walks))
    ends = bootstrap([(walk.positions - walk.diverged, walk.positions) for walk in walks]) or (low, high)
    return min(low, ends[0]), max(high, ends[1])


def _walk(baseline: Response, candidate: Response) -> Walk:
    if not baseline.logprobs:
        return Walk([], 0, diverged=False)
    (before, whole_before), (after, whole_after) = _placed(baseline), _placed(candidate)
    divergences, missing = [], 0
    for position, (one, other) in enumerate(zip(before, after, strict=False), 1):
        if one.top and len(other.top) >= min(len(one.top), 2):  # a token with no rival says nothing
            divergences.append(divergence(one, other))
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


def _placed(response: Response) -> tuple[list[TokenLogprobs], bool]:
    """Return the tokens whose place in the reply is certain, and whether that is all of them.

    llama.cpp lists no drafted token. Repeated words hide where such a gap lies, so only the first is certain.
    """
    tokens, text = response.logprobs or [], (response.reasoning or "") + (response.content or "")
    spelt = "".join(each.token for each in tokens)
    if "\\x" in spelt:  # parts of characters are written as escapes
        text = text.encode("ascii", "ignore").decode()
    # The tokens may hold more than the text does, such as think tags.
    remaining = iter(spelt)
    if all(character in remaining for character in text.replace("\ufffd", "")):
        return tokens, True
    return [each for each in tokens[:1] if text.startswith(each.token)], False


def divergence(baseline: TokenLogprobs, candidate: TokenLogprobs) -> float:
    """Return the least KL(baseline, candidate) that the two lists of top tokens allow.

    A token that the candidate does not list has at most the smallest probability that it does list. What the
    candidate has left is shared among such tokens, and all that the baseline does not list, as the baseline
    shares its own, as far as that cap allows.
    """
    p, q = _chances(baseline.top), _chances(candidate.top)
    shared = [(chance, q[token]) for token, chance in p.items() if token in q]
    rest = max(1 - math.fsum(p.values()), LEAST_REST)
    left = max(1 - math.fsum(q.values()), LEAST_REST) + math.fsum(q[token] for token in q if token not in p)
    missing = sorted(chance for token, chance in p.items() if token not in q)
    rest, cap = rest + math.fsum(missing), min(q.values())
    while missing and missing[-1] * left > cap * rest:
        shared.append((missing[-1], cap))
        rest, left = max(rest - missing.pop(), LEAST_REST), left - cap
    shared.append((rest, left))
    totals = [math.fsum(side) for side in zip(*shared, strict=True)]
    terms = math.fsum(one * math.log(one / other) for one, other in shared)
    return max(terms / totals[0] + math.log(totals[1] / totals[0]), 0.0)


def _chances(top: dict[str, float]) -> dict[str, float]:
    return {token: math.exp(min(max(logprob, -100), 0)) for token, logprob in top.items()}


def check_drift(comparison: Comparison, most: float) -> tuple[bool, str]:
    """Say whether the candidate's drift is within the limit, and why or why not.

    The limit is met only if the candidate was measured wherever the baseline was. So taking evidence away
    can make it fail, and can never make it pass.
    """
    lanes = [(lane, lane.drift) for lane in comparison.lanes.values() if lane.drift]
    if not lanes:
        return False, "cannot be checked: no drift case has a response in both arms"
    kl = max((drift.kl for _, drift in lanes if drift.kl is not None), default=None)
    if kl is not None and kl > most:
        return False, f"KL {kl:.4g} is above {most:g}"
    if gap := next(filter(None, (_gap(*each) for each in lanes)), None):
        return False, f"cannot be checked: {gap}"
    if kl is None:
        return False, "cannot be checked: the arms do not both have logprobs"
    return True, f"KL {kl:.4g} is within {most:g}"


def _gap(lane: LaneComparison, drift: Drift) -> str | None:
    if drift.missing_prompts:
        return f"the candidate has no reply to {drift.missing_prompts:,} of the baseline's prompts"
    if drift.missing_positions:
        return f"logprobs are missing at {drift.missing_positions:,} of the baseline's tokens"
    if drift.cut_short * 2 > drift.prompts:
        return "most prompts were compared on their first token only"
    if lane.baseline_side.errors:
        return f"{lane.baseline_side.errors:,} of the baseline's prompts ended in an error"
    return None
