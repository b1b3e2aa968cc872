import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_shiftedx.publish.card import block as markers
from pytest_shiftedx.publish.card.block import marker_problem, with_block

START, END = markers.START.encode(), markers.END.encode()
PROSE = st.lists(
    st.sampled_from([b"a", b"\n", b"\r\n", b"\r", b"\xef\xbb\xbf", b"\xe9", b" ", b"<!--", b"\\1"])
)


@given(PROSE.map(b"".join), PROSE.map(b"".join), PROSE.map(b"".join))
def test_every_byte_outside_the_markers_is_kept_and_twice_is_once(before, old, after):
    card = with_block(before + START + old + END + after, "new\nscores")
    assert card.startswith(before + START)
    assert card.endswith(END + after)
    assert card[len(before + START) : -len(END + after)].split() == [b"new", b"scores"]
    assert with_block(card, "new\nscores") == card


@given(PROSE.map(b"".join))
def test_a_card_without_markers_gets_them_at_its_end_once(prose):
    card = with_block(prose, "scores")
    assert card.startswith(prose)
    assert marker_problem(card) is None
    assert with_block(card, "scores") == card


def test_the_block_takes_the_line_ends_of_its_card():
    assert b"\n" not in with_block(b"# Model\r\n", "a\nb").replace(b"\r\n", b"")


def test_markers_may_be_spaced_otherwise():
    card = b"<!--shiftedx-bench:start-->old<!--  Shiftedx-Bench: end -->"
    assert marker_problem(card) is None
    assert with_block(card, "new") == card.replace(b"old", b"\nnew\n\n")


@pytest.mark.parametrize(
    ("card", "cause"),
    [
        (b"\n" + START, "start on line 2"),
        (END, "end on line 1"),
        (END + START, "end on line 1, start on line 1"),
        (START + END + b"\n" + START + END, "start on line 2"),
        (b"\n<!-- shiftedx-bench:begin -->\n<!-- shiftedx-bench:stop -->", "broken marker on line 2"),
        ("# Model".encode("utf-16"), "UTF-8"),
    ],
)
def test_broken_markers_are_refused(card, cause):
    assert cause in marker_problem(card)
