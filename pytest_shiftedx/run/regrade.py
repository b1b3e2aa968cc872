"""Grades a run's stored replies again with today's graders, without the model."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pluggy import HookRelay

from pytest_shiftedx.endpoint.messages import Prompt, Reply
from pytest_shiftedx.errors import InputError, Ungraded
from pytest_shiftedx.grading.grade import Grade
from pytest_shiftedx.grading.reply_faults import faults_of, scored
from pytest_shiftedx.lanes.case import Case
from pytest_shiftedx.lanes.registry import OWN_LANE, LanePlan
from pytest_shiftedx.lanes.stored import lane_traits, stored_cases
from pytest_shiftedx.records.row import GRADED, Fault, Row
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.workload import Workload
from pytest_shiftedx.run.attempt import graded_fields


@dataclass
class Regraded:
    run: Run
    changes: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    """How many rows of each lane went from one outcome to another, or kept theirs."""
    left: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    """The case ids of the rows that could not be regraded, by lane and cause."""


def regrade(
    run: Run,
    hooks: HookRelay,
    *,
    allow_unisolated: bool = False,
    known: Sequence[Workload] = (),
    cases: Mapping[tuple[str, str], Case] | None = None,
    only: Callable[[Row], bool] = lambda _: True,
) -> Regraded:
    """Return the run with its graded rows graded again. `known` and `cases` help to find what was asked."""
    from pytest_shiftedx.sandbox import Sandbox

    chosen = {id(row): row for row in run.rows if row.outcome in GRADED and only(row)}
    given = {
        row.key[:2]: case
        for row in chosen.values()
        if (case := (cases or {}).get(row.key[:2])) and case.hash == row.case_hash
    }
    if lanes := {row.lane for row in chosen.values() if row.key[:2] not in given}:
        given |= stored_cases(run, hooks, lanes, known)
    sandbox, result, new = Sandbox(allow_unisolated), Regraded(run), {}
    for place, row in chosen.items():
        case, cause = given.get(row.key[:2]), "its grader needs more than the stored reply"
        if row.response is None:
            cause = "the reply was not stored"
        elif case is None:
            cause = "it is a test function, or its case is in no stored workload"
        else:
            try:
                if (grade := case.regrade(reply_of(row), row, sandbox)) is not None:
                    version = hooks.pytest_shiftedx_lane(name=row.lane).grader_version
                    faults = _faults(row, case) if row.faults is None else row.faults
                    grade = scored(grade, faults)
                    fields = graded_fields(grade) | {"passed": None, "grader_version": version}
                    metadata = {**row.metadata, **case.metadata, **grade.metadata}
                    new[place] = Row(**dict(row) | fields | {"metadata": metadata, "faults": faults})
                    result.changes[row.lane, row.outcome, grade.outcome] += 1
                    continue
            except (Ungraded, InputError) as error:
                cause = str(error)
        result.left.setdefault((row.lane, cause), []).append(row.case_id)
    result.run = replace(run, rows=[new.get(id(row), row) for row in run.rows])
    return result


def reply_of(row: Row) -> Reply:
    assert row.response
    truncated = row.outcome == "truncated" or row.response.finish_reason == "length"
    fields = dict(row.response) | {"content": row.response.content or ""}
    return Reply(**fields, truncated=truncated, telemetry=row.telemetry)


def _faults(row: Row, case: Case) -> list[Fault]:
    prompt = getattr(case, "prompt", None)
    return faults_of(reply_of(row), prompt if isinstance(prompt, Prompt) else Prompt([]))


def _with_faults_read(run: Run, hooks: HookRelay) -> Run:
    """A reply that was stored unread for faults would pass where the same reply scores zero today."""
    is_ours = run.manifest and run.manifest.source == "pytest"
    unread = [row for row in run.rows if is_ours and row.faults is None and row.response]
    lanes = {name for name, each in lane_traits(run).items() if each.in_verdict} if unread else set()
    unread = [row for row in unread if row.lane in lanes and row.outcome in GRADED]
    cases = stored_cases(run, hooks, {row.lane for row in unread}) if unread else {}
    new = {}
    for row in (row for row in unread if row.key[:2] in cases):
        faults = _faults(row, cases[row.key[:2]])
        grade = scored(Grade(row.outcome, row.reason, row.expected, row.got, row.confidence), faults)
        new[id(row)] = Row(**dict(row) | graded_fields(grade) | {"passed": None, "faults": faults})
    return replace(run, rows=[new.get(id(row), row) for row in run.rows]) if new else run


def regrade_older(run: Run, lanes: Mapping[str, LanePlan], hooks: HookRelay, allow_unisolated: bool) -> Run:
    """Return the run with the rows regraded that an older grader of these lanes graded."""
    versions = {name: each.lane.grader_version for name, each in lanes.items()}
    cases = {(name, case.id): case for name, each in lanes.items() for case in each.cases}
    return _brought_up(_with_faults_read(run, hooks), versions, cases, hooks, allow_unisolated)


def with_one_grader(runs: Sequence[Run], hooks: HookRelay, allow_unisolated: bool = False) -> list[Run]:
    """Return the runs, with each lane that has grades of several versions regraded as far as it can be.

    So is the user's case file under an older grader, whose misses may have been only spelling.
    """
    runs = [_with_faults_read(run, hooks) for run in runs]
    found: dict[str, set[int]] = {}
    kinds: dict[tuple[str, str], str] = {}
    for row in (row for run in runs for row in run.rows if row.outcome in GRADED):
        found.setdefault(row.lane, set()).add(row.grader_version)
        # A case keeps its hash when the user turns from the default match to exact. That is another grader.
        if (kind := row.metadata.get("graded_as")) and kinds.setdefault(row.key[:2], kind) != kind:
            found[row.lane].add(0)
    versions = {
        name: lane.grader_version
        for name, seen in found.items()
        if (lane := hooks.pytest_shiftedx_lane(name=name))
        and (len(seen) > 1 or (name == OWN_LANE and 1 < min(seen) < lane.grader_version))
    }
    if not versions:
        return list(runs)
    # One run's stored workload serves another that stored none.
    cases = {key: case for run in runs for key, case in stored_cases(run, hooks, versions).items()}
    return [_brought_up(run, versions, cases, hooks, allow_unisolated) for run in runs]


def _brought_up(
    run: Run,
    versions: Mapping[str, int],
    cases: Mapping[tuple[str, str], Case],
    hooks: HookRelay,
    allow_unisolated: bool,
) -> Run:
    made = lane_traits(run)

    def is_older(row: Row) -> bool:
        kind, case = row.metadata.get("graded_as"), cases.get(row.key[:2])
        is_other = bool(kind and case and case.metadata.get("graded_as") != kind)
        is_old = row.grader_version < versions.get(row.lane, 0)
        return row.outcome in GRADED and row.lane in made and (is_old or is_other)

    if not any(map(is_older, run.rows)):
        return run
    result = regrade(run, hooks, allow_unisolated=allow_unisolated, cases=cases, only=is_older)
    return replace(result.run, regraded=run.regraded + result.changes.total())
