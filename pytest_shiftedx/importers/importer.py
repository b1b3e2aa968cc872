"""The interface of an importer, and the steps that all of them share."""

from bisect import insort
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.records.manifest import LaneTraits, Manifest, PlannedCase, WorkloadFacts
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.variants import Variant, VariantSet
from pytest_shiftedx.text import excerpt, listed

# Another tool's settings may hold a key and an address, so only these are taken, and only as numbers.
SAMPLER = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "max_tokens", "max_completion_tokens"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty", "repeat_penalty"),
)
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
# What the loaders of transformers, vLLM and GGUF files call the precision of the weights.
_PRECISION = (
    *("dtype", "torch_dtype", "quantization", "load_in_4bit", "load_in_8bit", "bnb_4bit_quant_type"),
    *("gguf_file", "autogptq", "gptqmodel"),
)
# Rows keep this much of a question, to tell the reader which case it was.
QUESTION_LENGTH = 2000


@dataclass(frozen=True)
class Imported:
    manifest: Manifest
    rows: list[Row]
    notes: list[str]
    """What the command says of the import, a line each."""


@dataclass(frozen=True)
class Option:
    """A flag of the import command. `pass_at` is typed as --pass-at, and given to `read` by that name."""

    name: str
    metavar: str
    help: str
    parse: Callable[[str], Any] = str


@dataclass(frozen=True)
class Importer:
    """Turns another tool's results into a run."""

    path_help: str
    read: Callable[..., Imported]
    """Takes the path, the label and the options that were given."""
    options: Sequence[Option] = ()
    unit: str = "samples"
    """What the tool calls its rows."""


@dataclass(frozen=True)
class Source:
    """What another tool's results say of the model and of the way in which it was asked."""

    tool: str
    model: str
    workload: str
    identity: Sequence[str | None]
    """Tells these results from all others, so that they are one run however often they are imported."""
    traits: LaneTraits = field(default_factory=LaneTraits)
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """The request's settings as the tool has them. The sampler and thinking are taken from them."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Facts for the protocol's factors, as `settings.KEY`."""
    versions: Mapping[str, str] = field(default_factory=dict)
    timed: bool = True
    """False if the tool does not record when each case ran."""


def new_row(lane: str, case_id: str, case_hash: str, **fields: Any) -> Row:
    """Return a row that `build_run` will give its run and label."""
    known = {"run_id": "", "label": "", "lane": lane, "case_id": case_id, "case_hash": case_hash}
    return Row.model_validate({"telemetry": {}} | known | fields)


def build_run(
    source: Source, label: str, rows: list[Row], notes: list[str], plan: list[PlannedCase] | None = None
) -> Imported:
    """Make a run of one lane's rows. Without a `plan`, the rows' cases are all that was planned."""
    lane = rows[0].lane
    cases = {row.case_id: row.case_hash for row in rows}
    plan = plan or [PlannedCase(lane=lane, case_id=id, case_hash=hash) for id, hash in cases.items()]
    run_id = f"{source.tool}-{fingerprint([label, *source.identity])[:12]}"
    for row in rows:
        row.run_id, row.label = run_id, label
    timed = [(row.started_at, row.ended_at, row) for row in rows if row.started_at and row.ended_at]
    manifest = Manifest(
        run_id=run_id,
        label=label,
        source=source.tool,
        started_at=min((start for start, _, _ in timed), default=None),
        ended_at=max((end for _, end, _ in timed), default=None),
        concurrency=_mark_overlaps(timed),
        model=source.model,
        request=sampler_of(source.arguments),
        variants=VariantSet(variants=[_variant(source.arguments)]),
        trials=max(row.trial for row in rows),
        versions=dict(source.versions),
        workload=WorkloadFacts(
            name=source.workload,
            sha256=fingerprint(sorted(case.case_hash for case in plan)),
            lanes={lane: dict(source.settings)},
        ),
        lanes={lane: source.traits},
        unrecorded_fields=[] if source.timed else ["started_at", "ended_at"],
        plan=plan,
    )
    return Imported(manifest, rows, notes)


def sampler_of(arguments: Mapping[str, Any]) -> dict[str, float]:
    flat = _flattened(arguments)
    return {name: flat[name] for name in SAMPLER if type(flat.get(name)) in (int, float)}


def precision_of(model_arguments: Mapping[str, Any]) -> str | None:
    found = [f"{key}={model_arguments[key]}" for key in _PRECISION if model_arguments.get(key)]
    return excerpt(" ".join(found)) or None


def shared_value(by_task: Mapping[str, Any]) -> Any:
    """Return the value that all tasks have, or else each task's."""
    first = next(iter(by_task.values()))
    return first if all(value == first for value in by_task.values()) else dict(by_task)


def choose(kind: str, offered: Sequence[str], wanted: Sequence[str], place: object) -> tuple[str, str]:
    """Return the first of the wanted names that is offered, or the first of all, and words that say so."""
    found = [name for name in wanted if name in offered] if wanted else offered
    if not found:
        raise InputError(
            f"{place}: has no {kind} {listed(wanted)}; choose from {listed(offered)} with --{kind}"
        )
    others = [name for name in offered if name != found[0]]
    hint = f" (--{kind} also takes {listed(others)})" if others else ""
    return found[0], f"{kind} {excerpt(found[0])}{hint}"


def passes(score: float, pass_at: float | None, place: object) -> bool:
    """A score other than 0 or 1 passes only by a threshold that the user has set."""
    if pass_at is None and score not in (0, 1):
        raise InputError(
            f"{place}: the score {score:g} is neither 0 nor 1; "
            "give the least score that passes with --pass-at"
        )
    return score >= (1 if pass_at is None else pass_at)


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def threshold(text: str) -> float:
    if not -1e18 < (value := float(text)) < 1e18:
        raise ValueError(text)
    return value


PASS_AT = Option("pass_at", "X", "the least score that passes, for scores other than 0 and 1", threshold)


def _flattened(arguments: Mapping[str, Any]) -> dict[str, Any]:
    flat = dict(arguments)
    for nest in ("extra_body", "chat_template_kwargs", "chat_template_args"):
        if isinstance(flat.get(nest), dict):
            flat |= flat[nest]
    return flat


def _variant(arguments: Mapping[str, Any]) -> Variant:
    thinking, effort = map(_flattened(arguments).get, ("enable_thinking", "reasoning_effort"))
    return Variant(
        thinking=thinking if isinstance(thinking, bool) else None,
        reasoning_effort=effort if effort in _EFFORTS else None,
    )


def _mark_overlaps(timed: list[tuple[datetime, datetime, Row]]) -> int:
    """Mark the rows that shared the server, and return the most that ran at once."""
    running: list[tuple[datetime, Row]] = []
    most = 1
    for start, end, row in sorted(timed, key=lambda window: window[0]):
        while running and running[0][0] <= start:
            running.pop(0)
        if running:
            row.telemetry.contended = running[0][1].telemetry.contended = True
        insort(running, (end, row), key=lambda entry: entry[0])
        most = max(most, len(running))
    return most
