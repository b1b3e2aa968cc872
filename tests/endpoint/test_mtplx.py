import pytest

from pytest_shiftedx.endpoint.messages import Prompt
from pytest_shiftedx.errors import EndpointError, Invalid, Skipped
from pytest_shiftedx.records.variants import Variant
from tests.support.endpoints import deployment_of, endpoint_of
from tests.support.mtplx import MtplxServer

AR = Variant(name="ar", request={"generation_mode": "ar", "depth": 0}, thinking=False)
D2 = Variant(
    name="d2", request={"generation_mode": "mtp", "depth": 2}, thinking=True, reasoning_effort="high"
)


@pytest.mark.parametrize("stream", [True, False])
def test_fields_headers_and_telemetry(serve, stream):
    server = serve(
        lambda body: {"content": "51", "reasoning_content": "3 * 17"}, kind=MtplxServer, hints=True
    )
    endpoint = endpoint_of(server, variant=D2, stream=stream)
    endpoint.chat("?")
    reply, sent, headers = endpoint.chat("?"), server.requests[0], server.headers[0]
    names = ("generation_mode", "depth", "enable_thinking", "reasoning_effort", "top_k")
    assert [sent[name] for name in names] == ["mtp", 2, True, "xhigh", 20]
    ours = {name: value for name, value in headers.items() if name.startswith("X-")}
    assert ours == {"X-MTPLX-Allow-Client-Controls": "1", "X-MTPLX-Cache-Mode": "bypass"}
    seen = reply.telemetry
    assert (reply.content, reply.reasoning, seen.cached_tokens, seen.wire_faults) == ("51", "3 * 17", 0, [])
    assert (seen.drafted_by_depth, seen.accepted_by_depth) == ([32, 32], [28, 20])
    assert (seen.draft_n, seen.draft_n_accepted, seen.server_decode_tok_s, seen.server_prefill_tok_s) == (
        64,
        48,
        50,
        200,
    )
    assert (seen.peak_memory_bytes, seen.active_memory_bytes) == (26 * 10**9, 24 * 10**9)


def test_speeds_of_zero_are_unmeasured(serve):
    server = serve(kind=MtplxServer, stats={"decode_tok_s": 0, "prefill_tok_s": None})
    seen = endpoint_of(server, variant=AR).chat("?").telemetry
    assert (seen.server_decode_tok_s, seen.server_prefill_tok_s, seen.drafted_by_depth) == (None, None, [])


@pytest.mark.parametrize(
    ("efforts", "asked", "applied"),
    [
        (("low", "medium", "xhigh"), "high", "xhigh"),
        (("low", "medium", "xhigh"), "none", "low"),
        (("low", "medium", "xhigh"), "auto", "medium"),
        (("low", "medium", "high"), "xhigh", "high"),
        ((), "medium", None),
    ],
)
def test_effort_is_resolved_as_the_server_would(serve, efforts, asked, applied):
    deployment = deployment_of(serve(kind=MtplxServer, efforts=efforts))
    assert deployment.as_applied(Variant(thinking=True, reasoning_effort=asked)).reasoning_effort == applied


@pytest.mark.parametrize(
    ("switches", "variant", "message"),
    [
        ({"managed": True}, AR, "ignored these request fields"),
        ({"depth_cap": 1}, D2, "mode mtp at depth 2, but the server ran mode mtp at depth 1"),
        ({"silent": True}, AR, "does not confirm it"),
        ({"stats": {"mtp_depth": None}}, D2, "but the server ran mode mtp$"),
        (
            {"stats": {"generation_mode": "ar", "mtp_depth": 0, "mtp_disabled_reason": "batch"}},
            D2,
            r"ar.*\(batch\)",
        ),
        ({"stats": {"request_enable_thinking": False}}, D2, "thinking on, but the server ran with it off"),
    ],
)
def test_an_unconfirmed_variant_is_invalid(serve, switches, variant, message):
    endpoint = endpoint_of(serve(kind=MtplxServer, **switches), variant=variant)
    with pytest.raises(Invalid, match=message) as raised:
        endpoint.chat("?")
    assert (raised.value.rule, len(endpoint.replies)) == ("variant-not-applied", 1)


@pytest.mark.parametrize("dialect", ["openai", "llama.cpp", "vllm", "mlx-lm", "ollama", "transformers"])
def test_no_other_runtime_passes_for_having_applied_it(serve, dialect):
    with pytest.raises(Invalid) as raised:
        endpoint_of(serve(), dialect=dialect, variant=AR).chat("?")
    assert raised.value.rule == "variant-not-applied"


@pytest.mark.parametrize("switches", [{"memory": 1}, {"stats": {"memory_stop": {"message": "no room"}}}])
def test_running_out_of_memory_is_an_error(serve, switches):
    with pytest.raises(EndpointError, match="out of memory"):
        endpoint_of(serve(kind=MtplxServer, **switches)).chat("?")


def test_another_model_is_caught_by_the_stats(serve):
    with pytest.raises(Invalid) as raised:
        endpoint_of(serve(kind=MtplxServer, stats={"request_model_matches_served_model": False})).chat("?")
    assert raised.value.rule == "wrong-model"


def test_images_under_ar_are_skipped_with_the_reason(serve):
    prompt = Prompt.of("s", [{"type": "image_url", "image_url": {"url": "data:,"}}])
    with pytest.raises(Skipped, match="refuses images under AR"):
        endpoint_of(serve(kind=MtplxServer), variant=AR).chat(prompt)


def test_logprobs_that_it_would_refuse_are_not_asked_for(serve):
    prompt = Prompt.of("s", "u", request={"logprobs": True, "top_logprobs": 5, "max_tokens": 12})
    assert endpoint_of(serve(kind=MtplxServer)).chat(prompt).content == "ok"


@pytest.mark.parametrize("switches", [{}, {"depth_cap": 2}])
def test_parity_run(serve, run, switches):
    server = serve(kind=MtplxServer, **switches)
    options = "--shiftedx-variants=mtplx-parity-v1", "--shiftedx-min-accuracy=0"
    done = run(server, *options, lanes={"quality": {"count": 1}})
    depths = {row["variant"]: len(row["telemetry"]["accepted_by_depth"]) for row in done.rows}
    assert depths == {"ar": 0, "d1": 1, "d2": 2, "d3": switches.get("depth_cap", 3)}
    assert [row["variant"] for row in done.rows if row["violation"]] == (["d3"] if switches else [])
    assert (done.status == 10) == bool(switches)
    assert done.manifest["server"]["weights_path"] == "/models/private"
    assert "private" not in str([done.rows, done.manifest["probes"]])
