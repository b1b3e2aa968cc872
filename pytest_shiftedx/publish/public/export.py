"""Makes the public copy of a run's rows, and checks that it gives the same results."""

import re
from pathlib import PureWindowsPath
from typing import Any

from pluggy import HookRelay

from pytest_shiftedx.analysis.summary import summarize
from pytest_shiftedx.errors import InputError
from pytest_shiftedx.lanes.stored import lane_traits
from pytest_shiftedx.publish.public import values
from pytest_shiftedx.publish.public.manifest import public_manifest
from pytest_shiftedx.publish.public.traces import public_response
from pytest_shiftedx.records.agentic import AgenticCounters, agent_spans
from pytest_shiftedx.records.row import Row, Telemetry
from pytest_shiftedx.records.runs import Run

# The others hold numbers and truth values alone.
PRIVATE_TELEMETRY = {"wire_faults"}
# Metadata that is published if it is a number or a truth value.
METADATA = ("tokens", "position", "needs_call")
AGENTIC_COUNTERS = {
    "agentic_control_profile",
    "turns",
    "emitted_calls",
    "dispatched_calls",
    "failed_calls",
    "forbidden_calls",
    "blocked_duplicates",
    "blocked_stalls",
    "correction_turns",
    "projected",
}


def public_row(row: Row, label: str, multi_turn: bool = False) -> Row:
    case_id = values.name(row.case_id)
    return Row(
        run_id=values.withheld(row.run_id),
        label=label,
        variant=values.name(row.variant),
        trial=row.trial,
        case_id=case_id,
        nodeid=_nodeid(row) if case_id == row.case_id else None,
        lane=values.name(row.lane),
        family=values.family(row.family, row.case_id),
        group=row.group and values.withheld(row.group),
        critical=row.critical,
        outcome=row.outcome,
        faults=row.faults,
        violation=row.violation and values.name(row.violation),
        confidence=row.confidence,
        grader_version=row.grader_version,
        case_hash=values.hexadecimal(row.case_hash),
        started_at=row.started_at,
        ended_at=row.ended_at,
        response=public_response(row.response),
        telemetry=Telemetry(**row.telemetry.model_dump(exclude=PRIVATE_TELEMETRY)),
        metadata=_metadata(row, multi_turn),
    )


def _nodeid(row: Row) -> str | None:
    """Only a shipped case's node id is no path of the user's."""
    stem = f"cases/test_{row.lane}.py::test_{row.lane}[{row.case_id}"
    variant = f"-{row.variant}" if values.name(row.variant) == row.variant else ""
    suffix = (row.nodeid or "").removeprefix(stem).removeprefix(variant)
    is_shipped = (row.nodeid or "").startswith(stem) and re.fullmatch(r"(-t\d+)?\]", suffix)
    return row.nodeid if is_shipped and values.name(row.lane) == row.lane else None


def _metadata(row: Row, multi_turn: bool) -> dict[str, Any]:
    kept = {key: row.metadata[key] for key in METADATA if isinstance(row.metadata.get(key), int | float)}
    if multi_turn:
        kept |= AgenticCounters.of(row).model_dump(include=AGENTIC_COUNTERS & row.metadata.keys())
        if (spans := agent_spans(row)) is not None:
            kept["agent_spans"] = spans
    return kept


_SCORES = {"planned", "graded", "passed", "accuracy", "ci", "outcomes", "partial", "void"}


def public_run(run: Run, label: str | None = None) -> Run:
    """`label` replaces the run's own. Retried rows stay, so that the count of retries does too."""
    lanes = lane_traits(run)  # told now, since the export withholds the ids that mark test functions
    multi_turn = {lane for lane, traits in lanes.items() if traits.multi_turn}
    labels = {own: label or _label(own, run) for own in {row.label for row in run.rows}}
    manifest = run.manifest and public_manifest(
        run.manifest.model_copy(update={"lanes": lanes}), label or _label(run.manifest.label, run)
    )
    return Run([public_row(row, labels[row.label], row.lane in multi_turn) for row in run.rows], manifest)


def _label(label: str, run: Run) -> str:
    """A label that nobody chose is the end of the model's id, and so often of a path."""
    if run.manifest and run.manifest.model != label:
        served = PureWindowsPath(run.manifest.model)  # which reads either separator
        repository = run.manifest.declared.get("hf_repo", "")
        if label in (served.name, served.stem) and not repository.endswith(f"/{label}"):
            return values.withheld(label)
    return values.name(label)


def require_same_results(private: Run, public: Run, hooks: HookRelay) -> None:
    """A plugin's rule may read what is withheld. Such an export would look better or worse than the run."""
    before, after = _results(private, hooks), _results(public, hooks)
    if differing := [part for part in before if before[part] != after[part]]:
        raise InputError(
            f"run {private.rows[0].run_id}: its export would have other {' and '.join(differing)}, "
            "since a rule of its protocol depends on a private field; nothing was written"
        )


def _results(run: Run, hooks: HookRelay) -> dict[str, object]:
    summary = summarize([run], hooks=hooks)
    return {
        "scores": [lane.model_dump(include=_SCORES) for arm in summary.arms for lane in arm.lanes.values()],
        "verdicts": [(each.verdict, each.promotable, each.delta) for each in summary.comparisons],
        "gates": [(gate.name, gate.passed) for gate in summary.gates if gate.name != "max-drift"],
        "violations": [values.name(violation.rule) for violation in summary.violations],
    }
