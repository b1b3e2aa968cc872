"""The cases and each arm's answers, as the JSON from which the page's script draws its list.

Only an open case becomes elements, so that a page of many thousands is quick to write and to open.
"""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

from pluggy import HookRelay

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.lanes.stored import stored_cases
from pytest_shiftedx.records.agentic import AgenticMetadata, Exchange, Transcript
from pytest_shiftedx.records.row import Row, ToolCall
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.summary import Summary
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.report.page.ranking import Ranking
from pytest_shiftedx.report.tables import labelled
from pytest_shiftedx.text import excerpt, printable, shared_start

MOST_ANSWERS = 20_000
MOST_TRIALS = 5
MOST_CHARACTERS = 2000
MOST_UNANSWERED_CALLS = 20
# Of all texts together. Later cases are listed with their results alone.
MOST_TEXT = 8_000_000

# What became of a case, from the most to the least telling.
KINDS = (
    *("regressed", "improved", "error", "failed", "diverged", "skipped", "passed", "measured"),
    "baseline only",
)
_KIND_OF = {
    "pass": "passed",
    "measured": "measured",
    "skipped": "skipped",
    "error": "error",
    "invalid": "error",
}

# A case's lane, id and hash.
Key = tuple[str, str, str]
Json = dict[str, Any]


def link(**filters: str) -> str:
    """Return the address of the case list under these filters: arm, kind, lane, family or text."""
    return "#cases?" + urlencode({name: visible(value) for name, value in filters.items()})


def visible(text: str) -> str:
    """Write control characters as escapes, so that text cannot hide or reorder what stands near it."""
    if text.isprintable():
        return text
    lines = text.replace("\r\n", "\n").split("\n")
    return "\n".join("\t".join(map(printable, line.split("\t"))) for line in lines)


@dataclass
class _Case:
    first: Row
    rows: dict[str, list[Row]] = field(default_factory=dict)
    """Of each arm."""
    kinds: dict[str, list[str]] = field(default_factory=dict)
    """What became of it under each arm, the most telling first."""
    overall: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class CaseList:
    total: int
    listed: int
    without_text: int
    counts: dict[str, Counter[str]]
    """For each arm, the cases of each kind."""
    data: Json


def list_cases(summary: Summary, ranking: Ranking, runs: Sequence[Run], hooks: HookRelay) -> CaseList:
    names = [arm.name for arm in summary.arms]
    ranked = dict.fromkeys([*ranking.baselines, *(choice.name for choice in ranking.choices), *names])
    arms = [name for name in ranked if name in names]
    cases = _cases(summary, runs)
    _classify(cases, summary)
    writer = _Writer(summary, arms, runs, _questions(runs, hooks))
    entries, counts = [], {arm: Counter[str]() for arm in arms}
    for key, case in sorted(cases.items(), key=lambda item: _place(item[1])):
        for arm, kinds in case.kinds.items():
            counts[arm].update(kinds)
        if writer.answers < MOST_ANSWERS:
            entries.append(writer.case(key, case))
    baselines = {each.candidate: arms.index(each.baseline) for each in reversed(summary.comparisons)}
    data = {
        "kinds": KINDS,
        "arms": [{"name": visible(arm), "baseline": baselines.get(arm)} for arm in arms],
        "cases": entries,
        "texts": list(writer.texts),
    }
    return CaseList(len(cases), len(entries), writer.without_text, counts, data)


def _key(row: Row) -> Key:
    return row.lane, row.case_id, row.case_hash


def _cases(summary: Summary, runs: Sequence[Run]) -> dict[Key, _Case]:
    arms = {(run_id, arm.label, arm.variant): arm.name for arm in summary.arms for run_id in arm.run_ids}
    cases: dict[Key, _Case] = {}
    for row in (row for run in runs for row in run.standing_rows()):
        if arm := arms.get((row.run_id, row.label, row.variant)):
            if (key := _key(row)) not in cases:
                cases[key] = _Case(row)
            cases[key].rows.setdefault(arm, []).append(row)
    return cases


def _classify(cases: dict[Key, _Case], summary: Summary) -> None:
    changes: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    # Reversed, so that a candidate's first comparison stands: the one with the named baseline.
    comparisons = {each.candidate: each for each in reversed(summary.comparisons)}
    for arm, comparison in comparisons.items():
        for name, lane in comparison.lanes.items():
            diverged = list(lane.drift.first_divergence) if lane.drift else []
            by_kind = {"regressed": lane.regressions, "improved": lane.improvements, "diverged": diverged}
            for kind, case_ids in by_kind.items():
                for case_id in case_ids:
                    changes[arm, name, case_id].add(kind)
    baselines = {each.baseline for each in summary.comparisons} - comparisons.keys()
    for (lane_name, case_id, _), case in cases.items():
        for arm, rows in case.rows.items():
            found = {_KIND_OF.get(row.outcome, "failed") for row in rows}
            case.kinds[arm] = _kinds(found, changes.get((arm, lane_name, case_id), set()))
        every = {kind for kinds in case.kinds.values() for kind in kinds}
        if case.rows.keys() <= baselines:
            case.overall = _kinds(every & {"error"}, {"baseline only"})
        else:
            case.overall = _kinds(every, set())


def _kinds(outcomes: set[str], changes: set[str]) -> list[str]:
    """A case has passed only if all its answers have."""
    found = outcomes if outcomes == {"passed"} else outcomes - {"passed"}
    return sorted(found | changes, key=KINDS.index)


def _place(case: _Case) -> tuple[int, bool]:
    return KINDS.index(case.overall[0]), not (case.first.critical and case.overall[0] == "regressed")


def _questions(runs: Sequence[Run], hooks: HookRelay) -> dict[Key, str]:
    """Make the cases again. Arms share most of theirs, so the longest run usually gives all."""
    told = (row for run in runs for row in run.rows if row.metadata.get("question"))
    questions = {_key(row): str(row.metadata["question"]) for row in told}
    tried = set(questions)
    for run in sorted(
        runs, key=lambda run: (not (run.files and run.files.workload.exists()), -len(run.rows))
    ):
        wanted = set(map(_key, run.rows)) - tried
        if wanted and run.manifest:
            with suppress(InputError):  # a damaged workload file must not cost the page
                made = stored_cases(run, hooks, {lane for lane, _, _ in wanted})
                questions |= {key: made[key[:2]].describe() for key in wanted if key[:2] in made}
                tried |= wanted
    return questions


class _Writer:
    """Writes cases as JSON. A text is stored once, and referred to by its number; 0 is none."""

    def __init__(self, summary: Summary, arms: list[str], runs: Sequence[Run], questions: dict[Key, str]):
        self.summary, self.arms, self.questions = summary, arms, questions
        self.comparisons = {each.candidate: each for each in reversed(summary.comparisons)}
        # Imported and exported runs do not say how to ask again.
        self.commands = {
            run.manifest.run_id: visible(shlex.join(["pytest", *run.manifest.rerun_options]))
            for run in runs
            if run.manifest and run.manifest.rerun_options
        }
        self.texts = {"": 0}
        self.characters = self.answers = self.without_text = 0

    def case(self, key: Key, case: _Case) -> Json:
        first, has_room = case.first, self.characters < MOST_TEXT
        self.without_text += not has_room
        trials = _lined_up(case.rows)
        shown = _some_trials(trials)
        self.answers += sum(map(len, shown))
        entry: Json = {
            "id": visible(first.case_id),
            "lane": first.lane,
            "family": visible(first.family or ""),
            "critical": first.critical,
            "kinds": case.overall,
            "byArm": [case.kinds.get(arm) for arm in self.arms],
            "moreTrials": len(trials) - len(shown),
            "trials": [],
        }
        if has_room:
            entry["question"] = self._text(self.questions.get(key))
            entry["trials"] = [
                [self._answer(arm, trial, trial is trials[0]) if arm in trial else None for arm in self.arms]
                for trial in shown
            ]
        return entry

    def _text(self, text: str | None) -> int:
        return self._stored(visible(_cut(text))) if text else 0

    def _stored(self, text: str) -> int:
        if text not in self.texts:
            self.texts[text] = len(self.texts)
            self.characters += len(text)
        return self.texts[text]

    def _answer(self, arm: str, trial: dict[str, Row], is_first: bool) -> Json:
        row = trial[arm]
        response = row.response
        reply = (response and response.content) or ""
        about = [
            f"trial {row.trial}" * (row.trial > 1),
            n.seconds(row.telemetry.wall_s),
            labelled("{} confident", n.percent(row.confidence)),
        ]
        answer: Json = {
            "outcome": row.outcome,
            "about": ", ".join(filter(None, about)),
            "reason": self._text(row.reason),
            "expected": self._text(row.expected),
            # A grader that read no answer quotes the reply, which is shown anyway.
            "got": self._text(row.got) if row.got not in (reply, excerpt(reply)) else 0,
        }
        if row.nodeid and row.run_id in self.commands:
            parts = self.commands[row.run_id], visible(shlex.quote(row.nodeid))
            answer["rerun"] = list(map(self._stored, parts))
        if transcript := self._transcript(arm, row):
            answer["turns"] = list(self._turns(transcript, row))
            answer["task"] = self._text(transcript.prompt)
            answer["projected"] = self._text(transcript.projected_answer)
        elif response and response.trace and response.trace.forced:
            answer |= self._forced(arm, row) if is_first else {}
        elif response:
            answer["reasoning"] = self._text(response.reasoning)
            answer["reply"] = self._text(_said(row))
            answer["empty"] = not answer["reply"]
            comparison = self.comparisons.get(arm)
            if comparison and (lane := comparison.lanes.get(row.lane)) and lane.baseline in trial:
                answer |= _parting(_said(trial[lane.baseline]), _said(row))
        return {name: value for name, value in answer.items() if value}

    def _forced(self, arm: str, row: Row) -> Json:
        """A forced arm wrote nothing. Show the baseline's tokens up to the first that it would not choose."""
        lane = self.comparisons[arm].lanes.get(row.lane) if arm in self.comparisons else None
        trace = row.response and row.response.trace
        if not (lane and lane.drift and trace):
            return {"note": "Walked along another run's tokens."}
        if not (token := lane.drift.first_divergence.get(row.case_id)):
            was_compared = any(each.top for each in trace.tokens)
            return {"note": "Chose the baseline's token wherever they were compared." * was_compared}
        note = {"note": f"Walked along the baseline's tokens, it first chose another at token {token:,}."}
        if trace.hashed or token > len(trace.tokens) or not (top := trace.tokens[token - 1].top):
            return note
        before = "".join(each.text for each in trace.tokens[: token - 1])
        chosen = max(top, key=top.__getitem__) or "[end of reply]"
        shown = {"reply": self._text(before + chosen), "parts": [len(visible(before))]}
        return note | (shown if len(before + chosen) <= MOST_CHARACTERS else {"reply": shown["reply"]})

    def _transcript(self, arm: str, row: Row) -> Transcript | None:
        if row.metadata.get("transcript") and self.summary.arm(arm).lanes[row.lane].traits.multi_turn:
            return AgenticMetadata.of(row).transcript
        return None

    def _turns(self, transcript: Transcript, row: Row) -> Iterator[Json]:
        for turn in transcript.turns:
            calls = [self._call(call, call.status, call.result) for call in turn.calls]
            # A transcript holds the calls that were answered. The row's response is the last turn, whole.
            if turn is transcript.turns[-1] and row.response and not row.passed and row.outcome != "error":
                unanswered = row.response.tool_calls[len(calls) :][:MOST_UNANSWERED_CALLS]
                calls += [self._call(call, "not run") for call in unanswered]
            yield {
                "about": ", ".join(filter(None, [n.seconds(turn.wall_s), "tools off" * turn.tools_off])),
                "reasoning": self._text(turn.reasoning),
                "content": self._text(turn.content),
                "calls": calls,
                "feedback": self._text(turn.feedback),
            }

    def _call(self, call: Exchange | ToolCall, status: str, result: str = "") -> Json:
        shown = self._text(f"{call.name} {call.arguments}")
        return {"call": shown, "status": status, "result": self._text(result)}


def _lined_up(rows: dict[str, list[Row]]) -> list[dict[str, Row]]:
    """Return each trial with the arms that have it. An arm's further runs are further trials."""
    trials: dict[tuple[int, int], dict[str, Row]] = {}
    for arm, found in rows.items():
        run_ids = list(dict.fromkeys(row.run_id for row in found))
        for row in found:
            trials.setdefault((run_ids.index(row.run_id), row.trial), {})[arm] = row
    return [trials[place] for place in sorted(trials)]


def _some_trials(trials: list[dict[str, Row]]) -> list[dict[str, Row]]:
    """Keep a trial of each arm's each outcome before a second of any."""
    if len(trials) <= MOST_TRIALS:
        return trials
    firsts: dict[tuple[str, str], int] = {}
    for place, trial in enumerate(trials):
        for arm, row in trial.items():
            firsts.setdefault((arm, row.outcome), place)
    kept = list(dict.fromkeys([*firsts.values(), *range(len(trials))]))[:MOST_TRIALS]
    return [trials[place] for place in sorted(kept)]


def _said(row: Row) -> str:
    if not row.response:
        return ""
    calls = [f"{call.name}({call.arguments})" for call in row.response.tool_calls]
    return "\n".join(filter(None, [row.response.content, *calls]))


def _parting(baseline: str, reply: str) -> Json:
    """Say where a reply leaves the baseline's: at the start of the first word that differs."""
    if not (baseline and reply) or baseline == reply:
        return {"same": bool(reply) and baseline == reply}
    shared = reply[: shared_start(baseline, reply)]
    word = next((back for back, letter in enumerate(reversed(shared[-20:])) if not letter.isalnum()), None)
    shared = shared[: len(shared) - (len(shared) * (len(shared) <= 20) if word is None else word)]
    is_cut_away = len(shared) >= MOST_CHARACTERS // 2 and max(len(baseline), len(reply)) > MOST_CHARACTERS
    return {} if is_cut_away else {"parts": [len(visible(shared))]}


def _cut(text: str) -> str:
    """Keep both ends of a long text: the answer is usually at the last."""
    half, extra = MOST_CHARACTERS // 2, len(text) - MOST_CHARACTERS
    if extra <= 0:
        return text
    return f"{text[:half]}\n[{n.counted(extra, 'more character')} left out]\n{text[-half:]}"
