"""Reads the one number that a reply commits to."""

import re

from pytest_shiftedx.endpoint.messages import Reply
from pytest_shiftedx.grading.answer_kinds import GROUPED, NUMBER, Kind
from pytest_shiftedx.grading.answers import grade_answer
from pytest_shiftedx.grading.grade import Grade
from pytest_shiftedx.lanes.context.families import Puzzle

# Beside a longer number, one or two digits count steps or items: no answer is so short.
_LONG = re.compile(rf"(?<![\w.])-?(?:{GROUPED}|[0-9]{{3,}}+)(?:\.[0-9]++)?(?!\w|\.[0-9])")
LONG_NUMBER = Kind(_LONG, NUMBER.value, fallback=NUMBER.pattern)


def grade_reply(reply: Reply, puzzle: Puzzle) -> Grade:
    # The document is too long to search, and its distractors already keep an echo from passing.
    given = ",".join(f" {number}" for number in (*puzzle.working, *puzzle.superseded))
    return grade_answer(reply, str(puzzle.answer), LONG_NUMBER, [f"Given:{given}\n{puzzle.question}"])
