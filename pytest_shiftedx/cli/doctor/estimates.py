"""A rough time for each shipped workload, from the measured speeds."""

from pluggy import HookRelay

from pytest_shiftedx.lanes.registry import plan_lane
from pytest_shiftedx.records.command_results import DoctorReport, Estimate
from pytest_shiftedx.records.files import read_json, validate
from pytest_shiftedx.records.workload import DEFAULT_REQUEST, Workload, shipped_folder


def reply_tokens(report: DoctorReport) -> int:
    """Return the assumed length of a reply."""
    return 1000 if report.server.thinking_switch else 100


def estimate_workloads(report: DoctorReport, hooks: HookRelay) -> list[Estimate]:
    estimates = []
    for path in sorted(shipped_folder("configs").glob("*.json")):
        config = read_json(path)
        # The boundary lane's prompts are as long as the window, whatever that is.
        if config.get("lanes") and "boundary" not in config["lanes"]:
            workload = validate(Workload, config, path)
            plans = [plan_lane(workload, lane, path, hooks) for lane in workload.lanes]
            estimates.append(
                _estimate(workload, [case.tokens for plan in plans for case in plan.cases], report)
            )
    return sorted(estimates, key=lambda estimate: (estimate.seconds or 0, estimate.prompt_tokens))


def _estimate(workload: Workload, prompts: list[int], report: DoctorReport) -> Estimate:
    written = len(prompts) * min(reply_tokens(report), (DEFAULT_REQUEST | workload.request)["max_tokens"])
    prefill, decode, window = report.prefill_tok_s, report.decode_tok_s, report.server.context_window
    return Estimate(
        workload=workload.name,
        cases=len(prompts),
        prompt_tokens=sum(prompts),
        seconds=sum(prompts) / prefill + written / decode if prefill and decode else None,
        cases_past_window=sum(tokens >= window for tokens in prompts) if window else None,
    )
