"""The reviewer's desk: the records and their queues in memory, kept in step with the log of decisions."""

import re
import zlib
from collections import defaultdict
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel

from penjing.core.errors import InputError
from penjing.core.folder import read_manifest
from penjing.core.packs import Packs
from penjing.core.records import Dialogue, Route, as_turns
from penjing.io.ledger import LEDGER, VERDICT, reading_ledger, scan_ledger
from penjing.reviewing.actions import GROUP_RECORDS, Actions, Request, opinion, undecided
from penjing.reviewing.decisions import UNREAD, Decision, DecisionLog, SecondReading, digest_of, in_force, replay
from penjing.reviewing.queues import ASSUMED_SECONDS, agreement, audit_figures, members_of, with_queues
from penjing.reviewing.search import find_ids
from penjing.safety.assess import assess_turns
from penjing.safety.policy import Policy
from penjing.safety.rewrite import RewriteSettings

_PAGE = 50
_LONGEST_PAUSE_SECONDS = 900
_BY_DOUBT = ("disputed", "unsure", "held")


class ConflictError(InputError):
    """Somebody else decided the record after this reviewer opened it."""


class Filters(BaseModel):
    queue: str = "crisis"
    risk: str = ""
    reason: str = ""
    source: str = ""
    search: str = ""
    """It looks through every record, whatever the queue."""
    group: str = ""
    """A record's id and the number of one of its groups, as `ID/0`. It too overrules the queue."""
    decided: bool = False
    """Include the records that have a decision."""
    reviewer: str = ""
    after: str = ""
    """The id of the last record shown. An offset would skip records once others have decided some."""
    through: str = ""
    """The id of a record to come back to. The page is lengthened to reach it."""


class Desk:
    def __init__(
        self, folder: Path, packs: Packs, settings: RewriteSettings, policy: Policy, read_twice: float = 0
    ) -> None:
        self.folder, self.packs, self.read_twice = folder, packs, read_twice
        self.actions, self.log, self.lock = Actions(packs, settings, policy), DecisionLog(folder), Lock()
        self._stacks: dict[str, list[Decision]] = {}
        self._governing: dict[str, Decision] = {}
        self._versions: dict[str, int] = {}
        self._last, self._loaded = 0, 0
        self._refresh()
        # So that the first edit loads nothing.
        assess_turns(Dialogue.alternating(["", "好", "", "ok"]).turns, self.packs)

    def overview(self, reviewer: str = "") -> dict[str, Any]:
        with self.lock:
            self._refresh()
            names = [*self._queues, "second", "disagreed"]
            return {
                "waiting": {name: int(self._waiting(name, reviewer).sum()) for name in names},
                "audit": audit_figures(self._sample, self._stacks, self._governing),
                "agreement": agreement(self._readings),
                "last_decision": self._last,
                **self._choices,
            }

    def listing(self, filters: Filters) -> dict[str, Any]:
        with self.lock:
            self._refresh()
            order = self._orders.get(filters.queue, np.arange(len(self._decided)))
            if filters.search.strip():
                chosen = self._marked(find_ids(self.folder, self._records.lazy(), filters.search, self.packs))
            elif filters.group:
                record, _, number = filters.group.partition("/")
                groups = {str(n): members for n, (*_, members) in enumerate(self._groups(self._row(record)))}
                chosen = groups.get(number, self._marked([])) & (filters.decided | ~self._decided)
            elif filters.decided and filters.queue in self._queues:
                chosen = self._queues[filters.queue].copy()
            else:
                chosen = self._waiting(filters.queue, filters.reviewer)
            for name in ("risk", "reason", "source"):
                if wanted := getattr(filters, name):
                    chosen &= self._records[name].eq_missing(wanted).to_numpy()
            places = np.flatnonzero(chosen)
            places = places[np.argsort(order[places])]
            if filters.after in self._places:
                places = places[order[places] > order[self._places[filters.after]]]
            at = 0
            if filters.through in self._places:
                at = int(np.searchsorted(order[places], order[self._places[filters.through]]))
            page = places[: at + (GROUP_RECORDS if filters.group else _PAGE)]
            decided = self._decided[page] & (filters.queue not in ("second", "disagreed") or bool(filters.search))
            opening = pl.col("original").list.first().str.head(80)
            items = self._records[page].select("id", "risk", "reason", text=opening, decided=decided)
            return {"total": len(places), "items": items.to_dicts(), "at": at}

    def record(self, record: str, second: bool = False) -> dict[str, Any]:
        with self.lock:
            self._refresh()
            return self._shown(self._row(record), second)

    def decide(self, record: str, request: Request) -> dict[str, Any]:
        """The record as it now stands. `group` lists the others that were decided with it."""
        with self.lock:
            self._refresh()
            row = self._row(record)
            if request.second:
                return self._read_again(row, request)
            if request.version not in (None, self._version(record)):
                raise ConflictError("This record was decided elsewhere after you opened it. It has been reloaded.")
            if request.group:
                verdict, group = None, self._decide_group(row, request)
            else:
                (outcome, verdict), group = self.actions.outcome(row, self._state(row), request), []
                self._add(row, outcome, request)
            self._refresh()
            return self._shown(row) | {"verdict": verdict, "group": group}

    def _decide_group(self, row: dict[str, Any], request: Request) -> list[str]:
        """No emergency is decided unread. Others are approved unread only within one queue, and outside the audit."""
        others = [self._row(other) for other in dict.fromkeys(request.group) if other != row["id"]]
        if request.action == "undo":
            made = [self._stacks[each["id"]][-1] for each in (row, *others) if each["id"] in self._stacks]
            own = [decision for decision in made if decision.reviewer == request.reviewer]
            for decision in own:
                self.log.add(decision._replace(action="undo", route=None, risk=None, turns=[]))
            return [decision.id for decision in own if decision.id != row["id"]]
        if request.action not in ("approve", "reject") or row["id"] in self._governing:
            raise InputError("To approve or reject a group, open one of its records that is still waiting.")
        self._add(row, self.actions.outcome(row, undecided(row), request)[0], request)
        unread, group = request.model_copy(update={"seconds": None, "queue": UNREAD}), []
        for other in (other for other in others if other["id"] not in self._governing and other["queue"] != "crisis"):
            if request.action == "reject" or (other["queue"] == row["queue"] and not other["audit"]):
                with suppress(InputError):  # It stays waiting, and the page says how many did.
                    self._add(other, self.actions.outcome(other, undecided(other), request)[0], unread)
                    group.append(other["id"])
        return group

    def _add(self, row: dict[str, Any], outcome: Decision, request: Request) -> None:
        if outcome.route == Route.TRAIN and row["test_item"]:
            outcome = outcome._replace(route=Route.RETAIN)
        seconds = request.seconds if (request.seconds or 0) < _LONGEST_PAUSE_SECONDS else None
        if request.action != "undo":  # An undo is for the decision in force, whichever copy that was made on.
            original = as_turns(row["roles"], row["original"])
            outcome = outcome._replace(id=row["id"], original=original, duplicate=bool(row["duplicate_of"]))
        action = "hold" if outcome.action == "hold" and request.second else request.action
        self.log.add(outcome._replace(action=action, reviewer=request.reviewer, seconds=seconds, queue=request.queue))

    def _read_again(self, row: dict[str, Any], request: Request) -> dict[str, Any]:
        """Where two readings differ, the record stays out of training until somebody decides it again."""
        if not self._waiting("second", request.reviewer)[self._places[row["id"]]]:
            raise ConflictError("This record needs no second reading from you.")
        outcome, verdict = self.actions.outcome(row, undecided(row), request)
        now = self._state(row)
        first, second = opinion(row, now), opinion(row, outcome)
        if first == second == "change" and outcome.turns != now.turns:
            second = "change otherwise"
        if first != second and outcome.route != Route.TRAIN:
            self._add(row, outcome, request)
        elif first != second and (now.route == Route.TRAIN or request.action == "edit"):
            held = outcome if request.action == "edit" else now  # An edit's text is never lost.
            self._add(row, held._replace(action="hold", route=Route.RETAIN), request)
        self._refresh()
        self.log.add_second_reading(SecondReading(row["id"], request.reviewer, first, second, self._last))
        self._refresh()
        return self._shown(row) | {"verdict": verdict, "group": []}

    def _waiting(self, queue: str, reviewer: str) -> Any:
        if queue == "second":
            read = {reading.id for reading in self._readings}
            others = (key for key, stack in self._stacks.items() if all(it.reviewer != reviewer for it in stack))
            share = (key for key in others if zlib.crc32(key.encode()) < self.read_twice * 2**32)
            return self._marked([key for key in share if key not in read and key in self._governing and reviewer])
        if queue == "disagreed":
            differing = (reading for reading in self._readings if reading.first != reading.second)
            return self._marked([reading.id for reading in differing if self._version(reading.id) <= reading.after])
        return self._queues.get(queue, self._marked([])) & ~self._decided

    def _marked(self, records: list[str]) -> Any:
        marked = np.zeros(len(self._places), dtype=bool)
        marked[[self._places[record] for record in records if record in self._places]] = True
        return marked

    def _groups(self, row: dict[str, Any]) -> list[tuple[str, str, Any]]:
        """Each kind and text that the record shares with others, and which records those are."""
        groups = (
            [("question", "", (self._records["question"] == row["question"]).to_numpy())] if row["original"] else []
        )
        for phrase in dict.fromkeys(row["phrases"][:5]):
            members = self._marked([])
            members[self._phrases.filter(phrases=phrase)["place"].to_numpy()] = True
            groups.append(("phrase", phrase, members))
        return [group for group in groups if group[2].sum() > 1]

    def _refresh(self) -> None:
        """Catch up with a new `curate` run, and with the decisions of other tabs and servers."""
        if reloaded := (stamp := (self.folder / LEDGER).stat().st_mtime_ns) != self._loaded:
            with reading_ledger(self.folder):
                self._load()
            self._loaded, self._last, self._stacks = stamp, 0, {}
        self._readings = self.log.second_readings()
        if not (fresh := self.log.since(self._last)) and not reloaded:
            return
        replay(fresh, self._stacks)
        self._versions |= {decision.id: decision.number for decision in fresh}
        self._last = fresh[-1].number if fresh else self._last
        related = {copy: self._keepers[copy] for record in self._stacks for copy in self._copies[digest_of(record)]}
        self._governing = in_force(self._stacks, related)
        raised = self._marked([key for key, decision in self._governing.items() if decision.route == Route.REVIEW])
        self._decided = self._marked(list(self._governing)) & ~raised
        self._queues["crisis"] = self._first_emergencies | raised

    def _version(self, record: str) -> int:
        governing = self._governing.get(record)
        return max(self._versions.get(record, 0), governing.number if governing else 0)

    def _load(self) -> None:
        max_doubt = read_manifest(self.folder)["settings"]["risk"].get("max_doubt", 1)
        ledger = with_queues(scan_ledger(self.folder), max_doubt).drop(VERDICT).unnest("verdict")
        flagged = pl.col("risk_evidence").list.eval(pl.element().struct.field("span"))
        phrases = pl.concat_list(pl.col("site_phrases").fill_null([]), flagged.fill_null([]))
        ledger = ledger.with_columns(question=pl.col("original").list.first().hash(), phrases=phrases)
        records = self._records = ledger.collect().rechunk()
        self._phrases = records.select("phrases").with_row_index("place").explode("phrases").drop_nulls()
        self._phrases = self._phrases.filter(pl.col("phrases").is_duplicated())
        self._keepers = dict(records.select("id", "duplicate_of").rows())
        self._places = {record: place for place, record in enumerate(self._keepers)}
        self._copies = defaultdict(list)
        for record in self._keepers:
            self._copies[digest_of(record)].append(record)
        self._queues = {name: records.select(members_of(name)).to_series().to_numpy() for name in ASSUMED_SECONDS}
        self._first_emergencies, self._sample = self._queues["crisis"], records.filter("audit")
        doubt = records.select(-pl.coalesce("reader_doubt", "doubt", 0)).to_series()
        self._orders = dict.fromkeys(_BY_DOUBT, doubt.rank("ordinal").to_numpy())
        self._orders["audit"] = records["id"].rank("ordinal").to_numpy()  # Ids are in random order.
        self._choices = {
            name: records[name].drop_nulls().unique().sort().head(500).to_list()
            for name in ("risk", "reason", "source")
        }

    def _row(self, record: str) -> dict[str, Any]:
        if record not in self._places:
            raise InputError("That record is no longer in this folder. Reload the page.")
        return self._records.row(self._places[record], named=True)

    def _state(self, row: dict[str, Any]) -> Decision:
        return self._governing.get(row["id"]) or undecided(row)

    def _shown(self, row: dict[str, Any], second: bool = False) -> dict[str, Any]:
        now, original = undecided(row) if second else self._state(row), row["original"]
        turns = [turn.content for turn in now.turns]
        keeper = self._row(row["duplicate_of"]) if row["duplicate_of"] else None
        fields = ("id", "source", "line", "reason", "evidence", "risk_evidence", "original", "roles", "judge_reason")
        return {name: row[name] for name in fields} | {
            "route": now.route,
            "risk": now.risk,
            "turns": turns,
            "turn_roles": [turn.role for turn in now.turns],
            "changes": {
                n: _diff(old, new)
                for n, (old, new) in enumerate(zip([*original, ""], turns, strict=False))
                if old != new
            },
            "keeper": keeper
            and {
                "place": f"{keeper['source']}:{keeper['line']}",
                "diffs": [_diff(theirs, ours) for theirs, ours in zip(keeper["original"], original, strict=False)],
            },
            "decision": now.reviewer and {"action": now.action, "reviewer": now.reviewer, "time": now.time},
            "doubt": row["reader_doubt"],
            "groups": [
                {"kind": kind, "text": text, "waiting": int((members & ~self._decided).sum())}
                for kind, text, members in self._groups(row)
            ],
            "readings": next((each._asdict() for each in self._readings if each.id == row["id"]), None),
            "version": self._version(row["id"]),
        }


def _diff(old: str, new: str) -> list[tuple[str, str]]:
    """Pieces marked "same", "old" or "new", clause by clause."""
    a, b = (re.findall(r"[^，。！？；,.!?;\n]*[，。！？；,.!?;\n]*\s*", text[:20_000]) for text in (old, new))
    pieces = []
    for kind, i, j, k, m in SequenceMatcher(
        None, [*map(str.strip, a)], [*map(str.strip, b)], autojunk=False
    ).get_opcodes():
        pieces += (
            [("same", "".join(b[k:m]))] if kind == "equal" else [("old", "".join(a[i:j])), ("new", "".join(b[k:m]))]
        )
    return [piece for piece in pieces if piece[1]]
