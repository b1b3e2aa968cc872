"""Each runtime's route, by the name of its dialect.

llama.cpp is forced by token ids, with its prefix cache, and gives the top 100 tokens. vLLM (up to its
--max-logprobs), SGLang and MTPLX give as many, as prompt logprobs in one prefill. Ollama (20) and mlx-lm (11)
are forced by raw text, where they split it as the baseline did. Logprobs that a server worked out in 16 bits
are put on one scale first.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import takewhile
from typing import Any

from pytest_shiftedx.endpoint.dialect import Fields
from pytest_shiftedx.endpoint.forcing.routes import (
    Generated,
    NoRoute,
    PrefillRoute,
    Route,
    StepRoute,
    TextRoute,
    Top,
    distinct,
    likeliest,
)
from pytest_shiftedx.endpoint.forcing.spelling import spell_bytes, spell_from
from pytest_shiftedx.endpoint.logprobs import piece_text, read_entry, read_logprobs, summed
from pytest_shiftedx.endpoint.requester import Requester
from pytest_shiftedx.endpoint.tokenizer import Tokenizer
from pytest_shiftedx.endpoint.values import at, count, counts, objects, well_formed
from pytest_shiftedx.errors import EndpointError
from pytest_shiftedx.records.trace import TracedToken


class LlamaCppRoute(StepRoute):
    def __init__(self, requester: Requester, tokenizer: Callable[[], Tokenizer]) -> None:
        super().__init__(requester, tokenizer)
        self._last_sent: list[int] = []
        self._ends: dict[int, bool] = {}

    def prompt_ids(self) -> list[int]:
        self._rendered = _text(at(self.post("/apply-template", self.chat), "prompt"), "a rendered prompt")
        return self._tokenize(self._rendered, add_special=True)

    def names(self) -> dict[int, str]:
        body = {"model": self.chat["model"], "content": self._rendered, "with_pieces": True}
        # A piece that is no whole character comes as its bytes.
        return {
            each["id"]: piece
            if isinstance(piece, str)
            else bytes(counts(piece) or []).decode(errors="backslashreplace")
            for each in objects(at(self.post("/tokenize", body), "tokens"))
            if (piece := each.get("piece"))
        }

    def encode(self, text: str) -> list[int]:
        return self._tokenize(text, add_special=False)

    def step(self, ids: list[int]) -> tuple[int, str, Top]:
        # Half a character gets no logprobs, or HTTP 500. Forcing a letter avoids both, and moves none.
        reply = self._complete(ids, {"n_probs": self.most_top, "logit_bias": [["a", 1000]]})
        entries = objects(at(_first(at(reply, "completion_probabilities")), "top_logprobs"))
        listed = [(entry.get("id"), *found) for entry in entries if (found := read_entry(entry))]
        if not listed:
            raise NoRoute("/completion gives no logprobs")
        id, name, _ = max(listed, key=lambda each: each[2])
        return _ids([id])[0], name, summed((distinct(name, id), logprob) for id, name, logprob in listed)

    def ends(self, ids: list[int]) -> bool:
        if ids[-1] not in self._ends:  # asking reads the whole prompt again
            self._ends[ids[-1]] = at(self._complete(ids[:-1], {}), "stop_type") == "eos"
        return self._ends[ids[-1]]

    def _tokenize(self, text: str, add_special: bool) -> list[int]:
        body = {"model": self.chat["model"], "content": text, "add_special": add_special}
        return _ids(at(self.post("/tokenize", body), "tokens"))

    def _complete(self, ids: list[int], fields: Fields) -> Any:
        prompt = self.prompt + ids
        kept = ["completion_probabilities", "stop_type", "tokens_evaluated"]
        # Some builds abort when a hybrid model's cache has to go back, so it is used only to go one token on,
        # or where the chat would use it too.
        goes_on, self._last_sent = prompt[:-1] == self._last_sent, prompt
        is_cached = goes_on or self.chat.get("cache_prompt", True)
        step = {"prompt": prompt, "n_predict": 1, "cache_prompt": is_cached, "backend_sampling": False}
        reply = self.post("/completion", self.fields | step | fields | {"response_fields": kept})
        if at(reply, "tokens_evaluated") != len(prompt):
            raise NoRoute("/completion does not read token ids as they are given")
        return reply


class TokenizingRoute(PrefillRoute):
    """A route on a server that tokenizes both chats and plain text."""

    tokenize = "/tokenize"

    def prompt_ids(self) -> list[int]:
        chat = _only(self.chat, "model", "messages", "tools", "chat_template_kwargs")
        return _ids(at(self.post(self.tokenize, chat), "tokens"))

    def encode(self, text: str) -> list[int]:
        body = {"model": self.chat["model"], "prompt": text, "add_special_tokens": False}
        return _ids(at(self.post(self.tokenize, body), "tokens"))

    def decode(self, ids: list[int]) -> str:
        body = {"model": self.chat["model"], "tokens": ids, "skip_special_tokens": False}
        reply = self.post(self.tokenize.replace("tokenize", "detokenize"), body)
        return _text(at(reply, "prompt") or at(reply, "text") or "", "the text of token ids")


class VllmRoute(TokenizingRoute):
    def generate(self, count: int) -> tuple[str, list[int] | None]:
        wanted = {"max_tokens": count, "return_token_ids": True, "skip_special_tokens": False}
        choice = _choice(self.post("/v1/completions", self.fields | wanted | {"prompt": self.prompt}))
        ids = choice.get("token_ids")
        return _text(choice.get("text"), "a completion"), _ids(ids) if ids else None

    def score(self, ids: list[int]) -> list[tuple[str, Top]]:
        body = {"prompt": self.prompt + ids, "max_tokens": 1, "prompt_logprobs": self.most_top}
        listed = _choice(self.post("/v1/completions", self.fields | body)).get("prompt_logprobs")
        positions = objects(_last(listed, len(ids), len(self.prompt)))
        return [
            _scored(id, [(at(each, "logprob"), key, at(each, "decoded_token")) for key, each in top.items()])
            for id, top in zip(ids, positions, strict=False)
        ]


class SglangRoute(TokenizingRoute):
    tokenize = "/v1/tokenize"

    def generate(self, count: int) -> tuple[str, list[int] | None]:
        reply = self._generate(self.prompt, count, {})
        written = at(reply, "meta_info", "output_token_logprobs")
        ids = [id for _, id, _ in _triples(written)]
        return _text(at(reply, "text"), "a completion"), _ids(ids) if ids else None

    def score(self, ids: list[int]) -> list[tuple[str, Top]]:
        # The first token from the start position on has no logprobs.
        wanted = {"logprob_start_len": len(self.prompt) - 1, "top_logprobs_num": self.most_top}
        info = at(self._generate(self.prompt + ids, 1, wanted), "meta_info")
        own = _triples(_last(at(info, "input_token_logprobs"), len(ids), 1))
        tops = _last(at(info, "input_top_logprobs"), len(ids), 1)
        return [_scored(id, [given, *_triples(top)]) for id, given, top in zip(ids, own, tops, strict=False)]

    def _generate(self, ids: list[int], count: int, fields: Fields) -> Any:
        sampling = {"temperature": 0, "max_new_tokens": count, "skip_special_tokens": False}
        body = {"input_ids": ids, "sampling_params": sampling, "return_text_in_logprobs": True}
        return self.post(
            "/generate", body | {"return_logprob": True} | _only(self.fields, "lora_path") | fields
        )


class MtplxRoute(PrefillRoute):
    def prompt_ids(self) -> list[int]:
        return self.encode(self.render_locally())

    def encode(self, text: str) -> list[int]:
        return self.tokenizer().encode(text)

    def decode(self, ids: list[int]) -> str:
        return self.tokenizer().decode(ids)

    def generate(self, count: int) -> tuple[str, list[int] | None]:
        reply = self.post("/v1/completions", self.fields | {"prompt": self.prompt, "max_tokens": count})
        return _text(_choice(reply).get("text"), "a completion"), None

    def score(self, ids: list[int]) -> list[tuple[str, Top]]:
        body = {"prompt": self.prompt + ids, "max_tokens": 0, "echo": True, "logprobs": self.most_top}
        listed = _choice(self.post("/v1/completions", self.fields | body)).get("logprobs")
        names, tops = (
            _last(at(listed, key), len(ids), len(self.prompt)) for key in ("tokens", "top_logprobs")
        )
        return [
            (_text(name, "a token"), _likeliest_only(_top(top.items()), name))
            for name, top in zip(names, objects(tops), strict=False)
        ]


class OllamaRoute(TextRoute):
    most_top = 20

    def prompt_text(self) -> str:
        reply = self.post("/v1/chat/completions", self.chat | {"_debug_render_only": True})
        return _text(at(reply, "_debug_info", "rendered_template"), "a rendered prompt")

    def generate(self, text: str, count: int) -> Generated:
        greedy = {"temperature": 0, "repeat_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
        body = {"model": self.chat["model"], "prompt": text, "options": greedy | {"num_predict": count}}
        # `shift` is left as the chat route has it, since Ollama loads the model again when it changes.
        raw = {"raw": True, "stream": False, "think": False, "truncate": False}
        reply = self.post("/api/generate", body | raw | {"logprobs": True, "top_logprobs": self.most_top})
        entries = read_logprobs(objects(at(reply, "logprobs"))) or []
        # An entry that is not in its own list stands for several tokens, or for a drafted one.
        entries = list(takewhile(lambda entry: entry.token in entry.top, entries))
        texts = spell_from([entry.token for entry in entries], _text(at(reply, "response"), "a completion"))
        tokens = [TracedToken(text=text, top=entry.top) for text, entry in zip(texts, entries, strict=False)]
        whole = "".join(token.text for token in tokens) == reply["response"]
        return Generated(
            _count(reply, "prompt_eval_count"), tokens, whole and reply.get("done_reason") == "stop"
        )


class MlxLmRoute(TextRoute):
    most_top = 11

    def prompt_text(self) -> str:
        """The server adds a start token to raw text, so one from the template would come twice."""
        return self.tokenizer().without_start_token(self.render_locally())

    def generate(self, text: str, count: int) -> Generated:
        """mlx-lm fails on a prompt that is exactly an earlier one and its reply, as a next step's is.

        So each reply is one token longer than what is used. If it happens even so, a longer prompt displaces
        the entry in the cache.
        """
        try:
            reply = self._complete(text, count + 1)
        except EndpointError as error:
            if type(error) is not EndpointError or error.status:
                raise
            self._complete(text + "\0", 1)
            reply = self._complete(text, count + 1)
        choice = _choice(reply)
        entries = read_logprobs(objects(at(choice, "logprobs", "content")), piece_text) or []
        # It names the first of its unsorted rivals as the token.
        tops = list(takewhile(bool, (entry.top for entry in entries[:count])))
        texts = spell_bytes([likeliest(top) for top in tops])
        tokens = [TracedToken(text=text, top=top) for text, top in zip(texts, tops, strict=True)]
        stopped = choice.get("finish_reason") == "stop" and len(entries) <= count
        return Generated(_count(reply, "usage", "prompt_tokens"), tokens, stopped)

    def _complete(self, text: str, count: int) -> Any:
        # With a seed, that failure ends one request. Without, it ends the thread that serves them all.
        body = {"prompt": text, "max_tokens": count, "seed": 0}
        return self.post(
            "/v1/completions", self.fields | body | {"logprobs": True, "top_logprobs": self.most_top}
        )


ROUTES: dict[str, type[Route]] = {
    "llama.cpp": LlamaCppRoute,
    "vllm": VllmRoute,
    "sglang": SglangRoute,
    "mtplx": MtplxRoute,
    "ollama": OllamaRoute,
    "mlx-lm": MlxLmRoute,
}


def _scored(id: int, listed: list[tuple[Any, Any, Any]]) -> tuple[str, Top]:
    """Return the name of the token `id` and the logprobs, from each listed token's logprob, id and text."""
    by_id = {str(key): (logprob, text) for logprob, key, text in listed if isinstance(text, str)}
    if str(id) not in by_id:
        raise NoRoute("the server's prompt logprobs are not those of the tokens sent")
    top = _top((distinct(text, key), logprob) for key, (logprob, text) in by_id.items())
    name = well_formed(by_id[str(id)][1])
    return name, _likeliest_only(top, distinct(name, id))


def _likeliest_only(top: Top, given: str) -> Top:
    """The prompt's own token is listed however unlikely, but a list's last must bound all that it omits."""
    is_last = len(top) > 2 and top.get(given) == min(top.values())
    return {name: logprob for name, logprob in top.items() if name != given} if is_last else top


def _top(listed: Iterable[tuple[str, Any]]) -> Top:
    return summed(filter(None, (read_entry({"token": name, "logprob": logprob}) for name, logprob in listed)))


def _last(value: Any, wanted: int, before: int) -> list[Any]:
    """Return the reply's part of a list that must have `before` entries ahead of it."""
    return value[before:] if isinstance(value, list) and len(value) == before + wanted else []


def _triples(value: Any) -> list[tuple[Any, Any, Any]]:
    with suppress(TypeError, ValueError):
        return [(logprob, id, text) for logprob, id, text in value]
    return []


def _first(value: Any) -> dict[str, Any]:
    return next(iter(objects(value)), {})


def _choice(reply: Any) -> dict[str, Any]:
    return _first(at(reply, "choices"))


def _count(reply: Any, *path: str) -> int | None:
    return count(at(reply, *path))


def _only(fields: Fields, *names: str) -> Fields:
    return {name: fields[name] for name in names if name in fields}


def _text(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise NoRoute(f"the server does not give {what}")
    return well_formed(value)


def _ids(value: Any) -> list[int]:
    if not isinstance(value, list) or any(type(id) is not int for id in value):
        raise NoRoute("the server does not give token ids")
    return value
