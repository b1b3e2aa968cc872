"""Has a study's baseline answer all that later candidates are likely to need, for a pack."""

from pytest_shiftedx.analysis.paired.draws import Key, Order, key_of
from pytest_shiftedx.analysis.paired.floors import LEAST_FAMILY_SCORE
from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.conversation import AT_ONCE, LONG_REPLY
from pytest_shiftedx.records.study import Deployment
from pytest_shiftedx.study.driver import Driver
from pytest_shiftedx.study.evidence import CandidateEvidence, State, ending_as, standing_rows, unanswered
from pytest_shiftedx.study.next_step import AddConversation, Ask, Draw, Step, Verify

DRAWS, CONVERSATIONS = 600, 36
# Enough passes of a family for a candidate that loses a few to show its floor.
FAMILY_PASSES = 20
CASES_OF_A_WAY, LONG_REPLIES = 12, 6


class PackDriver(Driver):
    def _next(self, state: State) -> Step | None:
        study, baseline = self.study, self.study.baseline
        if baseline.fault or not baseline.can_answer:
            return None
        if baseline.unchecked:
            return Verify(baseline)
        rows = standing_rows(state.runs.get(baseline.label))
        found = CandidateEvidence(
            study,
            baseline,
            rows,
            State(orders={baseline.label: Order.of(self._planned, self._traits)}),
            self.hooks,
        )
        if len(found.order.draws) < DRAWS and study.undrawn:
            return Draw(DRAWS)
        generated = [key for key in found.order.cases(DRAWS) if key[0] in self.pool.lanes]
        erred = [
            key for key in ending_as("error", found.baseline) if (baseline.label, key) not in state.tried
        ]
        if cases := unanswered(generated, found.baseline) or [
            key for key in erred if key[0] in self.pool.lanes
        ]:
            return Ask(baseline, cases)
        return self._for_floors(found) or self._for_conversations(found)

    def _for_floors(self, found: CandidateEvidence) -> Step | None:
        cases: list[Key] = []
        for (lane, _), draws in found.order.families.items():
            keys = [key for draw in draws for key in draw if lane in self.pool.lanes]
            left = unanswered(keys, found.baseline)
            passes = sum(found.baseline.rows[key][0].passed is True for key in keys if key not in left)
            # A weaker family needs no floor, but a few cases do not show it to be weak.
            if keys and passes < FAMILY_PASSES and len(keys) - len(left) < FAMILY_PASSES / LEAST_FAMILY_SCORE:
                if not left and self.study.undrawn:
                    return Draw(len(found.order.draws) + FAMILY_PASSES * len(found.order.families))
                cases += left[: max(FAMILY_PASSES - passes, 4)]
        return Ask(self.study.baseline, cases) if cases else None

    def _for_conversations(self, found: CandidateEvidence) -> Step | None:
        scopes, baseline = found.conversations, self.study.baseline
        wanted = {key for depth in scopes.depths for keys in depth.keys for key in keys}
        for family, way in scopes.ways.items():
            wanted.update(
                key
                for keys in way.keys[: LONG_REPLIES if family == LONG_REPLY else CASES_OF_A_WAY]
                for key in keys
            )
        cases = [case for case in found.order.conversations if key_of(case) in wanted]
        if alone := unanswered([key_of(case) for case in cases if case.family != AT_ONCE], found.baseline):
            return Ask(baseline, alone, last=CONVERSATIONS)
        if scopes.depths and len(scopes.depths[-1].keys) < CONVERSATIONS:
            return AddConversation()
        together = unanswered(list(map(key_of, cases)), found.baseline)
        return Ask(baseline, together, at_once=True) if together else None

    def _start_anew(self, deployment: Deployment, why: str) -> None:
        raise InputError(
            f"{deployment.label} is no longer served as it was, since {why}; run `compare` again first"
        )
