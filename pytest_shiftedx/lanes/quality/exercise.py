"""Reads a function from a reply, runs it in the sandbox on hidden inputs, and compares outside it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from textwrap import dedent
from typing import TYPE_CHECKING, Any

from pytest_shiftedx.endpoint.messages import Reply
from pytest_shiftedx.lanes.answers import is_preamble, stated_answers, stated_confidence, unanswered
from pytest_shiftedx.lanes.case import Grade
from pytest_shiftedx.lanes.final_answer import leads_in_with_doubt
from pytest_shiftedx.lanes.json_text import same_json
from pytest_shiftedx.text import excerpt

if TYPE_CHECKING:
    from pytest_shiftedx.sandbox import Sandbox

CODE_FORM = (
    "Give the whole function in one fenced Python code block. After the block, write one line: "
    "Confidence: ..., with a number from 0 to 1."
)
_DEFINITION = re.compile(r"^def solve *\(", re.MULTILINE)
_FENCE = re.compile(r"```(?:[\w+-]*+[ \t\r]*+(?=\n))?")
_CONFIDENCE_LINE = re.compile(r"^[*{\"]*+confidence[*\"]*+:.*", re.MULTILINE | re.IGNORECASE)


@dataclass(frozen=True)
class Submission:
    code: str
    confidence: float | None
    form_followed: bool


def _blocks(text: str) -> Iterator[str]:
    pieces = _FENCE.split(text)
    # An odd piece lies after an opening fence. The last one may lack its closing fence.
    return (dedent(piece).strip() for piece in pieces[1::2])


def _without_drafts(text: str) -> str:
    """The declared form is a block and then a confidence. What leads up to it is working."""
    pieces = _FENCE.split(text)
    if len(pieces) < 5 or len(pieces) % 2 == 0 or len(_CONFIDENCE_LINE.findall(text)) != 1:
        return text
    lead_in, code, after = pieces[-3].strip(), pieces[-2], pieces[-1].strip()
    final = _DEFINITION.search(dedent(code)) and _CONFIDENCE_LINE.match(after)
    return f"```\n{code}```" if final and lead_in and not leads_in_with_doubt(lead_in.rstrip(".")) else text


def submissions(reply: Reply) -> list[Submission]:
    """Return each different piece of code in the reply that defines the function."""
    text = reply.content
    if stated := stated_answers(text, reply.truncated):
        found = [Submission(next(_blocks(s.answer), s.answer), s.confidence, False) for s in stated]
        if defining := _defining(found):
            return defining
    confidence = stated_confidence(text)
    if reply.truncated:
        # Only the first block can count, and it must be whole.
        before, _, rest = text.partition("```")
        code, closed, _ = rest.partition("```")
        if not (closed and is_preamble(before + "```") and len(_DEFINITION.findall(text)) == 1):
            return []
        text = f"```{code}```"
    text = _CONFIDENCE_LINE.sub("", _without_drafts(text))
    if "```" in text:
        return _defining([Submission(code, confidence, True) for code in _blocks(text)])
    return _defining([Submission(text.strip(), confidence, False)])


def _defining(found: list[Submission]) -> list[Submission]:
    return list({each.code: each for each in found if _DEFINITION.search(each.code)}.values())


@dataclass(frozen=True)
class Exercise:
    """A problem whose answer is a Python function named `solve`."""

    text: str
    example: tuple[Any, Any]
    checks: list[tuple[Any, Any]]
    """Hidden arguments, each with the value that `solve` must return."""

    @property
    def key(self) -> Any:
        return self.checks

    @property
    def with_example(self) -> str:
        argument, value = map(json.dumps, self.example)
        return f"{self.text}\nFor example, solve({argument}) returns {value}."

    def grade(self, reply: Reply, sandbox: Sandbox) -> Grade:
        from pytest_shiftedx.sandbox import Call

        goal = f"the right value for {len(self.checks)} hidden inputs"
        found = submissions(reply)
        if len(found) != 1:
            count = "several definitions" if found else "no definition"
            return unanswered(reply, goal, f"the reply holds {count} of solve")
        confidence, metadata = found[0].confidence, {"form_followed": found[0].form_followed}
        calls = [Call("solution", "solve", [argument]) for argument, _ in self.checks]
        results = sandbox.call({"solution.py": found[0].code + "\n"}, calls)
        for (argument, value), result in zip(self.checks, results, strict=True):
            if result.error is not None or not same_json(value, result.value):
                fault = "returned another value" if result.error is None else "failed"
                got = json.dumps(result.value) if result.error is None else result.error
                reason = f"solve({json.dumps(argument)}) {fault}"
                return Grade("wrong", reason, excerpt(json.dumps(value)), excerpt(got), confidence, metadata)
        return Grade("pass", None, goal, goal, confidence, metadata)
