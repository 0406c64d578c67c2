"""Choose the device and the precision from the hardware."""

import ctypes
import os
import platform
from functools import cache
from typing import Literal

import psutil
import torch

Precision = Literal["auto", "bf16", "fp32"]


def device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
    _keep_freed_memory()
    return torch.device("cpu")


def compute_dtype(precision: Precision = "auto") -> torch.dtype:
    """bf16 only where the hardware has it: emulated, it is slower than fp32."""
    if precision == "auto":
        native = (
            torch.cuda.is_bf16_supported(including_emulation=False)
            if torch.cuda.is_available()
            else torch.cpu._is_avx512_bf16_supported()
        )
        precision = "bf16" if native else "fp32"
    return torch.bfloat16 if precision == "bf16" else torch.float32


def free_bytes() -> int:
    if device().type == "cuda":
        return torch.cuda.mem_get_info(device())[0]
    return int(psutil.virtual_memory().available) // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


@cache
def _keep_freed_memory() -> None:
    """glibc returns each large tensor to the kernel, and faults the next one in page by page. Have it reuse them."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
