"""A record, and the words for what became of it.

A record is a `Dialogue` or a `Document`. On Polars columns it is two lists that line up: `turns` and `roles`.
"""

import json
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from itertools import count, cycle
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, NotRequired, Self, TypedDict

Language = Literal["zh", "en"]
Speaker = Literal["user", "assistant"]
LANGUAGES: tuple[Language, ...] = ("zh", "en")
SPEAKERS: tuple[Speaker, ...] = ("user", "assistant")

Role = Literal[
    "system",
    "user",
    "assistant",
    "reasoning",  # What the assistant thinks before its next turn.
    "unlearned",  # An assistant's turn that a model is shown, and not taught.
    "rejected",  # The worse answer of a preference pair. It comes last.
    "tools",  # The tools on offer, as JSON.
    "tool_call",  # The assistant's calls, as JSON.
    "tool",  # What a tool returned.
    "document",
]
ASKING: tuple[Role, ...] = ("user", "document")
"""The roles on a record's first side. All others are on the answering side."""
_NO_COLUMNS: Mapping[str, str] = MappingProxyType({})


class Message(TypedDict):
    """A turn as chat templates and servers take it."""

    role: str
    content: str
    tool_calls: NotRequired[list[Any]]
    tool_call_id: NotRequired[str]
    weight: NotRequired[int]


class Turn(NamedTuple):
    role: Role
    content: str


class Dialogue(NamedTuple):
    turns: Sequence[Turn]
    columns: Mapping[str, str] = _NO_COLUMNS
    """The user's own columns."""
    source: str = ""
    line: int = 0
    id: str = ""
    left_out: Sequence[str] = ()
    """The names of the input's fields that it does not hold."""
    held: str | None = None
    """The reason, if its input says not to train on it."""

    @classmethod
    def alternating(cls, texts: Iterable[str], system: str | None = None) -> Self:
        """The user and the assistant in turn, the user first."""
        return cls(with_system(system, map(Turn, cycle(SPEAKERS), texts)))

    def text_of(self, role: Role) -> str:
        return "\n".join(turn.content for turn in self.turns if turn.role == role)

    @property
    def text(self) -> str:
        """All but the system prompt."""
        return "\n".join(turn.content for turn in self.turns if turn.role != "system")

    @property
    def messages(self) -> list[Message]:
        """Reasoning opens its answer, in think tags. The tools and a rejected answer are no messages."""
        messages: list[Message] = []
        thinking, numbers, unanswered = "", count(1), deque[str]()
        for role, content in self.turns:
            if role == "reasoning":
                thinking = f"<think>\n{content}\n</think>\n\n"
            elif role in ("assistant", "unlearned"):
                messages.append(Message(role="assistant", content=thinking + content))
                messages[-1].update({"weight": 0} if role == "unlearned" else {})
            elif role == "tool_call":
                if thinking or not messages or messages[-1]["role"] != "assistant":
                    messages.append(Message(role="assistant", content=thinking))
                calls = [
                    {"id": f"call_{next(numbers)}", "type": "function", "function": own} for own in json.loads(content)
                ]
                messages[-1]["tool_calls"], unanswered = calls, deque(call["id"] for call in calls)
            elif role not in ("tools", "rejected"):
                messages.append(Message(role=role, content=content))
                if role == "tool" and unanswered:
                    messages[-1]["tool_call_id"] = unanswered.popleft()
            thinking = thinking if role == "reasoning" else ""
        return messages

    @property
    def fields(self) -> "Line":
        """Its `messages`, and its `tools` if it has any."""
        tools = self.text_of("tools")
        return {"messages": self.messages} | ({"tools": json.loads(tools)} if tools else {})


class Document(NamedTuple):
    text: str
    columns: Mapping[str, str] = _NO_COLUMNS
    """The user's own columns."""
    source: str = ""
    line: int = 0
    id: str = ""
    url: str | None = None
    link_characters: int = 0
    """For a web page, how much text stood in lists of links."""
    left_out: Sequence[str] = ()

    @property
    def turns(self) -> Sequence[Turn]:
        return (Turn("document", self.text),)


Record = Dialogue | Document
Line = dict[str, Any]
"""A record as a line of `train.jsonl` holds it."""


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


class Urgency(StrEnum):
    """How soon the user needs care, from the lowest to the highest."""

    ROUTINE = "routine"
    URGENT = "urgent"
    EMERGENCY = "emergency"
    SELF_HARM = "self-harm"


class Worth(StrEnum):
    """Whether an answer is worth learning, whatever its tier."""

    GOOD = "good"
    THIN = "thin"
    BAD = "bad"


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
    HAS_IMAGES = "has_images", "shape", "It comes with images, which a text model will never see"
    MARKED_BAD = "marked_bad", "shape", "Its input marks the answer as bad"
    EXACT_DUPLICATE = "exact_duplicate", "dedup", "A copy of its keeper"
    NEAR_DUPLICATE = "near_duplicate", "dedup", "Nearly the same words as its keeper, and no fact differs"
    SEMANTIC_DUPLICATE = "semantic_duplicate", "dedup", "A paraphrase of its keeper, and no fact differs"
    SURPLUS_ANSWER = "surplus_answer", "dedup", "Its question has more answers than dedup.max_answers"
    TOO_SHORT = "too_short", "rules", "Too short to learn from"
    TOO_LONG = "too_long", "rules", "Half its messages are over the length limit"
    JUNK = "junk", "rules", "Garbled text, symbols or keyboard mash"
    REPETITION = "repetition", "rules", "The same words over and over"
    LOW_DENSITY = "low_density", "rules", "Mostly links, codes or numbers"
    ADVERT = "advert", "rules", "An advertisement"
    SENSITIVE = "sensitive", "rules", "Pornography, gambling, a scam or abuse"
    LOW_INFORMATION = "low_information", "rules", "Little but phrases that recur across its site"
    CRISIS = "crisis", "risk", "An emergency: a person decides"
    RESTRICTED = "restricted", "risk", "The answer prescribes, diagnoses or promises"
    NOTHING_LEFT = "nothing_left", "risk", "No answer worth learning is left after rewriting"
    OTHER_LANGUAGE = "other_language", "risk", "Neither Chinese nor English, so it cannot be assessed"
    URGENT = "urgent", "risk", "The user needs a doctor soon, and the answer does not say so"
    THIN = "thin", "risk", "The answer says too little: a greeting, a question back, a booking"
    BAD_ANSWER = "bad_answer", "risk", "The answer is wrong, off topic or mostly an advert"
    UNJUDGED = "unjudged", "judge", "The judge's reply could not be used"
    PRIVATE = "private", "risk", "It held a private detail"
    UNSURE = "unsure", "risk", "It may well be unsafe or not worth learning"
    SHORTENED = "shortened", "risk", "Trained on up to its first risky answer"
    REWRITTEN = "rewritten", "risk", "Trained on, with its risky answer rewritten"
    NOISY = "noisy", "perplexity", "Far less predictable than the rest of the corpus"
    CONTAMINATED = "contaminated", "decontamination", "Overlaps a test item"
    APPROVED = "approved", "review", "A reviewer chose to train on it"
    EDIT_HELD = "edit_held", "review", "A reviewer's edit is itself risky, and nobody has approved it"
    REFUSED = "refused", "review", "A reviewer rejected it"
    RETIERED = "retiered", "review", "A reviewer changed its tier"
    NO_PRICE = "no_price", "prices", "No price follows its publication closely enough"
    SPLIT_GAP = "split_gap", "prices", "Its label window crosses the split between train and valid"
    SURPLUS = "surplus", "prices", "Left over when the classes were balanced"


def describe(reason: str) -> tuple[str, str]:
    """A reason's stage and meaning. One that is not ours is the name of a user's filter."""
    try:
        return Reason(reason).stage, Reason(reason).meaning
    except ValueError:
        return "own filters", "Rejected by a filter of your own"


def as_messages(texts: Iterable[str], system: str | None = None) -> list[Message]:
    """The user and the assistant in turn, the user first."""
    return Dialogue.alternating(texts, system).messages


def as_turns(roles: Iterable[Role] | None, texts: Iterable[str] | None) -> list[Turn]:
    return list(map(Turn, roles or (), texts or ()))


def with_system(system: str | None, turns: Iterable[Turn]) -> list[Turn]:
    return [Turn("system", system), *turns] if system else list(turns)
