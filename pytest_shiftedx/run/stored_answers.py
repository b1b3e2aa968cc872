"""Checks that a run's stored answers are those of the deployment that answers now, by asking a few again.

No server shows all of itself: a file can change under its name, and a cache's type is in no listing.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice, zip_longest

from pytest_shiftedx.analysis.paired.drift import same_output
from pytest_shiftedx.endpoint.chat import Endpoint
from pytest_shiftedx.endpoint.discovery import ServedModel
from pytest_shiftedx.endpoint.messages import Prompt, Reply
from pytest_shiftedx.endpoint.probes.whole_prompts import PromptCheck
from pytest_shiftedx.errors import Invalid, OtherDeployment, Skipped
from pytest_shiftedx.grading.actions import Action, action_of, does_the_same
from pytest_shiftedx.grading.reply_faults import faults_of, is_broken
from pytest_shiftedx.lanes.case import Case
from pytest_shiftedx.records.base import grouped
from pytest_shiftedx.records.manifest import Manifest
from pytest_shiftedx.records.row import Row, standing
from pytest_shiftedx.records.traffic import REPLAYED
from pytest_shiftedx.run.attempt import endpoint_for, variants_of
from pytest_shiftedx.run.plan import Plan
from pytest_shiftedx.run.settings import Settings

FEWEST_CASES, MOST_CASES = 12, 100
# A reply that is new so many times in a row, or a family that flips so often, is not merely unsteady.
IN_A_ROW = 4


@dataclass(frozen=True)
class StoredAnswer:
    row: Row
    case: Case
    prompt: Prompt


def prompt_counts(rows: list[Row]) -> dict[str, int]:
    asked = (row for row in rows if row.passed is not None or row.metadata.get(REPLAYED))
    counts = ((row.case_hash, row.telemetry.prompt_tokens) for row in asked)
    return {case_hash: count for case_hash, count in counts if count}


def check_stored_answers(
    manifest: Manifest, rows: list[Row], plan: Plan, replica: ServedModel, settings: Settings, is_gate: bool
) -> None:
    """Raise OtherDeployment if the rows are not this server's."""
    deployment, findings = replace(replica, facts=manifest.server), dict(manifest.probes)
    prompts, variants = PromptCheck(prompt_counts(rows)), variants_of(manifest)

    def endpoint(row: Row) -> Endpoint:
        return endpoint_for(
            deployment,
            manifest,
            variants[row.variant],
            (row.case_id, row.trial),
            timeout=settings.timeout,
            findings=findings,
            is_broken=is_broken,
            check_count=partial(prompts.fault, row.case_hash),
        )

    cases = {(name, case.id): case for name, lane in plan.lanes.items() for case in lane.cases}
    graded = [row for row in standing(rows) if row.passed is not None or _does(row)]
    if stored := _askable(graded, cases):
        _require_same_answers(stored, endpoint, settings.allow_unisolated)
    elif is_gate and graded and not (manifest.server.weights or manifest.server.weights_path):
        asked = {row.key[:2] for row in graded}
        # A run of long cases that was cut off goes on, since its remaining cases test what answers now.
        if all((case.lane, case.case_id) in asked for case in manifest.plan if case.selected):
            raise OtherDeployment(
                ["the server does not name its weights, and no stored case can be asked alone"]
            )


def _does(row: Row) -> Action | None:
    """Return what the reply to a replayed turn does, unless it is prose, which varies with the cache."""
    action = row.metadata.get(REPLAYED)
    return action if action and "text" not in action else None


def _askable(rows: Iterable[Row], cases: Mapping[tuple[str, str], Case]) -> list[list[StoredAnswer]]:
    """Return the answers whose cases can be asked alone: each family's passes, and then all the misses."""
    found = [
        StoredAnswer(row, case, prompt)
        for row in rows
        if row.response and not row.faults
        if (case := cases.get(row.key[:2])) and case.hash == row.case_hash
        if isinstance(prompt := getattr(case, "prompt", None), Prompt)
    ]
    found.sort(key=lambda each: each.case.tokens // 1000)
    return list(
        grouped(
            found, lambda each: each.row.passed is not False and (each.row.lane, each.row.family)
        ).values()
    )


def _require_same_answers(
    families: list[list[StoredAnswer]], endpoint: Callable[[Row], Endpoint], allow_unisolated: bool
) -> None:
    """Greedy replies vary on some servers, so one that differs is not enough."""
    from pytest_shiftedx.sandbox import Sandbox

    def ask(stored: StoredAnswer) -> Reply:
        return endpoint(stored.row).chat(stored.prompt)

    def has_flipped(stored: StoredAnswer, reply: Reply) -> bool:
        if action := _does(stored.row):
            return not does_the_same(action, action_of(reply, stored.prompt))
        grade = stored.case.regrade(reply, stored.row, Sandbox(allow_unisolated))
        return bool(faults_of(reply, stored.prompt)) or (
            grade is not None and bool(grade) != stored.row.passed
        )

    def stays(stored: StoredAnswer, reply: Reply) -> bool:
        """A reply that was made in a batch, or on another prefix in the cache, may rightly differ."""
        timing = stored.row.telemetry
        may_differ = timing.contended or (stored.prompt.shares_prefix and timing.cached_tokens)
        return not may_differ and all(same_output(reply, ask(stored)) for _ in range(IN_A_ROW))

    def is_changed(stored: StoredAnswer, family: list[StoredAnswer], reply: Reply) -> bool:
        others = [each for each in family if each is not stored][: IN_A_ROW - 1]
        return stays(stored, reply) or (
            len(others) > 1 and all(has_flipped(each, ask(each)) for each in others)
        )

    turns = zip_longest(*([(each, family) for each in family] for family in families))
    chosen = list(islice(filter(None, chain(*turns)), min(max(len(families), FEWEST_CASES), MOST_CASES)))
    differing, flips = [], 0
    for stored, family in chosen:
        try:
            if stored.row.response and not same_output(stored.row.response, reply := ask(stored)):
                differing.append((stored, reply))
                is_flip = has_flipped(stored, reply)
                flips += is_flip
                if is_flip and (2 * flips > len(chosen) or is_changed(stored, family, reply)):
                    raise OtherDeployment([f"the stored case {stored.row.case_id} now gets another grade"])
        except Skipped:
            continue
        except Invalid as error:
            raise OtherDeployment([f"a stored case is now invalid: {error}"]) from None
    if 2 * len(differing) > len(chosen) and stays(*differing[0]):
        raise OtherDeployment([f"{len(differing)} of {len(chosen)} stored cases now get another reply"])
