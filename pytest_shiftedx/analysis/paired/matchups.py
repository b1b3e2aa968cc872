"""Decides which arms are compared: like with like, and only against a baseline that was named or declared."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from pytest_shiftedx.analysis.arms import Arm
from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.variants import VariantSet
from pytest_shiftedx.text import excerpt


@dataclass(frozen=True)
class Matchup:
    baseline: Arm
    candidate: Arm
    named: bool
    """Whether the user named the baseline. If not, it is the variant file's parent."""
    lane_parents: dict[str, Arm] = field(default_factory=dict)
    min_speedup: float | None = None
    """The variant file's threshold, which holds against its parent only."""


def cited_baseline(runs: Sequence[Run]) -> tuple[list[Run], str | None]:
    """Return the runs and the label of the baseline that they were made against, if it is among them.

    Two quants are often served under one name, and so get one label. The baseline's then gains "-baseline".
    """
    labels = {run.rows[0].run_id: run.rows[0].label for run in runs if run.rows}
    citing = [run.manifest for run in runs if run.manifest and run.manifest.baseline_run_id in labels]
    cited = {str(manifest.baseline_run_id) for manifest in citing}
    if len(names := {labels[run_id] for run_id in cited}) != 1:
        return list(runs), None
    label = names.pop()
    if all(manifest.label != label for manifest in citing):
        return list(runs), label
    roots = cited - {manifest.run_id for manifest in citing}
    renamed = [as_baseline(run, label) if run.rows and run.rows[0].run_id in roots else run for run in runs]
    return renamed, f"{label}-baseline"


def as_baseline(run: Run, candidate_label: str) -> Run:
    """Return the run under a label that tells it from the candidate."""
    if run.rows[0].label != candidate_label:
        return run
    renamed = {"label": f"{candidate_label}-baseline"}
    rows = [row.model_copy(update=renamed) for row in run.rows]
    return replace(run, rows=rows, manifest=run.manifest and run.manifest.model_copy(update=renamed))


def counterpart(variant: str, baseline_variants: Sequence[str], parent: str | None) -> str:
    """Return the baseline's variant that a candidate's meets: its namesake, else the parent or the first."""
    return next(name for name in (variant, parent or "", *baseline_variants) if name in baseline_variants)


def baseline_run(runs: Sequence[Run], baseline: str | None) -> str | None:
    """Return the id of the run that is the baseline, where its label cannot tell it from the others."""
    labels = {row.run_id: row.label for run in runs for row in run.rows[:1]}
    labels |= {run.manifest.run_id: run.manifest.label for run in runs if run.manifest}
    if baseline in labels and baseline not in labels.values():
        return baseline
    cited = (run.manifest.baseline_run_id for run in runs if run.manifest)
    return (
        next((each for each in cited if each in labels), None) if set(labels.values()) == {baseline} else None
    )


def match_arms(arms: Sequence[Arm], baseline: str | None, run_id: str | None) -> list[Matchup]:
    """`run_id` is what `baseline_run` returned."""
    named = list(_against(arms, baseline, run_id)) if baseline is not None else []
    if baseline is not None and not named:
        raise InputError(
            f"there is nothing to compare with the baseline {excerpt(baseline)}: it is the only arm"
        )
    matchups = [_matchup(arms, before, after, named=True) for before, after in named]
    has_sibling_baseline = {
        after.deployment for before, after in named if before.deployment == after.deployment
    }
    for arm in arms:
        parent = _parent(arms, arm)
        if parent and parent is not arm and arm.deployment not in has_sibling_baseline:
            matchups.append(_matchup(arms, parent, arm, named=False))
    return matchups


def _against(arms: Sequence[Arm], name: str, run_id: str | None) -> Iterator[tuple[Arm, Arm]]:
    if chosen := [arm for arm in arms if (run_id in arm.run_ids if run_id else arm.deployment == name)]:
        own, declared = {arm.variant: arm for arm in chosen}, _variant_file(chosen[0])
        for arm in arms:
            if arm not in chosen:
                yield own[counterpart(arm.variant, list(own), declared.parent if declared else None)], arm
    elif chosen := [arm for arm in arms if arm.variant == name]:
        for arm in arms:
            if arm not in chosen:
                yield _sibling(arms, arm, name) or _only(chosen, arm, name), arm
    elif chosen := [arm for arm in arms if f"{arm.deployment}/{arm.variant}" == name]:
        yield from ((chosen[0], arm) for arm in arms if arm not in chosen)
    else:
        labels = ", ".join(dict.fromkeys(arm.deployment for arm in arms))
        variants = ", ".join(dict.fromkeys(arm.variant for arm in arms))
        raise InputError(
            f"the baseline {excerpt(name)!r} is none of the labels ({labels}) or variants ({variants})"
        )


def _only(chosen: list[Arm], candidate: Arm, variant: str) -> Arm:
    if len(chosen) > 1:
        names = " or ".join(arm.name for arm in chosen)
        raise InputError(f"{candidate.deployment} has no variant {variant}; name its baseline: {names}")
    return chosen[0]


def _sibling(arms: Sequence[Arm], arm: Arm, variant: str | None) -> Arm | None:
    return next((each for each in arms if (each.deployment, each.variant) == (arm.deployment, variant)), None)


def _variant_file(arm: Arm) -> VariantSet | None:
    return next((manifest.variants for manifest in arm.manifests if manifest.variants.parent), None)


def _parent(arms: Sequence[Arm], arm: Arm) -> Arm | None:
    declared = _variant_file(arm)
    return _sibling(arms, arm, declared.parent) if declared else None


def _matchup(arms: Sequence[Arm], baseline: Arm, candidate: Arm, named: bool) -> Matchup:
    declared = _variant_file(candidate)
    if not declared or _parent(arms, candidate) is not baseline:
        return Matchup(baseline, candidate, named)
    parents = {
        lane: parent
        for lane, variant in declared.lane_parents.items()
        if (parent := _sibling(arms, candidate, variant))
    }
    return Matchup(baseline, candidate, named, parents, declared.min_speedup)
