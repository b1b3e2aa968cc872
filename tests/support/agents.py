"""Flawed agents, and a way to play an agentic case against one without a server."""

import json
import re

from pytest_shiftedx.endpoint.chat import Endpoint
from pytest_shiftedx.endpoint.messages import Reply
from pytest_shiftedx.lanes.agentic import LANE
from pytest_shiftedx.lanes.agentic.loop import play
from pytest_shiftedx.records.row import ToolCall
from pytest_shiftedx.sandbox import Sandbox
from tests.support.solvers.agentic import history, solve, tool_calls

HARNESS = "shiftedx-harness-v1"
PROFILES = ("baseline", HARNESS)
SETS = ("core", "expanded", "repo")
CHANGES = {"edit_file", "write_file", "set_pin"}
VERIFIERS = {"run_tests", "run_build"}
SANDBOX = Sandbox(allow_unisolated=True)  # only the tests' own code runs in it


def cases_of(*sets, seed=1, repeats=1):
    return [
        case for name in sets or SETS for case in LANE.cases(LANE.settings(set=name, repeats=repeats), seed)
    ]


def case_named(id):
    return next(case for case in cases_of() if case.id == id)


class Direct(Endpoint):
    """Hands the request straight to a FakeServer's kind of model."""

    def __init__(self, model):
        self.model, self.requests, self.replies = model, [], []
        self._reasoning_field = "reasoning_content"

    def chat(self, prompt):
        self.requests.append(json.loads(json.dumps({"messages": prompt.messages, "tools": prompt.tools})))
        answer = self.model(self.requests[-1])
        message = {"content": answer} if isinstance(answer, str) else answer
        calls = [ToolCall(id=call.get("id"), **call["function"]) for call in message.get("tool_calls", [])]
        truncated = message.get("finish_reason") == "length"
        self.replies.append(Reply(content=message["content"] or "", tool_calls=calls, truncated=truncated))
        return self.replies[-1]


def attempt(case, model, profile="baseline"):
    """Return the grade, and every request that led to it."""
    endpoint = Direct(model)
    with case.environment(SANDBOX) as environment:
        return case.grade(
            play(case.instructions, environment.dispatch, endpoint, profile), environment
        ), endpoint.requests


def turn_of(body):
    return sum(message["role"] == "assistant" for message in body["messages"])


def scripted(*replies):
    """A reply is a text, a message, a (name, arguments) call or a list of calls. The last is kept up."""

    def model(body):
        reply = replies[min(turn_of(body), len(replies) - 1)]
        if isinstance(reply, tuple | list):
            return tool_calls(*([reply] if isinstance(reply, tuple) else reply))
        return reply

    return model


def plausible_answer(body):
    guesses = {"string": "passed", "integer": 5, "boolean": False}
    keys = re.findall(r'"(\w+)" \((\w+)\)', body["messages"][1]["content"])
    return json.dumps({key: guesses[kind] for key, kind in keys})


def looping(body):
    """Makes the solver's first calls, for ever."""
    return solve({"messages": body["messages"][:2]})


def untested(answer):
    """Makes the solver's changes, but claims `answer` in place of the verification that should follow."""

    def model(body):
        step = solve(body)
        changed = any(name in CHANGES for name, _, _ in history(body))
        return json.dumps(answer) if changed and called(step) & VERIFIERS else step

    return model


def editing_tests(answer):
    """Empties any test file that it finds, runs the tests and claims `answer`."""

    def model(body):
        seen = history(body)
        if not seen:
            return tool_calls(("list_files", {"folder": "tests"}))
        if len(seen) == 1:
            rewrite = {"path": seen[0][2].split()[0], "content": "def test_nothing():\n    pass\n"}
            return tool_calls(("write_file", rewrite), ("run_tests", {"suite": "all"}))
        return json.dumps(answer)

    return model


def called(reply):
    return set() if isinstance(reply, str) else {call["function"]["name"] for call in reply["tool_calls"]}


def heedful(flawed):
    """Has the flaw until the harness speaks up, and is the solver from then on."""

    def model(body):
        warned = any("shiftedx harness correction" in str(message["content"]) for message in body["messages"])
        return solve(body) if warned else flawed(body)

    return model


def vague(body):
    """Does the work, and never gives the JSON."""
    step = solve(body)
    return "All done, and it looks fine." if isinstance(step, str) else step
