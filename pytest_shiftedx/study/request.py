"""Turns the settings of `compare` into a study."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pluggy import HookRelay

from pytest_shiftedx.analysis.paired.sequential import fewest_to_clear
from pytest_shiftedx.analysis.rules import check_before_run
from pytest_shiftedx.endpoint.discovery import find_dialect
from pytest_shiftedx.endpoint.http.client import Key
from pytest_shiftedx.errors import InputError
from pytest_shiftedx.lanes.registry import OWN_LANE
from pytest_shiftedx.records.base import fingerprint, now
from pytest_shiftedx.records.case_sources import CaseFile, read_case_file
from pytest_shiftedx.records.conversation import DEEPEST
from pytest_shiftedx.records.files import from_home, load, validate, write_record
from pytest_shiftedx.records.manifest import Limits, Manifest, WorkloadFacts
from pytest_shiftedx.records.protocol import load_protocol
from pytest_shiftedx.records.runs import Run, RunFiles
from pytest_shiftedx.records.study import Deployment, Study
from pytest_shiftedx.records.variants import Variant, VariantSet
from pytest_shiftedx.records.workload import Workload, find_config, load_workload
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.run.baseline import workload_of
from pytest_shiftedx.run.plan import Plan, logged_in, read_spec
from pytest_shiftedx.run.settings import make_settings
from pytest_shiftedx.study import hub, memory
from pytest_shiftedx.study.choice import Choice
from pytest_shiftedx.study.conversations import conversations_of
from pytest_shiftedx.study.deployments import (
    DEFAULT_WINDOW,
    LEAST_WINDOW,
    DeploymentReader,
    as_started_today,
    entries_in,
)
from pytest_shiftedx.study.folder import StudyFolder
from pytest_shiftedx.study.joining import fixed_options, join, require_baselines_options, source_of
from pytest_shiftedx.study.settings import StudySettings
from pytest_shiftedx.study.stored_baseline import StoredBaseline, as_served_now, read_stored
from pytest_shiftedx.study.workloads import smallest, with_drift

DEFAULT_POOL = "verdict-v2"


def read_request(settings: StudySettings, hooks: HookRelay) -> "StudyRequest":
    """What the folder's study has fixed still holds. A default folder is known after a first look."""
    own = _own_cases(settings.options)
    if not settings.output:
        request = StudyRequest(settings, own, hooks)
        settings, own = replace(settings, output=str(request.folder.path)), request.own
        if not (request.folder.study() or (own and own.logged)):
            return request
    return StudyRequest(settings, own, hooks)


def _own_cases(options: dict[str, Any]) -> CaseFile | None:
    given = make_settings({key: options.get(key) for key in ("cases", "match", "column")})
    return read_case_file(given.cases, given.match, given.column) if given.cases else None


def _as_sampled(own: CaseFile | None, runs: Iterable[Path]) -> CaseFile | None:
    """Return a log with the sample that the first of these runs was asked."""
    stored = next(filter(Path.exists, (RunFiles(each).workload for each in runs)), None)
    return own.sampled(logged_in(load(Workload, stored))) if own and own.logged and stored else own


def reopen(folder: StudyFolder) -> tuple[Study, Workload, CaseFile | None]:
    """Return a folder's study as a later command finds it, with its workload and the user's cases."""
    study = folder.study()
    if not (study and folder.workload_file.exists() and folder.run(study.baseline.label)):
        raise InputError(f"{folder.path}: is no folder of a `compare` whose baseline has answered")
    study.baseline = as_started_today(
        as_served_now(study.baseline), Key(str(study.options.get("api_key_env", "")))
    )
    own = _as_sampled(_own_cases(study.options), [folder.run_folder(study.baseline.label)])
    return study, load(Workload, folder.workload_file), own


class StudyRequest:
    """What one command asks for: the study, its folder and the workload that the test draws from."""

    def __init__(self, settings: StudySettings, own: CaseFile | None, hooks: HookRelay) -> None:
        self._settings, self._hooks = settings, hooks
        folder = StudyFolder(from_home(settings.output or ""))
        earlier = folder.study() if settings.output else None
        self._hub = hub.Hub(earlier.pinned if earlier else ())
        earlier = earlier if earlier and folder.has_answers(earlier.baseline.label) else None
        self.stored = self._stored_baseline()
        options, source = self._options(earlier), self.stored and self.stored.study
        runs = [folder.run_folder(earlier.baseline.label)] if earlier else []
        runs += [self.stored.run.files.path] if self.stored and self.stored.run.files else []
        self.own = _as_sampled(own, runs)
        self._depths = source.stored_depths if source else []
        typed = make_settings({"declare": settings.declare, "context": options.get("context")})
        key, window = Key(options.get("api_key_env")), self._window(typed.limits.context, earlier)
        reader = DeploymentReader(
            settings.serve,
            settings.server_args,
            settings.workers,
            settings.model,
            typed.declare,
            key,
            window,
            self._hub,
        )
        chosen = Choice(settings, reader, self.stored)
        baseline = chosen.baseline
        if chosen.min_speedup:
            options.setdefault("min_speedup", str(chosen.min_speedup))
        margin = validate(Limits, {"margin": settings.margin} if settings.margin else {}, "--margin").margin
        self.study = Study(
            baseline=baseline,
            candidates=chosen.candidates,
            baseline_is_stored=bool(self.stored),
            started_at=now(),
            margin=margin,
            prefer=chosen.prefer,
            try_all=settings.try_all,
            workers=settings.workers,
            fit=settings.fit,
            pinned=self._hub.files,
            why_baseline=chosen.why_baseline,
            from_pack=bool(source and source.from_pack),
            options=options,
            stored_depths=self._depths,
            command=key.in_command(settings.command),
            notes=reader.notes,
        )
        self.pool = self._pool()
        if self.stored:
            require_baselines_options(self.study, self.stored, settings.named[0])
        self._check_runs()
        terms: list[object] = [
            source_of(baseline),
            self.study.workload,
            margin,
            fixed_options(self.study.options),
        ]
        terms += [settings.options.get("cases"), *([self.stored.run_id] if self.stored else [])]
        # A folder's window never shrinks, and memory depends on it.
        identity = fingerprint([*terms, window] if settings.fit and window != DEFAULT_WINDOW else terms)
        self.folder = (
            folder
            if settings.output
            else StudyFolder(Path(f"results/compare-{baseline.label}-{identity[:8]}"))
        )

    def _stored_baseline(self) -> StoredBaseline | None:
        settings = self._settings
        labels = (
            [entry.label for _, entry in entries_in(from_home(settings.listed))] if settings.listed else []
        )
        first = settings.named[0] if settings.named else ""
        return read_stored(first, self._hub) if first not in ("", *labels) else None

    def _options(self, earlier: Study | None) -> dict[str, Any]:
        options = dict(self._settings.options)
        # A rerun by node id, and a later command, may start in another folder.
        for key in ("cases", "tokenizer", "protocol"):
            if key in options and from_home(options[key]).exists():
                options[key] = str(from_home(options[key]).absolute())
        kept = {"context": earlier.options["context"]} if earlier and earlier.needed_context else {}
        return (self.stored.options() if self.stored else {}) | kept | options

    def _window(self, context: int | None, earlier: Study | None) -> int:
        """Return each worker's window. It is --context, unless stored answers or a log need more."""
        needs = [
            max(context, LEAST_WINDOW) if context else max(DEFAULT_WINDOW, self.own.window if self.own else 0)
        ]
        if earlier:
            windows = [each.window for each in (earlier.baseline, *earlier.candidates) if each.window]
            needs.append(max(windows, default=DEFAULT_WINDOW))
        if self.stored:
            needs.append(self.stored.window_needed(self._deepest(context)))
        return max(needs)

    def _deepest(self, context: int | None) -> int | None:
        """Return the deepest conversation to ask. Of a pack's, that is the first that reaches --context."""
        if not (context and self.stored and self.stored.study and self.stored.study.from_pack):
            return context
        if context > max(self._depths, default=0):
            raise InputError(
                f"--context: the pack's conversations reach {max(self._depths, default=0):,} tokens; "
                "ask for no more, or name the baseline's model"
            )
        return min(each for each in self._depths if each >= context)

    def _pool(self) -> Workload:
        settings, study, stored = self._settings, self.study, self.stored
        if stored and stored.workload and (earlier := stored.study):
            if settings.config:
                _check_config(settings.config, earlier)
            study.workload, study.mix = earlier.workload, earlier.mix
            study.config_sha256, study.undrawn = earlier.config_sha256, earlier.undrawn
            return stored.workload
        if stored and not settings.config:
            if not (workload := workload_of(stored.run, self._hooks)):
                raise InputError(f"{settings.named[0]}: did not store its workload; name it with --config")
            study.workload = workload.name
            return workload
        if (settings.config or "").lower() == "none":
            if "cases" not in settings.options:
                raise InputError("--config none draws on your own cases alone: name them with --cases")
            study.workload = "none"
            return Workload(name=OWN_LANE, lanes={})
        workload, study.config_sha256 = _read_config(settings.config or DEFAULT_POOL)
        study.workload = workload.name
        return workload

    def _check_runs(self) -> None:
        """Find what the runs themselves would refuse, while no model is loaded."""
        study, hooks = self.study, self._hooks
        settings = make_settings(study.options | {"baseline": "-"})
        if settings.dialect:
            find_dialect(settings.dialect, hooks)
        if settings.cases and not self.own:  # they come with a stored baseline
            self.own = read_case_file(settings.cases, settings.match, settings.column)
        workload = with_drift(smallest(self.pool))
        plan = Plan(read_spec(settings, with_lanes=True, hooks=hooks, config=workload, own=self.own), hooks)
        self.notices = [*self._hub.notes, *plan.spec.notices, *self._too_few_turns()]
        if not any(lane.cases and lane.lane.traits.can_be_drawn for lane in plan.lanes.values()):
            raise InputError("no case has a right answer, and drift alone clears no deployment")

        def manifest(deployment: Deployment) -> Manifest:
            return Manifest(
                run_id=uuid.uuid4().hex,
                label=deployment.label,
                model=deployment.label,
                declared=deployment.declared,
                variants=deployment.variant or VariantSet(variants=[Variant()]),
                workload=WorkloadFacts(name=study.workload, sha256=""),
                plan=[],
            )

        protocol, baseline = load_protocol(settings.protocol), Run([], manifest(study.baseline))
        found = [
            each
            for other in study.candidates
            for each in check_before_run(manifest(other), baseline, protocol, hooks)
        ]
        if found := [each for each in found if each.rule != "unpinned-tasks"]:
            raise InputError("\n".join(f"{each.rule}: {each.message}" for each in found))

    def _too_few_turns(self) -> Iterator[str]:
        if not (self.own and self.own.logged):
            return
        turns, conversations = self.own.log.gradable()
        needed = fewest_to_clear(self.study.margin, len(self.study.candidates)) or 0
        if conversations + len(self.own.keyed) < needed:
            yield (
                f"The log is too small to decide alone: it has {turns:,} turns that are not prose, in "
                f"{conversations:,} conversations, and clearing takes {needed:,} conversations or more. "
                "It can still reject a candidate."
                + (" Capture more, or leave out --config none." if self.study.workload == "none" else "")
            )

    def begin(self) -> None:
        """Write the study into its folder, which the caller has locked."""
        study, folder = self.study, self.folder
        if self.own and self.own.logged and not any(folder.path.iterdir()):
            folder.path.chmod(0o700)  # it will hold the user's traffic
        join(study, folder, self.stored)
        study.context = self._context()
        self._estimate()
        folder.save(study)
        if self.stored and not folder.run(study.baseline.label):
            write_record(folder.identity_file(study.baseline.label), self.stored.answered_by)
            write_record(folder.setup_file(study.baseline.label), self.stored.setup)
            folder.adopt(self.stored.run, study.baseline.label, self.pool)
        if self.stored and not folder.workload_file.exists():
            write_record(folder.workload_file, self.pool)

    def _estimate(self) -> None:
        """Find what fits, and how much that may take to download."""
        study = self.study
        for each in (study.baseline, *study.candidates) if study.fit else ():
            each.estimated_bytes = each.estimated_bytes or memory.estimate(each)
        fitting = [each for each in study.candidates if not study.is_too_large(each)]
        files = [file for each in (study.baseline, *fitting) if fitting for file in each.hub]
        hub.require_room(files)
        if size := hub.bytes_to_download(files):
            self.notices.append(f"Up to {n.size(size)} may be downloaded, each file only when it is tested.")

    def _context(self) -> int | None:
        """Return the deepest conversation: the user's, or else the stored one. None leaves it open."""
        study, path = self.study, self.folder.workload_file
        if study.needed_context is not None:
            return self._deepest(min(study.needed_context, DEEPEST))
        if stored := conversations_of(load(Workload, path) if path.exists() else self.pool):
            return stored[-1].stages[-1].tokens
        if study.caches_differ and not study.baseline.can_answer:
            raise InputError(
                "the KV caches differ, but the baseline's folder holds no conversations; "
                "name the baseline's model and a new --output"
            )
        # The user's cases alone are the whole test, unless they could hardly show what differs.
        return 0 if study.workload == "none" and not study.caches_differ else None


def _check_config(config: str, earlier: Study) -> None:
    """Refuse a workload that is not the one which a stored baseline answered."""
    name, sha256 = "none", None
    if config.lower() != name:
        workload, sha256 = _read_config(config)
        name = workload.name
    if name != earlier.workload:
        raise InputError(f"--config: the baseline was asked {earlier.workload}; leave the option out")
    if earlier.config_sha256 not in (None, sha256):
        raise InputError(f"--config: {config} has changed since the baseline was asked; leave the option out")


def _read_config(config: str) -> tuple[Workload, str]:
    """Return a workload and its hash."""
    workload = load_workload(find_config(config))
    return workload, fingerprint(workload.model_dump(mode="json", exclude_unset=True))
