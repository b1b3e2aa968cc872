"""Anchor pairs: one workload on two builds in one sitting, which measures what the new build changes."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from itertools import permutations

from pytest_shiftedx.analysis.arms import Arm, case_key
from pytest_shiftedx.analysis.paired.pairs import Pair, differences_of, pair_up
from pytest_shiftedx.analysis.paired.speed import COLD_AND_ALONE, conditions_of, geometric_mean, speeds_of
from pytest_shiftedx.analysis.rules.factors import differences
from pytest_shiftedx.analysis.rules.rule import Breach, Evidence
from pytest_shiftedx.analysis.rules.series import departures
from pytest_shiftedx.analysis.statistics import mean_difference
from pytest_shiftedx.records.protocol import Anchor, Protocol, same_build
from pytest_shiftedx.records.row import GRADED, Row
from pytest_shiftedx.text import excerpt


def unanchored_build(evidence: Evidence) -> Iterator[Breach]:
    protocol = evidence.protocol
    if not protocol.builds:
        return
    accepted = _accepted(protocol, _chain(evidence.arms, protocol))
    for arm in evidence.arms:
        if not _build(arm) or _among(_build(arm), accepted):
            continue
        olds = [old for old in evidence.arms if _among(_build(old), accepted)]
        faults = [_fault(old, arm, protocol) for old in olds]
        # Without a fault, the run that is about to start will complete the pair.
        if None not in faults:
            hint = f"; it makes no pair with {olds[0].name}, since {faults[0]}" if faults else ""
            build = excerpt(_build(arm), 80)
            yield Breach(f"no anchor pair links build {build} to the pinned {protocol.builds[0]}{hint}", arm)


def anchors_of(arms: Sequence[Arm], protocol: Protocol) -> list[Anchor]:
    """Return the anchors, recorded or measured here, that link these arms' builds to the first pinned one."""
    needed = [_build(arm) for arm in arms]
    used: list[Anchor] = []
    for anchor in reversed(_chain(arms, protocol)):
        if _among(anchor.new, needed):
            needed.append(anchor.old)
            used.insert(0, anchor)
    return used


def describe_anchor(anchor: Anchor) -> str:
    ratios = (("decode speed", anchor.speed_ratio), ("wall-clock speed", anchor.wall_ratio))
    speeds = "".join(f", {name} x{ratio:.2f}" for name, ratio in ratios if ratio)
    return (
        f"Anchor of build {anchor.new} against {anchor.old}, measured on {anchor.measured_at:%Y-%m-%d}: "
        f"accuracy delta {anchor.delta * 100:+.1f} points over {anchor.pairs} cases{speeds}."
    )


def _build(arm: Arm) -> str:
    return arm.declared.get("runtime_commit", "").strip()


def _among(build: str, builds: list[str]) -> bool:
    return any(same_build(build, known) for known in builds)


def _accepted(protocol: Protocol, chain: list[Anchor]) -> list[str]:
    return [*protocol.builds[:1], *(anchor.new for anchor in chain)]


def _chain(arms: Sequence[Arm], protocol: Protocol) -> list[Anchor]:
    """Return the anchors that lead on from the first pinned build, one for each build that they reach."""
    if not protocol.builds:
        return []
    offered = [
        anchor for anchor in protocol.anchors if anchor.hours <= protocol.anchor_workload.sitting_hours
    ]
    for old, new in permutations([arm for arm in arms if arm.rows and _build(arm)], 2):
        if not same_build(_build(old), _build(new)) and _fault(old, new, protocol) is None:
            offered.append(_measure(old, new))
    chain: list[Anchor] = []
    reached = protocol.builds[:1]
    for build in reached:  # grows as anchors are found
        for anchor in offered:
            if same_build(anchor.old, build) and not _among(anchor.new, reached):
                chain.append(anchor)
                reached.append(anchor.new)
    return chain


def _fault(old: Arm, new: Arm, protocol: Protocol) -> str | None:
    """Return why two arms are no anchor pair."""
    if fault := _not_the_workload(old, protocol) or _not_the_workload(new, protocol):
        return fault
    if old.plan != new.plan:
        return "their cases differ"
    changes = differences(old, new, protocol.comparisons).changes
    if others := [factor for factor in changes if factor != "runtime_build"]:
        return f"they also differ in {' and '.join(others)}"
    if not old.rows or (new.rows and not _pairs(old, new)):
        return "they have no graded case in common"
    moments = _moments(old, new)
    if not moments:
        return "their times are not recorded"
    hours, most = _hours(moments), protocol.anchor_workload.sitting_hours
    return f"they span {hours:.1f} hours, and one sitting is at most {most:g}" if hours > most else None


def _not_the_workload(arm: Arm, protocol: Protocol) -> str | None:
    wanted = protocol.anchor_workload
    for manifest in arm.manifests:
        pin = protocol.task_pins.get(manifest.workload.name)
        if wanted.workload not in (None, manifest.workload.name) or (pin and any(departures(manifest, pin))):
            return f"{arm.name} did not run the anchor workload, {wanted.workload or manifest.workload.name}"
    for key, value in wanted.declared.items():
        if arm.declared.get(key, "").casefold() != value.casefold():
            return f"{arm.name} does not declare the anchor workload's {key}, {value}"
    rows = arm.all_rows
    planned = sum(len(cases) for lane, cases in arm.plan.items() if lane not in arm.left_out)
    ran = {(row.lane, case_key(row)) for row in rows}
    if arm.diagnostic or any(row.outcome in ("error", "invalid") for row in rows) or 0 < len(ran) < planned:
        return f"{arm.name} is incomplete"
    return None


def _moments(old: Arm, new: Arm) -> list[datetime]:
    """Return every start and end, or none if one is unknown."""
    moments = [moment for row in old.all_rows + new.all_rows for moment in (row.started_at, row.ended_at)]
    if not new.rows:
        moments += [manifest.started_at for manifest in new.manifests if manifest.started_at]
    return [] if None in moments else list(filter(None, moments))


def _hours(moments: list[datetime]) -> float:
    return (max(moments) - min(moments)).total_seconds() / 3600


def _pairs(old: Arm, new: Arm, keep: Callable[[Row], bool] = bool) -> list[Pair]:
    lanes = (
        pair_up(filter(keep, rows), filter(keep, new.rows.get(lane, [])), GRADED)
        for lane, rows in old.rows.items()
    )
    return [pair for pairs in lanes for pair in pairs]


def _measure(old: Arm, new: Arm) -> Anchor:
    pairs, moments = _pairs(old, new), _moments(old, new)
    # Timings with a warm cache or a shared server say nothing of a build.
    speeds = speeds_of(_pairs(old, new, keep=lambda row: conditions_of(row) == COLD_AND_ALONE))
    return Anchor(
        old=_build(old)[:200],
        new=_build(new)[:200],
        measured_at=max(moments),
        hours=_hours(moments),
        pairs=len(pairs),
        delta=mean_difference(differences_of(pairs)),
        speed_ratio=geometric_mean(speeds.decode),
        wall_ratio=geometric_mean(speeds.wall),
    )
