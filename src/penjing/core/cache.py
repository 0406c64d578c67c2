"""Slow or paid work, kept on disk by a hash of its request: replies, embeddings and scores."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from penjing.core.progress import progress, say

Compute = Callable[[list[int]], Iterable[Mapping[int, bytes | None]]]
"""Given the positions of the requests that are not cached, yields results by position, batch by batch."""


def cached(path: Path | None, scope: str, requests: Sequence[str], compute: Compute, label: str) -> list[bytes | None]:
    """The result of each request. Each batch is stored as it comes, but for results that are None.

    `scope` stands for all else that a result depends on, such as the model's weights.
    """
    keys = _keys(scope, requests)
    with closing(_open(path)) as database:
        known: dict[bytes, bytes | None] = _stored(database, keys)
        missing = list({key: position for position, key in enumerate(keys) if key not in known}.values())
        with progress(label, len(missing), "texts") as advance:
            for batch in compute(missing) if missing else ():
                results = {keys[position]: result for position, result in batch.items()}
                with database:
                    database.executemany("INSERT OR IGNORE INTO results VALUES (?, ?)", results.items())
                known |= results
                advance(len(results))
    return [known.get(key) for key in keys]


def _keys(scope: str, requests: Sequence[str]) -> list[bytes]:
    return [hashlib.sha256(f"{scope}\0{request}".encode()).digest() for request in requests]


def _stored(database: sqlite3.Connection, keys: Sequence[bytes]) -> dict[bytes, bytes | None]:
    return dict(row for key in keys for row in database.execute("SELECT * FROM results WHERE key = ?", (key,)))


def _open(path: Path | None) -> sqlite3.Connection:
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(path or ":memory:", timeout=60)
    try:
        whole = database.execute("PRAGMA quick_check(1)").fetchone() == ("ok",)
    except sqlite3.OperationalError:  # Locked, or a full disk.
        raise
    except sqlite3.DatabaseError:
        whole = False
    if path and not whole:
        say(f"{path}: this cache was damaged, and starts afresh.")
        database.close()
        path.unlink()
        return _open(path)
    database.executescript(
        "PRAGMA secure_delete = ON; DROP TABLE IF EXISTS replies;"  # Format 1 kept replies there, unmasked.
        "CREATE TABLE IF NOT EXISTS results (key BLOB PRIMARY KEY, result BLOB NOT NULL)"
    )
    return database
