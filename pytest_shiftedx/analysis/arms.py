"""Groups runs into arms. An arm is a label and a variant; its separate runs are further trials or lanes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.lanes.registry import LANES
from pytest_shiftedx.lanes.stored import lane_traits
from pytest_shiftedx.records.base import grouped
from pytest_shiftedx.records.manifest import Declaration, LaneTraits, Manifest
from pytest_shiftedx.records.row import SETTLED, Row, standing
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.variants import Variant
from pytest_shiftedx.text import excerpt

# A case's id and hash. Another seed gives the same id to another case.
CaseKey = tuple[str, str]


@dataclass(eq=False)
class Arm:
    label: str
    variant: str
    agentic_profile: str = "baseline"
    diagnostic: bool = False
    deployment: str = ""
    """The label, with whatever else tells it from others of that label."""
    name: str = ""
    """The deployment, the variant, or both: whichever tells it from the other arms."""
    run_ids: list[str] = field(default_factory=list)
    manifests: list[Manifest] = field(default_factory=list)
    """Empty for ledgers that came without one."""
    rows: dict[str, list[Row]] = field(default_factory=dict)
    """The standing rows of each lane that has any."""
    plan: dict[str, set[CaseKey]] = field(default_factory=dict)
    """The cases of each lane of the workload, run or not. Without a manifest, those that have a row."""
    planned: Counter[str] = field(default_factory=Counter)
    """Cases times trials, over the runs that entered the lane."""
    selected: dict[str, Counter[CaseKey]] = field(default_factory=dict)
    """How many rows the runs set out to write for each case."""
    retries: Counter[str] = field(default_factory=Counter)
    repeats: list[Row] = field(default_factory=list)
    traits: dict[str, LaneTraits] = field(default_factory=dict)
    """Of each lane that a `Lane` made, and so not of the user's own test functions."""

    def traits_of(self, lane: str) -> LaneTraits:
        return self.traits.get(lane) or LaneTraits()

    def settings_of(self, lane: str) -> dict[str, Any]:
        """Return the lane's recorded settings. Where runs differ on a number, the largest stands."""
        settings: dict[str, Any] = {}
        for manifest in self.manifests_of(lane):
            for key, value in manifest.workload.lanes.get(lane, {}).items():
                numbers = isinstance(value, int | float) and isinstance(settings.get(key), int | float)
                settings[key] = max(value, settings[key]) if numbers else value
        return settings

    @property
    def all_rows(self) -> list[Row]:
        return [row for rows in self.rows.values() for row in rows]

    @property
    def declared(self) -> dict[Declaration, str]:
        return {key: value for manifest in self.manifests for key, value in manifest.declared.items()}

    @property
    def left_out(self) -> dict[str, str]:
        """The lanes that the variant file leaves out, with the reasons."""
        variants = map(self.variant_in, self.manifests)
        return {lane: why for variant in variants for lane, why in variant.skip_lanes.items()}

    def is_partial(self, lane: str) -> bool:
        settled = sum(row.outcome in SETTLED for row in self.rows.get(lane, []))
        return lane not in self.left_out and (not settled or settled < self.planned[lane])

    def missing(self, lane: str) -> Counter[CaseKey]:
        """Return how many of each selected case's rows are absent, or ended as error or invalid."""
        if lane in self.left_out:
            return Counter()
        ended = (row for row in self.rows.get(lane, []) if row.outcome in SETTLED or row.outcome == "skipped")
        return self.selected.get(lane, Counter()) - Counter(map(case_key, ended))

    def is_sampled(self, lane: str) -> bool:
        return any(each.is_sampled(self.variant_in(each)) for each in self.manifests_of(lane))

    def reported(self, fact: str) -> Any:
        """Return what the server said of itself, such as its `build`, or None."""
        return next(filter(None, (getattr(manifest.server, fact) for manifest in self.manifests)), None)

    def rows_without_manifest(self) -> list[Row]:
        known = {manifest.run_id for manifest in self.manifests}
        return [row for row in self.all_rows if row.run_id not in known]

    def planned_keys(self) -> set[tuple[str, str, str]]:
        """Return the lane, id and hash of each planned case."""
        return {(lane, *key) for lane, keys in self.plan.items() for key in keys}

    def narrowed(self, kept: set[tuple[str, str, str]]) -> "Arm":
        """Return the arm as if only these of its `planned_keys` had been planned."""
        plan = {lane: {key for key in keys if (lane, *key) in kept} for lane, keys in self.plan.items()}
        rows = {
            lane: [row for row in rows if case_key(row) in plan[lane]] for lane, rows in self.rows.items()
        }
        selected = {
            lane: Counter({key: count for key, count in wanted.items() if key in plan[lane]})
            for lane, wanted in self.selected.items()
        }
        return replace(
            self,
            plan=plan,
            rows={lane: found for lane, found in rows.items() if found},
            selected=selected,
            planned=Counter({lane: wanted.total() for lane, wanted in selected.items()}),
        )

    def with_rows(self, rows: Iterable[Row]) -> "Arm":
        """Return the arm with these in the place of its rows of their lanes."""
        return replace(self, rows=self.rows | grouped(rows, lambda row: row.lane))

    def set_out_to_run(self, lane: str) -> bool:
        """A run that named its lanes does not miss the others."""
        chosen = [manifest.chosen_lanes for manifest in self.manifests]
        return lane in self.rows or any(lane in (lanes or self.plan) for lanes in chosen)

    def variant_in(self, manifest: Manifest) -> Variant:
        known = (variant for variant in manifest.variants.variants if variant.name == self.variant)
        return next(known, None) or Variant()

    def manifests_of(self, lane: str) -> list[Manifest]:
        """Return the manifests of the runs that have rows in the lane."""
        run_ids = {row.run_id for row in self.rows.get(lane, [])}
        return [manifest for manifest in self.manifests if manifest.run_id in run_ids]


def case_key(row: Row) -> CaseKey:
    return row.case_id, row.case_hash


def observation_key(row: Row) -> tuple[str, ...]:
    """Rows with one key are one observation: the trials of a case, and the cases of a group."""
    return (row.lane, row.group) if row.group is not None else (row.lane, *case_key(row))


def distinct_draws(rows: Iterable[Row]) -> list[Row]:
    """Leave out sampled rows that repeat an earlier request, seed and all."""
    draws: dict[object, Row] = {}
    for row in rows:
        draws.setdefault((case_key(row), row.trial, row.request_hash or row.run_id), row)
    return list(draws.values())


def in_lane_order(lanes: Iterable[str]) -> list[str]:
    return sorted(set(lanes), key=lambda lane: (LANES.index(lane) if lane in LANES else len(LANES), lane))


def group_arms(runs: Sequence[Run], apart: str | None = None) -> list[Arm]:
    """Return the arms in the order of their runs. The run whose id is `apart` is merged with no other."""
    arms: dict[tuple[str, str, str, str], Arm] = {}
    for run in runs:
        traits = lane_traits(run)
        diagnostic = bool(run.manifest and run.manifest.diagnostic)
        profile = _agentic_profile(run)
        for (run_id, label, variant), rows in _split(run).items():
            alone = run_id if diagnostic or run_id == apart else ""
            arm = arms.setdefault((label, profile, alone, variant), Arm(label, variant, profile, diagnostic))
            _add_traits(arm, traits, {row.lane for row in rows})
            _add(arm, run_id, run.manifest, rows)
            arm.repeats += run.repeats
    _name(arms)
    for arm in arms.values():
        arm.rows = {lane: arm.rows[lane] for lane in in_lane_order(arm.rows)}
        if len(arm.manifests) > 1:
            _require_one_contract(arm)
    return list(arms.values())


def _agentic_profile(run: Run) -> str:
    if run.manifest:
        return run.manifest.agentic_profile
    stated = (row.metadata.get("agentic_control_profile") for row in run.rows)
    return str(next(filter(None, stated), "baseline"))


def _split(run: Run) -> dict[tuple[str, str, str], list[Row]]:
    """Return the rows of each run id, label and variant. A variant that got no row is still an arm."""
    manifest = run.manifest
    parts: dict[tuple[str, str, str], list[Row]] = {}
    if manifest:
        parts = {(manifest.run_id, manifest.label, each.name): [] for each in manifest.variants.variants}
    for row in run.rows:
        parts.setdefault((row.run_id, row.label, row.variant), []).append(row)
    return parts


def _add_traits(arm: Arm, traits: dict[str, LaneTraits], with_rows: set[str]) -> None:
    """Runs that have rows in a lane decide its traits. It counts in the verdict if any of them says so."""
    for lane in traits.keys() | with_rows:
        if lane not in arm.rows:
            arm.traits.pop(lane, None)
            arm.traits |= {lane: traits[lane]} if lane in traits else {}
        elif lane in with_rows and lane in arm.traits and traits.get(lane, LaneTraits()).in_verdict:
            arm.traits[lane] = arm.traits[lane].model_copy(update={"in_verdict": True})


def _add(arm: Arm, run_id: str, manifest: Manifest | None, written: list[Row]) -> None:
    last = standing(written)
    arm.run_ids.append(run_id)
    if len(last) < len(written):
        arm.retries.update(Counter(row.lane for row in written) - Counter(row.lane for row in last))
    rows = grouped(last, lambda row: row.lane)
    plan = grouped(manifest.plan if manifest else [], lambda case: case.lane)
    trials = manifest.trials if manifest else 0
    if manifest:
        arm.manifests.append(manifest)
    for lane in rows | plan:
        own, cases = rows.get(lane, []), plan.get(lane, [])
        selected = Counter([(row.case_id, row.case_hash) for row in own])
        keys = {(case.case_id, case.case_hash) for case in cases}.union(selected)
        if manifest and not manifest.diagnostic and lane in (manifest.chosen_lanes or [lane]):
            for case in cases:
                key = case.case_id, case.case_hash
                # A sequential test asks only as many of its draws as it needs.
                if (key in selected or case.is_always_asked) and case.selected is not False:
                    selected[key] = max(selected.get(key, 0), trials)
        arm.plan.setdefault(lane, set()).update(keys)
        arm.selected.setdefault(lane, Counter()).update(selected)
        if own:
            arm.rows.setdefault(lane, []).extend(own)
            is_drawn = any(case.draw is not None or case.reserve for case in cases)
            arm.planned[lane] += selected.total() if is_drawn else max(len(own), len(keys) * trials)


def _name(arms: dict[tuple[str, str, str, str], Arm]) -> None:
    for (label, profile, alone, _), arm in arms.items():
        namesakes = [key for key in arms if key[0] == label]
        marks = []
        if profile != "baseline" and any(key[1] != profile for key in namesakes):
            marks.append(profile)
        if alone and any(key[1] == profile and key[2] != alone for key in namesakes):
            marks.append(f"{'diagnostic' if arm.diagnostic else 'run'} {alone}")
        arm.deployment = f"{label} ({', '.join(marks)})" if marks else label
    deployments = Counter(arm.deployment for arm in arms.values())
    for arm in arms.values():
        if deployments[arm.deployment] == 1:
            arm.name = arm.deployment
        else:
            arm.name = arm.variant if len(deployments) == 1 else f"{arm.deployment}/{arm.variant}"


def _require_one_contract(arm: Arm) -> None:
    seen: dict[tuple[str, str], tuple[Any, str]] = {}
    for lane, what, value, run_id in _terms(arm):
        first, first_run = seen.setdefault((lane, what), (value, run_id))
        if value != first:
            raise InputError(
                f"the runs {first_run} and {run_id} are both labelled {arm.label}, but differ in {what}: "
                f"{excerpt(str(first))} and {excerpt(str(value))}. They are not trials of one arm; "
                f"to compare them, name one as the baseline: --baseline {first_run}"
            )


def _terms(arm: Arm) -> Iterator[tuple[str, str, Any, str]]:
    """Yield what must agree between an arm's runs. Each lane may have come with its own sampler."""
    for manifest in arm.manifests:
        known: dict[str, Any] = {
            "the model": manifest.model,
            "the runtime": manifest.dialect,
            "the server's build": manifest.server.build,
            "the weights": manifest.server.weights,
            "the weights' type": manifest.server.weights_type,
            "the chat template": manifest.server.template_sha256,
            "the KV cache": manifest.server.kv_cache,
        } | {f"the declared {key}": value for key, value in manifest.declared.items()}
        yield from (("", what, value, manifest.run_id) for what, value in known.items() if value is not None)
    for lane in arm.rows:
        for manifest in arm.manifests_of(lane):
            variant = arm.variant_in(manifest)
            sampler = {
                key: value for key, value in (manifest.request | variant.request).items() if key != "seed"
            }
            yield lane, "the sampler", sampler, manifest.run_id
            yield lane, "thinking", variant.thinking, manifest.run_id
            yield lane, "reasoning effort", variant.reasoning_effort, manifest.run_id
