"""A summary in Markdown, for a CI job's page. The model card shares its tables and its escaping."""

import re

from pytest_shiftedx.records.summary import Summary
from pytest_shiftedx.report import costs, depths, differences, drift, scores, traffic, verdicts
from pytest_shiftedx.report.decision_table import decision_notes, decision_table
from pytest_shiftedx.report.tables import Table
from pytest_shiftedx.report.verdicts import Statement
from pytest_shiftedx.text import printable

TABLES = (
    scores.score_tables,
    differences.delta_tables,
    depths.depth_tables,
    traffic.traffic_tables,
    differences.speed_tables,
    drift.drift_tables,
    scores.context_tables,
    scores.agentic_tables,
    scores.figure_tables,
    scores.trial_tables,
    costs.acceptance_tables,
    costs.energy_tables,
)
# Markup anywhere; an underscore, except inside a word; what starts a link or a list.
_MARKUP = re.compile(
    r"[\\`*\[\]<>|&~#$@{}]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]",
    re.IGNORECASE,
)


def render_markdown(summary: Summary) -> str:
    blocks = ["## pytest-shiftedx"]
    if decision := summary.decision:
        blocks += [f"**{escape(decision.answer)}**", pipe_table(decision_table(decision))]
        blocks += map(escape, [*decision_notes(decision), *decision.advice])
    blocks += [block for statement in verdicts.statements(summary) for block in _statement(statement)]
    blocks += map(escape, summary.notes)
    for table in (table for make in TABLES for table in make(summary)):
        blocks += [f"### {table.title}", escape(table.scope), pipe_table(table)]
        blocks += map(escape, [*table.notes, table.legend])
    return "\n\n".join(filter(None, blocks)) + "\n"


def escape(text: str) -> str:
    """Return `text` as one line in which nothing is read as markup."""
    escaped = _MARKUP.sub(r"\\\g<0>", printable(text).strip())
    return re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", escaped)


def pipe_table(table: Table) -> str:
    remarked = any(remarks for *_, remarks in table.lines)
    rule = ["---"] * len(table.keys) + ["---:"] * len(table.columns) + (["---"] if remarked else [])
    rows = [[*table.keys, *table.columns, "Notes"]]
    rows += [[*keys, *(cell.text or "-" for cell in cells), remarks] for keys, cells, remarks in table.lines]
    # A cell cannot start a list, so a leading minus needs no escape there.
    head, *body = ([re.sub(r"^\\([-+])", r"\1", escape(text)) for text in row[: len(rule)]] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *body))


def _statement(statement: Statement) -> list[str]:
    blocks = [
        f"### {statement.word.capitalize()}: {escape(statement.subject)}",
        escape(statement.scope),
        *map(escape, statement.lines),
        "\n".join(f"- **{name}:** {escape(fact)}" for name, fact in statement.facts.items()),
    ]
    if statement.nodeids:  # an indented block has no fence that its text could close
        lines = (f"    {printable(nodeid)}" for nodeid in statement.nodeids)
        blocks += [f"{statement.nodeids_title}:", "\n".join(lines)]
    return blocks
