"""From gradients to new weights: clipping, the learning rate's schedule, AdamW and Muon."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from penjing.models.load import Model, decoder_layers
from penjing.train.job import Job
from penjing.train.muon import Muon
from penjing.train.parallel import whole
from penjing.train.plan import Plan
from penjing.train.settings import TrainSettings


class Optimizer:
    def __init__(self, model: Model, job: Job, plan: Plan, settings: TrainSettings) -> None:
        self.job, self.settings = job, settings
        self.weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        muon = job.muon if settings.optimizer == "auto" else settings.optimizer == "muon"
        in_layers = {weight for layer in decoder_layers(model) for weight in layer.parameters()}
        matrices, groups = [], dict[tuple[float, float], list[Tensor]]()
        for weight in self.weights.values():
            if muon and weight.ndim == 2 and weight in in_layers:
                matrices.append(weight)
            else:
                boost = job.embedding_boost if weight is model.get_input_embeddings().weight else 1
                groups.setdefault((boost, (settings.weight_decay or 0) * (weight.ndim > 1)), []).append(weight)
        rest = [{"params": own, "boost": boost, "weight_decay": decay} for (boost, decay), own in groups.items()]
        self.parts: list[torch.optim.Optimizer] = []
        if rest:
            self.parts.append(torch.optim.AdamW(rest, betas=(0.9, 0.95), fused=not plan.fsdp))
        if matrices:
            self.parts.append(
                Muon(matrices, plan.dtype, 0.1 if settings.weight_decay is None else settings.weight_decay)
            )
        self._owners = {own: part for part in self.parts for group in part.param_groups for own in group["params"]}
        # Small gradients vanish in fp16, so there the loss is scaled up, and a step that overflows is skipped.
        self.scaler: Any = torch.GradScaler(model.device.type, 2.0**12, enabled=plan.dtype == torch.float16)

    def state_of(self, weight: Tensor) -> dict[str, Tensor]:
        state: dict[str, Tensor] = self._owners[weight].state[weight]
        return state

    def rate(self, step: int) -> float:
        steps, given = self.job.steps, self.settings.warmup_steps
        warmup, left = min(steps // 20, 2000) if given is None else given, (steps - step) / steps
        falling = {"wsd": 2 * left, "cosine": (1 - math.cos(math.pi * left)) / 2, "linear": left, "constant": 1}
        return self.job.learning_rate * min((step + 1) / max(warmup, 1), 1, falling[self.settings.schedule])

    def step(self, step: int) -> Tensor:
        """Returns the gradient's norm before clipping."""
        for part in self.parts:
            self.scaler.unscale_(part)
        norm: Tensor = whole(nn.utils.clip_grad_norm_(self.weights.values(), 1.0))
        usable = not self.scaler.is_enabled() or bool(norm.isfinite())
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = self.rate(step) * group.get("boost", 1)
                if "momentum" in group:  # Early gradients go stale quickly.
                    group["momentum"] = 0.85 + 0.1 * min(step / 1000, 1)
            if usable:
                part.step()
            part.zero_grad()
        self.scaler.update()
        return norm if usable else torch.zeros_like(norm)
