"""New models: one size derives the shape, the vocabulary, the batch and the learning rate."""

import re
from typing import Any, NamedTuple

import torch
from torch import nn
from transformers import AutoModelForCausalLM, GPTNeoConfig, LlamaConfig

from penjing.core.errors import InputError
from penjing.models.load import Model, Tokenizer
from penjing.models.mindllm import MindLLMConfig, MindLLMForCausalLM

ARCHITECTURES = ("llama", "mindllm", "gpt-neo")


class Shape(NamedTuple):
    layers: int
    width: int
    heads: int


# The paper gives the 1.3B's shape. Of the 3B it gives only the size, so that shape is our own.
_PRESETS = {("gpt-neo", 1_300_000_000): Shape(24, 2048, 16), ("mindllm", 3_000_000_000): Shape(32, 2560, 20)}


def parse_size(size: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([mb])", size.strip().lower())
    parameters = round(float(found[1]) * {"m": 1e6, "b": 1e9}[found[2]]) if found else 0
    if not 1e5 <= parameters <= 3e9:
        raise InputError(f"--size {size}: give a number of parameters from 0.1m to 3b, such as 10m or 1.3b.")
    return parameters


def fitting_vocabulary(parameters: int) -> int:
    return next(
        size
        for limit, size in ((3e6, 4096), (5e7, 8192), (1e9, 32768), (2e9, 65536), (4e9, 125_700))
        if parameters < limit
    )


def fitting_context(parameters: int) -> int:
    return 256 if parameters < 5e7 else 1024 if parameters < 1e9 else 2048


def fitting_step_tokens(parameters: int) -> int:
    """4,096 tokens a step at 10M parameters, and a million at 3B."""
    return 1 << max(11, round(parameters / 2500).bit_length())


def fitting_learning_rate(parameters: int) -> float:
    return float(3e-3 * (parameters / 1e7) ** -0.35)


def check_architecture(arch: str) -> None:
    if arch not in ARCHITECTURES:
        raise InputError(f"--arch {arch}: choose one of {', '.join(ARCHITECTURES)}.")


def model_config(arch: str, parameters: int, tokenizer: Tokenizer, context: int) -> Any:
    vocabulary = len(tokenizer)
    tied = arch == "gpt-neo" or parameters < 2e9
    shape = _PRESETS.get((arch, parameters)) or _shape(parameters, vocabulary * (1 if tied else 2))
    shared = {
        "vocab_size": vocabulary,
        "hidden_size": shape.width,
        "max_position_embeddings": context,
        "tie_word_embeddings": tied,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
    }
    if arch == "gpt-neo":
        kinds = ["global", "local"] * shape.layers
        return GPTNeoConfig(
            **shared, num_layers=shape.layers, num_heads=shape.heads, attention_types=[[kinds[: shape.layers], 1]]
        )
    config, activation = (MindLLMConfig, "gelu") if arch == "mindllm" else (LlamaConfig, "silu")
    return config(
        **shared,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        intermediate_size=round(shape.width / 24) * 64,
        hidden_act=activation,
    )


def new_model(config: Any, seed: int) -> Model:
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32, trust_remote_code=False)
    if isinstance(model, MindLLMForCausalLM):
        model.initialize_deepnorm()
    elif config.model_type == "llama":  # Each block starts as the identity, and learns sooner for it.
        nn.init.normal_(model.get_input_embeddings().weight, std=0.75 / config.hidden_size**0.5)
        for layer in model.model.layers:
            nn.init.zeros_(layer.self_attn.o_proj.weight)
            nn.init.zeros_(layer.mlp.down_proj.weight)
    return model


def count_parameters(config: Any) -> int:
    with torch.device("meta"):
        return int(AutoModelForCausalLM.from_config(config, trust_remote_code=False).num_parameters())


def _shape(parameters: int, embedding_rows: int) -> Shape:
    """The closest count among shapes about 80 times as wide as deep. Each layer has 12 × width² weights."""
    options = []
    for width in (32, *range(64, 1024, 32), *range(1024, 4096, 128)):
        layers = max(2, round((parameters - embedding_rows * width) / (12 * width**2)))
        error = abs((12 * layers * width**2 + embedding_rows * width) / parameters - 1)
        head = 128 if width >= 1024 else 64 if width % 64 == 0 else 32
        aspect = width / layers / 80
        options.append(
            (error + 0.1 * max(aspect, 1 / aspect) + 0.05 * (head == 32), Shape(layers, width, width // head))
        )
    return min(options)[1]
