"""The reviewer's desk: the queues in memory, and what each action does to a record."""

import re
from collections import defaultdict
from dataclasses import replace
from difflib import SequenceMatcher
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel, Field

from penjing.core.errors import InputError
from penjing.core.fold import fold, fold_text
from penjing.core.packs import Packs
from penjing.core.records import Dialogue, Route, Tier, Turn, as_turns
from penjing.io.ledger import LEDGER, TRAINABLE, VERDICT, reading_ledger, scan_ledger
from penjing.privacy.mask import mask
from penjing.reviewing.decisions import Action, Decision, DecisionLog, digest_of, in_force, replay
from penjing.reviewing.queues import ASSUMED_SECONDS, audit_figures, with_queues
from penjing.safety.assess import assess_turns
from penjing.safety.policy import Policy
from penjing.safety.rewrite import RewriteSettings, choose_reply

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
    after: str = ""
    """The id of the last record shown. An offset would skip records once others have decided some."""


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
    def __init__(self, folder: Path, packs: Packs, settings: RewriteSettings, policy: Policy) -> None:
        self.folder, self.packs, self.settings, self.policy = folder, packs, settings, policy
        self.log, self.lock = DecisionLog(folder), Lock()
        self._stacks: dict[str, list[Decision]] = {}
        self._governing: dict[str, Decision] = {}
        self._versions: dict[str, int] = {}
        self._last, self._loaded = 0, 0
        self._refresh()
        # So that the first edit loads nothing.
        assess_turns(Dialogue.alternating(["", "好", "", "ok"]).turns, self.packs)

    def overview(self) -> dict[str, Any]:
        with self.lock:
            self._refresh()
            waiting = {name: int((members & ~self._decided).sum()) for name, members in self._queues.items()}
            audit = audit_figures(self._sample, self._stacks)
            return {"waiting": waiting, "audit": audit, "last_decision": self._last, **self._choices}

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
            order = self._by_id if filters.queue == "audit" else np.arange(len(chosen))  # Ids are in random order.
            places = places[np.argsort(order[places])]
            if filters.after in self._places:
                places = places[order[places] > order[self._places[filters.after]]]
            page = places[:_PAGE]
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
            if request.version not in (None, self._version(record)):
                raise ConflictError("This record was decided elsewhere after you opened it. It has been reloaded.")
            now = self._state(row)
            outcome, verdict = self._outcome(row, now, request)
            if outcome.route == Route.TRAIN and row["test_item"]:
                outcome = outcome._replace(route=Route.RETAIN)
            seconds = request.seconds if (request.seconds or 0) < _LONGEST_PAUSE_SECONDS else None
            if request.action != "undo":  # An undo is for the decision in force, whichever copy that was made on.
                original = as_turns(row["roles"], row["original"])
                outcome = outcome._replace(id=record, original=original, duplicate=bool(row["duplicate_of"]))
            self.log.add(outcome._replace(action=request.action, reviewer=request.reviewer, seconds=seconds))
            self._refresh()
            return self._shown(row) | {"verdict": verdict}

    def _refresh(self) -> None:
        """Catch up with a new `curate` run, and with the decisions of other tabs and servers."""
        if reloaded := (stamp := (self.folder / LEDGER).stat().st_mtime_ns) != self._loaded:
            with reading_ledger(self.folder):
                self._load()
            self._loaded, self._last, self._stacks = stamp, 0, {}
        if not (fresh := self.log.since(self._last)) and not reloaded:
            return
        replay(fresh, self._stacks)
        self._versions |= {decision.id: decision.number for decision in fresh}
        self._last = fresh[-1].number if fresh else self._last
        related = {copy: self._keepers[copy] for record in self._stacks for copy in self._copies[digest_of(record)]}
        self._governing = in_force(self._stacks, related)
        self._decided[:] = False
        waits = {
            self._places[key]: it.route == Route.REVIEW for key, it in self._governing.items() if key in self._places
        }
        self._decided[[place for place, raised in waits.items() if not raised]] = True
        self._queues["crisis"] = self._first_emergencies.copy()
        self._queues["crisis"][[place for place, raised in waits.items() if raised]] = True

    def _version(self, record: str) -> int:
        governing = self._governing.get(record)
        return max(self._versions.get(record, 0), governing.number if governing else 0)

    def _load(self) -> None:
        ledger = with_queues(scan_ledger(self.folder)).drop(VERDICT).unnest("verdict")
        self._keepers = dict(ledger.select("id", "duplicate_of").collect().rows())
        self._copies = defaultdict(list)
        for record in self._keepers:
            self._copies[digest_of(record)].append(record)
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
        self._first_emergencies, self._sample = self._queues["crisis"], records.filter("audit")
        self._by_id = records["id"].rank("ordinal").to_numpy()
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
        if row["id"] in self._governing:
            return self._governing[row["id"]]
        route = Route.TRAIN if row["route"] in TRAINABLE else row["route"]
        return Decision(row["id"], "approve", route, row["risk"], _proposed(row) or _answered(row), "", [])

    def _outcome(self, row: dict[str, Any], now: Decision, request: Request) -> tuple[Decision, Any]:
        turns = list(now.turns)
        if request.action == "undo":
            if row["id"] not in self._governing:
                raise InputError("This record has no decision to undo.")
            if now.reviewer != request.reviewer:
                raise InputError(f"That decision is {now.reviewer}'s. To overrule it, make one of your own.")
            return now._replace(route=None, risk=None, turns=[]), None
        if request.action == "reject" or (request.action == "approve" and now.route == Route.REJECT):
            return now._replace(route=Route.REJECT), None
        if not turns:
            raise InputError("This record has no question or text, so it can only stay rejected.")
        if request.action == "edit":
            return self._edited(row, now, request)
        if request.action == "tier":
            return self._retiered(row, now, _meant(row, now, request.tier)), None
        if turns[-1].role == "user":
            raise InputError("This record has no answer. Edit it to write one.")
        if request.action == "approve":
            return now._replace(route=Route.TRAIN), None
        if now.route != Route.REJECT:
            raise InputError(
                "Only a rejected record can be restored. To keep an original answer, set its tier to SAFE."
            )
        routes: dict[str | None, Route] = {Tier.CRISIS: Route.REVIEW, Tier.RESTRICT: Route.RETAIN}
        routes |= dict.fromkeys(self.policy.allowed, Route.TRAIN)
        return now._replace(route=routes.get(now.risk, Route.TRAIN)), None

    def _edited(self, row: dict[str, Any], now: Decision, request: Request) -> tuple[Decision, Any]:
        """An edit that is itself risky is kept out of training until the reviewer approves it."""
        turns = list(now.turns)
        if turns[-1].role == "user":
            turns.append(Turn("assistant", ""))
        turn = len(turns) - 1 if request.turn is None else request.turn
        if turn in range(len(turns)) and turns[turn].role != "user":
            turns[turn] = turns[turn]._replace(content=request.text or "")
            turns = list(mask(Dialogue(turns), self.packs).turns)
        if turn not in range(len(turns)) or turns[turn].role == "user" or not turns[turn].content:
            raise InputError("An edit needs some text, and one of the answers to put it in.")
        verdict = assess_turns(turns, self.packs)
        # The edit is of an answer, so what the user said is no fault of it.
        evidence = tuple(each for each in verdict.evidence if each.tier in (Tier.CAUTION, Tier.RESTRICT))
        verdict = replace(verdict, tier=verdict.advice, evidence=evidence)
        route = (
            Route.TRAIN if verdict.advice in self.policy.allowed and all(text for _, text in turns) else Route.RETAIN
        )
        return now._replace(route=route, turns=turns), verdict

    def _retiered(self, row: dict[str, Any], now: Decision, tier: Tier | None) -> Decision:
        turns = _answered(row)
        if tier is None or row["risk"] is None:
            raise InputError("This record has no risk tier to change.")
        if tier in self.policy.allowed:
            return now._replace(route=Route.REJECT if turns[-1].role == "user" else Route.TRAIN, risk=tier, turns=turns)
        if tier != Tier.CRISIS and row["risk"] in (Tier.CAUTION, Tier.RESTRICT):
            trainable = tier == Tier.CAUTION and row["route"] in TRAINABLE
            return now._replace(route=Route.TRAIN if trainable else Route.RETAIN, risk=tier, turns=_proposed(row))
        # No rule says which sentence is at fault, so a referral stands in for the whole answer.
        reply = choose_reply(
            "emergency" if tier == Tier.CRISIS else "referral",
            turns[0].content,
            row["language"],
            self.packs,
            self.settings,
        )
        route = Route.REVIEW if tier == Tier.CRISIS else Route.RETAIN
        return now._replace(
            route=route,
            risk=tier,
            turns=_proposed(row) if tier == row["risk"] else [turns[0], Turn("assistant", reply)],
        )

    def _shown(self, row: dict[str, Any]) -> dict[str, Any]:
        now, original = self._state(row), row["original"]
        turns = [turn.content for turn in now.turns]
        keeper = self._row(row["duplicate_of"]) if row["duplicate_of"] else None
        fields = ("id", "source", "line", "reason", "evidence", "risk_evidence", "original", "roles", "notes")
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
            "version": self._version(row["id"]),
        }


def _meant(row: dict[str, Any], now: Decision, tier: Tier | None) -> Tier | None:
    """Calling an emergency SAFE clears the alarm alone. The answer keeps its own tier, until that is set too."""
    if tier != Tier.SAFE or now.risk != Tier.CRISIS:
        return tier
    found = {each["tier"] for each in row["risk_evidence"] or ()}
    return next((risky for risky in (Tier.RESTRICT, Tier.CAUTION) if risky in found), tier)


def _proposed(row: dict[str, Any]) -> list[Turn]:
    return as_turns(row["proposed_roles"], row["proposed"])


def _answered(row: dict[str, Any]) -> list[Turn]:
    turns = as_turns(row["roles"], row["original"])
    return turns[:-1] if len(turns) > 1 and turns[-1].role == "user" else turns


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
