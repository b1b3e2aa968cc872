"""A model card's table of deployments. Each line is keyed by the hash of the file that was served."""

from collections.abc import Iterator, Sequence

from pytest_shiftedx.publish.card.block import INTRODUCTION, budget_of, sampler_of
from pytest_shiftedx.publish.leaks import find_leaks
from pytest_shiftedx.publish.public import values
from pytest_shiftedx.records.decision import CandidateResult, Decision, DeploymentResult
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.study import Study
from pytest_shiftedx.records.summary import Summary
from pytest_shiftedx.report.decision_table import deployment_cells, memory_terms, mix_of
from pytest_shiftedx.report.markdown import escape, pipe_table
from pytest_shiftedx.report.picture import PICTURE, picture_of
from pytest_shiftedx.report.tables import Line, tabulate

_SHOWN = ("model", "host", "surface", "backend", "runtime", "hf_repo", "hf_revision", "benchmark_revision")


def problems_before(study: Study) -> Iterator[str]:
    """Yield what would keep the study off a card, however it ends."""
    for each in (study.baseline, *study.candidates):
        if not (each.files or each.hub):
            yield f"{each.label} is no file of weights, so there is no hash to key its line by"
        for key, text in [("label", each.label), *each.declared.items()]:
            if leaks := find_leaks(text.encode(errors="replace")):
                yield f"the {key} of {each.label} cannot go on a public card; it holds: {min(leaks)[1]}"


def problems_after(decision: Decision) -> Iterator[str]:
    if decision.baseline_fault:
        yield "the baseline is at fault"
    elif decision.next and any(each.status == "undecided" for each in decision.candidates):
        yield "a candidate is still undecided; give the same command again to finish"
    elif not any(each.status in ("cleared", "rejected", "undecided") for each in decision.candidates):
        yield "no candidate was tested"


def render_comparison(study: Study, summary: Summary, runs: Sequence[Run], has_picture: bool = False) -> str:
    decision, manifest = summary.decision, runs[0].manifest
    assert decision and manifest
    public = decision.model_copy(update={"workload": _workload_name(decision.workload)})
    lines = [_line(each, summary) for each in (decision.baseline_result, *decision.candidates)]
    request = values.request(manifest.request)
    builds = dict.fromkeys(
        values.commit(each.build) for each in (decision.baseline_result, *decision.candidates) if each.build
    )
    terms = {
        "Benchmark": f"pytest-shiftedx {manifest.versions.get('pytest-shiftedx', '')}",
        "Cleared": f"no more than {decision.margin * 100:g} points worse than {decision.baseline}, "
        f"with a 5% chance of error shared among {study.shares} candidates",
        "Cases": mix_of(public),
        "Memory": memory_terms(decision),
        "Server": ", ".join([values.technical(manifest.dialect or "unknown"), *builds]),
        "Sampler": sampler_of(request),
        "Output budget": budget_of(request.get("max_tokens")),
        "Declared": ", ".join(
            f"{key} {value}" for key, value in study.baseline.declared.items() if key in _SHOWN
        ),
    }
    caveat = (
        "Change is in points, with its interval. Recovery is a file's score "
        "over the baseline's on the same cases. The figures hold for these files, this server and this host."
    )
    listed = "\n".join(f"- {name}: {escape(term)}" for name, term in terms.items() if term)
    blocks = ["## Which file to use", escape(decision.answer), pipe_table(tabulate("", lines)[0]), listed]
    if has_picture:
        blocks.insert(2, f"![Each file's change in score and its drift, as in the table]({PICTURE})")
    return "\n\n".join([*blocks, caveat, INTRODUCTION])


def _workload_name(name: str) -> str:
    return name if name == "none" or not values.is_withheld(values.config_name(name)) else "an own workload"


def card_picture(summary: Summary) -> bytes | None:
    assert summary.decision
    return picture_of(
        summary.decision, [each.label for each in summary.decision.candidates if _unsound(each, summary)]
    )


def _unsound(result: DeploymentResult, summary: Summary) -> list[str]:
    lanes = (lane for arm in summary.arms if arm.label == result.label for lane in arm.lanes.values())
    # One that is placed has broken no rule but by calling no tool, and that is the file's own doing.
    is_placed = isinstance(result, CandidateResult) and result.placed
    rules = sorted({each.rule for each in summary.violations if each.arm == result.label and not is_placed})
    errors = ["some cases ended in an error"] if any("error" in lane.outcomes for lane in lanes) else []
    return [*(f"violation {values.name(rule)}" for rule in rules), *errors]


def _line(result: DeploymentResult, summary: Summary) -> Line:
    """Reasons may quote private case ids and logs, so they stay off. So do the figures of an unsound run."""
    cells = deployment_cells(result)
    remarks = _unsound(result, summary)
    if remarks or (isinstance(result, CandidateResult) and result.status == "failed"):
        cells = {key: cell if key in ("Status", "Size", "Memory") else "" for key, cell in cells.items()}
    return Line(
        {"Deployment": result.label, "SHA-256": " ".join(result.sha256) or "not served"}, cells, remarks
    )
