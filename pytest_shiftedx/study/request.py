"""Turns the settings of `compare` into a study, and joins it with the one that its folder may hold."""

import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace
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
from pytest_shiftedx.records.runs import Run, RunFiles, load_run
from pytest_shiftedx.records.study import AGAINST_A_BASELINE, Deployment, Preference, Study, WeightsFile
from pytest_shiftedx.records.variants import Variant, VariantSet
from pytest_shiftedx.records.workload import Workload, find_config
from pytest_shiftedx.run.baseline import workload_of
from pytest_shiftedx.run.plan import Plan, logged_in, read_spec
from pytest_shiftedx.run.settings import make_settings
from pytest_shiftedx.study.conversations import conversations_of
from pytest_shiftedx.study.deployments import DeploymentReader, as_label, as_variants, distinct
from pytest_shiftedx.study.folder import OWN_FILES, StudyFolder
from pytest_shiftedx.study.identity import hash_of
from pytest_shiftedx.study.workloads import smallest, with_drift

DEFAULT_POOL = "verdict-v2"
# Options that a later command in the same folder may change.
_FREE = ("timeout", "api_key_env", "allow_unisolated", "limit", "tokenizer", "cases", "context")


@dataclass(frozen=True)
class StudySettings:
    named: list[str]
    """The deployments, as [LABEL=]WHAT."""
    listed: str | None
    """A file of further ones."""
    serve: str | None
    server_args: str
    workers: int
    prefer: Preference | None
    try_all: bool
    declare: list[str]
    model: str | None
    config: str | None
    variants: str | None
    output: str | None
    margin: str | None
    options: dict[str, Any]
    """The run options that every deployment gets."""
    command: str


def read_request(settings: StudySettings, hooks: HookRelay) -> "StudyRequest":
    """The folder's --context and its sample of a log still hold. Both bear on how servers are started."""
    given = make_settings({key: settings.options.get(key) for key in ("cases", "match", "column")})
    own = read_case_file(given.cases, given.match, given.column) if given.cases else None
    request = StudyRequest(settings, own, hooks)
    earlier, options, own = request.folder.study(), settings.options, request.own
    if earlier and earlier.needed_context and "context" not in options:
        options = options | {"context": earlier.options["context"]}
    runs = [
        request.folder.run_folder(request.study.baseline.label),
        *([request.stored.files.path] if request.stored and request.stored.files else []),
    ]
    stored = next(filter(Path.exists, (RunFiles(each).workload for each in runs)), None)
    if own and own.logged and stored:
        own = own.sampled(logged_in(load(Workload, stored)))
    if own is request.own and options is settings.options:
        return request
    return StudyRequest(replace(settings, options=options), own, hooks)


class StudyRequest:
    """What one command asks for: the study, its folder and the workload that the test draws from."""

    def __init__(self, settings: StudySettings, own: CaseFile | None, hooks: HookRelay) -> None:
        self._settings, self.own, self._hooks = settings, own, hooks
        self.stored: Run | None = None
        """The run that stands in as the baseline, if a folder was named."""
        self._source: StudyFolder | None = None
        self._answered_by: Deployment | None = None
        options = self._options()
        typed = make_settings({"declare": settings.declare, "context": options.get("context")})
        key = Key(options.get("api_key_env"))
        reader = DeploymentReader(
            settings.serve,
            settings.server_args,
            settings.workers,
            settings.model,
            typed.declare,
            key,
            typed.limits.context or (own.window if own else 0),
        )
        baseline, *candidates = self._deployments(reader, options)
        if taken := next((each for each in (baseline, *candidates) if each.label.lower() in OWN_FILES), None):
            raise InputError(f"the label {taken.label} names one of the study's own files; choose another")
        if not self.stored and reader.is_unreadable(baseline):
            raise InputError(f"{baseline.files[0].path}: is not a GGUF file, or its header is damaged")
        reader.align_names(baseline, candidates)
        prefer = settings.prefer or ("size" if all(each.size_bytes for each in candidates) else "order")
        if prefer == "size":
            if unknown := next((each for each in candidates if not each.size_bytes), None):
                raise InputError(
                    f"--prefer size: the size of {unknown.label} is not known; prefer order or speed"
                )
            candidates.sort(key=lambda each: each.size_bytes or 0)
        margin = validate(Limits, {"margin": settings.margin} if settings.margin else {}, "--margin").margin
        self.study = Study(
            baseline=baseline,
            candidates=candidates,
            baseline_is_stored=bool(self.stored),
            started_at=now(),
            margin=margin,
            prefer=prefer,
            try_all=settings.try_all,
            options=options,
            command=key.in_command(settings.command),
            notes=reader.notes,
        )
        self.pool = self._pool()
        if self.stored:
            self._require_baselines_options()
        self._check_runs()
        terms: list[object] = [_source_of(baseline), self.study.workload, margin, _fixed(self.study.options)]
        terms.append(settings.options.get("cases"))
        identity = fingerprint([*terms, _run_id(self.stored)] if self.stored else terms)
        self.folder = StudyFolder(
            from_home(settings.output or f"results/compare-{baseline.label}-{identity[:8]}")
        )

    def _options(self) -> dict[str, Any]:
        options = dict(self._settings.options)
        # A rerun by node id, and a later command, may start in another folder.
        for key in ("cases", "tokenizer", "protocol"):
            if key in options and from_home(options[key]).exists():
                options[key] = str(from_home(options[key]).absolute())
        return options

    def _deployments(self, reader: DeploymentReader, options: dict[str, Any]) -> list[Deployment]:
        settings = self._settings
        entries = reader.listed(from_home(settings.listed)) if settings.listed else []
        listed = {each.label: each for each in entries}
        typed = [
            listed.get(text)
            or (place == 0 and self._stored_baseline(text, reader, options))
            or reader.typed(text)
            for place, text in enumerate(settings.named)
        ]
        found = [*filter(None, typed), *([] if listed.keys() & settings.named[1:] else listed.values())]
        if settings.variants:
            if len(found) != 1:
                raise InputError("--variants compares the variants of one server: name that one alone")
            variants = load(VariantSet, find_config(settings.variants))
            found = as_variants(found[0], variants)
            if variants.min_speedup:
                options.setdefault("min_speedup", str(variants.min_speedup))
        if len(found := distinct(found)) < 2:
            raise InputError("name the baseline and then at least one candidate that differs from it")
        return found

    def _stored_baseline(
        self, text: str, reader: DeploymentReader, options: dict[str, Any]
    ) -> Deployment | None:
        """Read a run folder, or a study's folder for its baseline. It is served again only if it must be."""
        label, _, what = ("", "", text) if from_home(text).exists() else text.partition("=")
        path = from_home(what).absolute()
        if what and (study := StudyFolder(path).study()):
            path = StudyFolder(path).run_folder(study.baseline.label)
        if not (what and (path / "manifest.json").is_file()):
            return None
        self.stored = load_run(path)
        manifest = self.stored.manifest
        assert manifest
        if manifest.diagnostic or manifest.source != "pytest" or len(manifest.variants.variants) > 1:
            raise InputError(
                f"{text}: a rerun, an import or a run of several variants cannot be the baseline"
            )
        source = StudyFolder(path.parent)
        study = source.study()
        everyone = [study.baseline, *study.candidates, *study.earlier] if study else []
        known = next((each for each in everyone if each.label == manifest.label), None)
        if study and known:
            self._source = source
            # That an earlier study left conversations out is no reason to do so again.
            inherited = (each for each in study.options.items() if each != ("context", "0"))
            options |= {key: value for key, value in inherited if key not in options}
        elif manifest.limit:
            options.setdefault("limit", str(manifest.limit))
        deployment = known or Deployment(label=as_label(manifest.label), declared=manifest.declared)
        is_gone = not all(map(_is_unchanged, deployment.files))
        self._answered_by = source.answered_by(manifest.label) or deployment
        update: dict[str, Any] = {
            "label": as_label(label) if label else deployment.label,
            "failure": None,
            "refusal": None,
        }
        update |= {"programs": None, "unchecked": deployment.can_answer and not is_gone}
        if deployment.command:
            update["inherited"] = reader.inherited(deployment.command)
        return deployment.model_copy(update=update | ({"command": None} if is_gone else {}))

    def _pool(self) -> Workload:
        settings, study = self._settings, self.study
        if self._source and (earlier := self._source.study()):
            if settings.config and Path(settings.config).stem != earlier.workload:
                raise InputError(f"--config: the baseline's folder was asked {earlier.workload}")
            study.workload, study.mix = earlier.workload, earlier.mix
            study.config_sha256, study.undrawn = earlier.config_sha256, earlier.undrawn
            return load(Workload, self._source.workload_file)
        if self.stored and not settings.config:
            if not (workload := workload_of(self.stored, self._hooks)):
                raise InputError(f"{settings.named[0]}: did not store its workload; name it with --config")
            study.workload = workload.name
            return workload
        if (settings.config or "").lower() == "none":
            if "cases" not in settings.options:
                raise InputError("--config none draws on your own cases alone: name them with --cases")
            study.workload = "none"
            return Workload(name=OWN_LANE, lanes={})
        path = find_config(settings.config or DEFAULT_POOL)
        workload = load(Workload, path)
        study.workload = workload.name = workload.name if "name" in workload.model_fields_set else path.stem
        study.config_sha256 = fingerprint(workload.model_dump(mode="json", exclude_unset=True))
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
        self.notices = [*plan.spec.notices, *self._too_few_turns()]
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
        self._join()
        study.context = self._context()
        folder.save(study)
        if self.stored and not folder.run(study.baseline.label):
            assert self._answered_by
            write_record(folder.identity_file(study.baseline.label), self._answered_by)
            folder.adopt(self.stored, study.baseline.label)
        if self.stored and not folder.workload_file.exists():
            write_record(folder.workload_file, self.pool)

    def _join(self) -> None:
        """Carry over what the folder's study has learnt, and refuse a change that would mix two studies."""
        study, folder = self.study, self.folder
        earlier = folder.study()
        if earlier is None:
            taken = [folder.workload_file, folder.path / "summary.json", folder.path / "report.html"]
            taken += [folder.run_folder(each.label) for each in (study.baseline, *study.candidates)]
            if used := next((path for path in taken if path.exists()), None):
                raise InputError(f"{used}: is in the way; name another --output")
            return
        if not folder.has_answers(earlier.baseline.label):
            folder.workload_file.unlink(missing_ok=True)
            return  # nothing was answered, as when the first command had a mistake
        if self.stored and _run_id(folder.run(earlier.baseline.label)) != _run_id(self.stored):
            raise InputError(f"{folder.path} has another run as its baseline; name another --output")
        if changed := _changes(_terms(earlier), _terms(study)):
            raise InputError(
                "\n  ".join([f"{folder.path} holds another comparison; name another --output", *changed])
            )
        study.mix, study.notes = earlier.mix, list(dict.fromkeys([*earlier.notes, *study.notes]))
        study.undrawn = earlier.undrawn
        known = {each.label: each for each in (earlier.baseline, *earlier.candidates, *earlier.earlier)}
        for each in (study.baseline, *study.candidates):
            if (old := known.pop(each.label, None)) and folder.has_answers(each.label):
                each.unchecked = each.can_answer
                if not folder.identity_file(each.label).exists():
                    write_record(folder.identity_file(each.label), old)
        study.earlier = list(known.values())

    def _context(self) -> int | None:
        """Return the deepest conversation: the user's, or else the stored one. None leaves it open."""
        study, path = self.study, self.folder.workload_file
        if study.needed_context is not None:
            return min(study.needed_context, DEEPEST)
        if stored := conversations_of(load(Workload, path) if path.exists() else self.pool):
            return stored[-1].stages[-1].tokens
        if study.caches_differ and not study.baseline.can_answer:
            raise InputError(
                "the KV caches differ, but the baseline's folder holds no conversations; "
                "name the baseline's model and a new --output"
            )
        # The user's cases alone are the whole test, unless they could hardly show what differs.
        return 0 if study.workload == "none" and not study.caches_differ else None

    def _require_baselines_options(self) -> None:
        """A baseline that may be asked more must be asked as it was."""
        if not (self._source and (earlier := self._source.study()) and self.study.baseline.can_answer):
            return
        if changed := _changes(_how_asked(earlier), _how_asked(self.study)):
            heading = f"{self._settings.named[0]}: was asked otherwise; name the baseline's model instead"
            raise InputError("\n  ".join([heading, *changed]))


def _is_unchanged(file: WeightsFile) -> bool:
    """Whether the file still holds the weights that were served."""
    return file.path.exists() and hash_of(WeightsFile.at(file.path), [file]) == file.sha256


def _run_id(run: Run | None) -> str | None:
    return run.manifest.run_id if run and run.manifest else None


def _source_of(deployment: Deployment) -> list[Any]:
    """What names a study's default folder. Another port, window, or number of threads or slots does not."""
    command = re.sub(r" (-np|--parallel|-c|--ctx-size|-t|--threads) \d+", "", deployment.command or "")
    return [
        deployment.label,
        command,
        deployment.model,
        deployment.declared,
        [str(file.path) for file in deployment.files],
    ]


def _fixed(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key not in _FREE}


def _terms(study: Study) -> dict[str, Any]:
    own = {"baseline": study.baseline.label, "workload": study.workload, "margin": study.margin}
    own["hash of the workload"] = study.config_sha256 and study.config_sha256[:12]
    return (
        own
        | _how_asked(study)
        | {key: study.options.get(key, "unset") for key in _fixed(dict.fromkeys(AGAINST_A_BASELINE))}
    )


def _how_asked(study: Study) -> dict[str, Any]:
    """A default is the same whether or not it was typed."""
    settings = make_settings(study.options | {"baseline": "-"})
    options = settings.model_dump(include=set(_fixed(study.options)), exclude_defaults=True)
    return {"own cases": "some" if "cases" in study.options else "none"} | options


def _changes(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    changed = (key for key in before | after if before.get(key) != after.get(key))
    return [f"{key}: {before.get(key, 'unset')} against {after.get(key, 'unset')}" for key in changed]
