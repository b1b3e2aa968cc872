"""The terms of a test on conversations, which the lane, the analysis and a study share."""

from typing import NamedTuple

from pytest_shiftedx.records.base import Record

SHALLOWEST, DEEPEST = 1024, 1 << 20
FIRST_CONVERSATIONS, MOST_CONVERSATIONS = 6, 48
REQUESTS_AT_ONCE = 4
# So many short cases come before the conversations.
FIRST_DRAWS = 24

# The families that are not graded turns on a warm cache.
AT_ONCE, LONG_REPLY, JSON_SCHEMA, SCRIPTS, COLD = "at-once", "long-reply", "json-schema", "scripts", "cold"
FORCED = "forced-tokens"


class Condition(NamedTuple):
    """A way of asking that short cases leave out."""

    name: str
    first_cases: int
    """So many are always asked. More follow while they show a loss."""


CONDITIONS = {
    AT_ONCE: Condition("four requests at once", 6),
    LONG_REPLY: Condition("long replies", 2),
    JSON_SCHEMA: Condition("a JSON schema", 3),
    SCRIPTS: Condition("emoji and other scripts", 4),
    COLD: Condition("a cold cache", 2),
}


def depths_up_to(context: int) -> list[int]:
    return [depth for depth in (context // 16, context // 4, context) if depth >= SHALLOWEST]


def cold_twin(case_id: str) -> str:
    """Return the id under which a turn is asked again on a cold cache."""
    return f"{case_id}-{COLD}"


class DepthResult(Record):
    """The turns that both arms answered at one depth of the conversations."""

    tokens: int
    """The length of a conversation, with room for the reply."""
    prompt_tokens: int | None = None
    """The median of the baseline's counts."""
    pairs: int = 0
    conversations: int = 0
    baseline_score: float | None = None
    candidate_score: float | None = None
    delta: float | None = None
    """Null where the test stopped for a loss, which overstates it."""
    ci: tuple[float, float] | None = None
    """Valid whenever the test stops. It allows for the luck that turns of one conversation share."""
    seconds_per_turn: float | None = None
    """The candidate's median time from a request to the end of its reply."""
    baseline_seconds_per_turn: float | None = None
    kl: float | None = None
    """Forced drift, in nats a token."""
    untested: str | None = None
    """Why this depth can clear nothing."""


class Reach(Record):
    """How far a comparison holds in conversations."""

    cleared_to_tokens: int | None = None
    """The deepest conversation for which the candidate is cleared. Null unless it is cleared at a depth."""
    depth_margin: float | None = None
    """The loss that is ruled out at each depth up to there."""
    depths: list[DepthResult] = []
    untested_conditions: list[str] = []
    """The ways of asking at which the baseline passed nothing, or that a server did not take."""
