"""The one table of a decision, for the terminal, the Markdown summary and a model card."""

from collections.abc import Iterator

from pytest_shiftedx.records.decision import (
    CandidateResult,
    CandidateStatus,
    Decision,
    DeploymentResult,
    OwnScore,
)
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.report.tables import Cell, Line, Table, Tone, labelled, tabulate
from pytest_shiftedx.text import excerpt, listed

STATUS_TONES: dict[CandidateStatus, Tone] = {
    "cleared": "good",
    "rejected": "bad",
    "undecided": "warn",
    "untested": "",
    "failed": "bad",
}


def decision_table(decision: Decision) -> Table:
    lines = [Line({"Deployment": decision.baseline}, deployment_cells(decision.baseline_result))]
    for each in decision.candidates:
        lines.append(
            Line({"Deployment": each.label}, deployment_cells(each), [excerpt(each.explanation, 400)])
        )
    return tabulate("Deployments", lines)[0]


def deployment_cells(result: DeploymentResult) -> dict[str, Cell | str]:
    tested = result if isinstance(result, CandidateResult) else None
    traffic = tested.traffic if tested else None
    return {
        "Status": Cell(tested.status, STATUS_TONES[tested.status]) if tested else "baseline",
        "Size": n.size(result.size_bytes),
        "Memory": memory_of(result),
        "tok/s": n.amount(result.decode_tok_s),
        "Speed": n.ratio(tested.wall_ratio) if tested else "",
        "Drift KL": n.amount(tested.kl) if tested else "",
        "Change": n.points(tested.delta) if tested else "",
        "Interval": n.span(tested.ci, n.points) if tested else "",
        "Recovery": f"{tested.recovery:.0%}" if tested and tested.recovery is not None else "",
        "Your cases": _own_score(tested.own) if tested and tested.own else "",
        "Turns changed": f"{len(traffic.changed):,} of {traffic.turns:,}" if traffic else "",
        "Pairs": n.count(tested.pairs or None) if tested else "",
        "Cases": n.count(result.cases or None),
    }


def memory_of(result: DeploymentResult) -> str:
    return "~" * result.memory_is_estimate + n.size(result.memory_bytes)


def memory_terms(decision: Decision) -> str:
    """Say what the figures of memory hold for."""
    known = [each for each in (decision.baseline_result, *decision.candidates) if each.memory_bytes]
    windows = " or ".join(dict.fromkeys(n.count(each.memory_window) for each in known if each.memory_window))
    estimated = "; ~ marks llama.cpp's estimate" * any(each.memory_is_estimate for each in known)
    return f"what the server took{labelled(' at a window of {} tokens', windows)}{estimated}" if known else ""


def skill_tables(decision: Decision) -> list[Table]:
    """Return what the best that fits loses in each skill, unless it is cleared."""
    lines = [
        Line(
            {"Candidate": each.label, "Skill": skill},
            {
                "Cases": n.count(found.pairs),
                "Change": n.points(found.delta),
                "Interval": n.span(found.ci, n.points),
            },
        )
        for each in decision.candidates
        if each.placed and each.label == decision.best_fit != decision.pick
        for skill, found in sorted(each.placed.by_skill.items(), key=lambda skill: skill[1].delta)
    ]
    return tabulate("Skills", lines, legend="The change in points on the short cases, with its 95% interval.")


def _own_score(own: OwnScore) -> str:
    return f"{own.baseline:.4g} to {own.candidate:.4g} of {own.cases:,}"


def decision_notes(decision: Decision) -> Iterator[str]:
    if any(each.ci for each in decision.candidates):
        yield (
            f"Speed is to a whole answer. Change is in points against {decision.baseline}, over the test's "
            f"pairs, with an interval that is valid after stopping. The margin refers to {mix_of(decision)}."
        )
    if terms := memory_terms(decision):
        yield f"Memory is {terms}."
    for each in decision.candidates:
        if each.own and each.own.repeated:
            lost = f"firmly loses {listed(each.own.lost)}" if each.own.lost else "firmly loses none"
            yield f"{each.own.repeated:,} of your cases flipped for {each.label}. Asked again, it {lost}."
    yield from decision.notes


def mix_of(decision: Decision) -> str:
    if not decision.mix:
        return "your own cases" if decision.workload == "none" else f"the cases of {decision.workload}"
    kept = ", ".join(f"{part.family} {part.level}" for part in decision.mix if not part.left_out)
    left = ", ".join(part.family for part in decision.mix if part.left_out)
    return f"equal shares of these families and levels of {decision.workload}: {kept}" + labelled(
        "; the pilot left out {}", left
    )
