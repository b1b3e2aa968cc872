"""The runtimes that we know, in the order in which they are asked whether they recognise a server."""

from pytest_shiftedx.endpoint.dialect import Dialect
from pytest_shiftedx.endpoint.dialects.llama_cpp import LlamaCpp
from pytest_shiftedx.endpoint.dialects.lm_studio import LmStudio
from pytest_shiftedx.endpoint.dialects.mlx_lm import MlxLm
from pytest_shiftedx.endpoint.dialects.mtplx import Mtplx
from pytest_shiftedx.endpoint.dialects.ollama import Ollama
from pytest_shiftedx.endpoint.dialects.sglang import Sglang
from pytest_shiftedx.endpoint.dialects.transformers_serve import TransformersServe
from pytest_shiftedx.endpoint.dialects.vllm import Vllm

DIALECTS: tuple[type[Dialect], ...] = (
    Mtplx,
    LlamaCpp,
    Vllm,
    Sglang,
    LmStudio,
    MlxLm,
    TransformersServe,
    Ollama,
    Dialect,
)
