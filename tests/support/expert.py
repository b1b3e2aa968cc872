"""A model that answers every built-in lane rightly, from the wire alone."""

import json

from tests.support.quiz import number_of, pupil
from tests.support.solvers import agentic, context, conversation, drift, pool, quality, tools, vision
from tests.support.tokenizers import counter

IMAGE_TOKENS = 300


def expert(body):
    if number_of(body) is not None:
        return pupil()(body)
    answers = (
        lane.solve(body) for lane in (conversation, pool, vision, agentic, tools, context, quality, drift)
    )
    return next((answer for answer in answers if answer is not None), "ok")


def expert_count(tokenizer):
    """Count as this tokenizer does, with a fixed price for each image."""
    count = counter(tokenizer)

    def with_images(body):
        messages, images = [], 0
        for message in body["messages"]:
            content = message.get("content") or ""
            if isinstance(content, list):
                images += sum(part["type"] == "image_url" for part in content)
                content = "".join(part.get("text", "") for part in content)
            calls = json.dumps(message["tool_calls"]) if message.get("tool_calls") else ""
            messages.append(message | {"content": content + calls})
        return count(body | {"messages": messages}) + IMAGE_TOKENS * images

    return with_images
