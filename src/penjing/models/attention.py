"""Our own causal attention, which needs no mask and takes packed rows.

On a CPU it is plain matrix products: there PyTorch's fused kernel takes about twice as long in bf16, and has a slower
backward pass in fp32. On a GPU it is flash attention.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate
from typing import Any, Protocol, cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import varlen
from transformers import AttentionInterface

from penjing.models.hardware import device
from penjing.models.head import Model

_NAME = "penjing"
_BLOCK = 128
_PLAIN_CAUSAL = ("llama", "mindllm", "mistral", "qwen2", "qwen3", "olmo2", "granite")


class Layout(Protocol):
    """Says which keys each query sees."""

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        """They are batch, head, position and width. The result is batch, position, head and width."""


@dataclass
class PackedRow:
    """Examples end to end in one row. A prefix that they share stands in it once."""

    own: list[int]
    """For each example, how many of the row's tokens are its own."""
    lengths: list[int]
    """For each example, how many it has, with those that it shares."""
    places: Tensor
    """Where those stand in the row, one example after another."""
    flash: bool = False

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        key, value = (part.index_select(2, self.places) for part in (key, value))
        if self.flash:
            groups = query.shape[1] // key.shape[1]
            key, value = (part.repeat_interleave(groups, 1) for part in (key, value))
            query, key, value = (part[0].transpose(0, 1) for part in (query, key, value))
            (own, every), longest = self._starts, (max(self.own), max(self.lengths))
            output = varlen.varlen_attn(query, key, value, own, every, *longest, scale=scaling, window_size=(-1, 0))
            return cast(Tensor, output)[None]
        queries = _grouped(query * scaling, key).split(self.own, dim=3)
        examples = zip(queries, key.split(self.lengths, dim=2), value.split(self.lengths, dim=2), strict=True)
        return _joined([block for example in examples for block in _blocks(*example)])

    @cached_property
    def _starts(self) -> list[Tensor]:
        starts = (torch.tensor([0, *accumulate(sizes)], dtype=torch.int32) for sizes in (self.own, self.lengths))
        return [own.to(self.places.device, non_blocking=True) for own in starts]


def suits(config: Any) -> bool:
    return config.model_type in _PLAIN_CAUSAL and not getattr(config, "sliding_window", None)


def use_own_attention(model: Model) -> None:
    """Only for batches that need no mask: padded on the right, or with a `layout`. The model's cache cannot be used."""
    AttentionInterface.register(_NAME, _attend)
    model.set_attn_implementation(_NAME)


@cache
def has_flash(dtype: torch.dtype) -> bool:
    """Whether this GPU runs the flash kernel in this precision, and agrees with plain products on a shared prefix."""
    if device().type != "cuda":
        return False
    places = torch.tensor([*range(24), *range(16), *range(24, 32)], device=device())
    query, key, value = torch.randn(3, 1, 2, 32, 64, generator=torch.Generator().manual_seed(0)).to(device(), dtype)
    try:
        fast, plain = (
            PackedRow([24, 8], [24, 24], places, flash).attend(0, query, key, value, 0.125) for flash in (True, False)
        )
    except (RuntimeError, TypeError):
        return False
    return torch.allclose(fast, plain, atol=0.05)


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _: None,
    scaling: float,
    layout: Layout | None = None,
    **__: Any,
) -> tuple[Tensor, None]:
    query, key = query.to(value.dtype), key.to(value.dtype)
    if layout is not None:
        return _by_layout(layout, module, query, key, value, scaling), None
    if query.is_cpu and (torch.is_grad_enabled() or value.dtype == torch.bfloat16):
        return _joined([*_blocks(_grouped(query * scaling, key), key, value)]), None
    fused = functional.scaled_dot_product_attention(query, key, value, is_causal=True, scale=scaling, enable_gqa=True)
    return fused.transpose(1, 2), None


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _by_layout(layout: Layout, module: Any, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
    """Left out of compilation, so that the rest of a layer is compiled once for each length of row."""
    return layout.attend(module.layer_idx, query, key, value, scaling)


def _grouped(query: Tensor, key: Tensor) -> Tensor:
    """As batch, key head, group, position and width."""
    return torch.unflatten(query, 1, (key.shape[1], -1))


def _joined(blocks: list[Tensor]) -> Tensor:
    return torch.cat(blocks, dim=3).flatten(1, 2).transpose(1, 2)


def _blocks(query: Tensor, key: Tensor, value: Tensor) -> Iterator[Tensor]:
    """A block of queries at a time, each meeting only the keys up to its own end. The last query has the last key."""
    groups, end = query.shape[2], key.shape[2] - query.shape[3]
    for block in query.split(_BLOCK, dim=3):
        start, end = end, end + block.shape[3]
        future = value.new_full((end - start, end), -torch.inf).triu(start + 1).repeat(groups, 1)
        weights = (block.flatten(2, 3) @ key[:, :, :end].mT + future).softmax(-1).to(value.dtype)
        yield (weights @ value[:, :, :end]).unflatten(2, (groups, -1))
