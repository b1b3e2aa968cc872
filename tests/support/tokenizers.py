"""Small tokenizers of each kind, put together by rule, so that they are the same everywhere."""

import json
import re
import string
from functools import cache

from jinja2 import Environment
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from pytest_shiftedx.lanes.context import words

SPECIAL = ["<unk>", "<s>", "<|im_start|>", "<|im_end|>", "<think>", "</think>"]
TURNS = (
    "{{ bos_token }}{% if tools %}<|im_start|>tools\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
)
PLAIN = TURNS + "<|im_start|>assistant\n"
THINKING = (
    "{% set thinks = enable_thinking is not defined or enable_thinking %}"
    "{% if thinks and reasoning_effort is defined %}Effort: {{ reasoning_effort }}."
    "{% if reasoning_effort == 'high' %} Take all the time that you need.{% endif %}{% endif %}"
    + PLAIN
    + "{% if thinks %}<think>{% else %}<think>\n\n</think>\n\n{% endif %}"
)
COMMON = """The the code for is was changed to same as door of A truck brought bricks holds ticket What You
answer question Question about some notes Give one number your Here are File system user assistant"""


def vocabulary():
    """Most words are whole tokens. The rest, and all towns, have to be spelt."""
    tables = [words.PEOPLE, words.ACTIONS, words.QUALITIES, words.THINGS, words.PLACES, words.GOODS]
    found = sorted(set(re.findall("[A-Za-z]+", str([*tables, words.BUILDINGS, words.DOORS]))))
    return [*COMMON.split(), *(word for index, word in enumerate(found) if index % 5)]


PAIRS = [a + b for a in string.ascii_lowercase for b in "aeioudlnrst"] + [f"{n:02}" for n in range(0, 100, 3)]


def numbered(tokens):
    return {token: index for index, token in enumerate(dict.fromkeys([*SPECIAL, *tokens]))}


def byte_pairs(pieces, *, split):
    merges = list(dict.fromkeys((piece[:n], piece[n]) for piece in pieces for n in range(1, len(piece))))
    merges.sort(key=lambda merge: not merge[0].startswith("Ġ"))
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE(numbered(tokens), merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=split)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def bpe():
    return byte_pairs([*(f"Ġ{word}" for word in vocabulary()), "The", *PAIRS], split=True)


def superword():
    """Merges across words and lines, so a text does not cost the sum of its parts."""
    tokenizer = json.loads(byte_pairs([*(f"Ġ{word}" for word in vocabulary()), *PAIRS], split=False).to_str())
    model = tokenizer["model"]
    bridges = [[f"Ġ{word}", follower] for word in vocabulary() for follower in ("Ġthe", "Ġin", "Ġoil", ".")]
    for bridge in bridges:
        model["merges"].append(bridge)
        model["vocab"].setdefault("".join(bridge), len(model["vocab"]))
    return Tokenizer.from_str(json.dumps(tokenizer))


def unigram():
    pieces = numbered(["▁", *string.printable, *PAIRS, *vocabulary(), *(f"▁{word}" for word in vocabulary())])
    tokenizer = Tokenizer(
        models.Unigram([(piece, -5 - index % 7 / 10) for piece, index in pieces.items()], 0)
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    return tokenizer


def wordpiece():
    parts = [*string.ascii_lowercase, *string.digits, *string.punctuation, *PAIRS]
    pieces = [*parts, *(f"##{part}" for part in parts), *map(str.lower, vocabulary())]
    tokenizer = Tokenizer(models.WordPiece(numbered(pieces), unk_token="<unk>"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return tokenizer


@cache
def tokenizer_json(kind):
    tokenizer = {"bpe": bpe, "unigram": unigram, "wordpiece": wordpiece, "superword": superword}[kind]()
    tokenizer.add_special_tokens(SPECIAL)
    # As in many real models, the template writes the start token and the tokenizer would add another.
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer.to_str()


def saved_tokenizer(folder, kind="bpe", thinking=False, template=None):
    """Write a tokenizer into a new folder under `folder`, and return that."""
    path = folder / f"{kind}-{'thinking' if thinking else 'plain'}-tokenizer"
    path.mkdir(parents=True, exist_ok=True)
    template = template or (THINKING if thinking else PLAIN)
    (path / "tokenizer.json").write_text(tokenizer_json(kind), encoding="utf-8")
    (path / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "chat_template": template}))
    return path


def counter(path):
    """Return `count(body)` for a FakeServer that serves the model of this tokenizer."""
    tokenizer = Tokenizer.from_file(str(path / "tokenizer.json"))
    source = json.loads((path / "tokenizer_config.json").read_text())["chat_template"]
    environment = Environment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = lambda value: json.dumps(value, ensure_ascii=False)
    template = environment.from_string(source)

    def count(body):
        switches = {name: body[name] for name in ("enable_thinking", "reasoning_effort") if name in body}
        switches |= body.get("chat_template_kwargs", {})
        text = template.render(
            messages=body["messages"],
            tools=body.get("tools"),
            bos_token="<s>",
            add_generation_prompt=True,
            **switches,
        )
        return len(tokenizer.encode_batch_fast([text], add_special_tokens=False)[0])

    return count
