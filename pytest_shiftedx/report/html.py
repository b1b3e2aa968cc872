"""The report as one HTML file that makes no request."""

from base64 import b64encode
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader, StrictUndefined
from jinja2.bccache import Bucket
from markupsafe import Markup

from pytest_shiftedx import __version__
from pytest_shiftedx.records.files import read_text
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.summary import Summary
from pytest_shiftedx.report import case_list, costs, differences, drift, numbers, scores, verdicts
from pytest_shiftedx.report.run_details import contract_of
from pytest_shiftedx.report.tables import Table, marked_name, surface_of
from pytest_shiftedx.report.verdicts import Statement
from pytest_shiftedx.text import printable

if TYPE_CHECKING:
    from pytest_shiftedx.records.recording import Scorecard

TEMPLATES = Path(__file__).with_name("templates")
# A template, and what it shows as `part`. Only the templates in use are compiled.
Part = tuple[str, object]


def render_html(summary: Summary, runs: Sequence[Run]) -> str:
    def tables(*makers: Callable[[Summary], list[Table]], template: str = "table.html") -> list[Part]:
        return [(template, table) for make in makers for table in make(summary)]

    diagrams = [
        (f"{name}, {marked_name(arm)}", surface_of(arm), lane.calibration, lane.calibration.source)
        for name, arm, lane in scores.by_lane(summary)
        if lane.calibration
    ]
    listed = case_list.list_cases(summary, runs)
    contracts = [contract_of(run.manifest) for run in runs if run.manifest]
    sections: dict[str, list[Part]] = {
        "Scores": tables(
            scores.score_tables, scores.agentic_tables, scores.figure_tables, scores.trial_tables
        )
        + tables(scores.family_tables, template="folded.html"),
        "Differences": tables(differences.delta_tables, differences.speed_tables),
        "Drift": tables(drift.drift_tables),
        "Context": tables(scores.context_tables),
        "Calibration": [("reliability.html", diagrams)] if diagrams else [],
        "Speed": tables(costs.latency_tables, costs.acceptance_tables),
        "Energy": tables(costs.energy_tables),
        "Runs": [("terms.html", contracts)] if contracts else [],
        "Cases": [("cases.html", listed)] if listed.cases else [],
    }
    return _page(_title(summary), verdicts.statements(summary), summary.notes, sections)


def _title(summary: Summary) -> str:
    baselines = dict.fromkeys(comparison.baseline for comparison in summary.comparisons)
    others = ", ".join(arm.name for arm in summary.arms if arm.name not in baselines)
    labels = dict.fromkeys(arm.label for arm in summary.arms)
    return f"{others} against {', '.join(baselines)}" if baselines and len(labels) > 1 else ", ".join(labels)


def render_scorecard_html(card: "Scorecard") -> str:
    from pytest_shiftedx.report import recording  # no pytest run needs it

    sections: dict[str, list[Part]] = {
        "Scores": [("table.html", table) for table in recording.tables(card)],
        "Calibration": [("reliability.html", [recording.diagram(card)])] if card.calibration.bins else [],
        "Recording": [("terms.html", [recording.terms(card)])],
    }
    return _page(card.manifest.model, [], [], sections)


def _page(title: str, statements: list[Statement], notes: list[str], sections: dict[str, list[Part]]) -> str:
    used = {name: parts for name, parts in sections.items() if parts}
    page = _environment().get_template("page.html")
    return page.render(title=title, statements=statements, notes=notes, sections=used)


class _CompiledTemplates(FileSystemBytecodeCache):
    """Compiling would be a tenth of a short run. Jinja keeps these in a private temporary folder."""

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):  # a full disk there must not cost the report
            super().dump_bytecode(bucket)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        finalize=_visible,
    )
    with suppress(OSError, RuntimeError):  # there is no safe folder
        environment.bytecode_cache = _CompiledTemplates(pattern=f"shiftedx-{__version__}-%s.cache")
    # Neither holds template code, so neither is compiled.
    style, script = (read_text(TEMPLATES / name) for name in ("style.css", "filter.js"))
    environment.globals.update(
        n=numbers,
        version=__version__,
        style=Markup(style),
        script=Markup(script),
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
    environment.filters["cut"] = _cut
    return environment


def _visible(value: object) -> object:
    """Write control characters as escapes, so that text cannot hide or reorder what stands near it."""
    if type(value) is not str or value.isprintable():
        return value
    return "\n".join(printable(line.expandtabs(4)) for line in value.replace("\r\n", "\n").split("\n"))


def _cut(text: str) -> str:
    """Keep both ends of a long text: the answer is usually at the last."""
    half, extra = case_list.MOST_CHARACTERS // 2, len(text) - case_list.MOST_CHARACTERS
    if extra <= 0:
        return text
    return f"{text[:half]}\n[{numbers.counted(extra, 'more character')} in the ledger]\n{text[-half:]}"
