"""Several processes, as `torchrun` and `accelerate launch` start them: DDP, or FSDP."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from penjing.models.hardware import device


def rank() -> int:
    return int(os.environ.get("RANK", "0"))


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


@cache
def _join() -> Any:
    """Returns a group for waiting. The main one times out within minutes, and tokenising may take hours."""
    if not dist.is_initialized():
        if device().type == "cuda":
            torch.cuda.set_device(device())
        dist.init_process_group("nccl" if device().type == "cuda" else "gloo")
        atexit.register(dist.destroy_process_group)
    return dist.new_group(backend="gloo", timeout=timedelta(days=7))


def wait_for_all() -> None:
    if world_size() > 1:
        dist.barrier(_join())


@contextmanager
def leader_first() -> Iterator[None]:
    """The first process prepares files, and the others then find them ready."""
    wait_for_all()
    if rank():
        wait_for_all()
    yield
    if not rank():
        wait_for_all()


def largest(*values: int) -> list[int]:
    """Of each value, over the processes. It does not wait for the GPU."""
    if world_size() == 1:
        return list(values)
    dist.all_reduce(shared := torch.tensor(values, dtype=torch.int64), dist.ReduceOp.MAX, _join())
    return shared.tolist()


def summed(values: Tensor) -> Tensor:
    if world_size() > 1:
        dist.all_reduce(values)
    return values


def spread(objective: nn.Module, layers: list[nn.Module], fsdp: bool, dtype: torch.dtype) -> Any:
    if world_size() == 1:
        return objective
    if not fsdp:
        return nn.parallel.DistributedDataParallel(objective, gradient_as_bucket_view=True, broadcast_buffers=False)
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    mesh = dist.device_mesh.init_device_mesh(device().type, (world_size(),))
    for module in (*layers, objective):
        fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(dtype, torch.float32, cast_forward_inputs=False))
    return objective


def whole(tensor: Any) -> Any:
    """All of a tensor that FSDP has sharded. Every process must ask."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def like(tensor: Any, parameter: Any) -> Any:
    """`whole`, the other way round."""
    if not hasattr(parameter, "full_tensor") or getattr(tensor, "shape", None) != parameter.shape:
        return tensor
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(tensor, parameter.device_mesh, parameter.placements)
