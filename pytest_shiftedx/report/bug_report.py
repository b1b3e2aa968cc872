"""A bug report in Markdown: the requests that show a fault, as `curl` lines, with both replies."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_shiftedx import __version__
from pytest_shiftedx.endpoint.messages import Reply
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.setup import Cause
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.report.markdown import escape
from pytest_shiftedx.text import visible

PRIVATE = (
    "This report was made from your own cases or traffic. Read it, and its requests, before you post it."
)
# A longer body is named by its file, since a shell limits an argument and nobody reads so long a line.
LONGEST_INLINE = 20_000
LONGEST_REPLY = 3000
Body = dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    """What one deployment made of a request."""

    bodies: list[Body]
    """As they were sent: those before it, the request itself, and those beside it."""
    before: int
    replies: Sequence[Reply]
    """To those that are not before it. Empty after an error."""
    wrong: int
    """The place, among these, of the first that is wrong. Otherwise 0."""
    miss: str | None
    """What is wrong with the reply, or the server's error."""


@dataclass(frozen=True)
class Reproduction:
    row: Row
    """The lost case's."""
    messages_before: int
    candidate: Outcome
    baseline: Outcome
    cures: dict[str, bool]
    """For each change that was tried, whether the fault went away."""

    @property
    def messages(self) -> int:
        return len(self.candidate.bodies[self.candidate.before + self.candidate.wrong]["messages"])

    def requests(self, model: str) -> dict[str, Body]:
        """Return each body by the name of its file."""
        found, named = self.candidate, {}
        for at, body in enumerate(found.bodies):
            name = f"-before-{at + 1}" if at < found.before else f"-beside-{at + 1 - found.before}"
            named[f"request{name * (at != found.before + found.wrong)}.json"] = body | {"model": model}
        return named


@dataclass(frozen=True)
class Party:
    """One of the two deployments, as a stranger needs to know it."""

    label: str
    model: str
    url: str
    """Of its route for chat completions."""
    start: str | None
    """The command that starts its server there."""
    facts: Mapping[str, str]


def cure_lines(found: Reproduction) -> list[str]:
    return [f"{name}, the fault {'goes away' if cures else 'stays'}." for name, cures in found.cures.items()]


def render_bug_report(
    found: Reproduction,
    cause: Cause | None,
    baseline: Party,
    candidate: Party,
    *,
    is_private: bool,
    key_variable: str | None,
) -> str:
    requests = found.requests(candidate.model)
    count = n.counted(found.messages, "message")
    repeated = f"It fails again on a repeat. The request has {count}, and had {found.messages_before:,}."
    if not found.baseline.bodies:
        repeated += (
            " The baseline could not be asked again, so nothing was cut, and its reply is a stored one."
        )
    blocks = [
        f"> **{PRIVATE}**" if is_private else "",
        f"# {escape(candidate.label)} fails a request that {escape(baseline.label)} gets right",
        f"What is wrong: {escape(str(found.candidate.miss))}. {repeated}",
        "## To reproduce",
        *(["Start the server:", _fenced(candidate.start, "sh")] if candidate.start else []),
        "Send this:"
        if len(requests) == 1
        else "Send these to a server that has not seen them. The reply below is to `request.json`:",
        _fenced("\n".join(_curl_lines(requests, candidate.url, key_variable)), "sh"),
        f"## The reply of {escape(candidate.label)}",
        _fenced(_said(found.candidate, found.candidate.wrong)),
        f"## The reply of {escape(baseline.label)}",
        _fenced(_said(found.baseline, found.candidate.wrong)),
        *(["## One change at a time", _items(cure_lines(found))] if found.cures else []),
        *(_cause(cause) if cause else ()),
        "## Builds and hashes",
        *(
            f"{escape(each.label)}:\n\n{_items(f'{name}: {fact}' for name, fact in each.facts.items())}"
            for each in (candidate, baseline)
        ),
        f"Found with pytest-shiftedx {__version__}, in the case {escape(found.row.case_id)}.",
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _curl_lines(requests: Mapping[str, Body], url: str, key_variable: str | None) -> Iterator[str]:
    is_together = any("beside" in name for name in requests)
    # Only a plain name is left for the shell to expand.
    variable = key_variable and (key_variable if re.fullmatch(r"\w+", key_variable, re.ASCII) else "API_KEY")
    key = f' -H "Authorization: Bearer ${variable}"' if variable else ""
    for name, body in requests.items():
        text = json.dumps(body, separators=(",", ":"))
        data = shlex.quote(text if len(text) <= LONGEST_INLINE else f"@{name}")
        line = f"curl -s {shlex.quote(url)} -H 'Content-Type: application/json'{key} -d {data}"
        yield line + " &" * is_together + f"  # {name}" * (len(requests) > 1)
    if is_together:
        yield "wait"


def _cause(cause: Cause) -> Iterator[str]:
    yield "## In the whole comparison"
    yield f"Seen: {escape(cause.seen)}."
    for each in cause.differences:
        yield f"Differs: {escape(each.text)}."
        yield _fenced("\n".join(each.diff), "diff") if each.diff else ""
    yield f"A guess at the cause, which was not tested: {cause.guess}." if cause.guess else ""


def _said(outcome: Outcome, place: int) -> str:
    if place >= len(outcome.replies):
        return f"(none: {outcome.miss or 'it was not stored'})"
    reply = outcome.replies[place]
    calls = [f"(tool call) {call.name} {call.arguments}" for call in reply.tool_calls]
    text = "\n".join(
        filter(None, [reply.reasoning and f"(reasoning) {reply.reasoning}", reply.content, *calls])
    )
    half = LONGEST_REPLY // 2
    return visible(text if len(text) <= LONGEST_REPLY else f"{text[:half]}\n[…]\n{text[-half:]}") or "(empty)"


def _items(lines: Iterable[str]) -> str:
    return "\n".join(f"- {escape(line)}" for line in lines)


def _fenced(text: str, language: str = "text") -> str:
    """The fence is longer than any in the text, which so cannot end it."""
    fence = "`" * max(3, *(len(each) + 1 for each in re.findall("`+", text)), 0)
    return f"{fence}{language}\n{text}\n{fence}"
