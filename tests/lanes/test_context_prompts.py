"""Exact lengths, positions and the make-up of documents."""

import re
from collections import Counter

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pytest_shiftedx.endpoint.tokenizer import Tokenizer
from pytest_shiftedx.errors import InputError
from pytest_shiftedx.lanes.context import words
from pytest_shiftedx.lanes.context.case import ContextCase
from pytest_shiftedx.lanes.context.document import MAX_ATTEMPTS
from pytest_shiftedx.lanes.context.families import FAMILIES
from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.records.variants import Variant
from tests.support.solvers.context import solve
from tests.support.tokenizers import PLAIN, counter, saved_tokenizer

KINDS = ["bpe", "unigram", "wordpiece", "superword"]
THINKING = [
    Variant(),
    Variant(thinking=False),
    Variant(thinking=True, reasoning_effort="medium"),
    Variant(thinking=True, reasoning_effort="high"),
]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    paths = {kind: saved_tokenizer(tmp_path_factory.mktemp(kind), kind, thinking=True) for kind in KINDS}
    return {kind: (Tokenizer.load(path), counter(path)) for kind, path in paths.items()}


@pytest.fixture
def tokenizer(models):
    return models["bpe"][0]


def case_of(family="single-fact", length=2048, position=0.5, query="after", seed=1):
    return ContextCase(id=family, family=family, length=length, position=position, query=query, seed=seed)


def text_of(case, tokenizer):
    return case.build(tokenizer, Variant()).messages[-1]["content"]


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=40)
@example(case=case_of("multi-key", 512), variant=THINKING[3])
@example(case=case_of("multi-hop", 512), variant=THINKING[3])
@given(
    case=st.builds(
        case_of,
        st.sampled_from(list(FAMILIES)),
        st.integers(512, 5000),
        st.floats(0, 1),
        st.sampled_from(["before", "after"]),
        st.integers(0, 999),
    ),
    variant=st.sampled_from(THINKING),
)
def test_a_prompt_is_exact_and_can_be_solved(models, kind, case, variant):
    tokenizer, count = models[kind]
    prompt = case.build(tokenizer, variant)
    switches = {"enable_thinking": variant.thinking, "reasoning_effort": variant.reasoning_effort}
    body = {"messages": prompt.messages} | {
        name: value for name, value in switches.items() if value is not None
    }
    assert count(body) == prompt.exact_tokens == case.length
    assert solve(body) == str(case.puzzle.answer)
    # Tokenizers of one model disagree on runs of whitespace before a digit.
    assert not re.search(r"\s\s\d|\n\d", prompt.messages[-1]["content"])


@pytest.mark.parametrize(
    ("kind", "family"), [("bpe", "multi-hop"), ("unigram", "aggregation"), ("wordpiece", "multi-key")]
)
def test_the_longest_prompt_is_exact_and_is_tokenised_once(models, monkeypatch, kind, family):
    tokenizer, count = models[kind]
    case, read, lengths = case_of(family, 260_096, 0.99), [], tokenizer.lengths
    monkeypatch.setattr(tokenizer, "lengths", lambda texts: read.extend(texts) or lengths(texts))
    body = {"messages": case.build(tokenizer, Variant()).messages}
    assert count(body) == 260_096
    assert solve(body) == str(case.puzzle.answer)
    assert sum(map(len, read)) < 1.1 * len(body["messages"][-1]["content"])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("family", "position"), list(zip(FAMILIES, [0, 0.01, 0.25, 0.5, 0.9, 1], strict=True))
)
def test_the_recorded_position_is_where_the_evidence_lies(models, kind, family, position):
    tokenizer, case = models[kind][0], case_of(family, 8192, position)
    prompt = case.build(tokenizer, Variant())
    notes = prompt.messages[-1]["content"].removeprefix("Here are the notes.").partition("\n\nQuestion")[0]
    before, after = tokenizer.lengths(notes.split("\n" + case.puzzle.lines[-1]))
    assert prompt.achieved_position == pytest.approx(before / (before + after), abs=0.0005)
    assert prompt.achieved_position == pytest.approx(position, abs=0.01)


def test_a_target_that_is_too_small_says_what_it_needs(tokenizer):
    with pytest.raises(InputError, match=r"^10 tokens are too few.* need (\d+)") as raised:
        case_of(length=10).build(tokenizer, Variant())
    needed = int(re.search(r"need (\d+)", str(raised.value))[1])
    assert (
        tokenizer.count(case_of(length=needed + 8).build(tokenizer, Variant()).messages, Variant())
        == needed + 8
    )


def test_fitting_gives_up_on_a_template_that_cuts_messages(tmp_path):
    template = PLAIN.replace("message.content", "message.content[:400]")
    with pytest.raises(
        InputError, match=r"no prompt of exactly 4,096 tokens.* passes a long message on whole"
    ):
        case_of(length=4096).build(Tokenizer.load(saved_tokenizer(tmp_path, template=template)), Variant())


def test_fitting_is_bounded_where_no_text_has_the_length(tokenizer, monkeypatch):
    counted, count = [], tokenizer.count
    monkeypatch.setattr(tokenizer, "count", lambda *given: counted.append(1) or count(*given) | 1)
    with pytest.raises(InputError, match="no prompt of exactly 512 tokens"):
        case_of(length=512).build(tokenizer, Variant())
    assert len(counted) == MAX_ATTEMPTS + 1


@pytest.mark.parametrize("family", FAMILIES)
def test_every_tokenizer_gets_the_same_evidence_and_distractors(models, family):
    facts = [
        re.findall(r".*(?:code|bricks|ticket).*", text_of(case_of(family), each))
        for each, _ in models.values()
    ]
    assert all(found == facts[0] for found in facts)
    assert len(facts[0]) > 12


def test_the_bytes_of_prompts_are_frozen(tokenizer):
    prompts = [case_of(family).build(tokenizer, Variant()).messages for family in FAMILIES]
    assert fingerprint(prompts)[:16] == "89768ec184289005"


def test_the_query_goes_where_it_is_asked_for(tokenizer):
    assert text_of(case_of(query="before"), tokenizer).startswith("Question: What is the code")
    assert (
        text_of(case_of(query="after"), tokenizer).splitlines()[-1].startswith("Question: What is the code")
    )


def test_no_two_cases_share_more_than_the_first_word(tokenizer):
    cases = [case_of(family, 512, seed=seed) for family in FAMILIES for seed in range(4)]
    openings = [case.build(tokenizer, Variant()).messages[0]["content"] for case in cases]
    assert len({opening[: len("File ABCDEF")] for opening in openings}) == len(cases)


def test_filler_is_varied(tokenizer):
    lines = text_of(case_of(length=32_768), tokenizer).splitlines()
    assert len(set(lines)) > 0.99 * len(lines)


SHORTCUTS = {
    "first number": lambda numbers: numbers[0],
    "last number": lambda numbers: numbers[-1],
    "middle number": lambda numbers: numbers[len(numbers) // 2],
    "largest number": max,
    "commonest number": lambda numbers: Counter(numbers).most_common(1)[0][0],
    "sum of all": sum,
}


@pytest.mark.parametrize("family", FAMILIES)
def test_no_shortcut_finds_the_answer_without_the_question(tokenizer, family):
    cases = [
        case_of(family, 4096, position, seed=seed) for seed, position in enumerate([0, 0.1, 0.5, 0.9, 1] * 8)
    ]
    hits = Counter()
    for case in cases:
        numbers = [int(number) for number in re.findall(r"\d{3,}", text_of(case, tokenizer))]
        hits.update(name for name, guess in SHORTCUTS.items() if guess(numbers) == case.puzzle.answer)
    assert hits["first number"] == hits["last number"] == 0
    assert max(hits.values(), default=0) <= len(cases) / 4  # chance is a tenth or less
    assert len({case.puzzle.answer for case in cases}) >= len(cases) - 2


@pytest.mark.parametrize("family", ["multi-key", "latest-value", "multi-hop", "aggregation", "non-literal"])
def test_the_first_line_with_the_questions_name_is_not_enough(tokenizer, family):
    hits = 0
    for case in [case_of(family, 512, seed=seed) for seed in range(20)]:
        name = re.findall(r"[A-Z]\w+|\w+(?=\?)", case.puzzle.question)[-2:]
        notes = text_of(case, tokenizer).splitlines()[:-1]
        found = [line for line in notes if re.search(r"\d{3}", line) and all(word in line for word in name)]
        hits += bool(found) and str(case.puzzle.answer) in found[0]
    assert hits <= (14 if family == "multi-key" else 0)


def test_a_non_literal_question_shares_no_key_word_with_any_evidence():
    for trade, description in words.TRADES.items():
        asked = set(f"which number belongs to person who {description}".split()) - {"the"}
        stems = {word[:4] for word in (trade, "holds", "ticket")}
        assert not stems & {word[:4] for word in asked}, trade


def test_towns_are_distinct():
    assert len(set(words.TOWNS)) == len(words.TOWNS)
