"""The tables of how far a candidate's token probabilities lie from its baseline's."""

import json

from pytest_shiftedx.records.summary import Divergence, Drift, Summary, WorstPosition
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.report.differences import by_lane
from pytest_shiftedx.report.tables import Axis, Cell, Line, Table, labelled, tabulate

FORCED = "KL is in nats a token, along the baseline's tokens, and is a lower bound. It clears no candidate."
UNFORCED = "KL is in nats a token, up to the first divergence, and is a lower bound."

Keys = dict[str, str]


def drift_tables(summary: Summary) -> list[Table]:
    drifts = [
        ({name: key for name, key in keys.items() if name != "Lane"}, lane.partial, lane.drift)
        for keys, _, lane in by_lane(summary)
        if lane.drift
    ]
    limit = summary.limits.max_drift
    axis = Axis.around(0, [limit, *(end for *_, each in drifts for end in (each.kl, *(each.kl_ci or ())))])
    lines = [
        Line(keys, _overall(drift, axis, limit), [*_remarks(drift), "partial" if partial else ""])
        for keys, partial, drift in drifts
    ]
    notes = [FORCED if drift.forced_prompts else UNFORCED for *_, drift in drifts if drift.kl is not None]
    notes += [f"{keys['Candidate']}: {note}" for keys, _, drift in drifts for note in drift.notes]
    legend = "How far greedy output moved from the baseline's. It measures distance, not accuracy."
    kinds = [_kind(keys, *each) for keys, _, drift in drifts for each in drift.kinds.items()]
    worst = [_worst(keys, position) for keys, _, drift in drifts for position in drift.worst]
    return [
        *tabulate("Drift", lines, notes, legend),
        *tabulate("Drift by kind of text", kinds),
        *tabulate(
            "Drift at its worst",
            worst,
            legend="One token for each of the worst prompts. Both probabilities are of the baseline's token.",
        ),
    ]


def _overall(drift: Drift, axis: Axis, limit: float | None) -> dict[str, Cell | str]:
    cells: dict[str, Cell | str] = {
        "Identical": n.fraction(drift.identical, drift.prompts),
        "Top-1 agreement": n.percent(drift.top1_agreement),
        "KL": n.amount(drift.kl),
        "95% interval": Cell(n.span(drift.kl_ci, n.amount), plot=axis.plot(drift.kl, drift.kl_ci, limit)),
    }
    return cells | _spread(drift) if drift.baseline_tokens else cells


def _spread(figures: Divergence) -> dict[str, Cell | str]:
    return {"Median": n.amount(figures.kl_median), "p99": n.amount(figures.kl_p99)}


def _remarks(drift: Drift) -> list[str]:
    remarks = [labelled("top-1 interval {}", n.span(drift.top1_ci, n.percent))]
    if not drift.positions:
        remarks.append("text only")
    elif drift.baseline_tokens:
        remarks.append(f"{n.fraction(drift.positions, drift.baseline_tokens)} tokens compared")
    else:
        first = drift.median_first_divergence
        remarks.append(f"median first divergence at token {first:g}" if first else "")
        remarks.append(n.counted(drift.positions, "token") + " compared")
    return [
        *remarks,
        labelled("{} without logprobs", n.count(drift.missing_positions or None)),
        labelled("{} out of the server's reach", n.count(drift.out_of_reach or None)),
        labelled("{} of the prompts not measured", n.count(drift.missing_prompts or None)),
    ]


def _kind(keys: Keys, kind: str, figures: Divergence) -> Line:
    cells: dict[str, Cell | str] = {
        "Tokens": n.count(figures.positions),
        "Top-1": n.percent(figures.top1_agreement),
        "KL": n.amount(figures.kl),
        "95% interval": n.span(figures.kl_ci, n.amount),
    }
    missing = labelled("{} without logprobs", n.count(figures.missing_positions or None))
    return Line(keys | {"Kind": kind}, cells | _spread(figures), [missing])


def _worst(keys: Keys, worst: WorstPosition) -> Line:
    cells = {
        "Token": n.count(worst.position),
        "KL": n.amount(worst.kl),
        "Baseline's p": n.percent(worst.baseline_probability),
        "Candidate's p": n.percent(worst.candidate_probability) or "unlisted",
    }
    context, wanted, chosen = (
        json.dumps(text, ensure_ascii=False)
        for text in (worst.context, worst.baseline_token, worst.candidate_token)
    )
    place = f"after {context}" if worst.context else "at the start"
    choice = f"both {wanted}" if wanted == chosen else f"{wanted} became {chosen}"
    return Line(
        keys | {"Case": worst.case_id}, cells, [] if worst.context is None else [f"{place}: {choice}"]
    )
