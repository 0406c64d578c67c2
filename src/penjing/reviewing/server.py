"""The review page's server. It listens on loopback, and answers only requests that carry its token."""

import secrets
import socket
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, Query, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import Field

from penjing.core.errors import InputError, PenjingError
from penjing.core.folder import read_manifest
from penjing.core.progress import say
from penjing.core.settings import Settings
from penjing.reviewing import desk as desks

_STATIC = Path(__file__).parent / "static"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class ReviewSettings(Settings):
    port: int = Field(0, ge=0, le=65535)
    """The port on 127.0.0.1; by default any free one."""


def make_app(desk: desks.Desk, token: str, apply: Callable[[], object]) -> FastAPI:
    app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None)
    app.mount("/static", StaticFiles(directory=_STATIC))

    @app.middleware("http")
    async def guard(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        host = request.headers.get("host", "")
        given = request.headers.get("x-token") or request.query_params.get("token", "")
        response: Response
        if (
            host.partition(":")[0] not in ("127.0.0.1", "localhost")
            or request.headers.get("origin", f"http://{host}") != f"http://{host}"
        ):
            response = JSONResponse({"detail": "This page answers only to itself, on 127.0.0.1."}, 403)
        elif request.url.path.startswith("/static/") or secrets.compare_digest(given.encode(), token.encode()):
            response = await call_next(request)
        else:
            response = JSONResponse({"detail": "Open the link that `penjing review` printed, with its token."}, 401)
        response.headers.update(_HEADERS)
        return response

    @app.exception_handler(PenjingError)
    def refuse(request: Request, error: PenjingError) -> Response:
        return JSONResponse({"detail": str(error)}, 409 if isinstance(error, desks.ConflictError) else 400)

    @app.get("/")
    def page() -> Response:
        return FileResponse(_STATIC / "index.html")

    @app.get("/api/overview")
    def overview() -> dict[str, Any]:
        figures = desk.overview()
        unapplied = figures["last_decision"] > read_manifest(desk.folder).get("decisions_applied", 0)
        return figures | {"folder": desk.folder.resolve().name, "unapplied": unapplied}

    @app.get("/api/records")
    def records(filters: Annotated[desks.Filters, Query()]) -> dict[str, Any]:
        return desk.listing(filters)

    @app.get("/api/records/{record}")
    def one(record: str) -> dict[str, Any]:
        return desk.record(record)

    @app.post("/api/records/{record}")
    def decide(record: str, request: desks.Request) -> dict[str, Any]:
        return desk.decide(record, request)

    @app.post("/api/apply")
    def applied() -> object:
        return apply()

    return app


def serve(desk: desks.Desk, settings: ReviewSettings, apply: Callable[[], object]) -> None:
    """Until Ctrl-C."""
    token = secrets.token_urlsafe(24)
    try:
        listener = socket.create_server(("127.0.0.1", settings.port))
    except OSError as error:
        raise InputError(f"Port {settings.port}: {error.strerror}. Leave the port out to get a free one.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    say(f"Review at http://127.0.0.1:{listener.getsockname()[1]}/?token={token}")
    say("Each decision is saved at once. Ctrl-C stops the page and applies them.")
    server = uvicorn.Server(uvicorn.Config(make_app(desk, token, apply), log_level="warning"))
    with listener, ThreadPoolExecutor(1) as aside:  # In a notebook, this thread already runs an event loop.
        serving = aside.submit(server.run, [listener])
        with suppress(KeyboardInterrupt):
            while not serving.done():
                time.sleep(0.2)
        server.should_exit = True
        serving.result()
