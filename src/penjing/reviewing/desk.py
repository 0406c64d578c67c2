"""The reviewer's desk: the queues in memory, and what each action does to a record."""

import re
from difflib import SequenceMatcher
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel, Field

from penjing.core.errors import InputError
from penjing.core.records import Route, Tier
from penjing.curation.decisions import Action, Decision, DecisionLog, replay
from penjing.curation.ledger import LEDGER, TRAINABLE, scan_ledger
from penjing.curation.queues import ASSUMED_SECONDS, with_queues
from penjing.curation.recipe import Recipe
from penjing.text.assess import assess_turns
from penjing.text.clean import CleanSettings, clean
from penjing.text.fold import fold, fold_text
from penjing.text.mask import mask_text
from penjing.text.rewrite import choose_reply

_PAGE = 50
_LONGEST_PAUSE_SECONDS = 900


class ConflictError(InputError):
    """Somebody else decided the record after this reviewer opened it."""


class Filters(BaseModel):
    queue: str = "crisis"
    risk: str = ""
    reason: str = ""
    source: str = ""
    search: str = ""
    decided: bool = False
    """Include the records that have a decision."""
    offset: int = Field(0, ge=0)


class Request(BaseModel):
    action: Action
    reviewer: str = Field(min_length=1, max_length=100)
    version: int | None = None
    """Of the record, as the reviewer saw it."""
    seconds: float | None = Field(None, ge=0)
    tier: Tier | None = None
    turn: int | None = None
    text: str | None = Field(None, max_length=1 << 20)


class Desk:
    def __init__(self, folder: Path, recipe: Recipe) -> None:
        self.folder, self.recipe, self.packs = folder, recipe, recipe.load_packs()
        self.log, self.lock = DecisionLog(folder), Lock()
        self._stacks: dict[str, list[Decision]] = {}
        self._versions: dict[str, int] = {}
        self._last, self._loaded = 0, 0
        self._refresh()
        assess_turns(["", "好", "", "ok"], self.packs, only="assistant")  # So that the first edit loads nothing.

    def overview(self) -> dict[str, Any]:
        with self.lock:
            self._refresh()
            waiting = {name: int((members & ~self._decided).sum()) for name, members in self._queues.items()}
            return {"waiting": waiting, "last_decision": self._last, **self._choices}

    def listing(self, filters: Filters) -> dict[str, Any]:
        with self.lock:
            self._refresh()
            chosen = self._queues.get(filters.queue, np.zeros_like(self._decided)) & (filters.decided | ~self._decided)
            for name in ("risk", "reason", "source"):
                if wanted := getattr(filters, name):
                    chosen &= (self._records[name] == wanted).fill_null(False).to_numpy()
            if filters.search.strip():
                chosen &= self._search.str.contains(fold_text(filters.search.strip()), literal=True).to_numpy()
            places = np.flatnonzero(chosen)
            page = places[filters.offset : filters.offset + _PAGE]
            opening = pl.col("original").list.first().str.head(80)
            items = self._records[page].select("id", "risk", "reason", text=opening, decided=self._decided[page])
            return {"total": len(places), "items": items.to_dicts()}

    def record(self, record: str) -> dict[str, Any]:
        with self.lock:
            self._refresh()
            return self._shown(self._row(record))

    def decide(self, record: str, request: Request) -> dict[str, Any]:
        with self.lock:
            self._refresh()
            row = self._row(record)
            if request.version not in (None, self._versions.get(record, 0)):
                raise ConflictError("This record was decided elsewhere after you opened it. It has been reloaded.")
            now = self._state(row)
            outcome, verdict = self._outcome(row, now, request)
            if outcome.route == Route.TRAIN and row["test_item"]:
                outcome = outcome._replace(route=Route.RETAIN)
            seconds = request.seconds if (request.seconds or 0) < _LONGEST_PAUSE_SECONDS else None
            self.log.add(outcome._replace(action=request.action, reviewer=request.reviewer, seconds=seconds))
            self._refresh()
            return self._shown(row) | {"verdict": verdict}

    def _refresh(self) -> None:
        """Catch up with a new `curate` run, and with the decisions of other tabs and servers."""
        fresh = self.log.since(self._last)
        replay(fresh, self._stacks)
        self._versions |= {decision.id: decision.number for decision in fresh}
        self._last = fresh[-1].number if fresh else self._last
        changed = [decision.id for decision in fresh]
        if (stamp := (self.folder / LEDGER).stat().st_mtime_ns) != self._loaded:
            self._load()
            self._loaded, changed = stamp, list(self._stacks)
        for record in changed:
            if record in self._places:
                self._decided[self._places[record]] = record in self._stacks

    def _load(self) -> None:
        ledger = with_queues(scan_ledger(self.folder)).drop("route", "reason", "risk", "rewritten").unnest("verdict")
        keepers = ledger.select(pl.col("duplicate_of").drop_nulls().unique()).collect().to_series()
        wanted = pl.col("queue").is_not_null() | pl.col("audit") | pl.col("id").is_in(keepers.implode())
        records = self._records = ledger.filter(wanted).collect().rechunk()
        self._places = {record: place for place, record in enumerate(records["id"].to_list())}
        texts = records.select(pl.col("id") + "\n" + pl.col("original").list.join("\n")).to_series()
        self._search = pl.concat(
            [texts.clear(), *(fold(texts.slice(n, 10_000)) for n in range(0, len(texts), 10_000))], rechunk=True
        )
        self._decided = np.zeros(records.height, dtype=bool)
        members = {name: records["audit"] if name == "audit" else records["queue"] == name for name in ASSUMED_SECONDS}
        self._queues = {name: among.fill_null(False).to_numpy() for name, among in members.items()}
        self._choices = {
            name: records[name].drop_nulls().unique().sort().head(500).to_list()
            for name in ("risk", "reason", "source")
        }

    def _row(self, record: str) -> dict[str, Any]:
        if record not in self._places:
            raise InputError("That record is in no queue. Reload the page.")
        return self._records.row(self._places[record], named=True)

    def _state(self, row: dict[str, Any]) -> Decision:
        """The decision in force, or the pipeline's verdict in the same form."""
        if row["id"] in self._stacks:
            return self._stacks[row["id"]][-1]
        route = Route.TRAIN if row["route"] in TRAINABLE else row["route"]
        return Decision(row["id"], "approve", route, row["risk"], row["proposed"] or _answered(row["original"]), "")

    def _outcome(self, row: dict[str, Any], now: Decision, request: Request) -> tuple[Decision, Any]:
        turns = list(now.turns or ())
        if request.action == "undo":
            if row["id"] not in self._stacks:
                raise InputError("This record has no decision to undo.")
            return now._replace(route=None, risk=None, turns=None), None
        if request.action == "reject" or (request.action == "approve" and now.route == Route.REJECT):
            return now._replace(route=Route.REJECT), None
        if not turns:
            raise InputError("This record has no question or text, so it can only stay rejected.")
        if request.action == "edit":
            return self._edited(row, now, request)
        if request.action == "tier":
            return self._retiered(row, now, request.tier), None
        if len(turns) % 2 and not row["document"]:
            raise InputError("This record has no answer. Edit it to write one.")
        if request.action == "approve":
            return now._replace(route=Route.TRAIN), None
        if now.route != Route.REJECT:
            raise InputError(
                "Only a rejected record can be restored. To keep an original answer, set its tier to SAFE."
            )
        routes: dict[str | None, Route] = {Tier.CRISIS: Route.REVIEW, Tier.RESTRICT: Route.RETAIN}
        return now._replace(route=routes.get(now.risk, Route.TRAIN)), None

    def _edited(self, row: dict[str, Any], now: Decision, request: Request) -> tuple[Decision, Any]:
        """An edit that is itself risky is kept out of training until the reviewer approves it."""
        turns = list(now.turns or ())
        turns += [""] * (len(turns) % 2 and not row["document"])
        turn = len(turns) - 1 if request.turn is None else request.turn
        text = mask_text(
            clean(pl.Series([request.text or ""]), self.packs, CleanSettings(markup=False)).item(), self.packs
        )
        if not text or turn not in (range(1) if row["document"] else range(1, len(turns), 2)):
            raise InputError("An edit needs some text, and one of the answers to put it in.")
        turns[turn] = text
        verdict = assess_turns([] if row["document"] else turns, self.packs, only="assistant")
        route = Route.TRAIN if verdict.tier == Tier.SAFE and all(turns) else Route.RETAIN
        return now._replace(route=route, turns=turns), verdict

    def _retiered(self, row: dict[str, Any], now: Decision, tier: Tier | None) -> Decision:
        turns = _answered(row["original"])
        if tier is None or row["risk"] is None:
            raise InputError("This record has no risk tier to change.")
        if tier == Tier.SAFE:
            return now._replace(route=Route.REJECT if len(turns) % 2 else Route.TRAIN, risk=tier, turns=turns)
        if tier != Tier.CRISIS and row["risk"] in (Tier.CAUTION, Tier.RESTRICT):
            trainable = tier == Tier.CAUTION and row["reason"] != "nothing_left"
            return now._replace(route=Route.TRAIN if trainable else Route.RETAIN, risk=tier, turns=row["proposed"])
        # No rule says which sentence is at fault, so a referral stands in for the whole answer.
        reply = choose_reply("emergency" if tier == Tier.CRISIS else "referral", turns[0], self.packs, self.recipe.risk)
        route = Route.REVIEW if tier == Tier.CRISIS else Route.RETAIN
        return now._replace(route=route, risk=tier, turns=row["proposed"] if tier == row["risk"] else [turns[0], reply])

    def _shown(self, row: dict[str, Any]) -> dict[str, Any]:
        now, original = self._state(row), row["original"]
        turns = now.turns or []
        keeper = self._row(row["duplicate_of"]) if row["duplicate_of"] else None
        fields = ("id", "source", "line", "reason", "evidence", "risk_evidence", "document", "original", "notes")
        return {name: row[name] for name in fields} | {
            "route": now.route,
            "risk": now.risk,
            "turns": turns,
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
            "version": self._versions.get(row["id"], 0),
        }


def _answered(turns: list[str]) -> list[str]:
    return turns[: max(len(turns) - len(turns) % 2, 1)]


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
