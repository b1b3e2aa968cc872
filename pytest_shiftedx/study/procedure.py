"""The order of a study: a pilot on the baseline, then each candidate in turn, in growing blocks of cases.

Every step is an ordinary resumable run, and what to do next is read from the folder. So a study that was
killed goes on where it was.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from pluggy import HookRelay

from pytest_shiftedx.analysis.paired.draws import in_draws, with_draws
from pytest_shiftedx.analysis.paired.sequential import next_block
from pytest_shiftedx.errors import ExitStatus, InputError
from pytest_shiftedx.lanes.pool import pool_levels
from pytest_shiftedx.records.decision import CandidateResult
from pytest_shiftedx.records.files import write_record
from pytest_shiftedx.records.manifest import LaneTraits, PlannedCase
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.runs import Run, load_run
from pytest_shiftedx.records.study import AGAINST_A_BASELINE, Deployment, Study
from pytest_shiftedx.records.summary import Comparison
from pytest_shiftedx.records.workload import Workload
from pytest_shiftedx.run.manifest import changed_cases, joined
from pytest_shiftedx.run.plan import Plan, read_spec
from pytest_shiftedx.run.settings import make_settings
from pytest_shiftedx.study.decision import can_go_on
from pytest_shiftedx.study.folder import StudyFolder, stored_run
from pytest_shiftedx.study.serving import DeploymentFault, DeploymentRunner, Front
from pytest_shiftedx.study.workloads import Pilot, with_checks
from pytest_shiftedx.text import excerpt, listed

# The draws that each candidate is timed on, when the fastest is wanted first.
TIMING_DRAWS = 6
_NOT_IN_A_PILOT = ("cases", "match", "column", "limit", "trials")


class Procedure:
    def __init__(self, study: Study, folder: StudyFolder, front: Front, hooks: HookRelay) -> None:
        self.study, self.folder, self.hooks = study, folder, hooks
        self._runner = DeploymentRunner(study, folder, front, hooks)
        own = {key: value for key, value in study.options.items() if key not in AGAINST_A_BASELINE}
        self._options: dict[str, Any] = own | {"min_accuracy": "0"}
        """What every run gets."""
        self._planned: list[PlannedCase] = []
        """The cases that a run would plan now."""
        self._traits: dict[str, LaneTraits] = {}

    def run(self, pool: Workload) -> None:
        """Go on until a candidate is cleared, or none can be. `pool` is the config, before the pilot."""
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
        finally:
            self._runner.stop_server()

    def _make_workload(self, pool: Workload) -> None:
        study, baseline = self.study, self.study.baseline
        if baseline.can_answer and pool_levels(pool):
            own_budget = any(each.startswith("max_tokens") for each in _listed(study.options.get("request")))
            pilot = Pilot(pool, self.hooks, may_cap=not own_budget)
            study.mix = pilot.run(self._pilot_round)
            if all(part.left_out for part in study.mix):
                self._runner.fault(
                    baseline, "it passed no case of the pilot, so no loss could show", refused=True
                )
            # The pilot says nothing of how long the answers to the user's own cases are.
            pool = pilot.workload(study.mix, capped=not (own_budget or "cases" in study.options))
        if baseline.can_answer:
            window = self._runner.context_window(baseline) if study.caches_differ else None
            pool = with_checks(pool, window, study.caches_differ)
        self.folder.save(study)
        write_record(self.folder.workload_file, pool)

    def _pilot_round(self, number: int, workload: Workload) -> list[Row]:
        baseline = self.study.baseline
        place = self.folder.pilot_folder(baseline.label) / str(number)
        if _pilot_fault(stored_run(place)):
            write_record(config := place.with_suffix(".json"), workload)
            options = {key: value for key, value in self._options.items() if key not in _NOT_IN_A_PILOT}
            options |= {"config": str(config), "output": str(place)}
            # An error counts as a miss, so it first gets one more try, on a fresh server.
            for is_retry in (False, True):
                if is_retry:
                    self._runner.stop_server()
                self._runner.run(baseline, f"pilot, round {number}", options)
                if not ((run := stored_run(place)) and _errors(run.standing_rows())):
                    break
        if fault := _pilot_fault(stored_run(place)):
            self._runner.fault(baseline, *fault)
        rows = load_run(place).standing_rows()
        for cause in {f"{row.lane}: {row.reason}" for row in rows if row.outcome in ("invalid", "skipped")}:
            self.study.note(f"Some cases could not be asked, and are not covered. {excerpt(cause, 400)}")
        return rows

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

    def _settle(self, candidate: Deployment) -> bool:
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

    def _state(self, candidate: Deployment) -> tuple[CandidateResult, Comparison | None, bool]:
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

    def _ask_baseline(self, candidate: Deployment, draws: int, beyond: int) -> None:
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
        settings = make_settings(self._options | {"config": str(self.folder.workload_file), "draws": "0"})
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

    def _ask_candidate(self, candidate: Deployment, draws: int | None = None) -> None:
        study = self.study
        options = {key: value for key, value in study.options.items() if key in AGAINST_A_BASELINE} | {
            "baseline": str(self.folder.run_folder(study.baseline.label)),
            "sequential": True,
            "margin": str(study.margin),
            "candidates": str(study.shares),
        }
        self._ask(
            candidate, f"against {study.baseline.label}", options | ({"draws": str(draws)} if draws else {})
        )

    def _ask(self, deployment: Deployment, doing: str, more: Mapping[str, Any]) -> None:
        """Run one block. Cases that end in an error get one more try, on a fresh server."""
        options = self._options | dict(more)
        options |= {
            "config": str(self.folder.workload_file),
            "output": str(self.folder.run_folder(deployment.label)),
        }
        for _ in range(2):
            result = self._runner.run(deployment, doing, options)
            run = self.folder.run(deployment.label)
            errors = _errors(run.standing_rows() if run else [])
            if not errors and run and result.status != ExitStatus.INCOMPLETE:
                return
            if (
                errors
                and deployment is not self.study.baseline
                and self._state(deployment)[0].status == "rejected"
            ):
                return
            self._runner.stop_server()
        cause = (
            f"{len(errors)} of its cases ended in an error: {errors[0].reason}" if errors else result.message
        )
        self._runner.fault(deployment, cause)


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


def _ids(cases: Iterable[PlannedCase]) -> set[tuple[str, str]]:
    return {(case.lane, case.case_id) for case in cases}


def _errors(rows: list[Row]) -> list[Row]:
    return [row for row in rows if row.outcome == "error"]


def _listed(value: object) -> list[str]:
    return value if isinstance(value, list) else []
