"""Fits a study's conversations to its baseline: their depths, their lengths and how hard their turns are.

A short sample gives the speed and the first counts. Each later conversation is fitted to the baseline's
answers in the ones before it, so that no long prompt is read only to learn that.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median, median_low

from pytest_shiftedx.analysis.paired.draws import Key, key_of
from pytest_shiftedx.lanes.conversation import LANE, Conversation, ConversationSettings, unfitted
from pytest_shiftedx.lanes.conversation.scenarios import SCENARIOS, ScenarioName
from pytest_shiftedx.lanes.conversation.turns import LEVELS, TURNS, Stage
from pytest_shiftedx.records.base import grouped
from pytest_shiftedx.records.conversation import CONDITIONS, FIRST_CONVERSATIONS, SHALLOWEST, depths_up_to
from pytest_shiftedx.records.decision import MixPart
from pytest_shiftedx.records.files import validate
from pytest_shiftedx.records.manifest import PlannedCase
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.workload import Workload
from pytest_shiftedx.run.progress import duration
from pytest_shiftedx.text import listed

_IN_SAMPLE = ("last-message-1", "last-message-2")
SAMPLE_DEPTHS = (SHALLOWEST, 2 * SHALLOWEST)
# The default depth is the deepest of these that takes no longer than this on one arm.
DEFAULT_DEPTHS, SECONDS_AN_ARM = (2048, 4096, 8192, 16384, 32768), 15 * 60
# A token is taken to cost twice as much in a prompt of this length as in a short one.
DOUBLING_TOKENS = 8192
# The ways of asking take about as long as so many turns.
OTHER_TURNS = 200
# The share of its room that a history is aimed to fill, by whether one of about its length has been counted.
FILL = {True: 0.98, False: 0.92}
# The deepest history leaves room for a reply, and for the tool results that a turn brings at each level.
LEAST_REPLY_TOKENS, RESULT_TOKENS = 192, 170
# A depth's level goes up if the baseline passes more than the first share, and down under the second.
TOO_EASY, TOO_HARD = 0.9, 0.65


def conversations_of(workload: Workload) -> list[Conversation]:
    section = workload.lanes.get(LANE.name)
    return [] if section is None else validate(ConversationSettings, section, workload.name).conversations


def with_conversations(workload: Workload, conversations: Sequence[Conversation]) -> Workload:
    section = {"fitted": [each.model_dump() for each in conversations]}
    return workload.model_copy(update={"lanes": workload.lanes | {LANE.name: section}})


def left_out(baseline: Run) -> list[str]:
    """Name what the conversations lack, since the baseline could not take it."""
    fitted = (
        baseline.manifest.workload.lanes.get(LANE.name, {}).get("fitted", []) if baseline.manifest else []
    )
    if fitted and not any(SCENARIOS[each["scenario"]].tools for each in fitted):
        return ["conversations with tool calls"]
    return [] if all(each["parallel"] for each in fitted) else ["parallel tool calls"]


def sample_workload(workload: Workload, parallel: bool) -> Workload:
    """The scenario without tools comes first, since a server may fail on all the others."""
    names = sorted(SCENARIOS, key=lambda name: len(SCENARIOS[name].tools))
    short = [
        unfitted(name, SAMPLE_DEPTHS, LEVELS[0]).model_copy(update={"parallel": parallel}) for name in names
    ]
    sample = Workload(name="pilot", seed=workload.seed + 1, request=workload.request, lanes={})
    return with_conversations(sample, short)


def sample_cases(sample: Workload) -> list[Key]:
    """At each depth one easy turn reads the history, and another shows whether the server has kept it."""
    cases = LANE.cases(ConversationSettings(fitted=conversations_of(sample)), sample.seed)
    return [(LANE.name, case.id, case.hash) for case in cases if case.id.endswith(_IN_SAMPLE)]


@dataclass(frozen=True)
class Sample:
    """The baseline's answers in a few short conversations."""

    rows: Sequence[Row]
    parallel: bool
    """Whether their histories held parallel calls."""

    @property
    def scenarios(self) -> list[ScenarioName]:
        """Those in which it passed a turn, or else those in which it answered one."""
        graded = [row for row in self.rows if row.passed is not None]
        names = {row.metadata["scenario"] for row in [row for row in graded if row.passed] or graded}
        return [name for name in SCENARIOS if name in names]

    def default_context(self, window: int | None) -> int:
        depths = sorted({min(depth, window or depth) for depth in DEFAULT_DEPTHS})
        return max((each for each in depths if self.seconds_for(each) <= SECONDS_AN_ARM), default=depths[0])

    def seconds_for(self, context: int) -> float:
        """Return about how long the first conversations take on one arm, at this speed."""
        first = (row for row in self.rows if row.passed is not None and row.metadata["depth"] == SHALLOWEST)
        timed = [[row.telemetry for row in rows] for rows in grouped(first, lambda row: row.group).values()]
        if not timed:
            return 0
        # The median, since the very first request may also load the model.
        cold, warm = (median(turns[place].wall_s or 0 for turns in timed) for place in (0, -1))
        tokens = median(turns[0].prompt_tokens or SHALLOWEST for turns in timed)
        cached = [turns[-1].cached_tokens for turns in timed if turns[-1].cached_tokens is not None]
        is_kept = max(cached) > tokens / 2 if cached else warm < cold * 0.6
        depths = depths_up_to(context)

        def reading(depth: int) -> float:
            return max(cold - warm * is_kept, 0) / tokens * depth * (1 + depth / DOUBLING_TOKENS)

        if not is_kept:
            return FIRST_CONVERSATIONS * len(TURNS) * sum(map(reading, depths)) + OTHER_TURNS * warm / 2
        turns = len(TURNS) * sum(1 + depth / DOUBLING_TOKENS for depth in depths)
        return FIRST_CONVERSATIONS * (reading(context) + turns * warm) + OTHER_TURNS * warm

    def next_conversation(
        self, earlier: Sequence[Conversation], context: int, rows: Sequence[Row], mix: Sequence[MixPart]
    ) -> Conversation:
        """`rows` are the baseline's."""
        scenario = self.scenarios[len(earlier) % len(self.scenarios)]
        turns = [row for row in rows if row.lane == LANE.name and row.group and row.passed is not None]
        known = [row for row in (*self.rows, *turns) if row.passed is not None]
        counted = [row for row in known if row.metadata["scenario"] == scenario]
        longest = max((row.telemetry.completion_tokens or 0 for row in known if row.passed), default=0)
        # The pool has one more level, at its easy end.
        first_level = max(median_low([part.level or 1 for part in mix] or [1]) - 1, LEVELS[0])
        stages, usual = [], SCENARIOS[scenario].usual_characters
        for depth in depths_up_to(context):
            level = _level([row for row in turns if row.metadata["depth"] == depth], first_level)
            turn = max(2 * longest, LEAST_REPLY_TOKENS) + RESULT_TOKENS * (level - 1)
            room = depth - min(turn, depth // 4) * (depth == context)
            stages.append(
                Stage(tokens=depth, characters=_characters(room, counted) or usual(room), level=level)
            )
        return Conversation(scenario=scenario, stages=stages, parallel=self.parallel)


def progress_of(
    asked: Sequence[Key], plan: Sequence[PlannedCase], rows: Sequence[Row], last: int
) -> str | None:
    """Return what the user is told of a step, if it asks conversations.

    `rows` are its deployment's, and `last` is the number of the conversation that its block ends with.
    """
    wanted = set(asked)
    cases = [case for case in plan if case.lane == LANE.name and key_of(case) in wanted]
    if not (numbers := sorted({int(case.group[1:]) for case in cases if case.group})):
        return listed(CONDITIONS[str(case.family)].name for case in cases) or None
    last = max(last, numbers[-1])
    deepest = f"up to {max(case.depth or 0 for case in cases):,} tokens"
    if len(numbers) > 1:
        return f"{len(numbers)} conversations of {deepest}"
    # The baseline is asked one at a time, so its block says little of the time that is left.
    turns = [row for row in rows if row.lane == LANE.name and row.group]
    done, left = len({row.group for row in turns}), last + 1 - numbers[0]
    seconds = sum(row.telemetry.wall_s or 0 for row in turns) / max(done, 1) * left
    rest = f", about {duration(seconds)} left" if seconds > 0 else ""
    return f"conversation {numbers[0]} of {last}, {deepest}{rest}"


def _characters(tokens: int, counted: Sequence[Row]) -> int | None:
    """Return the size of a history of so many tokens, by a line through the shortest and the longest."""
    sizes = grouped(counted, lambda row: int(row.metadata["characters"]))
    points = [
        (size, min(row.telemetry.prompt_tokens or 0 for row in rows)) for size, rows in sorted(sizes.items())
    ]
    # A server that cuts a prompt counts too few, and one that leaves out what it has cached does too.
    points = [(size, count) for size, count in points if count * points[0][0] > points[0][1] * size / 2]
    (small, few), (large, many) = (points[0], points[-1]) if points else ((0, 0), (0, 0))
    if many < 1.3 * few or not few:
        return None
    wanted = tokens * FILL[2 * many > tokens]
    return max(round(large + (wanted - many) * (large - small) / (many - few)), 1)


def _level(turns: Sequence[Row], first: int) -> int:
    """Return the level of the last conversation, or the next one up or down."""
    if not turns:
        return first
    level = int(turns[-1].metadata["level"])
    scores = {
        each: fmean(bool(row.passed) for row in rows)
        for each, rows in grouped(turns, lambda row: row.metadata["level"]).items()
    }
    if scores[level] > TOO_EASY and scores.get(level + 1, 1) >= TOO_HARD:
        return min(level + 1, LEVELS[-1])
    return max(level - 1, LEVELS[0]) if scores[level] < TOO_HARD else level
