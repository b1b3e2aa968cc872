"""Builds a run's manifest, and checks that a resumed run matches the one that it began with."""

import json
import platform
import uuid
from collections.abc import Iterator
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

from pytest_shiftedx import __version__
from pytest_shiftedx.endpoint.discovery import ServedModel
from pytest_shiftedx.endpoint.http.client import Key
from pytest_shiftedx.endpoint.probes.preflight import REQUEST_FORMAT
from pytest_shiftedx.errors import InputError, OtherDeployment
from pytest_shiftedx.records.base import fingerprint, now
from pytest_shiftedx.records.manifest import Adjustments, Manifest, PlannedCase, ServerFacts, same_path
from pytest_shiftedx.run.plan import Plan
from pytest_shiftedx.run.settings import Settings
from pytest_shiftedx.text import listed

# Thresholds that could be tuned to a result, once it is known.
FIXED_LIMITS = ("margin", "min_speedup", "max_drift")


def build_manifest(settings: Settings, plan: Plan, replicas: list[ServedModel]) -> Manifest:
    first = replicas[0]
    in_force = {key: value for lane in plan.lanes.values() for key, value in lane.options.items()}
    facts = first.facts.model_copy()
    if window := settings.declare.get("context_window"):
        facts.context_window = int(window)
    return Manifest(
        run_id=uuid.uuid4().hex,
        label=settings.label or short_name(first.model),
        started_at=now(),
        model=first.model,
        dialect=first.dialect.name,
        endpoints=[replica.client.url for replica in replicas],
        server=facts,
        declared=settings.declare,
        request=plan.spec.workload.request,
        variants=plan.spec.variants,
        trials=settings.trials,
        profile=settings.profile,
        limit=settings.limit,
        agentic_set=in_force.get("agentic_set", settings.agentic_set),
        agentic_profile=settings.agentic_profile,
        limits=settings.limits,
        versions={
            "pytest-shiftedx": __version__,
            "pytest": version("pytest"),
            "python": platform.python_version(),
        },
        rerun_options=list(map(Key(settings.api_key_env).in_command, settings.rerun_options)),
        workload=plan.workload_facts(),
        lanes=plan.traits(),
        plan=plan.planned_cases(),
    )


def tokenizer_versions() -> dict[str, str]:
    return {name: version(name) for name in ("transformers", "tokenizers")}


def short_name(model: str) -> str:
    return model.replace("\\", "/").rstrip("/").rpartition("/")[2].removesuffix(".gguf") or "model"


def require_identical(replicas: list[ServedModel]) -> None:
    def identity(replica: ServedModel) -> dict[str, Any]:
        """Each host may keep the files in a folder of its own."""
        facts = replica.facts
        files = {
            "weights_path": facts.weights_path and short_name(facts.weights_path),
            "adapters": facts.adapters and [short_name(adapter) for adapter in facts.adapters],
        }
        return {"model": replica.model, "dialect": replica.dialect.name, **facts.model_dump(), **files}

    first = replicas[0]
    for other in replicas[1:]:
        if found := list(_differences(identity(first), identity(other))):
            raise InputError(
                f"the replicas {first.client.url} and {other.client.url} differ:\n" + "\n".join(found)
            )


def model_digest(manifest: Manifest) -> str:
    """Return a short digest of all that tells which model answered."""
    return fingerprint(_identity(manifest))[:12]


def require_expected_model(manifest: Manifest, digest: str | None, rerun_of: Manifest | None) -> None:
    """Refuse a rerun that another model would answer, as when another quant is served on the same port."""
    now = _identity(manifest)
    if rerun_of:
        before = _identity(rerun_of)
        now = _identity(manifest.model_copy(update={"server": _filled_in(manifest.server, rerun_of.server)}))
        if found := list(_differences(before, {key: now[key] for key in before})):
            advice = "Serve that model again, or name another output to ask this one."
            raise InputError(
                "\n".join(["another model answers than in the run that is rerun:", *found, advice])
            )
    # A server that did not answer has told too little, and its cases will say so.
    elif digest and REQUEST_FORMAT in manifest.probes and digest != model_digest(manifest):
        told = [f"  {key}: {json.dumps(value)}" for key, value in now.items()]
        advice = "Serve that model again, or leave out --shiftedx-expect-model to ask this one."
        raise InputError(
            "\n".join(["another model answers than in the run that is rerun. Now it is:", *told, advice])
        )


def adjustments_so_far(earlier: ServerFacts, now: ServerFacts) -> Adjustments | None:
    """Return how a resumed run was asking. One that recorded none left the server's penalties on."""
    if earlier.adjustments is None and now.penalties:
        return Adjustments(fixed_fields=dict.fromkeys(now.penalties))
    return earlier.adjustments


def resumed(earlier: Manifest, current: Manifest, plan: Plan, path: Path) -> Manifest:
    """Return the manifest to carry on with. What the user leaves unsaid this time stays as it was."""
    given = current.limits.model_dump(exclude_unset=True)
    answered = {name: finding for name, finding in current.probes.items() if finding.answer != "unknown"}
    carried = current.model_copy(
        update={
            "run_id": earlier.run_id,
            "diagnostic": earlier.diagnostic,
            "started_at": earlier.started_at,
            "endpoints": list(dict.fromkeys(earlier.endpoints + current.endpoints)),
            "server": _filled_in(current.server, earlier.server),
            "tokenizer": current.tokenizer or earlier.tokenizer,
            "trials": max(earlier.trials, current.trials),
            "limit": earlier.limit and current.limit and max(earlier.limit, current.limit),
            "concurrency": max(earlier.concurrency, current.concurrency),
            "limits": current.limits.model_copy(
                update={key: getattr(earlier.limits, key) for key in FIXED_LIMITS if key not in given}
                # Looking early has spent its share of the false alarms, whether or not it goes on.
                | {"stop_early": earlier.limits.stop_early or current.limits.stop_early}
                | {"reject_alpha": earlier.limits.reject_alpha}
                | {"candidates": max(earlier.limits.candidates, current.limits.candidates)}
            ),
            "probes": current.probes | earlier.probes | answered,
            "commands": earlier.commands,
            "sandbox": earlier.sandbox,
            "versions": earlier.versions | current.versions,
            "chosen_lanes": earlier.chosen_lanes
            and current.chosen_lanes
            and sorted({*earlier.chosen_lanes, *current.chosen_lanes}),
            "plan": joined(earlier.plan, current.plan),
        }
    )
    known = carried.model_copy(
        update={"server": earlier.server, "tokenizer": earlier.tokenizer, "probes": earlier.probes}
    )
    before = _evidence(known) | {"model": earlier.model, "dialect": earlier.dialect}
    after = _evidence(carried) | {"dialect": carried.dialect}
    served = list(_differences(before, {key: after.get(key) for key in before}))
    found = served + list(_differences(_terms(earlier), _terms(carried)))
    found += [f"  workload: {fault}" for fault in islice(_workload_changes(earlier, current, plan), 3)]
    if served and earlier.label == current.label:
        raise OtherDeployment([each.strip() for each in found], path)
    if found:
        raise InputError(
            "\n".join([f"{path} holds a run that this one cannot resume:", *found, "Name another output."])
        )
    return carried


def window_change(earlier: Manifest, current: Manifest) -> list[str]:
    windows = earlier.server.context_window, current.server.context_window
    return [f"the context window: {windows[0]} against {windows[1]}"] if len({*windows} - {None}) > 1 else []


def serving_changes(earlier: Manifest, current: Manifest) -> list[str]:
    """Return what differs in how the model is served. A run may go on across that, but no verdict may."""
    found = window_change(earlier, current)
    if earlier.start_command != current.start_command:
        found.append("the command that starts the server")
    elif not (current.start_command or set(earlier.endpoints) & set(current.endpoints)):
        found.append(f"the URL: {listed(earlier.endpoints)} against {listed(current.endpoints)}")
    return found


def joined(earlier: list[PlannedCase], later: list[PlannedCase]) -> list[PlannedCase]:
    """Return the cases of both plans. One that is planned again keeps its draw, and stays selected."""
    cases = {(case.lane, case.case_id): case for case in earlier}
    for case in later:
        known = cases.get((case.lane, case.case_id), case)
        cases[case.lane, case.case_id] = case.model_copy(
            update={"selected": known.selected, "draw": known.draw}
        )
    return list(cases.values())


def changed_cases(earlier: Manifest, plan: Plan) -> list[str]:
    """Return the ids of the earlier run's cases that the plan's lanes have changed or lost."""
    hashes = plan.hashes()
    return [
        case.case_id
        for case in earlier.plan
        if case.lane in plan.lanes
        and hashes.get((case.lane, case.case_id)) != case.case_hash
        and ".py::" not in case.case_id
    ]


def _workload_changes(earlier: Manifest, current: Manifest, plan: Plan) -> Iterator[str]:
    """A run may gain cases. It may not lose or change one, nor change a setting that is not their number."""
    before, after = earlier.workload.lanes, current.workload.lanes
    # A study adds its conversations once the first short cases are answered.
    added = {name for name in after.keys() - before.keys() if plan.spec.only is not None}
    if before.keys() != after.keys() - added:
        yield f"the lanes {listed(sorted(before)) or 'none'} against {listed(sorted(after)) or 'none'}"
        return
    if changed := changed_cases(earlier, plan):
        yield f"its cases have changed: {listed(changed, 3)}"
    grown = {lane for lane, _ in plan.hashes().keys() - {(case.lane, case.case_id) for case in earlier.plan}}
    # A setting that the earlier run did not record is one that its release did not have.
    for lane in before.keys() - grown:
        for key in before[lane].keys() & after[lane].keys():
            if before[lane][key] != after[lane][key]:
                yield f"{lane}.{key}: {json.dumps(before[lane][key])} against {json.dumps(after[lane][key])}"


def _filled_in(facts: ServerFacts, earlier: ServerFacts) -> ServerFacts:
    known = {name: value for name, value in facts if value is not None}
    for name in ("weights_path", "served_model"):
        if name in known and (before := getattr(earlier, name)) and same_path(known[name], before):
            del known[name]
    return earlier.model_copy(update=known)


def _terms(manifest: Manifest) -> dict[str, Any]:
    """A larger context window is no new deployment: it is how a run's overflow errors get mended."""
    return {
        "label": manifest.label,
        "sequential": manifest.limits.sequential,
        "the trials of a sequential test": manifest.trials if manifest.limits.sequential else None,
        "variants": [variant.name for variant in manifest.variants.variants],
        "parent variant": manifest.variants.parent,
        "the variants' speed threshold": manifest.variants.min_speedup,
        "stream": manifest.stream,
        "agentic profile": manifest.agentic_profile,
        "protocol": manifest.protocol and manifest.protocol.get("name"),
        **{f"sampler {key}": value for key, value in manifest.request.items()},
        **{
            f"{key} of the variant {variant.name}": getattr(variant, key)
            for variant in manifest.variants.variants
            for key in ("request", "thinking", "reasoning_effort")
        },
        **{f"declared {key}": value for key, value in manifest.declared.items() if key != "context_window"},
        **{key: getattr(manifest.limits, key) for key in FIXED_LIMITS},
    }


def _identity(manifest: Manifest) -> dict[str, Any]:
    server = manifest.server
    told = {
        "model": manifest.model,
        "the name in the server's replies": server.served_model,
        "the server's weights": server.weights,
        "the server's weights file": server.weights_path,
        "the type of the server's weights": server.weights_type,
        "the server's adapters": server.adapters,
    }
    return {key: value for key, value in told.items() if value is not None}


def _evidence(manifest: Manifest) -> dict[str, Any]:
    """What not every session gets to know."""
    tokenizer, server = manifest.tokenizer, manifest.server
    evidence = {
        "tokenizer": tokenizer and tokenizer.sha256,
        "chat template": tokenizer and tokenizer.template_sha256,
        "the server's chat template": server.template_sha256,
        "the server's build": server.build,
        **_identity(manifest),
        "how requests are changed": (found := manifest.probes.get(REQUEST_FORMAT)) and found.evidence,
        "the server's KV cache": server.kv_cache,
    }
    return {key: value for key, value in evidence.items() if value is not None}


def _differences(before: dict[str, Any], after: dict[str, Any]) -> Iterator[str]:
    for key in before | after:
        if before.get(key) != after.get(key):
            yield f"  {key}: {json.dumps(before.get(key))} against {json.dumps(after.get(key))}"
