"""Models on an OpenAI-compatible server."""

import json
import re
import ssl
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from threading import Event, local
from typing import Any

import certifi
import openai

from penjing.core.errors import InputError, PenjingError, first_line
from penjing.core.progress import say
from penjing.core.records import Message
from penjing.models.dialect import Dialect
from penjing.models.replies import GREEDY, Fault, JsonSchema, Reply, Sampling, reply_in, request_body
from penjing.models.servers import server_at, servers_file

_RETRIES = 5
_RATE_LIMIT_SECONDS = 75
"""Limits are by the minute, so one that lasts longer than this will not pass."""
_REFUSALS = (400, 413, 422, 451)
_MODERATION = re.compile("(?i)moderat|flagged|content.(?:filter|policy)")


class RemoteGenerator:
    def __init__(self, model: str, alone: bool = True) -> None:
        self.url, _, self.name = model.partition("#")
        if not self.name:
            raise InputError(f"{model}: name the model on that server, as in {self.url}#NAME.")
        self._server = server_at(self.url, alone)
        self.version = f"{model} {self._server.extra}"
        self._dialect, self._of_thread = Dialect(self._server.extra), local()
        self._certificates = ssl.create_default_context()  # Loaded once, for all the threads' clients.
        self._certificates.load_verify_locations(certifi.where())

    def stream(self, dialogue: Sequence[Message], max_tokens: int, sampling: Sampling = GREEDY) -> Iterator[Reply]:
        """A reply that cannot be used is named, and ends nothing but itself."""
        body, pieces, ending = request_body(self.name, dialogue, max_tokens, None) | {"stream": True}, 0, None
        body |= {name: value for name, value in sampling._asdict().items() if value != getattr(GREEDY, name)}
        with self._explained():
            chunks = self._send(body, Event(), stream=True, stream_cls=openai.Stream[object])
            if isinstance(chunks, Reply):
                say(f"The server refused to answer: {chunks.text}")
                yield Reply("", Fault.REFUSED)
                return
            for choice in (choice for chunk in chunks for choice in chunk.get("choices", ())):
                ending = choice.get("finish_reason") or ending
                if piece := choice.get("delta", {}).get("content"):
                    pieces += 1
                    yield Reply(piece)
        if not pieces:
            self._dialect.stop_thinking()
            say("The model's reply was empty. Ask again: thinking is now off.")
            yield Reply("", Fault.EMPTY)
        elif ending in ("length", "content_filter"):
            say("The reply was cut short, by max_tokens or by the server's filter.")
            yield Reply("", Fault.CUT if ending == "length" else Fault.REFUSED)

    def batches(
        self, dialogues: Sequence[Sequence[Message]], max_tokens: int, schema: JsonSchema | None = None
    ) -> Iterator[dict[int, Reply]]:
        """After a failure of the server nothing new is sent, but the replies already on their way are still taken."""
        failures: list[Exception] = []
        stopped = Event()

        def ask(dialogue: Sequence[Message]) -> Reply | None:
            try:
                with self._explained():
                    body = request_body(self.name, dialogue, max_tokens, schema) | {"stream": False}
                    return None if stopped.is_set() else self._reply(body, stopped)
            except PenjingError as failure:
                failures.append(failure)
                stopped.set()
                return None

        pool, finished = ThreadPoolExecutor(self._server.concurrency), SimpleQueue[Future[Reply | None]]()
        try:
            waiting = {pool.submit(ask, dialogue): index for index, dialogue in enumerate(dialogues)}
            for future in waiting:
                future.add_done_callback(finished.put)
            while waiting:  # All that have arrived go out together, since the caller stores each batch.
                arrived = [finished.get() for _ in range(max(finished.qsize(), 1))]
                replies = {waiting.pop(future): future.result() for future in arrived}
                yield {index: reply for index, reply in replies.items() if reply}
        finally:
            stopped.set()
            pool.shutdown(wait=False, cancel_futures=True)
        if failures:
            raise failures[0]

    def _reply(self, body: dict[str, Any], stopped: Event) -> Reply:
        """A model that spends all its tokens on thinking is asked again without."""
        before = self._dialect.spoken(body)
        if isinstance(completion := self._send(body, stopped), Reply):
            return completion
        if not isinstance(completion, dict):
            raise InputError(f"{self.url}: this is no OpenAI-compatible server. The URL usually ends in /v1.")
        reply = reply_in(completion)
        if not reply.text and (
            reply.fault == Fault.CUT or (reply.fault == Fault.EMPTY and "reasoning" in str(completion))
        ):
            self._dialect.stop_thinking()
            if self._dialect.spoken(body).keys() - before.keys() - {"max_completion_tokens"}:
                return self._reply(body, stopped)
        return reply

    def _send(self, body: dict[str, Any], stopped: Event, **options: Any) -> Any:
        """The server's answer, or a `Reply` if it refuses this request."""
        deadline, pause = time.monotonic() + _RATE_LIMIT_SECONDS, 1.0
        while True:
            sent = self._dialect.spoken(body)
            try:
                return self._client().post("/chat/completions", body=sent, cast_to=object, **options)
            except openai.RateLimitError as error:
                if (
                    _is_out_of_credit(f"{self.url} {error} {error.body}")
                    or time.monotonic() > deadline
                    or stopped.wait(pause)
                ):
                    raise
                pause = min(2 * pause, 10)
            except openai.APIStatusError as error:
                if error.status_code not in _REFUSALS and not _MODERATION.search(str(error.body)):
                    raise
                self._dialect.learn(sent, str(error.body))
                if self._dialect.spoken(body) == sent:
                    return Reply(self._cause(error), Fault.REFUSED)

    def _client(self) -> openai.OpenAI:
        """Each thread has its own, since one pool of hundreds of connections is slow."""
        if not hasattr(self._of_thread, "client"):
            hooks = {"response": [self._never_retry_without_credit]}
            self._of_thread.client = openai.OpenAI(
                base_url=self.url,
                api_key=self._server.key or "none",
                max_retries=_RETRIES,
                timeout=self._server.timeout,
                http_client=openai.DefaultHttpxClient(event_hooks=hooks, verify=self._certificates),
            )
        client: openai.OpenAI = self._of_thread.client
        return client

    def _never_retry_without_credit(self, response: Any) -> None:
        """The client retries every 429, unless this header says otherwise."""
        if response.status_code == 429 and _is_out_of_credit(f"{self.url} {response.read().decode(errors='replace')}"):
            response.headers["x-should-retry"] = "false"

    def _cause(self, error: Exception) -> str:
        key = self._server.key or ""
        return (first_line(error).replace(key, "[KEY]") if len(key) > 4 else first_line(error))[:300]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (openai.AuthenticationError, openai.PermissionDeniedError):
            remedy = self._server.key_variable or f"its key_variable in {servers_file()}"
            raise InputError(f"{self.url}: the server refused the key. Set {remedy}.") from None
        except openai.NotFoundError:
            raise InputError(
                f"{self.url}: no model '{self.name}' there. Check both; the URL usually ends in /v1."
            ) from None
        except (openai.OpenAIError, json.JSONDecodeError) as error:
            raise PenjingError(
                f"{self.url}: {self._cause(error)} Run the command again to carry on from the answers so far."
            ) from None


def _is_out_of_credit(error: str) -> bool:
    """DashScope says the same of its limit by the minute, which passes."""
    exhausted = "insufficient_quota" in error and re.search("(?i)billing|credit|balance", error)
    return bool(exhausted) and not re.search("(?i)aliyun|alibaba|dashscope", error)
