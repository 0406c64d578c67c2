"""Errors that reach the user as one line: the place, the cause and the remedy."""

import errno
import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path


class PenjingError(Exception):
    """A failure with a known cause. The command exits with status 1."""


class InputError(PenjingError):
    """Bad input or usage. The command exits with status 2."""


class AwaitingBatchError(PenjingError):
    """`--judge batch` has written requests, and carries on when their results are there. The command exits with 0."""

    def __init__(self, files: list[Path]) -> None:
        self.files = files
        super().__init__(
            f"Wrote {', '.join(map(str, files))}. Run each as a batch, put the result files in the same folder, "
            "and run this command again."
        )


class DiskFullError(PenjingError, OSError):
    """No room is left to write."""


def require_extra(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise InputError(f"This needs the '{extra}' extra. In Penjing's source folder, run: pip install '.[{extra}]'")


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def is_disk_full(error: BaseException | None) -> bool:
    """Polars, SQLite, PyTorch and safetensors each say so in their own words, or in an error's cause."""
    while error is not None:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            return True
        if re.search("No space left on device|Disk quota exceeded|disk is full", str(error)):
            return True
        error = error.__cause__ or error.__context__
    return False


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C until the block ends. Only the main thread is ever interrupted."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []
    usual = signal.signal(signal.SIGINT, lambda number, _: held.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if held:
        signal.raise_signal(signal.SIGINT)
