"""A judge that is files in OpenAI's batch format: requests are written, and results are read from beside them."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from penjing.core.errors import AwaitingBatchError
from penjing.core.folder import atomic
from penjing.core.records import Message
from penjing.models.names import ModelLike
from penjing.models.replies import Fault, JsonSchema, Reply, reply_in, request_body
from penjing.models.servers import server_at

_MOST_REQUESTS, _MOST_BYTES = 50_000, 190_000_000
_RETRY, _URL = "retry.jsonl", "/v1/chat/completions"


def is_batch(model: ModelLike) -> bool:
    return isinstance(model, str) and model.partition("#")[0] == "batch"


class BatchFiles:
    def __init__(self, model: str, folder: Path) -> None:
        self.version, self._name, self._folder = model, model.partition("#")[2] or "judge", folder
        self._extra = server_at("batch", alone=False).extra
        self._lines: dict[str, bytes] = {}
        self._unusable: list[bytes] = []

    def batches(
        self, dialogues: Sequence[Sequence[Message]], max_tokens: int, schema: JsonSchema | None = None
    ) -> Iterator[dict[int, Reply]]:
        """The replies that have come. A request that its file's results leave out is missing, and waits no more."""
        replies = {}
        for index, dialogue in enumerate(dialogues):
            body = request_body(self._name, dialogue, max_tokens, schema) | self._extra
            name = self._custom_id(dialogue)
            self._lines[name] = _encoded({"custom_id": name, "method": "POST", "url": _URL, "body": body})
            if name in self._replies:
                replies[index] = self._replies[name]
        yield replies

    def wait(self) -> None:
        """Write the requests that have no result, and stop."""
        parts: list[list[bytes]] = []
        size = 0
        for line in (line for name, line in self._lines.items() if name not in self._replies):
            if not parts or len(parts[-1]) == _MOST_REQUESTS or size + len(line) > _MOST_BYTES:
                parts.append([])
                size = 0
            parts[-1].append(line)
            size += len(line)
        if parts:
            for path, names in self._requested.items():
                if not names & self._replies.keys():  # Whatever is still wanted of it is written anew.
                    path.unlink()
            numbers = (n for n in count(1) if not (self._folder / f"requests-{n}.jsonl").exists())
            raise AwaitingBatchError([self._write(f"requests-{next(numbers)}.jsonl", lines) for lines in parts])

    def note_unusable(self, dialogue: Sequence[Message]) -> None:
        self._unusable.append(self._lines[self._custom_id(dialogue)])

    def write_retry(self) -> Path | None:
        """The requests whose results could not be used, to run again."""
        (self._folder / _RETRY).unlink(missing_ok=True)
        return self._write(_RETRY, self._unusable) if self._unusable else None

    def _custom_id(self, dialogue: Sequence[Message]) -> str:
        return hashlib.sha256(json.dumps([self._name, dialogue]).encode()).hexdigest()[:24]

    @cached_property
    def _requested(self) -> dict[Path, set[str]]:
        return {path: {row["custom_id"] for row in _rows(path)} for path in self._folder.glob("requests-*.jsonl")}

    @cached_property
    def _replies(self) -> dict[str, Reply]:
        """From every other file. Of two results for one request, the later file's wins, unless it is at fault."""
        replies: dict[str, Reply] = {}
        for path in sorted(self._folder.glob("*.json*"), key=lambda path: path.stat().st_mtime_ns):
            for row in _rows(path):
                if "url" not in row and not ((reply := _reply(row)).fault and row["custom_id"] in replies):
                    replies[row["custom_id"]] = reply
        run = [names for names in self._requested.values() if names & replies.keys()]
        return {name: Reply("", Fault.MISSING) for names in run for name in names} | replies

    def _write(self, name: str, lines: Sequence[bytes]) -> Path:
        with atomic(self._folder / name) as scratch:
            scratch.write_bytes(b"".join(lines))
        return self._folder / name


def _encoded(line: dict[str, Any]) -> bytes:
    return json.dumps(line, ensure_ascii=False).encode() + b"\n"


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    """A line that cannot be read leaves its request missing, which is counted."""
    with path.open("rb") as lines:
        for line in lines:
            with suppress(ValueError):
                if isinstance(row := json.loads(line), dict) and isinstance(row.get("custom_id"), str):
                    yield row


def _reply(row: dict[str, Any]) -> Reply:
    response = row["response"] if isinstance(row.get("response"), dict) else {}
    if row.get("error") or response.get("status_code", 200) != 200:
        return Reply(str(row.get("error") or response.get("body"))[:300], Fault.REFUSED)
    return reply_in(response.get("body"))
