"""Separates thinking from the answer, where a server leaves both in `content`, and drops end markers.

If a server strips special tokens, Gemma 4's replies are errors, and Mistral's and Cohere's thoughts leave no
trace. Such models need the server's reasoning parser.
"""

import re

_THINK_TAG = r"(?:\w{1,12}[:|])?(?:think(?:ing|_fast|_faster)?|thought)(?::\w{1,16})?>"
_CONSTRAINT = r"(?: ?(?:<\|constrain\|>)?json)?"

# What opens a thought, and what ends it. Each form with special tokens is followed by the same form as it
# looks when a server has stripped them.
_MARKUP = (
    # Qwen, DeepSeek, GLM, SmolLM and most others; with a prefix or suffix, Seed, MiniMax, K2 and Hunyuan
    (f"<{_THINK_TAG}", f"</{_THINK_TAG}"),
    # Mistral
    (r"\[THINK\]", r"\[/THINK\]"),
    # gpt-oss and LLM-jp
    (r"<\|channel\|> ?analysis<\|message\|>", rf"<\|channel\|> ?final{_CONSTRAINT} ?<\|message\|>"),
    (r"\Aanalysis(?=[A-Z])", rf"assistantfinal{_CONSTRAINT}|\Afinal{_CONSTRAINT}(?=[{{\[`])"),
    # Gemma 4, and MedGemma
    (r"<\|channel>thought", r"<channel\|>"),
    (r"<unused94>thought", r"<unused95>"),
    # Cohere
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),
    # Kimi K3, and Kimi-VL
    (r"<\|open\|>think<\|sep\|>", r"<\|close\|>think<\|sep\|>"),
    ("◁think▷", "◁/think▷"),
    # Muse
    (r" ?to=self<\|message\|>", r"to=user<\|message\|>"),
    (r"\A ?to=self", r"assistant to=user(?!<)"),
    # Solar
    (r"<\|think\|>", r"<\|content\|>"),
    # Inkling
    (r"<\|content_thinking\|>", r"<\|content_text\|>"),
    # Apertus
    (r"<\|inner_prefix\|>", r"<\|inner_suffix\|>"),
    # Apriel
    (r"\AHere are my reasoning steps:", r"\[BEGIN FINAL RESPONSE\]"),
    # OpenThinker
    (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),
)
# In the formats with channels, a thought is a message of its own. A tool call may be the next one.
_NEXT_MESSAGE = r"<\|(?:end|eom)\|><\|(?:start|begin)\|>assistant(?:<\|message\|>)?"
_OPENING = re.compile("|".join(opening for opening, _ in _MARKUP))
_CLOSING = re.compile("|".join([*(closing for _, closing in _MARKUP), _NEXT_MESSAGE]))

_ANSWER_OPENINGS = (
    "<|START_RESPONSE|>",
    "<|START_TEXT|>",
    "<|open|>response<|sep|>",
    "<|begin_of_solution|>",
)
_END_MARKERS = (
    *("<|im_end|>", "<|endoftext|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|eom|>"),
    *("<end_of_turn>", "<turn|>", "<eos>", "</s>", "<|end|>", "<|return|>", "<|user|>", "<|observation|>"),
    *("<\uff5cend\u2581of\u2581sentence\uff5c>", "<\uff5chy_eos:opensource\uff5c>", "<seed:eos>", "[e~["),
    *("<|END_OF_TURN_TOKEN|>", "<|END_RESPONSE|>", "<|END_TEXT|>", "<|end_of_solution|>", "<|role_end|>"),
    *("<|close|>response<|sep|>", "<|close|>message<|sep|>", "<|end_of_msg|>", "[END FINAL RESPONSE]"),
    *("<|end_message|>", "<|content_model_end_sampling|>", "<|assistant_end|>", "[|endofturn|]"),
    *("<|ifm|im_end|>", "<sep>", "</assistant>"),
)
_MOST_END_MARKERS = 8


def split_thinking(content: str) -> tuple[str, str, int]:
    """Return the thinking, the answer, and the place in `content` where the answer starts.

    A template may have supplied the opening tag, and the output budget may have cut off the closing one.
    """
    thought_end, start = max((closing.span() for closing in _CLOSING.finditer(content)), default=(0, 0))
    reopened = _OPENING.search(content, start)
    end = reopened.start() if reopened else len(content)
    answer = content[start:end].lstrip() if start or reopened else content
    for opening in _ANSWER_OPENINGS:
        answer = answer.removeprefix(opening)
    place, answer = end - len(answer), _without_end_markers(answer)
    # Granite 3 and ERNIE wrap what follows a thought. With no thought, the tag may be the answer's own.
    if start and answer.startswith("<response>"):
        answer = answer.removeprefix("<response>").rstrip().removesuffix("</response>").strip()
    thinking = _OPENING.sub("", _CLOSING.sub("", content[:thought_end] + content[end:]))
    return thinking.strip(), answer, place


def has_thinking_markup(content: str) -> bool:
    return bool(_OPENING.search(content) or _CLOSING.search(content))


def has_unmarked_thought(content: str) -> bool:
    """Whether a thought runs into the answer, as Gemma 4's does once its special tokens are stripped."""
    return content.startswith("thought\n") and not _CLOSING.search(content)


def _without_end_markers(text: str) -> str:
    for _ in range(_MOST_END_MARKERS):
        bare = text.rstrip()
        marker = next(filter(bare.endswith, _END_MARKERS), None)
        if marker is None or (marker.startswith("</") and marker.replace("/", "") in bare):
            break
        text = bare.removesuffix(marker).rstrip()
    return text
