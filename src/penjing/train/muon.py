"""The Muon optimiser, in the precision of the run.

PyTorch's own always works in bf16, whose products are a hundred times slower than fp32's on a CPU that lacks it.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from penjing.train.parallel import like, whole

_QUINTIC = 3.4445, -4.7750, 2.0315
_ITERATIONS = 5
_WEIGHT_DECAY = 0.1


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised, and scaled to the size of an AdamW update so that both share a rate."""

    def __init__(self, matrices: Iterable[Tensor], dtype: torch.dtype) -> None:
        super().__init__(matrices, {"lr": 1e-3, "momentum": 0.95})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            rate, momentum = group["lr"], group["momentum"]
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                if not (state := self.state[weight]):
                    state["momentum_buffer"] = torch.zeros_like(weight)
                ahead = weight.grad.lerp(state["momentum_buffer"].lerp_(weight.grad, 1 - momentum), momentum)
                update = like(_orthogonalised(whole(ahead.to(self.dtype))), weight)
                weight.mul_(1 - rate * _WEIGHT_DECAY).add_(update, alpha=-rate * 0.2 * max(weight.shape) ** 0.5)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Newton–Schulz iterations, which bring every singular value near one."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    a, b, c = _QUINTIC
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
