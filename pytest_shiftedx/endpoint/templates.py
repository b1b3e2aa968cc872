"""What a chat template reads besides the messages: its thinking switch and the date."""

import re
from collections.abc import Callable
from typing import Any

from pytest_shiftedx.endpoint.messages import Message, Prompt
from pytest_shiftedx.records.manifest import ServerFacts
from pytest_shiftedx.records.variants import Variant

TRIAL_MESSAGES = Prompt.of("Be brief.", "Does this reach the model?").messages
USUAL_SWITCH = "enable_thinking"
# Each variable that switches thinking, with its values for on and off.
THINKING_SWITCHES: dict[str, tuple[Any, Any]] = {
    USUAL_SWITCH: (True, False),
    "thinking": (True, False),  # DeepSeek, Kimi, Granite 3
    "thinking_budget": (-1, 0),  # Seed
    "thinking_mode": ("enabled", "disabled"),  # MiniMax
    "reasoning": (True, False),  # Cohere
    "disable_reasoning": (False, True),  # Muse
}
# The day that Llama 3's own templates fall back on.
PINNED_DATE = {"date_string": "26 Jul 2024", "current_date": "2024-07-26"}


def template_settings(facts: ServerFacts, thinking: bool | None) -> dict[str, Any]:
    """Return what this server's template is given besides enable_thinking and the reasoning effort."""
    switches = [] if thinking is None else facts.adjusted.thinking_variables
    return facts.adjusted.pinned_date | {name: THINKING_SWITCHES[name][not thinking] for name in switches}


def for_template(variant: Variant, request: dict[str, Any], facts: ServerFacts) -> Variant:
    """Return the variant with every template setting of the run in its own request."""
    name = "chat_template_kwargs"
    settings = variant.request.get(name, request.get(name, {})) | template_settings(facts, variant.thinking)
    return variant.model_copy(update={"request": variant.request | {name: settings}}) if settings else variant


def find_switch(facts: ServerFacts, template: str, render: Callable[[dict[str, Any]], str | None]) -> None:
    """Fill in the thinking switch. `render` gives a prompt under some settings, or None if it cannot."""
    if not re.search("(?i)think|reasoning", template):
        facts.thinking_switch = False
        return
    for name in (name for name in THINKING_SWITCHES if name in template):
        on, off = (render({name: value}) for value in THINKING_SWITCHES[name])
        if (on and off and on != off) or (name == USUAL_SWITCH and not on):
            facts.thinking_switch = True
            facts.adjust(thinking_variables=[] if name == USUAL_SWITCH else [name])
            return


def find_date(facts: ServerFacts, template: str, *, may_pin: bool) -> None:
    """Pin the date where the template lets a request give it, and else record that it reads the clock."""
    settable = [
        name for name in PINNED_DATE if re.search(rf"(?<![.\w]){name} is (not |un)?defined", template)
    ]
    if settable and may_pin:
        facts.adjust(pinned_date={name: PINNED_DATE[name] for name in settable})
    facts.template_has_date = bool(settable or re.search("strftime_now|currentDate", template))


def system_in_user_turn(messages: list[Message]) -> list[Message]:
    """Return the messages for a template with no system role. They are joined as llama-server joins them."""
    if len(messages) < 2 or [message.get("role") for message in messages[:2]] != ["system", "user"]:
        return messages
    system, user, *rest = messages
    first, second = system["content"], user["content"]
    if isinstance(first, str) and isinstance(second, str):
        return [user | {"content": f"{first}\n{second}"}, *rest]
    return [user | {"content": [*as_parts(first), *as_parts(second)]}, *rest]


def as_parts(content: str | list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content
