"""Run the engine's tasks on Ray. Scheduling and retries are Ray's; the work folder must be on shared storage."""

import logging
import os
import socket
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from penjing.core.engine import Runner, Task
from penjing.core.errors import InputError, PenjingError, require_extra

_CONNECT_SECONDS = 5


@contextmanager
def ray_runner(address: str) -> Iterator[Runner]:
    require_extra("ray", "cluster")
    if address != "local":
        _check_reachable(address)
    with ExitStack() as stack:
        environment = (
            private_environment(Path(stack.enter_context(tempfile.TemporaryDirectory()))) if address == "local" else {}
        )
        stack.enter_context(_environment(environment | {"RAY_USAGE_STATS_ENABLED": "0"}))
        import ray

        def run(tasks: Sequence[Task]) -> Iterator[object]:
            remote = ray.remote(_call)
            pending = [remote.remote(task) for task in tasks]
            while pending:
                done, pending = ray.wait(pending)
                if isinstance(failure := ray.get(done[0]), Exception):
                    raise failure
                yield None

        local: dict[str, Any] = (
            {"include_dashboard": False, "_node_ip_address": "127.0.0.1"} if address == "local" else {}
        )
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **local)
        stack.callback(ray.shutdown)
        yield run


def private_environment(home: Path) -> dict[str, str]:
    """Keep a local cluster on loopback. Without this file in its home, Ray probes cloud metadata addresses."""
    (home / "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
    models = os.environ.get(
        "HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "huggingface")
    )
    return {
        "HOME": str(home),
        "HF_HOME": models,
        "RAY_TMPDIR": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def _call(task: Task) -> Exception | None:
    """Hand back the errors that are meant for the user whole, and not wrapped in Ray's traceback."""
    try:
        task()
    except (PenjingError, OSError) as error:
        return error
    return None


def _check_reachable(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    try:
        parts = urlsplit(address if "//" in address else f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError("not HOST:PORT")
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise InputError(
            f"{address}: no Ray cluster answers ({error}). Give the HOST:PORT "
            "that `ray start --head` printed, or 'local'."
        ) from None
