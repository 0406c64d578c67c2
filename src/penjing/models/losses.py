"""Cross-entropy without the full logits: only labelled positions meet the vocabulary, a few rows at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from penjing.models.examples import Example, Pair
from penjing.models.head import finish_logits, is_plain, run
from penjing.models.load import Model, context_length

_LOGITS_AT_ONCE = {"cpu": 1 << 23, "cuda": 1 << 28}
ROUND_TO = 16
"""Lengths are rounded up to this, since kernels are compiled and cached for each shape."""


def micro_batches(examples: Sequence[Example | Pair], most_tokens: int) -> list[list[int]]:
    """Indexes of examples of like length, in groups that waste little on padding."""
    groups: list[list[int]] = []
    padding = 0
    for index in sorted(range(len(examples)), key=lambda index: -len(examples[index].ids)):
        longest = len(examples[groups[-1][0]].ids) - 1 if groups else 0
        padding += longest + 1 - len(examples[index].ids)
        if groups and longest * (len(groups[-1]) + 1) <= most_tokens and padding * 16 <= most_tokens:
            groups[-1].append(index)
        else:
            groups.append([index])
            padding = 0
    return groups


def labelled_states(model: Model, examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
    """The states that predict the labelled tokens, and those tokens.

    Examples are padded on the right. Attention is causal, so padding needs no mask and rows never see each other.
    """
    longest = max(len(example.ids) for example in examples) - 1
    width = max(longest, min(-(-longest // ROUND_TO) * ROUND_TO, context_length(model.config)))
    ids, labelled = np.zeros((len(examples), width + 1), np.int64), np.zeros((len(examples), width + 1), bool)
    for row, example in enumerate(examples):
        ids[row, : len(example.ids)], labelled[row, : len(example.ids)] = example
    arrays = np.ascontiguousarray(ids[:, :-1]), np.flatnonzero(labelled[:, 1:]), ids[:, 1:][labelled[:, 1:]]
    inputs, positions, targets = (torch.from_numpy(array).to(model.device, non_blocking=True) for array in arrays)
    return run(model, inputs)[0].flatten(0, 1).index_select(0, positions), targets


def token_losses(model: Model, states: Tensor, targets: Tensor) -> Tensor:
    if is_plain(model):
        return functional.cross_entropy(states.float(), targets, reduction="none")
    head = model.get_output_embeddings()
    pieces = zip(*(whole.split(_rows(head.weight)) for whole in (states, targets)), strict=True)
    return torch.cat(
        [
            functional.cross_entropy(
                _logits(model.config, part, head.weight, head.bias).float(), wanted, reduction="none"
            )
            for part, wanted in pieces
        ]
    )


def summed_loss(model: Model, states: Tensor, targets: Tensor, shares: Tensor | None = None) -> Tensor:
    """The sum of `token_losses`, each times its share, for training. It holds no logits for the backward pass."""
    if is_plain(model):
        return (token_losses(model, states, targets) * (1 if shares is None else shares)).sum()
    head = model.get_output_embeddings()
    loss: Tensor = _SummedLoss.apply(states, head.weight, head.bias, targets, shares, model.config)
    return loss


class _SummedLoss(torch.autograd.Function):
    """The loss is the last operation, so each piece's gradients can be taken at once and its logits freed."""

    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        shares: Tensor | None,
        config: Any,
    ) -> Tensor:
        kind = states.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else weight.dtype
        head = [
            None if part is None else part.detach().to(dtype).requires_grad_(part.requires_grad)
            for part in (weight, bias)
        ]
        head_gradients = [
            torch.zeros_like(part) if part is not None and part.requires_grad else None for part in (weight, bias)
        ]
        total, state_gradients = torch.zeros((), device=states.device), list[Any]()
        for start in range(0, len(states), _rows(weight)):
            rows = slice(start, start + _rows(weight))
            with torch.enable_grad():
                part = states[rows].detach().requires_grad_()
                logits = _logits(config, part, head[0], head[1])
            losses, logit_gradient = _losses_and_gradient(logits.detach(), targets[rows, None])
            if shares is not None:
                losses *= shares[rows, None]
                logit_gradient *= shares[rows, None].to(logit_gradient.dtype)
            logits.backward(logit_gradient)
            total += losses.sum()
            state_gradients.append(part.grad)
            for leaf, gradient in zip(head, head_gradients, strict=True):
                if leaf is not None and leaf.grad is not None and gradient is not None:
                    gradient += leaf.grad
                    leaf.grad = None
        ctx.gradients = torch.cat(state_gradients), *head_gradients
        return total

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if gradient is None else gradient.mul_(scale) for gradient in ctx.gradients), None, None, None


def _rows(weight: Tensor) -> int:
    return max(64, _LOGITS_AT_ONCE.get(weight.device.type, 1 << 23) // len(weight) // 64 * 64)


def _logits(config: Any, states: Tensor, weight: Any, bias: Tensor | None) -> Tensor:
    if padding := -len(states) % ROUND_TO:
        return _logits(config, functional.pad(states, (0, 0, 0, padding)), weight, bias)[:-padding]
    return finish_logits(config, functional.linear(states, weight, bias))


def _losses_and_gradient(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Each cross-entropy, and its gradient by the logits, in a third of the passes that autograd makes."""
    dtype = torch.float32 if logits.dtype == torch.float16 else logits.dtype  # Small ones would vanish in fp16.
    probabilities = logits.softmax(-1, dtype=dtype)  # Autocast on a GPU would widen it.
    right = probabilities.gather(1, targets).float().clamp(min=torch.finfo(torch.float32).tiny)
    # The right token's probability less one would be rounded away in bf16, but it equals minus the sum of the others.
    others = probabilities.scatter_(1, targets, 0).sum(1, keepdim=True, dtype=dtype)
    return -right.log(), probabilities.scatter_(1, targets, -others).to(logits.dtype)
