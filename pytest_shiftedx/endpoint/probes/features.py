"""Probes of whether tools, images and the thinking switch reach the model.

They rest on token counts, so the model need not be clever. A probe that cannot be carried out raises
EndpointError, and leaves no finding.
"""

import base64
import io
from dataclasses import replace
from typing import Any

from pytest_shiftedx.endpoint.messages import Reply
from pytest_shiftedx.endpoint.reasoning import has_thinking_markup
from pytest_shiftedx.endpoint.requester import Exchange, Requester, nonce, probe_prompt
from pytest_shiftedx.errors import EndpointError, Invalid
from pytest_shiftedx.records.manifest import Finding

# Ollama puts a short text such as [img-0] in the place of an image that the model cannot see.
PLACEHOLDER_TOKENS = 15
COLOURS = {"green": (0, 160, 0), "purple": (128, 0, 160)}
IMAGE_SIDE = 224
# Room for a short thought about saying OK.
THOUGHT_TOKENS = 96
_NO_COUNTS = "the server reports no prompt_tokens to compare"

PROBE_TOOL = {
    "type": "function",
    "function": {
        "name": "tide_table",
        # Longer than the rest of the prompt, so that it shows even in a count that leaves out cached tokens.
        "description": (
            "Look up the tide table of a harbour for one day. The table gives the time and the height of "
            "each high and low water, the range between them, the phase of the moon, and the hours of "
            "daylight."
        ),
        "parameters": {
            "type": "object",
            "properties": {
                "harbour": {
                    "type": "string",
                    "description": "The name of the harbour, as it is written on a chart.",
                }
            },
            "required": ["harbour"],
        },
    },
}


def yes(evidence: str) -> Finding:
    return Finding(answer="yes", evidence=evidence)


def no(evidence: str) -> Finding:
    return Finding(answer="no", evidence=evidence)


def unknown(evidence: str) -> Finding:
    return Finding(answer="unknown", evidence=evidence)


def tools_reach_model(requester: Requester) -> Finding:
    lead = nonce()
    without = requester.count(probe_prompt(lead=lead))
    try:
        with_tool = requester.count(probe_prompt(lead=lead, tools=[PROBE_TOOL]))
    except EndpointError as error:
        if error.is_refusal:
            return no(f"a tool is refused: {error}")
        raise
    if without is None or with_tool is None:
        return unknown(_NO_COUNTS)
    evidence = f"the prompt has {without} tokens without a tool and {with_tool} with one"
    return yes(evidence) if with_tool > without else no(evidence)


def images_reach_model(requester: Requester) -> Finding:
    if requester.deployment.facts.vision is False:
        return no("the server says that this model takes no images")
    lead = nonce()
    without = _ask_colour(requester, lead, None).telemetry.prompt_tokens
    try:
        first = _ask_colour(requester, lead, "green")
    except EndpointError as error:
        if error.is_refusal:
            return no(f"an image is refused: {error}")
        raise
    with_image = first.telemetry.prompt_tokens
    evidence = f"the prompt has {without} tokens without an image and {with_image} with one"
    if without and with_image and with_image - without <= PLACEHOLDER_TOKENS:
        return no(evidence + (", which fits a text placeholder" if with_image > without else ""))
    if stale := _stale_image(requester, lead, first, without):
        return no(stale)
    return yes(evidence) if without and with_image else unknown(_NO_COUNTS)


def _stale_image(requester: Requester, lead: str, first: Reply, text_tokens: int | None) -> str | None:
    """Return the evidence that a cache takes a new image for the last one that came with the same text."""
    second = _ask_colour(requester, lead, "purple")
    cached, whole = second.telemetry.cached_tokens, second.telemetry.prompt_tokens
    if (
        cached
        and whole
        and text_tokens
        and cached > max(text_tokens + PLACEHOLDER_TOKENS, whole - text_tokens)
    ):
        return f"a new image was served from the cache: {cached} of {whole} prompt tokens were cached"
    if _named_colours(first) == _named_colours(second) == ["green"]:
        # A model that always says green is not a stale cache, so try the other order.
        lead = nonce()
        if all(
            _named_colours(_ask_colour(requester, lead, shown)) == ["purple"] for shown in ("purple", "green")
        ):
            return "with the same text and a new image, the reply describes the image before it"
    return None


def _named_colours(reply: Reply) -> list[str]:
    return [colour for colour in COLOURS if colour in reply.content.lower()]


def _ask_colour(requester: Requester, lead: str, colour: str | None) -> Reply:
    question = "Name the colour of the picture in one word."
    content: str | list[dict[str, Any]] = question
    if colour:
        url = "data:image/png;base64," + base64.b64encode(_plain_png(COLOURS[colour])).decode()
        content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": question}]
    return requester.ask(probe_prompt(content, lead=lead, request={"max_tokens": 8 if colour else 1}))


def _plain_png(rgb: tuple[int, int, int]) -> bytes:
    from PIL import Image

    file = io.BytesIO()
    Image.new("RGB", (IMAGE_SIDE, IMAGE_SIDE), rgb).save(file, "PNG")
    return file.getvalue()


def thinking_switch_works(requester: Requester, max_tokens: int = 1) -> Finding:
    """A switch that works changes the prompt, or whether the reply starts with reasoning."""
    try:
        on, off = (_ask_switched(requester, thinking, max_tokens) for thinking in (True, False))
        counts = on.reply.telemetry.prompt_tokens, off.reply.telemetry.prompt_tokens
        if counts[0] == counts[1] and _is_cut(on) and not (_opens_thought(on) or _opens_thought(off)):
            # GLM's switch swaps one token for another, and its thought shows only where it is closed.
            on, off = (_ask_switched(requester, thinking, THOUGHT_TOKENS) for thinking in (True, False))
    except Invalid as error:
        return no(str(error))
    except EndpointError as error:
        if error.is_refusal:
            return no(f"the switch is refused: {error}")
        raise
    if off.reply.telemetry.thought:
        return no("the reply holds reasoning with thinking off")
    if counts[0] != counts[1]:
        return yes(f"the prompt has {counts[0]} tokens with thinking on and {counts[1]} with it off")
    if _opens_thought(on):
        return yes("the reply holds reasoning only with thinking on")
    if counts[0] is None:
        return unknown(_NO_COUNTS)
    evidence = f"on or off, the prompt has {counts[0]} tokens"
    if _is_cut(on):
        return unknown(f"{evidence}, and the reply is too long to tell whether it starts with a thought")
    return no(f"{evidence} and the reply holds no reasoning")


def _ask_switched(requester: Requester, thinking: bool, max_tokens: int) -> Exchange:
    switched = replace(requester, variant=requester.variant.model_copy(update={"thinking": thinking}))
    lead = "1." if thinking else "2."  # digits cost the same in every tokenizer
    return switched.send(switched.prepare(probe_prompt(lead=lead, request={"max_tokens": max_tokens})))


def _opens_thought(exchange: Exchange) -> bool:
    completion = exchange.completion
    return has_thinking_markup(completion.content) or bool(completion.reasoning.strip())


def _is_cut(exchange: Exchange) -> bool:
    return exchange.completion.finish_reason == "length"
