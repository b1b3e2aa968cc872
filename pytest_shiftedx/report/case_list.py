"""Picks the cases that the page lists, with each arm's answer, flips and failures first."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pytest_shiftedx.records.agentic import AgenticMetadata, Transcript
from pytest_shiftedx.records.manifest import Manifest
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.summary import Summary
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.report.tables import labelled
from pytest_shiftedx.text import excerpt

# These keep the page quick to write and to open, however long the run.
MOST_ANSWERS = 2000
MOST_TRIALS = 5
MOST_CHARACTERS = 2000
MOST_TRANSCRIPTS = 200

# What became of a case, from the most to the least telling.
KINDS = ("regressed", "improved", "error", "failed", "diverged", "skipped", "passed", "measured")
_KIND_OF = {
    "pass": "passed",
    "measured": "measured",
    "skipped": "skipped",
    "error": "error",
    "invalid": "error",
}


@dataclass
class Answer:
    arm: str
    row: Row
    manifest: Manifest | None
    transcript: Transcript | None = None

    @property
    def about(self) -> str:
        row, declared = self.row, self.manifest.declared if self.manifest else {}
        facts = [
            " / ".join(filter(None, [declared.get("surface"), declared.get("backend")])),
            f"trial {row.trial}" if row.trial > 1 else "",
            n.seconds(row.telemetry.wall_s),
            labelled("{} confident", n.percent(row.confidence)),
        ]
        return ", ".join(filter(None, facts))

    @property
    def got_adds_something(self) -> bool:
        """A grader that read no answer quotes the reply, which is shown anyway."""
        reply = (self.row.response and self.row.response.content) or ""
        return self.row.got not in (None, reply, excerpt(reply))

    @property
    def calls(self) -> str:
        calls = self.row.response.tool_calls if self.row.response else []
        return "\n".join(f"{call.name} {call.arguments}" for call in calls)

    @property
    def rerun(self) -> str | None:
        """Imported and exported runs do not say how to ask again."""
        if not (self.manifest and self.manifest.rerun_options and self.row.nodeid):
            return None
        return shlex.join(["pytest", *self.manifest.rerun_options, self.row.nodeid])


@dataclass
class ListedCase:
    lane: str
    id: str
    kinds: list[str]
    """The most telling first."""
    answers: list[Answer]
    trials_left_out: int = 0


@dataclass
class CaseList:
    total: int
    cases: list[ListedCase] = field(default_factory=list)
    transcripts_left_out: int = 0

    @property
    def lanes(self) -> list[str]:
        return sorted({case.lane for case in self.cases})

    @property
    def kinds(self) -> dict[str, int]:
        counts = {kind: sum(kind in case.kinds for case in self.cases) for kind in KINDS}
        return {kind: count for kind, count in counts.items() if count}


def list_cases(summary: Summary, runs: Sequence[Run]) -> CaseList:
    changes = _changes(summary)
    cases = []
    for (lane, case_id, _), answers in _answers_by_case(summary, runs).items():
        found = {_KIND_OF.get(answer.row.outcome, "failed") for answer in answers}
        if found != {"passed"}:
            found.discard("passed")
        kinds = sorted(found | changes.get((lane, case_id), set()), key=KINDS.index)
        cases.append(ListedCase(lane, case_id, kinds, answers))
    cases.sort(key=lambda case: KINDS.index(case.kinds[0]))
    listed, room = CaseList(len(cases)), MOST_ANSWERS
    baselines = {comparison.baseline for comparison in summary.comparisons}
    order = [arm.name for arm in sorted(summary.arms, key=lambda arm: arm.name not in baselines)]
    for case in cases:
        if room <= 0:
            break
        shown = [answer for arm in order for answer in _some_trials(case.answers, arm)]
        case.answers, case.trials_left_out = shown, len(case.answers) - len(shown)
        listed.cases.append(case)
        room -= len(shown)
    told = [each for case in listed.cases for each in case.answers if _has_transcript(summary, each)]
    for answer in told[:MOST_TRANSCRIPTS]:
        answer.transcript = AgenticMetadata.of(answer.row).transcript
    listed.transcripts_left_out = len(told[MOST_TRANSCRIPTS:])
    return listed


def _has_transcript(summary: Summary, answer: Answer) -> bool:
    row, summary_lane = answer.row, summary.arm(answer.arm).lanes[answer.row.lane]
    return summary_lane.traits.multi_turn and bool(row.metadata.get("transcript"))


def _answers_by_case(summary: Summary, runs: Iterable[Run]) -> dict[tuple[str, str, str], list[Answer]]:
    arms = {(run_id, arm.label, arm.variant): arm.name for arm in summary.arms for run_id in arm.run_ids}
    answers: dict[tuple[str, str, str], list[Answer]] = {}
    for run in runs:
        for row in run.standing_rows():
            if arm := arms.get((row.run_id, row.label, row.variant)):
                answer = Answer(arm, row, run.manifest)
                answers.setdefault((row.lane, row.case_id, row.case_hash), []).append(answer)
    return answers


def _changes(summary: Summary) -> dict[tuple[str, str], set[str]]:
    changes: dict[tuple[str, str], set[str]] = {}
    for comparison in summary.comparisons:
        for name, lane in comparison.lanes.items():
            diverged = list(lane.drift.first_divergence) if lane.drift else []
            by_kind = {"regressed": lane.regressions, "improved": lane.improvements, "diverged": diverged}
            for kind, case_ids in by_kind.items():
                for case_id in case_ids:
                    changes.setdefault((name, case_id), set()).add(kind)
    return changes


def _some_trials(answers: Iterable[Answer], arm: str) -> list[Answer]:
    """Keep a trial of each outcome before a second of any."""
    trials = [answer for answer in answers if answer.arm == arm]
    firsts = {answer.row.outcome: place for place, answer in reversed(list(enumerate(trials)))}
    kept = list(dict.fromkeys([*firsts.values(), *range(len(trials))]))[:MOST_TRIALS]
    return [trials[place] for place in sorted(kept)]
