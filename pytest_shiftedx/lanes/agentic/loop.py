"""Runs one task: asks the model, dispatches its calls, and keeps the transcript.

A malformed call gets a tool error, and goes back into the history as {}, since a server may refuse it. A
call that is left as text is never run.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pytest_shiftedx.endpoint.chat import Endpoint
from pytest_shiftedx.endpoint.messages import Prompt, Reply, leaked_call
from pytest_shiftedx.errors import Ungraded
from pytest_shiftedx.grading.json_text import object_spans
from pytest_shiftedx.lanes.agentic.harness import PROFILES, Block
from pytest_shiftedx.lanes.agentic.instructions import FormatError, Instructions, ValidCall
from pytest_shiftedx.records.agentic import AgenticMetadata, CallStatus, Exchange, Transcript, Turn
from pytest_shiftedx.records.row import Outcome, ToolCall

# Takes a call and the number of the turn that made it, and returns the text for the model.
Dispatch = Callable[[ValidCall, int], str]

MAX_STORED_CHARS = 4000
LEAKED = "That call was written as text, so it was not run. Make a real tool call, or give the final answer."


@dataclass(frozen=True)
class NoAnswer:
    outcome: Outcome
    reason: str


CUT_OFF = NoAnswer("truncated", "the output budget ran out before an answer or a whole call")


@dataclass(frozen=True)
class Episode:
    ending: str | NoAnswer
    """The text of the final answer, or why there is none."""
    metadata: dict[str, Any]


def play(instructions: Instructions, dispatch: Dispatch, endpoint: Endpoint, profile: str) -> Episode:
    """Let the model work on an agentic task until it answers or runs out of turns."""
    loop = _Loop(instructions, dispatch, endpoint, profile)
    try:
        ending = loop.run()
    except Ungraded as error:
        error.metadata |= loop.metadata()
        raise
    return Episode(ending, loop.metadata())


class _Loop:
    def __init__(self, instructions: Instructions, dispatch: Dispatch, endpoint: Endpoint, profile: str):
        self.instructions, self.dispatch, self.endpoint = instructions, dispatch, endpoint
        self.harness = PROFILES[profile](instructions)
        self.messages = Prompt.of(instructions.system + self.harness.rules, instructions.prompt).messages
        self.transcript = Transcript(prompt=instructions.prompt)
        self.emitted = self.failed = self.leaked = 0

    def run(self) -> str | NoAnswer:
        for turns_left in reversed(range(self.instructions.max_turns)):
            if (ending := self._take_turn(last_turn=not turns_left)) is not None:
                return ending
        leaks = f"; leaked call: {self.leaked} replies held call markup as text" if self.leaked else ""
        return NoAnswer("unparsed", f"no final answer within {self.instructions.max_turns} turns{leaks}")

    def metadata(self) -> dict[str, Any]:
        turns = self.transcript.turns
        return AgenticMetadata(
            turns=len(turns),
            emitted_calls=self.emitted,
            dispatched_calls=sum(call.status == "dispatched" for turn in turns for call in turn.calls),
            failed_calls=self.failed,
            blocked_duplicates=self.harness.blocked_duplicates,
            blocked_stalls=self.harness.blocked_stalls,
            correction_turns=self.harness.corrections,
            projected=self.transcript.projected_answer is not None,
            transcript=self.transcript,
        ).model_dump(mode="json", exclude={"agentic_control_profile", "forbidden_calls"})

    def _take_turn(self, last_turn: bool) -> str | NoAnswer | None:
        # Tools are left out rather than forbidden, since servers ignore or refuse `tool_choice`.
        tools = [] if self.harness.tools_off else [tool.schema() for tool in self.instructions.tools]
        reply = self.endpoint.chat(Prompt(list(self.messages), tools))
        turn = Turn(
            reasoning=reply.reasoning and _stored(reply.reasoning),
            content=_stored(reply.content),
            tools_off=not tools,
            wall_s=reply.telemetry.wall_s,
        )
        self.transcript.turns.append(turn)
        self.messages.append(self.endpoint.assistant_message(reply))
        if reply.tool_calls:
            return self._answer_calls(reply, turn)
        if leaked_call(reply.content):
            self.emitted, self.failed, self.leaked = self.emitted + 1, self.failed + 1, self.leaked + 1
            if reply.truncated:
                return CUT_OFF
            self.harness, _ = self.harness.end_turn([None])
            self._say(LEAKED, turn)
            return None
        if reply.truncated and not _is_only_an_object(reply.content):
            return CUT_OFF
        self.harness, review = self.harness.review(reply.content, last_turn=last_turn)
        self.transcript.projected_answer = review.projection
        self._say(review.correction, turn)
        return None if review.correction else review.projection or reply.content

    def _answer_calls(self, reply: Reply, turn: Turn) -> NoAnswer | None:
        calls = [self._read(call) for call in reply.tool_calls]
        malformed = sum(isinstance(call, FormatError) for call in calls)
        room = max(self.instructions.max_calls - self.emitted, 0)
        self.emitted, self.failed = self.emitted + len(calls), self.failed + malformed
        blocks = []
        history = self.messages[-1]["tool_calls"][:room]
        for sent, call, echo in zip(reply.tool_calls, calls, history, strict=False):
            status, result, block = self._result_of(call)
            blocks.append(block)
            name, arguments = _stored(sent.name), _stored(sent.arguments)
            turn.calls.append(Exchange(name=name, arguments=arguments, status=status, result=_stored(result)))
            self.messages.append({"role": "tool", "tool_call_id": echo["id"], "content": result})
        if reply.truncated and isinstance(calls[-1], FormatError):
            return CUT_OFF
        if len(calls) > room:
            return NoAnswer("unparsed", f"no final answer within {self.instructions.max_calls} calls")
        self.harness, note = self.harness.end_turn(blocks)
        self._say(note, turn)
        return None

    def _read(self, call: ToolCall) -> ValidCall | FormatError:
        try:
            return self.instructions.read_call(call)
        except FormatError as fault:
            return fault

    def _result_of(self, call: ValidCall | FormatError) -> tuple[CallStatus, str, Block | None]:
        if isinstance(call, FormatError):
            return "malformed", json.dumps({"status": "error", "error": str(call)}), None
        self.harness, block = self.harness.screen(call)
        if block:
            return "blocked", block.result, block
        result = self.dispatch(call, len(self.transcript.turns))
        self.harness = self.harness.record(call, result)
        return "dispatched", result, None

    def _say(self, text: str | None, turn: Turn) -> None:
        if text:
            turn.feedback = text
            self.messages.append({"role": "user", "content": text})


def _is_only_an_object(text: str) -> bool:
    """In a reply that was cut short, an object amid other text may be a draft."""
    spans = object_spans(text)
    if len(spans) != 1:
        return False
    [(start, end)] = spans
    return (text[:start] + text[end:]).replace("`", "").strip().lower() in ("", "json")


def _stored(text: str) -> str:
    """Keep the start and the end, and nothing that UTF-8 cannot hold."""
    if len(text) > MAX_STORED_CHARS:
        half = MAX_STORED_CHARS // 2
        text = f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[-half:]}"
    return text.encode(errors="replace").decode()
