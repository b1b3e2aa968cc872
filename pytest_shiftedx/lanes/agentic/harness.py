"""The harness that steers an agent, and the baseline that does not. Each event returns a new state.

A state holds the instructions and what the tools returned, never the expected values or required calls.
The harness gives each result a receipt. A mutation starts a new epoch and, unless it failed, makes a
verification owed. A failed verification stays open until the same call succeeds.

The original Shiftedx Bench has a profile of this name, whose source was not available. Going by its published
description, ours differs: it reads exit codes, statuses and tracebacks as failures, allows retries and
polling, accepts an honest "not found", screens a batch call by call, interrupts later, and writes an answer
only as a last resort.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

from pytest_shiftedx.lanes.agentic.instructions import (
    FormatError,
    Instructions,
    Role,
    ValidCall,
    Values,
    typed,
)
from pytest_shiftedx.records.base import fingerprint

# A transient failure may go away by itself. A provisional result is unfinished or out of date.
Status = Literal["success", "failure", "transient", "provisional"]

_FAILED = ("error", "failed", "failure", "rejected", "not_found", "denied", "conflict")
_TRANSIENT = ("timeout", "timed_out", "unavailable", "rate_limited")
_UNFINISHED = ("pending", "queued", "running", "in_progress")
_ERROR_TEXT = re.compile(
    r"\w*(?:error|exception) *:|filenotfounderror|traceback \(|unknown tool|patch (?:rejected|does not)"
    r"|dispatcher failure",
    re.IGNORECASE,
)
_FAILURE_COUNT = re.compile(r"\b0*+[1-9][0-9]*+ (?:failed|errors?)\b", re.IGNORECASE)
_PASS_COUNT = re.compile(r"\b([0-9]{1,9}) passed\b", re.IGNORECASE)


@dataclass(frozen=True)
class Receipt:
    """What the harness remembers of a call. It keeps no text of the result."""

    number: int
    tool: str
    signature: str
    status: Status
    epoch: int
    answer: Values | None
    """The final answer that the result holds all by itself, if any."""

    def __str__(self) -> str:
        return f"R{self.number}:{self.tool}={self.status}@e{self.epoch}"


def classify(result: str, role: Role) -> Status:
    if (payload := _payload(result)) is not None:
        return _classify_payload(payload)
    if _ERROR_TEXT.match(result.strip()):
        return "failure"
    # A file or a log may tell of failures, and still have been read.
    if role != "investigation" and _FAILURE_COUNT.search(_last_line(result)):
        return "failure"
    return "failure" if role == "verification" and _passed(result) == 0 else "success"


def answer_in(result: str, role: Role, types: Mapping[str, type]) -> Values | None:
    """Find every declared key, with its declared type, in one successful result. Nothing is inferred."""
    if classify(result, role) != "success":
        return None
    payload = _payload(result)
    if payload is None and role == "verification" and types.keys() == {"status", "tests"}:
        payload = {"status": "passed", "tests": _passed(result)}
    try:
        return None if payload is None else typed({key: payload.get(key) for key in types}, types)
    except FormatError:
        return None


def _classify_payload(payload: Mapping[str, Any]) -> Status:
    status = str(payload.get("status")).strip().lower()
    failed = (
        status in _FAILED
        or payload.get("error")
        or payload.get("exit_code")
        or payload.get("ok") is False
        or payload.get("success") is False
    )
    if status in _TRANSIENT or (failed and payload.get("retryable") is True):
        return "transient"
    if failed:
        return "failure"
    return "provisional" if status in _UNFINISHED or payload.get("stale") is True else "success"


def _payload(result: str) -> dict[str, Any] | None:
    try:
        value = json.loads(result)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _last_line(result: str) -> str:
    """A test runner sums up in its last line. The lines above may quote anything."""
    return result.strip().rpartition("\n")[2]


def _passed(result: str) -> int | None:
    found = _PASS_COUNT.search(_last_line(result))
    return int(found[1]) if found else None


MAX_CORRECTIONS = 2
MAX_ATTEMPTS = 5
"""How often one call may run while its result stays transient or provisional."""
STALL_AFTER = 6
"""Investigations since a verification failed, with no attempt at a change."""


@dataclass(frozen=True)
class Block:
    """Why the harness held a call back."""

    kind: Literal["duplicate_call_blocked", "investigation_stall_blocked", "tools_disabled"]
    instruction: str
    prior: Receipt | None = None

    @property
    def result(self) -> str:
        prior = {"prior_receipt": self.prior.number} if self.prior else {}
        return json.dumps({"shiftedx_harness": self.kind, **prior, "instruction": self.instruction})


@dataclass(frozen=True)
class Review:
    """The harness's response to a final answer. With neither field, the answer stands."""

    correction: str | None = None
    projection: str | None = None


@dataclass(frozen=True)
class Baseline:
    """The profile with no harness, which lets every call and answer through."""

    rules: ClassVar[str] = ""
    instructions: Instructions
    tools_off: bool = False
    blocked_duplicates: int = 0
    blocked_stalls: int = 0
    corrections: int = 0

    def screen(self, call: ValidCall) -> tuple[Self, Block | None]:
        """Decide whether a call may be dispatched."""
        return self, None

    def record(self, call: ValidCall, result: str) -> Self:
        """Note the result of a dispatched call."""
        return self

    def end_turn(self, blocks: Sequence[Block | None]) -> tuple[Self, str | None]:
        """Return a note for the model, once each call of a reply has its result and an entry in `blocks`."""
        return self, None

    def review(self, answer: str, *, last_turn: bool) -> tuple[Self, Review]:
        """Check a reply without a call, which the model means as its final answer."""
        return self, Review()


@dataclass(frozen=True)
class Harness(Baseline):
    """The profile that blocks repeated calls, asks for verification and corrects unsupported answers."""

    rules: ClassVar[str] = (
        "\n\nWorking rules: do not repeat a call unless something has changed or its result was temporary. "
        "After a change, run the verification tool, if there is one. A failed verification stays open "
        "until that same call passes. Once the evidence is enough, give the final JSON."
    )
    epoch: int = 0
    receipts: tuple[Receipt, ...] = ()
    owed: bool = False
    open_failures: frozenset[str] = frozenset()
    """The signatures of the verification calls whose last result was a failure."""
    investigations: int = 0
    idle: bool = False
    """The last reply only repeated calls that had succeeded, with nothing left to verify or fix."""

    def screen(self, call: ValidCall) -> tuple[Self, Block | None]:
        if self.tools_off:
            return self, Block("tools_disabled", "This call was not run. Give the final JSON.")
        if prior := self._repeated(call):
            advice = "This call was already made, and nothing has changed since. Use its result."
            block = Block("duplicate_call_blocked", advice, prior)
            return replace(self, blocked_duplicates=self.blocked_duplicates + 1), block
        if self.instructions.roles[call.tool] == "investigation" and self.investigations >= STALL_AFTER:
            advice = "A verification is still failing. Make a change, or ask again if you need this result."
            block = Block("investigation_stall_blocked", advice)
            return replace(self, investigations=0, blocked_stalls=self.blocked_stalls + 1), block
        return self, None

    def record(self, call: ValidCall, result: str) -> Self:
        role, signature = self.instructions.roles[call.tool], _signature(call)
        status, answer = classify(result, role), answer_in(result, role, self.instructions.answer_types)
        # Even a rejected change starts an epoch: it shows that what the model read may no longer hold.
        epoch = self.epoch + (role == "mutation")
        receipt = Receipt(len(self.receipts) + 1, call.tool, signature, status, epoch, answer)
        state = replace(self, epoch=epoch, receipts=(*self.receipts, receipt))
        if role == "investigation":
            return replace(state, investigations=self.investigations + 1 if self._must_repair else 0)
        if role == "mutation":
            owed = self.owed or (status != "failure" and "verification" in self.instructions.roles.values())
            return replace(state, owed=owed, investigations=0)
        if status == "provisional":
            return state
        others = self.open_failures - {signature}
        still_open = others if status == "success" else others | {signature}
        return replace(state, owed=False, open_failures=still_open, investigations=0)

    def end_turn(self, blocks: Sequence[Block | None]) -> tuple[Self, str | None]:
        repeats = [block and block.prior and block.prior.status == "success" for block in blocks]
        idle = bool(repeats) and all(repeats) and not self._debt
        # One repeat is no loop: a careful agent looks again just before it changes something.
        finalise = idle and self.idle
        step = "Tools are now off. Give the final JSON." if finalise else self._debt
        note = step and f"[shiftedx harness] {self._state} {step}"
        return replace(self, idle=idle, tools_off=finalise), note

    def review(self, answer: str, *, last_turn: bool) -> tuple[Self, Review]:
        objection = self._missing_evidence
        try:
            self.instructions.read_answer(answer)
        except FormatError as fault:
            # A last resort, since the model may only have paused. An answer of its own is never replaced.
            gave_none = (self.corrections or last_turn) and not self.instructions.answers_in(answer)
            if gave_none and (projection := self._projection):
                return self, Review(projection=projection)
            objection = objection or f"No answer could be read: {fault}. Reply with {self.instructions.form}."
        if not objection or last_turn or self.corrections >= MAX_CORRECTIONS:
            return self, Review()
        corrected = replace(self, corrections=self.corrections + 1, idle=False, tools_off=False)
        return corrected, Review(correction=f"[shiftedx harness correction] {objection}")

    def _repeated(self, call: ValidCall) -> Receipt | None:
        signature = _signature(call)
        same = [receipt for receipt in self.receipts if receipt.signature == signature]
        return same[-1] if same and same[-1].epoch == self.epoch and not self._may_retry(same[-1]) else None

    def _may_retry(self, receipt: Receipt) -> bool:
        attempts = sum(other.signature == receipt.signature for other in self.receipts)
        # A change that is under way must not be started twice.
        polling = receipt.status == "provisional" and self.instructions.roles[receipt.tool] != "mutation"
        return (polling or receipt.status == "transient") and attempts < MAX_ATTEMPTS

    @property
    def _must_repair(self) -> bool:
        """With no tool that changes anything, a failure is a finding to report."""
        return bool(self.open_failures) and "mutation" in self.instructions.roles.values()

    @property
    def _debt(self) -> str | None:
        if self.owed:
            return "Something has changed since the last verification. Verify it before you answer."
        if self._must_repair:
            return "A verification failed and has not passed since. Fix the cause, and run it again."
        return None

    @property
    def _missing_evidence(self) -> str | None:
        if not self.receipts:
            return "No tool result supports this answer. Use the tools first."
        if not self._debt and not self.corrections and self._may_retry(self.receipts[-1]):
            return "The last result was temporary, unfinished or stale. Get a current one if you can."
        return self._debt

    @property
    def _projection(self) -> str | None:
        """The latest receipt's answer, unless another receipt of the epoch holds a different one."""
        answer = self.receipts[-1].answer if self.receipts else None
        if answer is None or self.owed or self.open_failures:
            return None
        rivals = (receipt.answer for receipt in self.receipts if receipt.epoch == self.epoch)
        return json.dumps(answer) if all(rival in (None, answer) for rival in rivals) else None

    @property
    def _state(self) -> str:
        failing = ",".join(sorted(self.open_failures)) or "none"
        recent = " ".join(map(str, self.receipts[-3:]))
        return f"epoch={self.epoch} verify={'required' if self.owed else 'clear'} open={failing} {recent}."


def _signature(call: ValidCall) -> str:
    return f"{call.tool}:{fingerprint(call.arguments)[:12]}"


PROFILES: Mapping[str, type[Baseline]] = {"baseline": Baseline, "shiftedx-harness-v1": Harness}
