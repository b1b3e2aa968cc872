"""Opens a run, new or resumed: every check that can come before the first case."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path

from pluggy import HookRelay

from pytest_shiftedx.analysis.paired.draws import with_draws
from pytest_shiftedx.analysis.paired.matchups import as_baseline
from pytest_shiftedx.analysis.rules import check_before_run
from pytest_shiftedx.endpoint.dialect import Dialect
from pytest_shiftedx.endpoint.discovery import ServedModel
from pytest_shiftedx.endpoint.probes.preflight import run_preflight, with_tokenizer
from pytest_shiftedx.endpoint.tokenizer import Tokenizer
from pytest_shiftedx.errors import InputError, OtherDeployment
from pytest_shiftedx.lanes.registry import OWN_LANE
from pytest_shiftedx.records.files import load, write_record
from pytest_shiftedx.records.manifest import Manifest, PlannedCase
from pytest_shiftedx.records.protocol import Protocol, load_protocol
from pytest_shiftedx.records.runs import Run, RunFiles, RunWriter
from pytest_shiftedx.records.summary import Violation
from pytest_shiftedx.run.manifest import (
    adjustments_so_far,
    build_manifest,
    model_digest,
    require_expected_model,
    resumed,
    serving_changes,
    tokenizer_versions,
    window_change,
)
from pytest_shiftedx.run.plan import Plan, with_default_thinking
from pytest_shiftedx.run.prefill import probe_reuse
from pytest_shiftedx.run.regrade import regrade_older
from pytest_shiftedx.run.servers import Servers, tokenizer_of
from pytest_shiftedx.run.session import Invocation, Session
from pytest_shiftedx.run.settings import SWITCH_STATE, Settings
from pytest_shiftedx.run.stored_answers import check_stored_answers
from pytest_shiftedx.text import printable


class ProtocolError(Exception):
    """The protocol rules this run out before it starts."""

    def __init__(self, violations: list[Violation]) -> None:
        self.violations = violations


@dataclass
class Opening:
    """What a session is opened from."""

    settings: Settings
    plan: Plan
    invocation: Invocation
    _: KW_ONLY
    baseline: Run | None
    wants_tokenizer: bool
    servers: Servers
    hooks: HookRelay
    cleanup: ExitStack
    order: Sequence[PlannedCase] = ()
    """It numbers the draws, if a study does. All of its cases count as selected."""

    def open(self) -> Session:
        settings, invocation = self.settings, self.invocation
        # The user's files come first, since a server can take minutes to start.
        protocol = load_protocol(settings.protocol)
        if self.baseline:
            self.baseline = regrade_older(
                self.baseline, self.plan.lanes, self.hooks, settings.allow_unisolated
            )
        self.wants_tokenizer |= bool(settings.tokenizer and invocation.workers > 1)
        writer = _open_output(settings.output, invocation, self.cleanup) if settings.output else None
        try:
            return self._open(protocol, writer)
        except OtherDeployment as error:
            assert writer and writer.earlier
            was_gate = writer.earlier.limits.decides(bool(writer.earlier.baseline_run_id))
            if not (was_gate and self._is_gate):
                raise OtherDeployment(error.differences, writer.files.path) from None
            say = self.servers.say
            say(printable(f"another deployment answers now ({error.differences[0]}), so it is asked anew"))
            say(printable(f"the earlier rows are in {writer.set_aside()}"))
            return self._open(protocol, writer)

    @property
    def _is_gate(self) -> bool:
        return self.settings.limits.decides(bool(self.baseline)) and not self.invocation.in_study

    def _open(self, protocol: Protocol, writer: RunWriter | None) -> Session:
        settings, plan, invocation, hooks = self.settings, self.plan, self.invocation, self.hooks
        baseline, earlier = self.baseline, writer.earlier if writer else None
        if baseline and earlier and baseline.rows[0].run_id == earlier.run_id:
            raise InputError(f"{settings.baseline}: this run is both the baseline and the output")
        for name in earlier.workload.lanes if earlier else ():
            plan.request(name)
        if writer:
            writer.refuse_overwrite(plan.lanes)
        tokenizer = (
            Tokenizer.load(settings.tokenizer) if settings.tokenizer and self.wants_tokenizer else None
        )
        # A run that began before its runtime had a dialect goes on without one.
        is_generic = earlier and earlier.dialect == Dialect.name and earlier.server.adjustments is None
        replicas = self.servers.connect(hooks, Dialect.name if is_generic else None)

        manifest = self._manifest(replicas, earlier, protocol)
        if baseline:
            baseline = as_baseline(baseline, manifest.label)
            manifest.baseline_run_id = baseline.rows[0].run_id
        no_tokenizer = None
        try:
            tokenizer = tokenizer or (tokenizer_of(manifest.model) if self.wants_tokenizer else None)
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
            self.servers.say(f"requests are changed to suit the server: {printable('; '.join(changes))}")
        manifest = _with_thinking(manifest, replicas[0], None)
        _check_protocol(manifest, baseline, protocol, hooks)
        if not (invocation.diagnostic or invocation.in_study):
            lanes = [plan.lanes[name] for name in manifest.chosen_lanes or plan.lanes]
            manifest.probes |= probe_reuse(lanes, manifest, replicas[0], settings.timeout)

        if writer is None:
            name = f"{manifest.label}-rerun" if manifest.diagnostic else manifest.label
            writer = RunWriter.in_new_place(invocation.folder / "results", name)
            self.cleanup.callback(writer.close)
        if earlier:
            manifest = self._resumed(earlier, manifest, writer, replicas[0])
        self._save(manifest, writer)
        replicas = [replace(replica, facts=manifest.server) for replica in replicas]
        given = manifest, writer, self.servers, replicas, baseline, protocol, tokenizer, no_tokenizer
        return Session(settings, invocation, *given, plan, hooks)

    def _manifest(
        self, replicas: list[ServedModel], earlier: Manifest | None, protocol: Protocol
    ) -> Manifest:
        invocation, manifest = self.invocation, build_manifest(self.settings, self.plan, replicas)
        manifest.diagnostic, manifest.concurrency = invocation.diagnostic, invocation.workers
        manifest.chosen_lanes = invocation.chosen_lanes and [
            lane for lane in self.plan.lanes if lane in invocation.chosen_lanes
        ]
        manifest.protocol = protocol.model_dump(mode="json")
        if earlier:
            manifest.declared = earlier.declared | manifest.declared  # before the protocol asks for them
            if invocation.window_is_split:
                manifest.server.context_window = earlier.server.context_window
        return manifest

    def _resumed(
        self, earlier: Manifest, current: Manifest, writer: RunWriter, replica: ServedModel
    ) -> Manifest:
        manifest = resumed(earlier, current, self.plan, writer.files.path)
        # A study compares the rest by itself, since it knows which parts of a command are its own.
        changes = window_change if self.invocation.in_study else serving_changes
        is_strict = self._is_gate or (self.invocation.in_study and not self.invocation.window_has_grown)
        if is_strict and (found := changes(earlier, current)):
            raise OtherDeployment(found)
        if self._is_gate or self.invocation.checks_answers:
            check_stored_answers(manifest, writer.rows, self.plan, replica, self.settings, self._is_gate)
        return manifest

    def _save(self, manifest: Manifest, writer: RunWriter) -> None:
        baseline, plan = self.baseline, self.plan
        if self.order:
            manifest.plan = [case.model_copy(update={"selected": True}) for case in manifest.plan]
        if plan.spec.in_draws:
            like = self.order or (baseline.manifest.plan if baseline and baseline.manifest else [])
            manifest.plan = with_draws(manifest.plan, plan.traits(), like)
        if baseline and not self.settings.config:  # a rerun has no baseline to take the workload from
            manifest.rerun_options.append(f"--shiftedx-config={writer.files.workload}")
        manifest.rerun_options.append(f"--shiftedx-expect-model={model_digest(manifest)}")
        if plan.spec.workload.lanes.get(OWN_LANE, {}).get("logged"):
            writer.make_private()
        writer.save(manifest)
        write_record(writer.files.workload, plan.spec.workload)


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
