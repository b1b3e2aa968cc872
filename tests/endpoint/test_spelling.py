import pytest

from pytest_shiftedx.endpoint.forcing.spelling import spell_bytes, spell_from


def test_parts_of_characters_add_their_text_with_the_last():
    assert list(spell_bytes(["a", " \\xe9", "\\x9b", "\\xa8", "\\x41", "\\xe9"])) == [
        "a",
        "",
        "",
        " 雨",
        "\\x41",
        "",
    ]


@pytest.mark.parametrize(
    ("names", "text", "spelt"),
    [
        (["\ufffd", "\ufffd\ufffd", " \ufffd", "\ufffd", " "], "雨 雪 ", ["", "", "", "雨 雪", " "]),
        (["a", "\ufffd", "\ufffd"], "a雨", ["a", "", "雨"]),
        (["One", " three"], "One two three", ["One"]),
    ],
)
def test_lost_parts_are_found_in_the_reply_up_to_a_gap(names, text, spelt):
    assert list(spell_from(names, text)) == spelt
