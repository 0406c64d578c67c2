"""Reviewers' decisions: an append-only log in SQLite, keyed by record id, so that they outlive any new run."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

from penjing.core.folder import FORMAT_VERSION, check_version

DECISIONS = "decisions.sqlite"
Action = Literal["approve", "edit", "tier", "restore", "reject", "undo"]
_TABLE = """CREATE TABLE IF NOT EXISTS decisions (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL, action TEXT NOT NULL,
    route TEXT, risk TEXT, turns TEXT, reviewer TEXT NOT NULL, time TEXT NOT NULL, seconds REAL)"""


class Decision(NamedTuple):
    """It holds its whole outcome, text included, so what was approved is what is trained on."""

    id: str
    action: Action
    route: str | None
    risk: str | None
    turns: list[str] | None
    reviewer: str
    seconds: float | None = None
    time: str = ""
    number: int = 0


class DecisionLog:
    def __init__(self, folder: Path) -> None:
        self.path = folder / DECISIONS

    def add(self, decision: Decision) -> None:
        """Returns once the decision is on disk."""
        turns = decision.turns and json.dumps(decision.turns, ensure_ascii=False)
        stamped = decision._replace(time=datetime.now(UTC).isoformat(timespec="seconds"))._asdict() | {"turns": turns}
        with self._connect() as database:
            database.execute(
                "INSERT INTO decisions (id, action, route, risk, turns, reviewer, time, seconds) "
                "VALUES (:id, :action, :route, :risk, :turns, :reviewer, :time, :seconds)",
                stamped,
            )

    def since(self, number: int = 0) -> list[Decision]:
        if not self.path.exists():
            return []
        with self._connect() as database:
            query = f"SELECT {', '.join(Decision._fields)} FROM decisions WHERE number > ? ORDER BY number"
            rows = map(Decision._make, database.execute(query, (number,)))
            return [row._replace(turns=json.loads(str(row.turns)) if row.turns else None) for row in rows]

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
            version = database.execute("PRAGMA user_version").fetchone()[0]
            check_version(version, self.path)
            if version == 0:
                database.execute(_TABLE)
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            yield database


def replay(log: list[Decision], stacks: dict[str, list[Decision]] | None = None) -> dict[str, list[Decision]]:
    """Each decided record's decisions that were not undone. The last is in force."""
    stacks = {} if stacks is None else stacks
    for decision in log:
        if decision.action != "undo":
            stacks.setdefault(decision.id, []).append(decision)
        elif decision.id in stacks and stacks[decision.id].pop() and not stacks[decision.id]:
            del stacks[decision.id]
    return stacks
