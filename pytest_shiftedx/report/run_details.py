"""A run's request and thinking settings in words, as the page and the model card give them."""

import json
from collections.abc import Mapping
from typing import Any

from pytest_shiftedx.records.variants import Variant


def settings(request: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} {json.dumps(value, ensure_ascii=False)}" for key, value in request.items())


def thinking(variant: Variant) -> str:
    switch = {True: "on", False: "off", None: "no switch sent"}[variant.thinking]
    return f"{switch}, effort {variant.reasoning_effort}" if variant.reasoning_effort else switch
