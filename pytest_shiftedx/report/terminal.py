"""The scorecard that ends a run. The verdict comes last, where the eye lands."""

import textwrap
import unicodedata
from collections.abc import Iterator, Sequence

from pytest_shiftedx.records.summary import Summary
from pytest_shiftedx.report import costs, differences, drift, scores, verdicts
from pytest_shiftedx.report.tables import Cell, Table, labelled, split_by_arm
from pytest_shiftedx.report.verdicts import Statement
from pytest_shiftedx.text import printable

TABLES = (
    scores.score_tables,
    scores.context_tables,
    scores.agentic_tables,
    scores.trial_tables,
    costs.acceptance_tables,
    costs.energy_tables,
    differences.delta_tables,
    differences.speed_tables,
    drift.drift_tables,
)
NARROWEST, WIDEST = 40, 160
GAP = "  "
_STYLES = {"good": "32", "bad": "31", "warn": "33", "bold": "1", "faint": "2"}


def render_terminal(summary: Summary, *, width: int, colour: bool) -> str:
    screen = Screen(width, colour)
    tables = [part for make in TABLES for table in make(summary) for part in screen.fitted(table)]
    blocks = [list(screen.table(table)) for table in tables]
    blocks.append([line for note in summary.notes for line in screen.wrap(note)])
    blocks += [list(screen.statement(verdict)) for verdict in verdicts.verdicts(summary)]
    blocks.append([line for gate in verdicts.gates(summary) for line in screen.statement(gate)])
    blocks += [list(screen.statement(violation)) for violation in verdicts.violations(summary)]
    return "\n\n".join("\n".join(block) for block in blocks if block)


class Screen:
    """Lays text out by hand, since importing a table library would cost more than a short run."""

    def __init__(self, width: int, colour: bool) -> None:
        self.width, self.colour = min(max(width, NARROWEST), WIDEST), colour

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

    def fitted(self, table: Table) -> list[Table]:
        is_too_wide = len(self._panes(_grid(table)[1], len(table.keys))) > 1
        return split_by_arm(table) if is_too_wide else [table]

    def table(self, table: Table) -> Iterator[str]:
        yield from self._heading(table.title, labelled(": {}", table.scope), "")
        grid, widths = _grid(table)
        for number, places in enumerate(self._panes(widths, len(table.keys))):
            lines = [
                self._line([row[at] for at in places], [widths[at] for at in places], table) for row in grid
            ]
            yield self._styled(lines[0], "faint")
            room = self.width - sum(widths[at] + len(GAP) for at in places) - len(GAP)
            for line, (_, _, remarks) in zip(lines[1:], table.lines, strict=True):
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

    def _heading(self, word: str, rest: str, tone: str) -> list[str]:
        first, *others = self.wrap(word + rest, later=GAP * 2)
        return [self._styled(first[: len(word)], "bold", tone) + first[len(word) :], *others]

    def _panes(self, widths: Sequence[int], keys: int) -> list[list[int]]:
        """Split a table that is still too wide into several, each of which repeats the keys."""
        panes = [list(range(keys))]
        for place in range(keys, len(widths)):
            needed = sum(widths[at] + len(GAP) for at in (*panes[-1], place))
            if needed > self.width and len(panes[-1]) > keys:
                panes.append(list(range(keys)))
            panes[-1].append(place)
        return panes

    def _line(self, cells: Sequence[Cell], widths: Sequence[int], table: Table) -> str:
        line = ""
        for place, (cell, width) in enumerate(zip(cells, widths, strict=True)):
            text, padding = self._styled(_shown(cell), cell.tone), " " * (width - _columns(_shown(cell)))
            line += GAP + (text + padding if place < len(table.keys) else padding + text)
        return line

    def _with_remarks(self, line: str, remarks: str, room: int) -> list[str]:
        if not remarks:
            return [line.rstrip()]
        if _columns(printable(remarks)) <= room:
            return [line + GAP + self._styled(printable(remarks), "faint")]
        return [line.rstrip(), *(self._styled(each, "faint") for each in self.wrap(remarks, GAP * 2))]

    def _styled(self, text: str, *styles: str) -> str:
        codes = ";".join(_STYLES[style] for style in styles if style)
        return f"\x1b[{codes}m{text}\x1b[0m" if codes and self.colour else text


def _grid(table: Table) -> tuple[list[list[Cell]], list[int]]:
    """Return the cells under their heads, and each column's width."""
    grid = [[Cell(name) for name in (*table.keys, *table.columns)]]
    grid += [[*map(Cell, keys), *cells] for keys, cells, _ in table.lines]
    return grid, [max(_columns(_shown(cell)) for cell in column) for column in zip(*grid, strict=True)]


def _shown(cell: Cell) -> str:
    return printable(cell.text) or "-"


def _columns(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)
