"""Choose the device and the precision from the hardware, and say how much memory is free."""

import ctypes
import os
import platform
from functools import cache
from pathlib import Path
from typing import Literal

import psutil
import torch

Precision = Literal["auto", "bf16", "fp16", "fp32"]
_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
_CGROUP = Path("/sys/fs/cgroup")
_LIMITS = [
    ("memory.max", "memory.current", "memory.stat", "inactive_file"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat", "total_inactive_file"),
]
"""In each version of cgroups: the limit, the use, and where it says how much of that is cache that can be dropped."""


def device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
    if torch.backends.mps.is_available():
        return torch.device("mps")
    _keep_freed_memory()
    return torch.device("cpu")


def compute_dtype(precision: Precision = "auto") -> torch.dtype:
    """bf16 only where the hardware has it, since emulating it is slow. Otherwise fp16 on a GPU, and fp32 on a CPU."""
    if precision != "auto":
        return _DTYPES[precision]
    match device().type:
        case "cuda":
            return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
        case "mps":
            return torch.bfloat16 if torch.backends.mps.is_macos_or_newer(14, 0) else torch.float16
        case _:
            return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def free_bytes() -> int:
    if device().type == "cuda":
        return torch.cuda.mem_get_info(device())[0]
    free = [int(psutil.virtual_memory().available)]
    for limit, use, statistics, droppable in _LIMITS:  # A container sees all of its host's memory.
        if (_CGROUP / limit).exists() and (most := (_CGROUP / limit).read_text().strip()) != "max":
            figures = dict(line.split() for line in (_CGROUP / statistics).read_text().splitlines())
            free.append(int(most) - int((_CGROUP / use).read_text()) + int(figures.get(droppable, 0)))
    return min(free) // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


@cache
def _keep_freed_memory() -> None:
    """glibc returns each large tensor to the kernel, and faults the next one in page by page. Have it reuse them."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
