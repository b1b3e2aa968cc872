import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_shiftedx.endpoint.messages import Reply
from pytest_shiftedx.grading.answer_kinds import NUMBER
from pytest_shiftedx.grading.answers import FORM, grade_answer
from pytest_shiftedx.grading.json_text import json_values, relaxed
from pytest_shiftedx.lanes.quality.exercise import submission
from pytest_shiftedx.lanes.quality.reasoning import DATE, ORDER
from pytest_shiftedx.lanes.quality.transformation import LETTERS, NUMBERS
from tests.lanes.test_custom import case

KEYS = [(NUMBER, "18"), (NUMBERS, "1, 2"), (ORDER, "Rosa, Hugo"), (DATE, "2031-03-05"), (LETTERS, "QXZW")]


def grade(text, expected="18", kind=NUMBER, truncated=False):
    return grade_answer(Reply(content=text, truncated=truncated), expected, kind)


@pytest.mark.parametrize(
    "text",
    [
        '{"answer": 18, "confidence": 0.7}',
        '{"Answer": "18", "Confidence": "0.7"}',
        '{"confidence": 0.7, "answer": 18.0}',
        '{"answer": "18 coins", "confidence": 7e-1}',
        'It is not 17 or 19.\n```json\n{"answer": 18, "confidence": 0.7}\n```\nIn 2 steps.',
        '{"answer": 18, "confidence": 0.2} Yes: {"answer": "18.0", "confidence": 0.7}',
    ],
)
def test_the_declared_form_is_graded_first(text):
    found = grade(text)
    assert (found.outcome, found.confidence, found.metadata) == ("pass", 0.7, {"form_followed": True})


@pytest.mark.parametrize(
    "text",
    ["18", "18!", "(18)", "18.0", "It is **18**. Yes, 18.", r"\boxed{18}", "<answer>18</answer>", "so => 18"],
)
def test_prose_with_one_candidate_passes_and_is_marked(text):
    found = grade(text)
    assert (found.outcome, found.confidence, found.metadata) == ("pass", None, {"form_followed": False})


@pytest.mark.parametrize(
    "text", ["318", "-18", "\u221218", "0.18", "18.5", "1,018", "180", "18.000000000000000001"]
)
def test_a_near_miss_is_wrong(text):
    assert grade(text).outcome == grade(f'{{"answer": "{text}"}}').outcome == "wrong"


@pytest.mark.parametrize(
    "text",
    [
        *(
            "",
            "eighteen",
            "<18",
            ">= 18",
            "at least 18",
            "about 18",
            "not 18",
            "It isn\u2019t 18",
            "18+",
            "18%",
        ),
        *("18 or 19", "18 or nineteen", "17-18", "18/19", ".18", "A18", "18e3", "minus 18"),
    ],
)
def test_a_bound_or_a_hedge_is_no_answer(text):
    assert grade(text).outcome == "unparsed"
    assert not grade(f'{{"answer": "{text}"}}')


@pytest.mark.parametrize(
    "text",
    [
        '{"answer": 19} {"answer": 18}',
        '{"answer": 19, "answer": 18}',
        '{"answer": [18, 19]}',
        '{"answer": "unknown"} {"answer": 18}',
        '{"answer": null, "confidence": 0.5}',
        FORM,
    ],
)
def test_a_form_without_one_answer_is_unparsed(text):
    assert grade(text).outcome == "unparsed"


@pytest.mark.parametrize(
    ("ending", "confidence"),
    [
        (r'$$\boxed{\{"answer": 18, "confidence": 0.9\}}$$', 0.9),
        (r'\[ \{\text{"answer"}: 18, \text{"confidence"}: 0.9\} \]', 0.9),
        ("{'answer': 18, 'confidence': 0.9}", 0.9),
        ("{answer: 18, confidence: .9,}", 0.9),
        ("{\u201canswer\u201d: 18, \u201cconfidence\u201d: 90%}", None),
        ('```json\n{\n  "answer": 18, // checked\n  "confidence": 0.9\n}\n```', 0.9),
        ("**Final answer:** 18\n**Confidence:** 0.9", 0.9),
        (r"So $12 + 6 = \boxed{18}$.", None),
        ("So the answer is **18**.", None),
        ("Answer: 12 + 6 = 18", None),
    ],
)
def test_working_before_a_marked_answer_is_no_candidate(ending, confidence):
    working = "First, 3*4 = 12, which is less than 20.\n\n"
    found = grade(working + ending)
    assert (found.outcome, found.confidence, found.metadata) == ("pass", confidence, {"form_followed": False})
    assert grade(working + ending.replace("18", "12")).outcome == "wrong"


@pytest.mark.parametrize(
    "hedge",
    [
        r"{0} or \boxed{{{1}}}",
        r"\boxed{{{0}}}, \boxed{{{1}}}",
        "Answer: {0}\nAnswer: {1}",
        "Answer: {0}\nIt may be {1}.",
        "{0}\nor\nAnswer: {1}",
        "It is {0}. Perhaps the answer is {1}.",
        "It is {0}.\nAlternative answer: {1}",
        "{{'answer': {0}}} {{'answer': {1}}}",
        "9 + 9 = {0}, 9 + 10 = {1}",
    ],
)
def test_a_mark_does_not_excuse_a_hedge(hedge):
    assert grade(hedge.format(18, 19)).outcome == grade(hedge.format(19, 18)).outcome == "unparsed"


@pytest.mark.parametrize(
    "reply",
    [
        r'{{"reasoning": "\(1+1\) \times {1}", "answer": "{0}"}}',
        '{{"reasoning": "she said "{1}", so the answer is {1}", "answer": {0}}}',
        '{{"answer": {0} coins, "confidence": 0.9}}',
        r"The final answer is: $\boxed{{{0}}}$",
        "### Final Answer\n\n{0}",
        "She has {1} at first.\n#### {0}",
        "It was {1}.\n<answer>{0}</answer>",
        "答案\uff1a{0}",
        "{0}\n\nShe starts with {1}, and gets the rest later.",
        "She sells {1} eggs. She makes ${0} every day.",
        "First, 3 * 3 = {1}, and then {1} * 2 = {0}.",
        "1. **Sell {1} eggs:** that is most. 2. **Add up:** half of {1} is lost, which leaves 20 - 2 = {0}.",
        "So the smallest possible value when n = {1} is {0}.",
        "She has {1} eggs, so she makes {0} dollars in 7 days.",
        "Answer: {0}\nIf she sold one more, she would have {1}.",
        "Answer: {0}\nWait, let me check: {0} - 1 = {1}. Yes, that matches.",
        "Answer: {1}\nWait, I made a mistake. It is {0}.",
        '{{"answer": {1}}}\nWait, I made a mistake.\n{{"answer": {0}}}',
        '{{"answer": {1}}}\nActually, it should be {0}.',
        "The answer is {1}. Counting again from the start gives one more. The answer is {0}.",
        "Answer: {1}\nFinal answer: {0}",
    ],
)
def test_the_last_answer_that_a_reply_commits_to_stands_right_or_wrong(reply):
    asked = ["How much does she make in 7 days?"]
    outcomes = [
        grade_answer(Reply(content=reply.format(*pair)), "18", NUMBER, asked).outcome
        for pair in [(18, 17), (17, 18)]
    ]
    assert outcomes == ["pass", "wrong"]


def test_a_withdrawn_answer_is_none():
    assert grade('{"answer": 18}\nWait, I made a mistake. I cannot work it out.').outcome == "unparsed"
    assert grade('{"answer": 18}\nIf I made a mistake, please say so.')


@pytest.mark.parametrize(
    "prompt",
    ["Is it 18?", "An example follows.\nAnswer: 18\nNow count the eggs.", 'Reply like {"answer": 18} here.'],
)
def test_an_echo_of_the_prompt_is_no_answer(prompt):
    assert not grade_answer(Reply(content=f"You wrote: {prompt}"), "18", NUMBER, [prompt])
    assert grade_answer(Reply(content=f"{prompt}\n\n18"), "18", NUMBER, [prompt])


def test_only_the_result_of_a_sum_is_a_candidate():
    assert grade("2 * (4 + 5) = 18")
    assert grade("18 + 1 = 19").outcome == "wrong"
    assert not grade("9 + 9 != 18")


def test_prose_does_not_rescue_a_wrong_form():
    found = grade('It is 18. {"answer": "many", "confidence": 1}')
    assert (found.outcome, found.expected, found.got, found.confidence) == ("wrong", "18", "many", 1)


@pytest.mark.parametrize(
    "value", ["1.01", "-0.1", "90", "true", "null", "NaN", "1e999", '"high"', '"90%"', "[1]"]
)
def test_an_unusable_confidence_is_none(value):
    found = grade(f'{{"answer": 18, "confidence": {value}}}')
    assert (found.outcome, found.confidence) == ("pass", None)


@pytest.mark.parametrize(
    ("text", "confidence"),
    [
        ("Answer: 18\n**Confidence:** 0.9.", 0.9),
        ("{'answer': 18, 'confidence': 0}", 0),
        ("18, with a confidence of 1%", None),
        ("18 (confidence: 1/10)", None),
        ("18. Confidence: 0,9", None),
    ],
)
def test_a_labelled_confidence_is_not_a_candidate(text, confidence):
    found = grade(text)
    assert (found.outcome, found.confidence) == ("pass", confidence)


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("", "truncated"),
        ("It could be 18, but", "truncated"),
        ('{"answer": 18', "truncated"),
        ("Answer: 18", "truncated"),
        ("Answer: Let me see. It comes to 18. Then", "truncated"),
        ('{"answer": 18}\nWait, I should', "truncated"),
        ('{"answer": 18}\nCounting again gives one more: {"answer": 19} and', "truncated"),
        ("Answer: 18\nShe sells 9 eggs at", "pass"),
        ('Perhaps {"answer": 18, "confidence": 0.5}', "truncated"),
        ('Let me see. A first try:\n```json\n{"answer": 18}\n```\nBut wait', "truncated"),
        ('{"answer": 18, "confidence": 0.5}\nThis is because', "pass"),
        ('Here\'s the solution:\n\n```json\n{"answer": 18}\n```\n\nThis JSON object', "pass"),
    ],
)
def test_a_cut_reply_counts_only_if_it_opened_with_its_answer(text, outcome):
    assert grade(text, truncated=True).outcome == outcome


@pytest.mark.parametrize(
    ("kind", "expected", "right", "wrong"),
    [
        (NUMBER, "-1200", ["\u22121,200", r"\boxed{-1{,}200}", '{"answer": -1200.0}'], ["1200"]),
        (NUMBERS, "5, -3, 100", ['{"answer": [5, -3, 100]}', "5,-3,100", "5, -3 and 100."], ["5, 3, 100"]),
        (NUMBER, "2289", ["2\u202f289", '{"answer": "2 289"}'], ["2 288"]),
        (
            ORDER,
            "Rosa, Hugo",
            ["Rosa \u2192 Hugo", "Rosa -> Hugo", "**Rosa** > **Hugo**"],
            ["Hugo \u2192 Rosa"],
        ),
        (ORDER, "Rosa, Hugo", ['{"answer": ["rosa", "HUGO"]}', "1. Rosa\n2. Hugo"], ["Hugo, Rosa"]),
        (DATE, "2031-03-05", ["March 5th, 2031", "5 March 2031", "2031\u201103\u201105"], ["2031-05-03"]),
        (LETTERS, "QXZW", ['{"answer": "qxzw"}', "The word is QXZW.", "Q-X-Z-W"], ["QXZWA", "WZXQ"]),
    ],
)
def test_each_kind_compares_values(kind, expected, right, wrong):
    outcomes = [grade(text, expected, kind).outcome for text in right + wrong]
    assert outcomes == ["pass"] * len(right) + ["wrong"] * len(wrong)


OWN = [case("18", match=match) for match in ("exact", "number", "contains", "json")]
OWN += [case("^18$", match="regex"), case("C", match="choice", choices=["x", "y", "18"])]


def read_in_every_way(text, truncated=False):
    reply = Reply(content=text, truncated=truncated)
    list(json_values(relaxed(text)))
    submission(reply)
    return [
        *(each.grade(reply) for each in OWN),
        *(grade_answer(reply, expected, kind) for kind, expected in KEYS),
    ]


PIECES = [
    '{"answer":',
    '"confidence":',
    "confidence ",
    "```",
    "def solve(",
    "Rosa",
    "March 5 ",
    "2031",
    "\\ud800",
]
PIECES += [
    *'{}[]",:.-e/%\\ \n',
    "1",
    "18",
    "1e999",
    "null",
    "AB",
    "\u0130",
    "\u017f",
    "\u0663",
    "Apr\u0131l 1 2031",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=25).map("".join), st.booleans())
def test_no_reply_breaks_a_reader(text, truncated):
    for found in read_in_every_way(text, truncated):
        assert found.confidence is None or 0 <= found.confidence <= 1
        assert len((found.got or "").encode()) < 2500


RUNS = [
    "{",
    '{"',
    '{"answer":',
    '{"a":[',
    "[",
    "9",
    "9,",
    "9+",
    "1.",
    " ",
    "\n",
    '"\\',
    "A ",
    "```",
    "confidence ",
    "Rosa ",
]


@pytest.mark.parametrize("piece", RUNS)
def test_long_runs_are_read_without_raising(piece):
    run = piece * (4000 // len(piece))
    for text in (run + "x", f'{{"answer": {run}, "confidence": {run}}}', f"Confidence: {run}x"):
        assert not any(read_in_every_way(text))


def test_deep_nesting_is_no_answer():
    assert not any(read_in_every_way('{"answer":' + "[" * 5000 + "18, 19" + "]" * 5000 + "}"))
