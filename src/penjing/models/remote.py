"""Models on an OpenAI-compatible server. The key comes from the environment, and is written nowhere."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from typing import Any

import openai

from penjing.core.errors import InputError, PenjingError, first_line
from penjing.core.records import Message

_RETRIES = 5


class RemoteGenerator:
    def __init__(self, model: str) -> None:
        self.url, _, self.name = model.partition("#")
        if not self.name:
            raise InputError(f"{model}: name the model on that server, as in {self.url}#NAME.")
        self.version, self._limit_name = model, "max_tokens"
        self._key = os.environ.get("OPENAI_API_KEY") or "none"
        self._client = openai.OpenAI(
            base_url=self.url,
            api_key=self._key,
            max_retries=_RETRIES,
            timeout=float(os.environ.get("PENJING_TIMEOUT", "300")),
            http_client=openai.DefaultHttpxClient(event_hooks={"response": [_never_retry_quota]}),
        )

    def stream(self, dialogue: Sequence[Message], max_tokens: int) -> Iterator[str]:
        with self._explained():
            for chunk in self._create(dialogue, max_tokens, stream=True):
                yield (chunk.choices and chunk.choices[0].delta.content) or ""

    def batches(self, dialogues: Sequence[Sequence[Message]], max_tokens: int) -> Iterator[dict[int, str]]:
        """After a failure nothing new is sent, but the answers already on their way are still taken."""
        failures: list[Exception] = []

        def ask(dialogue: Sequence[Message]) -> str | None:
            try:
                with self._explained():
                    reply = None if failures else self._create(dialogue, max_tokens, stream=False)
                    return reply and ((reply.choices and reply.choices[0].message.content) or "").strip()
            except PenjingError as failure:
                failures.append(failure)
                return None

        pool = ThreadPoolExecutor(int(os.environ.get("PENJING_CONCURRENCY", "8")))
        try:
            futures = {pool.submit(ask, dialogue): index for index, dialogue in enumerate(dialogues)}
            yield from ({futures[done]: text} for done in as_completed(futures) if (text := done.result()) is not None)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        if failures:
            raise failures[0]

    def _create(self, dialogue: Sequence[Message], max_tokens: int, stream: bool) -> Any:
        limit_name = self._limit_name
        request: dict[str, Any] = {"model": self.name, "messages": dialogue, "stream": stream, limit_name: max_tokens}
        if limit_name == "max_tokens":  # The models that refuse it refuse a temperature too.
            request["temperature"] = 0
        try:
            return self._client.chat.completions.create(**request)
        except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
            if limit_name != "max_tokens" or "max_completion_tokens" not in str(error):
                raise
            self._limit_name = "max_completion_tokens"
            return self._create(dialogue, max_tokens, stream)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (openai.AuthenticationError, openai.PermissionDeniedError):
            raise InputError(f"{self.url}: the server refused the key. Set OPENAI_API_KEY.") from None
        except openai.NotFoundError:
            raise InputError(
                f"{self.url}: no model '{self.name}' there. Check both; the URL usually ends in /v1."
            ) from None
        except (openai.OpenAIError, AttributeError) as error:
            cause = first_line(error)[:300]
            cause = cause.replace(self._key, "[KEY]") if len(self._key) > 4 else cause
            raise PenjingError(
                f"{self.url}: {cause} Run the command again to carry on from the answers so far."
            ) from None


def _never_retry_quota(response: Any) -> None:
    """The client retries every 429, but an exhausted quota does not come back. It obeys this header."""
    if response.status_code == 429 and b"insufficient_quota" in response.read():
        response.headers["x-should-retry"] = "false"
