"""Progress on stderr: bars with rate and time left on a terminal, plain lines otherwise."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

_LINE_EVERY_SECONDS, _WORTH_A_LINE_SECONDS = 15, 5
_CHANGING = Lock()


def say(text: str) -> None:
    if os.environ.get("RANK", "0") == "0":  # Of several training processes, one speaks.
        print(text, file=sys.stderr, flush=True)


@contextmanager
def progress(label: str, total: int, unit: str) -> Iterator[Callable[..., None]]:
    """Yield `advance(amount=1, note="")`."""
    start = last_line = time.monotonic()
    done = 0
    bars = _bars() if sys.stderr.isatty() and os.environ.get("RANK", "0") == "0" else None
    if bars:
        with _CHANGING:
            task = bars.add_task(label, total=total, state="")
            bars.start()

    def advance(amount: int = 1, note: str = "") -> None:
        nonlocal done, last_line
        done, now = done + amount, time.monotonic()
        rate = max(done, 1) / max(now - start, 1e-9)
        state = f"{done:,}/{total:,} {unit}, {rate:,.2f}/s, {duration((total - done) / rate)} left  {note}".rstrip()
        if bars:
            bars.update(task, completed=done, state=state)
        elif now - last_line > _LINE_EVERY_SECONDS:
            last_line = now
            say(f"{label}: {state}")

    try:
        yield advance
    finally:
        if bars:
            with _CHANGING:
                bars.remove_task(task)
                if not bars.tasks:
                    bars.stop()
    if (seconds := time.monotonic() - start) >= _WORTH_A_LINE_SECONDS:
        say(f"{label}: done in {duration(seconds)}")


@cache
def _bars() -> Any:
    """One display, since stages run side by side."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[state]}")
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
