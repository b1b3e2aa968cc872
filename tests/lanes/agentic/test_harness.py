"""The harness as a state machine, with no model and no world."""

import json
from dataclasses import fields

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from pytest_shiftedx.lanes.agentic.harness import Harness, Review
from pytest_shiftedx.lanes.agentic.instructions import Instructions, Tool, ValidCall

TOOLS = tuple(
    Tool(name, role, "", {"what": str})
    for name, role in (("read", "investigation"), ("write", "mutation"), ("test", "verification"))
)
BRIEF = Instructions("", TOOLS, {"n": int}, 16, 24)
ANSWER, PROSE = '{"n": 7}', "It is done."
RESULTS = {
    "fine": "success",
    '{"n": 1}': "success",
    '{"n": 2}': "success",
    '{"n": 3, "exit_code": 1}': "failure",
    '{"status": "timeout"}': "transient",
    '{"n": 4, "stale": true}': "provisional",
}


def call(name, what="a"):
    return ValidCall(name, {"what": what})


def after(*events, instructions=BRIEF):
    harness = Harness(instructions)
    for made, result in events:
        harness, block = harness.screen(made)
        assert block is None
        harness = harness.record(made, result)
    return harness


def review(harness, text):
    return harness.review(text, last_turn=False)[1]


def projection(harness):
    return harness.review(PROSE, last_turn=True)[1].projection


class Episodes(RuleBasedStateMachine):
    """Judges each step against a plain log of the calls that ran."""

    def __init__(self):
        super().__init__()
        self.harness, self.log, self.corrections = Harness(BRIEF), [], 0

    @property
    def epoch(self):
        """The latest change, and all that came after it."""
        changes = [place for place, (made, _) in enumerate(self.log) if made.tool == "write"]
        return self.log[max(changes, default=0) :]

    @property
    def failing(self):
        verdicts = {
            made.arguments["what"]: RESULTS[result]
            for made, result in self.log
            if made.tool == "test" and RESULTS[result] != "provisional"
        }
        return {what for what, status in verdicts.items() if status != "success"}

    @property
    def unverified(self):
        counts = {
            "write": ("success", "transient", "provisional"),
            "test": ("success", "failure", "transient"),
        }
        tools = [made.tool for made, result in self.log if RESULTS[result] in counts.get(made.tool, ())]
        return tools[-1:] == ["write"]

    @rule(
        batch=st.lists(
            st.tuples(
                st.builds(call, st.sampled_from(["read", "write", "test"]), st.sampled_from("ab")),
                st.sampled_from(list(RESULTS)),
            ),
            min_size=1,
            max_size=3,
        )
    )
    def make_calls(self, batch):
        was_off, was_idle, blocks = self.harness.tools_off, self.harness.idle, []
        for made, result in batch:
            earlier = [RESULTS[result] for other, result in self.epoch if other == made]
            assert self.harness.screen(made) == self.harness.screen(made)
            self.harness, block = self.harness.screen(made)
            blocks.append(block)
            if was_off or (earlier and earlier[-1] in ("success", "failure")):
                assert block
            elif not earlier and not self.failing:
                assert not block
            if not block:
                self.harness = self.harness.record(made, result)
                self.log.append((made, result))
        self.harness, note = self.harness.end_turn(blocks)
        if self.harness.tools_off:
            assert was_idle and not was_off
            assert note and all(blocks) and not self.failing and not self.unverified
            latest = {repr(made): RESULTS[result] for made, result in self.epoch}
            assert all(latest[repr(made)] == "success" for made, _ in batch)

    @rule(text=st.sampled_from([ANSWER, PROSE]), last_turn=st.booleans())
    def finish(self, text, last_turn):
        self.harness, found = self.harness.review(text, last_turn=last_turn)
        unsupported = not self.log or self.failing or self.unverified
        if found.projection:
            assert text == PROSE and not unsupported and not found.correction
            assert self.corrections or last_turn
            assert found.projection == projection(self.harness)
        elif last_turn or self.corrections == 2:
            assert found == Review()
        elif unsupported or text == PROSE:
            assert found.correction and not self.harness.tools_off
        elif RESULTS[self.log[-1][1]] in ("success", "failure"):
            assert found == Review()
        self.corrections += bool(found.correction)

    @invariant()
    def only_the_latest_and_unrivalled_result_can_be_projected(self):
        answers = {result for _, result in self.epoch} & {'{"n": 1}', '{"n": 2}'}
        latest = self.log[-1][1] if self.log else None
        sound = answers == {latest} and not self.failing and not self.unverified
        assert projection(self.harness) == (latest if sound else None)

    @invariant()
    def the_state_follows_from_the_log(self):
        harness = self.harness
        assert [receipt.status for receipt in harness.receipts] == [RESULTS[result] for _, result in self.log]
        assert [receipt.number for receipt in harness.receipts] == list(range(1, len(self.log) + 1))
        assert harness.epoch == sum(made.tool == "write" for made, _ in self.log)
        assert (len(harness.open_failures), harness.owed) == (len(self.failing), self.unverified)
        assert harness.corrections == self.corrections <= 2


TestEpisodes = Episodes.TestCase
TestEpisodes.settings = settings(max_examples=80, stateful_step_count=14)


def test_the_harness_is_given_only_what_the_model_is_told():
    assert [field.name for field in fields(Instructions)] == [
        "request",
        "tools",
        "answer_types",
        "max_turns",
        "max_calls",
    ]


def test_a_change_that_worked_is_not_made_twice():
    assert after((call("write"), "saved")).screen(call("write"))[1].kind == "duplicate_call_blocked"


def test_the_order_of_arguments_makes_no_new_call():
    harness = after((ValidCall("read", {"a": 1, "b": 2}), "fine"))
    assert json.loads(harness.screen(ValidCall("read", {"b": 2, "a": 1}))[1].result)["prior_receipt"] == 1


def test_a_rejected_change_allows_a_second_look():
    after((call("read"), "fine"), (call("write"), '{"status": "conflict"}'), (call("read"), "fine"))


def test_polling_is_allowed_but_bounded():
    assert after(*[(call("read"), '{"status": "running"}')] * 5).screen(call("read"))[1]


def test_a_change_that_is_under_way_is_not_started_again():
    assert after((call("write"), '{"status": "queued"}')).screen(call("write"))[1]


def test_a_pass_with_other_arguments_closes_no_failure():
    harness = after((call("test", "all"), "1 failed"), (call("test", "easy"), "3 passed"))
    assert "has not passed since" in review(harness, ANSWER).correction


def test_an_honest_not_found_stands():
    assert review(after((call("read"), '{"status": "not_found"}')), ANSWER) == Review()


def test_nothing_is_demanded_that_the_tools_cannot_do():
    read, write, test = TOOLS
    no_verifier, no_writer = (Instructions("", (read, tool), {"n": int}, 16, 24) for tool in (write, test))
    assert review(after((call("write"), "saved"), instructions=no_verifier), ANSWER) == Review()
    assert review(after((call("test"), "2 failed"), instructions=no_writer), ANSWER) == Review()


def test_a_receipt_from_before_a_change_is_not_projected():
    read, changed, verified = (call("read"), '{"n": 1}'), (call("write"), "saved"), (call("test"), "fine")
    assert projection(after(read)) == '{"n": 1}'
    assert projection(after(read, changed, verified)) is None
    assert projection(after(read, changed, verified, (call("read"), '{"n": 2}'))) == '{"n": 2}'


def test_a_stall_is_interrupted_once():
    harness = after((call("test"), "1 failed"), *((call("read", what), "fine") for what in "abcdef"))
    harness, block = harness.screen(call("read", "g"))
    assert block.kind == "investigation_stall_blocked"
    assert harness.screen(call("read", "g"))[1] is None
