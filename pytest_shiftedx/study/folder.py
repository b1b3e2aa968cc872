"""A study's folder: where its files lie, and its summary as a function of them."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from pluggy import HookRelay

from pytest_shiftedx.analysis.paired.draws import Order, key_of, with_draws
from pytest_shiftedx.analysis.summary import summarize
from pytest_shiftedx.records.files import explained, load, write_record, write_text
from pytest_shiftedx.records.manifest import LaneTraits, Limits, Manifest, PlannedCase
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.runs import Run, RunFiles, dated_folder, load_run
from pytest_shiftedx.records.setup import Setup
from pytest_shiftedx.records.study import DEPLOYMENT_FILE, STUDY_FILE, Deployment, Study
from pytest_shiftedx.records.summary import Summary
from pytest_shiftedx.records.workload import Workload
from pytest_shiftedx.run.finish import write_results
from pytest_shiftedx.run.manifest import joined
from pytest_shiftedx.run.regrade import with_one_grader

if TYPE_CHECKING:
    from pytest_shiftedx.study.next_step import CandidateTest

# What the folder holds beside the deployments' own folders.
OWN_FILES = (STUDY_FILE, "workload.json", "summary.json", "report.html", "earlier")


@dataclass(frozen=True)
class StudyFolder:
    path: Path

    @property
    def study_file(self) -> Path:
        return self.path / STUDY_FILE

    @property
    def workload_file(self) -> Path:
        return self.path / "workload.json"

    def run_folder(self, label: str) -> Path:
        return self.path / label

    def pilot_folder(self, label: str) -> Path:
        return self.path / label / "pilot"

    def identity_file(self, label: str) -> Path:
        return self.path / label / DEPLOYMENT_FILE

    def setup_file(self, label: str) -> Path:
        return self.path / label / "setup.json"

    def setup(self, label: str) -> Setup:
        return load(Setup, path) if (path := self.setup_file(label)).exists() else Setup()

    def answered_by(self, label: str) -> Deployment | None:
        """Return the deployment that gave the answers under a label."""
        return load(Deployment, path) if (path := self.identity_file(label)).exists() else None

    def set_aside(self, paths: Sequence[Path], name: str) -> Path:
        """Move these out of the study, for whoever wants to look at them."""
        place = dated_folder(self.path / "earlier", name)
        with explained(place, "written"):
            for path in filter(Path.exists, paths):
                path.rename(place / path.name)
        return place

    def study(self) -> Study | None:
        return load(Study, self.study_file) if self.study_file.is_file() else None

    def save(self, study: Study) -> None:
        write_record(self.study_file, study)

    def run(self, label: str) -> Run | None:
        return stored_run(self.run_folder(label))

    def pilot_rows(self, label: str) -> list[Row]:
        runs = map(stored_run, sorted(self.pilot_folder(label).glob("*/")))
        return [row for run in runs if run for row in run.rows]

    def has_answers(self, label: str) -> bool:
        places = [self.run_folder(label), *self.pilot_folder(label).glob("*/")]
        return any(map(_has_rows, places))

    def adopt(self, run: Run, label: str, workload: Workload) -> None:
        """Copy a stored run in as the baseline, which leaves the original alone."""
        assert run.manifest
        files = RunFiles(self.run_folder(label))
        for lane in {row.lane for row in run.rows}:
            rows = (row.model_copy(update={"label": label}) for row in run.rows if row.lane == lane)
            write_text(files.ledger(lane), "".join(f"{row.model_dump_json()}\n" for row in rows))
        with explained(files.path, "written"):
            if not run.files:
                write_record(files.workload, workload)
            elif run.files.workload.exists():
                shutil.copy(run.files.workload, files.workload)
            for part in filter(
                Path.is_dir, (run.files.path / "pilot", run.files.repeats.path) if run.files else ()
            ):
                shutil.copytree(part, files.path / part.name, dirs_exist_ok=True)
        own = {"label": label, "limits": Limits(), "baseline_run_id": None}
        write_record(files.manifest, run.manifest.model_copy(update=own))

    def runs(self, study: Study, hooks: HookRelay) -> dict[str, Run]:
        """Return the runs by their labels, with the baseline's first. Without that one, there are none."""
        labels = [each.label for each in (study.baseline, *study.candidates)]
        found = {label: _under_todays_limits(run, study) for label in labels if (run := self.run(label))}
        if labels[0] not in found:
            return {}
        if study.baseline.can_answer:
            found = {label: _with_added_cases(run, found[labels[0]]) for label, run in found.items()}
        return dict(zip(found, with_one_grader(list(found.values()), hooks), strict=True))

    def tests(self, study: Study, runs: Mapping[str, Run], hooks: HookRelay) -> list["CandidateTest"]:
        """Return each candidate's test, as the rows leave it."""
        from pytest_shiftedx.study import evidence, next_step  # they need numpy

        first = runs[study.baseline.label].manifest if runs else None
        orders = orders_of(study, runs, first.chosen_plan if first else [], (first and first.lanes) or {})
        tried = {
            (label, key_of(row)) for label, run in runs.items() for row in run.rows if row.outcome != "error"
        }
        return next_step.tests_of(study, evidence.State(runs, orders, tried=tried), hooks)

    def summary(self, study: Study, hooks: HookRelay) -> tuple[Summary, list[Run]]:
        from pytest_shiftedx.study import pick

        by_label = self.runs(study, hooks)
        runs = list(by_label.values())
        baseline = study.baseline.label if len(runs) > 1 else None
        summary = summarize(runs, hooks=hooks, baseline=baseline) if runs else Summary(arms=[])
        summary.limits.margin = study.margin
        summary.gates = []  # one cleared candidate is enough, so the decision takes their place
        tests, pilot = self.tests(study, by_label, hooks), self.pilot_rows(study.baseline.label)
        summary.decision = pick.decide(study, summary, tests, by_label, pilot, self.setup)
        return summary, runs

    def write_results(self, summary: Summary, runs: Sequence[Run], hooks: HookRelay) -> None:
        """Write the study's summary and page, and those of each run that has changed since its own."""
        write_results(
            summary, runs, hooks=hooks, json=self.path / "summary.json", html=self.path / "report.html"
        )
        for run in runs:
            assert run.files and run.manifest
            stored = load(Manifest, run.files.manifest)
            if stored.limits != run.manifest.limits:  # so that its own status agrees
                write_record(run.files.manifest, stored.model_copy(update={"limits": run.manifest.limits}))
            page, cited = run.files.report, run.manifest.baseline_run_id
            if not page.exists() or page.stat().st_mtime_ns <= run.files.manifest.stat().st_mtime_ns:
                own = [runs[0], run] if cited else [run]
                found = summarize(own, hooks=hooks, baseline=cited)
                write_results(found, own, hooks=hooks, json=run.files.summary, html=page)


def orders_of(
    study: Study, runs: Mapping[str, Run], planned: Sequence[PlannedCase], traits: Mapping[str, LaneTraits]
) -> dict[str, Order]:
    """Return the order of each candidate's cases: those that its run has planned, and then the others."""
    fresh = [case.model_copy(update={"draw": None, "selected": True}) for case in planned]
    wanted = {(case.lane, case.case_id) for case in planned}
    orders = {}
    for each in study.candidates:
        manifest = runs[each.label].manifest if each.label in runs else None
        plan = with_draws(joined(manifest.plan if manifest else [], fresh), traits, planned)
        orders[each.label] = Order.of([case for case in plan if (case.lane, case.case_id) in wanted], traits)
    return orders


def stored_run(path: Path) -> Run | None:
    """Return the run in a folder, or None if it has no row yet."""
    files = RunFiles(path)
    states = (each.stat() for each in (files.manifest, *files.ledgers(), *files.repeats.ledgers()))
    versions = ((each.st_ino, each.st_size, each.st_mtime_ns) for each in states)
    return _read(path, *versions) if _has_rows(path) else None


@lru_cache(maxsize=8)
def _read(path: Path, *_versions: object) -> Run:
    """Most runs of a study do not change from one step to the next."""
    return load_run(path)


def _has_rows(path: Path) -> bool:
    files = RunFiles(path)
    return files.manifest.is_file() and any(ledger.stat().st_size for ledger in files.ledgers())


def _under_todays_limits(run: Run, study: Study) -> Run:
    """A candidate that was added later takes its share of the 5% from the earlier ones too."""
    if not (run.manifest and run.manifest.limits.sequential):
        return run
    limits = run.manifest.limits.model_copy(update=study.open_limits)
    return replace(run, manifest=run.manifest.model_copy(update={"limits": limits}))


def _with_added_cases(run: Run, baseline: Run) -> Run:
    """Cases that were added since a candidate last ran are not yet answered. They are no mismatch."""
    own, whole = run.manifest, baseline.manifest
    if not (own and whole) or own.workload.sha256 == whole.workload.sha256:
        return run
    known = {(case.lane, case.case_id) for case in own.plan}
    added = [
        case.model_copy(update={"selected": True, "draw": None})
        for case in whole.plan
        if (case.lane, case.case_id) not in known
    ]
    traits = (whole.lanes or {}) | (own.lanes or {})
    plan = with_draws([*own.plan, *added], traits, whole.plan)
    grown = {"plan": plan, "workload": whole.workload, "lanes": traits}
    return replace(run, manifest=own.model_copy(update=grown)) if added else run
