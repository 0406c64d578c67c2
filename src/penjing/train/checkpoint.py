"""Atomic checkpoints: the trainable weights, the optimisers' state, and how far the run has come."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from penjing.core.errors import InputError
from penjing.core.folder import FORMAT_VERSION, atomic, check_version
from penjing.train.parallel import like, rank, whole

CHECKPOINT = "checkpoint.pt"


class Checkpoint:
    def __init__(self, folder: Path, run: str, model: nn.Module, optimizers: list[torch.optim.Optimizer]) -> None:
        """`run` is a fingerprint of the data, the model and the settings."""
        self.path, self.run = folder / CHECKPOINT, run
        self.weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self.owner = {
            weight: optimizer
            for optimizer in optimizers
            for group in optimizer.param_groups
            for weight in group["params"]
        }

    def save(self, progress: dict[str, Any]) -> None:
        stored = {
            "format_version": FORMAT_VERSION,
            "run": self.run,
            "progress": progress,
            "weights": {name: whole(weight.detach()).cpu() for name, weight in self.weights.items()},
            "optimizer": {
                name: {key: whole(value).cpu() for key, value in self.owner[weight].state[weight].items()}
                for name, weight in self.weights.items()
            },
        }
        if rank() == 0:
            with atomic(self.path) as scratch, scratch.open("wb") as file:
                torch.save(stored, file)

    def restore(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        stored = torch.load(self.path, weights_only=True, mmap=True)
        check_version(stored["format_version"], self.path)
        if stored["run"] != self.run:
            raise InputError(
                f"{self.path.parent}: holds an unfinished run with other data or settings. "
                f"Run that command again, give -o a new folder, or delete {CHECKPOINT} to start afresh."
            )
        with torch.no_grad():
            for name, weight in self.weights.items():
                weight.copy_(like(stored["weights"][name].to(weight.device), weight))
                state = stored["optimizer"][name].items()
                self.owner[weight].state[weight] = {
                    key: like(value.to(weight.device, copy=True), weight) for key, value in state
                }
        return dict(stored["progress"])
