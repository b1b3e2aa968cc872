"""Long context: six families of question, each in a prompt of an exact number of tokens."""

from pytest_shiftedx.grading.answers import GRADER_VERSION
from pytest_shiftedx.lanes.case import Lane
from pytest_shiftedx.lanes.context.figures import context_figures
from pytest_shiftedx.lanes.context.settings import ContextSettings, make_cases

LANE = Lane(
    "context",
    ContextSettings,
    make_cases,
    title="Long context",
    needs_tokenizer=True,
    generated=True,
    grader_version=GRADER_VERSION,
    figures=context_figures,
)
