"""Latency, speed, memory and draft acceptance of some rows."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest

from pytest_shiftedx.analysis.statistics import percentile
from pytest_shiftedx.endpoint.timing import TEMPLATE_HEAD_TOKENS, WARM_SHARE
from pytest_shiftedx.records.row import SETTLED, Row, Telemetry
from pytest_shiftedx.records.summary import Acceptance, Performance, Speculation


def performance_of(rows: Iterable[Row]) -> Performance:
    timed = [row.telemetry for row in rows if row.outcome in SETTLED]
    warm = [each for each in timed if is_warm(each)]
    cold = [each for each in timed if not is_warm(each)]
    return Performance(
        p50_ms=latency_ms(timed, 0.5),
        p95_ms=latency_ms(timed, 0.95),
        ttft_p50_ms=_in_ms((each.ttft_s for each in cold or warm), 0.5),
        decode_tok_s=_median(each.decode_tok_s for each in timed)
        or _median(each.server_decode_tok_s for each in timed),
        prefill_tok_s=_median(each.prefill_tok_s for each in cold or warm)
        or _median(each.server_prefill_tok_s for each in cold or warm),
        warm_rows=len(warm),
        warm_p50_ms=latency_ms(warm, 0.5),
        cold_p50_ms=latency_ms(cold, 0.5),
        contended_rows=sum(each.contended for each in timed),
        peak_memory_bytes=max(filter(None, (each.peak_memory_bytes for each in timed)), default=None),
        speculation=_speculation(timed),
    )


def is_warm(timing: Telemetry) -> bool:
    """A row that another tool wrote may give the cached tokens and no mark."""
    if timing.warm_cache is not None:
        return timing.warm_cache
    return (timing.cached_tokens or 0) > max(TEMPLATE_HEAD_TOKENS, WARM_SHARE * (timing.prompt_tokens or 0))


def latency_ms(timed: Iterable[Telemetry], share: float) -> float | None:
    return _in_ms((each.wall_s for each in timed), share)


def _in_ms(seconds: Iterable[float | None], share: float) -> float | None:
    found = percentile((value for value in seconds if value is not None), share)
    return None if found is None else round(found * 1000, 6)


def _median(speeds: Iterable[float | None]) -> float | None:
    return percentile(filter(None, speeds), 0.5)


def _speculation(timed: Sequence[Telemetry]) -> Speculation | None:
    depths = [
        (each.drafted_by_depth, each.accepted_by_depth)
        for each in timed
        if each.drafted_by_depth and each.accepted_by_depth is not None
    ]
    drafted = map(sum, zip_longest(*(counts for counts, _ in depths), fillvalue=0))
    accepted = map(sum, zip_longest(*(counts for _, counts in depths), fillvalue=0))
    by_depth = list(zip_longest(drafted, accepted, fillvalue=0))
    totals = [
        (each.draft_n, each.draft_n_accepted)
        for each in timed
        if each.draft_n and each.draft_n_accepted is not None
    ] or by_depth
    copies = [
        (each.copy_drafted_tokens, each.copy_accepted_tokens)
        for each in timed
        if each.copy_drafted_tokens and each.copy_accepted_tokens is not None
    ]
    if not totals and not copies:
        return None
    return Speculation(
        **dict(_acceptance(totals)),
        by_depth=[_acceptance([counts]) for counts in by_depth],
        copied=_acceptance(copies) if copies else None,
    )


def _acceptance(counts: Sequence[tuple[int, int]]) -> Acceptance:
    drafted, accepted = sum(count for count, _ in counts), sum(count for _, count in counts)
    return Acceptance(drafted=drafted, accepted=accepted, rate=accepted / drafted if drafted else None)
