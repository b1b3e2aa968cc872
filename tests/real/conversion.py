"""Converts a SmolLM2 or dense Granite 4 checkpoint to an F16 GGUF file, for llama-server and Ollama."""

import json

import gguf
from safetensors.torch import load_file


def write_gguf(checkpoint, target):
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
    for name, tensor in llama_tensors(load_file(checkpoint / "model.safetensors")):
        if count := heads.get(name.split(".")[-2]):
            # Rotary embeddings pair the two halves of a head here, and neighbouring rows in llama.cpp.
            tensor = tensor.unflatten(0, (count, 2, -1)).transpose(1, 2).flatten(0, 2)
        array = (tensor.half() if tensor.ndim > 1 else tensor.float()).numpy()
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_tensors(tensors):
    """Yield the tensors under Llama's names. Granite keeps the gate and up projections in one."""
    for name, tensor in tensors.items():
        if "shared_mlp.input_linear" in name:
            for part, half in zip(("gate_proj", "up_proj"), tensor.chunk(2), strict=True):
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
