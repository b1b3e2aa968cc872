"""Turns tau2-bench results into a run of agentic rows. No text of a conversation is copied."""

from bisect import insort
from collections import Counter
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path
from typing import Any

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.importers.tau2.results import Results, Simulation, Speaker, Task, read_results
from pytest_shiftedx.importers.tau2.turns import count_work, time_turns
from pytest_shiftedx.lanes import agentic
from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.records.clock import in_zone
from pytest_shiftedx.records.manifest import Manifest, PlannedCase, WorkloadFacts
from pytest_shiftedx.records.row import GRADED, Outcome, Row
from pytest_shiftedx.records.variants import Variant, VariantSet
from pytest_shiftedx.text import excerpt

LANE = agentic.LANE.name
_FINISHED = (None, "user_stop", "agent_stop")
# Any other end says nothing of the agent's skill: a server, a deadline or the simulated user failed.
_AGENT_FAILED = ("max_steps", "too_many_errors", "agent_error")
# llm_args may hold a key and an address, so only these are taken from it, and only as numbers.
_SAMPLER = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "max_tokens", "max_completion_tokens"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty", "repeat_penalty"),
)
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh")


@dataclass(frozen=True)
class Imported:
    manifest: Manifest
    rows: list[Row]
    notes: list[str]


def import_tau2(path: Path, label: str, zone: tzinfo | None = None) -> Imported:
    """`zone` is that of the machine which ran tau2-bench; None is this machine's."""
    results = read_results(path)
    simulations = _by_task_and_trial(results.simulations or [], path)
    tasks = {task.id: task for task in results.tasks or []}
    tasks |= {task_id: Task(id=task_id) for task_id, _ in simulations if task_id not in tasks}
    manifest = _manifest(results, tasks, simulations, label)
    hashes = {case.case_id: case.case_hash for case in manifest.plan}
    rows = [
        _row(simulation, tasks[task_id], trial, hashes[task_id], manifest)
        for (task_id, trial), simulation in simulations.items()
    ]
    notes = _set_times(rows, list(simulations.values()), zone, path) + _judge_silence(rows)
    if timed := [(row.started_at, row.ended_at) for row in rows if row.started_at and row.ended_at]:
        manifest.started_at, manifest.ended_at = min(timed)[0], max(end for _, end in timed)
    manifest.concurrency = _mark_overlaps(rows)
    return Imported(manifest, rows, notes)


def _by_task_and_trial(simulations: list[Simulation], path: Path) -> dict[tuple[str, int], Simulation]:
    """Trials count from 1 here, and from 0 in tau2-bench."""
    seen: Counter[str] = Counter()
    found: dict[tuple[str, int], Simulation] = {}
    for simulation in simulations:
        trial = seen[simulation.task_id] if simulation.trial is None else simulation.trial
        seen[simulation.task_id] += 1
        if found.setdefault((simulation.task_id, trial + 1), simulation) is not simulation:
            task = excerpt(simulation.task_id, 80)
            raise InputError(f"{path}: has two simulations of task {task}, trial {trial}; keep one")
    return dict(sorted(found.items(), key=lambda item: (len(item[0][0]), *item[0])))


def _manifest(
    results: Results, tasks: dict[str, Task], simulations: dict[tuple[str, int], Simulation], label: str
) -> Manifest:
    info, agent = results.info, results.info.agent_info
    domain, policy = info.environment_info.domain_name, info.environment_info.policy
    plan = [
        PlannedCase(lane=LANE, case_id=task.id, case_hash=fingerprint([domain, task.model_dump()]))
        for task in tasks.values()
    ]
    settings = {
        "domain": domain,
        "seed": info.seed,
        "agent": agent.implementation,
        "max_steps": info.max_steps,
        "max_errors": info.max_errors,
        "policy_sha256": policy and fingerprint(policy),
        "user_llm": info.user_info.llm,
        "user_sampler": _sampler(info.user_info),
    }
    # The same results under the same label are one run, however often they are imported.
    identity = [label, agent.llm, *(each.model_dump_json() for each in simulations.values())]
    return Manifest(
        run_id=f"tau2-{fingerprint(identity)[:12]}",
        label=label,
        source="tau2",
        model=agent.llm or "unknown",
        request=_sampler(agent),
        variants=VariantSet(variants=[_variant(agent)]),
        trials=max(info.num_trials or 1, *(trial for _, trial in simulations)),
        versions={"tau2-bench": info.git_commit} if info.git_commit else {},
        workload=WorkloadFacts(
            name=f"tau2-{domain}",
            sha256=fingerprint(sorted(case.case_hash for case in plan)),
            lanes={LANE: settings},
        ),
        plan=plan,
    )


def _arguments(speaker: Speaker) -> dict[str, Any]:
    arguments = dict(speaker.llm_args or {})
    for nest in ("extra_body", "chat_template_kwargs"):
        if isinstance(arguments.get(nest), dict):
            arguments |= arguments[nest]
    return arguments


def _sampler(speaker: Speaker) -> dict[str, float]:
    arguments = _arguments(speaker)
    return {name: arguments[name] for name in _SAMPLER if type(arguments.get(name)) in (int, float)}


def _variant(agent: Speaker) -> Variant:
    thinking, effort = map(_arguments(agent).get, ("enable_thinking", "reasoning_effort"))
    return Variant(
        thinking=thinking if isinstance(thinking, bool) else None,
        reasoning_effort=effort if effort in _EFFORTS else None,
    )


def _row(simulation: Simulation, task: Task, trial: int, case_hash: str, manifest: Manifest) -> Row:
    outcome, reason = _outcome(simulation)
    telemetry, counters = count_work(simulation, task)
    return Row(
        run_id=manifest.run_id,
        label=manifest.label,
        trial=trial,
        case_id=task.id,
        lane=LANE,
        family=manifest.workload.lanes[LANE]["domain"],
        outcome=outcome,
        reason=reason,
        case_hash=case_hash,
        telemetry=telemetry,
        metadata=counters.model_dump() | {"needs_call": True, "agent_spans": time_turns(simulation, task)},
    )


def _outcome(simulation: Simulation) -> tuple[Outcome, str | None]:
    end = simulation.termination_reason and simulation.termination_reason.lower()
    if end not in _FINISHED:
        return "wrong" if end in _AGENT_FAILED else "error", f"ended with {excerpt(str(end), 40)}"
    reward = simulation.reward_info.reward if simulation.reward_info else None
    if reward is None:
        return "error", "no reward was recorded"
    return ("pass", None) if abs(reward - 1) <= 1e-6 else ("wrong", f"reward {reward:g}")


def _set_times(rows: list[Row], simulations: list[Simulation], zone: tzinfo | None, path: Path) -> list[str]:
    windows = {(each.start_time, each.end_time) for each in simulations}
    if len(windows) == 1 < len(simulations) and simulations[0].start_time:
        total = sum(each.duration or 0 for each in simulations)
        return [
            f"All {len(rows)} simulations claim one start and one end, and {total:.1f} s in all. "
            "Such times are placeholders, and were left out."
        ]
    for row, each in zip(rows, simulations, strict=True):
        place = f"{path}: task {excerpt(row.case_id, 80)}, trial {row.trial - 1}"
        try:
            start, end = (moment and in_zone(moment, zone) for moment in (each.start_time, each.end_time))
        except (ValueError, OverflowError):
            raise InputError(f"{place}: its start or end is out of range") from None
        if start and end and end < start:
            raise InputError(f"{place}: ends before it starts")
        row.started_at, row.ended_at, row.telemetry.wall_s = start, end, each.duration
    pairs = zip(rows, simulations, strict=True)
    local = [row.started_at for row, each in pairs if each.start_time and not each.start_time.tzinfo]
    notes = ["Times that a change of the clocks makes ambiguous were left out."] if None in local else []
    if zone is None and (first := next(filter(None, local), None)):
        notes.append(
            f"The file's times name no zone, and were read in this machine's ({first.astimezone():UTC%z}). "
            "Give another with --timezone."
        )
    return notes


def _mark_overlaps(rows: list[Row]) -> int:
    """Mark the rows that shared the server, and return the most that ran at once."""
    timed = [(row.started_at, row.ended_at, row) for row in rows if row.started_at and row.ended_at]
    running: list[tuple[Any, Row]] = []
    most = 1
    for start, end, row in sorted(timed, key=lambda window: window[0]):
        while running and running[0][0] <= start:
            running.pop(0)
        if running:
            row.telemetry.contended = running[0][1].telemetry.contended = True
        insort(running, (end, row), key=lambda entry: entry[0])
        most = max(most, len(running))
    return most


def _judge_silence(rows: list[Row]) -> list[str]:
    """An agent that never acts is paid for an untouched database, so a result without a call is invalid."""
    silent = [row for row in rows if row.outcome in GRADED and row.telemetry.tool_call_messages == 0]
    paid = sum(row.outcome == "pass" for row in silent)
    if any(row.telemetry.tool_call_messages for row in rows):
        return [f"{paid} of the passed simulations had no tool call."] if paid else []
    for row in silent:
        row.outcome, row.passed, row.violation = "invalid", None, "zero-tool-calls"
        row.reason = f"the result holds no tool-call message, though {paid} simulations had full reward"
    return []
