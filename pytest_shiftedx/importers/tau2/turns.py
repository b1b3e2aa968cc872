"""Counts and times the agent's own part in a tau2-bench conversation."""

from itertools import pairwise

from pytest_shiftedx.importers.tau2.results import Message, Simulation, Task
from pytest_shiftedx.records.agentic import AgenticCounters
from pytest_shiftedx.records.row import Telemetry


def _live(simulation: Simulation, task: Task) -> list[Message]:
    """Return the messages after those that tau2-bench writes itself: a task's history, or the greeting."""
    messages = simulation.messages or []
    history = (task.initial_state or {}).get("message_history")
    if history and isinstance(history, list):
        return messages[len(history) :]
    greeted = any(
        first.role == "assistant" and not (first.tool_calls or first.usage) for first in messages[:1]
    )
    return messages[greeted:]


def count_work(simulation: Simulation, task: Task) -> tuple[Telemetry, AgenticCounters]:
    """Count the agent's work alone: a simulated user may call tools too."""
    messages, ticks = _live(simulation, task), [] if simulation.messages else simulation.ticks or []
    turns = [message for message in messages if message.role == "assistant"]
    batches = [*(turn.tool_calls or [] for turn in turns), *(tick.agent_tool_calls for tick in ticks)]
    results = [result for tick in ticks for result in tick.agent_tool_results]
    caller = "assistant"
    for message in messages:
        if message.role == "tool":
            wrapped = message.tool_messages or [message]
            results += [result for result in wrapped if (result.requestor or caller) == "assistant"]
        else:
            caller = message.role
    calls = sum(map(len, batches))
    errors = [result.error for result in results]
    unknown = None in errors or (calls and not results)
    recorded = simulation.messages is not None or simulation.ticks is not None
    telemetry = Telemetry(
        prompt_tokens=_total([turn.usage.prompt_tokens if turn.usage else None for turn in turns]),
        completion_tokens=_total([turn.usage.completion_tokens if turn.usage else None for turn in turns]),
        tool_call_messages=sum(map(bool, batches)) if recorded else None,
    )
    return telemetry, AgenticCounters(
        turns=len(turns) if simulation.messages else None,
        emitted_calls=calls,
        dispatched_calls=min(len(results), calls),
        failed_calls=None if unknown else min(errors.count(True), calls),
    )


def _total(counts: list[int | None]) -> int | None:
    return sum(filter(None, counts)) if counts and None not in counts else None


def time_turns(simulation: Simulation, task: Task) -> list[tuple[float, float]] | None:
    """A message is stamped when it is complete, so its author worked since the one before."""
    messages, start = _live(simulation, task), simulation.start_time
    stamps = [message.timestamp for message in messages if message.timestamp]
    if start is None or len(stamps) < len(messages) or any(stamp.tzinfo != start.tzinfo for stamp in stamps):
        return None
    offsets = list(pairwise([0.0, *(round((stamp - start).total_seconds(), 3) for stamp in stamps)]))
    if not offsets or any(end < begin for begin, end in offsets):
        return None
    spans, caller = [], "assistant"
    for message, span in zip(messages, offsets, strict=True):
        caller = caller if message.role == "tool" else message.role
        if caller == "assistant":
            spans.append(span)
    return spans
