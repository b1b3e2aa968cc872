"""Turns Inspect's JSON and .eval logs into a run. Samples pair by task and id, and epochs are trials.

A sample is an `error` if it has an error, no score, NaN or a failed grader, is marked invalid, was never
reached, or misses at the context window or at a time or operator limit. A miss at max_tokens, or at a
token, message, turn or cost limit, is `truncated`. A score of N or an invalid response format is
`unparsed`, and P is 0.5.
"""

import json
import math
from collections.abc import Sequence
from datetime import UTC
from pathlib import Path
from typing import Any

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.importers.importer import (
    PASS_AT,
    QUESTION_LENGTH,
    Imported,
    Importer,
    Option,
    Source,
    build_run,
    choose,
    names,
    new_row,
    passes,
    precision_of,
    sampler_of,
    shared_value,
)
from pytest_shiftedx.importers.inspect_ai.logs import MAX_ROWS, Log, Sample, latest_logs
from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.records.manifest import LaneTraits
from pytest_shiftedx.records.row import Outcome, Row
from pytest_shiftedx.text import excerpt

LANE = "inspect"
_LETTERS = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
# The model used up what it was given. Any other limit is the machine's or the operator's doing.
_BUDGETS = ("token", "message", "turn", "cost")
_REASONS: dict[str | None, Outcome] = {
    "grader_failed": "error",
    "scoring_failed": "error",
    "excluded": "skipped",
}


def import_inspect(
    path: Path, label: str, scorer: Sequence[str] = (), pass_at: float | None = None
) -> Imported:
    logs, notes = latest_logs(path)
    rows: list[Row] = []
    for log in logs:
        offered = list(dict.fromkeys(name for sample in log.samples for name in sample.values))
        if not offered:
            raise InputError(
                f"{log.path}: holds no scored sample; its status is {excerpt(log.header.status)}"
            )
        chosen, words = choose("scorer", offered, scorer, log.path)
        words += "" if pass_at is None else f", passing from {pass_at:g}"
        notes.append(f"Scored by {words}: {excerpt(log.task)}.")
        rows += _rows(log, chosen, pass_at)
    imported = build_run(_source(logs), label, rows, notes)
    if any(log.header.status != "success" for log in logs):
        imported.manifest.ended_at = None
    return imported


def _rows(log: Log, scorer: str, pass_at: float | None) -> list[Row]:
    """Return a row for each sample that was planned. One that the log lacks is an error."""
    spec = log.header.eval
    samples = {(sample.id, sample.epoch): sample for sample in log.samples}
    hashes = {sample.id: _hash(sample, log.task, scorer, pass_at) for sample in log.samples}
    ids = list(dict.fromkeys([*(spec.dataset.sample_ids or []), *hashes]))
    epochs = max(spec.config.epochs or 1, *(sample.epoch for sample in log.samples))
    if len(ids) * epochs > MAX_ROWS:
        raise InputError(f"{log.path}: plans more than the limit of {MAX_ROWS:,} samples, epochs included")
    missing = {"outcome": "error", "reason": f"not in the log, whose status is {excerpt(log.header.status)}"}
    rows = []
    for id in ids:
        for epoch in range(1, epochs + 1):
            sample, place = samples.get((id, epoch)), f"{log.path}, sample {excerpt(id, 80)}"
            fields = (
                missing
                if sample is None
                else _grade(sample, scorer, pass_at, place) | _record(sample, spec.model)
            )
            case_hash = hashes.get(id) or fingerprint([log.task, id])
            rows.append(new_row(LANE, f"{log.task}/{id}", case_hash, family=log.task, trial=epoch, **fields))
    return rows


def _hash(sample: Sample, task: str, scorer: str, pass_at: float | None) -> str:
    """Messages get new ids in every run, so only their roles and contents count."""
    question = sample.input if isinstance(sample.input, str) else [[m.role, m.content] for m in sample.input]
    return fingerprint([task, question, sample.choices, sample.target, scorer, pass_at])


def _grade(sample: Sample, scorer: str, pass_at: float | None, place: str) -> dict[str, Any]:
    limit = sample.limit.type if sample.limit else None
    stop = sample.output.choices[0].stop_reason if sample.output.choices else None
    # Inspect's own message may hold an address or a key.
    if sample.error or sample.output.error:
        return {"outcome": "error", "reason": "the sample ended in an error; Inspect's log has its text"}
    if sample.invalidation:
        return {"outcome": "error", "reason": "the sample was marked invalid"}
    if scorer not in sample.values:
        return {"outcome": "error", "reason": f"{excerpt(scorer)} gave no score"}
    value, score = sample.values[scorer]
    number = _number(value, place)
    if score.reason in _REASONS or math.isnan(number):
        return {
            "outcome": _REASONS.get(score.reason, "error"),
            "reason": f"not scored: {excerpt(score.reason or 'NaN')}",
        }
    got = {"got": score.answer and excerpt(score.answer)}
    if passes(number, pass_at, place):
        return got | {"outcome": "pass"}
    if stop == "model_length" or limit not in (None, *_BUDGETS):
        return {"outcome": "error", "reason": f"it met the {excerpt(limit or 'context')} limit"}
    if limit or stop == "max_tokens":
        return got | {"outcome": "truncated", "reason": f"it met the {limit or 'max_tokens'} limit"}
    unread = value == "N" or score.reason == "invalid_response_format"
    return got | {"outcome": "unparsed" if unread else "wrong"}


def _number(value: Any, place: str) -> float:
    """Read a score as Inspect's own accuracy does."""
    if value is None:
        return math.nan
    if isinstance(value, str) and (number := _LETTERS.get(value, _WORDS.get(value.lower()))) is not None:
        return number
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise InputError(
            f"{place}: the score {excerpt(json.dumps(value), 60)} is not a number, C, I, P or N; "
            "choose another with --scorer"
        ) from None


def _record(sample: Sample, model: str) -> dict[str, Any]:
    """Return what the row keeps of the question, the reply and their cost."""
    question = sample.input if isinstance(sample.input, str) else "\n\n".join(m.text() for m in sample.input)
    moments = [event.timestamp for event in sample.events if event.timestamp]
    telemetry: dict[str, Any] = {"wall_s": sample.working_time}
    if usage := sample.model_usage.get(model):
        cached = usage.input_tokens_cache_read
        prompt = usage.input_tokens + (cached or 0) + (usage.input_tokens_cache_write or 0)
        telemetry |= {
            "prompt_tokens": prompt,
            "completion_tokens": usage.output_tokens,
            "cached_tokens": cached,
        }
    fields = {
        "expected": excerpt(sample.target if isinstance(sample.target, str) else " or ".join(sample.target)),
        "started_at": sample.started_at or min(moments, default=None),
        "ended_at": sample.completed_at or max(moments, default=None),
        "telemetry": telemetry,
        "metadata": {"question": "\n".join([question, *(sample.choices or [])])[-QUESTION_LENGTH:]},
    }
    for choice in sample.output.choices[:1]:
        fields["response"] = {
            "content": choice.message.text(),
            "reasoning": choice.message.text("reasoning") or None,
            "finish_reason": "length" if choice.stop_reason == "max_tokens" else choice.stop_reason,
        }
    return fields


def _source(logs: list[Log]) -> Source:
    spec = logs[0].header.eval
    samplers = {log.task: sampler_of(log.request) for log in logs}
    alike = all(sampler == samplers[logs[0].task] for sampler in samplers.values())
    prompting = {log.task: [log.header.plan.steps, log.request.get("system_message")] for log in logs}
    limits = {
        log.task: log.header.eval.config.model_dump(exclude={"epochs"}, exclude_none=True) for log in logs
    }
    graders = {
        role: str(model.get("model"))
        for log in logs
        for role, model in (log.header.eval.model_roles or {}).items()
        if isinstance(model, dict)
    }
    return Source(
        tool="inspect",
        model=spec.model,
        workload="inspect",
        identity=[f"{log.header.eval.task_id} {log.header.eval.created.astimezone(UTC)}" for log in logs],
        traits=LaneTraits(title="Inspect"),
        arguments=logs[0].request,
        settings={
            # The provider comes first, as in ollama/qwen3:8b.
            "logged_backend": spec.model.partition("/")[0],
            "logged_model": spec.model.partition("/")[2],
            "precision": precision_of(spec.model_args),
            "prompting": f"solver {fingerprint(shared_value(prompting))[:8]}",
            "task_sampler": None if alike else samplers,
            "max_steps": shared_value(limits) or None,
            "grader_llm": graders or None,
        },
        versions={"inspect": version} if (version := spec.packages.get("inspect_ai")) else {},
        timed=False,
    )


IMPORTER = Importer(
    "a .eval or JSON log, or a folder with one model's logs",
    import_inspect,
    [
        Option(
            "scorer",
            "NAMES",
            "the scorer to use, or several in order of choice (default: each task's first)",
            names,
        ),
        PASS_AT,
    ],
)
