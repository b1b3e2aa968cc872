"""Which values may be published. Any other becomes a short digest, which is equal where the values were."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from pytest_shiftedx.publish.leaks import find_leaks
from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.records.manifest import Declaration
from pytest_shiftedx.records.workload import shipped_folder

WITHHELD = "withheld"
HOST_DETAILS = ("host", "host_memory", "runtime_features", "concurrent_workloads")
COMMITS = ("hf_revision", "benchmark_revision", "runtime_commit")
_REQUEST_FIELDS = """
    temperature top_p top_k min_p typical_p presence_penalty frequency_penalty repetition_penalty
    repeat_penalty seed stop max_tokens max_completion_tokens reasoning_effort enable_thinking
    chat_template_kwargs generation_mode depth cache_prompt logprobs top_logprobs parallel_tool_calls
    dry_multiplier xtc_probability top_n_sigma dynatemp_range mirostat date_string current_date
"""
# The words of quants, caches, settings, surfaces, backends and runtimes.
_VOCABULARY = """
    ud k s m l small large xl xs xxs nl bit bits bpw awq gptq gguf exl2 exl3 dwq mixed dynamic unquantized
    on off none auto default minimal low medium high xhigh max ar mtp core expanded repo
    gpu npu cpu ane metal cuda rocm hip vulkan sycl opencl blas openblas accelerate mps coreml avx2 avx512
    mtplx mlx omlx lm studio llama llama.cpp server ollama vllm sglang transformers serve openai fastflowlm
"""
REQUEST_FIELDS, _WORDS = set(_REQUEST_FIELDS.split()), set(_VOCABULARY.split())
# Such as q4, bf16, 4bit, b7412 or 2.9.0. Four parts would be an address.
_NUMBER = re.compile(
    r"(?:[it]?q|b?f|(?:mx|nv)?fp|int|[bdevw])?\d{1,7}(?:\.\d{1,3}){0,2}(?:bit|bpw|rc\d|[am]\d\d?)?"
)
_DIGEST = re.compile(rf"{WITHHELD}-[0-9a-f]{{12}}")
_NAME = re.compile(r"(?!.*\d\.\d+\.\d+\.\d)[A-Za-z0-9][A-Za-z0-9_.+-]{0,99}")
REPOSITORY = re.compile(r"[A-Za-z0-9][\w.-]{0,95}/[A-Za-z0-9_][\w.-]{0,95}", re.ASCII)


def withheld(value: Any) -> str:
    if isinstance(value, str) and _DIGEST.fullmatch(value):
        return value  # an export may be exported again
    return f"{WITHHELD}-{fingerprint(value)[:12]}"


def is_withheld(text: str) -> bool:
    return bool(_DIGEST.fullmatch(text))


def name(text: str) -> str:
    """A name that its author chose for a label, variant, lane, family, case or rule: no path or sentence."""
    return (
        text
        if _NAME.fullmatch(text) and not (len(text) > 15 and find_leaks(text.encode()))
        else withheld(text)
    )


def family(text: str | None, case_id: str) -> str | None:
    """A user's test function has its node id for a case id, and its name for a family."""
    return text and (name(text) if name(case_id) == case_id else withheld(text))


def hexadecimal(text: str) -> str:
    return text if re.fullmatch(r"[0-9a-fA-F]{7,64}", text) else withheld(text.lower())


def commit(text: str) -> str:
    """A build may also go by its number."""
    is_number = _is_technical(text) or re.fullmatch(r"b\d{1,6}-[0-9a-f]{7,40}", text)
    return text if is_number else hexadecimal(text.strip())


def technical(text: str) -> str:
    """Declarations are compared without regard to case or spacing, and so are their digests."""
    return text if _is_technical(text) else withheld(" ".join(text.casefold().split()))


def _is_technical(text: str) -> bool:
    words = filter(None, re.split(r"[ ,_()+-]", text.casefold()))
    return len(text) <= 64 and all(word in _WORDS or _NUMBER.fullmatch(word) for word in words)


def declaration(key: Declaration, value: str) -> str:
    if key == "hf_repo" and REPOSITORY.fullmatch(value):
        return value
    if key == "model" or key in HOST_DETAILS:
        return withheld(" ".join(value.casefold().split()))
    return commit(value) if key in COMMITS else technical(value)


def setting(value: Any) -> Any:
    is_public = _is_technical(value) if isinstance(value, str) else not isinstance(value, list | dict)
    return value if is_public else withheld(value)


def request_field(key: str) -> str:
    return key if key in REQUEST_FIELDS else withheld(key)


def request(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {
        request_field(key): setting(value) if key in REQUEST_FIELDS else withheld(value)
        for key, value in fields.items()
    }


def config_name(text: str) -> str:
    """Any other config is named by its user, or after its file."""
    template, _, release = text.partition("-holdout-")
    known = template in _shipped() or re.fullmatch(
        r"tau2-(airline|retail|telecom)|lm-eval|inspect|recording|custom|default|unnamed", text
    )
    return text if known and (not release or name(release) == release) else withheld(text)


@cache
def _shipped() -> set[str]:
    return {config.stem for config in shipped_folder("configs").glob("*.json")}
