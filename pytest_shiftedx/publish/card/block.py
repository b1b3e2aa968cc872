"""A model card's block of scores: its text, and its place between the card's markers."""

import re
from collections.abc import Callable, Iterator

from pytest_shiftedx.lanes.registry import CARD_LANES, built_in_lane
from pytest_shiftedx.publish.card.checks import WINDOW_CONDITIONS, lanes_on_card
from pytest_shiftedx.publish.card.evidence import MAX_WINDOW, CardRuns, Claims, Tested
from pytest_shiftedx.publish.public import values
from pytest_shiftedx.records.base import grouped
from pytest_shiftedx.records.manifest import Declaration, Manifest
from pytest_shiftedx.records.summary import LaneSummary
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.report.markdown import escape, pipe_table
from pytest_shiftedx.report.run_details import settings, thinking
from pytest_shiftedx.report.scores import effective_length, lane_remarks
from pytest_shiftedx.report.tables import Line, labelled, surface_of, tabulate

INTRODUCTION = (
    "Measured with pytest-shiftedx, an independent implementation of Shiftedx Bench. Its cases are its own, "
    "so these scores are not comparable with those of the original Shiftedx Bench."
)
CAVEAT = (
    "Each lane stands alone, with its 95% Wilson interval. The figures hold for this revision, runtime, host "
    "and these settings, and do not rank the model in general."
)


def render_block(evidence: CardRuns, claims: Claims) -> str:
    tested = evidence.main
    shown = [lane for lane in lanes_on_card(tested, claims) if tested.scores.lanes[lane].graded]
    lanes = [lane for lane in dict.fromkeys([*CARD_LANES, *shown]) if lane in shown]
    (table,) = tabulate("", [_line(lane, tested) for lane in lanes])
    repository, revision = claims.declared["hf_repo"], claims.declared["hf_revision"].lower()
    link = f"[`{repository}@{revision}`](https://huggingface.co/{repository}/tree/{revision})"
    terms = [f"- Tested model revision: {link}"]
    terms += [f"- {name}: {escape(term)}" for name, term in _terms(evidence, claims, lanes) if term]
    heading = "## Shiftedx Bench post-publication qualification"
    return "\n\n".join([heading, INTRODUCTION, pipe_table(table), "\n".join(terms), CAVEAT])


def _line(name: str, tested: Tested) -> Line:
    lane, profile = tested.scores.lanes[name], tested.arm.agentic_profile
    title = (lane.traits.title or name) + (
        f" ({profile})" if lane.traits.multi_turn and profile != "baseline" else ""
    )
    cells = {
        "Passed": n.fraction(lane.passed, lane.graded),
        "Accuracy": n.percent(lane.accuracy),
        "95% interval": n.span(lane.ci, n.percent),
        "Truncated": n.count(lane.outcomes.get("truncated", 0)),
        "p50 wall time": n.duration(lane.p50_ms),
        "Median decode": n.amount(lane.decode_tok_s, "tok/s") or "not measured",
        "Peak memory": n.gibibytes(lane.peak_memory_bytes),
    }
    remarks = [remark for remark in lane_remarks(lane) if not remark.endswith(" truncated")]
    return Line({"Lane": title}, cells, [*remarks, _harness(lane)])


def _harness(lane: LaneSummary) -> str:
    if lane.agentic is None or lane.agentic.profile == "baseline":
        return ""
    written = labelled("; the harness wrote {} of the passes", n.count(lane.agentic.projected_passes))
    return f"model and harness together{written}"


def _terms(evidence: CardRuns, claims: Claims, lanes: list[str]) -> Iterator[tuple[str, str]]:
    tested = evidence.main
    arm = tested.arm

    def by_lane(describe: Callable[[Manifest], str]) -> str:
        """Each lane may have come from a run of its own."""
        found = grouped(lanes, lambda lane: ", ".join(dict.fromkeys(map(describe, arm.manifests_of(lane)))))
        placed = (f"{text} ({', '.join(where)})" for text, where in found.items())
        return "; ".join(placed if len(found) > 1 else found)

    def request(manifest: Manifest) -> dict[str, object]:
        return values.request(manifest.request | arm.variant_in(manifest).request)

    def stated(key: Declaration) -> str:
        return _stated(tested, claims, key)

    version = by_lane(lambda each: f"pytest-shiftedx {each.versions.get('pytest-shiftedx', '')}".rstrip())
    yield "Benchmark", f"{version}, revision {claims.declared['benchmark_revision'].lower()}"
    yield "Workload", by_lane(_workload) + f"; profile {claims.profile}"
    untested = (built_in_lane(lane) for lane in CARD_LANES if lane not in lanes or lane not in arm.traits)
    yield "Not tested", ", ".join(str(lane.title).lower() for lane in untested if lane)
    for context in filter(None, (lane.context for lane in tested.scores.lanes.values())):
        lengths = ", ".join(n.count(length.tokens) for length in context.lengths)
        effective = effective_length(context)
        yield "Context lengths represented", f"{lengths} tokens; effective tested context: {effective}"
    runtime = stated("runtime") + labelled(", build {}", arm.declared.get("runtime_commit", ""))
    yield "Runtime contract", f"{runtime}; KV cache {stated('kv_cache')}; MTP depth {stated('mtp_depth')}"
    yield "Quant", arm.declared.get("quant", "")
    yield "Host", f"{stated('host')}; {surface_of(tested.scores)}"
    yield "Sampler", by_lane(lambda each: sampler_of(request(each)))
    yield "Thinking", by_lane(lambda each: thinking(arm.variant_in(each)))
    yield "Output budget", by_lane(lambda each: budget_of(request(each).get("max_tokens")))
    trials = {lane: tested.scores.lanes[lane].graded / tested.scores.lanes[lane].cases for lane in lanes}
    each_lane = ", ".join(f"{number:g} ({lane})" for lane, number in trials.items())
    yield "Trials of each case", each_lane if len(set(trials.values())) > 1 else f"{trials[lanes[0]]:g}"
    times = [row.telemetry.wall_s for lane in lanes for row in arm.rows[lane]]
    yield "Total measured request wall time", n.seconds(sum(filter(None, times)) or None)
    yield f"{MAX_WINDOW:,}-token status", _window(evidence, claims)


def _stated(tested: Tested, claims: Claims, key: Declaration) -> str:
    if recorded := tested.recorded(key):
        return recorded[0]
    return labelled("{} (declared)", claims.declared.get(key, "")) or "undeclared"


def _workload(manifest: Manifest) -> str:
    name = values.config_name(manifest.workload.name)
    return f"{'own workload' if values.is_withheld(name) else name}, hash {manifest.workload.sha256[:12]}"


def sampler_of(request: dict[str, object]) -> str:
    shown = {key: value for key, value in request.items() if not values.is_withheld(str(value))}
    unshown = len(request) - len(shown)
    sampler = settings({key: shown[key] for key in shown if key not in ("max_tokens", "depth")})
    return (sampler or "the server's own") + (f", and {n.counted(unshown, 'other field')}" if unshown else "")


def budget_of(tokens: object) -> str:
    return f"{tokens:,} tokens a reply" if isinstance(tokens, int) else "the server's own"


def _window(evidence: CardRuns, claims: Claims) -> str:
    status, tested = claims.window_status or evidence.window_status, evidence.window
    if status == "not-run":
        return "not-run; no claim is made at this length"
    if status == "host-limited":
        return "host-limited; the host could not complete it, so it is in no score and no claim is made"
    rows = tested.window_rows
    # A sentinel's own run may have had another host or cache, so the card's do not stand in for them.
    keys: tuple[Declaration, ...] = ("host", "runtime", "kv_cache") if evidence.sentinel else ()
    conditions = [
        f"{key.replace('_', ' ').replace('kv', 'KV')} {next(iter(tested.recorded(key)), 'undeclared')}"
        for key in (*keys, *WINDOW_CONDITIONS)
    ]
    passed = n.fraction(sum(row.passed is True for row in rows), len(rows))
    return "; ".join([f"{status}, {passed} correct", *conditions])


START, END = "<!-- shiftedx-bench:start -->", "<!-- shiftedx-bench:end -->"
_MARKER = re.compile(rb"<!--[ \t]*shiftedx-bench:[ \t]*(start|end)[ \t]*-->", re.IGNORECASE)
# A marker that is misspelt or cut short. Appending would leave its old scores standing.
_ATTEMPT = re.compile(
    rb"<!--[ \t]*shiftedx[-_ ]bench[ \t]*:|shiftedx-bench:(?:start|end)[ \t]*--", re.IGNORECASE
)


def marker_problem(card: bytes) -> str | None:
    if b"\0" in card:
        return "is not UTF-8 text; save the file as UTF-8"
    if broken := _ATTEMPT.search(_MARKER.sub(lambda marker: b" " * len(marker[0]), card)):
        return f"has a broken marker on line {_marker_line(card, broken.start())}; they are {START} and {END}"
    markers = list(_MARKER.finditer(card))
    if markers and [marker[1].lower() for marker in markers] != [b"start", b"end"]:
        found = ", ".join(
            f"{each[1].decode()} on line {_marker_line(card, each.start())}" for each in markers[:6]
        )
        return f"needs one start marker and then one end marker, or neither, but has: {found}"
    return None


def with_block(card: bytes, block: str) -> bytes:
    """`card` has no marker problem. Without markers, they are appended."""
    if not _MARKER.search(card):
        newline = _newline(card)
        gap = b"" if not card else newline if card.endswith(b"\n") else newline * 2
        card += gap + f"{START}{END}".encode() + newline
    start, end = _MARKER.finditer(card)
    before, after = card[: start.end()], card[end.start() :]
    # The old block's line ends have no say, or a second run could differ from the first.
    return before + f"\n{block}\n\n".encode().replace(b"\n", _newline(before + after)) + after


def _newline(text: bytes) -> bytes:
    return b"\r\n" if text.partition(b"\n")[0].endswith(b"\r") else b"\n"


def _marker_line(card: bytes, offset: int) -> int:
    return card.count(b"\n", 0, offset) + 1
