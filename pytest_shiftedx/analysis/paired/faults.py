"""Counts broken replies and server errors against an arm, and compares the two arms' rates of them."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from pytest_shiftedx.analysis.paired.pairs import Pair, observations_of
from pytest_shiftedx.records.row import FAULTS, GRADED, SERVER_FAULTS, Fault, Row
from pytest_shiftedx.records.summary import Obstacle

# The chance that equal arms are ever shown to differ. Eight faults in a row on one side are enough.
FAULTS_ALPHA = 0.0075
# Each is a stake on the next fault being the candidate's, with its weight.
BETS = ((0.5, 0.3), (0.95, 0.7))
FEWEST_CRASHES = 2


def with_errors_scored(baseline: Sequence[Row], candidate: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    """Return the rows with each case that met a server error scored zero, though it was answered later.

    An error of the baseline's only offsets one of the candidate's, so that it hides no wrong answers.
    """
    erred = {row.key[:2] + row.key[3:]: row for row in baseline if has_erred(row)}
    new: dict[int, Row] = {}
    unmatched = 0
    for row in sorted(candidate, key=lambda row: str(row.started_at)) if erred else candidate:
        if has_erred(row):
            new[id(row)], unmatched = scored_as(row, False), unmatched + 1
        if erred and (other := erred.get(row.key[:2] + row.key[3:])):
            if unmatched:
                new[id(other)], unmatched = scored_as(other, False), unmatched - 1
            elif other.passed is None:
                new[id(other)] = scored_as(other, bool(row.passed))
    return [new.get(id(row), row) for row in baseline], [new.get(id(row), row) for row in candidate]


def has_erred(row: Row) -> bool:
    """A first error is only evidence that is missing, until the case has been asked again."""
    errors = sum(each in SERVER_FAULTS for each in row.faults) if row.faults else 0
    return errors > 1 if row.outcome == "error" else errors > 0 and row.outcome in GRADED


def scored_as(row: Row, passed: bool) -> Row:
    return row.model_copy(update={"outcome": "pass" if passed else "wrong", "passed": passed})


def fault_checks(pairs: Sequence[Pair]) -> Iterator[Obstacle]:
    """Fail if the candidate has more faults than chance explains, or alone takes its server down again."""
    if sum(any(row.faults for row in pair.candidate) for pair in pairs) < FEWEST_CRASHES:
        return
    read = [pair for pair in pairs if all(row.faults is not None for row in pair.baseline + pair.candidate)]
    before, after = (
        [row for pair in read for row in pair.baseline],
        [row for pair in read for row in pair.candidate],
    )
    excess = [
        fmean(fault_rate(pair.candidate) - fault_rate(pair.baseline) for pair in group)
        for group in observations_of(read)
    ]
    crashes = _kinds(after)["crash"] >= FEWEST_CRASHES and not _kinds(before)["crash"]
    if crashes or shows_more_faults(excess, FAULTS_ALPHA):
        broken, known = (sum(bool(row.faults) for row in rows) for rows in (after, before))
        text = f"{broken:,} of its {len(after):,} replies are faulty, against {known:,} of the baseline's"
        yield Obstacle(kind="faults", text=f"{text}: {described(after)}", rejects=True)


def shows_more_faults(excess: Sequence[float], alpha: float) -> bool:
    """`excess` has the candidate's rate of faults minus the baseline's, for each observation."""
    logs = (math.log(weight) + sum(math.log1p(stake * each) for each in excess) for stake, weight in BETS)
    return max(logs) >= -math.log(alpha)


def described(rows: Iterable[Row]) -> str:
    return "the reply " + ", ".join(
        f"{FAULTS[kind]} ({count:,})" for kind, count in _kinds(rows).most_common(3)
    )


def _kinds(rows: Iterable[Row]) -> Counter[Fault]:
    return Counter(kind for row in rows for kind in dict.fromkeys(row.faults or ()))


def fault_rate(rows: list[Row]) -> float:
    return sum(bool(row.faults) for row in rows) / len(rows)
