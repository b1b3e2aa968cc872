"""The one table of a decision, for the terminal, the Markdown summary and a model card."""

from collections.abc import Iterator

from pytest_shiftedx.records.decision import CandidateResult, CandidateStatus, Decision, DeploymentResult
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.report.tables import Cell, Line, Table, Tone, labelled, tabulate
from pytest_shiftedx.text import excerpt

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
    return {
        "Status": Cell(tested.status, STATUS_TONES[tested.status]) if tested else "baseline",
        "Size": n.size(result.size_bytes),
        "tok/s": n.amount(result.decode_tok_s),
        "Drift KL": n.amount(tested.kl) if tested else "",
        "Change": n.points(tested.delta) if tested else "",
        "Interval": n.span(tested.ci, n.points) if tested else "",
        "Recovery": f"{tested.recovery:.0%}" if tested and tested.recovery is not None else "",
        "Pairs": n.count(tested.pairs or None) if tested else "",
        "Cases": n.count(result.cases or None),
    }


def decision_notes(decision: Decision) -> Iterator[str]:
    if any(each.ci for each in decision.candidates):
        yield (
            f"Change is in points against {decision.baseline}, over the test's pairs, with an interval "
            f"that is valid after stopping. The margin refers to {mix_of(decision)}."
        )
    yield from decision.notes


def mix_of(decision: Decision) -> str:
    if not decision.mix:
        return "your own cases" if decision.workload == "none" else f"the cases of {decision.workload}"
    kept = ", ".join(f"{part.family} {part.level}" for part in decision.mix if not part.left_out)
    left = ", ".join(part.family for part in decision.mix if part.left_out)
    return f"equal shares of these families and levels of {decision.workload}: {kept}" + labelled(
        "; the pilot left out {}", left
    )
