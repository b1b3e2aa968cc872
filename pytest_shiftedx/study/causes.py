"""Says why a candidate did worse: what its replies show, what differs from the baseline, and a guess."""

import difflib
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, get_args

from pytest_shiftedx.analysis.paired.pairs import Pair
from pytest_shiftedx.records.base import grouped
from pytest_shiftedx.records.conversation import AT_ONCE, CONDITIONS
from pytest_shiftedx.records.manifest import Manifest
from pytest_shiftedx.records.row import FAULTS, Fault
from pytest_shiftedx.records.setup import Cause, Difference, Setup, Suspect
from pytest_shiftedx.records.study import Deployment
from pytest_shiftedx.study.evidence import CandidateEvidence, standing_rows
from pytest_shiftedx.text import excerpt, listed, shared_start

Key = TypeVar("Key")
GUESSES: dict[Suspect, str] = {
    "end-token": "the end token",
    "prompt": "the chat template",
    "tokenizer": "the tokenizer",
    "rope": "the rope settings",
    "header": "the file's header",
    "kv-cache": "the KV cache's type",
    "drafting": "speculative decoding",
    "quant": "the quantisation",
    "runtime": "the server's build",
    "arguments": "the server's arguments",
    "sampler": "the sampler's defaults",
    "template": "the chat template",
    "window": "the context window",
    "weights": "the weights",
    "prefix-cache": "the server's prefix cache",
    "load": "how the server batches requests",
}
# Requests set the sampler, and the others may differ without any effect.
_UNLIKELY: tuple[Suspect, ...] = ("sampler", "template", "window", "weights")
_BY_KEY: dict[Suspect, str] = {
    "end-token": r"eo[stm]_token",
    "rope": r"\.rope\.",
    "tokenizer": "^tokenizer|bos_token",
}
MOST_DIFF_LINES, DIFF_CONTEXT = 6, 40
# A template may write the day on which it was probed, and a stored baseline's is another.
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d? [A-Z][a-z]{2,8} \d{4}|[A-Z][a-z]{2,8} \d\d?, \d{4}")


@dataclass(frozen=True)
class Side:
    deployment: Deployment
    manifest: Manifest | None
    setup: Setup


def cause_of(evidence: CandidateEvidence, reason: str, setup_of: Callable[[str], Setup]) -> Cause:
    """`reason` is why it is not cleared. It is also what was seen, where no case was lost."""
    seen, hints = _symptoms(evidence)
    baseline, candidate = (
        Side(
            each, run.manifest if (run := evidence.state.runs.get(each.label)) else None, setup_of(each.label)
        )
        for each in (evidence.study.baseline, evidence.deployment)
    )
    order = [*hints, *get_args(Suspect)]
    found = sorted(_differences(baseline, candidate), key=lambda each: order.index(each.suspect))
    suspects = [each.suspect for each in found]
    shown = [each for each in hints if each in ("prefix-cache", "load", *suspects)]
    likely = shown[:1] or [each for each in suspects if each not in _UNLIKELY] or suspects
    guess = ", or else ".join(list(dict.fromkeys(GUESSES[each] for each in likely))[:2])
    return Cause(seen="; ".join(seen) or reason, differences=found, guess=guess or None)


def _symptoms(evidence: CandidateEvidence) -> tuple[list[str], list[Suspect]]:
    """Return what went wrong, and the suspects that this points to."""
    kinds = (
        {each.kind for each in evidence.comparison.obstacles if each.rejects}
        if evidence.comparison
        else set()
    )
    fails_short_cases = evidence.test.result().status == "rejected" or evidence.scores_lower
    conversations, losing = evidence.conversations, evidence.losing
    # A few cases are lost by chance, so they are told only where they are what rejected it.
    if not (kinds - {"violation", "window", "limit"} or fails_short_cases or losing):
        invalid = [str(row.reason) for row in standing_rows(evidence.run) if row.outcome == "invalid"]
        return invalid[:1], ["window"] if "window" in kinds else [] if "limit" in kinds else ["prompt"]
    # One that is placed is asked conversations, though it failed before any.
    failed = None if fails_short_cases else conversations.failed or losing
    pairs = failed.pairs if failed else evidence.short_pairs()
    faults = _faults(pairs, "candidate") - _faults(pairs, "baseline")
    seen = [
        f"the reply {FAULTS[kind]} in {count:,} of {len(pairs):,}"
        for kind, count in faults.most_common(2)
        if count > 1
    ]
    seen += list(_skills(pairs)) if 2 * faults.total() < len(pairs) else []
    hints: list[Suspect] = ["end-token"] * bool({"no-stop", "loop", "template-token"} & faults.keys())
    if (thinking := evidence.comparison and evidence.comparison.thinking) and thinking.differs:
        seen.insert(0, f"it {thinking.finding}")
        hints += ["prompt", "arguments"]
    way = next((family for family, scope in conversations.ways.items() if scope is failed), None)
    if way:
        seen.insert(0, f"it fails only {'under load, ' * (way == AT_ONCE)}with {CONDITIONS[way].name}")
        hints[:0] = ["load"] if way == AT_ONCE else []
    elif failed:
        where = f"from {failed.depth:,} tokens of conversation" if failed.depth else "in conversations"
        seen.insert(0, f"it {'scores lower' if losing else 'fails'} {where}")
        hints += ["rope", "kv-cache"]
    if failed and len(cold := conversations.cold_results()) > 1 and all(cold):
        seen.insert(1, "only on a warm cache")
        hints.insert(0, "prefix-cache")
    return seen, hints


def _faults(pairs: Sequence[Pair], side: str) -> Counter[Fault]:
    return Counter(
        kind for pair in pairs for kind in {kind for row in getattr(pair, side) for kind in row.faults or ()}
    )


def _skills(pairs: Sequence[Pair]) -> Iterator[str]:
    skills = grouped(
        pairs, lambda pair: str(pair.baseline[0].metadata.get("skill") or pair.baseline[0].family)
    )
    lost = Counter({name: -sum(pair.difference for pair in found) for name, found in skills.items()})
    worst = [
        f"{excerpt(name, 40)} ({float(net):.3g} of {len(skills[name]):,})"
        for name, net in lost.most_common(3)
        if net > 0
    ]
    if worst:
        yield f"it loses cases in {', '.join(worst)}"


def _differences(baseline: Side, candidate: Side) -> Iterator[Difference]:
    """What only one of them tells is no difference."""
    before, after = baseline.setup, candidate.setup
    prompts = [_DATE.sub("DATE", each.prompt or "") for each in (before, after)]
    if all(prompts) and prompts[0] != prompts[1]:
        yield Difference(
            suspect="prompt",
            text="the chat template writes another prompt",
            diff=short_diff(*prompts),
        )
    if before.template and after.template and before.template != after.template:
        yield Difference(
            suspect="template",
            text="the chat template's text",
            diff=short_diff(before.template, after.template),
        )
    if before.token_ids and after.token_ids and before.token_ids != after.token_ids:
        place = shared_start(*(list(map(str, each.token_ids or ())) for each in (before, after)))
        ids = (
            " ".join(map(str, (each.token_ids or [])[place : place + 4])) or "none"
            for each in (before, after)
        )
        yield Difference(
            suspect="tokenizer", text=f"a text's token ids, from number {place + 1}: {' to '.join(ids)}"
        )
    for key, change in _changed(before.header, after.header).items():
        suspect = next((name for name, pattern in _BY_KEY.items() if re.search(pattern, key)), "header")
        yield Difference(suspect=suspect, text=f"{key}: {change}")
    if sampler := _changed(before.sampler, after.sampler):
        yield Difference(
            suspect="sampler", text=f"the sampler's defaults: {listed(map(' '.join, sampler.items()), 4)}"
        )
    for (suspect, name), change in _changed(_facts(baseline), _facts(candidate)).items():
        yield Difference(suspect=suspect, text=f"{name}: {change}")


def _changed(before: Mapping[Key, str], after: Mapping[Key, str]) -> dict[Key, str]:
    shared = (key for key in before if key in after and before[key].casefold() != after[key].casefold())
    return {key: f"{excerpt(before[key], 120)} to {excerpt(after[key], 120)}" for key in shared}


def _facts(side: Side) -> dict[tuple[Suspect, str], str]:
    deployment, manifest = side.deployment, side.manifest
    declared, server = deployment.declared, manifest.server if manifest else None
    facts: dict[tuple[Suspect, str], object] = {
        ("quant", "the quant"): declared.get("quant") or (server and server.weights_type),
        ("kv-cache", "the KV cache"): declared.get("kv_cache") or (server and server.kv_cache),
        ("drafting", "the draft depth"): declared.get("mtp_depth", deployment.command and "0"),
        ("runtime", "the server"): manifest and f"{manifest.dialect} {manifest.server.build or ''}".strip(),
        ("window", "the context window"): server and server.context_window,
        ("arguments", "the server's arguments"): deployment.command and (arguments_of(deployment) or "none"),
        ("arguments", "the settings that it inherits"): deployment.command
        and (" ".join(map("=".join, deployment.inherited.items())) or "none"),
        ("weights", "the weights' SHA-256"): " ".join((each.sha256 or "")[:12] for each in deployment.files),
    }
    return {key: str(value) for key, value in facts.items() if value}


def without_paths(command: str, deployment: Deployment) -> str:
    """Return a server's command with each of its files by name alone, and no home folder."""
    for path in [each.path for each in deployment.files]:
        command = command.replace(shlex.quote(str(path)), shlex.quote(path.name))
    return command.replace(f"{Path.home()}/", "~/")


def arguments_of(deployment: Deployment) -> str:
    """Return the command without its model, its address, and what is listed by itself."""
    command = re.sub(
        r" (-c|-np|-ct[kv]|--host|--port) \S+", "", without_paths(deployment.command or "", deployment)
    )
    for each in deployment.files:
        command = command.replace(f" -m {shlex.quote(each.path.name)}", "").replace(
            shlex.quote(each.path.name), "MODEL"
        )
    return command.removeprefix("llama-server --jinja").strip()


def short_diff(before: str, after: str) -> list[str]:
    """Return the first lines that differ, each cut to where it does."""
    old, new, lines = before.split("\n"), after.split("\n"), []
    for tag, start, end, new_start, new_end in difflib.SequenceMatcher(
        None, old[:2000], new[:2000]
    ).get_opcodes():
        if tag != "equal":
            sides = {"-": "\n".join(old[start:end]), "+": "\n".join(new[new_start:new_end])}
            skipped = max(shared_start(*sides.values()) - DIFF_CONTEXT, 0)
            lines += [
                f"{sign} {'…' * bool(skipped)}{excerpt(text[skipped:], 3 * DIFF_CONTEXT)}"
                for sign, text in sides.items()
                if text
            ]
    return lines[:MOST_DIFF_LINES]
