"""What a run costs in prompt tokens, which depends on whether the server reuses a shared prefix."""

from collections.abc import Iterable

from pytest_shiftedx.endpoint.discovery import ServedModel
from pytest_shiftedx.endpoint.probes.features import unknown
from pytest_shiftedx.endpoint.probes.prefix_reuse import PREFIX_REUSE, prefix_is_reused
from pytest_shiftedx.endpoint.requester import Requester
from pytest_shiftedx.errors import EndpointError, Invalid, Unreachable
from pytest_shiftedx.lanes.case import prefill_tokens
from pytest_shiftedx.lanes.registry import LanePlan
from pytest_shiftedx.records.base import grouped
from pytest_shiftedx.records.manifest import Finding, Manifest
from pytest_shiftedx.records.row import RowKey
from pytest_shiftedx.run.attempt import CaseItem
from pytest_shiftedx.run.messages import Selection
from pytest_shiftedx.text import printable

# The probe can itself read 5,000 tokens, so it is sent only where far more are at stake.
WORTH_PROBING = 50_000


def probe_reuse(
    lanes: Iterable[LanePlan], manifest: Manifest, replica: ServedModel, timeout: float | None
) -> dict[str, Finding]:
    """Find out whether the server reuses prefixes, if that makes much difference to these lanes."""
    cases = [case for lane in lanes for case in lane.cases]
    if sum(case.tokens for case in cases) - sum(prefill_tokens(cases)) < WORTH_PROBING:
        return {}
    requester = Requester(replica, manifest.request, stream=bool(manifest.stream), timeout=timeout)
    try:
        return {PREFIX_REUSE: prefix_is_reused(requester)}
    except Unreachable:
        raise
    except (EndpointError, Invalid) as error:
        return {PREFIX_REUSE: unknown(f"the probe failed: {error}")}


def tokens_with_reuse(items: Iterable[CaseItem]) -> list[tuple[RowKey, int]]:
    """Return what each case costs if prefixes are reused. Each variant and trial reads a prefix anew."""
    return [
        (item.key, tokens)
        for turn in grouped(items, lambda item: (item.lane, item.repeat)).values()
        for item, tokens in zip(turn, prefill_tokens(each.case for each in turn), strict=True)
        if tokens < item.case.tokens
    ]


def tokens_to_read(selection: Selection, manifest: Manifest) -> dict[RowKey, int]:
    """Return what each selected case costs on this server. Reuse counts unless a probe did not see it."""
    finding = manifest.probes.get(PREFIX_REUSE)
    return dict(selection.tokens + (selection.with_reuse if not finding or finding.answer == "yes" else []))


def cost_notice(selection: Selection, manifest: Manifest) -> str | None:
    """Say what the run will cost, unless the server was seen to reuse prefixes."""
    finding = manifest.probes.get(PREFIX_REUSE)
    if finding is None or finding.answer == "yes" or not selection.with_reuse:
        return None
    whole, least = (sum(dict(selection.tokens + each).values()) for each in ([], selection.with_reuse))
    does, will = ("does", "will") if finding.answer == "no" else ("may", "may")
    return (
        f"shiftedx: this server {does} not reuse prefixes ({printable(finding.evidence)}). "
        f"The run {will} read {whole:,} prompt tokens, {whole / least:.1f} times the {least:,} that it "
        "would with a prefix cache. To turn one on, stop now, and name the same output to resume."
    )
