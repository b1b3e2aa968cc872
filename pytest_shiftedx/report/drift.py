"""The tables of how far a candidate's token probabilities lie from its baseline's."""

from pytest_shiftedx.records.summary import Drift, Summary
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.report.differences import by_lane
from pytest_shiftedx.report.tables import Axis, Cell, Line, Table, labelled, tabulate


def drift_tables(summary: Summary) -> list[Table]:
    drifts = [(keys, lane, lane.drift) for keys, _, lane in by_lane(summary) if lane.drift]
    limit = summary.limits.max_drift
    axis = Axis.around(0, [limit, *(end for *_, each in drifts for end in (each.kl, *(each.kl_ci or ())))])
    lines = [
        Line(
            {name: key for name, key in keys.items() if name != "Lane"},
            _drift(drift, axis, limit),
            [
                labelled("top-1 interval {}", n.span(drift.top1_ci, n.percent)),
                labelled("median first divergence at token {}", _plain(drift.median_first_divergence)),
                n.counted(drift.positions, "token") + " compared" if drift.positions else "text only",
                labelled("{} without logprobs", n.count(drift.missing_positions or None)),
                labelled("{} of the prompts not measured", n.count(drift.missing_prompts or None)),
                "partial" if lane.partial else "",
            ],
        )
        for keys, lane, drift in drifts
    ]
    bound = "KL is in nats a token, up to the first divergence, and is a lower bound."
    legend = "How far greedy output moved from the baseline's. It measures distance, not accuracy."
    return tabulate("Drift", lines, [bound for *_, drift in drifts if drift.kl is not None], legend)


def _plain(value: float | None) -> str:
    return "" if value is None else f"{value:g}"


def _drift(drift: Drift, axis: Axis, limit: float | None) -> dict[str, Cell | str]:
    return {
        "Identical": n.fraction(drift.identical, drift.prompts),
        "Top-1 agreement": n.percent(drift.top1_agreement),
        "KL": n.amount(drift.kl),
        "95% interval": Cell(n.span(drift.kl_ci, n.amount), plot=axis.plot(drift.kl, drift.kl_ci, limit)),
    }
