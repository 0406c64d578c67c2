"""The risk check for one dialogue at a time: for programs, for reviewers' edits and for chat."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from penjing.core.packs import Packs
from penjing.core.records import Tier, Turn, Urgency, Worth
from penjing.core.split import turn_columns
from penjing.safety.reader import read, verdicts


@dataclass(frozen=True)
class Evidence:
    tier: Tier
    """SAFE for what makes a dialogue urgent, and no more."""
    rule: str
    """Why, in plain words."""
    turn: int
    """Counted from 0, without the system prompt, and with a speaker's consecutive messages as one."""
    span: str
    reply: str
    """The kind of reply that answers it, such as "emergency"."""


@dataclass(frozen=True)
class Assessment:
    tier: Tier
    evidence: tuple[Evidence, ...]
    urgency: Urgency
    advice: Tier
    worth: Worth | None
    """None where the recipe has no learned reader."""


def assess_record(record: pl.DataFrame, packs: Packs) -> Assessment:
    reading = read(record, packs)
    verdict = verdicts(reading).row(0, named=True)
    found = reading.findings.sort("tier", descending=True, maintain_order=True)
    rows = found.select("tier", "rule", "turn", pl.col("span").str.strip_chars(), "reply").rows()
    return Assessment(
        Tier(verdict["risk"]),
        tuple(Evidence(Tier(tier), *rest) for tier, *rest in rows),
        Urgency(verdict["urgency"]),
        Tier(verdict["advice"]),
        verdict["worth"] and Worth(verdict["worth"]),
    )


def assess_turns(turns: Sequence[Turn], packs: Packs) -> Assessment:
    return assess_record(turn_columns([turns]), packs)
