"""Writes a summary as JSON, as a page and as Markdown."""

from collections.abc import Sequence
from pathlib import Path

from pluggy import HookRelay

from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.records.files import write_record, write_text
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.summary import Summary


def write_results(
    summary: Summary,
    runs: Sequence[Run],
    *,
    hooks: HookRelay | None = None,
    json: Path | None = None,
    html: Path | None = None,
    markdown: Path | None = None,
) -> None:
    """Write a summary in each form that is given a path. `hooks` find the lanes that know the questions."""
    if json:
        write_record(json, summary)
    if html:
        from pytest_shiftedx.report.html import render_html

        write_text(html, render_html(summary, runs, hooks or standalone_hooks()))
    if markdown:
        from pytest_shiftedx.report.markdown import render_markdown

        write_text(markdown, render_markdown(summary))
