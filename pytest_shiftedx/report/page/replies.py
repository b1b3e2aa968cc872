"""One arm's answer to a case as JSON: its reply or transcript, and where it leaves the baseline's."""

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_shiftedx.records.agentic import AgenticMetadata, Exchange, Transcript
from pytest_shiftedx.records.row import Row, ToolCall
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.summary import Summary
from pytest_shiftedx.records.traffic import REPLAYED, Traffic
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.report.tables import labelled
from pytest_shiftedx.text import excerpt, shared_start, visible

MOST_CHARACTERS = 2000
MOST_UNANSWERED_CALLS = 20
# Only in ASCII, since other scripts may have no spaces.
_LAST_WORD = re.compile(r"\w+\Z", re.ASCII)

Json = dict[str, Any]


class AnswerWriter:
    """A text is stored once, and referred to by its number; 0 is none."""

    def __init__(self, summary: Summary, runs: Sequence[Run]):
        self.summary = summary
        self.comparisons = {each.candidate: each for each in reversed(summary.comparisons)}
        # Imported and exported runs do not say how to ask again.
        self.commands = {
            run.manifest.run_id: visible(shlex.join(["pytest", *run.manifest.rerun_options]))
            for run in runs
            if run.manifest and run.manifest.rerun_options
        }
        self.texts = {"": 0}
        self.characters = 0

    def text(self, text: str | None) -> int:
        return self._stored(visible(_cut(text))) if text else 0

    def _stored(self, text: str) -> int:
        if text not in self.texts:
            self.texts[text] = len(self.texts)
            self.characters += len(text)
        return self.texts[text]

    def answer(self, arm: str, trial: dict[str, Row], is_first: bool) -> Json:
        """`trial` has every arm's row. Drift is measured on the first trial alone."""
        row = trial[arm]
        response = row.response
        reply = (response and response.content) or ""
        about = [
            f"trial {row.trial}" if row.trial > 1 else "",
            n.seconds(row.telemetry.wall_s),
            labelled("{} confident", n.percent(row.confidence)),
        ]
        answer: Json = {
            "outcome": row.outcome,
            "about": ", ".join(filter(None, about)),
            "reason": self.text(row.reason),
            "expected": self.text(row.expected),
            # A grader that read no answer quotes the reply, which is shown anyway.
            "got": self.text(row.got) if row.got not in (reply, excerpt(reply), _said(row)) else 0,
        }
        if row.nodeid and row.run_id in self.commands:
            parts = self.commands[row.run_id], visible(shlex.quote(row.nodeid))
            answer["rerun"] = list(map(self._stored, parts))
        if transcript := self._transcript(arm, row):
            answer["turns"] = list(self._turns(transcript, row))
            answer["task"] = self.text(transcript.prompt)
            answer["projected"] = self.text(transcript.projected_answer)
        elif response and response.trace and response.trace.forced:
            answer |= self._forced(arm, row) if is_first else {}
        elif response:
            answer["reasoning"] = self.text(response.reasoning)
            answer["reply"] = self.text(_said(row))
            answer["calls"] = len(response.tool_calls)
            answer["empty"] = not answer["reply"]
            comparison = self.comparisons.get(arm)
            if comparison and comparison.traffic and REPLAYED in row.metadata:
                answer["note"] = _replayed(row.case_id, comparison.traffic)
            baseline = comparison and comparison.lanes.get(row.lane, comparison).baseline
            if baseline and baseline in trial:
                answer |= _parting(_said(trial[baseline]), _said(row))
                answer["reason"] = self.text(_runs_on(row, trial[baseline])) or answer["reason"]
        return {name: value for name, value in answer.items() if value}

    def _forced(self, arm: str, row: Row) -> Json:
        """A forced arm wrote nothing. Show the baseline's tokens up to the first that it would not choose."""
        lane = self.comparisons[arm].lanes.get(row.lane) if arm in self.comparisons else None
        trace = row.response and row.response.trace
        if not (lane and lane.drift and trace):
            return {"note": "Walked along another run's tokens."}
        if not (token := lane.drift.first_divergence.get(row.case_id)):
            agreed = "Chose the baseline's token wherever they were compared."
            return {"note": agreed if any(each.top for each in trace.tokens) else ""}
        note = {"note": f"Walked along the baseline's tokens, it first chose another at token {token:,}."}
        if trace.hashed or token > len(trace.tokens) or not (top := trace.tokens[token - 1].top):
            return note
        before = "".join(each.text for each in trace.tokens[: token - 1])
        chosen = max(top, key=top.__getitem__) or "[end of reply]"
        shown = {"reply": self.text(before + chosen), "parts": [len(visible(before))]}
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
            about = [n.seconds(turn.wall_s), "tools off" if turn.tools_off else ""]
            yield {
                "about": ", ".join(filter(None, about)),
                "reasoning": self.text(turn.reasoning),
                "content": self.text(turn.content),
                "calls": calls,
                "feedback": self.text(turn.feedback),
            }

    def _call(self, call: Exchange | ToolCall, status: str, result: str = "") -> Json:
        shown = self.text(f"{call.name} {call.arguments}")
        return {"call": shown, "status": status, "result": self.text(result)}


def _replayed(case_id: str, traffic: Traffic) -> str:
    notes = {
        "Changed: it is faulty, or the baseline never does this.": [*traffic.changed, *traffic.prose_changed],
        "A tie: the baseline also does this when it is sampled.": traffic.ties,
        "It differs, and the baseline was not sampled.": traffic.unsettled,
    }
    return next((note for note, ids in notes.items() if case_id in ids), "")


def _runs_on(row: Row, baseline: Row) -> str | None:
    """A larger budget is no cure where the baseline needed far less."""
    written, needed = (each.telemetry.completion_tokens or 0 for each in (row, baseline))
    if row.outcome == "truncated" and baseline.outcome != "truncated" and 0 < 2 * needed < written:
        return f"The reply does not stop: it ran to {written:,} tokens, and the baseline's to {needed:,}."
    return None


def _said(row: Row) -> str:
    if not row.response:
        return ""
    calls = [f"{call.name}({call.arguments})" for call in row.response.tool_calls]
    return "\n".join(filter(None, [row.response.content, *calls]))


def _parting(baseline: str, reply: str) -> Json:
    """Say how many letters a reply shares with the baseline's at its start and at its end, in whole words."""
    if not (baseline and reply) or baseline == reply:
        return {"same": bool(reply) and baseline == reply}
    start = _shared_words(baseline, reply)
    if max(len(baseline), len(reply)) > MOST_CHARACTERS:  # its middle is left out
        return {} if len(start) >= MOST_CHARACTERS // 2 else {"parts": [len(visible(start))]}
    end = _shared_words(baseline[len(start) :][::-1], reply[len(start) :][::-1])[::-1]
    return {"parts": [len(visible(start)), len(visible(end))]}


def _shared_words(one: str, other: str) -> str:
    shared = one[: shared_start(one, other)]
    return shared[: -len(word[0])] if (word := _LAST_WORD.search(shared[-40:])) else shared


def _cut(text: str) -> str:
    """Keep both ends of a long text: the answer is usually at the last."""
    half, extra = MOST_CHARACTERS // 2, len(text) - MOST_CHARACTERS
    if extra <= 0:
        return text
    return f"{text[:half]}\n[{n.counted(extra, 'more character')} left out]\n{text[-half:]}"
