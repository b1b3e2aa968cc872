"""Finds every reason to refuse a model card. Its scores are public, so what is in doubt is refused."""

import re
from collections.abc import Iterable, Iterator

from pytest_shiftedx.publish.card.evidence import MAX_WINDOW, CardRuns, Claims, Tested
from pytest_shiftedx.publish.leaks import find_leaks
from pytest_shiftedx.publish.public.values import REPOSITORY
from pytest_shiftedx.records.manifest import Declaration, Manifest
from pytest_shiftedx.records.row import SETTLED
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.text import excerpt, listed

FLAGS: dict[Declaration, str] = {
    "hf_repo": "--model-repo",
    "hf_revision": "--model-revision",
    "benchmark_revision": "--benchmark-revision",
    "host": "--host",
    "runtime": "--runtime",
    "kv_cache": "--kv-cache",
    "mtp_depth": "--mtp-depth",
}
# These must have been recorded when the run was made.
PROVENANCE: tuple[Declaration, ...] = ("hf_repo", "hf_revision", "benchmark_revision")
WINDOW_CONDITIONS: tuple[Declaration, ...] = ("host_memory", "runtime_features", "concurrent_workloads")
PRINTED: tuple[Declaration, ...] = (*FLAGS, "quant", "surface", "backend", "runtime_commit")


def problems(evidence: CardRuns, claims: Claims) -> Iterator[str]:
    main, sentinel = evidence.main, evidence.sentinel
    yield from _form(claims)
    yield from _runs(main)
    yield from _rows(main, claims)
    yield from _profile(main, claims)
    yield from _agreement(main, claims, FLAGS)
    yield from _leaks(main, claims, PRINTED)
    if sentinel:
        faults = [*_runs(sentinel), *_agreement(sentinel, claims, (*PROVENANCE, "mtp_depth"))]
        yield from (f"the maximum-window run: {fault}" for fault in faults)
    yield from _window(evidence, claims)


def _form(claims: Claims) -> Iterator[str]:
    if not REPOSITORY.fullmatch(claims.declared["hf_repo"]):
        yield f"--model-repo: {excerpt(claims.declared['hf_repo'], 80)} is not OWNER/NAME"
    for key in PROVENANCE[1:]:
        if not re.fullmatch(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}", value := claims.declared[key]):
            yield f"{FLAGS[key]}: {excerpt(value, 80)} is not a full commit SHA of 40 hexadecimal digits"


def _runs(tested: Tested) -> Iterator[str]:
    arm = tested.arm
    if unbacked := set(arm.run_ids) - {manifest.run_id for manifest in arm.manifests}:
        yield f"the run {listed(sorted(unbacked), 3)} has no manifest"
    if arm.diagnostic:
        yield "the run is diagnostic: its cases were picked by id; run the whole workload"
    if tested.scores.stopped_early:
        yield "the run was stopped early; run the whole workload"
    if any(manifest.limit for manifest in arm.manifests):
        yield "the run has only the first cases of each lane; name the same output without --limit"
    if any(manifest.ended_at is None for manifest in arm.manifests):
        yield "the run is still going, or was killed; name the same output to finish it"
    yield from (f"violation {violation.rule}: {violation.message}" for violation in tested.violations)


def lanes_on_card(tested: Tested, claims: Claims) -> list[str]:
    left_out = {*tested.arm.left_out, *(_image_lanes(tested) if claims.profile == "text" else [])}
    return [lane for lane in dict.fromkeys([*tested.arm.rows, *tested.arm.plan]) if lane not in left_out]


def _image_lanes(tested: Tested) -> list[str]:
    return [lane for lane, traits in tested.arm.traits.items() if traits.needs_images]


def _rows(tested: Tested, claims: Claims) -> Iterator[str]:
    arm = tested.arm
    for lane in lanes_on_card(tested, claims):
        rows = arm.rows.get(lane, [])
        if not rows:
            yield f"{lane}: every row is missing"
        for outcome in sorted({row.outcome for row in rows} - SETTLED):
            found = [row.case_id for row in rows if row.outcome == outcome]
            yield f"{lane}: {n.counted(len(found), 'row')} ended as {outcome} ({listed(found, 3)})"
        for manifest in arm.manifests_of(lane):
            yield from _against_plan(tested, lane, manifest)
    if not any(
        row.passed is not None for lane in lanes_on_card(tested, claims) for row in arm.rows.get(lane, [])
    ):
        yield "no case was graded, so there is no score"


def _against_plan(tested: Tested, lane: str, manifest: Manifest) -> Iterator[str]:
    cases = [case for case in manifest.plan if case.lane == lane]
    planned = {
        (case.case_id, case.case_hash, trial + 1) for case in cases for trial in range(manifest.trials)
    }
    rows = (row for row in tested.arm.rows[lane] if row.run_id == manifest.run_id)
    written = {(row.case_id, row.case_hash, row.trial) for row in rows}
    for keys, fault in ((planned - written, "missing"), (written - planned, "not in the manifest's plan")):
        if keys:
            case_ids = listed(sorted(key[0] for key in keys), 3)
            yield f"{lane}: {n.counted(len(keys), 'row')} {fault} ({case_ids})"


def _profile(tested: Tested, claims: Claims) -> Iterator[str]:
    """Check --profile against the run. Under the profile auto, the rows that needed images tell."""
    others = {manifest.profile for manifest in tested.arm.manifests} - {"auto", claims.profile}
    saw = any(
        row.outcome != "skipped" for lane in _image_lanes(tested) for row in tested.arm.rows.get(lane, [])
    )
    if others:
        yield f"--profile is {claims.profile}, but the manifest says {others.pop()}"
    elif claims.profile == "text" and saw:
        yield "--profile is text, but the run has vision results, which the card would hide"
    elif claims.profile == "vision" and not saw:
        yield "--profile is vision, but the run has no vision results"


def _agreement(tested: Tested, claims: Claims, keys: Iterable[Declaration]) -> Iterator[str]:
    for key in keys:
        given, recorded = claims.declared.get(key), tested.recorded(key)
        if key in PROVENANCE and not all(manifest.declared.get(key) for manifest in tested.arm.manifests):
            flag = f"--{key.replace('_', '-')}"
            yield f"the manifest records no {key}, and it cannot be added afterwards; run again with {flag}"
        values = {" ".join(value.casefold().split()) for value in filter(None, [given, *recorded])}
        if len(values) > 1:
            says = " and ".join(excerpt(value, 80) for value in recorded)
            claim = f"{FLAGS[key]} is {excerpt(given, 80)}, but" if given else f"on {key},"
            yield f"{claim} the manifest says {says}"


def _leaks(tested: Tested, claims: Claims, keys: Iterable[Declaration]) -> Iterator[str]:
    for key in keys:
        text = " ".join([claims.declared.get(key, ""), *tested.recorded(key)])
        if leaks := find_leaks(text.encode(errors="replace")):
            yield f"the {key} cannot go on a public card; it holds: {min(leaks)[1]}"


def _window(evidence: CardRuns, claims: Claims) -> Iterator[str]:
    """Check the window claim. A host that crashes leaves no row, so host-limited needs none."""
    found, claimed, tested = evidence.window_status, claims.window_status, evidence.window
    if evidence.sentinel and not tested.window_rows:
        yield f"--max-window-run: has no row of {MAX_WINDOW:,} tokens"
    if found == "not-run" and claimed in ("passed", "failed"):
        yield f"--max-window-status is {claimed}, but no row backs it; give a run with --max-window-run"
    elif found != "not-run" and claimed not in (None, found):
        yield f"--max-window-status is {claimed}, but the rows of {MAX_WINDOW:,} tokens say {found}"
    if found in ("passed", "failed"):
        if undeclared := [key for key in WINDOW_CONDITIONS if not tested.recorded(key)]:
            yield f"a maximum-window result needs its run to have declared {', '.join(undeclared)}"
        yield from _leaks(tested, claims, (*WINDOW_CONDITIONS, "kv_cache", "host", "runtime"))
        if evidence.sentinel:
            yield from (f"the maximum-window run: {fault}" for fault in _rows(tested, claims))
