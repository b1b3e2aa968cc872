"""Reads a function from a reply, runs it in the sandbox on hidden inputs, and compares outside it.

Code runs on at least 19 hidden inputs, chosen to expose each missing step. The last definition of the
function stands, unless it is a stub. If a reply offers up to three alternatives, all must be right.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from textwrap import dedent
from typing import TYPE_CHECKING, Any

from pytest_shiftedx.endpoint.messages import Reply
from pytest_shiftedx.grading.answers import is_preamble, standing, stated_confidence, unanswered
from pytest_shiftedx.grading.final_answer import marks_in
from pytest_shiftedx.grading.grade import Grade
from pytest_shiftedx.grading.json_text import same_json
from pytest_shiftedx.text import excerpt

if TYPE_CHECKING:
    from pytest_shiftedx.sandbox import Sandbox

CODE_FORM = (
    "Give the whole function in one fenced Python code block. After the block, write one line: "
    "Confidence: ..., with a number from 0 to 1."
)
MOST_ALTERNATIVES = 3
_DEFINITION = re.compile(r"^def solve *\(", re.MULTILINE)
_STUB = re.compile(
    r"^def solve *\([^\n]*:(?:\s|#[^\n]*+|\"\"\"[^\"]*+\"\"\")*+(?:\.\.\.|pass|raise NotImplementedError\S*+)"
    r"[ \t]*+(?:#[^\n]*+)?$(?!\s*\n[ \t]++\S)",
    re.MULTILINE,
)
# The last block may lack its closing fence.
_FENCED = re.compile(r"```(?:[\w+-]*+[ \t]*+(?=\n))?(.*?)(?:```|\Z)", re.DOTALL)
# From a line that opens a program, all lines that are empty, indented or start as code does.
_OPENS = r"(?:def \w++ *+\(|import \w|from \S++ import |class \w++ *+[(:]|@\w|[A-Za-z_]\w*+ = )"
_UNFENCED = re.compile(rf"^({_OPENS}.*+(?:\n(?:{_OPENS}.*+|[ \t#)\]}}].*+|$))*+)", re.MULTILINE)
_CONFIDENCE_LINE = re.compile(r"^[*{\"]*+confidence[*\"]*+:.*", re.MULTILINE | re.IGNORECASE)


@dataclass(frozen=True)
class Submission:
    """The programs that a reply lets stand. Several are offered as alternatives, so all must be right."""

    programs: list[str]
    confidence: float | None
    form_followed: bool


def _programs(text: str) -> list[str]:
    """Return each standing piece of code that defines the function, after the helpers that came before it."""
    offers, helpers = [], ""
    for block in (_FENCED if "```" in text else _UNFENCED).finditer(text):
        code = _STUB.sub("", dedent(block[1])).strip()
        if _DEFINITION.search(code):
            offers.append((*block.span(), helpers + code))
        elif code.startswith(("import ", "from ", "def ")) and _UNFENCED.fullmatch(code):
            helpers += f"{code}\n"
    return list(dict.fromkeys(standing(text, offers)))


def submission(reply: Reply) -> Submission:
    text = reply.content.replace("\r\n", "\n")
    marks = [mark for mark in marks_in(text) if mark.style == "declared" and _programs(mark.text)]
    if marks and (not reply.truncated or is_preamble(text[: marks[0].start])):
        answers = standing(text, [(mark.start, mark.end, mark.text) for mark in marks])
        return Submission([code for each in answers for code in _programs(each)], marks[-1].confidence, False)
    confidence = stated_confidence(text)
    if reply.truncated:
        # Only the first block can count, and it must be whole.
        before, _, rest = text.partition("```")
        if not ("```" in rest and is_preamble(before + "```") and len(_DEFINITION.findall(text)) == 1):
            return Submission([], None, False)
    return Submission(_programs(_CONFIDENCE_LINE.sub("", text)), confidence, "```" in text)


@dataclass(frozen=True)
class Exercise:
    """A problem whose answer is a Python function named `solve`."""

    text: str
    example: tuple[Any, Any]
    checks: list[tuple[Any, Any]]
    """Hidden arguments, each with the value that `solve` must return."""
    _passed: set[str] = field(default_factory=set, init=False, repr=False, compare=False)
    """Programs that need not be run again, as when a candidate writes what its baseline wrote."""

    @property
    def key(self) -> Any:
        return self.checks

    @property
    def with_example(self) -> str:
        argument, value = map(json.dumps, self.example)
        return f"{self.text}\nFor example, solve({argument}) returns {value}."

    def grade(self, reply: Reply, sandbox: Sandbox) -> Grade:
        goal, found = f"the right value for {len(self.checks)} hidden inputs", submission(reply)
        if not 1 <= len(found.programs) <= MOST_ALTERNATIVES:
            count = "several definitions" if found.programs else "no definition"
            return unanswered(reply, goal, f"the reply holds {count} of solve")
        misses = [None if code in self._passed else self._miss(code, sandbox) for code in found.programs]
        if any(misses) and not all(misses):
            return unanswered(reply, goal, "the reply offers several definitions of solve, and one is wrong")
        reason, expected, got = misses[-1] or (None, goal, goal)
        metadata = {"form_followed": found.form_followed}
        return Grade("wrong" if reason else "pass", reason, expected, got, found.confidence, metadata)

    def _miss(self, code: str, sandbox: Sandbox) -> tuple[str, str, str] | None:
        """Return the first call that goes wrong, with the right value and what came instead."""
        from pytest_shiftedx.sandbox import Call

        calls = [Call("solution", "solve", [argument]) for argument, _ in self.checks]
        results = sandbox.call({"solution.py": code + "\n"}, calls)
        for (argument, value), result in zip(self.checks, results, strict=True):
            if result.error is not None or not same_json(value, result.value):
                fault = "returned another value" if result.error is None else "failed"
                got = json.dumps(result.value) if result.error is None else result.error
                return f"solve({json.dumps(argument)}) {fault}", excerpt(json.dumps(value)), excerpt(got)
        self._passed.add(code)
        return None
