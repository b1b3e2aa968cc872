"""Finds the cases that a candidate lost, and the ways in which each might be made to go wrong again."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

from pluggy import HookRelay

from pytest_shiftedx.endpoint.messages import Prompt, Reply
from pytest_shiftedx.errors import InputError
from pytest_shiftedx.grading.actions import action_of, does_the_same
from pytest_shiftedx.grading.reply_faults import faults_of, scored
from pytest_shiftedx.lanes.case import Case
from pytest_shiftedx.lanes.conversation.conditions import AtOnce, Placed
from pytest_shiftedx.lanes.stored import stored_cases
from pytest_shiftedx.records.conversation import FORCED, REQUESTS_AT_ONCE
from pytest_shiftedx.records.row import FAULTS, SERVER_FAULTS, Row
from pytest_shiftedx.records.traffic import REPLAYED
from pytest_shiftedx.sandbox import Sandbox
from pytest_shiftedx.study.evidence import CandidateEvidence
from pytest_shiftedx.study.shrinking import Scenario

# A fault of the cache may need the request before the last too.
MOST_BEFORE = 2
MOST_CASES = 12


@dataclass(frozen=True)
class LostCase:
    case: Case
    baseline: Row
    candidate: Row
    earlier: Sequence[Prompt]
    """What the candidate was asked just before."""
    sandbox: Sandbox

    def miss(self, reply: Reply, prompt: Prompt, place: int) -> str | None:
        """Return what is wrong with a reply to the case, or to a shorter form of it.

        `place` tells the requests that go at once apart. Those of other cases are read for faults alone.
        """
        faults = faults_of(reply, prompt)
        broken = f"the reply {FAULTS[faults[0]]}" if faults else None
        if place >= len(prompts := self.case.prompts()):
            return broken
        if action := self.baseline.metadata.get(REPLAYED):
            is_same = does_the_same(action, action_of(reply, prompts[0]))
            return broken or (None if is_same else "it does what the baseline does not")
        if isinstance(self.case, AtOnce):
            grade = self.case.grade(Placed(**dict(reply), place=place))
        elif (found := self.case.regrade(reply, self.baseline, self.sandbox)) is None:
            raise InputError(f"{self.case.id}: its grader needs more than one reply")
        else:
            grade = found
        return None if (grade := scored(grade, faults)) else grade.reason or grade.outcome

    @property
    def was_unanswered(self) -> bool:
        """Whether an error is the fault itself. Otherwise it only shows that a request was cut badly."""
        row = self.candidate
        return row.outcome in ("error", "skipped") or bool(SERVER_FAULTS.intersection(row.faults or ()))

    def scenarios(self, stream: bool, can_bypass: bool) -> Iterator[tuple[Scenario, Scenario | None]]:
        """Yield the ways of asking, the simplest first. One may come with a control, which must go right.

        Where a server's cache cannot be bypassed, a lone request may be warm from the tries before it.
        """
        prompt, *others = self.case.prompts()
        cold = Scenario(replace(prompt, shares_prefix=False), stream=stream)
        warm = Scenario(prompt, list(self.earlier[-MOST_BEFORE:]) or [prompt], is_fresh=True, stream=stream)
        is_warm = prompt.shares_prefix and not others
        if is_warm and not can_bypass:
            yield warm, replace(cold, is_fresh=True)
        yield cold, None
        if is_warm and can_bypass:
            yield warm, None
        if others or self.candidate.telemetry.contended:
            yield (
                Scenario(
                    prompt, beside=dict(enumerate(others or self.earlier or [prompt], 1)), stream=stream
                ),
                None,
            )


def lost_cases(evidence: CandidateEvidence, case_id: str | None, hooks: HookRelay) -> list[LostCase]:
    """Return those that the baseline got right and the candidate did not, the most telling first."""
    run, rows = evidence.run, [rows[0] for rows in evidence.answers.rows.values()]
    assert run
    before = {
        key[:2]: found[0]
        for key, found in evidence.baseline.rows.items()
        if found[0].passed and not found[0].faults
    }
    missed = {row.key[:2]: row for found in evidence.answers.rows.values() for row in found if not row.passed}
    lost = [
        row
        for key, row in missed.items()
        if key in before and row.family != FORCED and row.outcome != "measured"
    ]
    if case_id and not (lost := [row for row in lost if case_id in (row.case_id, row.nodeid)]):
        nearest = get_close_matches(case_id, [key[1] for key in missed.keys() & before.keys()], n=1)
        hint = f"; did you mean {nearest[0]}?" if nearest else ""
        raise InputError(
            f"--case: {case_id} is no case that the baseline got right "
            f"and {evidence.deployment.label} did not{hint}"
        )
    failed = evidence.conversations.failed
    telling = {pair.case_id for pair in failed.pairs} if failed else set()
    lost.sort(
        key=lambda row: (
            row.case_id not in telling,
            not row.critical,
            not row.faults,
            row.telemetry.prompt_tokens or 0,
        )
    )
    cases = stored_cases(run, hooks, {row.lane for row in lost}) if lost else {}
    sandbox = Sandbox(bool(evidence.study.options.get("allow_unisolated")))
    asked = [row for row in rows if row.family != FORCED and row.key[:2] in cases]
    return [
        LostCase(case, before[row.key[:2]], row, _earlier(row, asked, cases), sandbox)
        for row in lost[:MOST_CASES]
        if (case := cases.get(row.key[:2])) and case.prompts()
    ]


def _earlier(row: Row, asked: Sequence[Row], cases: Mapping[tuple[str, str], Case]) -> list[Prompt]:
    before = [each for each in asked if each.lane == row.lane and str(each.started_at) < str(row.started_at)]
    last = sorted(before, key=lambda each: str(each.started_at))[1 - REQUESTS_AT_ONCE :]
    return [prompt for each in last for prompt in cases[each.key[:2]].prompts()[:1]]
