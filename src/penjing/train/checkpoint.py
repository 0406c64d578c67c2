"""Atomic checkpoints: the trainable weights, the optimisers' state, and how far the run has come."""

import zipfile
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import nn

from penjing.core.errors import InputError
from penjing.core.folder import FORMAT_VERSION, atomic, check_version
from penjing.train.parallel import like, rank, whole

CHECKPOINT = "checkpoint.pt"


class Run(NamedTuple):
    """What a training is known by."""

    setup: str
    """A fingerprint of the data, the base's weights and the settings."""
    steps: int
    format_1_name: str

    @property
    def name(self) -> str:
        return f"{self.setup}-{self.steps}"

    def is_named(self, name: str) -> bool:
        return name in (self.name, self.format_1_name)

    def extends(self, name: str) -> bool:
        setup, _, steps = name.partition("-")
        return setup == self.setup and int(steps) < self.steps


class Checkpoint:
    def __init__(self, folder: Path, run: Run, model: nn.Module, optimizers: list[torch.optim.Optimizer]) -> None:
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
            "run": self.run.name,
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
        try:
            with zipfile.ZipFile(self.path) as archive:  # PyTorch itself reads past a wrong checksum.
                if archive.testzip():
                    raise zipfile.BadZipFile
            stored = torch.load(self.path, weights_only=True, mmap=True)
        except (zipfile.BadZipFile, RuntimeError, UnpicklingError, ValueError):
            raise InputError(
                f"{self.path}: this checkpoint is damaged. Restore it from a backup, or delete it to start afresh."
            ) from None
        check_version(stored["format_version"], self.path)
        if not self.run.is_named(stored["run"]):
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

    @torch.no_grad()
    def load_saved_model(self) -> None:
        """Take the weights of the finished model in the folder. PEFT saves an adapter's under other names."""
        files = sorted(self.path.parent.glob("*.safetensors"))
        saved = {name: tensor for file in files for name, tensor in load_file(file).items()}
        for name, weight in self.weights.items():
            tensor = saved[name if name in saved else "base_model.model." + name.replace(".default", "")]
            weight.copy_(like(tensor.to(weight.device), weight))
