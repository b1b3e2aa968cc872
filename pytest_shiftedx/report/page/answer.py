"""The top of the page: what may ship, in one sentence, and what to run next."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from pytest_shiftedx.analysis.paired.fixed import fewest_to_clear
from pytest_shiftedx.options import OPTIONS
from pytest_shiftedx.records.files import load
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.study import STUDY_FILE, Study
from pytest_shiftedx.records.summary import Comparison, Summary
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.report.page.ranking import Candidate, Ranking
from pytest_shiftedx.report.scores import by_lane
from pytest_shiftedx.report.tables import Tone, labelled
from pytest_shiftedx.text import listed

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
    if ranking.best_fit:
        headline, tone = f"{best.name} is the best that fits", "warn"
    elif ranking.pick or (alone and best.tone):
        headline = f"{best.name} {best.standing}"
    else:
        headline = "No candidate may ship yet" if tone == "warn" else "No candidate may ship"
    figures = _figures(best, ranking) if ranking.pick or ranking.best_fit or alone else []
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
    speed_ci = candidate.comparison.wall_ci if candidate.comparison else None
    figures = [
        Figure(n.points(candidate.delta), "points of score", n.span(candidate.ci, n.points)),
        Figure(n.size(candidate.size_bytes), "in size", f"{share:.0%} of the baseline" if share else ""),
        Figure(candidate.memory, "of memory", labelled("against {}", ranking.baseline_memory)),
        Figure(
            n.ratio(candidate.speed_ratio),
            "speed to an answer",
            n.span(speed_ci, n.ratio) or "against the baseline",
        ),
        Figure(n.amount(candidate.kl), "drift", "KL, nats a token"),
    ]
    return [figure for figure in figures if figure.value]


def _next_step(summary: Summary, ranking: Ranking, runs: Sequence[Run]) -> tuple[list[str], str | None]:
    """Return the advice, and the commands that go on with the same work."""
    comparisons = [candidate.comparison for candidate in ranking.candidates if candidate.comparison]
    hopeful = [each for each in comparisons if each.status != "rejected"]
    baseline = comparisons[0].baseline
    if not hopeful:
        if any(each.kind == "violation" for each in comparisons[0].obstacles):
            return list(_advice(comparisons[0])), None
        name = comparisons[0].candidate
        command = _command(_run_of(summary, runs, name), _run_of(summary, runs, baseline), resumes=False)
        advice = f"More cases would not help. Try a candidate that is closer to {baseline}"
        advice += f", in the place of {name}:" if command else "."
        return [*_advice(comparisons[0]), advice], command
    advice_for_best = list(_advice(hopeful[0]))
    partial = [one for one in hopeful if any(each.kind in ("missing", "partial") for each in one.obstacles)]
    unsettled = [each.candidate for each in hopeful if each.verdict != "non-inferior" or each in partial]
    if not unsettled or len(ranking.baselines) > 1:
        return advice_for_best, None
    if summary.arm(baseline).run_ids == summary.arm(unsettled[0]).run_ids:
        return [*advice_for_best, "Give the variant file to `shiftedx-bench compare --variants`."], None
    first, *others = (_run_of(summary, runs, name) for name in (baseline, *unsettled))
    commands = [_command(first, None), *(_command(run, first) for run in others)]
    if None in commands:
        return [*advice_for_best, "Ask both deployments more cases of the same kind."], None
    how = "Ask" if partial else "Add cases to the workload, your case file or your tests. Then ask"
    how += " each deployment what it has not answered yet:"
    return [*advice_for_best, how], "\n".join(dict.fromkeys(filter(None, commands)))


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


def _run_of(summary: Summary, runs: Sequence[Run], arm: str) -> Run | None:
    ids = summary.arm(arm).run_ids
    return next((run for run in runs if run.manifest and run.manifest.run_id in ids), None)


def _command(run: Run | None, baseline: Run | None, resumes: bool = True) -> str | None:
    """Return the command that asks the run's work as the run did: in its folder, or else of another model."""
    if not (run and run.files and (manifest := run.manifest) and manifest.rerun_options):
        return None
    if baseline and not baseline.files:
        return None
    if (study := run.files.path.parent / STUDY_FILE).is_file():
        return load(Study, study).command
    options = manifest.rerun_options
    if baseline and manifest.baseline_run_id:  # a workload that came from the baseline does so again
        options = [each for each in options if not each.endswith(run.files.workload.name)]
    given = manifest.limits.model_dump(exclude_defaults=True)
    if baseline and baseline.files:
        given["baseline"] = baseline.files.path.absolute()
        given |= {"gate": manifest.limits.gate} if manifest.limits.gate_named else {}
    else:
        given = {"min_accuracy": 0}
    if resumes:
        given["output"] = run.files.path.absolute()
    else:
        options = [each for each in options if not each.startswith("--shiftedx-expect-model=")]
        given |= {"limit": manifest.limit} if manifest.limit else {}
        if len({row.group or row.case_id for row in run.rows if row.passed is not None}) < fewest_to_clear(
            manifest.limits.margin
        ):
            given.setdefault("gate", "significant")  # the default gate refuses so few cases
    words = [
        each.flag if each.kind == "flag" else f"{each.flag}={given[each.key]}"
        for each in OPTIONS
        if each.key in given
    ]
    workers = max(manifest.concurrency, sum(each.startswith("--shiftedx-endpoint=") for each in options))
    return shlex.join(["pytest", *_test_files(run), *options, *words, *([f"-n{workers}"] * (workers > 1))])


def _test_files(run: Run) -> list[str]:
    """Return the files that select the run's tests. A whole workload needs none."""
    assert run.manifest
    ids = [*(row.nodeid or "" for row in run.rows), *(case.case_id for case in run.manifest.plan)]
    files = list(dict.fromkeys(each.partition("::")[0] for each in ids if ".py::" in each))
    if all(file.startswith("cases/") for file in files):
        return [f"cases/test_{lane}.py" for lane in run.manifest.chosen_lanes or ()]
    return files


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
    run = _run_of(summary, runs, summary.arms[0].name) if summary.arms else None
    command = _command(run, run, resumes=False)
    advice = "Name this run with `--shiftedx-baseline` when you test the next deployment"
    advice += ", in the place of this one:" if command else "."
    return Answer("No decision", "", sentence, figures[:MOST_FIGURES], [advice], command)
