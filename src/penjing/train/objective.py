"""What is minimised: the loss of each next token, or for pairs the loss of DPO."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from penjing.models.examples import Example, Pair
from penjing.models.load import Model
from penjing.models.losses import labelled_states, micro_batches, summed_loss, token_losses
from penjing.models.packing import packed_batches, packed_states
from penjing.models.score import example_losses
from penjing.train.job import Batch, Losses
from penjing.train.parallel import rank, summed, world_size
from penjing.train.plan import Plan


class Objective(nn.Module):
    """All that touches the weights happens in one `forward`, as DDP and FSDP require."""

    def __init__(self, model: Model, plan: Plan, beta: float | None = None) -> None:
        super().__init__()
        self.model, self.plan, self.beta = model, plan, beta

    def forward(self, batch: Any) -> Any:
        """In training the summed loss, and otherwise each example's loss on each label."""
        with torch.autocast(self.model.device.type, self.plan.dtype, enabled=self.plan.dtype != torch.float32):
            if not self.training:
                return example_losses(self.model, batch, self.plan.packed)
            return summed_loss(self.model, *self._states(batch)) if self.beta is None else self._dpo(batch, self.beta)

    def _states(self, examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
        if self.plan.packed:
            return packed_states(self.model, examples, self.plan.round_to)
        return labelled_states(self.model, examples)

    def _dpo(self, pairs: Sequence[Pair], beta: float) -> Tensor:
        """DPO's gradient is that of the answers' own losses, with one weight for each pair. So no logits are held."""
        answers = _answers(pairs)
        states, targets = self._states(answers)
        owners = torch.from_numpy(np.repeat(np.arange(len(answers)), [own.labels for own in answers])).to(states.device)
        with torch.no_grad():
            losses = token_losses(self.model, states, targets)
            chosen, rejected = losses.new_zeros(len(answers)).index_add_(0, owners, losses).view(-1, 2).T
            margins = beta * (rejected - chosen - losses.new_tensor([pair.reference for pair in pairs]))
            shares = beta * torch.sigmoid(-margins)[:, None] * losses.new_tensor([1, -1])
        weighted = summed_loss(self.model, states, targets, shares.flatten()[owners])
        return -functional.logsigmoid(margins).sum() + (weighted - weighted.detach())


def accumulate(objective: Any, batch: Batch, plan: Plan, scale: Callable[[Tensor], Tensor] = Tensor.clone) -> Tensor:
    """Leave on the weights the gradient of the mean loss a label, however the step is cut up. Return that loss."""
    objective.train()
    ordered: list[Example | Pair] = sorted(batch, key=lambda example: len(example.ids))
    labels, world = sum(example.labels for example in ordered), world_size()
    shares = [ordered[process::world] for process in range(world)]
    groups = [(packed_batches if plan.packed else micro_batches)(share, plan.micro_tokens) for share in shares]
    passes, total = max(map(len, groups)), []
    for number in range(passes):
        # Every process makes as many passes, since they wait for each other. A spare pass counts for nothing.
        real = number < len(groups[rank()])
        part = [shares[rank()][index] for index in groups[rank()][number]] if real else ordered[:1]
        with objective.no_sync() if number < passes - 1 and hasattr(objective, "no_sync") else nullcontext():
            loss: Tensor = objective(part) * (real / labels)
            scale(loss * world).backward()
        total.append(loss.detach())
    return summed(torch.stack(total).sum())


def measure(objective: Any, batch: Batch, beta: float | None) -> Losses:
    if beta is None or not isinstance(batch[0], Pair):
        return [(float(each.sum()), len(each)) for each in _label_losses(objective, batch)]
    pairs = cast(Sequence[Pair], batch)
    margins = np.subtract(preferences(objective, pairs), [pair.reference for pair in pairs])
    return [(loss, 1) for loss in np.logaddexp(0, -beta * margins).tolist()]


def preferences(objective: Any, pairs: Sequence[Pair]) -> list[float]:
    """By how many nats the model prefers each chosen answer."""
    nats = [float(each.sum()) for each in _label_losses(objective, _answers(pairs))]
    return [rejected - chosen for chosen, rejected in zip(nats[::2], nats[1::2], strict=True)]


def _answers(pairs: Sequence[Pair]) -> list[Example]:
    return [answer for pair in pairs for answer in (pair.chosen, pair.rejected)]


def _label_losses(objective: Any, batch: Batch) -> Any:
    objective.eval()
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        losses = objective(batch)
    if hasattr(objective, "reshard"):
        objective.reshard()
    return losses
