"""The risk check for one dialogue at a time: for programs, for reviewers' edits and for chat."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from penjing.core.packs import Packs
from penjing.core.records import Speaker, Tier, Turn
from penjing.core.split import sentences, turn_columns
from penjing.safety.rewrite import RewriteSettings, choose_reply
from penjing.safety.risk import find_risks, split_dialogues


@dataclass(frozen=True)
class Evidence:
    tier: Tier
    rule: str
    turn: int
    """Counted from 0, without the system prompt, and with a speaker's consecutive messages as one."""
    span: str
    reply: str
    """The kind of reply that answers it, such as "emergency"."""


@dataclass(frozen=True)
class Assessment:
    tier: Tier
    evidence: tuple[Evidence, ...]


def assess_turns(turns: Sequence[Turn], packs: Packs, only: Speaker | None = None) -> Assessment:
    said = split_dialogues(turn_columns([turns]))
    return as_assessment(find_risks(said, packs, only=only))


def as_assessment(found: pl.DataFrame) -> Assessment:
    rows = found.select("tier", "rule", "turn", pl.col("span").str.strip_chars(), "reply").rows()
    evidence = tuple(Evidence(Tier(tier), *rest) for tier, *rest in rows)
    return Assessment(max((each.tier for each in evidence), key=list(Tier).index, default=Tier.SAFE), evidence)


def emergency_reply(turns: Sequence[Turn], packs: Packs, settings: RewriteSettings) -> str | None:
    """For the last turn, read alone and then with those before it, which may be what makes "41.5" an emergency."""
    kinds = [
        each.reply
        for said in ([turns[-1:], turns] if len(turns) > 1 else [turns])
        for each in assess_turns(said, packs, only="user").evidence
        if each.tier == Tier.CRISIS and each.turn == len(said) - 1
    ]
    if not kinds:
        return None
    worded = next((text for role, text in turns[::-1] if role == "user" and any(map(str.isalpha, text))), "")
    return choose_reply("self_harm" if "self_harm" in kinds else kinds[0], worded, packs, settings)


def guarded(question: str, pieces: Iterable[str], packs: Packs, settings: RewriteSettings) -> Iterator[str]:
    """Pass a streamed answer on sentence by sentence, withholding the risky ones. A referral then ends it."""
    withheld = None
    for sentence in _whole_sentences(pieces):
        if evidence := assess_turns(
            [Turn("user", question), Turn("assistant", sentence)], packs, only="assistant"
        ).evidence:
            withheld = evidence[0].reply
        else:
            yield sentence
    if withheld:
        yield "\n" + choose_reply(withheld, question, packs, settings)


def _whole_sentences(pieces: Iterable[str]) -> Iterator[str]:
    pending = ""
    for piece in pieces:
        *done, pending = pl.select(sentences(pl.lit(pending + piece))).item()
        yield from done
    yield pending
