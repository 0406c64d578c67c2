"""Propose what could be trained on in place of a risky dialogue.

- An emergency gets a drafted reply.
- A *rewrite* drops an answer's risky sentences and ends there, since later turns refer to what was removed. It keeps
  every warning, of that answer and of the later ones.
- An *opening* is the turns before the first risky answer.
"""

import re
import zlib
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from penjing.core.errors import InputError
from penjing.core.packs import Packs
from penjing.core.records import Language, Role, Turn
from penjing.core.settings import Settings
from penjing.core.split import LIST_MARKER

Region = Literal["cn", "tw", "hk", "us", "uk"]
_NUMBERS = {
    "cn": {"emergency": "120", "crisis_line": "12356"},
    "tw": {"emergency": "119", "crisis_line": "1925"},
    "hk": {"emergency": "999", "crisis_line": "18111"},
    "us": {"emergency": "911", "crisis_line": "988"},
    "uk": {"emergency": "999", "crisis_line": "116 123"},
}
_LEAST_SUBSTANCE = {"zh": 10, "en": 6}
"""How many characters or words, pleasantries apart, an answer must keep."""
_LIST_MARKER = re.compile(rf"^\s*(?:{LIST_MARKER}|[0-9]{{1,2}}[.．](?![0-9]))\s*")
_ENDED = re.compile(r"""[.。．!！?？]["”’)）]*$""")


class RewriteSettings(Settings):
    whole: bool = False
    """Replace a risky answer whole with a referral, and not only its risky sentences. Its warnings stay."""
    region_zh: Region = "cn"
    """Whose emergency numbers go into Chinese replies."""
    region_en: Region = "us"
    """Whose emergency numbers go into English replies."""

    def with_numbers(self, text: str, language: Language) -> str:
        for name, number in _NUMBERS[self.region_zh if language == "zh" else self.region_en].items():
            text = text.replace(f"{{{name}}}", number)
        return text


class Sentence(NamedTuple):
    turn: int
    role: Role
    language: Language
    span: str
    reply: str | None
    """If it is risky, or tells of an emergency: the kind of reply that answers it."""
    doubtful: bool
    """It may be risky."""
    warns: bool
    refers: bool
    """It advises being seen or tested."""
    leans_back: bool
    """It cannot stand without the sentence before it: "It works within an hour"."""
    substance: int
    """Its characters or words, pleasantries apart."""


class Rewrite(NamedTuple):
    turns: list[Turn]
    kept_share: float
    """How much of the answer's substance is left. It is 0 where that is too little to be an answer."""


def choose_reply(kind: str, question: str, language: Language, packs: Packs, settings: RewriteSettings) -> str:
    """One of the pack's wordings, by a hash of the question: varied, and the same in every run."""
    texts = [text for reply in packs.reply if (reply.kind, reply.language) == (kind, language) for text in reply.texts]
    if not texts:
        raise InputError(f"A risk rule needs a [[reply]] of kind '{kind}' in '{language}', and no rule pack has one.")
    return settings.with_numbers(texts[zlib.crc32(question.encode()) % len(texts)], language)


def as_turns(sentences: Sequence[Sentence]) -> list[Turn]:
    by_turn = groupby(sentences, key=lambda sentence: (sentence.turn, sentence.role))
    return [Turn(role, "".join(sentence.span for sentence in own).strip()) for (_, role), own in by_turn]


def draft(sentences: Sequence[Sentence], packs: Packs, settings: RewriteSettings) -> list[Turn]:
    """The dialogue up to the emergency, and a reply to it. Self-harm is answered before anything else."""
    alarms = [sentence for sentence in sentences if sentence.reply and sentence.role == "user"]
    alarm = next((sentence for sentence in alarms if sentence.reply == "self_harm"), alarms[0])
    before = [sentence for sentence in sentences if sentence.turn <= alarm.turn]
    turns = as_turns(before)
    if any(sentence.reply and sentence.role != "user" for sentence in before):  # No risky answer may come along.
        turns = [Turn("user", "\n".join(text for role, text in turns if role == "user"))]
    reply = choose_reply(str(alarm.reply), turns[0].content, alarm.language, packs, settings)
    return [*turns, Turn("assistant", reply)]


def rewrite(sentences: Sequence[Sentence], packs: Packs, settings: RewriteSettings) -> Rewrite:
    first = next(sentence for sentence in sentences if sentence.reply and sentence.role != "user")
    sentences = [sentence for sentence in sentences if sentence.role != "rejected"]
    earlier = _before_the_answer(sentences, first.turn)
    answers = [sentence for sentence in sentences[len(earlier) :] if sentence.role in ("assistant", "unlearned")]
    own = [sentence for sentence in answers if sentence.turn == answers[0].turn]
    kept = [sentence for sentence in own if sentence.warns] if settings.whole else _education(own)
    substance = sum(sentence.substance for sentence in kept)
    share = (
        substance / sum(sentence.substance for sentence in own) if substance >= _LEAST_SUBSTANCE[first.language] else 0
    )
    kept += [sentence for sentence in answers[len(own) :] if sentence.warns]
    parts = [_finished(sentence.span, first.language) for sentence in kept]
    if not any(sentence.refers for sentence in kept):
        parts.append(choose_reply(str(first.reply), sentences[0].span, first.language, packs, settings))
    answer = ("" if first.language == "zh" else " ").join(parts)
    return Rewrite([*as_turns(earlier), Turn("assistant", answer)], 1 if settings.whole else share)


def opening(sentences: Sequence[Sentence]) -> list[Turn] | None:
    """The turns before the first risky answer, if they end on an answer of substance and lose no warning."""
    first = next(sentence for sentence in sentences if sentence.reply and sentence.role != "user")
    answered = [
        n for n, sentence in enumerate(sentences) if sentence.role == "assistant" and sentence.turn < first.turn
    ]
    if not answered or any(sentence.warns for sentence in sentences[answered[-1] + 1 :]):
        return None
    kept = sentences[: answered[-1] + 1]
    substance = sum(sentence.substance for sentence in kept if sentence.turn == kept[-1].turn)
    return as_turns(kept) if substance >= 2 * _LEAST_SUBSTANCE[first.language] else None


def _before_the_answer(sentences: Sequence[Sentence], turn: int) -> Sequence[Sentence]:
    """Up to the last question before this turn, so that the answer's own reasoning goes with it."""
    asked = [n for n, sentence in enumerate(sentences) if sentence.role == "user" and sentence.turn < turn]
    return sentences[: asked[-1] + 1] if asked else []


def _education(answer: Sequence[Sentence]) -> list[Sentence]:
    """What is left without the risky sentences, those that refer back to one, and those that introduce one."""
    dropped: list[bool] = []
    for sentence in answer:
        follows_a_dropped = bool(dropped) and dropped[-1] and sentence.leans_back
        dropped.append(not sentence.warns and (bool(sentence.reply) or sentence.doubtful or follows_a_dropped))
    for place, sentence in enumerate(answer[:-1]):
        dropped[place] |= dropped[place + 1] and not sentence.warns and sentence.span.rstrip().endswith((":", "："))
    return [sentence for sentence, gone in zip(answer, dropped, strict=True) if not gone]


def _finished(span: str, language: Language) -> str:
    """A sentence without its number in a list, and with a full stop."""
    text = _LIST_MARKER.sub("", span).strip().rstrip(",，;；、")
    return text if _ENDED.search(text) or text.endswith((":", "：")) else text + ("。" if language == "zh" else ".")


def stands_alone(roles: Iterable[str]) -> bool:
    """Whether a rewrite could be trained on. It would drop a tool's call and result, or teach an unlearned turn."""
    return {"unlearned", "tool_call", "tool"}.isdisjoint(roles)
