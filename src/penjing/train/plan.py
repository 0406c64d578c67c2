"""Decide, before any weight is loaded, how a model can be trained on this hardware, or that it cannot."""

import math
import os
import shutil
from typing import Any, NamedTuple

import torch

from penjing.core.errors import InputError
from penjing.models.architectures import count_parameters
from penjing.models.attention import has_flash, suits
from penjing.models.hardware import compute_dtype, device, free_bytes
from penjing.models.losses import ROUND_TO
from penjing.train.parallel import largest, world_size
from penjing.train.settings import TrainSettings, Tuned

_REPAYS_COMPILING_FLOPS = {"cpu": 1.5e14, "mps": math.inf, "cuda": 1e16}
_MICRO_TOKENS = {"cpu": 1024, "mps": 4096, "cuda": 32768}


class Plan(NamedTuple):
    dtype: torch.dtype
    micro_tokens: int
    """The most tokens in one forward pass."""
    recompute: bool = False
    """Activation checkpointing."""
    own_attention: bool = False
    packed: bool = False
    """Examples of unlike lengths share a row, which takes our own attention."""
    round_to: int = ROUND_TO
    """A packed row's length is a multiple of this."""
    fsdp: bool = False
    compile: bool = False
    read_every: int = 1
    """The steps between readings of the loss."""


def make_plan(config: Any, settings: TrainSettings, tuned: Tuned, longest: int, lengths: list[int], steps: int) -> Plan:
    """`lengths` are those of one step's examples."""
    dtype, kind = compute_dtype(settings.precision), device().type
    parameters, world = count_parameters(config), world_size()
    free = 0.85 * -largest(-int(free_bytes()))[0]  # The least that any process has, so that all make one plan.
    # Frozen weights; or fp32 weights, gradients, optimiser state and the copy that autocast makes.
    state = parameters * {"lora": dtype.itemsize * 1.15, "qlora": 1.1, "full": 15}[tuned]
    fsdp = world > 1 and (state > 0.7 * free if settings.fsdp is None else settings.fsdp)
    if fsdp and tuned == "qlora":
        raise InputError("QLoRA's weights cannot be sharded. Set train.fsdp=false, or leave out --qlora.")
    room = free - state / (world if fsdp else 1)
    layer_bytes = 24 * config.hidden_size * dtype.itemsize
    blocks = kind == "cpu" and longest <= 2049 and suits(config)  # They keep the attention weights.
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
        remedy = {"lora": "a smaller model, --qlora", "qlora": "a smaller model"}.get(
            tuned, "a smaller model, LoRA, more GPUs under torchrun"
        )
        raise InputError(
            f"Training {parameters / 1e6:,.0f}M parameters needs about {needed / 1e9:.1f} GB, and "
            f"{free_bytes() / 1e9:.1f} GB is free. Use {remedy}, or a shorter --set train.context."
        )
    # A power of two, so that a little more or less free memory gives the same batches when a run is resumed.
    fitting = 1 << (max(int(room / token_bytes), 1).bit_length() - 1)
    worthwhile = 6 * parameters * sum(lengths) * steps > _REPAYS_COMPILING_FLOPS[kind] and _has_compiler()
    own_attention = blocks or (suits(config) and has_flash(dtype))
    packed = own_attention and set(lengths) != {longest + 1}
    # On a CPU, padding rows to a few fixed lengths costs more than compiling saves.
    compiled = worthwhile and not (packed and blocks) if settings.compile is None else settings.compile
    micro_tokens = min(fitting, _MICRO_TOKENS[kind])
    round_to = ROUND_TO
    if compiled and packed:  # Each length of row is compiled anew, so there are at most eight.
        micro_tokens = max(min(micro_tokens, 1 << (sum(lengths) // world).bit_length()), 1 << int(longest).bit_length())
        round_to = max(micro_tokens // 8, ROUND_TO)
    read_every = 1 if kind == "cpu" else 10
    return Plan(dtype, micro_tokens, recompute, own_attention, packed, round_to, fsdp, compiled, read_every)


def fitting_batch(examples: int, mean_tokens: float) -> int:
    """On a GPU, about 16,000 tokens for each process, if that leaves fifty steps an epoch."""
    filling = int(16384 * world_size() / mean_tokens) if device().type == "cuda" else 0
    return max(8, min(filling, examples // 50))


def _has_compiler() -> bool:
    return shutil.which(os.environ.get("CXX", "g++")) is not None
