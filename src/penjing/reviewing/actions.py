"""What each of a reviewer's actions does to a record."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import BaseModel, Field

from penjing.core.errors import InputError
from penjing.core.packs import Packs
from penjing.core.records import Dialogue, Route, Tier, Turn, as_turns
from penjing.io.ledger import TRAINABLE
from penjing.privacy.mask import mask
from penjing.reviewing.decisions import Action, Decision
from penjing.safety.assess import assess_turns
from penjing.safety.policy import Policy
from penjing.safety.rewrite import RewriteSettings, choose_reply

GROUP_RECORDS = 500


class Request(BaseModel):
    action: Action
    reviewer: str = Field(min_length=1, max_length=100)
    version: int | None = None
    """Of the record, as the reviewer saw it."""
    seconds: float | None = Field(None, ge=0)
    tier: Tier | None = None
    turn: int | None = None
    text: str | None = Field(None, max_length=1 << 20)
    edits: dict[int, Annotated[str, Field(max_length=1 << 20)]] = Field(default_factory=dict)
    """Several answers by their turns, in place of `turn` and `text`."""
    queue: str | None = Field(None, max_length=40)
    second: bool = False
    """It is a second reading, made without seeing the first."""
    group: list[str] = Field(default_factory=list, max_length=GROUP_RECORDS)
    """Other records that the same action is for."""


def undecided(row: dict[str, Any]) -> Decision:
    """The pipeline's verdict, in the form of a decision."""
    route = Route.TRAIN if row["route"] in TRAINABLE else row["route"]
    return Decision(row["id"], "approve", route, row["risk"], _proposed(row) or _answered(row), "", [])


def opinion(row: dict[str, Any], decision: Decision) -> str:
    """What two readings of a record are compared by."""
    if decision.route != Route.TRAIN:
        return "raise" if decision.route == Route.REVIEW else "keep out"
    return "accept" if decision.turns == undecided(row).turns else "change"


@dataclass
class Actions:
    packs: Packs
    settings: RewriteSettings
    policy: Policy

    def outcome(self, row: dict[str, Any], now: Decision, request: Request) -> tuple[Decision, Any]:
        """From the decision in force `now`: the new one, and for an edit its assessment."""
        turns = list(now.turns)
        if request.action == "undo":
            if not now.reviewer:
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
        edits = request.edits or {len(turns) - 1 if request.turn is None else request.turn: request.text or ""}
        answers = {number for number, turn in enumerate(turns) if turn.role != "user"}
        edited = [turn._replace(content=edits.get(number, turn.content)) for number, turn in enumerate(turns)]
        turns = list(mask(Dialogue(edited), self.packs).turns)
        if not all(number in answers and turns[number].content for number in edits):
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
