"""Carries out the steps that the loop chooses, and keeps their results in the study's folder."""

import math
import re
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pluggy import HookRelay

from pytest_shiftedx.analysis.paired.draws import Key, with_draws
from pytest_shiftedx.analysis.paired.own_cases import REPEATS
from pytest_shiftedx.errors import InputError, OtherDeployment
from pytest_shiftedx.lanes.pool import is_pool, pool_levels
from pytest_shiftedx.records.case_sources import CaseFile
from pytest_shiftedx.records.conversation import DEEPEST, SHALLOWEST
from pytest_shiftedx.records.files import load, write_record
from pytest_shiftedx.records.logs.sample import SAMPLE_TURNS
from pytest_shiftedx.records.manifest import LaneTraits, Limits, PlannedCase
from pytest_shiftedx.records.runs import Run, RunFiles, load_run
from pytest_shiftedx.records.study import AGAINST_A_BASELINE, Deployment, Study
from pytest_shiftedx.records.workload import DEFAULT_REQUEST, Workload
from pytest_shiftedx.run.manifest import changed_cases, joined
from pytest_shiftedx.run.plan import Plan, read_spec
from pytest_shiftedx.run.settings import make_settings
from pytest_shiftedx.study import conversations, workloads
from pytest_shiftedx.study.conversations import Sample
from pytest_shiftedx.study.evidence import State, standing_rows
from pytest_shiftedx.study.folder import StudyFolder, orders_of, stored_run
from pytest_shiftedx.study.next_step import AddConversation, Ask, Draw, Repeat, Step, Verify, next_step
from pytest_shiftedx.study.pilot import FixWorkload, Pilot, PilotRound
from pytest_shiftedx.study.serving import DeploymentFault, DeploymentRunner, Front, Job
from pytest_shiftedx.text import excerpt, listed

_NOT_IN_A_PILOT = ("cases", "match", "column", "limit", "trials")
# How a case is asked again, unless the run samples by itself.
_SAMPLER = {"temperature": 0.7, "top_p": 0.95}


class Driver:
    """`pool` is the workload that the user named, before the pilot."""

    def __init__(
        self,
        study: Study,
        pool: Workload,
        own: CaseFile | None,
        folder: StudyFolder,
        front: Front,
        hooks: HookRelay,
    ) -> None:
        self.study, self.pool, self.folder, self.hooks = study, pool, folder, hooks
        self._own = own
        self._runner = DeploymentRunner(study, folder, front, hooks)
        self._options = {key: value for key, value in study.options.items() if key not in AGAINST_A_BASELINE}
        """What every run gets."""
        self._planned: list[PlannedCase] = []
        """The workload's cases so far, in the baseline's order."""
        self._traits: dict[str, LaneTraits] = {}
        self._replaced: set[str] = set()
        """The labels whose answers this command has set aside."""
        self._erred: str | None = None
        """The deployment that the last step got nowhere with."""

    def run(self) -> None:
        """Go on until a candidate is cleared, or none can be."""
        try:
            with suppress(DeploymentFault):
                self._begin()
            while step := self._next(self._state()):
                with suppress(DeploymentFault):  # the loop reads it from the deployment
                    try:
                        self._take(step)
                    except OtherDeployment as error:
                        self._start_anew(
                            getattr(step, "deployment", self.study.baseline), error.differences[0]
                        )
        finally:
            self._runner.stop_server()
            self.folder.save(self.study)

    def _next(self, state: State) -> Step | None:
        return next_step(self.study, state, self.hooks)

    def _take(self, step: Step) -> None:
        match step:
            case PilotRound():
                self._ask_pilot(step)
            case FixWorkload():
                self._end_pilot(step)
            case Draw():
                self._draw(step.draws)
            case AddConversation():
                self._add_conversation()
            case Ask():
                job = self._job(step.deployment, step.cases)
                rows = standing_rows(self.folder.run(step.deployment.label))
                job.doing = conversations.progress_of(step.cases, self._planned, rows, step.last) or job.doing
                job.at_once, job.asks_all = step.at_once, step.asks_all
                self._try(self._runner.run, job)
            case Repeat():
                self._try(self._runner.run, self._repeats(step))
            case Verify():
                job = self._job(step.deployment, [])
                job.doing, job.checks_answers = "checking that the stored answers are its own", True
                self._try(self._runner.verify, job)

    def _start_anew(self, deployment: Deployment, why: str) -> None:
        """Set aside the answers that another deployment gave. All the others' depend on the baseline's."""
        study, folder, label = self.study, self.folder, deployment.label
        if label in self._replaced:
            self._runner.fault(deployment, f"it keeps changing: {why}")
        self._replaced.add(label)
        if deployment is study.baseline and study.baseline_is_stored:
            deployment.url = deployment.command = None
            deployment.unchecked = False
            study.note(f"{label} cannot be asked more, since it is no longer served as it was: {why}.")
            return
        is_baseline = deployment is study.baseline
        everyone = [study.baseline, *study.candidates, *study.earlier] if is_baseline else [deployment]
        paths = [folder.run_folder(each.label) for each in reversed(everyone)]
        self._runner.stop_server()
        place = folder.set_aside([folder.workload_file, *paths] if is_baseline else paths, label)
        for each in everyone:
            each.unchecked = False
        # Another deployment is another candidate, and takes its own share of the 5%.
        former = deployment.model_copy(update={"label": place.name[-64:].lstrip("_.+-")})
        deployment.measured_bytes = None
        study.earlier = [] if is_baseline else [*study.earlier, former]
        study.note(f"{label} was asked anew, since {why}. Its earlier answers are in earlier/{place.name}.")
        folder.save(study)
        self._runner.tried.clear()
        if is_baseline:
            self._begin()

    def _begin(self) -> None:
        if self.folder.workload_file.exists():
            self._plan()
        elif not pool_levels(self.pool):
            self._fix_workload(self.pool)

    def _state(self) -> State:
        if not self.folder.workload_file.exists():
            return State(pilot=self._pilot())
        runs = self.folder.runs(self.study, self.hooks)
        return State(runs, orders_of(self.study, runs, self._planned, self._traits), tried=self._runner.tried)

    def _pilot(self) -> Pilot:
        rounds: list[Run] = []
        place = self.folder.pilot_folder(self.study.baseline.label)
        while (run := stored_run(place / str(len(rounds) + 1))) and not _pilot_fault(run):
            rounds.append(run)
        return Pilot(
            workloads.families_of(self.pool, self.hooks),
            [run.standing_rows() for run in rounds],
            max_tokens=(DEFAULT_REQUEST | self.pool.request)["max_tokens"],
            may_raise="max_tokens" not in make_settings(self._options).request,
        )

    def _ask_pilot(self, step: PilotRound) -> None:
        baseline = self.study.baseline
        place = self.folder.pilot_folder(baseline.label) / str(step.number)
        if not (stored_run(place) and place.with_suffix(".json").exists()):
            write_record(place.with_suffix(".json"), workloads.round_workload(self.pool, step))
        job = self._pilot_job(place, f"pilot, round {step.number}")
        # An error counts as a miss, so it first gets one more try.
        trouble = self._runner.run(job)
        if (
            trouble
            or _pilot_fault(run := stored_run(place))
            or (run and any(row.outcome == "error" for row in run.rows))
        ):
            trouble = self._runner.run(job)
        if fault := _pilot_fault(stored_run(place)):
            self._runner.fault(baseline, fault[0] if stored_run(place) else trouble or fault[0], fault[1])
        unasked = (row for row in load_run(place).standing_rows() if row.outcome in ("invalid", "skipped"))
        for cause in (excerpt(f"{row.lane}: {row.reason}", 400) for row in unasked):
            note = f"Some cases could not be asked, and are not covered. {cause}"
            # One cause is told once, though its counts of tokens differ from case to case.
            told = {re.sub(r"[\d,]", "", each) for each in self.study.notes}
            if re.sub(r"[\d,]", "", note) not in told:
                self.study.note(note)
        self.folder.save(self.study)

    def _pilot_job(self, place: Path, doing: str) -> Job:
        options = {key: value for key, value in self._options.items() if key not in _NOT_IN_A_PILOT}
        return Job(self.study.baseline, doing, options | {"config": str(place.with_suffix(".json"))}, place)

    def _add_conversation(self) -> None:
        study, workload = self.study, load(Workload, self.folder.workload_file)
        run = self.folder.run(study.baseline.label)
        assert run and run.manifest
        window, wanted = run.manifest.server.context_window, study.context
        sample = self._sample(workload) if (window or SHALLOWEST) >= SHALLOWEST else Sample([], True)
        if sample.scenarios:
            study.context = min(wanted or sample.default_context(window), window or DEEPEST)
        else:
            why = next((row.reason for row in sample.rows if row.reason), f"its window is {window} tokens")
            study.note(f"{study.baseline.label} could be asked no conversation: {excerpt(why, 300)}")
            study.context = 0
        self.folder.save(study)
        if study.context and study.context == wanted:  # otherwise the loop first looks at the new depths
            earlier = conversations.conversations_of(workload)
            added = sample.next_conversation(earlier, study.context, run.standing_rows(), study.mix)
            write_record(
                self.folder.workload_file, conversations.with_conversations(workload, [*earlier, added])
            )
            # The baseline may be asked none of its turns, but must plan all that a candidate does.
            plan = self._plan()
            grown = {"plan": joined(run.manifest.plan, self._planned), "workload": plan.workload_facts()}
            manifest = run.manifest.model_copy(update=grown | {"lanes": plan.traits()})
            write_record(RunFiles(self.folder.run_folder(study.baseline.label)).manifest, manifest)

    def _sample(self, workload: Workload) -> Sample:
        """Have the baseline answer a few turns. After an error, try again without parallel calls."""
        baseline = self.study.baseline
        for parallel in (True, False):
            place = self.folder.pilot_folder(baseline.label) / f"conversations-{2 - parallel}"
            short = conversations.sample_workload(workload, parallel)
            job = self._pilot_job(place, "timing a few conversations")
            job.cases, job.may_fail = conversations.sample_cases(short), True
            rows, trouble = standing_rows(stored_run(place)), None
            if len(rows) < len(job.cases) and not (parallel and any(row.outcome == "error" for row in rows)):
                write_record(place.with_suffix(".json"), short)
                trouble = self._runner.run(job)
                rows = standing_rows(stored_run(place))
            errors = [str(row.reason) for row in rows if row.outcome == "error"] or [*filter(None, [trouble])]
            if not errors:
                break
        sample = Sample(rows, parallel)
        if errors and not sample.scenarios:
            shutil.rmtree(place, ignore_errors=True)  # it holds only errors, and a later command tries again
            self._runner.fault(baseline, f"it failed on a short conversation: {errors[0]}")
        return sample

    def _end_pilot(self, step: FixWorkload) -> None:
        study = self.study
        study.mix = step.mix
        if all(part.left_out for part in step.mix):
            cause = "it passed no case of the pilot, so no loss could show"
            self._runner.fault(study.baseline, cause, refused=True)
        workload, study.undrawn = workloads.first_workload(self.pool, step)
        if step.max_tokens:
            workload.request = workload.request | {"max_tokens": step.max_tokens}
        if "limit" in study.options or not workloads.draws_only_from_pools(workload, self.hooks):
            workload, study.undrawn = workloads.grown(workload, study.undrawn, self.hooks)[0], 0
        self._fix_workload(workload)

    def _fix_workload(self, workload: Workload) -> None:
        self.folder.save(self.study)
        write_record(self.folder.workload_file, workloads.with_drift(workload))
        self._plan()

    def _draw(self, draws: int) -> None:
        study, workload = self.study, load(Workload, self.folder.workload_file)
        if self._own and not pool_levels(workload):
            before, self._own = self._own.undrawn, self._own.sampled(self._own.logged, more=SAMPLE_TURNS)
            self._plan()
            study.undrawn *= self._own.undrawn < before
            return
        lacking = draws - sum(case.draw is not None for case in self._planned)
        more = min(max(math.ceil(lacking / len(pool_levels(workload))), 1), study.undrawn)
        workload, gained = workloads.grown(workload, more, self.hooks)
        write_record(self.folder.workload_file, workload)
        self._plan()
        study.undrawn = study.undrawn - more if gained == more else 0
        self.folder.save(study)

    def _plan(self) -> Plan:
        """Plan the cases. Answers in the folder must not decide for cases that have changed since."""
        settings = make_settings(self._options | {"config": str(self.folder.workload_file)})
        spec = read_spec(settings, with_lanes=True, hooks=self.hooks, own=self._own)
        spec.in_draws = True
        plan, baseline = Plan(spec, self.hooks), self.study.baseline
        cases = [case.model_copy(update={"selected": True}) for case in plan.planned_cases()]
        manifest = (run := self.folder.run(baseline.label)) and run.manifest
        earlier = manifest.plan if manifest else []
        changed = changed_cases(manifest, plan) if manifest else []
        if manifest and not (baseline.can_answer or manifest.limit):
            # A pool may have grown just before its study ended.
            fixed = {
                case.case_id
                for case in cases
                if not (case.reserve or is_pool(spec.workload.lanes[case.lane]))
            }
            changed += sorted(fixed - {case.case_id for case in earlier})
        if changed:
            raise InputError(
                f"the cases have changed since {baseline.label} answered them: {listed(changed, 3)}. "
                "Name the baseline's model and a new --output"
            )
        self._traits = plan.traits()
        if self._own and self.study.workload == "none":
            self.study.undrawn = int(self._own.has_more_to_judge)
        like = workloads.in_rounds(cases, spec.workload) if self.study.undrawn else []
        whole = with_draws(joined(earlier, cases), self._traits, like)
        # A stored baseline may have planned more than this command does, as under a higher --limit.
        draws = {(case.lane, case.case_id): case.draw for case in whole}
        cases = [case for case in cases if case.lane in ((manifest and manifest.chosen_lanes) or [case.lane])]
        self._planned = [case.model_copy(update={"draw": draws[case.lane, case.case_id]}) for case in cases]
        return plan

    def _job(self, deployment: Deployment, cases: list[Key]) -> Job:
        study = self.study
        options: Mapping[str, Any] = self._options | {"config": str(self.folder.workload_file)}
        output = self.folder.run_folder(deployment.label)
        job = Job(deployment, f"{len(cases):,} cases", options, output, cases, self._planned, own=self._own)
        if deployment is not study.baseline:
            job.doing = f"against {study.baseline.label}"
            job.baseline = self.folder.run_folder(study.baseline.label)
            limits = {key: study.options[key] for key in AGAINST_A_BASELINE if key in study.options}
            job.limits = Limits(margin=study.margin, sequential=True, **limits | study.open_limits)
        return job

    def _repeats(self, step: Repeat) -> Job:
        job, run = self._job(step.deployment, step.cases), self.folder.run(step.deployment.label)
        assert run and run.manifest
        manifest, [variant] = run.manifest, run.manifest.variants.variants
        # Another seed, so that the first repeat is not the answer that flipped.
        fields = ({} if manifest.is_sampled(variant) else _SAMPLER) | {
            "seed": manifest.request.get("seed", 0) + 1
        }
        fixed = variant.request | manifest.server.adjusted.fixed_fields
        request = [
            *job.options.get("request", []),
            *(f"{key}={fields[key]}" for key in fields if key not in fixed),
        ]
        options = {**job.options, "request": request, "trials": str(REPEATS)}
        doing = f"repeating {len(step.cases):,} of your cases"
        return Job(
            step.deployment,
            doing,
            options,
            RunFiles(job.output).repeats.path,
            step.cases,
            self._planned,
            own=self._own,
        )

    def _try(self, run: Callable[[Job], str | None], job: Job) -> None:
        """A session that gets nowhere is tried once more, on a fresh server."""
        trouble = run(job)
        if trouble and self._erred == job.deployment.label:
            self._runner.fault(job.deployment, trouble)
        self._erred = job.deployment.label if trouble else None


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
