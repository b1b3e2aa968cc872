import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_shiftedx.grading.json_text import fold, json_values, same_json

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


def json_objects(text):
    return [value for _, _, value in json_values(text)]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ('```json\n{"a": 1}\n```', [{"a": 1}]),
        ('Use {braces} and "quotes: {"a": "}"} then {"b": [{"c": 2}]}.', [{"a": "}"}, {"b": [{"c": 2}]}]),
        ('{"a": "two\nlines"}', [{"a": "two\nlines"}]),
        ('{"open": {"a": 1}', [{"a": 1}]),
        ('{"a": 1', []),
        ('{"a": [1}]', []),
        ("{'a': 1}", []),
        ('{"a": ' + "9" * 5000 + "}", []),
    ],
    ids=range(8),
)
def test_objects_are_found_in_prose(text, found):
    assert json_objects(text) == found


@settings(max_examples=30)
@given(st.dictionaries(st.text(), JSON, max_size=3), st.sampled_from([None, 2]))
def test_any_object_is_found_again(value, indent):
    assert json_objects(f"Here {{it}} is: {json.dumps(value, indent=indent)} }} done") == [value]


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        (3, 3.0, True),
        ({"a": [1, None]}, {"a": [1.0, None]}, True),
        (True, 1, False),
        ([0], [False], False),
        ("3", 3, False),
        ([1, 2], [2, 1], False),
        ([1], [1, 1], False),
        ({"a": 1}, {"a": 1, "b": None}, False),
    ],
)
def test_values_are_compared_by_json_type(a, b, same):
    assert same_json(a, b) is same_json(b, a) is same


def test_typography_is_folded_but_powers_are_not():
    assert fold("won\u2019t \u221218 QX\u20114471 \uff11\uff18\u200b 18²") == "won't -18 QX-4471 18 18²"
