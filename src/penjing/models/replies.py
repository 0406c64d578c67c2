"""Answers already paid for, kept on disk by a hash of the request."""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path

from penjing.core.progress import progress
from penjing.core.records import Message

Asker = Callable[[list[Sequence[Message]]], Iterable[dict[int, str]]]
"""Yields answers by their dialogue's index, batch by batch as they come."""


class ReplyCache:
    def __init__(self, path: Path | None, model: str) -> None:
        self.path, self.model = path, model

    def answer(self, dialogues: Sequence[Sequence[Message]], options: object, ask: Asker) -> list[str]:
        requests = [json.dumps([self.model, options, dialogue]) for dialogue in dialogues]
        keys = [hashlib.sha256(request.encode()).hexdigest() for request in requests]
        with closing(sqlite3.connect(self.path or ":memory:", timeout=60)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT NOT NULL)")
            known = dict(row for key in keys for row in database.execute("SELECT * FROM replies WHERE key = ?", (key,)))
            missing = {key: dialogue for key, dialogue in zip(keys, dialogues, strict=True) if key not in known}
            order = list(missing)
            with progress("generate", len(order), "answers") as advance:
                for batch in ask(list(missing.values())) if missing else ():
                    replies = {order[index]: reply for index, reply in batch.items()}
                    with database:
                        database.executemany("INSERT OR REPLACE INTO replies VALUES (?, ?)", replies.items())
                    known |= replies
                    advance(len(replies))
        return [known[key] for key in keys]
