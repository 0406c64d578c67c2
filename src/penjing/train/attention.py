"""Causal attention as plain matrix products, for training on a CPU.

There PyTorch's fused kernel has a slow backward pass, and takes twice as long in all. A GPU keeps the fused one.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from penjing.models.load import Model

_NAME = "penjing_blocks"
_BLOCK = 128
_PLAIN_CAUSAL = ("llama", "mindllm", "qwen2", "qwen3")


def suits(config: Any) -> bool:
    return config.model_type in _PLAIN_CAUSAL and not getattr(config, "sliding_window", None)


def use_block_attention(model: Model) -> None:
    """Only for batches that need no mask: padded on the right, and with no cache."""
    AttentionInterface.register(_NAME, _attend)
    model.config._attn_implementation = _NAME


def _attend(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, _: None, scaling: float, **__: Any
) -> tuple[Tensor, None]:
    """A block of queries at a time, each meeting only the keys up to its own end."""
    key, groups = key.to(value.dtype), query.shape[1] // key.shape[1]
    query = (query * scaling).to(value.dtype).unflatten(1, (-1, groups))  # batch, key heads, group, length, width
    outputs, end = [], 0
    for block in query.split(_BLOCK, dim=3):
        start, end = end, end + block.shape[3]
        future = torch.full((end - start, end), -torch.inf, dtype=value.dtype).triu(start + 1).repeat(groups, 1)
        weights = (block.flatten(2, 3) @ key[:, :, :end].mT + future).softmax(-1)
        outputs.append((weights @ value[:, :, :end]).unflatten(2, (groups, -1)))
    return torch.cat(outputs, dim=3).flatten(1, 2).transpose(1, 2), None
