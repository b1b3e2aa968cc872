"""What a candidate did with the user's replayed turns, by tool and by depth."""

from pytest_shiftedx.records.summary import Summary
from pytest_shiftedx.records.traffic import Traffic
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.report.tables import Line, Table, tabulate
from pytest_shiftedx.text import listed

# The terminal and the page list so many tools, the most changed first.
MOST_TOOLS = 12


def traffic_tables(summary: Summary) -> list[Table]:
    legend = (
        "A turn is changed if the candidate's reply is faulty, or does what the baseline never does in eight "
        "samples. If the baseline also does it, the turn is a tie. Prose is changed only by a fault, a call "
        "or silence."
    )
    return [
        table
        for each in summary.comparisons
        if each.traffic
        for table in tabulate(
            "Your traffic",
            [
                Line(
                    {"Candidate": each.candidate, "Baseline": each.baseline, "Turns of": name},
                    {"Turns": n.count(turns), "Changed": n.count(changed)},
                )
                for name, turns, changed in _parts(each.traffic)
            ],
            _notes(each.traffic),
            legend,
        )
    ]


def _parts(traffic: Traffic) -> list[tuple[str, int, int]]:
    tools = sorted(traffic.by_tool, key=lambda part: (-part.changed, -part.turns))
    parts = [(part.name, part.turns, part.changed) for part in tools[:MOST_TOOLS]]
    if rest := tools[MOST_TOOLS:]:
        parts.append(
            (f"{len(rest)} more", sum(each.turns for each in rest), sum(each.changed for each in rest))
        )
    parts += [(part.name, part.turns, part.changed) for part in traffic.by_depth]
    return (
        [*parts, ("prose", traffic.prose, len(traffic.prose_changed))]
        if traffic.prose or not parts
        else parts
    )


def _notes(traffic: Traffic) -> list[str]:
    named = {
        "changed": [*traffic.changed, *traffic.prose_changed],
        "tied": traffic.ties,
        "that differ, and were not sampled": traffic.unsettled,
        **traffic.not_judged,
    }
    return [f"{n.counted(len(ids), 'turn')} {what}: {listed(ids, 3)}." for what, ids in named.items() if ids]
