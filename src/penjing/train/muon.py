"""The Muon optimiser, in the precision of the run, with matrices of one shape taken together.

PyTorch's own always works in bf16, whose products are a hundred times slower than fp32's on a CPU that lacks it.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

from penjing.train.parallel import like, whole

_QUINTIC = 3.4445, -4.7750, 2.0315
_ITERATIONS = 5
_NUMBERS_AT_ONCE = {"cuda": 1 << 28}


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised, and scaled to the size of an AdamW update so that both share a rate."""

    def __init__(self, matrices: Iterable[Tensor], dtype: torch.dtype, weight_decay: float = 0.1) -> None:
        super().__init__(matrices, {"lr": 1e-3, "momentum": 0.95, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        rate, momentum, by_shape = group["lr"], group["momentum"], defaultdict(list)
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            if not (state := self.state[weight]):
                state["momentum_buffer"] = torch.zeros_like(weight)
            state["momentum_buffer"].lerp_(weight.grad, 1 - momentum)
            by_shape[weight.shape].append(weight)
        for shape, alike in by_shape.items():
            size = max(1, _NUMBERS_AT_ONCE.get(alike[0].device.type, 1 << 22) // shape.numel())
            for start in range(0, len(alike), size):
                weights = alike[start : start + size]
                ahead = [whole(own.grad.lerp(self.state[own]["momentum_buffer"], momentum)) for own in weights]
                for weight, update in zip(weights, _orthogonalised(torch.stack(ahead), self.dtype), strict=True):
                    weight.mul_(1 - rate * group["weight_decay"])
                    weight.add_(like(update, weight), alpha=-rate * 0.2 * max(shape) ** 0.5)


def _orthogonalised(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Newton–Schulz iterations, which bring every singular value near one."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT, dtype).mT
    a, b, c = _QUINTIC
    matrices = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)).to(dtype)
    for _ in range(_ITERATIONS):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(matrices, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices
