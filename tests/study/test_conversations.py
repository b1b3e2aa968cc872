"""How deep a study's conversations go by default."""

import pytest

from pytest_shiftedx.study.conversations import Sample
from tests.support.records import make_row


def sample(cold, warm, cached):
    timings = [{"wall_s": cold, "cached_tokens": cached and 0}, {"wall_s": warm, "cached_tokens": cached}]
    fields = {"lane": "conversation", "group": "c01", "metadata": {"depth": 1024, "scenario": "coding"}}
    return Sample([make_row(telemetry=each | {"prompt_tokens": 1000}, **fields) for each in timings], True)


@pytest.mark.parametrize(
    ("cold", "warm", "cached", "window", "depth"),
    [
        (0.7, 0.3, 990, None, 32768),
        (0.7, 0.3, 990, 12000, 12000),
        (0.7, 0.3, None, None, 32768),
        (0.7, 0.7, 0, None, 8192),
        (0.7, 0.7, None, None, 8192),
        (6.5, 1.5, 990, 16384, 4096),
        (100, 30, 990, 16384, 2048),
    ],
)
def test_the_default_depth_follows_the_speed_the_cache_and_the_window(cold, warm, cached, window, depth):
    assert sample(cold, warm, cached).default_context(window) == depth
