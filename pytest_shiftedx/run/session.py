"""An open run: it records rows, and tells its workers what to ask."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pluggy import HookRelay

from pytest_shiftedx.analysis.paired.draws import with_draws
from pytest_shiftedx.analysis.summary import summarize
from pytest_shiftedx.endpoint.discovery import ServedModel
from pytest_shiftedx.endpoint.forcing.tracer import references_of
from pytest_shiftedx.endpoint.tokenizer import Tokenizer
from pytest_shiftedx.records.base import now
from pytest_shiftedx.records.files import write_record
from pytest_shiftedx.records.manifest import Manifest
from pytest_shiftedx.records.protocol import Protocol
from pytest_shiftedx.records.row import SETTLED, Row
from pytest_shiftedx.records.runs import Run, RunWriter, repeats_of
from pytest_shiftedx.records.summary import Summary
from pytest_shiftedx.run.manifest import (
    joined,
)
from pytest_shiftedx.run.messages import Assignment, CaseMessage, Draws, Result, Selection
from pytest_shiftedx.run.plan import Plan
from pytest_shiftedx.run.regrade import regrade_older, with_one_grader
from pytest_shiftedx.run.servers import Servers
from pytest_shiftedx.run.settings import Settings
from pytest_shiftedx.run.stored_answers import prompt_counts
from pytest_shiftedx.text import printable

# So many in a row end a session.
MOST_STALLS, MOST_ERRORS = 2, 5


@dataclass(frozen=True)
class Invocation:
    """How the cases were chosen and will be run, beyond what the options say."""

    folder: Path
    """The working directory."""
    picked_by_id: bool = False
    last_failed: bool = False
    chosen_lanes: list[str] | None = None
    workers: int = 1
    has_own_tests: bool = False
    in_study: bool = False
    checks_answers: bool = False
    """Whether a study wants stored answers checked, as it does once a command."""
    asks_all: bool = False
    """Whether a study wants all these cases asked, however its test stands."""
    window_has_grown: bool = False
    """Whether a study has given the server a larger window than its stored answers needed."""
    window_is_split: bool = False
    """Whether a study has divided the server's window among more slots, for this session alone."""

    @property
    def diagnostic(self) -> bool:
        return self.picked_by_id or self.last_failed


@dataclass
class Session:
    """An open run. A run that is resumed takes several sessions."""

    settings: Settings
    invocation: Invocation
    manifest: Manifest
    writer: RunWriter
    servers: Servers
    replicas: list[ServedModel]
    baseline: Run | None
    protocol: Protocol
    tokenizer: Tokenizer | None
    no_tokenizer: str | None
    plan: Plan
    hooks: HookRelay

    def __post_init__(self) -> None:
        stored = Run(self.writer.rows, self.manifest, self.writer.files)
        rows = regrade_older(stored, self.plan.lanes, self.hooks, self.settings.allow_unisolated).rows
        self._standing = {row.key: row for row in rows}
        self.replayed = sum(row.outcome in SETTLED for row in self._standing.values())
        self._erred = {row.key[:2] for row in self.writer.rows if row.outcome == "error"}
        self._new_errors = 0
        """The cases that have erred for the first time, since the last answer."""
        self.tried: list[Row] = []
        """The rows that this session got, repeats of an earlier skip included."""

    @property
    def shown_path(self) -> str:
        path, here = self.writer.files.path, self.invocation.folder
        return printable(str(path.relative_to(here) if path.is_relative_to(here) else path))

    def end(self) -> None:
        """Mark the manifest as ended. A rerun stops being diagnostic once its lanes are whole."""
        manifest = self.manifest
        manifest.ended_at = now()
        planned = Counter(case.lane for case in manifest.plan)
        repeats = manifest.trials * len(manifest.variants.variants)
        written = Counter(row.lane for row in self._standing.values())
        if not self.invocation.diagnostic and all(
            n == planned[lane] * repeats for lane, n in written.items()
        ):
            manifest.diagnostic = False

    def runs(self) -> list[Run]:
        """Return the baseline and this run, as one grader grades them."""
        own = Run(self.writer.rows, self.manifest, self.writer.files, repeats=repeats_of(self.writer.files))
        runs = [*filter(None, [self.baseline]), own]
        return with_one_grader(runs, self.hooks, self.settings.allow_unisolated)

    def summary(self, runs: list[Run] | None = None) -> Summary:
        return summarize(
            runs or self.runs(),
            hooks=self.hooks,
            baseline=self.manifest.baseline_run_id,
            limits=self.manifest.limits,
            protocol=self.protocol,
        )

    def record(self, message: CaseMessage) -> None:
        row, manifest = message.row, self.manifest
        news = self._selected(message.selection) if message.selection else {}
        news["probes"] = manifest.probes | message.findings
        if message.sandbox and manifest.sandbox != "none":  # one unisolated worker marks the run
            news["sandbox"] = message.sandbox
        changed = {key for key, value in news.items() if getattr(manifest, key) != value}
        if row:
            self.tried.append(row)
            self._new_errors = (
                self._new_errors + (row.key[:2] not in self._erred) if row.outcome == "error" else 0
            )
            self._erred.update([row.key[:2]] if row.outcome == "error" else [])
        if row and self._is_news(row):
            self.writer.append(row)
            self._standing[row.key] = row
        if changed:
            self.manifest = manifest.model_copy(update=news)
            self.writer.save(self.manifest)

    def _selected(self, selection: Selection) -> dict[str, Any]:
        """Return the fields of the manifest that follow from what the tests turned out to be."""
        news: dict[str, Any] = {}
        cases = joined(self.manifest.plan, selection.function_cases)
        if requested := [
            name for name in selection.requested_lanes if name not in self.manifest.workload.lanes
        ]:
            for name in requested:
                self.plan.request(name)
            news = {"workload": self.plan.workload_facts(), "lanes": self.plan.traits()}
            cases = joined(cases, self.plan.planned_cases())
            write_record(self.writer.files.workload, self.plan.spec.workload)
        self.writer.refuse_overwrite({case.lane for case in cases})
        chosen = {key[:2] for key in (*self._standing, *dict(selection.tokens))}.union(selection.waiting)
        cases = [
            case.model_copy(update={"selected": True})
            if (case.lane, case.case_id) in chosen and not case.selected
            else case
            for case in cases
        ]
        return news | {"plan": with_draws(cases, self.plan.traits()) if self.plan.spec.in_draws else cases}

    def _is_news(self, row: Row) -> bool:
        """The first grade stands, and skipping a case again for the same reason is no retry."""
        if (last := self._standing.get(row.key)) is None:
            return True
        skipped_again = last.outcome == row.outcome == "skipped" and last.reason == row.reason
        return not (last.outcome in SETTLED or skipped_again)

    @property
    def keeps_failing(self) -> bool:
        """Outside a study, errors are results, and under a deadline of the user's a case may just be long."""
        in_study = self.invocation.in_study
        stalls = sum(row.faults == ["stall"] for row in self.tried[-MOST_STALLS:])
        has_stalled = stalls == MOST_STALLS and (in_study or not self.settings.timeout)
        return has_stalled or (in_study and self._new_errors >= MOST_ERRORS)

    def settled_rows(self) -> Iterator[Row]:
        return (row for row in self._standing.values() if row.outcome in SETTLED)

    def assignment(self, replica: int, workers: int, most_draws: int | None) -> Assignment:
        settings, manifest = self.settings, self.manifest
        is_ordered = self.plan.spec.in_draws or manifest.limits.stop_early
        return Assignment(
            manifest=self.manifest.model_copy(update={"plan": []}),
            replica=self.manifest.endpoints.index(self.replicas[replica].client.url),
            workers=workers,
            draws=Draws(plan=manifest.plan, traits=self.plan.traits(), most=most_draws)
            if is_ordered
            else None,
            gated=settings.gated,
            has_own_tests=self.invocation.has_own_tests,
            timeout=settings.timeout,
            api_key_env=settings.api_key_env,
            allow_unisolated=settings.allow_unisolated,
            no_tokenizer=self.no_tokenizer,
            tokenizer_source=settings.tokenizer,
            references=references_of(
                self.baseline.standing_rows() if self.baseline else self._standing.values()
            ),
            prompt_counts=prompt_counts(self.baseline.rows if self.baseline else []),
            settled=[(row.key, Result.of(row)) for row in self.settled_rows()],
        )
