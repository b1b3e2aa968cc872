"""Makes a lost case go wrong again, shrinks it, and tries what cures it, within a budget."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice

from pluggy import HookRelay

from pytest_shiftedx.endpoint.chat import Endpoint
from pytest_shiftedx.endpoint.discovery import ServedModel, find_dialect
from pytest_shiftedx.endpoint.http.client import Client
from pytest_shiftedx.endpoint.messages import Prompt
from pytest_shiftedx.endpoint.requester import nonce
from pytest_shiftedx.errors import EndpointError, Ungraded, Unreachable
from pytest_shiftedx.grading.reply_faults import faults_of, is_broken
from pytest_shiftedx.records.manifest import Manifest
from pytest_shiftedx.records.study import Deployment, Study
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.report.bug_report import Outcome, Reproduction
from pytest_shiftedx.run.attempt import endpoint_for, variants_of
from pytest_shiftedx.run.regrade import reply_of
from pytest_shiftedx.study.loading import Loader
from pytest_shiftedx.study.lost_cases import LostCase
from pytest_shiftedx.study.shrinking import DIVISIONS, Scenario, shrink

MOST_REQUESTS = 140
# The cures and the last check of the baseline keep so many requests, and this share of the time.
LAST_REQUESTS, LAST_SHARE = 16, 0.2
# A batch of tries gets this share of what is left, so that the other deployment has its turn.
BATCH_SHARE = 0.4
# So many cases are made to go wrong again before the baseline is loaded, in case it fails one.
CASES_A_BATCH = 3
# A reply that will not stop is ended at this multiple of the baseline's, or at so many tokens.
LENGTH_MULTIPLE, LEAST_LENGTH = 4, 200


@dataclass
class Budget:
    seconds: float
    started: float = field(default_factory=time.monotonic)
    requests: int = 0

    def batch(self) -> Callable[[], bool]:
        now, left = time.monotonic(), MOST_REQUESTS - LAST_REQUESTS - self.requests
        end = now + BATCH_SHARE * (self.started + (1 - LAST_SHARE) * self.seconds - now)
        most = self.requests + BATCH_SHARE * left
        return lambda: self.requests + 1 <= most and time.monotonic() < end


@dataclass
class Arm:
    """Asks one deployment as its study did."""

    deployment: Deployment
    manifest: Manifest
    study: Study
    loader: Loader
    budget: Budget
    hooks: HookRelay

    def ask(self, lost: LostCase, scenario: Scenario) -> Outcome:
        if scenario.is_fresh:
            scenario = scenario.changed(_starting_with(nonce()))
        key, timeout = (str(self.study.options.get(name, "")) for name in ("api_key_env", "timeout"))
        self.budget.requests += len(scenario.prompts)
        with closing(
            Client(self.loader.url_of(self.deployment, bool(scenario.beside)), key or None)
        ) as client:
            endpoint, error = self._endpoint(client, lost, scenario, float(timeout or 0)), None
            asked = {0: scenario.prompt} | scenario.beside
            try:
                for prompt in scenario.before:
                    endpoint.chat(prompt)
                endpoint.chat_at_once(list(asked.values()))
            except Ungraded as failure:
                error = str(failure)
                if isinstance(failure, Unreachable):
                    if not (self.deployment.command or lost.was_unanswered):
                        raise EndpointError(f"{self.deployment.label}: {failure}") from None
                    self.loader.close()
        # A reply that came is the evidence here, whatever the protocol makes of it.
        replies, bodies = endpoint.replies[len(scenario.before) :], list(map(json.loads, endpoint.bodies))
        if len(replies) < len(asked):
            return Outcome(bodies, len(scenario.before), [], 0, error)
        misses = [lost.miss(reply, asked[place], place) for reply, place in zip(replies, asked, strict=True)]
        wrong = next((at for at, each in enumerate(misses) if each), 0)
        return Outcome(bodies, len(scenario.before), replies, wrong, misses[wrong])

    def _endpoint(self, client: Client, lost: LostCase, scenario: Scenario, timeout: float) -> Endpoint:
        manifest = self.manifest.model_copy(update={"stream": scenario.stream})
        if {"no-stop", "loop"} & set(lost.candidate.faults or ()):
            enough = max(LENGTH_MULTIPLE * (lost.baseline.telemetry.completion_tokens or 0), LEAST_LENGTH)
            manifest.request = manifest.request | {"max_tokens": min(enough, manifest.request["max_tokens"])}
        served = ServedModel(
            client, find_dialect(str(manifest.dialect), self.hooks), manifest.model, manifest.server
        )
        [variant], trial = variants_of(manifest).values(), (lost.case.id, lost.candidate.trial)
        return endpoint_for(
            served,
            manifest,
            variant,
            trial,
            timeout=timeout or None,
            findings=dict(manifest.probes),
            is_broken=is_broken,
        )

    @property
    def can_bypass_cache(self) -> bool:
        dialect = find_dialect(str(self.manifest.dialect), self.hooks)
        return bool(dialect.cache_bypass() or dialect.cache_bypass_headers)


def _starting_with(word: str) -> Callable[[Prompt], Prompt]:
    def change(prompt: Prompt) -> Prompt:
        first, *rest = prompt.messages
        text = first.get("content") or ""
        content = f"{word} {text}" if isinstance(text, str) else [{"type": "text", "text": word}, *text]
        return replace(prompt, messages=[first | {"content": content}, *rest])

    return change


@dataclass
class _Test:
    """That the candidate goes wrong, or that the baseline does not."""

    arm: Arm
    lost: LostCase
    wants_a_miss: bool
    last: Outcome | None = None
    """Of the last try that held."""

    def holds(self, scenario: Scenario) -> bool:
        found = self.arm.ask(self.lost, scenario)
        was_sent = len(found.bodies) > found.before
        is_wrong = bool(found.miss) and (bool(found.replies) or (was_sent and self.lost.was_unanswered))
        if holds := is_wrong if self.wants_a_miss else not found.miss:
            self.last = found
        return holds

    def holds_again(self, scenario: Scenario) -> bool:
        return not self.wants_a_miss or self.holds(scenario)

    def allowance(self) -> Callable[[], bool]:
        return self.arm.budget.batch()


class Explainer:
    """`found` always holds the smallest request so far, so that a run which is cut off has a result."""

    def __init__(self, baseline: Arm, candidate: Arm, say: Callable[[str, str], None]) -> None:
        self._baseline, self._candidate, self._say = baseline, candidate, say
        self.found: Reproduction | None = None

    def run(self, cases: Sequence[LostCase]) -> None:
        if not (confirmed := next(self._confirmed(cases), None)):
            return
        scenario, wrong, right = confirmed
        for divide in DIVISIONS if self._baseline.deployment.can_answer else ():
            self._say(self._candidate.deployment.label, f"shrinking {_size(scenario)}")
            is_baseline_first = self._baseline.loader.is_loaded(self._baseline.deployment)
            tests = [right, wrong] if is_baseline_first else [wrong, right]
            if smaller := shrink(divide(scenario), tests):
                self._keep(scenario := smaller, wrong, right)
        self._try_cures(scenario, wrong, right)

    def _confirmed(self, cases: Sequence[LostCase]) -> Iterator[tuple[Scenario, _Test, _Test]]:
        """Yield the cases that go wrong again, and that the baseline still gets right."""
        again, baseline = self._going_wrong(cases), self._baseline
        size = CASES_A_BATCH if baseline.deployment.command or baseline.deployment.ollama_tag else 1
        while batch := list(islice(again, size)):
            for scenario, wrong in batch:
                right = _Test(baseline, wrong.lost, wants_a_miss=False)
                if not baseline.deployment.can_answer:
                    right.last = Outcome(
                        [], 0, [reply_of(wrong.lost.baseline)] * (not scenario.beside), 0, None
                    )
                if right.last or right.holds(scenario):
                    self._keep(scenario, wrong, right)
                    yield scenario, wrong, right

    def _going_wrong(self, cases: Sequence[LostCase]) -> Iterator[tuple[Scenario, _Test]]:
        arm = self._candidate
        for lost in cases:
            self._say(arm.deployment.label, f"asking {lost.case.id} again")
            wrong = _Test(arm, lost, wants_a_miss=True)
            for scenario, control in lost.scenarios(bool(arm.manifest.stream), arm.can_bypass_cache):
                if arm.budget.requests > MOST_REQUESTS - 2 * LAST_REQUESTS:
                    return
                if (
                    not (control and wrong.holds(control))
                    and wrong.holds(scenario)
                    and wrong.holds_again(scenario)
                ):
                    yield scenario, wrong
                    break

    def _keep(self, scenario: Scenario, wrong: _Test, right: _Test) -> None:
        assert wrong.last and right.last
        lost, cures = wrong.lost, self.found.cures if self.found else {}
        self.found = Reproduction(
            lost.candidate, len(lost.case.prompts()[0].messages), wrong.last, right.last, cures
        )

    def _try_cures(self, scenario: Scenario, wrong: _Test, right: _Test) -> None:
        assert self.found
        self._say(self._candidate.deployment.label, "trying one change at a time")
        lost, cold = (
            wrong.lost,
            replace(scenario, before=[]).changed(lambda each: replace(each, shares_prefix=False)),
        )
        changes = {
            "With the prefix cache off": replace(
                cold,
                is_fresh=scenario.is_fresh or (cold != scenario and not self._candidate.can_bypass_cache),
            ),
            "One request at a time": replace(scenario, beside={}),
            "Without streaming": replace(scenario, stream=False),
            "Without the schema": scenario.changed(_without_schema),
        }
        for name, changed in changes.items():
            if _bodies(changed) == _bodies(scenario):
                continue
            found = self._candidate.ask(lost, changed)
            # Without its schema a reply may miss the key, and be sound all the same.
            is_mended = (
                name == "Without the schema"
                and lost.candidate.faults
                and found.replies
                and not faults_of(found.replies[0], changed.prompt)
            )
            self.found.cures[name] = bool(is_mended) or not found.miss
        # A whole reply is easier to read than a stream.
        plain = changes["Without streaming"]
        if (
            self.found.cures.get("Without streaming") is False
            and wrong.holds(plain)
            and (not self._baseline.deployment.can_answer or right.holds(plain))
        ):
            self._keep(plain, wrong, right)


def _without_schema(prompt: Prompt) -> Prompt:
    return replace(
        prompt, request={key: value for key, value in prompt.request.items() if key != "response_format"}
    )


def _bodies(scenario: Scenario) -> object:
    return scenario.prompts, scenario.stream


def _size(scenario: Scenario) -> str:
    messages = scenario.prompt.messages
    return f"{n.counted(len(messages), 'message')}, of {len(json.dumps(messages)):,} characters"
