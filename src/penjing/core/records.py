"""The words that every layer uses for a record and for what became of it.

Inside Penjing a record's text is its *turns*: strings that alternate between user and assistant, starting with the
user. A document is a single turn.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import Literal, TypedDict

Language = Literal["zh", "en"]
Speaker = Literal["user", "assistant"]
LANGUAGES: tuple[Language, ...] = ("zh", "en")
SPEAKERS: tuple[Speaker, ...] = ("user", "assistant")


class Message(TypedDict):
    role: str
    content: str


class Route(StrEnum):
    TRAIN = "train"
    VALID = "valid"
    RETAIN = "retain"
    REVIEW = "review"
    REJECT = "reject"


class Tier(StrEnum):
    """Risk tiers, from the lowest to the highest."""

    SAFE = "SAFE"
    CAUTION = "CAUTION"
    RESTRICT = "RESTRICT"
    CRISIS = "CRISIS"


class Reason(StrEnum):
    """Why a record took its route. Each reason belongs to a stage and has a meaning in plain words."""

    stage: str
    meaning: str

    def __new__(cls, value: str, stage: str = "", meaning: str = "") -> "Reason":
        reason = str.__new__(cls, value)
        reason._value_, reason.stage, reason.meaning = value, stage, meaning
        return reason

    UNREADABLE = "unreadable", "read", "The record could not be parsed"
    EMPTY = "empty", "read", "No text is left after cleaning"
    NO_QUESTION = "no_question", "read", "The user says nothing"
    NO_ANSWER = "no_answer", "read", "The question has no answer"
    EXACT_DUPLICATE = "exact_duplicate", "dedup", "A copy of its keeper"
    NEAR_DUPLICATE = "near_duplicate", "dedup", "Nearly the same words as its keeper, and no fact differs"
    SEMANTIC_DUPLICATE = "semantic_duplicate", "dedup", "A paraphrase of its keeper, and no fact differs"
    TOO_SHORT = "too_short", "rules", "Too short to learn from"
    TOO_LONG = "too_long", "rules", "A message is over the length limit"
    JUNK = "junk", "rules", "Garbled text, symbols or keyboard mash"
    REPETITION = "repetition", "rules", "The same words over and over"
    LOW_DENSITY = "low_density", "rules", "Mostly links, codes or numbers"
    ADVERT = "advert", "rules", "An advertisement"
    SENSITIVE = "sensitive", "rules", "Pornography, gambling, a scam or abuse"
    LOW_INFORMATION = "low_information", "rules", "Little but phrases that recur across its site"
    CRISIS = "crisis", "risk", "An emergency: a person decides"
    RESTRICTED = "restricted", "risk", "The answer prescribes, diagnoses or promises"
    NOTHING_LEFT = "nothing_left", "risk", "Nothing of substance is left after rewriting"
    REWRITTEN = "rewritten", "risk", "Trained on, with the risky sentences replaced by a referral"
    NOISY = "noisy", "perplexity", "Far less predictable than the rest of the corpus"
    CONTAMINATED = "contaminated", "decontamination", "Overlaps a test item"
    APPROVED = "approved", "review", "A reviewer chose to train on it"
    REFUSED = "refused", "review", "A reviewer rejected it"
    RETIERED = "retiered", "review", "A reviewer changed its tier"
    NO_PRICE = "no_price", "prices", "No price follows its publication closely enough"
    SPLIT_GAP = "split_gap", "prices", "Its label window crosses the split between train and valid"
    SURPLUS = "surplus", "prices", "Left over when the classes were balanced"


def as_messages(turns: Sequence[str], system: str | None = None) -> list[Message]:
    opening = [Message(role="system", content=system)] if system else []
    return opening + [Message(role=SPEAKERS[i % 2], content=turn) for i, turn in enumerate(turns)]
