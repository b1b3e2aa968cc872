"""Finishes a session: closes the manifest, checks the gates, and writes the summary and the report."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pluggy import HookRelay

from pytest_shiftedx.analysis.gates import check_gates
from pytest_shiftedx.errors import ExitStatus, InputError
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.records.base import now
from pytest_shiftedx.records.files import write_record, write_text
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.summary import GateResult, Summary, Violation
from pytest_shiftedx.run.session import Session


@dataclass(frozen=True)
class RunReport:
    """A finding about the whole run, such as a gate's result. The plugin shows it as a test."""

    name: str
    status: ExitStatus
    message: str


def violation_reports(violations: Iterable[Violation]) -> list[RunReport]:
    messages = defaultdict(list)
    for violation in violations:
        messages[violation.rule].append(violation.message)
    return [
        RunReport(f"protocol[{rule}]", ExitStatus.VIOLATION, "\n".join(found))
        for rule, found in messages.items()
    ]


def gate_reports(gates: Iterable[GateResult]) -> list[RunReport]:
    return [
        RunReport(f"gate[{gate.name}]", ExitStatus.OK if gate.passed else ExitStatus.FAILED, gate.message)
        for gate in gates
    ]


def worst(statuses: Iterable[ExitStatus]) -> ExitStatus:
    ranking = [ExitStatus.OK, ExitStatus.FAILED, ExitStatus.INCOMPLETE, ExitStatus.VIOLATION]
    return max(statuses, key=ranking.index, default=ExitStatus.OK)


def write_results(
    summary: Summary,
    runs: Sequence[Run],
    *,
    hooks: HookRelay | None = None,
    json: Path | None = None,
    html: Path | None = None,
    markdown: Path | None = None,
) -> None:
    """Write a summary in each form that is given a path. `hooks` find the lanes that know the questions."""
    if json:
        write_record(json, summary)
    if html:
        from pytest_shiftedx.report.html import render_html

        write_text(html, render_html(summary, runs, hooks or standalone_hooks()))
    if markdown:
        from pytest_shiftedx.report.markdown import render_markdown

        write_text(markdown, render_markdown(summary))


def finish(session: Session) -> tuple[Summary, list[RunReport]]:
    manifest, writer = session.manifest, session.writer
    manifest.ended_at = now()
    if not session.invocation.diagnostic and _lanes_are_whole(session):
        manifest.diagnostic = False
    runs = session.runs()
    summary = session.summary(runs)
    summary.gates = check_gates(summary, manifest.limits, manifest.label)
    reports = violation_reports(summary.violations) + gate_reports(summary.gates)
    if errors := sum(row.outcome == "error" for row in session.standing_rows().values()):
        message = f"{errors} of the run's cases ended in an error; name the same output to ask them again"
        reports.append(RunReport("complete", ExitStatus.INCOMPLETE, message))
    try:
        writer.save(manifest)
        write_results(summary, runs, hooks=session.hooks, json=writer.files.summary, html=writer.files.report)
    except InputError as error:
        reports.append(RunReport("summary", ExitStatus.INCOMPLETE, str(error)))
    return summary, reports


def _lanes_are_whole(session: Session) -> bool:
    manifest = session.manifest
    planned = Counter(case.lane for case in manifest.plan)
    written = Counter(row.lane for row in session.standing_rows().values())
    repeats = manifest.trials * len(manifest.variants.variants)
    return all(count == planned[lane] * repeats for lane, count in written.items())
