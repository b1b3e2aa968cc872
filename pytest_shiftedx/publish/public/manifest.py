"""A manifest and its protocol as they are published: the settings, without the machine."""

from typing import Any

from pytest_shiftedx.importers import IMPORTERS
from pytest_shiftedx.lanes.registry import built_in_lane
from pytest_shiftedx.publish.public import values
from pytest_shiftedx.records.files import validate
from pytest_shiftedx.records.manifest import (
    Adjustments,
    Declaration,
    LaneTraits,
    Manifest,
    PlannedCase,
    ServerFacts,
    TokenizerFacts,
    WorkloadFacts,
)
from pytest_shiftedx.records.protocol import (
    Anchor,
    AnchorWorkload,
    Comparisons,
    Protocol,
    Required,
    RuleEntry,
    TaskPin,
    load_protocol,
)
from pytest_shiftedx.records.variants import Variant, VariantSet

LANE_SETTINGS = (
    "count",
    "revision",
    "threshold",
    "set",
    "include_positive",
    "max_steps",
    "max_errors",
    "user_llm",
)
_ANCHOR_FIGURES = {"measured_at", "hours", "pairs", "delta", "speed_ratio", "wall_ratio"}


def public_protocol(protocol: Protocol, minimum_builds: dict[str, str]) -> dict[str, Any]:
    """`minimum_builds` is by published name."""
    shipped, anchor = load_protocol().rules, protocol.anchor_workload
    return Protocol(
        name=values.config_name(protocol.name),
        extends=None,
        rules={values.name(rule): _rule(entry, shipped.get(rule)) for rule, entry in protocol.rules.items()},
        required=Required(
            row_fields=[field for field in protocol.required.row_fields if field.endswith(("_at", "family"))],
            tool_call_lanes=[values.name(lane) for lane in protocol.required.tool_call_lanes],
            declarations=protocol.required.declarations,
        ),
        comparisons=Comparisons(
            factors={
                values.name(factor): [_fact(fact) for fact in facts]
                for factor, facts in protocol.comparisons.factors.items()
            },
            follows={
                _fact(fact): values.name(factor) for fact, factor in protocol.comparisons.follows.items()
            },
        ),
        surfaces=[values.technical(surface) for surface in protocol.surfaces],
        quants=[values.technical(quant) for quant in protocol.quants],
        builds=[values.commit(build) for build in protocol.builds],
        minimum_builds={model: values.commit(build) for model, build in minimum_builds.items()},
        anchor_workload=AnchorWorkload(
            workload=anchor.workload and values.config_name(anchor.workload),
            declared={key: values.declaration(key, value) for key, value in anchor.declared.items()},
            sitting_hours=anchor.sitting_hours,
        ),
        anchors=[
            Anchor(
                old=values.commit(each.old),
                new=values.commit(each.new),
                **each.model_dump(include=_ANCHOR_FIGURES),
            )
            for each in protocol.anchors
        ],
        task_pins={values.config_name(workload): _pin(pin) for workload, pin in protocol.task_pins.items()},
    ).model_dump(mode="json")


def facts_of(protocol: Protocol, kind: str) -> list[str]:
    """Return the keys of `declared` or `settings` by which the protocol tells two arms apart."""
    facts = (fact.partition(".") for facts in protocol.comparisons.factors.values() for fact in facts)
    return [key for found, _, key in facts if found == kind]


def setting_key(key: str) -> str:
    return key if key in LANE_SETTINGS else values.withheld(key)


def _rule(entry: RuleEntry, shipped: RuleEntry | None) -> RuleEntry:
    """A series may reword a rule, so the words are the shipped ones."""
    return RuleEntry(
        description=shipped.description if shipped else "",
        way_out=shipped.way_out if shipped else "See the publisher's protocol.",
        in_force=entry.in_force,
        per_row=entry.per_row,
        voids=entry.voids,
    )


def _fact(fact: str) -> str:
    kind, _, key = fact.partition(".")
    if kind == "request" and key != "*":
        return f"request.{values.request_field(key)}"
    return f"settings.{setting_key(key)}" if kind == "settings" else fact


def _pin(pin: TaskPin) -> TaskPin:
    """A pinned seed is that of a tau2-bench run, never a workload's."""
    return TaskPin(
        task_ids=pin.task_ids and [values.name(task) for task in pin.task_ids],
        seed=pin.seed,
        sha256=pin.sha256 and values.hexadecimal(pin.sha256),
    )


# Fields that hold only numbers, times, truth values or one of a few fixed words.
AS_THEY_ARE = """
    unrecorded_fields diagnostic started_at ended_at stopped_early commands trials limit stream concurrency
    profile agentic_set agentic_profile limits
"""
SERVER_FACTS = {
    "model_listed",
    "context_window",
    "thinking_switch",
    "vision",
    "template_has_date",
    "gpu_share",
}
DECLARATIONS = "model hf_repo quant kv_cache surface backend runtime mtp_depth context_window"
VERSIONS = ("pytest-shiftedx", "tau2-bench", "lm-eval", "inspect")


def public_manifest(manifest: Manifest, label: str) -> Manifest:
    place = f"the manifest of run {manifest.run_id}"
    protocol = (
        validate(Protocol, manifest.protocol, place, "protocol") if manifest.protocol else load_protocol()
    )
    declared = _declared(manifest, protocol)
    model = declared.get("hf_repo", label)  # the served id is often a path
    return Manifest(
        **manifest.model_dump(include=set(AS_THEY_ARE.split())),
        source=manifest.source if manifest.source in ("pytest", *IMPORTERS) else "other",
        run_id=values.withheld(manifest.run_id),
        baseline_run_id=manifest.baseline_run_id and values.withheld(manifest.baseline_run_id),
        label=label,
        model=model,
        dialect=manifest.dialect and values.technical(manifest.dialect),
        server=_server(manifest.server),
        declared=declared,
        tokenizer=_tokenizer(manifest.tokenizer) if manifest.tokenizer else None,
        request=values.request(manifest.request),
        variants=_variants(manifest.variants),
        protocol=manifest.protocol and public_protocol(protocol, _minimum_builds(manifest, protocol, model)),
        versions={key: values.commit(manifest.versions[key]) for key in VERSIONS if key in manifest.versions},
        workload=WorkloadFacts(
            name=values.config_name(manifest.workload.name),
            sha256=values.hexadecimal(manifest.workload.sha256),
            lanes={
                values.name(lane): _settings(settings, manifest, protocol)
                for lane, settings in manifest.workload.lanes.items()
            },
        ),
        lanes=manifest.lanes
        and {values.name(lane): _traits(lane, traits) for lane, traits in manifest.lanes.items()},
        chosen_lanes=manifest.chosen_lanes and [values.name(lane) for lane in manifest.chosen_lanes],
        plan=[
            PlannedCase(
                lane=values.name(case.lane),
                case_id=values.name(case.case_id),
                case_hash=values.hexadecimal(case.case_hash),
                critical=case.critical,
                family=values.family(case.family, case.case_id),
                depth=case.depth,
                reserve=case.reserve,
                selected=case.selected,
                draw=case.draw,
                group=case.group and values.withheld(case.group),
            )
            for case in manifest.plan
        ],
    )


def _traits(name: str, traits: LaneTraits) -> LaneTraits:
    """Return a lane's traits without its title, if that is a plugin's free text."""
    shipped = built_in_lane(name)
    title = traits.title if shipped and shipped.title == traits.title else None
    return traits.model_copy(update={"title": title, "request": values.request(traits.request)})


def _declared(manifest: Manifest, protocol: Protocol) -> dict[Declaration, str]:
    """Of a host detail, a protocol may need to know that it was declared, or whether two arms share it."""
    kept = (*DECLARATIONS.split(), *values.COMMITS, *facts_of(protocol, "declared"))
    return {
        key: values.declaration(key, value) if key in kept else values.WITHHELD
        for key, value in manifest.declared.items()
        if value and key in (*kept, *protocol.required.declarations)
    }


def _minimum_builds(manifest: Manifest, protocol: Protocol, model: str) -> dict[str, str]:
    """The other models of a series stay unnamed, and this one goes by its published name."""
    minimums = {name.casefold(): build for name, build in protocol.minimum_builds.items()}
    names = [manifest.declared.get("model", ""), manifest.declared.get("hf_repo", ""), manifest.model]
    own = [minimums[name.casefold()] for name in names if name.casefold() in minimums]
    others = {values.declaration("model", name): build for name, build in minimums.items()}
    return others | ({model: own[0]} if own else {})


def _server(facts: ServerFacts) -> ServerFacts:
    return ServerFacts(
        **facts.model_dump(include=SERVER_FACTS),
        build=facts.build and values.commit(facts.build),
        penalties=facts.penalties
        and {values.request_field(name): size for name, size in facts.penalties.items()},
        adjustments=facts.adjustments and _adjustments(facts.adjustments),
        weights_type=facts.weights_type and values.technical(facts.weights_type),
        kv_cache=facts.kv_cache and values.technical(facts.kv_cache),
        template_sha256=facts.template_sha256 and values.hexadecimal(facts.template_sha256),
    )


def _adjustments(adjustments: Adjustments) -> Adjustments:
    public = {
        "fixed_fields": values.request(adjustments.fixed_fields),
        "pinned_date": values.request(adjustments.pinned_date),
        "model_name": adjustments.model_name and values.withheld(adjustments.model_name),
    }
    return adjustments.model_copy(update=public)


def _tokenizer(facts: TokenizerFacts) -> TokenizerFacts:
    return TokenizerFacts(
        source=values.WITHHELD,
        sha256=values.hexadecimal(facts.sha256),
        template_sha256=values.hexadecimal(facts.template_sha256),
    )


def _variants(variants: VariantSet) -> VariantSet:
    return VariantSet(
        name=values.config_name(variants.name),
        parent=variants.parent and values.name(variants.parent),
        lane_parents={
            values.name(lane): values.name(parent) for lane, parent in variants.lane_parents.items()
        },
        min_speedup=variants.min_speedup,
        variants=[
            Variant(
                name=values.name(variant.name),
                request=values.request(variant.request),
                thinking=variant.thinking,
                reasoning_effort=variant.reasoning_effort and values.technical(variant.reasoning_effort),
                skip_lanes={values.name(lane): "the variant file says so" for lane in variant.skip_lanes},
            )
            for variant in variants.variants
        ],
    )


def _settings(settings: dict[str, Any], manifest: Manifest, protocol: Protocol) -> dict[str, Any]:
    kept = {
        setting_key(key): values.setting(value) if key in LANE_SETTINGS else values.withheld(value)
        for key, value in settings.items()
        if key in (*LANE_SETTINGS, *facts_of(protocol, "settings"))
    }
    # A series may pin another tool's seed. Ours are never published.
    imported = manifest.source != "pytest" and "seed" in settings
    return kept | ({"seed": values.setting(settings["seed"])} if imported else {})
