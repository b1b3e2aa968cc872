"""The doctor's output: a line for each probe as it ends, then a rough time for each shipped workload."""

import shutil
import textwrap

from pluggy import HookRelay

from pytest_shiftedx.endpoint.probes.prefix_reuse import PREFIX_REUSE
from pytest_shiftedx.lanes.case import Case, prefill_tokens
from pytest_shiftedx.lanes.registry import plan_lane
from pytest_shiftedx.records.command_results import Diagnosis, DoctorReport, Estimate
from pytest_shiftedx.records.files import read_json, validate
from pytest_shiftedx.records.workload import DEFAULT_REQUEST, Workload, shipped_folder
from pytest_shiftedx.run.doctor import CHECKS
from pytest_shiftedx.run.progress import duration
from pytest_shiftedx.text import printable


def reply_tokens(report: DoctorReport) -> int:
    """Return the assumed length of a reply."""
    return 1000 if report.server.thinking_switch else 100


def estimate_workloads(report: DoctorReport, hooks: HookRelay) -> list[Estimate]:
    estimates = []
    for path in sorted(shipped_folder("configs").glob("*.json")):
        config = read_json(path)
        if not config.get("lanes"):
            continue
        workload = validate(Workload, config, path)
        plans = [plan_lane(workload, lane, path, hooks) for lane in workload.lanes]
        # A lane that checks the server sizes its prompts by the window, whatever that is.
        if all(plan.lane.in_verdict for plan in plans):
            estimates.append(_estimate(workload, [case for plan in plans for case in plan.cases], report))
    return sorted(estimates, key=lambda estimate: (estimate.seconds or 0, estimate.prompt_tokens))


def _estimate(workload: Workload, cases: list[Case], report: DoctorReport) -> Estimate:
    prompts, reuse = [case.tokens for case in cases], report.probes.get(PREFIX_REUSE)
    read = sum(prefill_tokens(cases) if reuse and reuse.answer == "yes" else prompts)
    written = len(prompts) * min(reply_tokens(report), (DEFAULT_REQUEST | workload.request)["max_tokens"])
    prefill, decode, window = report.prefill_tok_s, report.decode_tok_s, report.server.context_window
    return Estimate(
        workload=workload.name,
        cases=len(prompts),
        prompt_tokens=read,
        seconds=read / prefill + written / decode if prefill and decode else None,
        cases_past_window=sum(tokens >= window for tokens in prompts) if window else None,
    )


_QUESTION = max(len(check.question) for check in CHECKS) + 2
_ANSWER = len("unknown") + 2


def heading(report: DoctorReport) -> str:
    server = report.server
    facts = {
        "Endpoint": report.endpoint,
        "Runtime": " ".join(filter(None, [report.dialect, server.build])),
        "Model": report.model,
        "Weights": ", ".join(filter(None, [server.weights_path, server.weights_type, server.weights]))
        or "not reported",
        "Window": f"{server.context_window:,} tokens" if server.context_window else "not reported",
    }
    return "".join(f"{name:<10}{printable(value)}\n" for name, value in facts.items())


def line(diagnosis: Diagnosis, *, with_advice: bool) -> str:
    notes = [diagnosis.evidence]
    if with_advice:
        notes += [f"At stake: {diagnosis.corrupts}", f"Fix: {diagnosis.fix}"]
    width = max(shutil.get_terminal_size((120, 24)).columns - _QUESTION - _ANSWER, 36)
    wrapped = [
        part for note in notes for part in textwrap.wrap(printable(note), width, break_on_hyphens=False)
    ]
    start = f"{diagnosis.question:<{_QUESTION}}{diagnosis.answer:<{_ANSWER}}"
    return start + ("\n" + " " * len(start)).join(wrapped)


def speeds(report: DoctorReport) -> str:
    prefill, decode = (
        f"{speed:,.1f} tokens/s" if speed else "not measured"
        for speed in (report.prefill_tok_s, report.decode_tok_s)
    )
    width = max(len(estimate.workload) for estimate in report.estimates)
    return "\n".join(
        [
            f"\nSpeed on short prompts: prefill {prefill}, decode {decode}\n",
            f"{'Workload':<{width}}  Cases  Prompt tokens    Rough time",
            *(_workload_line(estimate, width) for estimate in report.estimates),
            f"\nTimes are for one variant and one trial, at {reply_tokens(report):,} tokens a reply. "
            "Long prompts are read more slowly.",
        ]
    )


def _workload_line(estimate: Estimate, width: int) -> str:
    past = f"  {estimate.cases_past_window} past the window" if estimate.cases_past_window else ""
    time = "unknown" if estimate.seconds is None else duration(max(estimate.seconds, 1))
    sizes = f"{estimate.cases:>5,}  {estimate.prompt_tokens:>13,}"
    return f"{estimate.workload:<{width}}  {sizes}  {time:>12}{past}"
