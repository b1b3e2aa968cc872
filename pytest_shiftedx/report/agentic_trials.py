"""What `summarize-agentic` prints: a table for each arm."""

from collections.abc import Iterator

from pytest_shiftedx.records.command_results import AgenticTrials, ArmTrials, Group
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.report.scores import call_success, emitted_and_dispatched, tool_call_messages
from pytest_shiftedx.report.tables import Line, Table, labelled, tabulate
from pytest_shiftedx.report.terminal import Screen


def render_trials(trials: AgenticTrials, width: int) -> str:
    screen = Screen(width, colour=False)
    blocks = [list(screen.table(table)) for arm in trials.arms for table in _tables(arm)]
    blocks += [
        screen.wrap(f"VIOLATION {each.rule}: {each.message}", later="  ") for each in trials.violations
    ]
    return "\n\n".join("\n".join(block) for block in blocks)


def _tables(arm: ArmTrials) -> list[Table]:
    marks = [f"{key} {arm.declared.get(key, 'undeclared')}" for key in ("surface", "backend")]
    marks += [mark for mark in ("diagnostic", "partial", "void") if getattr(arm, mark)]
    groups = [*arm.families.items(), ("all", arm.overall)]
    lines = [Line({"Family": family}, _cells(group), list(_remarks(group))) for family, group in groups]
    return tabulate(", ".join([arm.name, f"profile {arm.profile}", *marks]), lines, _notes(arm))


def _cells(group: Group) -> dict[str, str]:
    if not (figures := group.figures):
        return {"Passed": "void"}
    return {
        "Passed": n.fraction(group.passed, group.graded),
        "95% interval": n.span(group.ci, n.percent),
        "Time to correct": n.seconds(figures.time_to_correct_answer_s.value),
        "Loops to done": n.amount(figures.loops_to_done.value),
        "Tool-call success": call_success(figures),
    }


def _remarks(group: Group) -> Iterator[str]:
    if figures := group.figures:
        yield tool_call_messages(figures.tool_call_messages)
        yield "under the tool-call gate" if figures.tool_call_gate is False else ""
        yield f"{figures.projections:,} projected" if figures.projections else ""
    yield from (
        f"{number:,} {name}" for name, number in group.outcomes.items() if name not in ("pass", "wrong")
    )


def _notes(arm: ArmTrials) -> Iterator[str]:
    if not (figures := arm.overall.figures):
        return
    yield "Trials: " + ", ".join(n.fraction(trial.passed, trial.graded) for trial in arm.by_trial) + "."
    yield (
        f"Calls: {emitted_and_dispatched(figures)}"
        + labelled(", {} blocked as duplicates", n.count(figures.blocked_duplicates))
        + ". "
        + labelled("Wall time: {}. ", n.seconds(figures.wall_s))
        + labelled("Decode: {}.", n.amount(figures.decode_tok_s, "tok/s"))
    )
    yield f"Time: {figures.time_to_correct_answer_s.meaning}. Loops: {figures.loops_to_done.meaning}."
    if arm.profile != "baseline":
        turns = figures.correction_turns
        corrections = "" if turns is None else f"{n.counted(turns, 'correction turn')}. "
        yield f"{corrections}These are the figures of the model and the harness together."
