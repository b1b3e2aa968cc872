"""The summary as the terminal shows it: tables first, and the verdict last, where the eye lands."""

import io
import textwrap
from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from pytest_shiftedx.records.decision import Decision
from pytest_shiftedx.records.summary import Summary
from pytest_shiftedx.report import costs, depths, differences, drift, scores, traffic, verdicts
from pytest_shiftedx.report.causes import telling_differences
from pytest_shiftedx.report.decision_table import decision_notes, decision_table, skill_tables
from pytest_shiftedx.report.tables import Cell, Table, Tone, labelled, split_by_arm
from pytest_shiftedx.report.verdicts import Statement
from pytest_shiftedx.text import printable

TABLES = (
    scores.score_tables,
    scores.context_tables,
    scores.agentic_tables,
    scores.figure_tables,
    scores.trial_tables,
    costs.acceptance_tables,
    costs.energy_tables,
    differences.delta_tables,
    depths.depth_tables,
    traffic.traffic_tables,
    differences.speed_tables,
    drift.drift_tables,
)
NARROWEST, WIDEST = 40, 160
GAP = "  "
_COLOURS = {"": "", "good": "green", "bad": "red", "warn": "yellow"}


def render_terminal(summary: Summary, *, width: int, colour: bool) -> str:
    screen = Screen(width, colour)
    if summary.decision:
        return "\n\n".join(
            "\n".join(block) for block in _decision(summary, summary.decision, screen) if block
        )
    tables = [part for make in TABLES for table in make(summary) for part in screen.fitted(table)]
    blocks = [list(screen.table(table)) for table in tables]
    blocks.append([line for note in summary.notes for line in screen.wrap(note)])
    blocks += [list(screen.statement(verdict)) for verdict in verdicts.verdicts(summary)]
    blocks.append([line for gate in verdicts.gates(summary) for line in screen.statement(gate)])
    blocks += [list(screen.statement(violation)) for violation in verdicts.violations(summary)]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _decision(summary: Summary, decision: Decision, screen: "Screen") -> Iterator[list[str]]:
    """The answer, the deployments and their depths. Everything else is in the report."""
    yield screen.headline(decision.answer, "good" if decision.pick else "warn")
    yield list(screen.table(decision_table(decision)))
    yield list(_causes(decision, screen))
    yield from (list(screen.table(table)) for table in skill_tables(decision))
    yield from (
        list(screen.table(table))
        for make in (depths.depth_tables, traffic.traffic_tables)
        for table in make(summary)
    )
    yield [line for note in decision_notes(decision) for line in screen.wrap(note)]
    yield [line for advice in decision.advice for part in advice.split("\n") for line in screen.wrap(part)]
    yield ["To go on:", GAP + printable(decision.next)] if decision.next else []


def _causes(decision: Decision, screen: "Screen") -> Iterator[str]:
    causes = [(each.label, each.cause) for each in decision.candidates if each.cause]
    yield from screen.headline("What went wrong", "") if causes else ()
    for label, cause in causes:
        yield from screen.wrap(f"{label}: {cause.seen}", GAP, GAP * 3)
        for each in telling_differences(cause):
            yield from screen.wrap(f"differs: {each.text}", GAP * 2, GAP * 3)
            yield from (GAP * 3 + printable(line) for line in each.diff)
        yield from screen.wrap(labelled("a guess at the cause: {}", cause.guess or ""), GAP * 2)


class Screen:
    """Lays out tables and statements for one width. Text goes to rich as `Text`, so it is never markup."""

    def __init__(self, width: int, colour: bool) -> None:
        self.width = min(max(width, NARROWEST), WIDEST)
        # Panes keep a table narrow, so rich gets all the room and never cuts a figure or a name.
        self._console = Console(
            file=io.StringIO(), width=1 << 16, color_system="standard" if colour else None, no_color=False
        )

    def statement(self, statement: Statement) -> Iterator[str]:
        scope = labelled(" ({})", statement.scope)
        yield from self._heading(statement.word.upper(), f" {statement.subject}{scope}", statement.tone)
        for line in statement.lines:
            yield from self.wrap(line, GAP)
        for name, fact in statement.facts.items():
            yield from self.wrap(f"{name}: {fact}", GAP, GAP * 2)
        if statement.nodeids:
            yield f"{GAP}{statement.nodeids_title}:"
            yield from (GAP * 2 + printable(nodeid) for nodeid in statement.nodeids)  # whole, for pasting

    def headline(self, text: str, tone: Tone) -> list[str]:
        return [self._styled(line, f"bold {_COLOURS[tone]}") for line in self.wrap(text)]

    def fitted(self, table: Table) -> list[Table]:
        """Return the table, or one for each arm if it is too wide."""
        is_too_wide = len(self._panes(_widths(_grid(table)), len(table.keys))) > 1
        return split_by_arm(table) if is_too_wide else [table]

    def table(self, table: Table) -> Iterator[str]:
        yield from self._heading(table.title, labelled(": {}", table.scope), "")
        grid = _grid(table)
        widths = _widths(grid)
        for number, places in enumerate(self._panes(widths, len(table.keys))):
            head, *lines = self._pane([[row[at] for at in places] for row in grid], len(table.keys))
            yield head
            room = self.width - sum(widths[at] + len(GAP) for at in places) - len(GAP)
            for line, (_, _, remarks) in zip(lines, table.lines, strict=True):
                yield from self._with_remarks(line, "" if number else remarks, room)
        for note in table.notes:
            yield from self.wrap(note, GAP)

    def wrap(self, text: str, indent: str = "", later: str = "") -> list[str]:
        return textwrap.wrap(
            printable(text),
            self.width,
            initial_indent=indent,
            subsequent_indent=later or indent,
            break_long_words=False,
            break_on_hyphens=False,
        )

    def _heading(self, word: str, rest: str, tone: Tone) -> list[str]:
        first, *others = self.wrap(word + rest, later=GAP * 2)
        return [self._styled(first[: len(word)], f"bold {_COLOURS[tone]}") + first[len(word) :], *others]

    def _panes(self, widths: Sequence[int], keys: int) -> list[list[int]]:
        """Split a table that is still too wide into several, each of which repeats the keys."""
        panes = [list(range(keys))]
        for place in range(keys, len(widths)):
            needed = sum(widths[at] + len(GAP) for at in (*panes[-1], place))
            if needed > self.width and len(panes[-1]) > keys:
                panes.append(list(range(keys)))
            panes[-1].append(place)
        return panes

    def _pane(self, rows: list[list[Text]], keys: int) -> list[str]:
        """Return one line for each row. Keys stand on the left, and figures on the right."""
        pane = RichTable(box=None, show_header=False, padding=(0, 0, 0, len(GAP)))
        for place in range(len(rows[0])):
            pane.add_column(justify="left" if place < keys else "right", no_wrap=True)
        for row in rows:
            pane.add_row(*row)
        return self._rendered(pane).removesuffix("\n").split("\n")

    def _with_remarks(self, line: str, remarks: str, room: int) -> list[str]:
        if not remarks:
            return [line.rstrip()]
        if cell_len(printable(remarks)) <= room:
            return [line + GAP + self._styled(printable(remarks), "dim")]
        return [line.rstrip(), *(self._styled(each, "dim") for each in self.wrap(remarks, GAP * 2))]

    def _styled(self, text: str, style: str) -> str:
        return self._rendered(Text(text, style))

    def _rendered(self, what: Text | RichTable) -> str:
        with self._console.capture() as capture:
            self._console.print(what, end="")
        return capture.get()


def _grid(table: Table) -> list[list[Text]]:
    """Return the heads, and then the cells of each line."""

    def shown(cell: Cell) -> Text:
        return Text(printable(cell.text) or "-", _COLOURS[cell.tone])

    heads = [Text(printable(name), "dim") for name in (*table.keys, *table.columns)]
    return [heads, *([*map(shown, [*map(Cell, keys), *cells])] for keys, cells, _ in table.lines)]


def _widths(grid: list[list[Text]]) -> list[int]:
    return [max(text.cell_len for text in column) for column in zip(*grid, strict=True)]
