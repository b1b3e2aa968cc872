"""Makes a pack of a study's baseline, without anything private, and reads one back as untrusted data."""

from collections.abc import Iterator
from pathlib import Path

from pluggy import HookRelay

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.lanes.registry import DRIFT_CHECK, built_in_lane
from pytest_shiftedx.publish.leaks import find_leaks
from pytest_shiftedx.publish.public import values
from pytest_shiftedx.publish.public.manifest import public_manifest
from pytest_shiftedx.records.conversation import MOST_CONVERSATIONS
from pytest_shiftedx.records.files import validate
from pytest_shiftedx.records.manifest import Limits
from pytest_shiftedx.records.pack import Pack
from pytest_shiftedx.records.row import SETTLED, Row, Telemetry
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.setup import Setup
from pytest_shiftedx.records.study import Deployment, Study, WeightsFile
from pytest_shiftedx.records.workload import Workload
from pytest_shiftedx.run.plan import Plan, read_spec
from pytest_shiftedx.run.settings import make_settings
from pytest_shiftedx.study.conversations import conversations_of
from pytest_shiftedx.text import excerpt

_OPTIONS = ("thinking", "reasoning_effort", "stream", "trials", "limit")
# Those that a comparison needs. The others describe the maker's machine.
_DECLARED = ("model", "quant", "kv_cache", "mtp_depth")
_COUNTS = {"requested_prompt_tokens", "prompt_tokens", "completion_tokens", "tool_call_messages", "thought"}


def check_packable(study: Study, workload: Workload, place: object) -> None:
    problems = list(_problems(_as_asked(study, workload)))
    if "-holdout-" in study.workload:
        problems.append("a holdout's seed is secret")
    if study.workload == "none":
        problems.append("it asked only your own cases, which are private")
    if study.baseline.variant:
        problems.append("its baseline is a variant of a server")
    if problems:
        raise InputError(f"{place}: cannot be packed, since {problems[-1]}")


def _as_asked(study: Study, workload: Workload) -> Workload:
    request = workload.request | make_settings({"request": study.options.get("request")}).request
    name = study.workload if values.config_name(study.workload) == study.workload else "unnamed"
    return workload.model_copy(update={"name": name, "description": "", "request": request})


def _problems(workload: Workload) -> Iterator[str]:
    """A workload says what is sent to the reader's server, so a pack's may hold only what is plain."""
    for name, section in workload.lanes.items():
        lane = built_in_lane(name)
        is_plain = lane and lane.generated and lane.scored and not (lane.needs_tokenizer or lane.multi_turn)
        if not (is_plain or section == DRIFT_CHECK.get(name)):
            yield f"a pack holds no such {name} lane"
    for key, value in workload.request.items():
        if key not in values.REQUEST_FIELDS or not isinstance(value, int | float):
            yield f"the request field {excerpt(key)} is no plain setting of a sampler"
    conversations = conversations_of(workload)
    if len(conversations) > 3 * MOST_CONVERSATIONS or any(
        stage.characters > 16 * stage.tokens for each in conversations for stage in each.stages
    ):
        yield "its conversations are too many or too long"


def pack_of(study: Study, workload: Workload, run: Run, setup: Setup, hooks: HookRelay) -> Pack:
    assert run.manifest
    workload, baseline, private = _as_asked(study, workload), study.baseline, run.manifest
    options = {key: str(study.options[key]) for key in _OPTIONS if key in study.options}
    plan = Plan(read_spec(make_settings(options), with_lanes=True, hooks=hooks, config=workload), hooks)
    # The user's prompts serve for drift too, so a lane's name does not tell whose a case is.
    label, generated = values.name(baseline.label), plan.hashes()
    kept = {
        "run_id": private.run_id,
        "declared": {
            key: value for key, value in private.declared.items() if key in _DECLARED and _is_public(value)
        },
        "workload": plan.workload_facts(),
        "lanes": plan.traits(),
        "plan": [case for case in private.plan if (case.lane, case.case_id) in generated],
        "unrecorded_fields": ["started_at", "ended_at"],
    }
    dropped = {"commands": [], "limits": Limits(), "protocol": None, "concurrency": 1, "model": label}
    dropped |= dict.fromkeys(("started_at", "baseline_run_id"))
    manifest = public_manifest(private, label).model_copy(update=kept | dropped)
    manifest.server.adjustments = private.server.adjusted.model_copy(update={"model_name": None})
    manifest.server.gpu_share = None
    fields = {
        "label": label,
        "files": [each.model_dump(include={"size", "sha256"}) for each in baseline.files],
        "rows": [_packed(row, label) for row in run.standing_rows() if row.key[:2] in generated],
    }
    rest = {
        "shape": baseline.shape,
        "options": options,
        "mix": study.mix,
        # A chat template may be the maker's own.
        "setup": setup.model_copy(update={"prompt": None, "template": None}),
        "workload": workload,
        "manifest": manifest,
    }
    return validate(Pack, fields | rest, "the pack")


def _is_public(text: str) -> bool:
    return not find_leaks(text.encode(errors="replace"))


def _packed(row: Row, label: str) -> Row:
    """Timings are of the maker's machine, and a server's message may name it."""
    reason = row.reason if row.outcome in SETTLED and _is_public(row.reason or "") else None
    telemetry = Telemetry(**row.telemetry.model_dump(include=_COUNTS))
    kept = {"label": label, "reason": reason, "telemetry": telemetry}
    return row.model_copy(update=kept | dict.fromkeys(("started_at", "ended_at", "replica", "nodeid")))


def unpack(pack: Pack, path: Path) -> tuple[Run, Study]:
    """Return the baseline's run, and the study that it stands for."""
    manifest, workload = pack.manifest, pack.workload
    planned = {(case.lane, case.case_id, case.case_hash) for case in manifest.plan}
    problems = list(_problems(workload))
    if manifest.source != "pytest" or manifest.diagnostic or len(manifest.variants.variants) > 1:
        problems.append("it is no baseline's run")
    for place, row in enumerate(pack.rows, 1):
        is_planned = row.run_id == manifest.run_id and (*row.key[:2], row.case_hash) in planned
        if not (is_planned and row.lane in workload.lanes and isinstance(row.metadata.get("depth", 0), int)):
            problems.append(f"row {place} is of no case that it plans")
    if problems:
        raise InputError(f"{path}: is no sound pack, since {problems[0]}")
    # What a report would offer as a command, or take for a rule or a speed, is not believed.
    manifest = manifest.model_copy(
        update={"rerun_options": [], "protocol": None, "endpoints": [], "label": pack.label}
    )
    files = [WeightsFile(path=Path(pack.label), modified_ns=0, **dict(each)) for each in pack.files]
    conversations = conversations_of(workload)
    depths = [stage.tokens for each in conversations[-1:] for stage in each.stages]
    study = Study(
        baseline=Deployment(label=pack.label, declared=manifest.declared, files=files, shape=pack.shape),
        candidates=[],
        margin=Limits().margin,
        from_pack=True,
        workload=workload.name,
        options={**pack.options, "context": str(max(depths, default=0))},
        mix=pack.mix,
        stored_depths=depths,
    )
    return Run([_packed(row, pack.label) for row in pack.rows], manifest), study
