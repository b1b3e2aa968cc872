"""What a started server runs with. llama-server reads config.ini, then its environment, then its flags."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.records.files import from_home

# Each setting's names: its flags without their dashes, and its variables.
WINDOW = ("c", "ctx-size", "LLAMA_ARG_CTX_SIZE")
SLOTS = ("np", "parallel", "LLAMA_ARG_N_PARALLEL")
CACHES = [(f"ct{part}", f"cache-type-{part}", f"LLAMA_ARG_CACHE_TYPE_{part.upper()}") for part in "kv"]
_DEPTH = ("spec-draft-n-max", "draft-max", "draft", "LLAMA_ARG_SPEC_DRAFT_N_MAX", "LLAMA_ARG_DRAFT_MAX")
_DRAFT_FILE = ("md", "model-draft", "spec-draft-model", "LLAMA_ARG_SPEC_DRAFT_MODEL")
_DRAFT_REPO = ("hfd", "hfrd", "hf-repo-draft", "spec-draft-hf", "LLAMA_ARG_SPEC_DRAFT_HF_REPO")
_SPECULATION = ("spec-type", "LLAMA_ARG_SPEC_TYPE")
LATEST_DEFAULT_DEPTH = "3"

SYSTEM_CONFIG = Path("/etc/llama.cpp/config.ini")
_LLAMA_VARIABLES = ("LLAMA_", "GGML_", "MTMD_", "CUDA_VISIBLE_", "HIP_VISIBLE_", "ROCR_VISIBLE_", "HSA_")
_OTHER_VARIABLES = ("VLLM_", "SGLANG_", "OLLAMA_", "MLX_", "MTPLX_")
_SECRET = re.compile(
    r"key|secret|passw|credential|auth|cookie|header|mcp|token(?!s|izer)|^hft$|connect|ui.config", re.I
)
_CHANGES_NO_REPLY = re.compile(r"(^|[-_])(log|logging|host|port|cors|ssl|ui|endpoint)($|[-_])", re.I)


@dataclass(frozen=True)
class ServerSettings:
    words: Sequence[str]
    """Its command, or just its arguments."""
    is_llama: bool

    def place_of(self, names: Sequence[str]) -> int | None:
        """Return the place of the word that holds the value of the last of these flags."""
        for place, word in reversed(list(enumerate(self.words))):
            flag, equals, _ = word.partition("=")
            if flag.startswith("-") and flag.lstrip("-").replace("_", "-") in names:
                return place if equals else place + 1 if place + 1 < len(self.words) else None
        return None

    def typed(self, names: Sequence[str]) -> str | None:
        place = self.place_of(names)
        return None if place is None else re.sub(r"^--[\w-]+=", "", self.words[place])

    def value(self, names: Sequence[str]) -> str | None:
        assigned = (word.partition("=")[::2] for word in self.words if re.match(r"[A-Z_]+=", word))
        outside = [*_config(), *_variables(("LLAMA_ARG_",)), *assigned] if self.is_llama else []
        return self.typed(names) or next((value for name, value in reversed(outside) if name in names), None)

    def facts(self) -> dict[str, str]:
        """Return the KV cache's type and the draft depth, where they are known."""
        caches = [self.value(names) for names in CACHES]
        depth = self.typed((*_DEPTH, "num-draft-tokens"))
        drafts = self.value(_DRAFT_FILE + _DRAFT_REPO) or "draft" in (self.value(_SPECULATION) or "")
        if self.is_llama and drafts:
            depth = self.value(_DEPTH) or self._default_depth()
        facts = {
            "kv_cache": "/".join(dict.fromkeys(each or "f16" for each in caches))
            if self.is_llama or any(caches)
            else self.typed(("kv-cache-dtype", "kv-bits")),
            "mtp_depth": depth,
        }
        return {key: value for key, value in facts.items() if value}

    def inherited(self) -> dict[str, str]:
        """Return the settings from outside the command that could change a reply, and no secret."""
        variables = _variables(_LLAMA_VARIABLES if self.is_llama else _LLAMA_VARIABLES + _OTHER_VARIABLES)
        return {
            # A URL may hold a password or a signature.
            source + name: fingerprint(value) if "://" in value else value
            for source, found in (("config.ini:", _config() if self.is_llama else []), ("", variables))
            for name, value in found
            if not (_SECRET.search(name) or _CHANGES_NO_REPLY.search(name))
        }

    def _default_depth(self) -> str:
        """It differs from build to build."""
        named = (
            str(from_home(word)) if word[0] == "~" else word
            for word in self.words
            if Path(word).name == "llama-server"
        )
        with suppress(OSError, subprocess.TimeoutExpired):
            if program := shutil.which(next(named, "")):
                usage = subprocess.run([program, "--help"], capture_output=True, timeout=60).stdout
                if found := re.search(rb"tokens to draft for[^(]*\(default:\s+(\d+)", usage):
                    return found[1].decode()
        return LATEST_DEFAULT_DEPTH


def _variables(prefixes: tuple[str, ...]) -> list[tuple[str, str]]:
    return sorted((name, value) for name, value in os.environ.items() if name.startswith(prefixes))


def _config() -> Iterator[tuple[str, str]]:
    """Yield the entries of llama.cpp's two files that apply to every model. Later ones win."""
    home = Path(os.environ.get("XDG_CONFIG_HOME") or from_home("~/.config"))
    for path in (SYSTEM_CONFIG, home / "llama.cpp" / "config.ini"):
        try:
            text = path.read_text(errors="replace")
        except OSError:
            continue
        parts = re.split(r"(?m)^\[[ \t]*(.*?)[ \t]*\]", text)
        sections = {"default": parts[0]} | dict(zip(parts[1::2], parts[2::2], strict=True))
        for section in ("*", "default"):
            for name, value in re.findall(r"(?m)^([\w.-]+)[ \t]*=([^;#\n]*)", sections.get(section, "")):
                yield name, value.strip()
