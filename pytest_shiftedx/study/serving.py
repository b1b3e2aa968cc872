"""Opens runs on a study's deployments: fetches and loads each one, probes it, and records its faults."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, Protocol

from pluggy import HookRelay

from pytest_shiftedx.analysis.paired.draws import Key, key_of
from pytest_shiftedx.analysis.paired.faults import has_erred
from pytest_shiftedx.analysis.paired.obstacles import MOST_TRUNCATED
from pytest_shiftedx.endpoint.discovery import ServedModel, discover
from pytest_shiftedx.endpoint.http import client
from pytest_shiftedx.errors import (
    DeadlinePassed,
    DiskFull,
    EndpointError,
    InputError,
    OtherDeployment,
    Unreachable,
)
from pytest_shiftedx.records.case_sources import CaseFile
from pytest_shiftedx.records.conversation import AT_ONCE
from pytest_shiftedx.records.files import write_record
from pytest_shiftedx.records.manifest import Limits, PlannedCase
from pytest_shiftedx.records.row import Row, standing
from pytest_shiftedx.records.study import Deployment, Study, WeightsFile
from pytest_shiftedx.run.doctor import Target, diagnose, new_report
from pytest_shiftedx.run.opening import Opening, ProtocolError
from pytest_shiftedx.run.plan import Plan, read_spec
from pytest_shiftedx.run.servers import Servers
from pytest_shiftedx.run.session import MOST_ERRORS, MOST_STALLS, Invocation, Session
from pytest_shiftedx.run.settings import make_settings
from pytest_shiftedx.study import gguf_files, hub
from pytest_shiftedx.study.folder import StudyFolder, stored_run
from pytest_shiftedx.study.identity import differences, hash_of, programs_of, shows_its_build
from pytest_shiftedx.study.loading import Loader, NotLoaded
from pytest_shiftedx.text import excerpt

# A decision suffers if one of these fails. The others concern lanes that it lacks, or each run checks them.
_PROBES_AT_STAKE = ("tool-calls", "output-cap", "sampler", "repeatable")
LARGE_FILE = 100 << 20


@dataclass
class Job:
    """One session of one deployment's run."""

    deployment: Deployment
    doing: str
    """What the user is told."""
    options: Mapping[str, Any]
    """Those that the user typed, keyed like `api_key_env`."""
    output: Path
    cases: Sequence[Key] | None = None
    """None is the whole workload."""
    order: Sequence[PlannedCase] = ()
    baseline: Path | None = None
    limits: Limits = field(default_factory=lambda: Limits(min_accuracy=0))
    at_once: bool = False
    """Whether its cases send several requests together."""
    asks_all: bool = False
    """Whether it goes on after the candidate is cleared or rejected."""
    may_fail: bool = False
    """Whether it tries what the server may not take, so that errors are no fault."""
    checks_answers: bool = False
    """Whether the session only checks that the stored answers are this deployment's."""
    window_has_grown: bool = False
    own: CaseFile | None = None
    """The user's cases as the command read them, since a log may be large, and may still be growing."""


class Front(Protocol):
    """What the command gives a study."""

    workers: int

    def ask(self, session: Session, log: Path) -> None:
        """Ask the cases of an open session."""

    def say(self, label: str, doing: str) -> None:
        """Show what is being done now."""

    def advance(self, done: int, total: int) -> None:
        """Show how many bytes of a download are done."""


class DeploymentFault(Exception):
    """A deployment would not start or answer. Its record has the cause."""


class DeploymentRunner:
    """A server that it starts keeps running until another is needed, or until `stop_server`."""

    def __init__(self, study: Study, folder: StudyFolder, front: Front, hooks: HookRelay) -> None:
        self.study, self.folder, self.front, self.hooks = study, folder, front, hooks
        self._key = client.Key(self._option("api_key_env"))
        self._loader = Loader(folder, self._key, front.say)
        self._erred: set[tuple[str, Key]] = set()
        self._failing: Counter[str] = Counter()
        """For each label, how near its errors since its last answer have brought it to having failed."""
        self.tried: set[tuple[str, Key]] = set()

    def run(self, job: Job) -> str | None:
        """Run a session. Return what went wrong, if a fresh server may mend it."""
        deployment = job.deployment
        self._describe(deployment)
        if job.baseline and deployment.is_copy_of(self.study.baseline):
            return None
        if not self.folder.has_answers(deployment.label):
            write_record(self.folder.identity_file(deployment.label), deployment)
            if job.baseline and self.study.fit:
                self.url_of(deployment)
                if self.study.is_too_large(deployment):
                    return None
            self._probe(deployment)
        with ExitStack() as cleanup:
            try:
                session = self._open(job, cleanup)
            except ProtocolError as error:
                self.fault(deployment, "\n".join(each.message for each in error.violations), refused=True)
            except EndpointError as error:
                self.stop_server()
                return str(error)
            except OtherDeployment:
                raise
            except InputError as error:
                if deployment is self.study.baseline or isinstance(error, DiskFull):
                    raise type(error)(f"{deployment.label}: {error}") from None
                self.fault(deployment, str(error))
            if job.checks_answers:
                session.end()
                session.writer.save(session.manifest)
                return None
            log = self.folder.run_folder(deployment.label) / "pytest.log"
            self.front.ask(session, log)
            session.end()
            session.writer.save(session.manifest)
        if not (job.at_once and deployment.may_split):
            self._measure(deployment)
        self.tried.update((deployment.label, key_of(row)) for row in session.tried)
        has_errors = any(row.outcome == "error" for row in session.tried)
        if has_errors or not session.tried:
            self.stop_server()
        for row in [] if job.may_fail else session.tried:
            self._count(deployment, row)
        if has_errors and deployment is self.study.baseline and job.order:
            traits = session.plan.traits()
            rows = [row for row in standing(session.writer.rows) if not traits[row.lane].by_depth]
            lost = [row for row in rows if row.outcome == "error" and has_erred(row)]
            if len(lost) >= max(MOST_ERRORS, MOST_TRUNCATED * len(rows)):
                self.fault(
                    deployment, f"{len(lost):,} of its cases ended in an error twice: {lost[0].reason}"
                )
        return None if session.tried else f"it answered no case; see {log}"

    def _count(self, deployment: Deployment, row: Row) -> None:
        """A case on which the server fails a second time may be that case's doing, and is then lost."""
        label = deployment.label
        if row.outcome != "error":
            self._failing[label] = 0
        elif row.family == AT_ONCE and row.faults != ["stall"]:
            return  # it says nothing of a server that is asked one request at a time
        elif row.faults in (["stall"], []):
            self._failing[label] += MOST_ERRORS
        elif (label, key_of(row)) not in self._erred:
            self._failing[label] += MOST_STALLS
            self._erred.add((label, key_of(row)))
        if self._failing[label] >= MOST_ERRORS * MOST_STALLS:
            depth = row.metadata.get("depth")
            where = f", at {depth:,} tokens of conversation (--context sets the deepest)" if depth else ""
            self.fault(deployment, f"its last cases all ended in an error{where}: {row.reason}")

    def verify(self, job: Job) -> str | None:
        """Raise OtherDeployment unless the deployment gave its stored answers. Return what went wrong."""
        deployment, old = job.deployment, self.folder.answered_by(job.deployment.label)
        self._describe(deployment)
        has_grown = bool(old and old.window and old.window != deployment.window)
        if old and (
            found := differences(old, deployment)
            or (["its window"] if has_grown and _was_filled(old, job) else [])
        ):
            try:
                with self._connected(deployment):  # a mistyped address or argument costs no answer
                    raise OtherDeployment([f"{each} changed" for each in found])
            except EndpointError as error:
                return str(error)
        job.window_has_grown = has_grown
        if (
            (has_grown or not (old and shows_its_build(old)))
            and stored_run(job.output)
            and (trouble := self.run(job))
        ):
            return trouble
        write_record(self.folder.identity_file(deployment.label), deployment)
        deployment.unchecked = False
        return None

    def _open(self, job: Job, cleanup: ExitStack) -> Session:
        is_split = job.at_once and job.deployment.may_split
        self.url_of(job.deployment, is_split)
        self.front.say(job.deployment.label, job.doing)
        settings = make_settings({**job.options, **self._options(job.deployment)})
        settings.output, settings.baseline, settings.limits = job.output, job.baseline, job.limits
        spec = read_spec(settings, with_lanes=True, hooks=self.hooks, own=job.own)
        if job.cases is not None:
            spec.in_draws, spec.only = True, {key[:2] for key in job.cases}
        plan = Plan(spec, self.hooks)
        baseline = stored_run(job.baseline) if job.baseline else None
        chosen = baseline.manifest.chosen_lanes if baseline and baseline.manifest else None
        session = Opening(
            settings,
            plan,
            Invocation(
                Path.cwd(),
                chosen_lanes=chosen,
                workers=self.front.workers,
                in_study=True,
                checks_answers=job.checks_answers,
                asks_all=job.asks_all,
                window_has_grown=job.window_has_grown,
                window_is_split=is_split,
            ),
            baseline=baseline,
            wants_tokenizer=plan.needs_tokenizer,
            servers=Servers(
                settings,
                cleanup,
                say=lambda _: None,
                started=self._loader.loaded.launched if self._loader.loaded else None,
            ),
            hooks=self.hooks,
            cleanup=cleanup,
            order=job.order,
        ).open()
        if session.no_tokenizer:
            raise InputError(session.no_tokenizer)
        manifest = session.manifest
        manifest.commands = list(dict.fromkeys(filter(None, [*manifest.commands, self.study.started_at])))
        session.writer.save(manifest)
        return session

    def fault(self, deployment: Deployment, cause: str, refused: bool = False) -> NoReturn:
        self.stop_server()
        cause = self._key.redact(cause) or "it did not answer"
        setattr(deployment, "refusal" if refused else "failure", cause)
        self.folder.save(self.study)
        raise DeploymentFault

    def stop_server(self) -> None:
        self._loader.close()

    def _options(self, deployment: Deployment) -> dict[str, Any]:
        """Return the options that tell a run which deployment it asks."""
        declared = [f"{key}={value}" for key, value in deployment.declared.items()]
        options: dict[str, Any] = {"label": deployment.label, "model": deployment.model, "declare": declared}
        options |= {"serve": deployment.command, "endpoint": deployment.url and [deployment.url]}
        if deployment.variant:
            variants = self.folder.run_folder(deployment.label) / "variant.json"
            write_record(variants, deployment.variant)
            options["variants"] = str(variants)
        return options

    def _option(self, name: str) -> str | None:
        return str(self.study.options.get(name) or "") or None

    @contextmanager
    def _connected(self, deployment: Deployment) -> Iterator[ServedModel]:
        with closing(client.Client(self.url_of(deployment), self._option("api_key_env"))) as connection:
            yield discover(connection, deployment.model, self._option("dialect"), self.hooks)

    def _probe(self, deployment: Deployment) -> None:
        """Keep the doctor's report on a deployment, and note the failures that bear on a decision."""
        label, timeout = deployment.label, self._option("timeout")
        # The run that follows meets the same fault, and explains it.
        with suppress(EndpointError, InputError), self._connected(deployment) as served:
            self.front.say(label, "probing")
            setup = served.dialect.setup(served.runtime_client(), served.wire_model)
            header = (
                gguf_files.read_header(deployment.files[0].path)
                if deployment.shape and deployment.files
                else None
            )
            setup.header |= header.entries if header else {}
            write_record(self.folder.setup_file(label), setup)
            target = Target.of(served, float(timeout) if timeout else None)
            report = new_report(target)
            try:
                for check, diagnosis in diagnose(target, ends_at=(DeadlinePassed, Unreachable)):
                    report.probes[check.name] = diagnosis
            except EndpointError as error:
                self.study.note(
                    f"{label} was not probed to the end: {excerpt(self._key.redact(str(error)), 200)}"
                )
                self.stop_server()  # it has stalled or crashed, so the cases get a fresh one
            write_record(self.folder.run_folder(label) / "doctor.json", report)
            drafts = deployment.declared.get("mtp_depth", "0") != "0" and not deployment.variant
            for name, found in report.probes.items():
                if found.answer == "no" and (name in _PROBES_AT_STAKE or (drafts and name == "speculation")):
                    self.study.note(
                        f"{label} fails the probe “{found.question}”. At stake: {found.corrupts}. "
                        f"If the server is the cause and not the model: {found.fix}."
                    )

    def url_of(self, deployment: Deployment, at_once: bool = False) -> str:
        before = self._loader.loaded
        try:
            url = self._loader.url_of(deployment, at_once)
        except NotLoaded as error:
            self.fault(deployment, str(error))
        if self._loader.loaded not in (None, before) and not at_once:
            self._measure(deployment)
            if self.study.fit and not deployment.memory_bytes:
                raise InputError(
                    f"--fit: the memory of {deployment.label} cannot be measured. "
                    "On a GPU, only llama-server and Ollama tell it"
                )
        return url

    def _measure(self, deployment: Deployment) -> None:
        held = self._loader.loaded.memory() if self._loader.loaded else None
        if held and held > (deployment.measured_bytes or 0):
            deployment.measured_bytes = held
            self.folder.save(self.study)

    def _describe(self, deployment: Deployment) -> None:
        """Download, find and hash the files that the deployment reads."""
        if deployment.hub and not deployment.files:
            self._download(deployment)
        if deployment.programs is None:
            deployment.programs = programs_of(deployment)
        unhashed = [file for file in (*deployment.files, *deployment.programs) if not file.sha256]
        others = [self.study.baseline, *self.study.candidates]
        if unhashed and (old := self.folder.answered_by(deployment.label)):
            others.append(old)
        known = [file for each in others for file in (*each.files, *(each.programs or ()))]
        for file in unhashed:
            if file.size > LARGE_FILE:
                self.front.say(deployment.label, f"hashing {file.path.name}")
            file.sha256 = hash_of(file, known)
        if unhashed:
            self.folder.save(self.study)
        for file, source in zip(deployment.files, deployment.hub, strict=False):
            if source.sha256 not in (None, file.sha256):
                raise InputError(
                    f"{file.path.resolve()}: does not have the hub's SHA-256 of {source}; delete it"
                )

    def _download(self, deployment: Deployment) -> None:
        for file in deployment.hub:
            if hub.bytes_to_download([file]):
                self.front.say(deployment.label, f"downloading {file.name}")
            hub.download(file, partial(self.front.advance, total=file.size))
        deployment.files = [WeightsFile.at(hub.path_of(file)) for file in deployment.hub]


def _was_filled(old: Deployment, job: Job) -> bool:
    """Whether a stored reply ran into the window that it had. Any other is the same in a larger one."""
    rows = run.rows if (run := stored_run(job.output)) else []
    lengths = ((row.telemetry.prompt_tokens or 0) + (row.telemetry.completion_tokens or 0) for row in rows)
    return any(length + 2 >= (old.window or 0) for length in lengths)
