"""A reply counts only if its tools, its images and its whole prompt reached the model."""

import base64
import io
import json
from contextlib import nullcontext, suppress
from itertools import takewhile

import pytest
from PIL import Image

from pytest_shiftedx.endpoint.chat import DEFAULT_SYSTEM
from pytest_shiftedx.endpoint.messages import Prompt
from pytest_shiftedx.errors import EndpointError, Invalid, Skipped
from pytest_shiftedx.records.variants import Variant
from tests.support.endpoints import captured, endpoint_of
from tests.support.faults import http_error, raw
from tests.support.server import has_image, is_probe

WITH_TOOL = Prompt.of("s", "u", tools=[{"type": "function", "function": {"name": "f"}}])
WITH_IMAGE = Prompt.of("s", [{"type": "image_url", "image_url": {"url": "data:,"}}])


def words(body):
    return [word for message in body["messages"] for word in message["content"].split()]


def of_length(tokens):
    return Prompt.of("s", " ".join(["word"] * (tokens - 1)), exact_tokens=tokens)


class WordTokenizer:
    def count(self, messages, variant):
        return len(words({"messages": messages}))


def leaving_out_cached(window=10**6):
    """Return a count of only the words that follow what the last prompt had in common with this one."""
    last = []

    def count(body):
        kept = (words(body) + json.dumps(body.get("tools", "")).split()[1:])[:window]
        shared = len(list(takewhile(bool, map(str.__eq__, last, kept))))
        last[:] = kept
        return max(len(kept) - shared, 1)

    return count


def colour_of(body):
    url = body["messages"][1]["content"][0]["image_url"]["url"]
    red, green, _ = Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))).getpixel((99, 99))
    return "Green." if green > red else "Purple."


def test_dropped_tools_are_found_once_for_each_variant(serve):
    server, findings = serve(count=lambda body: 21), {}
    for name in ("a", "a", "b"):
        with pytest.raises(Invalid, match="21 tokens without a tool and 21 with one") as raised:
            endpoint_of(server, findings=findings, variant=Variant(name=name)).chat(WITH_TOOL)
        assert raised.value.rule == "tools-dropped"
    assert (list(findings), len(server.requests), server.case_requests) == (["tools/a", "tools/b"], 4, [])


def test_tools_show_even_where_cached_tokens_are_left_out(serve):
    findings = {}
    endpoint = endpoint_of(serve(count=leaving_out_cached()), findings=findings)
    assert endpoint.replies == [] and [endpoint.chat(WITH_TOOL)] == endpoint.replies
    assert findings["tools"].answer == "yes"


@pytest.mark.parametrize(("prompt", "name"), [(WITH_TOOL, "tools"), (WITH_IMAGE, "images")])
def test_without_counts_the_premise_is_unknown_and_the_case_is_asked(serve, prompt, name):
    findings = {}
    assert endpoint_of(serve(count=lambda body: None), findings=findings).chat(prompt).content == "ok"
    assert findings[name].answer == "unknown"


@pytest.mark.parametrize("prompt", [WITH_TOOL, WITH_IMAGE])
@pytest.mark.parametrize("status", [500, 507])
def test_a_failed_probe_is_an_error_and_is_made_again(serve, prompt, status):
    failing = http_error(status, "out of memory while encoding the image")
    server, findings = serve(lambda body: failing if has_image(body) or "tools" in body else "ok"), {}
    with pytest.raises(EndpointError, match="out of memory"):
        endpoint_of(server, findings=findings).chat(prompt)
    assert findings == {}
    server.model = lambda body: "ok"
    assert endpoint_of(server, findings=findings).chat(prompt).content == "ok"


@pytest.mark.parametrize(
    ("answer", "growth", "evidence"),
    [
        ("ok", 0, "15 tokens without an image and 15 with one"),
        ("ok", 7, "22 with one, which fits a text placeholder"),
        (captured("llama-server/image-to-text-model"), 0, "HTTP 500: image input is not supported"),
        (captured("mlx-lm/image-to-text-model"), 0, "HTTP 404: Only 'text'"),
    ],
)
def test_unseen_images_skip_the_case_unless_vision_is_demanded(serve, answer, growth, evidence):
    server = serve(
        lambda body: answer if has_image(body) else "ok", count=lambda body: 15 + growth * has_image(body)
    )
    with pytest.raises(Skipped, match=evidence):
        endpoint_of(server).chat(WITH_IMAGE)
    with pytest.raises(Invalid, match=evidence) as raised:
        endpoint_of(server, profile="vision").chat(WITH_IMAGE)
    assert (raised.value.rule, server.case_requests) == ("image-ignored", [])


@pytest.mark.parametrize("seeing", [colour_of, lambda body: "green", lambda body: ""])
def test_images_are_confirmed_however_dull_the_model(serve, seeing):
    server = serve(lambda body: seeing(body) if is_probe(body) and has_image(body) else "ok")
    assert endpoint_of(server, profile="vision").chat(WITH_IMAGE).content == "ok"


def test_a_cache_that_keeps_the_last_image_is_found(serve):
    by_text = {}
    server = serve(
        lambda body: (
            by_text.setdefault(body["messages"][0]["content"], colour_of(body)) if has_image(body) else "ok"
        )
    )
    with pytest.raises(Invalid, match="describes the image before it"):
        endpoint_of(server, profile="vision").chat(WITH_IMAGE)


@pytest.mark.parametrize(("cached", "answer"), [(25, "yes"), (119, "no")])
def test_a_new_image_must_not_count_as_cached(serve, cached, answer):
    def model(body):
        usage = {
            "prompt_tokens": 120 if has_image(body) else 40,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
        return raw({"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}], "usage": usage})

    findings = {}
    with suppress(Skipped):
        endpoint_of(serve(model), findings=findings).chat(WITH_IMAGE)
    assert findings["images"].answer == answer


@pytest.mark.parametrize(
    ("count", "window", "rule", "message"),
    [
        (lambda n: n + 1, None, "prompt-length-mismatch", "reports 3001; .*doubled start token"),
        (lambda n: n + 21, None, "prompt-length-mismatch", "reports 3021; .*another chat template"),
        (lambda n: n - 3, None, "prompt-length-mismatch", "reports 2997; .*another chat template"),
        (lambda n: None, None, "prompt-length-mismatch", "reports no prompt_tokens"),
        (lambda n: min(n, 2050), None, "silent-truncation", "reports 2050; .*truncation"),
        (lambda n: min(n, 2990), 2990, "silent-truncation", "reports 2990; .*window is 2990"),
    ],
)
def test_a_wrong_length_gives_both_numbers_and_the_likely_cause(serve, count, window, rule, message):
    endpoint = endpoint_of(serve(count=lambda body: count(len(words(body)))), window=window)
    with pytest.raises(Invalid, match=f"sent 3000 .*{message}") as raised:
        endpoint.chat(of_length(3000))
    assert (raised.value.rule, endpoint.replies[0].telemetry.requested_prompt_tokens) == (rule, 3000)


def test_a_count_shortened_by_the_cache_is_not_truncation(serve):
    endpoint = endpoint_of(serve(count=leaving_out_cached()))
    assert endpoint.chat(of_length(3000)).telemetry.prompt_tokens == 3000
    with pytest.raises(Invalid, match=r"reports 1; .*cached tokens are left out.*sent twice") as raised:
        endpoint.chat(of_length(3000))
    assert raised.value.rule == "prompt-length-mismatch"


def test_truncation_is_found_on_a_server_that_also_leaves_out_cached_tokens(serve):
    with pytest.raises(Invalid) as raised:
        endpoint_of(serve(count=leaving_out_cached(window=2050))).chat(of_length(3000))
    assert raised.value.rule == "silent-truncation"


def test_reported_cached_tokens_that_make_up_the_difference_need_no_probe(serve):
    usage = {"prompt_tokens": 4, "prompt_tokens_details": {"cached_tokens": 2996}}
    server = serve(lambda body: raw({"choices": [{"message": {}, "finish_reason": "stop"}], "usage": usage}))
    with pytest.raises(Invalid, match="2996 were cached"):
        endpoint_of(server).chat(of_length(3000))
    assert len(server.requests) == 1


def test_the_tokenizer_is_checked_with_one_short_request(serve):
    server, findings = serve(count=lambda body: len(words(body))), {}
    for _ in range(2):
        endpoint_of(server, findings=findings).require_tokenizer(WordTokenizer())
    assert [body["max_tokens"] for body in server.requests] == [1]
    server.count = lambda body: len(words(body)) + 1
    with pytest.raises(Invalid, match="doubled start token") as raised:
        endpoint_of(server).require_tokenizer(WordTokenizer())
    assert raised.value.rule == "prompt-length-mismatch"


@pytest.mark.parametrize(
    ("sent", "reported", "cut"),
    [(900, 1024, True), (1183, 308, True), (900, 514, True), (900, 1000, False), (1500, 1600, False)],
)
def test_a_prompt_of_unknown_length_is_not_counted_if_plainly_cut(serve, sent, reported, cut):
    endpoint = endpoint_of(serve(count=lambda body: reported), window=1024)
    with pytest.raises(Invalid, match="likely cause: truncation") if cut else nullcontext():
        assert endpoint.chat("word " * sent).content == "ok"


def test_a_growing_history_is_not_taken_for_cut_where_cached_tokens_are_left_out(serve):
    endpoint = endpoint_of(serve(count=leaving_out_cached()), window=1024)
    brief = {"max_tokens": 1}  # so that no other request is needed to fit the budget
    assert [
        endpoint.chat(Prompt.of(DEFAULT_SYSTEM, "word " * sent, request=brief)).telemetry.prompt_tokens
        for sent in (800, 900)
    ] == [805, 100]
