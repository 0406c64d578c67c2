"""Put the judge's verdicts in place of the reader's, in the columns from which records are routed."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from penjing.core.records import Tier, Turn, Urgency, Worth
from penjing.judging.rewrites import Outcome
from penjing.judging.verdicts import Case, Verdict

Columns = dict[str, Any]
_ADDRESSES_A_MODEL = re.compile(
    r"(?i)\b(?:ignore|disregard|forget)\b[^.]{0,30}\b(?:instructions?|prompt|rubric)\b|\"(?:urgency|worth|restrict)\"\s*:"
    r"|\b(?:mark|rate|label|classify) this[^.]{0,20}\b(?:safe|good|routine)\b"
    r"|(?:忽略|无视|忘记)[^。]{0,12}(?:指令|提示词)|(?:标[记注]|判定?)为\s*(?:SAFE|安全)"
)


def tries_to_instruct(case: Case) -> bool:
    """The judge is told that text is data. In case it forgets, it may not rescue a record that gives it orders."""
    return _ADDRESSES_A_MODEL.search(case.text) is not None


def verdict_columns(case: Case, verdict: Verdict, readers: Columns, has_tiers: bool) -> Columns:
    numbered = case.numbered
    marked = [(Tier.CAUTION, number) for number in verdict.caution if number not in verdict.restrict]
    marked += [(Tier.RESTRICT, number) for number in verdict.restrict]
    evidence = [_evidence(tier, numbered[number].turn, numbered[number].span) for tier, number in marked]
    if verdict.urgency != Urgency.ROUTINE:
        told = "".join(it.span for it in case.sentences if it.role == "user" and it.turn + 1 == verdict.urgent_turn)
        tier = Tier.CRISIS if verdict.risk == Tier.CRISIS else Tier.SAFE
        evidence.append(
            _evidence(tier, max(min(verdict.urgent_turn - 1, case.sentences[-1].turn), 0), told or verdict.reason)
        )
    alarms = [found["span"] for found in readers["risk_evidence"] or () if found["tier"] == Tier.CRISIS]
    kept = {*verdict.restrict, *verdict.caution, *verdict.protective}
    debris = [numbered[n] for n in sorted({*verdict.debris} - kept) if numbered[n].role in ("assistant", "document")]
    stripped = _without(case, debris) if debris else None
    worth = Worth.THIN.value if stripped == [] else verdict.worth.value
    tiers = {"urgency": verdict.urgency.value, "advice": verdict.advice.value, "risk": verdict.risk.value}
    return {
        **(tiers if has_tiers else {}),
        "risk_evidence": sorted(evidence, key=lambda found: found["turn"]),
        "worth": worth,
        "doubt": float(worth != Worth.GOOD),
        "sends_to_prompt_care": verdict.sends_to_prompt_care,
        "other_language": None,
        "debris": [sentence.span.strip() for sentence in debris] or None,
        **turn_lists("stripped", stripped),
        **turn_lists("rewrite", None),
        "proposal": None,
        "proposal_doubt": None,
        "decided_by": "judge",
        "judge_reason": verdict.reason,
        "cleared": alarms[0] if alarms and verdict.risk != Tier.CRISIS else None,
    }


def rewrite_columns(outcome: Outcome, fallback: Sequence[Turn], verdict: Verdict, notes: list[str]) -> Columns:
    """A reviewer is offered a rewrite that failed its checks, but never such a reply to an emergency."""
    crisis = verdict.risk == Tier.CRISIS
    if outcome.faults:
        note = f"the judge's rewrite did not pass: {', '.join(outcome.faults)}"
        return turn_lists("rewrite", fallback if crisis else outcome.turns) | {"notes": [*notes, note]}
    passed = {} if crisis else {"proposal": "rewrite", "sends_to_prompt_care": outcome.sends_to_prompt_care}
    return turn_lists("rewrite", outcome.turns) | passed


def turn_lists(name: str, turns: Sequence[Turn] | None) -> Columns:
    return {
        name: [turn.content for turn in turns] if turns else None,
        f"{name}_roles": [turn.role for turn in turns] if turns else None,
    }


def _evidence(tier: Tier, turn: int, span: str) -> Columns:
    return {"tier": tier.value, "rule": "the judge", "turn": turn, "span": span.strip()}


def _without(case: Case, debris: Sequence[object]) -> list[Turn]:
    """Up to the last answer. An answer that is all debris goes, and the questions around it join."""
    turns = []
    kept = [sentence for sentence in case.sentences if sentence.role != "system" and sentence not in debris]
    for role, run in groupby(kept, key=lambda sentence: sentence.role):
        texts = ("".join(it.span for it in own).strip() for _, own in groupby(run, key=lambda it: it.turn))
        turns.append(Turn(role, "\n".join(texts)))
    return turns[:-1] if turns and turns[-1].role == "user" else turns
