"""Downloads SmolLM2-135M-Instruct and writes it as a GGUF file for llama.cpp.

Usage: model.py OUT.gguf
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
Q8 = gguf.GGMLQuantizationType.Q8_0


def fetch(name):
    return Path(hf_hub_download(REPOSITORY, name)).read_bytes()


def tensors(file):
    """Each tensor of a safetensors file of bfloat16, widened to float32."""
    start = 8 + int.from_bytes(file[:8], "little")
    for name, entry in json.loads(file[8:start]).items():
        if name != "__metadata__":
            begin, end = (start + offset for offset in entry["data_offsets"])
            bits = np.frombuffer(file[begin:end], np.uint16).astype(np.uint32) << 16
            yield name, bits.view(np.float32).reshape(entry["shape"])


def interleaved(weights, heads):
    """llama.cpp rotates neighbouring rows, where the original rotates the two halves of a head."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def add_tokenizer(writer, config):
    tokenizer = json.loads(fetch("tokenizer.json"))
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    kinds = {True: gguf.TokenType.CONTROL, False: gguf.TokenType.NORMAL}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds[token in special] for token in tokens])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(json.loads(fetch("tokenizer_config.json"))["chat_template"])


def convert(out):
    config = json.loads(fetch("config.json"))
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(out, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    add_tokenizer(writer, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in tensors(fetch("model.safetensors")):
        if (part := name.split(".")[-2]) in heads:
            weights = interleaved(weights, heads[part])
        known_as = names.get_name(name, try_suffixes=(".weight",))
        if known_as is None:
            raise SystemExit(f"llama.cpp has no name for the tensor {name}")
        if weights.ndim == 1:
            writer.add_tensor(known_as, weights)
        else:
            writer.add_tensor(known_as, gguf.quantize(weights, Q8), raw_dtype=Q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(sys.argv[1])
