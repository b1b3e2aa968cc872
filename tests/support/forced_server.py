"""A toy language model, served through each runtime's routes for forced tokens."""

import json
import zlib
from copy import deepcopy
from functools import cache
from itertools import pairwise

import numpy as np
from jinja2 import Template
from tokenizers import Tokenizer

from pytest_shiftedx.endpoint.logprobs import _BYTE_OF
from tests.support.server import FakeServer
from tests.support.tokenizers import PLAIN, SPECIAL, tokenizer_json

REPLY = "The code for the door is 42, said 雨 to the user."
END = SPECIAL.index("<|im_end|>")


@cache
def _noise(size, *seed):
    return np.random.default_rng(zlib.crc32(repr(seed).encode())).normal(size=size)


class ToyModel:
    """It favours `reply`, token by token. Every logit depends on all the tokens before it."""

    def __init__(self, damage=0.0, kind="bpe", reply=REPLY, template=PLAIN):
        self.damage, self.template = damage, Template(template)
        self.tokenizer = Tokenizer.from_str(tokenizer_json(kind))
        self.script = [*self.encode(reply), END]
        self.opening = self.encode("<|im_start|>assistant")

    def encode(self, text, start=False):
        return self.tokenizer.encode(text, add_special_tokens=start).ids

    def render(self, body):
        switches, messages = body.get("chat_template_kwargs", {}), deepcopy(body["messages"])
        for call in (call for message in messages for call in message.get("tool_calls", [])):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        return self.template.render(messages=messages, tools=body.get("tools"), bos_token="<s>", **switches)

    def data(self, id):
        piece = self.tokenizer.id_to_token(id)
        return bytes(map(_BYTE_OF.get, piece)) if set(piece) <= _BYTE_OF.keys() else piece.encode()

    def text(self, ids):
        return b"".join(self.data(id) for id in ids if id != END).decode(errors="replace")

    def name(self, id):
        return self.data(id).decode(errors="replace")

    def logprobs(self, ids, damage=None):
        size, width = self.tokenizer.get_vocab_size(), len(self.opening)
        start = max((at + width for at in range(len(ids)) if ids[at : at + width] == self.opening), default=0)
        context = zlib.crc32(repr(ids).encode())
        # A few rivals hold nearly all that is left, as in a real model.
        logits = _noise(size, context).copy()
        logits[np.argsort(-logits)[:8]] = np.linspace(13, 9, 8)
        logits += (damage or self.damage) * _noise(size, context, 1)
        logits[self.script[min(len(ids) - start, len(self.script) - 1)]] = 14
        return logits - np.logaddexp.reduce(logits)

    def top(self, ids, count, also=None):
        logprobs = self.logprobs(ids)
        order = np.argsort(-logprobs)[:count].tolist()
        return {id: float(logprobs[id]) for id in order + ([] if also is None else [also])}

    def greedy(self, prompt, count):
        ids = []
        while len(ids) < count and END not in ids:
            ids.append(int(self.logprobs(prompt + ids).argmax()))
        return ids


class ForcedServer(FakeServer):
    """`shift` gives each position of a prompt the logprobs of an earlier one."""

    def __init__(
        self, toy=None, *, dialect="llama.cpp", most_top=20, shift=0, is_strict=False, has_slots=False
    ):
        self.is_strict, self.has_slots = is_strict, has_slots
        self.toy, self.dialect, self.most_top, self.shift, self.raw = (
            toy or ToyModel(),
            dialect,
            most_top,
            shift,
            [],
        )
        self.cached, self.slot = [], []
        super().__init__(self.chat, count=lambda body: len(self.prompt_ids(body)))

    def prompt_ids(self, body):
        return self.toy.encode(self.toy.render(body))

    def chat(self, body):
        toy, prompt = self.toy, self.prompt_ids(body)
        ids = [id for id in toy.greedy(prompt, body["max_tokens"]) if id != END]
        listed = self.entries(
            prompt, ids, body.get("top_logprobs") or 0, lambda id: {"bytes": list(toy.data(id))}
        )
        return {"content": toy.text(ids), "logprobs": {"content": listed} if body.get("logprobs") else None}

    def entries(self, prompt, ids, count, fields):
        def entry(id, logprob):
            return {"token": self.toy.name(id), "logprob": logprob} | fields(id)

        tops = (self.toy.top(prompt + ids[:place], count, id) for place, id in enumerate(ids))
        return [
            entry(id, top[id]) | {"top_logprobs": [entry(*each) for each in top.items()][:count]}
            for id, top in zip(ids, tops, strict=True)
        ]

    def prompt_tops(self, ids, count, start=1):
        """Only the end of a prompt is worked out, which is all that a client may use."""
        return [
            self.toy.top(ids[: place - self.shift], count, ids[place])
            if len(ids) - place <= 128
            else {0: -1.0}
            for place in range(start, len(ids))
        ]

    def answer_post(self, handler, body):
        if handler.path == "/apply-template" and self.is_strict:
            pairs = pairwise(body["messages"])
            if any("tool_calls" in one and other["role"] != "tool" for one, other in pairs):
                return handler.send({"error": {"message": "a call needs its result"}}, 400)
        if body.get("_debug_render_only") and self.dialect == "ollama":
            return handler.send(
                {"_debug_info": {"rendered_template": self.toy.render(body).removeprefix("<s>")}}
            )
        route = getattr(self, self.dialect.replace(".", "_").replace("-", "_"), None)
        if (
            handler.path == "/v1/chat/completions"
            or not route
            or (answer := route(handler.path, body)) is None
        ):
            return super().answer_post(handler, body)
        self.raw.append((handler.path, body))
        return handler.send(answer, 400 if "error" in answer else 200)

    def llama_cpp(self, path, body):
        toy = self.toy
        if path == "/apply-template":
            return {"prompt": toy.render(body).removeprefix("<s>")}
        if path == "/tokenize":
            ids = toy.encode(body["content"], body.get("add_special", False))
            pieces = [list(toy.data(id)) if "\ufffd" in toy.name(id) else toy.name(id) for id in ids]
            named = [{"id": id, "piece": piece} for id, piece in zip(ids, pieces, strict=True)]
            return {"tokens": named if body.get("with_pieces") else ids}
        if not self.has_slots and body["cache_prompt"] and self.slot[: len(body["prompt"])] == body["prompt"]:
            raise ConnectionError("a hybrid model's state cannot go back")
        self.slot = body["prompt"]
        ids = toy.encode(body["logit_bias"][0][0]) if "logit_bias" in body else toy.greedy(body["prompt"], 1)
        reply = {"tokens_evaluated": len(body["prompt"]), "stop_type": "eos" if ids == [END] else "limit"}
        if body.get("n_probs") and "\ufffd" not in toy.text(ids):
            reply["completion_probabilities"] = self.entries(
                body["prompt"],
                ids,
                body["n_probs"],
                lambda id: (
                    {"id": id} | ({"token": ""} if id < len(SPECIAL) else {"bytes": list(toy.data(id))})
                ),
            )
        return reply

    def tokenized(self, body):
        if "messages" in body:
            return {"tokens": self.prompt_ids(body)}
        return {"tokens": self.toy.encode(body["prompt"], body.get("add_special_tokens", True))}

    def vllm(self, path, body):
        if path == "/tokenize":
            return self.tokenized(body)
        if path == "/detokenize":
            return {"prompt": self.toy.text(body["tokens"])}
        if (count := body.get("prompt_logprobs", 0)) > self.most_top:
            limit = f"which is greater than max allowed: {self.most_top}"
            return {"error": {"message": f"Requested prompt logprobs of {count}, {limit}"}}
        ids = self.toy.greedy(body["prompt"], body["max_tokens"])
        listed = [
            {id: {"logprob": logprob, "decoded_token": self.toy.name(id)} for id, logprob in top.items()}
            for top in (self.prompt_tops(body["prompt"], count) if count else [])
        ]
        return {
            "choices": [{"text": self.toy.text(ids), "token_ids": ids, "prompt_logprobs": [None, *listed]}]
        }

    def sglang(self, path, body):
        if path == "/v1/tokenize":
            return self.tokenized(body)
        if path == "/v1/detokenize":
            return {"text": self.toy.text(body["tokens"])}
        toy, prompt = self.toy, body["input_ids"]
        ids = toy.greedy(prompt, body["sampling_params"]["max_new_tokens"])
        info = {"output_token_logprobs": [[-0.1, id, toy.name(id)] for id in ids]}
        if count := body.get("top_logprobs_num"):
            start = body["logprob_start_len"]
            tops = self.prompt_tops(prompt, count, start + 1)
            own = [[top[id], id, toy.name(id)] for id, top in zip(prompt[start + 1 :], tops, strict=True)]
            listed = [[[logprob, id, toy.name(id)] for id, logprob in top.items()][:count] for top in tops]
            info |= {
                "input_token_logprobs": [[None, prompt[start], ""], *own],
                "input_top_logprobs": [None, *listed],
            }
        return {"text": toy.text(ids), "meta_info": info}

    def mtplx(self, path, body):
        toy, prompt = self.toy, body["prompt"]
        if not body.get("echo"):
            return {"choices": [{"text": toy.text(toy.greedy(prompt, body["max_tokens"]))}]}
        tops = [
            {toy.name(id): logprob for id, logprob in reversed(top.items())}
            for top in self.prompt_tops(prompt, body["logprobs"])
        ]
        return {
            "choices": [{"logprobs": {"tokens": list(map(toy.name, prompt)), "top_logprobs": [{}, *tops]}}]
        }

    def ollama(self, path, body):
        if path != "/api/generate":
            return None
        prompt = self.toy.encode(body["prompt"], True)
        ids = self.toy.greedy(prompt, body["options"]["num_predict"])
        reason = "stop" if END in ids else "length"
        while ids and (ids[-1] == END or self.toy.text(ids).endswith("\ufffd")):
            ids.pop()
        listed = self.entries(prompt, ids, min(body["top_logprobs"], 20), lambda id: {})
        return {
            "response": self.toy.text(ids),
            "prompt_eval_count": len(prompt),
            "done_reason": reason,
            "logprobs": listed,
        }

    def mlx_lm(self, path, body):
        prompt = self.toy.encode(body["prompt"], True)
        assert body.get("seed") is not None
        if prompt in self.cached:
            raise ConnectionError("nothing is left of the prompt to read")
        ids = self.toy.greedy(prompt, body["max_tokens"])
        self.cached = [*(each for each in self.cached if each != (prompt + ids)[: len(each)]), prompt + ids]
        listed = self.entries(
            prompt, ids, body["top_logprobs"], lambda id: {"token": self.toy.tokenizer.id_to_token(id)}
        )
        listed = [
            entry["top_logprobs"][-1] | {"top_logprobs": entry["top_logprobs"][::-1]} for entry in listed
        ]
        choice = {"logprobs": {"content": listed}, "finish_reason": "stop" if END in ids else "length"}
        return {"choices": [choice], "usage": {"prompt_tokens": len(prompt)}}


class SwappedServer(ForcedServer):
    """llama-swap before a llama-server. Its `setParams` reach chat alone, where they damage the model."""

    def __init__(self, *args, set_params, **options):
        self.set_params = set_params
        super().__init__(*args, **options)

    def answer_get(self, handler):
        owner = "llamacpp" if handler.path.startswith("/upstream/") else "llama-swap"
        handler.send({"data": [{"id": self.name, "owned_by": owner}]})

    def answer_post(self, handler, body):
        path = handler.path.removeprefix(f"/upstream/{self.name}")
        body |= self.set_params if path == handler.path else {}
        handler.path, self.toy.damage = path, body.get("damage", 0)
        super().answer_post(handler, body)
