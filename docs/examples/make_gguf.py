"""Downloads a SmolLM2 or dense Granite 4 model, and writes it as an F16 GGUF file.

python docs/examples/make_gguf.py ibm-granite/granite-4.0-350m granite-F16.gguf

It needs no torch. For other models, use llama.cpp's convert_hf_to_gguf.py.
"""

import argparse
import json
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from safetensors import deserialize


def write_gguf(model, target):
    wanted = ["*.json", "*.safetensors", "*.jinja"]
    checkpoint = Path(snapshot_download(model, allow_patterns=wanted, ignore_patterns=["*/*"]))
    config, tokenizer, chat = (
        json.loads((checkpoint / f"{name}.json").read_text())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    is_granite = config["model_type"] == "granitemoehybrid"
    if is_granite:
        chat["chat_template"] = (checkpoint / "chat_template.jinja").read_text()
    writer = gguf.GGUFWriter(target, "granite" if is_granite else "llama")
    describe_model(writer, config)
    if is_granite:
        describe_granite_scales(writer, config)
    describe_tokenizer(writer, tokenizer, chat, "dbrx" if is_granite else "smollm")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in llama_tensors(read_tensors(checkpoint / "model.safetensors")):
        if count := heads.get(name.split(".")[-2]):
            # Rotary embeddings pair the two halves of a head here, and neighbouring rows in llama.cpp.
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        array = tensor.astype(np.float16) if tensor.ndim > 1 else tensor
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def read_tensors(path):
    """Yield each tensor's name and its values as float32, of which bfloat16 is the upper half."""
    for name, tensor in sorted(deserialize(path.read_bytes())):
        assert tensor["dtype"] == "BF16", f"{name} is {tensor['dtype']}"
        bits = np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16
        yield name, bits.view(np.float32).reshape(tensor["shape"])


def llama_tensors(tensors):
    """Yield the tensors under Llama's names. Granite keeps the gate and up projections in one."""
    for name, tensor in tensors:
        if "shared_mlp.input_linear" in name:
            for part, half in zip(("gate_proj", "up_proj"), np.split(tensor, 2), strict=True):
                yield name.replace("shared_mlp.input_linear", f"mlp.{part}"), half
        else:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), tensor


def describe_granite_scales(writer, config):
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])


def describe_model(writer, config):
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    for add, key in (
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
        (writer.add_vocab_size, "vocab_size"),
    ):
        add(config[key])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def describe_tokenizer(writer, tokenizer, chat, splitter):
    ids = tokenizer["model"]["vocab"] | {added["content"]: added["id"] for added in tokenizer["added_tokens"]}
    types = [gguf.TokenType.NORMAL] * len(ids)
    for added in tokenizer["added_tokens"]:
        types[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types(types)
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(ids[chat["bos_token"]])
    writer.add_eos_token_id(ids[chat["eos_token"]])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat["chat_template"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the model's id on Hugging Face")
    parser.add_argument("target", type=Path, help="the file to write")
    write_gguf(**vars(parser.parse_args()))
