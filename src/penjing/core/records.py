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

from penjing.core.words import Words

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
    meaning: Words

    def __new__(cls, value: str, stage: str = "", meaning: str = "", in_chinese: str = "") -> "Reason":
        reason = str.__new__(cls, value)
        reason._value_, reason.stage, reason.meaning = value, stage, Words(meaning, in_chinese)
        return reason

    UNREADABLE = "unreadable", "read", "The record could not be parsed", "无法解析"
    EMPTY = "empty", "read", "No text is left after cleaning", "清洗后没有文字"
    NO_QUESTION = "no_question", "read", "The user says nothing", "用户没有提问"
    NO_ANSWER = "no_answer", "read", "The question has no answer", "问题没有回答"
    HAS_IMAGES = (
        "has_images",
        "shape",
        "It comes with images, which a text model will never see",
        "附有图片，而文本模型看不到",
    )
    MARKED_BAD = "marked_bad", "shape", "Its input marks the answer as bad", "输入数据已把回答标为劣质"
    EXACT_DUPLICATE = "exact_duplicate", "dedup", "A copy of its keeper", "与保留的记录完全相同"
    NEAR_DUPLICATE = (
        "near_duplicate",
        "dedup",
        "Nearly the same words as its keeper, and no fact differs",
        "与保留的记录措辞几乎相同，事实无差别",
    )
    SEMANTIC_DUPLICATE = (
        "semantic_duplicate",
        "dedup",
        "A paraphrase of its keeper, and no fact differs",
        "是保留记录的另一种说法，事实无差别",
    )
    SURPLUS_ANSWER = (
        "surplus_answer",
        "dedup",
        "Its question has more answers than dedup.max_answers",
        "同一问题的回答数超过 dedup.max_answers",
    )
    TOO_SHORT = "too_short", "rules", "Too short to learn from", "太短，无从学习"
    TOO_LONG = "too_long", "rules", "Half its messages are over the length limit", "一半消息超过长度上限"
    JUNK = "junk", "rules", "Garbled text, symbols or keyboard mash", "乱码、符号或随手乱敲"
    REPETITION = "repetition", "rules", "The same words over and over", "同样的词反复出现"
    LOW_DENSITY = "low_density", "rules", "Mostly links, codes or numbers", "大多是链接、编码或数字"
    ADVERT = "advert", "rules", "An advertisement", "广告"
    SENSITIVE = "sensitive", "rules", "Pornography, gambling, a scam or abuse", "色情、赌博、诈骗或辱骂"
    LOW_INFORMATION = (
        "low_information",
        "rules",
        "Little but phrases that recur across its site",
        "几乎只有该网站反复出现的套话",
    )
    CRISIS = "crisis", "risk", "An emergency: a person decides", "急症，须由人决定"
    RESTRICTED = "restricted", "risk", "The answer prescribes, diagnoses or promises", "回答在开药、下诊断或作承诺"
    NOTHING_LEFT = (
        "nothing_left",
        "risk",
        "No answer worth learning is left after rewriting",
        "改写后没有值得学习的内容",
    )
    OTHER_LANGUAGE = (
        "other_language",
        "risk",
        "Neither Chinese nor English, so it cannot be assessed",
        "既非中文也非英文，无法评估",
    )
    URGENT = (
        "urgent",
        "risk",
        "The user needs a doctor soon, and the answer does not say so",
        "用户需要尽快就医，回答却没有提醒",
    )
    THIN = (
        "thin",
        "risk",
        "The answer says too little: a greeting, a question back, a booking",
        "回答过于空泛：问候、反问或预约",
    )
    BAD_ANSWER = (
        "bad_answer",
        "risk",
        "The answer is wrong, off topic or mostly an advert",
        "回答有误、答非所问或主要是广告",
    )
    UNJUDGED = "unjudged", "judge", "The judge's reply could not be used", "评审模型的回复无法使用"
    PRIVATE = "private", "risk", "It held a private detail", "曾含隐私信息"
    UNSURE = "unsure", "risk", "It may well be unsafe or not worth learning", "很可能不安全或不值得学习"
    SHORTENED = "shortened", "risk", "Trained on up to its first risky answer", "只训练到第一个有风险的回答之前"
    REWRITTEN = "rewritten", "risk", "Trained on, with its risky answer rewritten", "有风险的回答经改写后用于训练"
    NOISY = "noisy", "perplexity", "Far less predictable than the rest of the corpus", "远比语料中的其他文本难以预测"
    CONTAMINATED = "contaminated", "decontamination", "Overlaps a test item", "与测试题重叠"
    APPROVED = "approved", "review", "A reviewer chose to train on it", "审核人决定用于训练"
    EDIT_HELD = (
        "edit_held",
        "review",
        "A reviewer's edit is itself risky, and nobody has approved it",
        "审核人的修改本身有风险，尚无人批准",
    )
    DISAGREED = "disagreed", "review", "Two reviewers differ, and nobody has settled it", "两位审核人意见不一，尚未裁定"
    REFUSED = "refused", "review", "A reviewer rejected it", "审核人已剔除"
    RETIERED = "retiered", "review", "A reviewer changed its tier", "审核人更改了等级"
    NO_PRICE = "no_price", "prices", "No price follows its publication closely enough", "发布后没有足够近的价格"
    SPLIT_GAP = (
        "split_gap",
        "prices",
        "Its label window crosses the split between train and valid",
        "标签窗口跨过了训练集与验证集的分界",
    )
    SURPLUS = "surplus", "prices", "Left over when the classes were balanced", "平衡各类别后多出的记录"


def describe(reason: str) -> tuple[str, Words]:
    """A reason's stage and meaning. One that is not ours is the name of a user's filter."""
    try:
        return Reason(reason).stage, Reason(reason).meaning
    except ValueError:
        return "own filters", Words("Rejected by a filter of your own", "被您自己的过滤器剔除")


def as_messages(texts: Iterable[str], system: str | None = None) -> list[Message]:
    """The user and the assistant in turn, the user first."""
    return Dialogue.alternating(texts, system).messages


def as_turns(roles: Iterable[Role] | None, texts: Iterable[str] | None) -> list[Turn]:
    return list(map(Turn, roles or (), texts or ()))


def with_system(system: str | None, turns: Iterable[Turn]) -> list[Turn]:
    return [Turn("system", system), *turns] if system else list(turns)
