"""Writes SmolLM2 as a GGUF file. llama.cpp's converter needs PyTorch, and conda-forge omits it."""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (it gives NumPy the type of the weights, bfloat16)
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file


def download(name):
    return Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name))


def add_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer, path):
    tokenizer = json.loads(path.read_text())
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if t in special else kinds.NORMAL for t in tokens])
    writer.add_eos_token_id(ids["<|im_end|>"])
    writer.add_bos_token_id(ids["<|im_start|>"])
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(path.parent, load_merges=True, special_token_types=()).add_to_gguf(writer)


def add_weights(writer, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, weights in load_file(download("model.safetensors")).items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # Transformers rotates the two halves of a head, and llama.cpp its neighbouring rows.
            halves = weights.reshape(-1, 2, head_size // 2, weights.shape[1])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        kind = np.float16 if weights.ndim == 2 else np.float32
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights.astype(kind))


def main():
    config = json.loads(download("config.json").read_text())
    writer = gguf.GGUFWriter(sys.argv[1], "llama")
    add_shape(writer, config)
    add_tokenizer(writer, download("tokenizer.json"))
    add_weights(writer, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
