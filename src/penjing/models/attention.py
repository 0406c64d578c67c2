"""Causal attention as plain matrix products, for training and scoring on a CPU.

There PyTorch's fused kernel takes about twice as long in bf16, and has a slower backward pass in fp32. A GPU keeps it.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from penjing.models.hardware import device
from penjing.models.load import Model

_NAME = "penjing_blocks"
_BLOCK = 128
_PLAIN_CAUSAL = ("llama", "mindllm", "qwen2", "qwen3")


class Span(NamedTuple):
    """One example of a packed row."""

    tokens: int
    """How many of the row's tokens are its own."""
    sees: Tensor
    """Where in the row all of its tokens are, those that it shares included."""


def suits(config: Any) -> bool:
    plain = config.model_type in _PLAIN_CAUSAL and not getattr(config, "sliding_window", None)
    return plain and device().type == "cpu"


def use_block_attention(model: Model) -> None:
    """Only for batches that need no mask: padded on the right or packed with `spans`, and with no cache."""
    AttentionInterface.register(_NAME, _attend)
    model.set_attn_implementation(_NAME)


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _: None,
    scaling: float,
    spans: list[Span] | None = None,
    **__: Any,
) -> tuple[Tensor, None]:
    key = key.to(value.dtype)
    query = (query * scaling).to(value.dtype).unflatten(1, (key.shape[1], -1))  # batch, key head, group, length, width
    examples: Iterable[tuple[Tensor, Tensor, Tensor]] = [(query, key, value)]
    if spans:
        seen, sizes = torch.cat([span.sees for span in spans]), [len(span.sees) for span in spans]
        keys, values = (part.index_select(2, seen).split(sizes, dim=2) for part in (key, value))
        examples = zip(query.split([span.tokens for span in spans], dim=3), keys, values, strict=True)
    outputs = [block for example in examples for block in _blocks(*example)]
    return torch.cat(outputs, dim=3).flatten(1, 2).transpose(1, 2), None


def _blocks(query: Tensor, key: Tensor, value: Tensor) -> Iterator[Tensor]:
    """A block of queries at a time, each meeting only the keys up to its own end. The last query has the last key."""
    groups, end = query.shape[2], key.shape[2] - query.shape[3]
    for block in query.split(_BLOCK, dim=3):
        start, end = end, end + block.shape[3]
        future = torch.full((end - start, end), -torch.inf, dtype=value.dtype).triu(start + 1).repeat(groups, 1)
        weights = (block.flatten(2, 3) @ key[:, :, :end].mT + future).softmax(-1)
        yield (weights @ value[:, :, :end]).unflatten(2, (groups, -1))
