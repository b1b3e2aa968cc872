"""What a report says before any table: violations, verdicts and gates, in words."""

import shlex
from dataclasses import dataclass, field

from pytest_shiftedx.records.summary import Comparison, Summary
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.report.decision_table import STATUS_TONES
from pytest_shiftedx.report.differences import surfaces_of
from pytest_shiftedx.report.tables import Tone, labelled, marked_name

MOST_NODEIDS = 10
MOST_VIOLATIONS = 20
VARIED = "Varied: "


@dataclass(frozen=True)
class Statement:
    word: str
    tone: Tone
    subject: str
    lines: list[str]
    scope: str = ""
    facts: dict[str, str] = field(default_factory=dict)
    nodeids: list[str] = field(default_factory=list)
    """Quoted for a shell."""
    nodeids_title: str = ""


def statements(summary: Summary) -> list[Statement]:
    how = "To get one, name a run with --shiftedx-baseline, or give summarize a --baseline."
    judged = verdicts(summary) or [Statement("no verdict", "", "nothing was compared", [how])]
    return [*violations(summary), *judged, *gates(summary)]


def violations(summary: Summary) -> list[Statement]:
    shown = [
        Statement("violation", "bad", each.rule, each.message.replace(" Way out:", "\nWay out:").split("\n"))
        for each in summary.violations[:MOST_VIOLATIONS]
    ]
    if rest := summary.violations[MOST_VIOLATIONS:]:
        rules = ", ".join(dict.fromkeys(violation.rule for violation in rest))
        shown.append(
            Statement("violations", "bad", f"{len(rest):,} more", [f"In the summary's JSON: {rules}."])
        )
    return shown


def gates(summary: Summary) -> list[Statement]:
    return [
        Statement("gate passed", "good", gate.name, _without_explanations(gate.message, summary))
        if gate.passed
        else Statement("gate failed", "bad", gate.name, _without_explanations(gate.message, summary))
        for gate in summary.gates
    ]


def _without_explanations(message: str, summary: Summary) -> list[str]:
    """The verdicts stand right above the gates."""
    for comparison in summary.comparisons:
        message = message.replace(f". {comparison.explanation}", "")
    return message.split("\n")


def verdicts(summary: Summary) -> list[Statement]:
    return [_verdict(summary, comparison) for comparison in summary.comparisons]


def _verdict(summary: Summary, comparison: Comparison) -> Statement:
    candidate, baseline = (
        marked_name(summary.arm(name)) for name in (comparison.candidate, comparison.baseline)
    )
    notes = [note for note in comparison.notes if note not in comparison.speed_notes]
    changes = [note for note in comparison.notes if note.startswith(VARIED)]  # these have the values
    varied = [change.removeprefix(VARIED).removesuffix(".") for change in changes] or comparison.varied
    facts = {
        "Status": comparison.status,
        "Verdict": f"{comparison.verdict}. {comparison.explanation}",
        "Pooled test": _pooled(comparison),
        "Zero regressions": ("yes" if comparison.zero_regression_gate else "no") if comparison.pairs else "",
        "Decode speed": _speed(comparison),
        "Against the baseline": _effort(comparison),
        "About speed": " ".join(comparison.speed_notes),
        "Varied": "; ".join(varied) or "nothing that was declared",
        "Undeclared": ", ".join(comparison.undeclared),
        "Note": " ".join(note for note in notes if note not in changes),
    }
    regressed = _regressions(comparison)
    some = f"{MOST_NODEIDS} of " if len(regressed) > MOST_NODEIDS else ""
    return Statement(
        comparison.standing,
        STATUS_TONES[comparison.status],
        f"{candidate} against {baseline}",
        [f"Because {reason}." for reason in comparison.reasons],
        surfaces_of(summary, comparison.baseline, comparison.candidate),
        {name: fact for name, fact in facts.items() if fact},
        [shlex.quote(nodeid) for nodeid in regressed[:MOST_NODEIDS]],
        f"{some}{n.counted(len(regressed), 'regression')}",
    )


def _pooled(comparison: Comparison) -> str:
    """The explanation has the change and its interval. A bootstrap that collapsed tells nothing."""
    resampled = comparison.bootstrap_ci if len(set(comparison.bootstrap_ci or ())) > 1 else None
    parts = [
        labelled("p {}", n.p_value(comparison.p_value)),
        labelled("bootstrap interval {}", n.span(resampled, n.points)),
    ]
    return ", ".join(filter(None, parts))


def _speed(comparison: Comparison) -> str:
    measured = n.ratio(comparison.speed_ratio) + labelled(" ({})", n.span(comparison.speed_ci, n.ratio))
    return ", ".join(filter(None, [measured, labelled("threshold {}", n.ratio(comparison.min_speedup))]))


def _effort(comparison: Comparison) -> str:
    parts = [
        labelled("{} the output tokens", n.ratio(comparison.token_ratio)),
        labelled("{} the time to a correct answer", n.ratio(comparison.time_to_correct_ratio)),
    ]
    return ", ".join(filter(None, parts))


def _regressions(comparison: Comparison) -> list[str]:
    """Return the node ids, those of critical cases first. An imported case has only its own id."""
    lanes = comparison.lanes.values()
    critical = [lane.nodeids.get(case, case) for lane in lanes for case in lane.critical_regressions]
    every = [lane.nodeids.get(case, case) for lane in lanes for case in lane.regressions]
    return list(dict.fromkeys(critical + every))
