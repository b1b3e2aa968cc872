"""The table of a comparison's conversations: both arms' score and time at each depth."""

from pytest_shiftedx.records.summary import Summary
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.report.tables import Line, Table, labelled, tabulate


def depth_tables(summary: Summary) -> list[Table]:
    lines = [
        Line(
            {"Candidate": each.candidate, "Baseline": each.baseline, "Tokens": n.count(depth.tokens)},
            {
                "Turns": n.count(depth.pairs),
                "Score": _both(n.percent(depth.baseline_score), n.percent(depth.candidate_score)),
                "Change": n.points(depth.delta),
                "Interval": n.span(depth.ci, n.points),
                "Time a turn": _both(
                    *map(n.seconds, (depth.baseline_seconds_per_turn, depth.seconds_per_turn))
                ),
                "Drift KL": n.amount(depth.kl),
            },
            [labelled("clears nothing, since {}", depth.untested or "")],
        )
        for each in summary.comparisons
        for depth in each.depths
        if depth.pairs or depth.untested
    ]
    legend = (
        "Score and time go from the baseline's to the candidate's. The time is the median from a request to "
        "the end of its reply. The interval allows for the luck that turns of one conversation share."
    )
    return tabulate("Conversations", lines, legend=legend)


def _both(baseline: str, candidate: str) -> str:
    return f"{baseline} to {candidate or '-'}" if baseline else candidate
