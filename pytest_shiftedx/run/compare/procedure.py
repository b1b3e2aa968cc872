"""The procedure: a pilot on the baseline, then each candidate in turn, in growing blocks of cases.

Users have memory for one model, so only one started server runs at a time. Every step is an ordinary
resumable run, and what to do next is read from the folder. So a study that was killed goes on where it was.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, Protocol

from pluggy import HookRelay

from pytest_shiftedx.analysis.decision import can_go_on
from pytest_shiftedx.analysis.draws import in_draws, with_draws
from pytest_shiftedx.analysis.sequential import next_block
from pytest_shiftedx.endpoint.client import Client, Key
from pytest_shiftedx.endpoint.discovery import Deployment, discover
from pytest_shiftedx.errors import EndpointError, ExitStatus, InputError
from pytest_shiftedx.lanes.pool import pool_levels
from pytest_shiftedx.records.decision import CandidateResult
from pytest_shiftedx.records.files import explained, read_bytes, write_record, write_text
from pytest_shiftedx.records.manifest import LaneTraits, PlannedCase
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.runs import Run, load_run
from pytest_shiftedx.records.study import Contender, Study
from pytest_shiftedx.records.summary import Comparison
from pytest_shiftedx.records.workload import Workload
from pytest_shiftedx.run.compare.folder import StudyFolder, stored_run
from pytest_shiftedx.run.compare.workloads import Pilot, with_checks
from pytest_shiftedx.run.doctor import failed_before_compare
from pytest_shiftedx.run.manifest import changed_cases, joined
from pytest_shiftedx.run.plan import Plan, read_spec
from pytest_shiftedx.run.servers import start_server
from pytest_shiftedx.run.settings import make_settings
from pytest_shiftedx.text import excerpt, listed

# The draws that each candidate is timed on, when the fastest is wanted first.
TIMING_DRAWS = 6
_AGAINST_A_BASELINE = ("min_speedup", "max_drift", "min_accuracy")
_NOT_IN_A_PILOT = ("cases", "match", "column", "limit", "trials")


@dataclass(frozen=True)
class SessionResult:
    status: int
    message: str
    """Why it did not run, or what was wrong with the run as a whole."""


class Front(Protocol):
    """What the command gives the procedure."""

    def run(self, options: Mapping[str, Any], log: Path) -> SessionResult:
        """Run the plugin with these options, keyed like `min_accuracy`."""

    def say(self, label: str, doing: str) -> None:
        """Show what is being done now."""


class DeploymentFault(Exception):
    """A deployment would not start or answer. Its record has the cause."""


class Procedure:
    def __init__(self, study: Study, folder: StudyFolder, front: Front, hooks: HookRelay) -> None:
        self.study, self.folder, self.front, self.hooks = study, folder, front, hooks
        self._planned: list[PlannedCase] = []
        """The cases that a run would plan now."""
        self._traits: dict[str, LaneTraits] = {}
        self._key = Key(self._option("api_key_env"))
        self._server = ExitStack()
        self._serving: tuple[str, str] | None = None
        """The command and the URL of the server that is running."""

    def run(self, pool: Workload) -> None:
        """Go on until a candidate is cleared, or none can be. `pool` is the config, before the pilot."""
        with self._server:
            try:
                if not self.folder.workload_file.exists():
                    self._make_workload(pool)
                self._plan()
                self._mend_baseline()
                if self.study.prefer == "speed":
                    self._order_by_speed()
                for candidate in self.study.candidates:
                    if self._settle(candidate) and not self.study.try_all:
                        return
            except DeploymentFault:
                return  # the baseline's, since a candidate's ends only its own turn

    def _make_workload(self, pool: Workload) -> None:
        study, baseline = self.study, self.study.baseline
        if baseline.can_answer and pool_levels(pool):
            own_budget = any(each.startswith("max_tokens") for each in _listed(study.options.get("request")))
            pilot = Pilot(pool, self.hooks, may_cap=not own_budget)
            study.mix = pilot.run(self._pilot_round)
            if all(part.left_out for part in study.mix):
                self._fault(baseline, "it passed no case of the pilot, so no loss could show", refused=True)
            # The pilot says nothing of how long the answers to the user's own cases are.
            pool = pilot.workload(study.mix, capped=not (own_budget or "cases" in study.options))
        if baseline.can_answer:
            window = self._window(baseline) if study.caches_differ else None
            pool = with_checks(pool, window, study.caches_differ)
        self.folder.save(study)
        write_record(self.folder.workload_file, pool)

    def _pilot_round(self, number: int, workload: Workload) -> list[Row]:
        baseline = self.study.baseline
        place = self.folder.pilot_folder(baseline.label) / str(number)
        if _pilot_fault(stored_run(place)):
            write_record(config := place.with_suffix(".json"), workload)
            options = {
                key: value for key, value in self._options(baseline).items() if key not in _NOT_IN_A_PILOT
            }
            options |= {"config": str(config), "output": str(place)}
            # An error counts as a miss, so it first gets one more try, on a fresh server.
            for is_retry in (False, True):
                if is_retry:
                    self._stop_server()
                self._session(baseline, f"pilot, round {number}", options)
                if not ((run := stored_run(place)) and _errors(run.standing_rows())):
                    break
        if fault := _pilot_fault(stored_run(place)):
            self._fault(baseline, *fault)
        rows = load_run(place).standing_rows()
        for cause in {f"{row.lane}: {row.reason}" for row in rows if row.outcome in ("invalid", "skipped")}:
            self._note(f"Some cases could not be asked, and are not covered. {excerpt(cause, 400)}")
        return rows

    def _window(self, contender: Contender) -> int | None:
        if declared := contender.declared.get("context_window"):
            return int(declared)
        try:
            with self._connected(contender) as deployment:
                return deployment.facts.context_window
        except EndpointError as error:
            self._fault(contender, str(error))

    @contextmanager
    def _connected(self, contender: Contender) -> Iterator[Deployment]:
        key, dialect = (self._option(name) for name in ("api_key_env", "dialect"))
        with closing(Client(self._url(contender), key)) as client:
            yield discover(client, contender.model, dialect, self.hooks)

    def _option(self, name: str) -> str | None:
        return str(self.study.options.get(name) or "") or None

    def _probe(self, contender: Contender) -> None:
        """Put the doctor's probes to a deployment before its first case, and note those that it fails."""
        label = contender.label
        self.front.say(label, "probing")
        timeout = self._option("timeout")
        # The run that follows meets the same fault, and explains it.
        with suppress(EndpointError, InputError), self._connected(contender) as deployment:
            for check in failed_before_compare(deployment, float(timeout) if timeout else None):
                self._note(
                    f"{label} fails the probe “{check.question}”. At stake: {check.corrupts}. "
                    f"If the server is the cause and not the model: {check.fix}."
                )

    def _note(self, text: str) -> None:
        if text not in self.study.notes:
            self.study.notes.append(text)

    def _mend_baseline(self) -> None:
        """An invalid row puts the baseline at fault, and the user may have mended its server since."""
        run = self.folder.run(self.study.baseline.label)
        if run and any(row.outcome == "invalid" for row in run.standing_rows()):
            self._ask_baseline(self.study.candidates[0], 1, beyond=0)

    def _order_by_speed(self) -> None:
        speeds = {}
        for candidate in self.study.candidates:
            if self._state(candidate)[0].status == "untested":
                self._ask_baseline(candidate, TIMING_DRAWS, beyond=TIMING_DRAWS)
                with suppress(DeploymentFault):
                    self._ask_candidate(candidate, TIMING_DRAWS)
            run = self.folder.run(candidate.label)
            first = [row.telemetry for row in (run.rows if run else []) if row.passed is not None][
                :TIMING_DRAWS
            ]
            timed = sorted(filter(None, (each.decode_tok_s or each.server_decode_tok_s for each in first)))
            speeds[candidate.label] = timed[len(timed) // 2] if timed else 0
        self.study.candidates.sort(key=lambda each: -speeds[each.label])
        self.folder.save(self.study)

    def _settle(self, candidate: Contender) -> bool:
        """Ask block after block until nothing more can change. Return whether the candidate is cleared."""
        before = None
        while True:
            result, comparison, goes_on = self._state(candidate)
            test = comparison and comparison.sequential
            now = result.cases, test and test.drawn
            has_grown = result.status in ("undecided", "cleared") and not self._is_current(
                self.folder.run(candidate.label)
            )
            if not (goes_on or has_grown) or now == before:
                return result.status == "cleared"
            before, drawn = now, test.drawn if test else 0
            wanted = drawn + next_block(drawn, test.pairs_left if test else None)
            self._ask_baseline(
                candidate, wanted if not test or test.status == "undecided" else drawn, beyond=drawn
            )
            try:
                self._ask_candidate(candidate)
            except DeploymentFault:
                return False

    def _state(self, candidate: Contender) -> tuple[CandidateResult, Comparison | None, bool]:
        study = self.study
        others = [each for each in (*study.candidates, *study.earlier) if each is not candidate]
        summary, runs = self.folder.summary(
            study.model_copy(update={"candidates": [candidate], "earlier": others}), self.hooks
        )
        assert summary.decision
        if summary.decision.baseline_fault and not study.baseline.failure:
            raise DeploymentFault
        [result], comparison = summary.decision.candidates, next(iter(summary.comparisons), None)
        return (
            result,
            comparison,
            can_go_on(result, comparison, study.baseline, {run.rows[0].label: run for run in runs}),
        )

    def _ask_baseline(self, candidate: Contender, draws: int, beyond: int) -> None:
        """Have the baseline answer its checks and the candidate's first draws, unless it is past `beyond`."""
        baseline = self.study.baseline
        if not baseline.can_answer:
            return
        run, order = self.folder.run(baseline.label), self._order(self.folder.run(candidate.label))
        rows, trials = (run.standing_rows(), run.manifest.trials) if run and run.manifest else ([], 1)
        answers = Counter(row.key[:2] for row in rows if row.outcome not in ("error", "invalid"))
        # A case that has an error or lacks a trial is mended, however far into the order it lies.
        unfinished = {row.key[:2] for row in rows if answers[row.key[:2]] < trials}
        plan = with_draws(self._planned, self._traits)
        checks = _ids(case for case in plan if case.draw is None or case.critical)
        needed = checks.union(*order[: min(beyond + 1, draws)])
        if self._is_current(run) and not unfinished and needed <= answers.keys():
            return
        # The two orders differ if cases were added after only one of the runs had begun.
        wanted = (unfinished - checks).union(*order[:draws])
        count = max(place for place, group in enumerate(self._order(run), 1) if group & wanted)
        self._ask(baseline, f"the baseline's first {count:,} cases", {"draws": str(count)})

    def _order(self, run: Run | None) -> list[set[tuple[str, str]]]:
        """Return the lanes and ids in each draw, in the order in which the run asks them."""
        plan = joined(run.manifest.plan if run and run.manifest else [], self._planned)
        return [_ids(group) for group in in_draws(with_draws(plan, self._traits))]

    def _plan(self) -> None:
        """Plan the cases. Answers in the folder must not decide for cases that have changed since."""
        given = {key: value for key, value in self.study.options.items() if key not in _AGAINST_A_BASELINE}
        settings = make_settings(given | {"config": str(self.folder.workload_file), "draws": "0"})
        plan = Plan(read_spec(settings, with_lanes=True, hooks=self.hooks), self.hooks)
        self._planned, self._traits = plan.planned_cases(), plan.traits()
        baseline = self.study.baseline
        if not ((run := self.folder.run(baseline.label)) and run.manifest):
            return
        changed = changed_cases(run.manifest, plan)
        if not (baseline.can_answer or run.manifest.limit):
            changed += sorted(case_id for _, case_id in _ids(self._planned) - _ids(run.manifest.plan))
        if changed:
            raise InputError(
                f"the cases have changed since {baseline.label} answered them: {listed(changed, 3)}. "
                "Name the baseline's model and a new --output"
            )

    def _is_current(self, run: Run | None) -> bool:
        """Whether a run has planned the cases that the user has added since, if any."""
        return _ids(self._planned) <= _ids(run.manifest.plan if run and run.manifest else [])

    def _ask_candidate(self, candidate: Contender, draws: int | None = None) -> None:
        study = self.study
        options = {key: value for key, value in study.options.items() if key in _AGAINST_A_BASELINE} | {
            "baseline": str(self.folder.run_folder(study.baseline.label)),
            "sequential": True,
            "margin": str(study.margin),
            "candidates": str(study.shares),
        }
        self._ask(
            candidate, f"against {study.baseline.label}", options | ({"draws": str(draws)} if draws else {})
        )

    def _ask(self, contender: Contender, doing: str, more: Mapping[str, Any]) -> None:
        """Run one block. Cases that end in an error get one more try, on a fresh server."""
        options = self._options(contender) | dict(more)
        options |= {
            "config": str(self.folder.workload_file),
            "output": str(self.folder.run_folder(contender.label)),
        }
        for _ in range(2):
            result = self._session(contender, doing, options)
            run = self.folder.run(contender.label)
            errors = _errors(run.standing_rows() if run else [])
            if not errors and run and result.status != ExitStatus.INCOMPLETE:
                return
            if (
                errors
                and contender is not self.study.baseline
                and self._state(contender)[0].status == "rejected"
            ):
                return
            self._stop_server()
        cause = (
            f"{len(errors)} of its cases ended in an error: {errors[0].reason}" if errors else result.message
        )
        self._fault(contender, cause)

    def _options(self, contender: Contender) -> dict[str, Any]:
        options: dict[str, Any] = {
            key: value for key, value in self.study.options.items() if key not in _AGAINST_A_BASELINE
        }
        if contender.variant:
            write_record(
                variants := self.folder.run_folder(contender.label) / "variant.json", contender.variant
            )
            options["variants"] = str(variants)
        declared = [f"{key}={value}" for key, value in contender.declared.items()]
        return options | {
            "label": contender.label,
            "model": contender.model,
            "declare": declared,
            "min_accuracy": "0",
        }

    def _session(self, contender: Contender, doing: str, options: Mapping[str, Any]) -> SessionResult:
        url = self._url(contender)
        if not self.folder.has_answers(contender.label):
            self._probe(contender)
        self.front.say(contender.label, doing)
        server = {"serve": contender.command, "started": url} if contender.command else {"endpoint": [url]}
        result = self.front.run({**options, **server}, self.folder.run_folder(contender.label) / "pytest.log")
        if result.status == ExitStatus.USAGE and contender is self.study.baseline:
            raise InputError(f"{contender.label}: {result.message}")
        has_rows = stored_run(Path(options["output"])) is not None
        if result.status == ExitStatus.VIOLATION and not has_rows:
            self._fault(contender, result.message, refused=True)
        if result.status not in (ExitStatus.OK, ExitStatus.FAILED, ExitStatus.VIOLATION) and (
            result.status != ExitStatus.INCOMPLETE or not has_rows
        ):
            self._fault(contender, result.message)
        contender.failure = None
        self.folder.save(self.study)
        return result

    def _url(self, contender: Contender) -> str:
        """Return where the deployment answers. Any other server that we started is stopped first."""
        if self._serving and self._serving[0] == contender.command:
            return self._serving[1]
        self._stop_server()
        if contender.command is None:
            return str(contender.url)
        self._hash_files(contender)
        self.front.say(contender.label, "loading")
        log = self.folder.run_folder(contender.label) / "server.log"
        with explained(log, "written"):
            log.parent.mkdir(parents=True, exist_ok=True)
        self._server.callback(self._redact, log)
        try:
            server = self._server.enter_context(start_server(contender.command, log))
        except EndpointError as error:
            self._fault(contender, str(error))
        self._serving = contender.command, server.url
        return server.url

    def _redact(self, log: Path) -> None:
        """A server may print the key that it was started with."""
        if self._key.headers and log.exists():
            write_text(log, self._key.redact(read_bytes(log).decode(errors="replace")))

    def _stop_server(self) -> None:
        self._serving = None
        self._server.close()

    def _hash_files(self, contender: Contender) -> None:
        known = [file for each in (self.study.baseline, *self.study.candidates) for file in each.files]
        for file in contender.files:
            if file.sha256 is None:
                self.front.say(contender.label, f"hashing {file.path.name}")
                hashes = (each.sha256 for each in known if each.path == file.path)
                file.sha256 = next(filter(None, hashes), None) or file_hash(file.path)
                self.folder.save(self.study)

    def _fault(self, contender: Contender, cause: str, refused: bool = False) -> NoReturn:
        self._stop_server()
        setattr(
            contender, "refusal" if refused else "failure", self._key.redact(cause) or "it did not answer"
        )
        self.folder.save(self.study)
        raise DeploymentFault


def _pilot_fault(run: Run | None) -> tuple[str, bool] | None:
    """Return why a round of the pilot cannot be used, if so, and whether the protocol refuses it."""
    rows = run.standing_rows() if run else []
    for row in rows:
        # A model with no template for tools is still worth comparing on the rest.
        if row.outcome == "invalid" and row.violation != "tools-dropped":
            return f"{row.violation}: {row.reason}", True
    is_whole = run and run.manifest and len(rows) == len(run.manifest.plan)
    if is_whole and any(row.passed is not None for row in rows):
        return None
    return next((row.reason for row in reversed(rows) if row.reason), "it did not finish the pilot"), False


def file_hash(path: Path) -> str:
    with explained(path, "read"), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _ids(cases: Iterable[PlannedCase]) -> set[tuple[str, str]]:
    return {(case.lane, case.case_id) for case in cases}


def _errors(rows: list[Row]) -> list[Row]:
    return [row for row in rows if row.outcome == "error"]


def _listed(value: object) -> list[str]:
    return value if isinstance(value, list) else []
