"""Opens a run, new or resumed: every check that can come before the first case."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pluggy import HookRelay

from pytest_shiftedx.analysis.paired.draws import with_draws
from pytest_shiftedx.analysis.paired.matchups import as_baseline
from pytest_shiftedx.analysis.rules import check_before_run
from pytest_shiftedx.analysis.summary import summarize
from pytest_shiftedx.endpoint.dialect import Dialect
from pytest_shiftedx.endpoint.discovery import ServedModel
from pytest_shiftedx.endpoint.forcing.tracer import references_of
from pytest_shiftedx.endpoint.probes.preflight import run_preflight, with_tokenizer
from pytest_shiftedx.endpoint.tokenizer import Tokenizer
from pytest_shiftedx.errors import InputError, OtherDeployment
from pytest_shiftedx.records.base import now
from pytest_shiftedx.records.files import load, write_record
from pytest_shiftedx.records.manifest import Manifest, PlannedCase
from pytest_shiftedx.records.protocol import Protocol, load_protocol
from pytest_shiftedx.records.row import SETTLED, Row
from pytest_shiftedx.records.runs import Run, RunFiles, RunWriter, repeats_of
from pytest_shiftedx.records.summary import Summary, Violation
from pytest_shiftedx.run.manifest import (
    adjustments_so_far,
    build_manifest,
    joined,
    model_digest,
    require_expected_model,
    resumed,
    serving_changes,
    tokenizer_versions,
)
from pytest_shiftedx.run.messages import Assignment, CaseMessage, Draws, Result, Selection
from pytest_shiftedx.run.plan import Plan, with_default_thinking
from pytest_shiftedx.run.prefill import probe_reuse
from pytest_shiftedx.run.regrade import regrade_older, with_one_grader
from pytest_shiftedx.run.servers import Servers, tokenizer_of
from pytest_shiftedx.run.settings import SWITCH_STATE, Settings
from pytest_shiftedx.run.stored_answers import check_stored_answers, prompt_counts
from pytest_shiftedx.text import printable

# So many in a row end a session.
MOST_STALLS, MOST_ERRORS = 2, 5


class ProtocolError(Exception):
    """The protocol rules this run out before it starts."""

    def __init__(self, violations: list[Violation]) -> None:
        self.violations = violations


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


def open_session(
    settings: Settings,
    plan: Plan,
    invocation: Invocation,
    *,
    baseline: Run | None,
    wants_tokenizer: bool,
    servers: Servers,
    hooks: HookRelay,
    cleanup: ExitStack,
    order: Sequence[PlannedCase] = (),
) -> Session:
    """`order` numbers the draws, if a study does. All of its cases count as selected."""
    # The user's files come first, since a server can take minutes to start.
    protocol = load_protocol(settings.protocol)
    baseline = baseline and regrade_older(baseline, plan.lanes, hooks, settings.allow_unisolated)
    wants_tokenizer |= bool(settings.tokenizer and invocation.workers > 1)
    writer = _open_output(settings.output, invocation, cleanup) if settings.output else None
    given = (
        settings,
        plan,
        invocation,
        protocol,
        baseline,
        wants_tokenizer,
        writer,
        servers,
        hooks,
        cleanup,
        order,
    )
    try:
        return _open(*given)
    except OtherDeployment as error:
        assert writer and writer.earlier
        was_gate = writer.earlier.limits.decides(bool(writer.earlier.baseline_run_id))
        if invocation.in_study or not (was_gate and settings.limits.decides(bool(baseline))):
            raise OtherDeployment(error.differences, writer.files.path) from None
        servers.say(
            printable(f"another deployment answers now ({error.differences[0]}), so it is asked anew")
        )
        servers.say(printable(f"the earlier rows are in {writer.set_aside()}"))
        return _open(*given)


def _open(
    settings: Settings,
    plan: Plan,
    invocation: Invocation,
    protocol: Protocol,
    baseline: Run | None,
    wants_tokenizer: bool,
    writer: RunWriter | None,
    servers: Servers,
    hooks: HookRelay,
    cleanup: ExitStack,
    order: Sequence[PlannedCase],
) -> Session:
    earlier = writer.earlier if writer else None
    if baseline and earlier and baseline.rows[0].run_id == earlier.run_id:
        raise InputError(f"{settings.baseline}: this run is both the baseline and the output")
    for name in earlier.workload.lanes if earlier else ():
        plan.request(name)
    if writer:
        writer.refuse_overwrite(plan.lanes)
    tokenizer = Tokenizer.load(settings.tokenizer) if settings.tokenizer and wants_tokenizer else None
    # A run that began before its runtime had a dialect goes on without one.
    is_generic = earlier and earlier.dialect == Dialect.name and earlier.server.adjustments is None
    replicas = servers.connect(hooks, Dialect.name if is_generic else None)

    manifest = build_manifest(settings, plan, replicas)
    manifest.diagnostic = invocation.diagnostic
    manifest.chosen_lanes = invocation.chosen_lanes and [
        lane for lane in plan.lanes if lane in invocation.chosen_lanes
    ]
    manifest.concurrency = invocation.workers
    if earlier:
        manifest.declared = earlier.declared | manifest.declared  # before the protocol asks for them
    manifest.protocol = protocol.model_dump(mode="json")
    if baseline:
        baseline = as_baseline(baseline, manifest.label)
        manifest.baseline_run_id = baseline.rows[0].run_id
    no_tokenizer = None
    if tokenizer is None:
        try:
            tokenizer = tokenizer_of(manifest.model) if wants_tokenizer else None
        except InputError as error:
            no_tokenizer = str(error)
    if tokenizer:
        manifest.tokenizer = tokenizer.facts
        manifest.versions |= tokenizer_versions()

    # It may take a request to learn of a thinking switch. Until then, take the baseline's word for it.
    assumed = baseline.manifest.server.thinking_switch if baseline and baseline.manifest else None
    _check_protocol(_with_thinking(manifest, replicas[0], assumed), baseline, protocol, hooks)
    replicas[0] = _run_preflight(manifest, replicas[0], settings, earlier, tokenizer)
    require_expected_model(manifest, settings.expect_model, _rerun_of(settings.output, invocation))
    if changes := manifest.server.adjusted.changes():
        servers.say(f"requests are changed to suit the server: {printable('; '.join(changes))}")
    manifest = _with_thinking(manifest, replicas[0], None)
    _check_protocol(manifest, baseline, protocol, hooks)
    if not invocation.diagnostic:
        lanes = [plan.lanes[name] for name in manifest.chosen_lanes or plan.lanes]
        manifest.probes |= probe_reuse(lanes, manifest, replicas[0], settings.timeout)

    if writer is None:
        name = f"{manifest.label}-rerun" if manifest.diagnostic else manifest.label
        writer = RunWriter.in_new_place(invocation.folder / "results", name)
        cleanup.callback(writer.close)
    if earlier:
        changes = serving_changes(earlier, manifest)
        manifest = resumed(earlier, manifest, plan, writer.files.path)
        is_gate = settings.limits.decides(bool(baseline)) and not invocation.in_study
        # A study compares the rest by itself, since it knows which parts of a command are its own.
        if binding := [each for each in changes if is_gate or (invocation.in_study and "window" in each)]:
            raise OtherDeployment(binding)
        if is_gate or invocation.checks_answers:
            check_stored_answers(manifest, writer.rows, plan, replicas[0], settings, is_gate)
    if order:
        manifest.plan = [case.model_copy(update={"selected": True}) for case in manifest.plan]
    if plan.spec.in_draws:
        like = order or (baseline.manifest.plan if baseline and baseline.manifest else [])
        manifest.plan = with_draws(manifest.plan, plan.traits(), like)
    if baseline and not settings.config:  # a rerun has no baseline to take the workload from
        manifest.rerun_options.append(f"--shiftedx-config={writer.files.workload}")
    manifest.rerun_options.append(f"--shiftedx-expect-model={model_digest(manifest)}")
    writer.save(manifest)
    write_record(writer.files.workload, plan.spec.workload)
    replicas = [replace(replica, facts=manifest.server) for replica in replicas]
    return Session(
        settings,
        invocation,
        manifest,
        writer,
        servers,
        replicas,
        baseline,
        protocol,
        tokenizer,
        no_tokenizer,
        plan,
        hooks,
    )


def _open_output(path: Path, invocation: Invocation, cleanup: ExitStack) -> RunWriter:
    files = RunFiles(invocation.folder / path)
    if invocation.picked_by_id and files.manifest.exists():
        name, suffix = (path.stem, ".jsonl") if files.is_single_file else (files.path.resolve().name, "")
        writer = RunWriter.in_new_place(files.path.resolve().parent, f"{name}-rerun", suffix)
    else:
        writer = RunWriter(files.path)
    cleanup.callback(writer.close)
    return writer


def _rerun_of(output: Path | None, invocation: Invocation) -> Manifest | None:
    path = output and RunFiles(invocation.folder / output).manifest
    return load(Manifest, path) if path and invocation.picked_by_id and path.exists() else None


def _run_preflight(
    manifest: Manifest,
    replica: ServedModel,
    settings: Settings,
    earlier: Manifest | None,
    tokenizer: Tokenizer | None,
) -> ServedModel:
    stream = SWITCH_STATE[settings.stream]
    if stream is None and earlier:
        stream = earlier.stream
    replica = replace(replica, facts=manifest.server)
    replica = with_tokenizer(replica, tokenizer) if tokenizer else replica
    switches = replica.facts.adjusted.thinking_variables
    if earlier:
        replica.facts.adjustments = adjustments_so_far(earlier.server, replica.facts)
    replica, manifest.stream, manifest.probes = run_preflight(
        replica, manifest.request, stream, settings.timeout, resuming=earlier is not None
    )
    manifest.server = replica.facts
    # Neither a probe that failed, now or then, nor a newer one may change how the rest of the run is asked.
    if earlier and (
        None in (replica.facts.thinking_switch, earlier.server.thinking_switch, earlier.server.adjustments)
        or switches != earlier.server.adjusted.thinking_variables
    ):
        manifest.server.thinking_switch = earlier.server.thinking_switch
    return replica


def _with_thinking(manifest: Manifest, replica: ServedModel, assumed: bool | None) -> Manifest:
    known = manifest.server.thinking_switch
    variants = with_default_thinking(manifest.variants, assumed if known is None else known)
    variants.variants = [replica.as_applied(variant) for variant in variants.variants]
    return manifest.model_copy(update={"variants": variants})


def _check_protocol(manifest: Manifest, baseline: Run | None, protocol: Protocol, hooks: HookRelay) -> None:
    if violations := check_before_run(manifest, baseline, protocol, hooks):
        raise ProtocolError(violations)
