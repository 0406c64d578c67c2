"""Decide, before any weight is loaded, how a model can be trained on this hardware, or that it cannot."""

import os
import shutil
from typing import Any, NamedTuple

import torch

from penjing.core.errors import InputError
from penjing.models.architectures import count_parameters
from penjing.models.attention import suits
from penjing.models.hardware import compute_dtype, device, free_bytes
from penjing.train.settings import TrainSettings

_REPAYS_COMPILING_FLOPS = {"cpu": 1.5e14, "cuda": 2e16}
_MICRO_TOKENS = {"cpu": 1024, "cuda": 32768}


class Plan(NamedTuple):
    dtype: torch.dtype
    micro_tokens: int
    """The most tokens in one forward pass."""
    recompute: bool
    """Activation checkpointing."""
    block_attention: bool
    packed: bool
    """Examples of unlike lengths share a row, which takes block attention."""
    fsdp: bool
    compile: bool


def make_plan(config: Any, settings: TrainSettings, lora: bool, longest: int, lengths: list[int], steps: int) -> Plan:
    """`lengths` are those of one step's examples."""
    dtype, kind = compute_dtype(settings.precision), device().type
    parameters, world = count_parameters(config), int(os.environ.get("WORLD_SIZE", "1"))
    free = 0.85 * free_bytes()
    # Frozen weights; or fp32 weights, gradients, optimiser state and the copy that autocast makes.
    state = parameters * (dtype.itemsize * 1.15 if lora else 15)
    fsdp = world > 1 and (state > 0.7 * free if settings.fsdp is None else settings.fsdp)
    room = free - state / (world if fsdp else 1)
    layer_bytes = 24 * config.hidden_size * dtype.itemsize
    blocks = longest <= 2049 and suits(config)  # It keeps the attention weights.
    layer_bytes += blocks * config.num_attention_heads * longest * dtype.itemsize // 2
    layer_bytes += (
        (config.model_type == "gpt_neo") * 8 * config.num_attention_heads * longest
    )  # It has no fused kernel.
    token_bytes = layer_bytes * config.num_hidden_layers
    recompute = token_bytes * longest > room
    if recompute:
        token_bytes = layer_bytes + 4 * config.hidden_size * config.num_hidden_layers
    if token_bytes * longest > room:
        needed = (free - room + token_bytes * longest) / 0.85
        remedy = "a smaller model" if lora else "a smaller model, LoRA in place of --full, or more GPUs under torchrun"
        raise InputError(
            f"Training {parameters / 1e6:,.0f}M parameters needs about {needed / 1e9:.1f} GB, and "
            f"{free_bytes() / 1e9:.1f} GB is free. Use {remedy}, or a shorter --set train.context."
        )
    # A power of two, so that a little more or less free memory gives the same batches when a run is resumed.
    fitting = 1 << (max(int(room / token_bytes), 1).bit_length() - 1)
    worthwhile = 6 * parameters * sum(lengths) * steps > _REPAYS_COMPILING_FLOPS[kind] and _has_compiler()
    packed = blocks and set(lengths) != {longest + 1}  # Each packed row has a shape of its own, to be compiled again.
    compiled = worthwhile and not packed if settings.compile is None else settings.compile
    return Plan(dtype, min(fitting, _MICRO_TOKENS[kind]), recompute, blocks, packed, fsdp, compiled)


def _has_compiler() -> bool:
    return shutil.which(os.environ.get("CXX", "g++")) is not None
