"""Tells how far a long run has got, and how long the rest may take."""

import time
from collections.abc import Callable, Iterable

from pytest_shiftedx.records.row import Row, RowKey

INTERVAL_S = 15


class Progress:
    def __init__(
        self, tokens: dict[RowKey, int], workers: int, clock: Callable[[], float] = time.monotonic
    ) -> None:
        """`tokens` has the prompt length of each case that is still to be asked."""
        self._left = dict(tokens)
        self._cases, self._tokens = len(tokens), sum(tokens.values())
        self._workers, self._clock = workers, clock
        self._started = self._shown = clock()
        self._wall_s = self._prefill_s = 0.0

    def add(self, row: Row) -> None:
        self._left.pop(row.key, None)
        timing = row.telemetry
        self._wall_s += timing.wall_s or 0
        # Without a first-token time, the whole wait is put down to the prompt.
        self._prefill_s += timing.ttft_s or timing.wall_s or 0

    @property
    def cases_left(self) -> int:
        return len(self._left)

    @property
    def cases_done(self) -> int:
        return self._cases - len(self._left)

    def pace(self, moment: float) -> float:
        """Return the seconds that a case takes. The time so far also went into those of the other workers."""
        return (moment - self._started) / (self.cases_done + min(self._workers - 1, self.cases_left))

    def seconds_left(self, moment: float) -> float:
        """Prefill grows with the tokens, and the rest with the cases."""
        tokens_left = sum(self._left.values())
        prefill = self._prefill_s / self._wall_s if self._wall_s else 0
        by_tokens = tokens_left / max(self._tokens - tokens_left, 1)
        return self.pace(moment) * (prefill * by_tokens * self.cases_done + (1 - prefill) * self.cases_left)

    def line_if_due(self) -> str | None:
        moment, done = self._clock(), self.cases_done
        if moment - self._shown < INTERVAL_S or not done or not self._left:
            return None
        self._shown = moment
        tokens_done, elapsed = self._tokens - sum(self._left.values()), moment - self._started
        return (
            f"shiftedx: {done}/{self._cases} cases, {tokens_done:,}/{self._tokens:,} prompt tokens, "
            f"{duration(elapsed)} gone, about {duration(self.seconds_left(moment))} left"
        )


def time_ratio(baseline: Iterable[Row], candidate: Iterable[Row]) -> float:
    """Return how many times as long the baseline took, over the cases that both have answered."""
    before, after = (
        {row.key[:2]: row.telemetry.wall_s for row in rows if row.telemetry.wall_s}
        for rows in (baseline, candidate)
    )
    both = before.keys() & after.keys()
    return sum(before[key] for key in both) / sum(after[key] for key in both) if both else 1


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min"
