"""Stops a run with a baseline once the loop wants no more of its cases.

To the loop, such a run is a study whose baseline cannot answer, once for each variant.
"""

from dataclasses import replace

from pytest_shiftedx.analysis.paired.draws import Order
from pytest_shiftedx.analysis.paired.matchups import counterpart
from pytest_shiftedx.records.manifest import Limits, PlannedCase
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.runs import Run, repeats_of
from pytest_shiftedx.records.study import Deployment, Study
from pytest_shiftedx.run.session import Session
from pytest_shiftedx.study.evidence import State
from pytest_shiftedx.study.next_step import Ask, CandidateTest, next_step, tests_of

# A look takes time in proportion to the rows, so a long run looks less often. It may ask that many too many.
ROWS_FOR_EACH_CASE_UNSEEN = 1000


class Watch:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._study = Study(
            baseline=Deployment(label="baseline"),
            candidates=[Deployment(label="candidate")],
            margin=session.manifest.limits.margin,
            started_at=max(session.manifest.commands, default=None),
        )
        self._repeats = repeats_of(session.writer.files)
        self._order: tuple[list[PlannedCase], Order] | None = None

    def stop_reason(self) -> str | None:
        """Return why the run should stop now, if it should."""
        session, study = self._session, self._study
        count = len(session.writer.rows)
        if count % (1 + count // ROWS_FOR_EACH_CASE_UNSEEN) or _is_within_a_depth(session.writer.rows[-2:]):
            return None
        for variant, state in self._states().items():
            step = next_step(study, state, session.hooks)
            if isinstance(step, Ask) and self._is_worth_going_on(step, variant):
                return None
        return f"stopping: the candidate is {' and '.join(sorted({each.status for each in self.tests()}))}"

    def draws_if_over(self) -> int | None:
        """Return how many draws the sequential test took, if it is over and no check wants more."""
        tests = self.tests()
        is_over = all(each.test.is_over and not each.next_step() for each in tests)
        return max(each.test.drawn for each in tests) if is_over else None

    def tests(self) -> list[CandidateTest]:
        return [tests_of(self._study, state, self._session.hooks)[0] for state in self._states().values()]

    def _is_worth_going_on(self, step: Ask, variant: str) -> bool:
        """Whether the run has cases left that the step wants. One that erred is left for a resumed run.

        A study's block ends once most of its rest is unwanted, since the next block then asks only those.
        """
        session = self._session
        trials: dict[tuple[str, str], set[int]] = {}
        for row in (*session.settled_rows(), *session.tried):
            if row.variant == variant:
                trials.setdefault(row.key[:2], set()).add(row.trial)
        done = {key for key, found in trials.items() if len(found) >= session.manifest.trials}
        wanted, block = {key[:2] for key in step.cases} - done, session.plan.spec.only
        return bool(wanted) if block is None else 2 * len(wanted & block) > len(block - done)

    def _states(self) -> dict[str, State]:
        session = self._session
        manifest, baseline = session.manifest, session.baseline
        assert baseline
        if not (self._order and self._order[0] is manifest.plan):
            self._order = manifest.plan, Order.of(manifest.plan, manifest.lanes or {})
        known = list(dict.fromkeys(row.variant for row in baseline.rows))
        parent = baseline.manifest.variants.parent if baseline.manifest else None
        own = Run(session.writer.rows, manifest, repeats=self._repeats)
        return {
            name: State(
                runs={
                    "baseline": _of_variant(baseline, counterpart(name, known, parent), Limits()),
                    "candidate": _of_variant(own, name, manifest.limits_of_a_variant),
                },
                orders={"candidate": self._order[1]},
            )
            for name in (variant.name for variant in manifest.variants.variants)
        }


def _is_within_a_depth(rows: list[Row]) -> bool:
    """Whether the last of these is a turn that passed after another on its prefill, which decides little."""
    prefills = {(row.group, row.metadata.get("depth")) for row in rows}
    return len(rows) == 2 and bool(rows[-1].passed) and len(prefills) == 1 and None not in prefills.pop()


def _of_variant(run: Run, name: str, limits: Limits) -> Run:
    """Return the run as if it had only this variant."""
    manifest = run.manifest
    if manifest and len(manifest.variants.variants) > 1:
        only = [variant for variant in manifest.variants.variants if variant.name == name]
        variants = manifest.variants.model_copy(update={"variants": only, "parent": None, "lane_parents": {}})
        manifest = manifest.model_copy(update={"variants": variants, "limits": limits})
    return replace(run, rows=[row for row in run.rows if row.variant == name], manifest=manifest)
