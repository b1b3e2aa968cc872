"""What is read from a model's file, and from all that its server is started with."""

import os
import shlex
from itertools import chain

import gguf
import pytest

from pytest_shiftedx.endpoint.http.client import Key
from pytest_shiftedx.endpoint.launch import LaunchedServer
from pytest_shiftedx.study import server_settings
from pytest_shiftedx.study.deployments import DeploymentReader, distinct
from tests.support.quiz import wait_for
from tests.support.served import write_model

USAGE = "--spec-draft-n-max N   number of tokens to draft for speculative decoding (default: 16)"


@pytest.fixture(autouse=True)
def machine(folder, monkeypatch):
    (folder / "llama.cpp").mkdir()
    (folder / "llama-server").write_text(f"#!/bin/sh\necho '{USAGE}'\n")
    (folder / "llama-server").chmod(0o755)
    monkeypatch.setattr(os, "environ", {"PATH": str(folder), "XDG_CONFIG_HOME": str(folder)})
    monkeypatch.setattr(server_settings, "SYSTEM_CONFIG", folder / "system.ini")
    write_model(folder / "m.gguf")


def reader(arguments="", workers=1, serve=None):
    return DeploymentReader(serve, arguments, workers, None, {}, Key(None))


def read(*names, **options):
    return distinct(list(chain.from_iterable(map(reader(**options).typed, map(str, names)))))


def configure(folder, ini="", **variables):
    (folder / "llama.cpp" / "config.ini").write_text(ini)
    os.environ.update(variables)


@pytest.mark.parametrize(
    ("ini", "variables", "options", "cache"),
    [
        ("", {"LLAMA_ARG_CACHE_TYPE_K": "q4_0"}, {}, "q4_0/f16"),
        ("", {}, {"arguments": "--cache_type_k q8_0 --cache_type_v q8_0"}, "q8_0"),
        (
            "ctk = q8_0 ; small\n[*]\nctk = q4_0\ncache-type-v = q5_1\n[other]\nctv = q4_0",
            {},
            {},
            "q8_0/q5_1",
        ),
        ("ctv = q8_0", {"LLAMA_ARG_CACHE_TYPE_V": "q4_0"}, {}, "f16/q4_0"),
        ("", {"LLAMA_ARG_CACHE_TYPE_K": "q4_0"}, {"arguments": "-ctk f16"}, "f16"),
        ("", {}, {"serve": "LLAMA_ARG_CACHE_TYPE_V=q8_0 llama-server -m {model} --port {port}"}, "f16/q8_0"),
        ("ctk = q4_0", {}, {"serve": "vllm serve {model} --port {port} --kv_cache_dtype=fp8"}, "fp8"),
    ],
)
def test_the_cache_is_the_one_that_the_server_runs_with(folder, ini, variables, options, cache):
    configure(folder, ini, **variables)
    assert read("m.gguf", **options)[0].declared["kv_cache"] == cache


def test_the_users_file_amends_the_systems_and_reaches_a_build_that_reads_neither(folder):
    (folder / "system.ini").write_text("ctk = q4_0\nctv = q4_0\n")
    configure(folder, "LLAMA_ARG_CACHE_TYPE_K = q8_0")
    assert "-ctk q8_0 -ctv q4_0" in read("m.gguf")[0].command


@pytest.mark.parametrize(
    ("arguments", "variables", "depth"),
    [
        ("-md d.gguf", {}, "16"),
        ("--spec_type draft-mtp", {}, "16"),
        ("--spec-draft-n-max 2", {"LLAMA_ARG_SPEC_DRAFT_MODEL": "d.gguf"}, "2"),
        ("-hfd owner/draft", {"LLAMA_ARG_SPEC_DRAFT_N_MAX": "5"}, "5"),
        ("", {"LLAMA_ARG_SPEC_DRAFT_N_MAX": "5"}, None),
    ],
)
def test_a_server_that_drafts_has_a_depth(folder, arguments, variables, depth):
    configure(folder, **variables)
    assert read("m.gguf", arguments=arguments)[0].declared.get("mtp_depth") == depth


@pytest.mark.parametrize(
    ("arguments", "variables", "flags"),
    [
        ("", {}, "-np 4 -c 65536"),
        ("-c 8192", {}, "-c 32768 -np 4"),
        ("--ctx_size 1000 -fa on", {}, "--ctx_size 4000 -fa on -np 4"),
        ("", {"LLAMA_ARG_CTX_SIZE": "2048"}, "-np 4 -c 8192"),
        ("-np 2", {}, "-np 2 -c 32768"),
        ("-np 2 -c 8192", {}, "-np 2 -c 8192"),
    ],
)
def test_each_worker_has_the_window_that_was_asked_for(folder, arguments, variables, flags):
    configure(folder, **variables)
    assert f"--jinja {flags} --host" in read("m.gguf", arguments=arguments, workers=4)[0].command


def test_what_a_server_inherits_is_kept_without_secrets(folder):
    kept = {"GGML_CUDA_FORCE_MMQ": "1", "LLAMA_ARG_IMAGE_MAX_TOKENS": "64"}
    secrets = dict.fromkeys(["LLAMA_API_KEY", "HF_TOKEN", "VLLM_API_KEY", "LLAMA_ARG_CONNECT_CODE"], "hush")
    others = {
        "LLAMA_ARG_LOG_FILE": "log",
        "VLLM_USE_V1": "0",
        "LLAMA_ARG_MMPROJ_URL": "https://me:hush@host/f",
    }
    configure(folder, "api-key = hush\nhf-token = hush\nhft = hush\nfa = off\n", **kept, **secrets, **others)
    llama, vllm = (read("m.gguf", serve=serve)[0] for serve in (None, "vllm serve {model} --port {port}"))
    assert "hush" not in llama.model_dump_json() + vllm.model_dump_json()
    assert llama.inherited.pop("LLAMA_ARG_MMPROJ_URL")
    assert llama.inherited == kept | {"config.ini:fa": "off"}
    assert vllm.inherited["VLLM_USE_V1"] == "0"
    assert read("http://127.0.0.1:9")[0].inherited == {}


@pytest.mark.parametrize(("variables", "seen"), [({}, "0 4\n"), ({"LLAMA_ARG_CACHE_RAM": "-1"}, "-1 4\n")])
def test_a_started_server_keeps_small_caches_unless_told_otherwise(folder, variables, seen):
    configure(folder, **variables)
    file = folder / "seen"
    server = LaunchedServer(
        f"echo $LLAMA_ARG_CACHE_RAM $LLAMA_ARG_CTX_CHECKPOINTS > {shlex.quote(str(file))} # {{port}}"
    )
    wait_for(lambda: file.exists() and file.read_text())
    server.close()
    assert file.read_text() == seen


@pytest.mark.parametrize(
    ("name", "label", "quant"),
    [
        ("m-UD-IQ2_M.gguf", "UD-IQ2_M", "UD-IQ2_M"),
        ("m.q4_k_l.gguf", "q4_k_l", "Q4_K_L"),
        ("m-IQ3_XS-imatrix.gguf", "IQ3_XS", "IQ3_XS"),
        ("plain.gguf", "plain", "Q4_K_S"),
        ("sha256-" + "0a" * 32, "Q4_K_S", "Q4_K_S"),
        ("model-3.5", "model-3.5", "Q4_K_S"),
    ],
)
def test_a_file_is_known_by_its_magic_bytes_and_its_quant_by_its_name(folder, name, label, quant):
    [found] = read(write_model(folder / name, "Q4_K_S"))
    assert (found.label, found.declared["quant"], len(found.files)) == (label, quant, 1)


@pytest.mark.parametrize("name", ["mtp-m-Q8_0", "m-dflash-Q8_0", "eagle3-m-F16", "mmproj-F16", "dspark-m"])
def test_a_file_that_goes_with_a_model_is_left_out_unless_it_is_labelled(folder, name):
    files = [write_model(folder / f"{each}.gguf") for each in ("m-BF16", name, "m-Q8_0")]
    (folder / "imatrix.gguf").write_bytes(b"an older format")
    assert [each.label for each in read(*files, "imatrix.gguf")] == ["BF16", "Q8_0"]
    assert len(read(files[0], f"mine={name}.gguf")) == 2


def test_a_word_in_the_baselines_name_marks_no_draft_head(folder):
    files = [write_model(folder / f"{each}.gguf") for each in ("m-mtp-BF16", "m-mtp-Q8_0", "mtp-m-Q4_0")]
    assert [each.label for each in read(*files)] == ["BF16", "Q8_0"]


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["a-Q8_0", "b-Q8_0", "a-Q8_0", "b-Q8_0"], ["Q8_0", "b-Q8_0"]),
        (["x/m", "y/m", "z/y/m"], ["m", "y-m", "m-2"]),
    ],
)
def test_files_of_one_quant_have_labels_of_their_own(folder, names, labels):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_model(folder / f"{name}.gguf")
    assert [each.label for each in read(*(f"{name}.gguf" for name in names))] == labels


@pytest.mark.parametrize(("blocks", "drafting", "is_same"), [(41, 1, True), (43, 3, True), (41, 0, False)])
def test_blocks_that_only_draft_make_no_other_model(folder, blocks, drafting, is_same):
    for name, count, extra in (("a", 40, 0), ("b", blocks, drafting)):
        writer = gguf.GGUFWriter(folder / f"{name}.gguf", "qwen35")
        writer.add_name(name)
        writer.add_block_count(count)
        writer.add_uint32("qwen35.nextn_predict_layers", extra)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
    reading = reader()
    [baseline], [candidate] = map(reading.typed, ("a.gguf", "b.gguf"))
    reading.align_names(baseline, [candidate])
    assert ("model" not in candidate.declared) == is_same
