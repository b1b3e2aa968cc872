import pytest

from pytest_shiftedx.endpoint.messages import Reply
from pytest_shiftedx.lanes.context.families import Puzzle
from pytest_shiftedx.lanes.context.grading import grade_reply

CODE = Puzzle([], "", 482913)
TOTAL = Puzzle([], "", 1687, working=(312, 455, 620, 300))
LATEST = Puzzle([], "", 482913, superseded=(111222, 333444))
CODE_REPLIES = {
    "pass": [
        "482913",
        "The code for the Ashford mill is 482913.",
        "It is **482913**!",
        "_482913_",
        "`482913`",
        "(482913)",
        "#482913",
        "“482913”",
        "482,913",
        "482\u202f913",
        "482913.0",
        "\uff14\uff18\uff12\uff19\uff11\uff13",
        "The code\u2014482913\u2014is on line 12.",
        "$\\boxed{482{,}913}$",
        '{"answer": 482913}',
        "1. Ashford points to Barton.\n2. Barton has 482913.\nSo the code is 482913.",
        "It was 111222, and then 482913.\n\n**Final answer:** 482913",
        "482913 (not 111222)",
        "I see 111222 and 482913.\n\\[\n\\boxed{482913}\n\\]",
        "The front door has 111222. So the code for the back door is 482913.",
        "The front door has 111222, and the back door 482913.\n\n**482913**",
    ],
    "wrong": [
        "482931",
        "48291",
        "4829131",
        "1482913",
        "-482913",
        "\u2212482913",
        "0.482913",
        "482913.5",
        "14",
        "I saw 482913 at first.\nAnswer: 111222",
        "It is 111222, not 482913.",
    ],
    "unparsed": [
        "",
        "I cannot find it.",
        "482913 or 111222",
        "482913 or 19",
        "482913, 111222",
        "111222\n482913",
        "482913/111222",
        "482913-482920",
        "It is 482913. It may also be 111222.",
        "Answer: 482913\nOr perhaps 111222.",
        "Answer: 111222\nAnswer: 482913",
        "Answer: 482913 111222",
        "The code is not 482913.",
        "It isn\u2019t **482913**.",
        "<482913",
        "X482913",
        "482913 + 111222",
        "The front door has 111222. The back door has 482913.",
        "It is 111222.\n\n482913",
        "482913\n\n111222\n\n482913",
        "So the code is 482913. The other is 111222.",
    ],
}
TOTAL_REPLIES = {
    "pass": [
        "1687",
        "The 4 trucks brought 1,687 bricks.",
        "312 + 455 + 620 + 300 = 1687",
        "312+455+620+300=1,687",
        "- 312\n- 455\n- 620\n- 300\nIn total: 1687",
        "312 + 455 = 767\n767 + 620 = 1,387\n1387 + 300 = **1687**",
        "Running totals: 767, 1,387, 1,687. In total the trucks brought **1,687** bricks.",
    ],
    "wrong": ["1387", "312", "312 + 455 + 620 = 1387", "1687 + 300 = 1987", "16870"],
    "unparsed": [
        "1387 or 1687",
        "1687 or 312",
        "312 or 1687",
        "1687 or more",
        "at least 1687",
        "1687+",
        "312, 455, 620, 300",
        "312 + 455 + 620 = 1387. Perhaps 1687.",
    ],
}


@pytest.mark.parametrize(
    "reply",
    [
        "It was changed to 333444, then {other}, and then {claimed}. The latest code is **{claimed}**.",
        "1. 333444\n2. {other}\n3. {claimed}\n\nThe most recent code for the mill is:\n\n`{claimed}`",
        "The latest code is {claimed} (previously 333444 and {other}).",
        "**{claimed}**\n\nIt was 333444, then {other}, then {claimed}.",
        "Answer: {claimed}\n\nEarlier codes:\n- 333444\n- {other}",
        "From oldest to newest: 333444, {other}, {claimed}.\nLatest code: {claimed}",
        "That note is newer than {other}, so the code is {claimed}.",
        "It was last changed from {other} to {claimed}.",
        "It was changed to 333444, then {other}, and finally **{claimed}**.",
        "The latest code is {other}. Wait, it is {claimed}.",
    ],
)
def test_superseded_values_may_stand_beside_a_firm_claim(reply):
    assert grade_reply(Reply(content=reply.format(claimed=482913, other=111222)), LATEST)
    assert not grade_reply(Reply(content=reply.format(claimed=111222, other=482913)), LATEST)


@pytest.mark.parametrize(
    "reply",
    [
        "The codes were {} and {}.",
        "The latest code is {}, {}.",
        "The latest code is {} or {}.",
        "The latest code is {}. It could be {}.",
        "The latest code is {}. The current code is {}.",
        "It is {}. Perhaps the latest code is {}.",
        "Answer: {}\nAnswer: {}",
        "{} ({})",
        "{}\n\n{}",
    ],
)
def test_a_superseded_value_is_no_second_guess(reply):
    for codes in [(482913, 111222), (111222, 482913)]:
        assert grade_reply(Reply(content=reply.format(*codes)), LATEST).outcome == "unparsed"


@pytest.mark.parametrize(
    ("puzzle", "content", "outcome"),
    [
        pytest.param(puzzle, content, outcome, id=content)
        for puzzle, replies in [(CODE, CODE_REPLIES), (TOTAL, TOTAL_REPLIES)]
        for outcome, contents in replies.items()
        for content in contents
    ],
)
def test_a_reply_is_graded_by_the_one_number_that_it_commits_to(puzzle, content, outcome):
    assert grade_reply(Reply(content=content), puzzle).outcome == outcome


@pytest.mark.parametrize("content", ["", "It could be 482913, but", "The codes are:\n482913", "4829"])
def test_a_reply_that_was_cut_off_never_passes(content):
    assert grade_reply(Reply(content=content, truncated=True), CODE).outcome == "truncated"


def test_reasoning_is_not_graded():
    grade = grade_reply(Reply(content="It is 111222.", reasoning="482913"), CODE)
    assert (grade.outcome, grade.expected, grade.got) == ("wrong", "482913", "111222")


@pytest.mark.parametrize("unit", ["7", "1,000,", "300 + ", "answer:\n", " ", "111 222, so is ", "\n"])
def test_a_runaway_reply_is_graded(unit):
    assert not grade_reply(Reply(content=unit * 5000), TOTAL)
