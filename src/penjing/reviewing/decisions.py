"""Reviewers' decisions: a log in SQLite that outlives any new run, and the records that each one governs."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

import polars as pl

from penjing.core.errors import InputError, PenjingError, first_line
from penjing.core.folder import FORMAT_VERSION, atomic, check_version, read_manifest, write_text
from penjing.core.records import Dialogue, Route, Turn, as_turns
from penjing.io.ledger import reading_ledger, scan_ledger

DECISIONS = "decisions.sqlite"
_COUNTER = ".last-decision"
"""Holds the last decision's number, so that a lost log is noticed before it was ever applied."""
Action = Literal["approve", "edit", "tier", "restore", "reject", "undo"]
UNREAD = "group"
"""The `queue` of a decision that followed from one on another record of its group."""
_TABLE = """CREATE TABLE decisions (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL, action TEXT NOT NULL,
    route TEXT, risk TEXT, turns TEXT, reviewer TEXT NOT NULL, time TEXT NOT NULL, seconds REAL,
    original TEXT, duplicate INTEGER, queue TEXT)"""

_SECOND_READINGS = "CREATE TABLE IF NOT EXISTS second_readings (id TEXT, reviewer TEXT, first TEXT, second TEXT, after)"


class Decision(NamedTuple):
    """It holds its whole outcome, text included, so what was approved is what is trained on."""

    id: str
    """Of its record in the present ledger. A new run brings it up to date."""
    action: Action | Literal["hold"]
    """A record is held while two readings of it differ."""
    route: str | None
    risk: str | None
    turns: list[Turn]
    reviewer: str
    original: list[Turn]
    """The record as the reviewer saw it, by which it is found again."""
    duplicate: bool = False
    """The record was a duplicate at the time."""
    seconds: float | None = None
    time: str = ""
    number: int = 0
    queue: str | None = None
    """Where the reviewer came upon the record."""

    @property
    def confirms_rejection(self) -> bool:
        return self.action == "approve" and self.route == Route.REJECT

    @property
    def on_content(self) -> bool:
        """Whether it is about what the record says, and not about its merge or the rule that rejected it."""
        return self.action == "reject" or not (self.duplicate or self.confirms_rejection)


class SecondReading(NamedTuple):
    """Another reviewer's opinion of a decided record, given without seeing that decision."""

    id: str
    reviewer: str
    first: str
    second: str
    """What each of the two would do with it: such as "accept" or "keep out"."""
    after: int
    """The number of the latest decision at the time."""


Stacks = dict[str, list[Decision]]
"""Each decided record's decisions that were not undone. The last is in force."""


class DecisionLog:
    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / DECISIONS

    def add(self, decision: Decision) -> None:
        """Returns once the decision is on disk."""
        if not self.path.exists():
            self.check()
            with atomic(self.path) as scratch, closing(sqlite3.connect(scratch)) as database:
                database.executescript(f"{_TABLE}; PRAGMA user_version = {FORMAT_VERSION}")
        self.upgrade()
        row = decision._replace(time=datetime.now(UTC).isoformat(timespec="seconds"))._asdict()
        row |= {"turns": _stored(decision.turns), "original": _stored(decision.original), "number": None}
        with self._connect() as database:
            added = database.execute(f"INSERT INTO decisions ({', '.join(row)}) VALUES (:{', :'.join(row)})", row)
        write_text(self.folder / _COUNTER, str(added.lastrowid))

    def since(self, number: int = 0) -> list[Decision]:
        if not self.path.exists():
            return []
        with self._connect() as database:
            rows = database.execute("SELECT * FROM decisions WHERE number > ? ORDER BY number", (number,))
            return [_decision(dict(row)) for row in rows]

    def add_second_reading(self, reading: SecondReading) -> None:
        with self._connect() as database:
            database.execute(_SECOND_READINGS)
            database.execute("INSERT INTO second_readings VALUES (?, ?, ?, ?, ?)", reading)

    def second_readings(self) -> list[SecondReading]:
        if not self.path.exists():
            return []
        with self._connect() as database:
            if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'second_readings'").fetchone():
                return []
            return [SecondReading(*row) for row in database.execute("SELECT * FROM second_readings")]

    def check(self) -> None:
        """Stop if decisions that were once made are gone, since rejected records would return to `train`."""
        made = read_manifest(self.folder).get("decisions_applied", 0)
        with suppress(FileNotFoundError, ValueError):
            made = max(made, int((self.folder / _COUNTER).read_text()))
        found = 0
        if self.path.exists():
            with self._connect() as database:
                if database.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
                    raise self._lost("it is damaged")
                found = database.execute("SELECT count(*) FROM decisions").fetchone()[0]
        if found < made:
            raise self._lost(f"it held {made:,} decisions, and now {found:,} are there")

    def upgrade(self) -> None:
        """Give an older log today's columns. In format 1 it gets its records' text, while their ledger is there."""
        if not self.path.exists():
            return
        with self._connect() as database, reading_ledger(self.folder):
            database.execute("BEGIN IMMEDIATE")
            if (version := database.execute("PRAGMA user_version").fetchone()[0]) == FORMAT_VERSION:
                return
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            database.execute("ALTER TABLE decisions ADD COLUMN queue TEXT")
            if version > 1:
                return
            decided = [row["id"] for row in database.execute("SELECT DISTINCT id FROM decisions")]
            known = scan_ledger(self.folder).filter(pl.col("id").is_in(decided))
            rows = known.select("id", "roles", "original", pl.col("duplicate_of").is_not_null()).collect().rows()
            database.execute("ALTER TABLE decisions ADD COLUMN original TEXT")
            database.execute("ALTER TABLE decisions ADD COLUMN duplicate INTEGER")
            database.executemany(
                "UPDATE decisions SET original = ?, duplicate = ? WHERE id = ?",
                [(_stored(as_turns(roles, texts)), duplicate, record) for record, roles, texts, duplicate in rows],
            )

    def move(self, records: Mapping[int, str]) -> None:
        """Point the decisions with these numbers at these ids."""
        with self._connect() as database:
            database.execute("PRAGMA secure_delete = ON")  # An id of format 1 can give a masked detail away.
            database.execute(_SECOND_READINGS)
            for number, record in records.items():
                old = "SELECT id FROM decisions WHERE number = ?1"
                database.execute(f"UPDATE second_readings SET id = ?2 WHERE id = ({old})", (number, record))
            database.executemany("UPDATE decisions SET id = ?2 WHERE number = ?1", records.items())

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
                database.row_factory = sqlite3.Row
                check_version(database.execute("PRAGMA user_version").fetchone()[0], self.path)
                yield database
        except (sqlite3.DatabaseError, json.JSONDecodeError) as error:
            if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_BUSY", "SQLITE_READONLY")):
                raise PenjingError(f"{self.path}: {first_line(error)}. Mend that, and try again.") from None
            raise self._lost("it is empty or damaged") from None

    def _lost(self, cause: str) -> InputError:
        return InputError(
            f"{self.path}: {cause}. Restore it from a backup. To do without the review decisions, curate into a new "
            "folder."
        )


def replay(log: Iterable[Decision], stacks: Stacks | None = None) -> Stacks:
    stacks = {} if stacks is None else stacks
    for decision in log:
        stack = stacks.setdefault(decision.id, [])
        if decision.action != "undo":
            stack.append(decision)
        elif stack:
            stack.pop()
        if not stack:
            del stacks[decision.id]
    return stacks


def digest_of(record: str) -> str:
    """The part of an id that exact copies share."""
    return record.partition("-")[0]


def keepers_of(ledger: pl.LazyFrame, decided: Iterable[str]) -> dict[str, str | None]:
    """The decided records and their exact copies, each with its keeper if it is a duplicate."""
    if not (digests := [*map(digest_of, decided)]):
        return {}
    related = ledger.select("id", "duplicate_of").filter(pl.col("id").str.head(16).is_in(digests))
    return dict(related.collect().rows())


def in_force(stacks: Stacks, keepers: Mapping[str, str | None]) -> dict[str, Decision]:
    """The decision that governs each record. Of two, the later wins.

    A decision on content passes to the record's keeper. If it keeps the content out of training, it also passes to
    every exact copy that could be trained on.
    """
    copies = defaultdict(list)
    for record in keepers:
        copies[digest_of(record)].append(record)
    governing: dict[str, Decision] = {}
    for decision in sorted((stack[-1] for stack in stacks.values()), key=lambda decision: decision.number):
        if decision.id not in keepers:
            continue
        keeper = keepers[decision.id]
        if not decision.on_content:
            if keeper or not (decision.duplicate and decision.confirms_rejection):  # Or else that merge is no more.
                governing[decision.id] = decision
            continue
        governing[keeper or decision.id] = decision
        if decision.route != Route.TRAIN:
            own = [decision.id] if decision.duplicate else []
            exposed = [copy for copy in copies[digest_of(decision.id)] if not keepers[copy] or copy in governing]
            governing |= dict.fromkeys(own + exposed, decision)
    return governing


def _stored(turns: list[Turn]) -> str:
    return json.dumps(turns, ensure_ascii=False)


def _decision(row: dict[str, Any]) -> Decision:
    """In format 1, `turns` holds bare texts that alternate, and there is no `original`."""
    original = [Turn(*turn) for turn in json.loads(row.get("original") or "[]")]
    turns = json.loads(row["turns"] or "[]")
    if turns and isinstance(turns[0], str):
        document = original and original[0].role == "document"
        turns = [("document", turns[0])] if document else Dialogue.alternating(turns).turns
    row.update(turns=[Turn(*turn) for turn in turns], original=original)
    return Decision(**row)
