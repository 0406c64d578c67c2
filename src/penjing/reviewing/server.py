"""The review page's server. It listens on loopback, and answers only requests that carry its token."""

import secrets
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import Field

from penjing.core.errors import PenjingError
from penjing.core.folder import read_manifest
from penjing.core.loopback import is_local, serve_until_stopped
from penjing.core.progress import say
from penjing.core.settings import Settings
from penjing.reviewing import actions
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
    read_twice: float = Field(0.1, ge=0, le=1)
    """The share of decided records that other reviewers are asked to read again, to measure agreement."""


def make_app(desk: desks.Desk, token: str, apply: Callable[[], object]) -> FastAPI:
    app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None)
    app.mount("/static", StaticFiles(directory=_STATIC))

    @app.middleware("http")
    async def guard(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        given = request.headers.get("x-token") or request.query_params.get("token", "")
        response: Response
        if not is_local(request.headers):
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
    def overview(reviewer: str = "") -> dict[str, Any]:
        figures = desk.overview(reviewer)
        unapplied = figures["last_decision"] > read_manifest(desk.folder).get("decisions_applied", 0)
        return figures | {"folder": desk.folder.resolve().name, "unapplied": unapplied}

    @app.get("/api/records")
    def records(filters: Annotated[desks.Filters, Query()]) -> dict[str, Any]:
        return desk.listing(filters)

    @app.get("/api/records/{record}")
    def one(record: str, second: bool = False) -> dict[str, Any]:
        return desk.record(record, second)

    @app.post("/api/records/{record}")
    def decide(record: str, request: actions.Request) -> dict[str, Any]:
        return desk.decide(record, request)

    @app.post("/api/apply")
    def applied() -> object:
        return apply()

    return app


def serve(desk: desks.Desk, settings: ReviewSettings, apply: Callable[[], object]) -> None:
    """Until Ctrl-C."""
    token = secrets.token_urlsafe(24)

    def announce(address: str) -> None:
        say(f"Review at {address}/?token={token}")
        say("Each decision is saved at once. Ctrl-C stops the page and applies them.")

    serve_until_stopped(make_app(desk, token, apply), settings.port, announce)
