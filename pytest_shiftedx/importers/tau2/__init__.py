"""Turns tau2-bench results into a run of agentic rows. No text of a conversation is copied.

Calls and tokens are the agent's alone, while wall time includes the simulated user's. A simulation that the
user or the agent ended passes at a reward of 1, and is an `error` without a reward. max_steps,
too_many_errors and agent_error are `wrong`. Any other ending is an `error`. Placeholder times are left out,
which gives missing-field. Where tool errors were not recorded, tool-call success is unknown.
"""

from collections import Counter
from datetime import tzinfo
from pathlib import Path

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.importers.importer import (
    Imported,
    Importer,
    Option,
    Source,
    build_run,
    new_row,
    sampler_of,
)
from pytest_shiftedx.importers.tau2.results import Results, Simulation, Task, read_results
from pytest_shiftedx.importers.tau2.turns import count_work, time_turns
from pytest_shiftedx.lanes.agentic import LANE
from pytest_shiftedx.records.agentic import AgenticCounters
from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.records.clock import find_zone, in_zone
from pytest_shiftedx.records.manifest import PlannedCase
from pytest_shiftedx.records.row import GRADED, Outcome, Row
from pytest_shiftedx.text import excerpt

_FINISHED = (None, "user_stop", "agent_stop")
# Any other end says nothing of the agent's skill: a server, a deadline or the simulated user failed.
_AGENT_FAILED = ("max_steps", "too_many_errors", "agent_error")


def import_tau2(path: Path, label: str, timezone: str | None = None) -> Imported:
    zone = find_zone(timezone) if timezone else None
    results = read_results(path)
    simulations = _by_task_and_trial(results.simulations or [], path)
    tasks = {task.id: task for task in results.tasks or []}
    tasks |= {task_id: Task(id=task_id) for task_id, _ in simulations if task_id not in tasks}
    domain = results.info.environment_info.domain_name
    hashes = {task.id: fingerprint([domain, task.model_dump()]) for task in tasks.values()}
    rows = [
        _row(simulation, tasks[task_id], trial, hashes[task_id], domain)
        for (task_id, trial), simulation in simulations.items()
    ]
    notes = _set_times(rows, list(simulations.values()), zone, path) + _judge_silence(rows)
    plan = [PlannedCase(lane=LANE.name, case_id=id, case_hash=hash) for id, hash in hashes.items()]
    imported = build_run(
        _source(results, list(simulations.values())), label, rows, [_totals(rows), *notes], plan
    )
    imported.manifest.trials = max(imported.manifest.trials, results.info.num_trials or 1)
    return imported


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


def _source(results: Results, simulations: list[Simulation]) -> Source:
    info, agent = results.info, results.info.agent_info
    domain, policy = info.environment_info.domain_name, info.environment_info.policy
    return Source(
        tool="tau2",
        model=agent.llm or "unknown",
        workload=f"tau2-{domain}",
        identity=[agent.llm, *(each.model_dump_json() for each in simulations)],
        traits=LANE.traits.model_copy(update={"generated": False}),
        arguments=agent.llm_args or {},
        settings={
            "domain": domain,
            "seed": info.seed,
            "agent": agent.implementation,
            "max_steps": info.max_steps,
            "max_errors": info.max_errors,
            "policy_sha256": policy and fingerprint(policy),
            "user_llm": info.user_info.llm,
            "user_sampler": sampler_of(info.user_info.llm_args or {}),
        },
        versions={"tau2-bench": info.git_commit} if info.git_commit else {},
    )


def _row(simulation: Simulation, task: Task, trial: int, case_hash: str, domain: str) -> Row:
    outcome, reason = _outcome(simulation)
    telemetry, counters = count_work(simulation, task)
    return new_row(
        LANE.name,
        task.id,
        case_hash,
        trial=trial,
        family=domain,
        outcome=outcome,
        reason=reason,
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


def _totals(rows: list[Row]) -> str:
    counters = [AgenticCounters.of(row) for row in rows]
    figures: dict[str, list[float | None]] = {
        "agent turns": [counted.turns for counted in counters],
        "tool-call messages": [row.telemetry.tool_call_messages for row in rows],
        "calls": [counted.emitted_calls for counted in counters],
        "tool errors": [counted.failed_calls for counted in counters],
        "summed seconds": [row.telemetry.wall_s for row in rows],
    }
    return ", ".join(
        f"{name} {'not recorded' if None in values else round(sum(filter(None, values)), 3)}"
        for name, values in figures.items()
    )


IMPORTER = Importer(
    "a results file, or a folder with results.json and simulations",
    import_tau2,
    [Option("timezone", "ZONE", "the zone of the machine that ran tau2-bench (default: this one's)")],
    unit="simulations",
)
