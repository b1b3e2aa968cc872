"""Counts a prompt's tokens as a server does: the model's chat template, then its tokenizer."""

import hashlib
import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any, Self

from pytest_shiftedx.endpoint.messages import Message
from pytest_shiftedx.endpoint.templates import TRIAL_MESSAGES, system_in_user_turn
from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.files import explained, from_home
from pytest_shiftedx.records.manifest import TokenizerFacts
from pytest_shiftedx.records.variants import Variant
from pytest_shiftedx.text import excerpt

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_WANTED = "give the model's folder with tokenizer.json, or its hub id (OWNER/NAME)"
_SYSTEM_TEXT, _USER_TEXT = (message["content"] for message in TRIAL_MESSAGES)


@contextmanager
def _quietly() -> Iterator[None]:
    """transformers warns about torch and about class names; neither bears on a count."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


def _loader() -> Any:
    # AutoTokenizer would import torch, and rebuilds some tokenizers with steps left out.
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast


def _locate(dir_or_id: str) -> str:
    path = from_home(dir_or_id)
    with explained(path, "read"):
        is_folder, is_file = bool(dir_or_id) and path.is_dir(), path.is_file()
    if is_folder:
        return str(path)
    if is_file and path.name in ("tokenizer.json", "tokenizer_config.json"):
        return str(path.parent)
    if not is_file and _HUB_ID.fullmatch(dir_or_id):
        return dir_or_id
    cause = "is a file, not a tokenizer's folder" if is_file else "no such folder"
    raise InputError(f"tokenizer {excerpt(dir_or_id)}: {cause}; {_WANTED}")


def _why_not(folder: Path, error: Exception) -> str:
    said = excerpt(" ".join(str(error).split()), 160)
    if not folder.is_dir():
        hub = f"the hub failed ({said})" if isinstance(error, OSError) else "no tokenizer came from the hub"
        return f"no such folder, and {hub}"
    return f"cannot be loaded ({said})" if (folder / "tokenizer.json").exists() else "holds no tokenizer.json"


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _in_parts(message: Message) -> Message:
    text = message.get("content")
    return message | {"content": [{"type": "text", "text": text}]} if isinstance(text, str) else message


class Tokenizer:
    """Counts a prompt's tokens as the server will. Returned by the `shiftedx_tokenizer` fixture."""

    def __init__(self, source: str, pretrained: Any) -> None:
        self._source, self._pretrained = source, pretrained
        self._backend = pretrained.backend_tokenizer
        self._backend.no_truncation()
        self._backend.no_padding()
        if not pretrained.chat_template:
            raise InputError(f"tokenizer {source}: has no chat template; use the instruct model's tokenizer")
        self.template: str = pretrained.get_chat_template()
        self.lacks_system_role = self._needs_parts = False
        self._fit_messages()
        self.facts = TokenizerFacts(
            source=source,
            sha256=_sha256(self._backend.to_str()),
            template_sha256=_sha256(self.template),
        )

    def _fit_messages(self) -> None:
        """Find the form in which both the system's and the user's text reach the prompt.

        Some templates refuse or drop a system message. Some vision models' read only a list of parts, which
        is what servers then give them.
        """
        failures = []
        for self.lacks_system_role, self._needs_parts in product((False, True), repeat=2):
            try:
                rendered = self.render(TRIAL_MESSAGES, Variant())
            except InputError as error:
                failures.append(error)
            else:
                if _SYSTEM_TEXT in rendered and _USER_TEXT in rendered:
                    return
        dropped = InputError(f"tokenizer {self._source}: its chat template leaves out the user's message")
        raise failures[0] if len(failures) == 4 else dropped

    @classmethod
    def load(cls, dir_or_id: str | Path) -> Self:
        source = str(dir_or_id)
        location = _locate(source)
        with _quietly():
            loader = _loader()
            try:
                pretrained = loader.from_pretrained(location)
            except Exception as error:  # the tokenizers library raises the base class
                cause = _why_not(Path(location), error)
                raise InputError(f"tokenizer {source}: {cause}; {_WANTED}") from None
        return cls(source, pretrained)

    def dumps(self) -> str:
        """Return all that `loads` needs, for a worker that cannot read this disk."""
        settings = self._pretrained.special_tokens_map | {"chat_template": self._pretrained.chat_template}
        return json.dumps([self._source, self._backend.to_str(), settings])

    @classmethod
    def loads(cls, text: str) -> Self:
        from tokenizers import Tokenizer as Backend

        source, backend, settings = json.loads(text)
        with _quietly():
            return cls(source, _loader()(tokenizer_object=Backend.from_str(backend), **settings))

    def render(
        self, messages: list[Message], variant: Variant, tools: list[dict[str, Any]] | None = None
    ) -> str:
        switches = {"enable_thinking": variant.thinking, "reasoning_effort": variant.reasoning_effort}
        messages = system_in_user_turn(messages) if self.lacks_system_role else messages
        try:
            rendered: str = self._pretrained.apply_chat_template(
                [_in_parts(message) for message in messages] if self._needs_parts else messages,
                tools=tools or None,
                add_generation_prompt=True,
                tokenize=False,
                **variant.request.get("chat_template_kwargs", {})
                | {name: value for name, value in switches.items() if value is not None},
            )
        except Exception as error:  # a template is a program, and may raise anything
            cause = excerpt(str(error))
            raise InputError(f"tokenizer {self._source}: its chat template fails: {cause}") from None
        return rendered

    def count(
        self, messages: list[Message], variant: Variant, tools: list[dict[str, Any]] | None = None
    ) -> int:
        """Return the length of the rendered prompt, up to where the model starts to write."""
        return self.lengths([self.render(messages, variant, tools)])[0]

    def decode(self, ids: list[int]) -> str:
        return str(self._backend.decode(ids, skip_special_tokens=False))

    def encode(self, text: str) -> list[int]:
        return list(self._backend.encode(text, add_special_tokens=False).ids)

    def without_start_token(self, text: str) -> str:
        """Return the text without a first token that encoding it in the default way would add again."""
        added = self._backend.encode("").ids[:1]
        return text.removeprefix(self._backend.decode(added, skip_special_tokens=False))

    def lengths(self, texts: list[str]) -> list[int]:
        """No start token is added: a template writes its own."""
        return [len(ids) for ids in self._backend.encode_batch_fast(texts, add_special_tokens=False)]
