"""Run a web application on 127.0.0.1, for this machine's own programs and pages."""

import socket
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import uvicorn

from penjing.core.errors import InputError


def is_local(headers: Mapping[str, str]) -> bool:
    """A page from another site can reach loopback too, but its request names that site."""
    host = headers.get("host", "")
    own_host = host.partition(":")[0] in ("127.0.0.1", "localhost")
    return own_host and headers.get("origin", f"http://{host}") == f"http://{host}"


def serve_until_stopped(app: Any, port: int, announce: Callable[[str], None]) -> None:
    """Until Ctrl-C. `announce` is given the address."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(
            f"Port {port}: {error.strerror}. Choose another with --set port=N; 0 takes a free one."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    announce(f"http://127.0.0.1:{listener.getsockname()[1]}")
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5))
    with listener, ThreadPoolExecutor(1) as aside:  # In a notebook, this thread already runs an event loop.
        serving = aside.submit(server.run, [listener])
        with suppress(KeyboardInterrupt):
            while not serving.done():
                time.sleep(0.2)
        server.should_exit = True
        serving.result()
