"""The top of the page: what may ship, in one sentence, and what to run next."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from pytest_shiftedx.records.manifest import Limits, Manifest
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.summary import Comparison, Summary
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.report.page.ranking import Candidate, Ranking, manifests_of
from pytest_shiftedx.report.scores import by_lane
from pytest_shiftedx.report.tables import Tone, labelled
from pytest_shiftedx.text import listed

COMPARE = ["shiftedx-bench", "compare"]
MOST_FIGURES = 8


@dataclass(frozen=True)
class Figure:
    value: str
    name: str
    detail: str = ""


@dataclass(frozen=True)
class Answer:
    headline: str
    tone: Tone
    sentence: str
    figures: list[Figure] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    command: str | None = None


def answer_of(summary: Summary, ranking: Ranking, runs: Sequence[Run]) -> Answer:
    if not ranking.candidates:
        return _without_comparison(summary, runs)
    best, alone = ranking.pick or ranking.candidates[0], len(ranking.candidates) == 1
    tone: Tone = "good" if ranking.pick else "bad" if best.tone == "bad" else "warn"
    if ranking.pick or (alone and best.tone):
        headline = f"{best.name} {best.standing}"
    else:
        headline = "No candidate may ship yet" if tone == "warn" else "No candidate may ship"
    figures = _figures(best, ranking) if ranking.pick or alone else []
    if decision := summary.decision:
        return Answer(headline, tone, decision.answer, figures, decision.advice, decision.next)
    advice, command = ([], None) if ranking.pick else _next_step(summary, ranking, runs)
    return Answer(headline, tone, _sentence(best, ranking), figures, advice, command)


def _sentence(best: Candidate, ranking: Ranking) -> str:
    baseline = best.comparison.baseline if best.comparison else ""
    if best.may_ship:
        others = listed(
            candidate.name for candidate in ranking.candidates if candidate.may_ship and candidate is not best
        )
        return (
            f"Ship {best.name}: over {n.counted(best.pairs, 'case')}, any loss against {baseline} is within "
            f"{ranking.margin * 100:g} points{labelled(', and {} may ship too', others)}."
        )
    subject = "" if len(ranking.candidates) == 1 else f"{best.name} comes closest, but "
    until = " for now" if best.status == "undecided" else ""
    return f"Keep {baseline}{until}: {subject}{best.reasons[0]}."


def _figures(candidate: Candidate, ranking: Ranking) -> list[Figure]:
    share = (
        candidate.size_bytes / ranking.baseline_size
        if candidate.size_bytes and ranking.baseline_size
        else None
    )
    speed_ci = candidate.comparison.speed_ci if candidate.comparison else None
    figures = [
        Figure(n.points(candidate.delta), "points of score", n.span(candidate.ci, n.points)),
        Figure(n.size(candidate.size_bytes), "in size", f"{share:.0%} of the baseline" if share else ""),
        Figure(
            n.ratio(candidate.speed_ratio),
            "decode speed",
            n.span(speed_ci, n.ratio) or "against the baseline",
        ),
        Figure(n.amount(candidate.kl), "drift", "KL, nats a token"),
    ]
    return [figure for figure in figures if figure.value]


def _next_step(summary: Summary, ranking: Ranking, runs: Sequence[Run]) -> tuple[list[str], str | None]:
    """Return the advice, and a `compare` command for the candidates that it could still clear."""
    comparisons = [candidate.comparison for candidate in ranking.candidates if candidate.comparison]
    hopeful = [each for each in comparisons if each.status != "rejected"]
    baseline = comparisons[0].baseline
    if not hopeful:
        advice = f"More cases would not help. Try a candidate that is closer to {baseline}:"
        if any(each.kind == "violation" for each in comparisons[0].obstacles):
            return list(_advice(comparisons[0])), None
        return [*_advice(comparisons[0]), advice], _compare(summary, runs, baseline, [])
    advice_for_best = list(_advice(hopeful[0]))
    unsettled = [each.candidate for each in hopeful if each.verdict != "non-inferior"]
    if not unsettled or len(ranking.baselines) > 1:
        return advice_for_best, None
    if summary.arm(baseline).run_ids == summary.arm(unsettled[0]).run_ids:
        return [*advice_for_best, "Give the variant file to `shiftedx-bench compare --variants`."], None
    how = "This command asks cases until each candidate is cleared or rejected:"
    return [*advice_for_best, how], _compare(summary, runs, baseline, unsettled)


def _advice(comparison: Comparison) -> Iterator[str]:
    kinds, name = {each.kind for each in comparison.obstacles}, comparison.candidate
    if "violation" in kinds:
        yield "Follow the way out that each violation names, and run again."
    if "missing" in kinds:
        yield "Some cases have no result. Name the same output again to ask only those."
    if "partial" in kinds:
        yield "Run the whole workload on both arms."
    if kinds & {"critical", "own-critical", "collapse", "lane-at-zero"}:
        yield f"Read the cases that {name} lost, under “What broke?”."
    if "limit" in kinds:
        yield f"{name} misses a limit that was set for it. Try another candidate, or reconsider the limit."
    if kinds & {"insensitive", "unverified", "unchecked-limit"}:
        yield "This comparison cannot clear a candidate. Remove the cause named in the table, and run again."
    if comparison.verdict == "inconclusive" and comparison.cases_needed:
        yield f"About {comparison.cases_needed:,} cases would settle the change in {name}'s score."


def _compare(summary: Summary, runs: Sequence[Run], baseline: str, candidates: list[str]) -> str:
    """Words in capitals stand for what the runs do not tell."""
    manifests = [next(iter(manifests_of(summary.arm(name), runs)), None) for name in (baseline, *candidates)]
    places = [manifest and _deployment(manifest) for manifest in manifests]
    # Arms that took turns at one address cannot both be reached there.
    known = [place if places.count(place) == 1 else None for place in places]
    words = [
        f"{name}={place or 'FILE_OR_URL'}" for name, place in zip((baseline, *candidates), known, strict=True)
    ]
    options = manifests[0].rerun_options if manifests[0] else []
    own = ("--shiftedx-cases=", "--shiftedx-match=", "--shiftedx-column=", "--shiftedx-api-key-env=")
    kept = [option.replace("--shiftedx-", "--", 1) for option in options if option.startswith(own)]
    if summary.limits.margin != Limits().margin:
        kept.append(f"--margin={summary.limits.margin:g}")
    return shlex.join([*COMPARE, *words, *([] if candidates else ["CANDIDATE"]), *kept])


def _deployment(manifest: Manifest) -> str | None:
    """Return the deployment as `compare` takes it: a .gguf file, or the address of a running server."""
    if (weights := manifest.server.weights_path or manifest.model).endswith(".gguf"):
        return weights
    if any(option.startswith("--shiftedx-endpoint=") for option in manifest.rerun_options):
        return f"{manifest.endpoints[0]}#{manifest.model}" if manifest.endpoints else None
    return None


def _without_comparison(summary: Summary, runs: Sequence[Run]) -> Answer:
    sentence = "Nothing was compared, so these scores do not say what may ship."
    if len(summary.arms) > 1:
        advice = "Give `shiftedx-bench summarize` the arm that you trust as its `--baseline`."
        return Answer("No decision", "", sentence, advice=[advice])
    figures = [
        Figure(n.percent(lane.accuracy), name, f"{lane.passed:,} of {lane.graded:,} passed")
        for name, _, lane in by_lane(summary)
        if lane.accuracy is not None
    ]
    advice = "Name this run with `--shiftedx-baseline` when you test the next deployment, or compare the two:"
    command = _compare(summary, runs, summary.arms[0].name, []) if summary.arms else None
    return Answer("No decision", "", sentence, figures[:MOST_FIGURES], [advice], command)
