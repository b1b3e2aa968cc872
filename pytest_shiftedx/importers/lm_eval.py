"""Turns the output of lm-eval's --log_samples into a run. Documents pair by task and doc_id."""

import math
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field, NonNegativeInt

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
    shared_value,
)
from pytest_shiftedx.records.base import Record, fingerprint
from pytest_shiftedx.records.files import load, parse_json, read_text, validate
from pytest_shiftedx.records.manifest import LaneTraits
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.text import excerpt, listed

LANE = "lm-eval"
# All files of one evaluation end in the time at which it was saved.
_STAMP = r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d(?:\.\d+)?"
_SAMPLES = re.compile(rf"samples_(.+)_({_STAMP})\.jsonl")
_RESULTS = re.compile(rf"[^.].*_({_STAMP})\.json")
_SAMPLER = ("do_sample", "temperature", "top_p", "top_k", "min_p", "max_gen_toks", "max_new_tokens", "until")


class _Part(Record):
    model_config = ConfigDict(extra="ignore", allow_inf_nan=True, protected_namespaces=())


class _Task(_Part):
    num_fewshot: int | None = None
    generation_kwargs: dict[str, Any] | None = None


class _Count(_Part):
    effective: NonNegativeInt | None = None


class _Config(_Part):
    model: str | None = None
    """The backend, such as hf or local-completions."""
    model_args: dict[str, Any] | str | None = Field(default=None, repr=False)
    model_dtype: str | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        if isinstance(self.model_args, str):
            return {
                key.strip(): value for key, _, value in (p.partition("=") for p in self.model_args.split(","))
            }
        return self.model_args or {}


class _Results(_Part):
    config: _Config
    configs: dict[str, _Task]
    counts: dict[str, _Count] = Field(default={}, alias="n-samples")
    higher_is_better: dict[str, dict[str, bool | None]] = {}
    date: float | None = Field(default=None, gt=1e9, lt=1e10)
    total_evaluation_time_seconds: float | None = Field(default=None, ge=0, lt=1e9)
    lm_eval_version: str | None = None
    system_instruction_sha: str | None = None
    chat_template: str | None = None
    fewshot_as_multiturn: bool | None = None


class _Sample(_Part):
    """One document under one filter. Each metric's score is a further key."""

    model_config = ConfigDict(extra="allow")

    doc_id: NonNegativeInt
    doc: Any
    target: Any = None
    arguments: Any = None
    resps: list[Any] = []
    filtered_resps: list[Any] = []
    filter: str = "none"
    metrics: list[str] | None = None

    @property
    def scores(self) -> dict[str, Any]:
        """Older releases do not list the metrics."""
        extra = {key: value for key, value in (self.model_extra or {}).items() if not key.endswith("_hash")}
        return extra if self.metrics is None else {name: extra.get(name) for name in self.metrics}


def import_lm_eval(
    path: Path,
    label: str,
    metric: Sequence[str] = (),
    filter: Sequence[str] = (),
    pass_at: float | None = None,
) -> Imported:
    results_file, files = _find_files(path)
    results = load(_Results, results_file)
    if not _SAMPLES.fullmatch(path.name) and (
        absent := [task for task in results.configs if task not in files]
    ):
        raise InputError(
            f"{results_file}: has no samples file beside it for {listed(absent)}; "
            "run lm-eval with --log_samples"
        )
    rows: list[Row] = []
    scorings: dict[str, list[str]] = {}
    for task, file in files.items():
        found, scoring = _read_task(task, file, results, metric, filter, pass_at)
        rows += found
        scorings.setdefault(scoring, []).append(task)
    notes = [f"Scored by {scoring}: {listed(tasks, 4)}." for scoring, tasks in scorings.items()]
    imported = build_run(_source(results, results_file, list(files)), label, rows, notes)
    if results.date:
        start = imported.manifest.started_at = datetime.fromtimestamp(results.date, UTC)
        imported.manifest.ended_at = start + timedelta(seconds=results.total_evaluation_time_seconds or 0)
    return imported


def _find_files(path: Path) -> tuple[Path, dict[str, Path]]:
    """Return one evaluation's results file, and the samples file of each task."""
    if not path.exists():
        raise InputError(f"{path}: does not exist")
    one_task = _SAMPLES.fullmatch(path.name)
    if one_task:
        found = sorted(path.parent.glob(f"*_{one_task[2]}.json"))
    else:
        found = sorted(path.rglob("*.json")) if path.is_dir() else [path]
    stamps = {file: match[1] for file in found if (match := _RESULTS.fullmatch(file.name))}
    if not stamps:
        raise InputError(
            f"{path}: no results_DATE.json was found; give lm-eval's output folder, with its files' own names"
        )
    if len(stamps) > 1:
        raise InputError(
            f"{path}: holds {len(stamps)} evaluations; name one of {listed(map(str, stamps), 4)}"
        )
    [(results_file, stamp)] = stamps.items()
    samples = [path] if one_task else sorted(results_file.parent.glob(f"samples_*_{stamp}.jsonl"))
    return results_file, {match[1]: file for file in samples if (match := _SAMPLES.fullmatch(file.name))}


def _read_task(
    task: str,
    file: Path,
    results: _Results,
    metrics: Sequence[str],
    filters: Sequence[str],
    pass_at: float | None,
) -> tuple[list[Row], str]:
    samples = dict(_samples(file))
    if not samples:
        raise InputError(f"{file}: holds no samples")
    offered = list(dict.fromkeys(sample.filter for sample in samples.values()))
    # A task with one filter leaves nothing to choose, whatever was asked of the others.
    chosen, filter_words = choose("filter", offered, filters if len(offered) > 1 else (), file)
    samples = {place: sample for place, sample in samples.items() if sample.filter == chosen}
    metric, words = choose("metric", _metrics(task, samples, results, file), metrics, file)
    words += f", {filter_words}" if offered != ["none"] else ""
    words += "" if pass_at is None else f", passing from {pass_at:g}"
    rows: dict[int, Row] = {}
    for place, sample in samples.items():
        if sample.doc_id in rows:
            raise InputError(f"{place}: doc_id {sample.doc_id} is there twice")
        score = sample.scores.get(metric)
        if isinstance(score, int | float) and not math.isnan(score):
            grade = {"outcome": "pass" if passes(score, pass_at, f"{place}, {excerpt(metric)}") else "wrong"}
        else:
            grade = {"outcome": "error", "reason": f"{excerpt(metric)} has no score"}
        # Scores by two metrics are not scores of one case.
        case_hash = fingerprint([task, sample.doc, str(sample.target), metric, chosen, pass_at])
        rows[sample.doc_id] = new_row(
            LANE, f"{task}/{sample.doc_id}", case_hash, family=task, **_texts(sample) | grade
        )
    expected = results.counts.get(task, _Count()).effective
    if expected and len(rows) < expected:
        raise InputError(
            f"{file}: holds {len(rows)} of the {expected} documents that were run; it is cut short"
        )
    return [rows[doc_id] for doc_id in sorted(rows)], words


def _samples(file: Path) -> Iterator[tuple[str, _Sample]]:
    for number, line in enumerate(read_text(file).split("\n"), 1):
        if line.strip():
            place = f"{file}, line {number}"
            yield place, validate(_Sample, parse_json(line, file, number), place)


def _metrics(task: str, samples: dict[str, _Sample], results: _Results, file: Path) -> list[str]:
    """Return the metrics that give each document a number, more being better. BLEU and perplexity do not."""
    better = results.higher_is_better.get(task, {})
    found = [
        name
        for sample in samples.values()
        for name, score in sample.scores.items()
        if isinstance(score, int | float) and better.get(name) is not False
    ]
    if not found:
        raise InputError(
            f"{file}: has no metric that scores each document as right or wrong; "
            "name another task's samples file, or run lm-eval without this task"
        )
    return list(dict.fromkeys(found))


def _texts(sample: _Sample) -> dict[str, Any]:
    """Return the question, the key and the reply. A multiple-choice task has likelihoods for a reply."""
    prompt, reply = _first(sample.arguments), _first(sample.resps)
    fields: dict[str, Any] = {"expected": excerpt(str(sample.target))}
    if isinstance(prompt, str):
        # The examples come first, and the question last.
        fields["metadata"] = {"question": prompt[-QUESTION_LENGTH:]}
    if sample.filtered_resps and all(isinstance(each, str) for each in sample.filtered_resps):
        fields |= {"got": excerpt(sample.filtered_resps[0]), "response": {"content": str(reply)}}
    return fields


def _first(value: Any) -> Any:
    while value and isinstance(value, list | dict):
        value = next(iter(value.values() if isinstance(value, dict) else value))
    return value


def _source(results: _Results, file: Path, tasks: list[str]) -> Source:
    arguments = results.config.arguments
    model = str(arguments.get("pretrained") or arguments.get("model") or arguments.get("path") or "unknown")
    configs = {task: results.configs.get(task, _Task()) for task in tasks}
    shots = shared_value({task: config.num_fewshot or 0 for task, config in configs.items()})
    samplers = {
        task: {key: value for key, value in (config.generation_kwargs or {}).items() if key in _SAMPLER}
        for task, config in configs.items()
    }
    prompting = [
        f"{shots}-shot",
        "chat template" if results.chat_template else "no chat template",
        "examples as turns" if results.chat_template and results.fewshot_as_multiturn and shots else None,
        results.system_instruction_sha and f"system prompt {results.system_instruction_sha[:8]}",
    ]
    adapter = arguments.get("peft") or arguments.get("lora_local_path")
    return Source(
        tool="lm-eval",
        model=model,
        workload="lm-eval",
        identity=[model, file.name, *tasks],
        traits=LaneTraits(title="lm-eval"),
        arguments=arguments,
        settings={
            "logged_model": " ".join(
                str(part) for part in (model, arguments.get("revision"), adapter) if part
            ),
            "precision": precision_of(
                arguments | {"dtype": results.config.model_dtype or arguments.get("dtype")}
            ),
            "logged_kv_cache": arguments.get("kv_cache_dtype"),
            "logged_backend": results.config.model,
            "prompting": ", ".join(part for part in prompting if part),
            "task_sampler": shared_value(samplers) or None,
        },
        versions={"lm-eval": results.lm_eval_version} if results.lm_eval_version else {},
        timed=False,
    )


IMPORTER = Importer(
    "lm-eval's output folder, a results file in it, or one task's samples file",
    import_lm_eval,
    [
        Option(
            "metric",
            "NAMES",
            "the metric to use, or several in order of choice (default: each task's first)",
            names,
        ),
        Option("filter", "NAMES", "the filter to use, likewise", names),
        PASS_AT,
    ],
)
