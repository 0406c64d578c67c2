"""An OpenAI-compatible server on loopback, behind the guard."""

import json
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, Literal

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel, Field

from penjing.core.errors import PenjingError
from penjing.core.folder import StrPath
from penjing.core.loopback import is_local, serve_until_stopped
from penjing.core.progress import say
from penjing.core.records import Turn
from penjing.core.settings import Overrides
from penjing.models.names import ModelLike
from penjing.models.replies import Fault, Reply
from penjing.serving.chat import ChatSettings, GuardedModel

_MOST_CHARACTERS = 1_000_000
_ENDINGS = {Fault.CUT: "length", Fault.REFUSED: "content_filter"}


class ServeSettings(ChatSettings):
    port: int = Field(8000, ge=0, le=65535)
    """The port on 127.0.0.1. With 0, any free one."""


class _Part(BaseModel):
    type: Literal["text"]
    text: str


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_Part]

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else "\n".join(part.text for part in self.content)


class _Completion(BaseModel):
    """What would change the answer, and cannot be honoured, is refused."""

    messages: list[_Message] = Field(min_length=1)
    stream: bool | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    n: Literal[1] | None = None
    tools: list[Any] | None = Field(None, max_length=0)
    stop: list[str] | None = Field(None, max_length=0)
    response_format: dict[Literal["type"], Literal["text"]] | None = None


def make_app(model: GuardedModel, name: str, defaults: ChatSettings) -> FastAPI:
    app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None)

    @app.middleware("http")
    async def only_local(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        if not is_local(request.headers):
            return _refusal("This server answers only on 127.0.0.1, and no web page.", 403)
        return await call_next(request)

    @app.exception_handler(RequestValidationError)
    def invalid(request: Request, error: RequestValidationError) -> Response:
        fault = error.errors()[0]
        return _refusal(f"{'.'.join(map(str, fault['loc'][1:]))} is invalid or not supported: {fault['msg']}.")

    @app.exception_handler(PenjingError)
    def failed(request: Request, error: PenjingError) -> Response:
        return _refusal(str(error), 502)

    @app.get("/v1/models")
    def models() -> dict[str, Any]:
        return {"object": "list", "data": [{"id": name, "object": "model", "created": 0, "owned_by": "penjing"}]}

    @app.post("/v1/chat/completions")
    def complete(asked: _Completion) -> Response:
        if sum(len(message.text) for message in asked.messages) > _MOST_CHARACTERS:
            return _refusal(f"The messages are over {_MOST_CHARACTERS:,} characters.")
        system = "\n".join(each.text for each in asked.messages if each.role in ("system", "developer"))
        spoken = groupby(
            (each for each in asked.messages if each.role in ("user", "assistant")), lambda each: each.role
        )
        turns = [Turn(role, model.cleaned("\n".join(each.text for each in own))) for role, own in spoken]
        if not turns or turns[-1].role != "user" or not turns[-1].content:
            return _refusal("The last message must be the user's, and hold some text.")
        given = asked.model_dump(include={*ChatSettings.model_fields}, exclude_none=True)
        given |= {"max_tokens": asked.max_completion_tokens} if asked.max_completion_tokens else {}
        pieces = model.stream(turns, defaults.model_copy(update=given), system)
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": name}
        if asked.stream:  # The first piece is awaited here, where a failure can still be given a status.
            return StreamingResponse(_events(chain([*islice(pieces, 1)], pieces), head), media_type="text/event-stream")
        whole = list(pieces)
        message = {"role": "assistant", "content": "".join(piece.text for piece in whole).strip()}
        choice = {"index": 0, "message": message, "finish_reason": _ending(whole[-1].fault if whole else None)}
        return JSONResponse(head | {"object": "chat.completion", "choices": [choice]})

    return app


def _events(pieces: Iterator[Reply], head: dict[str, Any]) -> Iterator[str]:
    def event(delta: dict[str, str], ending: str | None = None) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": ending}
        return f"data: {json.dumps(head | {'object': 'chat.completion.chunk', 'choices': [choice]})}\n\n"

    yield event({"role": "assistant", "content": ""})
    fault = None
    try:
        for piece in pieces:
            fault = piece.fault
            yield event({"content": piece.text})
    except PenjingError as error:
        yield f"data: {json.dumps({'error': {'message': str(error)}})}\n\n"
        return
    yield event({}, _ending(fault))
    yield "data: [DONE]\n\n"


def _ending(fault: Fault | None) -> str:
    return _ENDINGS.get(fault, "stop") if fault else "stop"


def _refusal(message: str, status: int = 400) -> Response:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return JSONResponse({"error": {"message": message, "type": kind}}, status)


def serve(model: ModelLike, *, recipe: StrPath | None = None, settings: Overrides | None = None) -> None:
    """Serve a local model, or stand in front of one at `URL#name`, until Ctrl-C.

    >>> penjing.serve("out/model", settings={"port": 8000})
    """
    chosen, guarded = ServeSettings.resolve(settings), GuardedModel(model, recipe)
    getattr(guarded.model, "model", None)  # Local weights are loaded before the first request.
    name = (str(model).partition("#")[2] or Path(model).resolve().name) if isinstance(model, str | Path) else "model"
    app = make_app(guarded, name, chosen)
    serve_until_stopped(app, chosen.port, lambda address: say(f"Serving '{name}' at {address}/v1. Ctrl-C stops it."))
