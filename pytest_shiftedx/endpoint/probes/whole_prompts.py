"""Finds out why a prompt counts other tokens than it did for the baseline.

Templates may differ rightly, so a gap proves nothing. The probe lengthens the prompt's messages, a role at a
time: if the count does not grow with them, they do not reach the model.
"""

import json
from collections.abc import Mapping

from pytest_shiftedx.endpoint.lengths import TRUNCATION
from pytest_shiftedx.endpoint.messages import Message, Prompt
from pytest_shiftedx.endpoint.requester import PROBE_NOTICE, Requester, nonce, probe_prompt
from pytest_shiftedx.errors import EndpointError, Invalid

DROPPED = "message-dropped"
PADDING = " one two red door" * 16
# A shortfall is probed again once it is this much larger than any that a template has explained.
MORE_TOKENS = 24
# A template that is shorter by a little for each message is shorter by about this share of a conversation.
TEMPLATE_SHARE = 0.05


class PromptCheck:
    """`counts` has the baseline's count of prompt tokens, by case hash."""

    def __init__(self, counts: Mapping[str, int]) -> None:
        self._counts = counts
        self._roles: dict[str, Invalid | None] = {}
        self._explained = 0

    def fault(
        self, case_hash: str, requester: Requester, prompt: Prompt, count: int | None
    ) -> Invalid | None:
        if not count or (expected := self._counts.get(case_hash, count)) == count:
            return None
        roles = set(map(_role, prompt.messages))
        if known := next(filter(None, map(self._roles.get, sorted(roles))), None):
            return known
        allowed = self._explained + max(MORE_TOKENS, TEMPLATE_SHARE * expected if self._explained else 0)
        if roles <= self._roles.keys() and expected - count <= allowed:
            return None
        lost = _lost_roles(requester, prompt, roles)
        gap = f"the prompt counts {count:,} tokens, and {expected:,} for the baseline"
        if "user" in lost:
            return Invalid(TRUNCATION, f"{gap}; a longer one counts no more, so the server cuts it")
        for role in roles:
            why = (
                f"the chat template drops the {role} message: {gap}, and no more once that message is longer"
            )
            self._roles[role] = Invalid(DROPPED, why) if role in lost else None
        self._explained = max(self._explained, expected - count)
        return self._roles[min(lost)] if lost else None


def _lost_roles(requester: Requester, prompt: Prompt, roles: set[str]) -> set[str]:
    def growth(prompt: Prompt, roles: set[str]) -> dict[str, int]:
        plain = requester.count(as_probe(prompt)) or 0
        return {role: (requester.count(as_probe(prompt, role)) or 0) - plain for role in sorted(roles)}

    if (unit := growth(probe_prompt(), {"user"})["user"]) <= 0:
        return set()  # the server's counts tell nothing
    try:
        grown = growth(prompt, roles)
    except EndpointError as error:
        if error.is_refusal:  # a server that refuses a longer prompt does not cut it
            return set()
        raise
    padded = list(map(_role, prompt.messages))
    return {role for role in roles if grown[role] < unit * (padded.count(role) - 0.5)}


def _role(message: Message) -> str:
    return "tool call" if message.get("tool_calls") else str(message["role"])


def as_probe(prompt: Prompt, role: str | None = None) -> Prompt:
    """Return the prompt as one that is only counted, with this role's messages made longer.

    Whatever may come first starts with a new word, since some servers leave cached tokens out of the count.
    """
    messages = [
        _with_text(
            each, f"{nonce()} {PROBE_NOTICE} " if place < 2 else "", PADDING if _role(each) == role else ""
        )
        for place, each in enumerate(prompt.messages)
    ]
    tools = [
        each | {"function": each["function"] | {"name": f"{nonce()}_{each['function'].get('name')}"[:64]}}
        for each in prompt.tools[:1]
    ]
    return Prompt(messages, [*tools, *prompt.tools[1:]], {"max_tokens": 1})


def _with_text(message: Message, before: str, after: str) -> Message:
    """A call grows in its arguments, since some templates rightly leave out the text that comes with it."""
    if calls := message.get("tool_calls"):
        function = calls[0]["function"] | {
            "arguments": json.dumps({"text": f"{before}{calls[0]['function'].get('arguments')}{after}"})
        }
        return message | {"tool_calls": [calls[0] | {"function": function}, *calls[1:]]}
    if isinstance(content := message.get("content") or "", str):
        return message | {"content": before + content + after}
    ends = [[{"type": "text", "text": text}] if text else [] for text in (before, after)]
    return message | {"content": [*ends[0], *content, *ends[1]]}
