"""The tables of what each arm scored."""

from collections.abc import Iterator

from pytest_shiftedx.records.agentic import AgenticFigures, Ratio
from pytest_shiftedx.records.summary import ArmSummary, ContextFigures, LaneSummary, Length, Summary
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.report.tables import Axis, Cell, Line, Table, keys_of, labelled, tabulate

SHARES = Axis(0, 1)


def by_lane(summary: Summary) -> Iterator[tuple[str, ArmSummary, LaneSummary]]:
    """Yield each lane's results, with the arms next to each other."""
    for name in dict.fromkeys(name for arm in summary.arms for name in arm.lanes):
        yield from ((name, arm, arm.lanes[name]) for arm in summary.arms if name in arm.lanes)


def score_tables(summary: Summary) -> list[Table]:
    lines = [
        Line({"Lane": name, **keys_of(arm)}, _score(lane), list(lane_remarks(lane)))
        for name, arm, lane in by_lane(summary)
    ]
    notes = [
        f"Not run for {arm.name}: {', '.join(arm.lanes_not_run)}."
        for arm in summary.arms
        if arm.lanes_not_run
    ]
    legend = "Accuracy with its Wilson interval, wall time of a case, and median decode speed."
    return tabulate("Scores", lines, notes, legend)


def _score(lane: LaneSummary) -> dict[str, Cell | str]:
    return {
        "Passed": n.fraction(lane.passed, lane.graded) if lane.graded and not lane.void else "",
        "Accuracy": Cell("void", "bad") if lane.void else n.percent(lane.accuracy),
        "95% interval": Cell(n.span(lane.ci, n.percent), plot=SHARES.plot(lane.accuracy, lane.ci)),
        "p50": n.duration(lane.p50_ms),
        "p95": n.duration(lane.p95_ms),
        "tok/s": n.amount(lane.decode_tok_s),
    }


def lane_remarks(lane: LaneSummary) -> Iterator[str]:
    if lane.left_out:
        yield f"left out: {lane.left_out}"
    elif lane.partial:
        yield f"partial: {lane.graded + lane.outcomes.get('measured', 0):,} of {lane.planned:,} planned"
    yield from (
        n.counted(number, "error") if outcome == "error" else f"{number:,} {outcome}"
        for outcome, number in lane.outcomes.items()
        if number and outcome not in ("pass", "wrong")
    )
    if lane.empty:
        yield f"{lane.empty:,} empty"
    if lane.without_thought:
        yield f"{lane.without_thought:,} with no thought, though thinking was on"
    if lane.retries:
        yield f"{lane.retries:,} retried"
    if lane.traits.expects_tool_calls or lane.tool_call_messages:
        yield tool_call_messages(lane.tool_call_messages)
    if calibration := lane.calibration:
        stated = f", on {n.percent(calibration.coverage)} of answers" if calibration.coverage < 1 else ""
        yield f"ECE {n.ece(calibration.ece)} ({calibration.source}{stated})"
    if lane.warm_rows:
        yield f"{lane.warm_rows:,} timed with a warm cache"
    if lane.contended_rows:
        yield f"{lane.contended_rows:,} timed under concurrency"


def tool_call_messages(number: int | None) -> str:
    return f"tool_call_messages {n.count(number) or 'unknown'}"


def figure_tables(summary: Summary) -> list[Table]:
    """Return a table for each lane that has figures of its own."""
    lines: dict[str, list[Line]] = {}
    for name, arm, lane in by_lane(summary):
        if lane.figures and not lane.void:
            cells = {heading: _figure(value) for heading, value in lane.figures.items()}
            lines.setdefault(f"Figures of {name}", []).append(Line(keys_of(arm), cells))
    return [table for title, found in lines.items() for table in tabulate(title, found)]


def _figure(value: int | float | str | None) -> str:
    if isinstance(value, str):
        return value
    return n.count(value) if isinstance(value, int) else n.amount(value)


def trial_tables(summary: Summary) -> list[Table]:
    lines = []
    for name, arm, lane in by_lane(summary):
        if lane.trials and lane.trials.pass_k:
            most = max(lane.trials.pass_k)
            cells = {
                "Cases": n.count(lane.trials.cases),
                "k": n.count(most),
                "pass^k": n.percent(lane.trials.pass_k[most]),
                "Flip rate": n.percent(lane.trials.flip_rate),
            }
            lines.append(Line({"Lane": name, **keys_of(arm)}, cells))
    legend = "pass^k is the chance that k trials of a case all pass; the flip rate, that two trials disagree."
    return tabulate("Noise between trials", lines, legend=legend)


def family_tables(summary: Summary) -> list[Table]:
    results = [(name, arm, lane) for name, arm, lane in by_lane(summary) if len(lane.families) > 1]
    lines: dict[tuple[str, str], list[Line]] = {}
    for name, arm, lane in results:
        for family, tally in lane.families.items():
            if tally.accuracy is not None:
                cells: dict[str, Cell | str] = {
                    "Passed": n.fraction(tally.passed, tally.graded),
                    "Accuracy": Cell(n.percent(tally.accuracy), plot=SHARES.plot(tally.accuracy, None)),
                }
                line = Line({"Lane": name, "Family": family, **keys_of(arm)}, cells)
                lines.setdefault((name, family), []).append(line)
    return tabulate("Scores by family", [line for group in lines.values() for line in group])


def context_tables(summary: Summary) -> list[Table]:
    return [
        table
        for _, arm, lane in by_lane(summary)
        if lane.context and not lane.void
        for table in _context_grid(arm, lane.context)
    ]


def _context_grid(arm: ArmSummary, context: ContextFigures) -> list[Table]:
    grid = {(cell.tokens, cell.position): cell for cell in context.grid}
    positions = sorted({cell.position for cell in context.grid})
    lines = [
        Line(
            {"Tokens": n.count(length.tokens), **keys_of(arm)},
            {_place(at): _heat(grid.get((length.tokens, at))) for at in positions} | {"All": _heat(length)},
            [f"{length.ungraded:,} not graded" if length.ungraded else ""],
        )
        for length in context.lengths
    ]
    notes = [f"Effective length: {effective_length(context)}."]
    if (worst := context.worst_cell) and worst.passed < worst.graded:
        passed = n.fraction(worst.passed, worst.graded)
        notes.append(f"Worst cell: {passed} at {worst.tokens:,} tokens, position {_place(worst.position)}.")
    elif worst:
        notes.append("Worst cell: none, since every graded case passed.")
    legend = "Cases passed, by prompt length and by how far into the prompt the evidence lies."
    return tabulate("Context by length and position", lines, notes, legend)


def effective_length(context: ContextFigures) -> str:
    """One miss can move the length, so it never stands without its counts."""
    counts = ", ".join(
        f"{n.fraction(length.passed, length.graded)} at {length.tokens:,}" for length in context.lengths
    )
    reach = labelled("{} tokens", n.count(context.effective_length)) or "none"
    return f"{reach} (threshold {context.threshold * 100:g}%; {counts})"


def _place(position: float) -> str:
    return f"{position * 100:g}%"


def _heat(tally: Length | None) -> Cell:
    if tally is None or not tally.graded:
        return Cell("")
    return Cell(n.fraction(tally.passed, tally.graded), heat=tally.passed / tally.graded)


def agentic_tables(summary: Summary) -> list[Table]:
    lines, notes = [], []
    for _, arm, lane in by_lane(summary):
        if not (figures := lane.agentic) or lane.void:
            continue
        cells: dict[str, Cell | str] = {
            "Time to correct": _over(figures.time_to_correct_answer_s, n.seconds),
            "Loops to done": _over(figures.loops_to_done, n.amount),
            "Tool-call success": Cell(
                call_success(figures), "bad" if figures.tool_call_gate is False else ""
            ),
        }
        counters = {
            "forbidden": figures.forbidden_calls,
            "blocked as duplicates": figures.blocked_duplicates,
            "blocked as stalls": figures.blocked_stalls,
        }
        calls = [emitted_and_dispatched(figures)]
        calls += [f"{number:,} {what}" for what, number in counters.items() if number]
        remarks = [
            f"profile {figures.profile}",
            tool_call_messages(figures.tool_call_messages),
            f"calls: {', '.join(calls)}",
            labelled("{} in all", n.seconds(figures.wall_s)),
        ]
        if figures.profile != "baseline":
            if figures.correction_turns is not None:
                remarks.append(n.counted(figures.correction_turns, "correction turn"))
                remarks.append(
                    f"{figures.projections:,} projected, {figures.projected_passes:,} of them correct"
                )
            notes.append("Figures under a harness are those of the model and the harness together.")
        if figures.tool_call_gate is False:
            remarks.append(f"tool-call success is under its gate of {figures.min_tool_call_success:.0%}")
        lines.append(Line(keys_of(arm), cells, remarks))
        notes.append(
            f"Time: {figures.time_to_correct_answer_s.meaning}. Loops: {figures.loops_to_done.meaning}. "
            f"Success: {figures.tool_call_success.meaning}."
        )
    return tabulate("Agentic work", lines, notes)


def call_success(figures: AgenticFigures) -> str:
    success = figures.tool_call_success
    if success.total is None:
        return "unknown"
    return f"{n.percent(success.value)} of {success.denominator:,}" if success.denominator else "no calls"


def emitted_and_dispatched(figures: AgenticFigures) -> str:
    if figures.emitted_calls is None:
        return "not counted"
    return f"{figures.emitted_calls:,} emitted, {figures.dispatched_calls:,} dispatched"


def _over(ratio: Ratio, written: n.Format) -> str:
    if not ratio.denominator:
        return "none correct"
    return f"{written(ratio.value) or 'unknown'} over {ratio.denominator:,}"
