"""The report as one HTML file that makes no request."""

import json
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
from pluggy import HookRelay

from pytest_shiftedx import __version__
from pytest_shiftedx.records.files import read_text
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.summary import Summary
from pytest_shiftedx.report import costs, depths, differences, drift, numbers, scores, traffic, verdicts
from pytest_shiftedx.report.causes import explain_command, telling_differences
from pytest_shiftedx.report.decision_table import memory_terms, skill_tables
from pytest_shiftedx.report.page import coverage, depth_plots, plots
from pytest_shiftedx.report.page.answer import answer_of
from pytest_shiftedx.report.page.cases import link, list_cases
from pytest_shiftedx.report.page.losses import losses_of
from pytest_shiftedx.report.page.ranking import Ranking, rank
from pytest_shiftedx.report.picture import PICTURE, picture_of
from pytest_shiftedx.report.tables import Table, labelled, marked_name, surface_of
from pytest_shiftedx.report.verdicts import Statement
from pytest_shiftedx.text import visible

if TYPE_CHECKING:
    from pytest_shiftedx.records.recording import Scorecard

TEMPLATES = Path(__file__).with_name("templates")
# A template, and what it shows as `part`. Only the templates in use are compiled.
Part = tuple[str, object]
# Each section's heading and parts, by its id.
Sections = dict[str, tuple[str, list[Part]]]


def render_html(summary: Summary, runs: Sequence[Run], hooks: HookRelay) -> str:
    """`hooks` find the lanes, which know the questions."""
    ranking = rank(summary, runs)
    listed = list_cases(summary, ranking, runs, hooks)
    figures = _figures(summary)
    cases: Sections = {"cases": ("Cases", [("cases.html", listed)] if listed.total else [])}
    checks = {
        "evidence": plots.evidence(ranking),
        "verdicts": verdicts.verdicts(summary),
        "gates": summary.gates,
        "notes": [*summary.notes, *_decision_notes(summary)],
        "gaps": coverage.not_covered(summary),
        "ran": coverage.what_ran(summary, runs),
        "mix": coverage.mix_tables(summary),
    }
    urgent, others = _violations(summary, ranking)
    aside: list[Part] = [("alert.html", each) for each in others]
    trust: Sections = {"trust": ("Can I believe it?", [*aside, ("trust.html", checks)])}
    if ranking.candidates:
        losses = losses_of(ranking, listed.faults)
        causes: Sections = {"causes": ("What went wrong?", _causes(summary, ranking, runs))}
        sections: Sections = {
            **({} if ranking.pick else causes),
            "candidates": ("What does each candidate cost?", _costs(summary, ranking)),
            "depths": ("How deep does it hold?", _depths(summary, ranking)),
            "traffic": (
                "What changed in your traffic?",
                [("table.html", each) for each in traffic.traffic_tables(summary)],
            ),
            **causes,
            "losses": ("What broke?", [("losses.html", losses)] if losses else []),
            **trust,
            **cases,
            "figures": ("All figures", [("folded.html", each) for each in figures.items() if each[1][1]]),
        }
    else:
        sections = figures | trust | cases
    # A failed gate is news only if no candidate's standing accounts for it.
    is_news = all(candidate.may_ship for candidate in ranking.candidates) and not summary.decision
    failed = [gate for gate in verdicts.gates(summary) if is_news and gate.tone == "bad"]
    return _page(
        _title(summary, ranking),
        sections,
        answer=answer_of(summary, ranking, runs),
        alerts=urgent + failed,
        ranking=ranking,
        counts=listed.counts,
    )


def _causes(summary: Summary, ranking: Ranking, runs: Sequence[Run]) -> list[Part]:
    decision, files = summary.decision, runs[0].files if runs else None
    found = [
        (
            each,
            cause,
            telling_differences(cause),
            files and explain_command(decision, files.path.parent, each.name),
        )
        for each in ranking.candidates
        if decision and each.result and (cause := each.result.cause)
    ]
    return [("causes.html", found)] if found else []


def _costs(summary: Summary, ranking: Ranking) -> list[Part]:
    parts: list[Part] = [("candidates.html", plots.trade_off(ranking))]
    if decision := summary.decision:
        parts += [("table.html", table) for table in skill_tables(decision)]
        parts += (
            [("picture.html", (PICTURE, b64encode(drawn).decode()))]
            if (drawn := picture_of(decision))
            else []
        )
    return parts


def _depths(summary: Summary, ranking: Ranking) -> list[Part]:
    drawn: list[Part] = [("depths.html", found)] if (found := depth_plots.depth_plots(ranking)) else []
    return [*drawn, *(("table.html", table) for table in depths.depth_tables(summary))]


def _decision_notes(summary: Summary) -> list[str]:
    decision = summary.decision
    return (
        list(filter(None, [labelled("Memory is {}.", memory_terms(decision)), *decision.notes]))
        if decision
        else []
    )


def _violations(summary: Summary, ranking: Ranking) -> tuple[list[Statement], list[Statement]]:
    """Return those that bear on the answer, and those of candidates further down the ranking."""
    lower = {candidate.name for candidate in ranking.candidates[1:]}
    urgent = [each for each in summary.violations if each.arm not in lower]
    others = [each for each in summary.violations if each.arm in lower]
    return (
        verdicts.violations(summary.model_copy(update={"violations": urgent})),
        verdicts.violations(summary.model_copy(update={"violations": others})),
    )


def _figures(summary: Summary) -> Sections:
    def tables(*makers: Callable[[Summary], list[Table]]) -> list[Part]:
        return [("table.html", table) for make in makers for table in make(summary)]

    diagrams = [
        (f"{name}, {marked_name(arm)}", surface_of(arm), lane.calibration, lane.calibration.source)
        for name, arm, lane in scores.by_lane(summary)
        if lane.calibration
    ]
    by_lane = tables(scores.score_tables, scores.agentic_tables, scores.figure_tables, scores.trial_tables)
    if families := tables(scores.family_tables):
        by_lane.append(("folded.html", ("families", ("Scores by family", families))))
    return {
        "scores": ("Scores", by_lane),
        "differences": ("Differences", tables(differences.delta_tables, differences.speed_tables)),
        "drift": ("Drift", tables(drift.drift_tables)),
        "context": ("Context", tables(scores.context_tables)),
        "calibration": ("Calibration", [("reliability.html", diagrams)] if diagrams else []),
        "speed": ("Speed", tables(costs.latency_tables, costs.acceptance_tables)),
        "energy": ("Energy", tables(costs.energy_tables)),
    }


def _title(summary: Summary, ranking: Ranking) -> str:
    if not ranking.candidates:
        return ", ".join(dict.fromkeys(arm.label for arm in summary.arms))
    names = [candidate.name for candidate in ranking.candidates]
    candidates = names[0] if len(names) == 1 else numbers.counted(len(names), "candidate")
    return f"{candidates} against {', '.join(ranking.baselines)}"


def render_scorecard_html(card: "Scorecard") -> str:
    from pytest_shiftedx.report import recording  # no pytest run needs it

    diagrams: list[Part] = [("reliability.html", [recording.diagram(card)])] if card.calibration.bins else []
    sections: Sections = {
        "scores": ("Scores", [("table.html", table) for table in recording.tables(card)]),
        "calibration": ("Calibration", diagrams),
        "recording": ("Recording", [("terms.html", recording.terms(card))]),
    }
    return _page(card.manifest.model, sections, answer=None, alerts=[])


def _page(title: str, sections: Sections, **shown: object) -> str:
    used = {name: (heading, parts) for name, (heading, parts) in sections.items() if parts}
    return _environment().get_template("page.html").render(title=title, sections=used, **shown)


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
        finalize=lambda value: visible(value) if type(value) is str else value,
    )
    with suppress(OSError, RuntimeError):  # there is no safe folder
        environment.bytecode_cache = _CompiledTemplates(pattern=f"shiftedx-{__version__}-%s.cache")
    # Neither holds template code, so neither is compiled.
    style, script = (read_text(TEMPLATES / name) for name in ("style.css", "page.js"))
    environment.globals.update(
        n=numbers,
        link=link,
        version=__version__,
        style=Markup(style),
        script=Markup(script),
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
    environment.filters["script_data"] = _script_data
    return environment


def _script_data(data: object) -> Markup:
    """Return JSON that cannot end the script element which holds it."""
    return Markup(json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c"))
