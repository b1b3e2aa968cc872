"""Delta debugging finds what either deployment needs, and keeps a request well formed."""

from hypothesis import given
from hypothesis import strategies as st

from pytest_shiftedx.endpoint.messages import Prompt
from pytest_shiftedx.study.shrinking import Scenario, Texts, Turns, shrink


class Needs:
    def __init__(self, *texts):
        self.texts, self.tries = texts, 0

    def holds(self, scenario):
        self.tries += 1
        return all(text in str(scenario.prompt.messages) for text in self.texts)

    holds_again = holds

    def allowance(self):
        return lambda: True


def said(*texts):
    return Scenario(Prompt([{"role": "user", "content": text} for text in texts]))


@given(st.sets(st.integers(0, 63), max_size=3), st.sets(st.integers(0, 63), max_size=3))
def test_it_keeps_just_what_one_test_or_the_other_needs(first, second):
    tests = [Needs(*(f"<{each}>" for each in needed)) for needed in (first, second)]
    found = shrink(Turns(said(*(f"<{each}>" for each in range(64)), "last")), tests)
    assert found == said(*(f"<{each}>" for each in sorted(first | second)), "last")
    assert sum(test.tries for test in tests) <= 12 * len(first | second) + 6


def test_a_call_stays_with_its_result():
    def call(name):
        return {"id": name, "type": "function", "function": {"name": name, "arguments": "{}"}}

    def turn(*names):
        results = [{"role": "tool", "tool_call_id": name, "content": f"from {name}"} for name in names]
        return [{"role": "assistant", "tool_calls": list(map(call, names))}, *results]

    scenario = Scenario(Prompt([*turn("a", "b", "c"), *turn("d"), *turn("e")]))
    assert shrink(Turns(scenario), [Needs("from b"), Needs()]).prompt.messages == turn("b") + turn("e")


@given(st.lists(st.text(max_size=60), min_size=1, max_size=3), st.booleans())
def test_a_text_that_keeps_all_its_parts_is_unchanged(texts, by_word):
    parts = Texts(said(*texts), by_word)
    assert parts.keeping(set(parts.units)) == said(*texts)


def test_a_short_question_keeps_its_words_and_a_fault_that_does_not_repeat_shrinks_nothing():
    scenario = said("one two three", "Is two a word?")
    assert shrink(Texts(scenario, by_word=True), [Needs("three"), Needs()]) == said("three", "Is two a word?")
    once = Needs()
    once.holds_again = lambda _: False
    assert shrink(Turns(scenario), [once, Needs()]) is None
