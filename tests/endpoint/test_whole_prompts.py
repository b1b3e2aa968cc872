"""Which gaps in the count of a prompt's tokens set off a probe."""

from types import SimpleNamespace

import pytest

from pytest_shiftedx.endpoint.messages import Prompt
from pytest_shiftedx.endpoint.probes.whole_prompts import PromptCheck


@pytest.mark.parametrize(("count", "is_probed"), [(9_600, False), (9_400, True), (4_096, True)])
def test_a_shorter_template_explains_only_a_small_share_of_a_long_prompt(count, is_probed):
    probes = []
    server = SimpleNamespace(count=lambda prompt: probes.append(prompt) or len(str(prompt.messages)))
    check, prompt = PromptCheck({"short": 100, "long": 10_000}), Prompt.of("Be brief.", "Why?")
    assert check.fault("short", server, prompt, 95) is None
    probes.clear()
    assert check.fault("long", server, prompt, count) is None
    assert bool(probes) == is_probed
