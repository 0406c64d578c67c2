"""Checkpoints: the trainable weights, the optimiser's state, and how far the run has come.

Each is a folder of `torch.distributed.checkpoint`, in which every process writes its own shards. Formats 1 and 2 kept
one file, `checkpoint.pt`, which still resumes.
"""

import shutil
import warnings
import zipfile
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.distributed import checkpoint as sharded

from penjing.core.errors import InputError
from penjing.core.folder import FORMAT_VERSION, check_version, file_hash, read_json, write_json, write_text
from penjing.models.load import load_model
from penjing.models.names import adapter_base
from penjing.train.job import History, Run
from penjing.train.optimizer import Optimizer
from penjing.train.parallel import like, rank, wait_for_all, world_size

CHECKPOINTS, SINGLE_FILE, FINISHED = "checkpoints", "checkpoint.pt", ".work/trained.json"
_PROGRESS = "progress.json"
"""Written last, so a folder without it is no checkpoint."""


def began_before_format_3(folder: Path) -> bool:
    """Such a run must carry on with the examples that it began with."""
    done = folder / FINISHED
    return (folder / SINGLE_FILE).exists() or (done.exists() and read_json(done).get("older", True))


def remove_checkpoints(folder: Path) -> None:
    shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True)
    (folder / SINGLE_FILE).unlink(missing_ok=True)


class Checkpoints:
    """The `last` state of a run, and its `best` weights."""

    def __init__(self, folder: Path, run: Run, optimizer: Optimizer) -> None:
        self.folder, self.run, self.optimizer = folder, run, optimizer

    def newest(self, kind: str) -> Path | None:
        whole = [path.parent for path in (self.folder / CHECKPOINTS).glob(f"{kind}-*/{_PROGRESS}")]
        return max(whole, key=lambda path: int(path.name.partition("-")[2]), default=None)

    def save(self, kind: str, history: History) -> None:
        tensors = self._weights()
        for name, weight in self.optimizer.weights.items() if kind == "last" else ():
            tensors |= {f"{name}/{key}": value for key, value in self.optimizer.state_of(weight).items()}
        earlier = self.newest(kind)
        wait_for_all()
        path = self.folder / CHECKPOINTS / f"{kind}-{int(earlier.name.partition('-')[2]) + 1 if earlier else 1}"
        _quietly(sharded.save, tensors, path)
        for file in path.glob(f"__{rank()}_*.distcp"):  # PyTorch would read past a changed byte.
            write_text(file.with_suffix(".sha256"), file_hash(file))
        wait_for_all()
        if rank() == 0:
            stored = {"format_version": FORMAT_VERSION, "run": self.run.name, "progress": asdict(history)}
            write_json(path / _PROGRESS, stored)
            for other in set(path.parent.glob(f"{kind}-*")) - {path}:
                shutil.rmtree(other)
        wait_for_all()

    @torch.no_grad()
    def restore(self, kind: str) -> History | None:
        if not (path := self.newest(kind)):
            return None
        try:
            stored = read_json(path / _PROGRESS)
            for file in sorted(path.glob("*.sha256"))[rank() :: world_size()]:
                if file.read_text() != file_hash(file.with_suffix(".distcp")):
                    raise ValueError
            shapes: Any = sharded.FileSystemReader(path).read_metadata().state_dict_metadata
        except (InputError, OSError, EOFError, UnpicklingError, ValueError):
            raise _damaged(path) from None
        history, tensors = self._history(stored, path), self._weights()
        for entry in (entry for entry in shapes if "/" in entry):
            name, _, key = entry.partition("/")
            weight, shape = self.optimizer.weights[name], shapes[entry].size
            room = torch.zeros_like(weight) if shape == weight.shape else torch.zeros(shape, device=weight.device)
            tensors[entry] = self.optimizer.state_of(weight)[key] = room
        _quietly(sharded.load, tensors, path)
        return history

    @torch.no_grad()
    def restore_single_file(self) -> History:
        path = self.folder / SINGLE_FILE
        try:
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():
                    raise zipfile.BadZipFile
            stored = torch.load(path, weights_only=True, mmap=True)
        except (zipfile.BadZipFile, RuntimeError, UnpicklingError, ValueError):
            raise _damaged(path) from None
        history = self._history(stored, path)
        for name, weight in self.optimizer.weights.items():
            weight.copy_(like(stored["weights"][name].to(weight.device), weight))
            for key, value in stored["optimizer"][name].items():
                self.optimizer.state_of(weight)[key] = like(value.to(weight.device, copy=True), weight)
        return history

    @torch.no_grad()
    def load_saved_model(self) -> None:
        """Take the weights of the finished model in the folder."""
        if adapter_base(str(self.folder)):
            saved = load_file(self.folder / "adapter_model.safetensors")
        else:  # transformers renames some architectures' weights when it saves them.
            saved = load_model(str(self.folder), torch.float32, on="cpu").state_dict()
        for name, weight in self.optimizer.weights.items():
            if "lora_" in name:  # PEFT saves these under other names, and an earlier adapter's ranks come first.
                tensor = saved["base_model.model." + name.replace(".default", "")]
                tensor = tensor[-weight.shape[0] :, -weight.shape[1] :]
            else:
                tensor = saved[name]
            weight.copy_(like(tensor.to(weight.device), weight))

    def _weights(self) -> dict[str, Tensor]:
        return {name: weight.detach() for name, weight in self.optimizer.weights.items()}

    def _history(self, stored: dict[str, Any], path: Path) -> History:
        check_version(stored["format_version"], path)
        if not self.run.is_named(stored["run"]):
            raise InputError(
                f"{self.folder}: holds an unfinished run with other data or settings. Run that command again, give -o "
                f"a new folder, or delete {path.relative_to(self.folder).parts[0]} to start afresh."
            )
        return History.stored(stored["progress"])


def _quietly(operation: Callable[..., object], tensors: dict[str, Tensor], path: Path) -> None:
    """PyTorch warns when it is the only process, and wraps every failure in an error of its own."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        try:
            operation(tensors, checkpoint_id=path)
        except sharded.CheckpointException as error:
            raise next(iter(error.failures.values()))[0] from None


def _damaged(path: Path) -> InputError:
    return InputError(f"{path}: this checkpoint is damaged. Restore it from a backup, or delete it to start afresh.")
