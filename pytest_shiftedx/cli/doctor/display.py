"""The doctor's table. Each line is printed as its probe ends, since a slow server takes minutes."""

import shutil
import textwrap

from pytest_shiftedx.cli.doctor.checks import CHECKS
from pytest_shiftedx.cli.doctor.estimates import reply_tokens
from pytest_shiftedx.records.command_results import Diagnosis, DoctorReport, Estimate
from pytest_shiftedx.text import printable

_QUESTION = max(len(check.question) for check in CHECKS) + 2
_ANSWER = len("unknown") + 2


def heading(report: DoctorReport) -> str:
    server = report.server
    facts = {
        "Endpoint": report.endpoint,
        "Runtime": " ".join(filter(None, [report.dialect, server.build])),
        "Model": report.model + (f" ({server.weights})" if server.weights else ""),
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
            f"{'Workload':<{width}}  Cases  Prompt tokens  Rough time",
            *(_workload_line(estimate, width) for estimate in report.estimates),
            f"\nTimes are for one variant and one trial, at {reply_tokens(report):,} tokens a reply. "
            "Long prompts are read more slowly.",
        ]
    )


def _workload_line(estimate: Estimate, width: int) -> str:
    past = f"  {estimate.cases_past_window} past the window" if estimate.cases_past_window else ""
    sizes = f"{estimate.cases:>5,}  {estimate.prompt_tokens:>13,}"
    return f"{estimate.workload:<{width}}  {sizes}  {_duration(estimate.seconds):>10}{past}"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"
