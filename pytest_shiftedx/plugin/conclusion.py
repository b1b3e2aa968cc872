"""Ends a sitting: closes the manifest, and writes the summary and the report."""

from collections import Counter

from pluggy import HookRelay

from pytest_shiftedx.analysis.gates import check_gates
from pytest_shiftedx.analysis.summary import summarize
from pytest_shiftedx.errors import ExitStatus, InputError
from pytest_shiftedx.plugin.verdicts import RunReport, gate_reports, violation_reports
from pytest_shiftedx.records.base import now
from pytest_shiftedx.records.files import write_record, write_text
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.summary import Summary
from pytest_shiftedx.report.html import render_html
from pytest_shiftedx.run.session import Intent, Sitting


def conclude(sitting: Sitting, intent: Intent, hooks: HookRelay) -> tuple[Summary, list[RunReport]]:
    manifest, writer, baseline = sitting.manifest, sitting.writer, sitting.baseline
    manifest.ended_at = now()
    if not (intent.picked_by_id or intent.last_failed) and _lanes_are_whole(sitting):
        manifest.diagnostic = False
    runs = [*([baseline] if baseline else []), Run(writer.rows, manifest)]
    summary = summarize(
        runs,
        hooks=hooks,
        baseline=manifest.baseline_run_id,
        limits=manifest.limits,
        protocol=sitting.protocol,
    )
    summary.gates = check_gates(summary, manifest.limits, manifest.label)
    reports = violation_reports(summary.violations) + gate_reports(summary.gates)
    if errors := sum(row.outcome == "error" for row in sitting.standing_rows().values()):
        message = f"{errors} of the run's cases ended in an error; name the same output to ask them again"
        reports.append(RunReport("complete", ExitStatus.INCOMPLETE, message))
    try:
        writer.save(manifest)
        write_record(writer.files.summary, summary)
        write_text(writer.files.report, render_html(summary, runs))
    except InputError as error:
        reports.append(RunReport("summary", ExitStatus.INCOMPLETE, str(error)))
    return summary, reports


def _lanes_are_whole(sitting: Sitting) -> bool:
    manifest = sitting.manifest
    planned = Counter(case.lane for case in manifest.plan)
    written = Counter(row.lane for row in sitting.standing_rows().values())
    repeats = manifest.trials * len(manifest.variants.variants)
    return all(count == planned[lane] * repeats for lane, count in written.items())
