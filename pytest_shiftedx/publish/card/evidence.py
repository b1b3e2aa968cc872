"""Gathers the runs that a model card rests on, and the claims that the command line makes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pluggy import HookRelay

from pytest_shiftedx.analysis.arms import Arm, group_arms
from pytest_shiftedx.analysis.summary import summarize
from pytest_shiftedx.errors import InputError
from pytest_shiftedx.lanes.stored import lane_traits
from pytest_shiftedx.records.manifest import Declaration, LaneTraits
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.summary import ArmSummary, Violation
from pytest_shiftedx.text import excerpt

MAX_WINDOW = 260_096
WindowStatus = Literal["not-run", "host-limited", "passed", "failed"]


@dataclass(frozen=True)
class Claims:
    """What the command line says."""

    variant: str | None
    profile: Literal["text", "vision"]
    declared: dict[Declaration, str]
    window_status: WindowStatus | None


@dataclass(frozen=True)
class Tested:
    """The arm that a card is about, with its scores."""

    arm: Arm
    scores: ArmSummary
    violations: list[Violation]
    """Of its runs, whichever arm they are about."""

    def recorded(self, key: Declaration) -> list[str]:
        return recorded(self.arm, key)

    @property
    def window_rows(self) -> list[Row]:
        return [row for row in self.arm.all_rows if _fills_the_window(row, self.arm.traits)]


@dataclass(frozen=True)
class CardRuns:
    main: Tested
    sentinel: Tested | None
    """A separate run at the maximum window. It is in no score, and may have another KV cache."""

    @property
    def window(self) -> Tested:
        return self.sentinel or self.main

    @property
    def window_status(self) -> WindowStatus:
        outcomes = {row.outcome for row in self.window.window_rows} - {"skipped"}
        if not outcomes:
            return "not-run"
        return "passed" if outcomes == {"pass"} else "host-limited" if "error" in outcomes else "failed"


def gather(runs: Sequence[Run], window_runs: Sequence[Run], claims: Claims, hooks: HookRelay) -> CardRuns:
    """A sentinel's run may also lie among `runs`."""
    main = [run for run in runs if not _is_sentinel(run)]
    if not main:
        raise InputError("--run-dir: holds only the maximum-window sentinel; give that as --max-window-run")
    sentinels = window_runs or [run for run in runs if _is_sentinel(run)]
    tested = _tested(main, claims.variant, claims, hooks)
    return CardRuns(tested, _tested(sentinels, None, claims, hooks) if sentinels else None)


def recorded(arm: Arm, key: Declaration) -> list[str]:
    """Return every value that the arm's manifests give: declared, reported by the server, or requested."""
    found: list[object] = []
    for manifest in arm.manifests:
        request = manifest.request | arm.variant_in(manifest).request
        found.append(manifest.declared.get(key))
        if key == "kv_cache":
            found.append(manifest.server.kv_cache)
        if key == "mtp_depth":
            found.append(0 if request.get("generation_mode") == "ar" else request.get("depth"))
    return list(dict.fromkeys(str(value).strip() for value in found if value not in (None, "")))


def _fills_the_window(row: Row, traits: Mapping[str, LaneTraits]) -> bool:
    lane = traits.get(row.lane, LaneTraits())
    tokens = row.metadata.get("tokens") or row.telemetry.requested_prompt_tokens
    return lane.needs_tokenizer and lane.in_verdict and isinstance(tokens, int) and tokens >= MAX_WINDOW


def _is_sentinel(run: Run) -> bool:
    cases = {row.case_id for row in run.rows}
    planned = {case.case_id for case in run.manifest.plan} if run.manifest else cases
    traits = lane_traits(run)
    return planned <= cases and all(_fills_the_window(row, traits) for row in run.rows)


def _tested(runs: Sequence[Run], name: str | None, claims: Claims, hooks: HookRelay) -> Tested:
    chosen = _choose(group_arms(runs), name, claims.declared.get("mtp_depth"))
    own = [run for run in runs if run.rows[0].run_id in chosen.run_ids]
    summary = summarize(own, hooks=hooks)
    scores = next(arm for arm in summary.arms if (arm.label, arm.variant) == (chosen.label, chosen.variant))
    return Tested(chosen, scores, summary.violations)


def _choose(arms: list[Arm], name: str | None, depth: str | None) -> Arm:
    """`name` is a label or a variant. Among a label's variants, the depth may tell which is meant."""
    named = [
        arm for arm in arms if name in (None, arm.deployment, arm.variant, f"{arm.deployment}/{arm.variant}")
    ]
    at_depth = [arm for arm in named if recorded(arm, "mtp_depth") == [depth]]
    if len(found := at_depth or named) == 1:
        return found[0]
    choices = excerpt(", ".join(f"{arm.deployment}/{arm.variant}" for arm in named or arms), 400)
    if found:
        raise InputError(
            f"a card is about one arm, but there are several; name one with --variant: {choices}"
        )
    raise InputError(
        f"--variant: {excerpt(name or '')} is no label or variant of the run, which has {choices}"
    )
