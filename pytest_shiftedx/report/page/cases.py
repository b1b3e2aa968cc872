"""The cases and each arm's answers, as the JSON from which the page's script draws its list.

Only an open case becomes elements, so that a page of many thousands is quick to write and to open.

It lists up to 20,000 answers, five trials of a case, 2,000 characters of a text and 8 million in all. A
bare ledger and a user's own test functions have no questions.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlencode

from pluggy import HookRelay

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.lanes.case import Case, text_of
from pytest_shiftedx.lanes.registry import OWN_LANE
from pytest_shiftedx.lanes.stored import stored_cases
from pytest_shiftedx.records.row import Fault, Row
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.summary import Summary
from pytest_shiftedx.report.page.ranking import Ranking
from pytest_shiftedx.report.page.replies import AnswerWriter, Json
from pytest_shiftedx.text import visible

MOST_ANSWERS = 20_000
MOST_TRIALS = 5
# The messages that are shown of the history before a lost turn.
MOST_MESSAGES = 300
# Of all texts together. Later cases are listed with their results alone.
MOST_TEXT = 8_000_000

# What became of a case, from the most to the least telling.
KINDS = (
    *("regressed", "improved", "error", "failed", "diverged", "skipped", "passed", "measured"),
    "baseline only",
)
_KIND_OF = {
    "pass": "passed",
    "measured": "measured",
    "skipped": "skipped",
    "error": "error",
    "invalid": "error",
}

# A case's lane, id and hash.
Key = tuple[str, str, str]


def link(**filters: str) -> str:
    """Return the address of the case list under these filters: arm, kind, fault, lane, family or text."""
    return "#cases?" + urlencode({name: visible(value) for name, value in filters.items()})


@dataclass
class _Case:
    first: Row
    rows: dict[str, list[Row]] = field(default_factory=dict)
    """Of each arm."""
    kinds: dict[str, list[str]] = field(default_factory=dict)
    """What became of it under each arm, the most telling first."""
    overall: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class CaseList:
    total: int
    listed: int
    without_text: int
    counts: dict[str, Counter[str]]
    """For each arm, the cases of each kind."""
    faults: dict[str, Counter[Fault]]
    """For each arm, the cases with each fault."""
    data: Json


def list_cases(summary: Summary, ranking: Ranking, runs: Sequence[Run], hooks: HookRelay) -> CaseList:
    names = [arm.name for arm in summary.arms]
    ranked = dict.fromkeys(
        [*ranking.baselines, *(candidate.name for candidate in ranking.candidates), *names]
    )
    arms = [name for name in ranked if name in names]
    cases = _cases(summary, runs)
    _classify(cases, summary)
    counts = {
        arm: Counter(kind for case in cases.values() for kind in case.kinds.get(arm, ())) for arm in arms
    }
    faults = {arm: Counter(each for case in cases.values() for each in _faults(case, arm)) for arm in arms}
    writer, questions = AnswerWriter(summary, runs), _questions(runs, hooks)
    entries, room = [], MOST_ANSWERS
    for key, case in sorted(cases.items(), key=lambda item: _place(item[1])):
        if room <= 0:
            break
        entries.append(_entry(case, arms, questions.get(key), writer))
        room -= sum(min(len(rows), MOST_TRIALS) for rows in case.rows.values())
    baselines = {each.candidate: arms.index(each.baseline) for each in reversed(summary.comparisons)}
    data = {
        "kinds": KINDS,
        "arms": [{"name": visible(arm), "baseline": baselines.get(arm)} for arm in arms],
        "cases": entries,
        "texts": list(writer.texts),
    }
    return CaseList(
        len(cases), len(entries), sum(not entry["trials"] for entry in entries), counts, faults, data
    )


def _faults(case: _Case, arm: str) -> list[Fault]:
    rows = case.rows.get(arm, [])
    cut: list[Fault] = ["no-stop" for row in rows if row.outcome == "truncated"]
    return list(dict.fromkeys([*(each for row in rows for each in row.faults or ()), *cut]))


def _question(asked: str | Case | None, is_lost: bool, writer: AnswerWriter) -> Json:
    """A lost turn comes with its history, message by message."""
    if not isinstance(asked, Case):
        return {"question": writer.text(asked)}
    prompts = asked.prompts() if is_lost else []
    if len(prompts) != 1 or len(messages := prompts[0].messages) <= 2:
        return {"question": writer.text(asked.describe())}
    start = max((at for at, each in enumerate(messages) if each["role"] == "user"), default=len(messages) - 1)
    lines = [f"{each['role']}: {text_of(each)}" for each in messages[start:]]
    history = [
        [visible(str(each["role"])), writer.text(text_of(each))] for each in messages[:start][-MOST_MESSAGES:]
    ]
    return {"question": writer.text("\n".join(lines)), "history": history, "earlier": start}


def _entry(case: _Case, arms: list[str], question: str | Case | None, writer: AnswerWriter) -> Json:
    entry: Json = {
        "id": visible(case.first.case_id),
        "lane": case.first.lane,
        "family": visible(case.first.family or ""),
        "critical": case.first.critical,
        "kinds": case.overall,
        "byArm": [case.kinds.get(arm) for arm in arms],
        "trials": [],
    }
    if any(faults := [_faults(case, arm) for arm in arms]):
        entry["faults"] = faults
    if writer.characters < MOST_TEXT:
        trials = _lined_up(case.rows)
        entry |= _question(question, case.overall[0] == "regressed", writer)
        entry["moreTrials"] = len(trials[MOST_TRIALS:])
        entry["trials"] = [
            [writer.answer(arm, trial, trial is trials[0]) if arm in trial else None for arm in arms]
            for trial in _some_trials(trials)
        ]
    return entry


def _lined_up(rows: dict[str, list[Row]]) -> list[dict[str, Row]]:
    """Return each trial with the arms that have it. An arm's further runs are further trials."""
    trials: dict[tuple[int, int], dict[str, Row]] = {}
    for arm, found in rows.items():
        run_ids = list(dict.fromkeys(row.run_id for row in found))
        for row in found:
            trials.setdefault((run_ids.index(row.run_id), row.trial), {})[arm] = row
    return [trials[place] for place in sorted(trials)]


def _some_trials(trials: list[dict[str, Row]]) -> list[dict[str, Row]]:
    """Keep a trial of each arm's each outcome before a second of any."""
    if len(trials) <= MOST_TRIALS:
        return trials
    firsts: dict[tuple[str, str], int] = {}
    for place, trial in enumerate(trials):
        for arm, row in trial.items():
            firsts.setdefault((arm, row.outcome), place)
    kept = list(dict.fromkeys([*firsts.values(), *range(len(trials))]))[:MOST_TRIALS]
    return [trials[place] for place in sorted(kept)]


def _key(row: Row) -> Key:
    return row.lane, row.case_id, row.case_hash


def _cases(summary: Summary, runs: Sequence[Run]) -> dict[Key, _Case]:
    arms = {(run_id, arm.label, arm.variant): arm.name for arm in summary.arms for run_id in arm.run_ids}
    cases: dict[Key, _Case] = {}
    for row in (row for run in runs for row in run.standing_rows()):
        if arm := arms.get((row.run_id, row.label, row.variant)):
            if (key := _key(row)) not in cases:
                cases[key] = _Case(row)
            cases[key].rows.setdefault(arm, []).append(row)
    return cases


def _classify(cases: dict[Key, _Case], summary: Summary) -> None:
    changes: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    # Reversed, so that a candidate's first comparison stands: the one with the named baseline.
    comparisons = {each.candidate: each for each in reversed(summary.comparisons)}
    for arm, comparison in comparisons.items():
        for name, lane in comparison.lanes.items():
            diverged = list(lane.drift.first_divergence) if lane.drift else []
            by_kind = {"regressed": lane.regressions, "improved": lane.improvements, "diverged": diverged}
            for kind, case_ids in by_kind.items():
                for case_id in case_ids:
                    changes[arm, name, case_id].add(kind)
        for case_id in comparison.traffic.prose_changed if comparison.traffic else ():
            changes[arm, OWN_LANE, case_id].add("regressed")
    baselines = {each.baseline for each in summary.comparisons} - comparisons.keys()
    for (lane_name, case_id, _), case in cases.items():
        for arm, rows in case.rows.items():
            found = {_KIND_OF.get(row.outcome, "failed") for row in rows}
            case.kinds[arm] = _kinds(found, changes.get((arm, lane_name, case_id), set()))
        every = {kind for kinds in case.kinds.values() for kind in kinds}
        if case.rows.keys() <= baselines:
            case.overall = _kinds(every & {"error"}, {"baseline only"})
        else:
            case.overall = _kinds(every, set())


def _kinds(outcomes: set[str], changes: set[str]) -> list[str]:
    """A case has passed only if all its answers have."""
    found = outcomes if outcomes == {"passed"} else outcomes - {"passed"}
    return sorted(found | changes, key=KINDS.index)


def _place(case: _Case) -> tuple[int, bool]:
    return KINDS.index(case.overall[0]), not (case.first.critical and case.overall[0] == "regressed")


def _questions(runs: Sequence[Run], hooks: HookRelay) -> dict[Key, str | Case]:
    """Make the cases again. Arms share most of theirs, so the longest run usually gives all."""
    told = (row for run in runs for row in run.rows if row.metadata.get("question"))
    questions: dict[Key, str | Case] = {_key(row): str(row.metadata["question"]) for row in told}
    tried = set(questions)
    for run in sorted(
        runs, key=lambda run: (not (run.files and run.files.workload.exists()), -len(run.rows))
    ):
        wanted = set(map(_key, run.rows)) - tried
        if wanted and run.manifest:
            with suppress(InputError):  # a damaged workload file must not cost the page
                made = stored_cases(run, hooks, {lane for lane, _, _ in wanted})
                questions |= {key: made[key[:2]] for key in wanted if key[:2] in made}
                tried |= wanted
    return questions
