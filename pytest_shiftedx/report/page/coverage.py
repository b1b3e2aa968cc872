"""What was really run, on what, and what was not."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from pytest_shiftedx.lanes.registry import CARD_LANES
from pytest_shiftedx.records.base import grouped
from pytest_shiftedx.records.decision import Decision
from pytest_shiftedx.records.manifest import Manifest
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.summary import ArmSummary, Summary
from pytest_shiftedx.records.variants import Variant
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.report.run_details import settings, thinking
from pytest_shiftedx.report.tables import Line, Table, labelled, marked_name, surface_of, tabulate
from pytest_shiftedx.text import listed

Terms = dict[str, str]
_IN_SURFACE = ("surface", "backend")


@dataclass(frozen=True)
class WhatRan:
    shared: Terms
    """What holds for every arm."""
    arms: dict[str, Terms]


def what_ran(summary: Summary, runs: Sequence[Run]) -> WhatRan:
    arms = {marked_name(arm): _terms(arm, runs) | _files(arm, summary.decision) for arm in summary.arms}
    first, *others = list(arms.values()) or [{}]
    shared = {name: term for name, term in first.items() if all(each.get(name) == term for each in others)}
    own = {arm: {name: terms[name] for name in terms if name not in shared} for arm, terms in arms.items()}
    return WhatRan(shared, {arm: terms for arm, terms in own.items() if terms})


def _terms(arm: ArmSummary, runs: Sequence[Run]) -> Terms:
    asked: dict[str, set[str]] = defaultdict(set)
    requests: dict[str, list[str]] = defaultdict(list)
    found: dict[str, list[str]] = defaultdict(list)
    for run in runs:
        rows = [row for row in run.rows if row.run_id in arm.run_ids and row.variant == arm.variant]
        for row in rows:
            asked[row.lane] |= {row.case_id} if row.outcome != "skipped" else set()
        if (manifest := run.manifest) and manifest.run_id in arm.run_ids:
            variant = next(
                (each for each in manifest.variants.variants if each.name == arm.variant), Variant()
            )
            for name, term in _run_terms(manifest, variant).items():
                found[name].append(term)
            for lane in {row.lane for row in rows} & arm.lanes.keys():
                fields = manifest.request | variant.request | arm.lanes[lane].traits.request
                requests[lane].append(settings(fields))
    counts = [f"{lane} {len(asked[lane]):,}" for lane in arm.lanes if asked[lane]]
    terms = {
        "Asked": f"{n.counted(sum(map(len, asked.values())), 'case')}{labelled(': {}', ', '.join(counts))}"
    }
    terms |= {name: _distinct(each) for name, each in found.items()}
    terms["Surface"] = surface_of(arm)
    lanes_by_request = grouped(arm.lanes, lambda lane: _distinct(requests[lane]))
    terms |= {f"Request in {', '.join(lanes)}": request for request, lanes in lanes_by_request.items()}
    return {name: term for name, term in terms.items() if term}


def _distinct(terms: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(filter(None, terms)))


def _run_terms(manifest: Manifest, variant: Variant) -> Terms:
    server = manifest.server
    return {
        "Model": manifest.model,
        "Weights": ", ".join(filter(None, [server.weights_type, *(server.adapters or [])])),
        "Runtime": " ".join(filter(None, [manifest.dialect, server.build])),
        "Server's command": (manifest.start_command or "").partition("=")[2],
        "Context window": labelled("{} tokens", n.count(server.context_window)),
        "Imported from": manifest.source if manifest.source != "pytest" else "",
        "Workload": manifest.workload.name,
        "Thinking": thinking(variant),
        "Changed for the server": "; ".join(server.adjusted.changes()),
        "Trials": n.count(manifest.trials),
        "Workers": n.count(manifest.concurrency) if manifest.concurrency > 1 else "",
        "Sandbox": manifest.sandbox or "",
        **{
            f"Declared {key.replace('_', ' ')}": value
            for key, value in manifest.declared.items()
            if key not in _IN_SURFACE
        },
        "Started": manifest.started_at.strftime("%Y-%m-%d %H:%M %Z") if manifest.started_at else "",
        "Run": manifest.run_id,
    }


def _files(arm: ArmSummary, decision: Decision | None) -> Terms:
    results = [decision.baseline_result, *decision.candidates] if decision else []
    for result in (result for result in results if result.label == arm.name):
        used = result.tokens
        spent = f"{used.prompt:,} of prompt ({used.cached:,} cached), {used.completion:,} written"
        terms = {"SHA-256": ", ".join(result.sha256), "Tokens": spent if used.prompt else ""}
        if decision and decision.mix and result is decision.baseline_result:
            terms["With the pilot"] = n.counted(result.cases, "case")
        return {name: term for name, term in terms.items() if term}
    return {}


def not_covered(summary: Summary) -> list[str]:
    """Return each gap once, with the arms that it holds for unless it holds for all."""
    gaps = defaultdict(list)
    for arm in summary.arms:
        for gap in _gaps(arm):
            gaps[gap].append(arm.name)
    lines = [
        gap if len(arms) == len(summary.arms) else f"{listed(arms)}: {gap}" for gap, arms in gaps.items()
    ]
    planned = {lane for arm in summary.arms for lane in (*arm.lanes, *arm.lanes_not_run)}
    if absent := [lane for lane in CARD_LANES if lane not in planned]:
        lines.append(f"Not in the workload: {listed(absent)}.")
    if decision := summary.decision:
        if left_out := [part.family for part in decision.mix if part.left_out]:
            lines.append(f"The pilot left out {len(left_out):,} of {len(decision.mix):,} families of cases.")
        if untested := [each.label for each in decision.candidates if each.status == "untested"]:
            lines.append(f"Not tested: {listed(untested)}.")
    if undeclared := [thing for each in summary.comparisons for thing in each.undeclared]:
        lines.append(f"Not declared, so it may differ between the arms: {listed(undeclared)}.")
    return lines


def _gaps(arm: ArmSummary) -> Iterator[str]:
    if arm.lanes_not_run:
        yield f"Not run: {listed(arm.lanes_not_run)}."
    if arm.stopped_early:
        yield "The run stopped early, once it had regressed."
    if arm.diagnostic:
        yield "Only cases that were picked by id were asked."
    for name, lane in arm.lanes.items():
        if lane.left_out:
            yield f"The lane {name} was left out: {lane.left_out.removesuffix('.')}."
        if lane.void:
            yield f"A violation voids the lane {name}."
        if lane.missing:
            yield f"No result for {lane.missing:,} of {lane.planned:,} planned in {name}."
        if skipped := lane.outcomes.get("skipped"):
            yield f"Skipped {skipped:,} in {name}."


def mix_tables(summary: Summary) -> list[Table]:
    lines = [
        Line(
            {"Lane": part.lane, "Family": part.family},
            {
                "Level": n.count(part.level),
                "Share": n.percent(part.share or None),
                "Pilot passed": n.fraction(part.pilot_passed, part.pilot_asked) if part.pilot_asked else "",
            },
            [labelled("left out: {}", part.left_out or "")],
        )
        for part in (summary.decision.mix if summary.decision else [])
    ]
    legend = "The margin refers to the mean score over these families, in these shares."
    return tabulate("The mix of cases", lines, legend=legend)
