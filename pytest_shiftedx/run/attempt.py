"""One attempt at one case: what happened in the test, and the row that says so."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from pytest_shiftedx.endpoint.chat import Endpoint
from pytest_shiftedx.endpoint.discovery import ServedModel
from pytest_shiftedx.endpoint.templates import for_template
from pytest_shiftedx.endpoint.timing import total
from pytest_shiftedx.errors import (
    DeadlinePassed,
    EndpointError,
    InputError,
    Invalid,
    Skipped,
    Ungraded,
    Unreachable,
)
from pytest_shiftedx.grading.grade import Grade
from pytest_shiftedx.grading.reply_faults import faults_of, scored
from pytest_shiftedx.lanes.case import Case, Lane, grades_of
from pytest_shiftedx.records.base import fingerprint, now
from pytest_shiftedx.records.manifest import Manifest
from pytest_shiftedx.records.row import CALL_FAULTS, GRADED, SETTLED, Fault, Response, Row, RowKey, Telemetry
from pytest_shiftedx.records.variants import Variant
from pytest_shiftedx.run.messages import Assignment

MAX_REASON = 2000


class Repeat(NamedTuple):
    """One of the times that a case is asked."""

    variant: str
    trial: int
    suffix: str
    """What the repeat adds to a node id."""


@dataclass(frozen=True)
class CaseItem:
    """The case, variant and trial that one test stands for."""

    lane: str
    case: Case
    repeat: Repeat
    case_nodeid: str
    """The node id without the variant and the trial."""
    definition: Lane[Any] | None = None
    """None for one of the user's own test functions."""

    @property
    def key(self) -> RowKey:
        return self.lane, self.case.id, self.repeat.variant, self.repeat.trial

    @property
    def is_scored(self) -> bool:
        return not self.definition or (self.definition.scored and self.definition.in_verdict)

    @property
    def has_turns(self) -> bool:
        return bool(self.definition and self.definition.multi_turn)

    @property
    def observation(self) -> tuple[str, bool, str]:
        """The same for all tests of a group, or else of a case."""
        return self.lane, self.case.group is None, self.case.group or self.case.id


@dataclass(frozen=True, kw_only=True)
class FunctionCase(Case):
    """One of the user's own test functions. Its source and its parameters are the task."""

    source: str
    parameters: str

    def task(self) -> Any:
        return [self.id, self.source, self.parameters]


@dataclass
class Attempt:
    item: CaseItem
    started_at: datetime = field(default_factory=now)
    endpoint: Endpoint | None = None
    grades: list[Grade] = field(default_factory=list)

    def recording_grades(self) -> AbstractContextManager[None]:
        return grades_of(self.item.case, self.grades)

    def row(self, nodeid: str, error: BaseException | None, assignment: Assignment) -> Row:
        """`error` is what ended the test. An AssertionError is a miss."""
        manifest, case = assignment.manifest, self.item.case
        grade, faults = self._final_grade(error), _server_faults(error, manifest)
        if grade.outcome in SETTLED and self.item.is_scored and self.endpoint:
            found = (each for prompt, reply in self.endpoint.exchanges for each in faults_of(reply, prompt))
            faults = list(dict.fromkeys(found))
            # An agent is told of a broken call, and its task is graded by whether it recovers.
            counted = [each for each in faults if not (self.item.has_turns and each in CALL_FAULTS)]
            faulty = scored(grade, counted)
            grade = faulty if grade.outcome in GRADED else replace(grade, reason=faulty.reason)
        replies = self.endpoint.replies if self.endpoint else []
        telemetry = total([reply.telemetry for reply in replies]) if replies else Telemetry()
        if grade.outcome == "truncated" and self.endpoint and replies:
            grade = replace(grade, reason=f"{grade.reason}; {self.endpoint.truncation_advice()}")
        metadata = to_jsonable_python({**case.metadata, **grade.metadata})  # as a ledger gives it back
        if self.item.has_turns:
            metadata["agentic_control_profile"] = manifest.agentic_profile
        telemetry.contended |= assignment.workers > 1
        telemetry.workers = assignment.workers if assignment.workers > 1 else None
        return Row(
            run_id=manifest.run_id,
            label=manifest.label,
            variant=self.item.repeat.variant,
            trial=self.item.repeat.trial,
            case_id=case.id,
            nodeid=nodeid,
            lane=self.item.lane,
            family=case.family,
            group=case.group,
            critical=case.critical,
            grader_version=self.item.definition.grader_version if self.item.definition else 1,
            faults=faults,
            violation=error.rule if isinstance(error, Invalid) else None,
            **graded_fields(grade),
            case_hash=case.hash,
            request_hash=self.endpoint.request_hash if self.endpoint else None,
            started_at=self.started_at,
            ended_at=now(),
            replica=assignment.replica,
            response=Response(**{key: getattr(replies[-1], key) for key in Response.model_fields})
            if replies
            else None,
            telemetry=telemetry,
            metadata=metadata,
        )

    def _final_grade(self, error: BaseException | None) -> Grade:
        if isinstance(error, Ungraded):
            if isinstance(error, Skipped):
                return Grade("skipped", str(error), metadata=error.metadata)
            return Grade(
                "invalid" if isinstance(error, Invalid) else "error", str(error), metadata=error.metadata
            )
        if isinstance(error, InputError):
            return Grade("error", str(error))
        replies = self.endpoint.replies if self.endpoint else []
        if error is not None and not isinstance(error, AssertionError):
            return Grade("error", f"the test raised {type(error).__name__}: {error}")
        grade = self.grades[-1] if self.grades else None
        if grade is not None and not (grade and error):
            return grade
        if not replies:
            # Neither a pass nor a miss says anything about a model that did not answer.
            return Grade("error", "the test ended without a reply from the model")
        if not isinstance(self.item.case, FunctionCase) and grade is None:
            # As under python -O, or when another plugin's time limit cuts in between two turns.
            return Grade("error", "the test ended without grading its case" + (f": {error}" if error else ""))
        if error is None:
            return Grade("pass")
        return Grade("truncated" if replies[-1].truncated else "wrong", str(error) or "assertion failed")


def variants_of(manifest: Manifest) -> dict[str, Variant]:
    """Return the run's variants by name, as its chat template sees them."""
    variants = manifest.variants.variants
    return {each.name: for_template(each, manifest.request, manifest.server) for each in variants}


def endpoint_for(
    deployment: ServedModel,
    manifest: Manifest,
    variant: Variant,
    trial: tuple[str, int],
    kind: type[Endpoint] = Endpoint,
    **options: Any,
) -> Endpoint:
    """Return an endpoint that asks as the run does. `trial` is a case's id and its trial's number."""
    request = dict(manifest.request)
    seed, stream = sampling_seed(*trial, request.pop("seed", 0)), bool(manifest.stream)
    return kind(
        deployment,
        seed=seed,
        request=request,
        variant=variant,
        stream=stream,
        profile=manifest.profile,
        **options,
    )


def sampling_seed(case_id: str, trial: int, salt: int) -> int:
    """The same in every arm, so that a pair differs by the deployment and not by the draw."""
    return int(fingerprint([case_id, trial, salt])[:7], 16)


def _server_faults(error: BaseException | None, manifest: Manifest) -> list[Fault]:
    """A server that we did not start may have been stopped by its user, which is no crash."""
    if not isinstance(error, EndpointError):
        return []
    if isinstance(error, Unreachable) and manifest.start_command:
        return ["crash"]
    return ["stall"] if isinstance(error, DeadlinePassed) else ["error"]


def graded_fields(grade: Grade) -> dict[str, Any]:
    """Return the fields of a row that its grade gives."""
    texts = {name: _bounded(getattr(grade, name)) for name in ("reason", "expected", "got")}
    return {"outcome": grade.outcome, "confidence": grade.confidence, **texts}


def _bounded(text: str | None) -> str | None:
    # JSON escapes in a reply can spell half of a surrogate pair, which no file can hold.
    return text and text[:MAX_REASON].encode(errors="backslashreplace").decode()
