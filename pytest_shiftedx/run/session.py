"""Opens a run, new or resumed: every check that can come before the first case."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pluggy import HookRelay

from pytest_shiftedx.analysis.rules import check_before_run
from pytest_shiftedx.endpoint.discovery import Deployment
from pytest_shiftedx.endpoint.preflight import run_preflight
from pytest_shiftedx.endpoint.tokenizer import Tokenizer
from pytest_shiftedx.errors import InputError
from pytest_shiftedx.plugin.settings import SWITCH_STATE, Settings
from pytest_shiftedx.records.manifest import Manifest
from pytest_shiftedx.records.protocol import Protocol, load_protocol
from pytest_shiftedx.records.row import SETTLED, Row, RowKey
from pytest_shiftedx.records.runs import Run, RunFiles, RunWriter, load_runs
from pytest_shiftedx.records.summary import Violation
from pytest_shiftedx.run.manifest import build_manifest, resumed, tokenizer_versions
from pytest_shiftedx.run.messages import Assignment, Dispatch, Result
from pytest_shiftedx.run.plan import Plan, with_default_thinking
from pytest_shiftedx.run.servers import Servers, tokenizer_of


class ProtocolError(Exception):
    """The protocol rules this run out before it starts."""

    def __init__(self, violations: list[Violation]) -> None:
        self.violations = violations


@dataclass(frozen=True)
class Intent:
    """What pytest's own command line says about the run."""

    picked_by_id: bool
    last_failed: bool
    chosen_lanes: list[str] | None
    workers: int
    folder: Path


@dataclass
class Sitting:
    """One pytest invocation's part in a run."""

    settings: Settings
    manifest: Manifest
    writer: RunWriter
    replicas: list[Deployment]
    baseline: Run | None
    protocol: Protocol
    tokenizer: Tokenizer | None
    no_tokenizer: str | None

    def __post_init__(self) -> None:
        self._standing = {row.key: row for row in self.writer.rows}
        self.replayed = sum(row.outcome in SETTLED for row in self._standing.values())

    def record(self, dispatch: Dispatch) -> None:
        row, manifest = dispatch.row, self.manifest
        if row and self._is_news(row):
            self.writer.append(row)
            self._standing[row.key] = row
        news: dict[str, Any] = {"probes": manifest.probes | dispatch.findings}
        if dispatch.sandbox and manifest.sandbox != "none":  # one unisolated worker marks the run
            news["sandbox"] = dispatch.sandbox
        if dispatch.selection:
            cases = [*manifest.plan, *dispatch.selection.function_cases]
            news["plan"] = list({(case.lane, case.case_id): case for case in cases}.values())
        if any(getattr(manifest, key) != value for key, value in news.items()):
            self.manifest = manifest.model_copy(update=news)
            self.writer.save(self.manifest)

    def _is_news(self, row: Row) -> bool:
        """The first grade stands, and skipping a case again for the same reason is no retry."""
        if (last := self._standing.get(row.key)) is None:
            return True
        skipped_again = last.outcome == row.outcome == "skipped" and last.reason == row.reason
        return not (last.outcome in SETTLED or skipped_again)

    def standing_rows(self) -> dict[RowKey, Row]:
        return self._standing

    def assignment(self, replica: int, contended: bool) -> Assignment:
        settings = self.settings
        return Assignment(
            manifest=self.manifest.model_copy(update={"plan": []}),
            replica=self.manifest.endpoints.index(self.replicas[replica].client.url),
            contended=contended,
            gated=settings.gated,
            timeout=settings.timeout,
            api_key_env=settings.api_key_env,
            allow_unisolated=settings.allow_unisolated,
            no_tokenizer=self.no_tokenizer,
            settled=[
                (key, Result.of(row)) for key, row in self.standing_rows().items() if row.outcome in SETTLED
            ],
        )


def open_sitting(
    settings: Settings,
    plan: Plan,
    intent: Intent,
    *,
    wants_tokenizer: bool,
    servers: Servers,
    hooks: HookRelay,
    cleanup: ExitStack,
) -> Sitting:
    # The user's files come first, since a server can take minutes to start.
    protocol = load_protocol(settings.protocol)
    baseline = _load_baseline(settings.baseline) if settings.baseline else None
    writer = _open_output(settings.output, intent, cleanup) if settings.output else None
    earlier = writer.earlier if writer else None
    if baseline and earlier and baseline.rows[0].run_id == earlier.run_id:
        raise InputError(f"{settings.baseline}: this run is both the baseline and the output")
    tokenizer = Tokenizer.load(settings.tokenizer) if settings.tokenizer and wants_tokenizer else None
    replicas = servers.connect(hooks)

    manifest = build_manifest(settings, plan, replicas)
    manifest.diagnostic = intent.picked_by_id or intent.last_failed
    manifest.chosen_lanes = intent.chosen_lanes and [
        lane for lane in plan.lanes if lane in intent.chosen_lanes
    ]
    manifest.concurrency = intent.workers
    if earlier:
        manifest.declared = earlier.declared | manifest.declared  # before the protocol asks for them
    manifest.protocol = protocol.model_dump(mode="json")
    if baseline:
        baseline = _told_apart(baseline, manifest.label)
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
    replicas[0] = _settle(manifest, replicas[0], settings, earlier)
    manifest = _with_thinking(manifest, replicas[0], None)
    _check_protocol(manifest, baseline, protocol, hooks)

    if writer is None:
        writer = RunWriter.in_new_place(
            intent.folder / "results", manifest.label + "-rerun" * manifest.diagnostic
        )
        cleanup.callback(writer.close)
    if earlier:
        manifest = resumed(earlier, manifest, writer.files.path)
    writer.save(manifest)
    replicas = [replace(replica, facts=manifest.server) for replica in replicas]
    return Sitting(settings, manifest, writer, replicas, baseline, protocol, tokenizer, no_tokenizer)


def _load_baseline(path: Path) -> Run:
    run, *others = load_runs([path])
    if others:
        raise InputError(f"{path}: holds {len(others) + 1} runs; name one as the baseline")
    if run.manifest and run.manifest.diagnostic:
        raise InputError(f"{path}: is a diagnostic rerun, which cannot be a baseline")
    return run


def _told_apart(baseline: Run, label: str) -> Run:
    """Two quants are often served under one name, and so get one label."""
    if baseline.rows[0].label != label:
        return baseline
    renamed = {"label": f"{label}-baseline"}
    rows = [row.model_copy(update=renamed) for row in baseline.rows]
    return Run(rows, baseline.manifest and baseline.manifest.model_copy(update=renamed))


def _open_output(path: Path, intent: Intent, cleanup: ExitStack) -> RunWriter:
    files = RunFiles(intent.folder / path)
    if intent.picked_by_id and files.manifest.exists():
        name, suffix = (path.stem, ".jsonl") if files.is_single_file else (files.path.resolve().name, "")
        writer = RunWriter.in_new_place(files.path.resolve().parent, f"{name}-rerun", suffix)
    else:
        writer = RunWriter(files.path)
    cleanup.callback(writer.close)
    return writer


def _settle(
    manifest: Manifest, replica: Deployment, settings: Settings, earlier: Manifest | None
) -> Deployment:
    stream = SWITCH_STATE[settings.stream]
    if stream is None and earlier:
        stream = earlier.stream
    replica = replace(replica, facts=manifest.server)
    replica, manifest.stream, manifest.probes = run_preflight(
        replica, manifest.request, stream, settings.timeout
    )
    manifest.server = replica.facts
    # A probe that failed, now or then, must not change how the rest of the run is asked.
    if earlier and None in (replica.facts.thinking_switch, earlier.server.thinking_switch):
        manifest.server.thinking_switch = earlier.server.thinking_switch
    return replica


def _with_thinking(manifest: Manifest, replica: Deployment, assumed: bool | None) -> Manifest:
    known = manifest.server.thinking_switch
    variants = with_default_thinking(manifest.variants, assumed if known is None else known)
    variants.variants = [replica.as_applied(variant) for variant in variants.variants]
    return manifest.model_copy(update={"variants": variants})


def _check_protocol(manifest: Manifest, baseline: Run | None, protocol: Protocol, hooks: HookRelay) -> None:
    if violations := check_before_run(manifest, baseline, protocol, hooks):
        raise ProtocolError(violations)
