"""Auxiliary chain-of-thought training: beside each labelled record, one in which a teacher explains the label."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import polars as pl
from pydantic import Field

from penjing.core.errors import InputError
from penjing.core.folder import StrPath, claim, write_jsonl
from penjing.core.progress import say
from penjing.core.records import Dialogue, Line, Message, Role, Turn
from penjing.core.result import Result
from penjing.core.settings import Overrides, Settings
from penjing.core.split import languages_of
from penjing.core.units import units
from penjing.curation.config import repeatable
from penjing.curation.dataset import open_data, write_derived
from penjing.curation.recipe import load_recipe
from penjing.models.names import ModelLike
from penjing.models.replies import unusable_replies
from penjing.privacy.private_model import PrivateModel

REASONED = "-reasoned"
_MOST_LABELS = 30
_LEAST_REASONING_UNITS = 8
_FOR_TEACHER = {
    "zh": "\n\n正确答案是 {label}。请用两三句话说明理由，最后一行写“答案：”和答案。",
    "en": (
        "\n\nThe right answer is {label}. Give the reasoning in two or three "
        "sentences, and end with “Answer:” and the answer."
    ),
}
_IN_CHINESE = {"up": ("上涨", "看涨", "涨"), "down": ("下跌", "看跌", "跌"), "flat": ("持平", "横盘", "平")}
_WAS_TOLD = re.compile(
    r"(?i)\b(?:you|i was|we are|we're|i am|i'm) (?:told|said|given|gave)\b|"
    r"\b(?:given|stated|provided|known) (?:answer|label)"
    r"|\b(?:since|as|because|given|given that) the (?:right |correct )?(?:answer|label) is\b"
    "|(?:已知|既然|给定的?|给出的|提供的|告知的?)(?:正确)?(?:答案|标签)|(?:题目|你|您)(?:已经?)?(?:告诉|给出|指出)[^，。]{0,4}(?:答案|标签)"
)
"""A student is never told the answer, so it must not learn to say that it was."""
_FOR_STUDENT = {"zh": "\n请先说明理由。", "en": "\nGive your reasoning first."}


class DistillSettings(Settings):
    max_tokens: int = Field(256, ge=1)
    """The longest rationale."""
    limit: int | None = Field(None, ge=1)
    """Ask the teacher about this many records at most."""


class Distillation(Result):
    records: int
    asked: int
    rationales: int
    dropped: int
    dropped_because: dict[str, int]
    """`dropped.jsonl` has each of them."""
    unusable: dict[str, int]
    """Of those dropped, the replies that could not be used, by their fault."""


@repeatable
def distill(data: Any, output: StrPath, *, teacher: ModelLike, settings: Overrides | None = None) -> Distillation:
    """Keep each labelled training record, and add one with the teacher's reasoning. The teacher never sees `valid`."""
    chosen, source = DistillSettings.resolve(settings), open_data(data)
    train, valid = source.split()
    labels, asked = labels_of(train + valid), sorted(train, key=lambda record: record["id"])[: chosen.limit]
    packs = (source.recipe or load_recipe("general")).load_packs()
    with claim(output, "distillation") as folder:
        private = PrivateModel(teacher, packs, folder / "replies.sqlite")
        reasoned, dropped = reasoned_records(asked, labels, private, chosen.max_tokens)
        write_jsonl(folder / "dropped.jsonl", dropped)
        summary = Distillation(
            records=len(train),
            asked=len(asked),
            rationales=len(reasoned),
            dropped=len(dropped),
            dropped_because=dict(Counter(each["reason"] for each in dropped)),
            unusable=dict(private.unusable),
        )
        if private.unusable:
            say(unusable_replies(private.unusable))
        return write_derived(folder, train + reasoned, valid, replace(source, labels=labels), summary)


def labels_of(records: Sequence[Line]) -> list[str]:
    labels = sorted({record["messages"][-1]["content"] if "messages" in record else "" for record in records})
    if not 2 <= len(labels) <= _MOST_LABELS or "" in labels:
        raise InputError(
            f"Distilling needs dialogues whose answers are 2 to {_MOST_LABELS} labels; these have {len(labels):,}."
        )
    return labels


def reasoned_records(
    records: Sequence[Line], labels: list[str], teacher: PrivateModel, max_tokens: int
) -> tuple[list[Line], list[Line]]:
    """One for each record whose rationale says something and ends on its own label; and those dropped, with why."""
    languages = languages_of([record["messages"][-2]["content"] for record in records])

    def asking(record: Line, request: str) -> list[Message]:
        *earlier, question, _ = record["messages"]
        return [*earlier, Message(role="user", content=question["content"] + request)]

    answers = [record["messages"][-1]["content"] for record in records]
    prompts = [asking(r, _FOR_TEACHER[t].format(label=a)) for r, t, a in zip(records, languages, answers, strict=True)]
    asked = [Dialogue([Turn(cast(Role, m["role"]), m["content"]) for m in prompt]) for prompt in prompts]
    meant = {word.lower(): label for label in labels for word in (label, *_IN_CHINESE.get(label, ()))}
    choices = "|".join(map(re.escape, sorted(meant, key=len, reverse=True)))
    # Chinese has no spaces, so there a label must be announced, or stand apart: 水平 does not end on 平.
    apart = r"(?:(?<![a-z\u3400-\u9fff])|(?<=答案[是为])|(?<=答案)|(?=[a-z])(?<![a-z]))"
    ending = re.compile(rf"{apart}({choices})(?:\s*[(（][^)）]{{0,8}}[)）])?\W*$", re.IGNORECASE)
    rationales = pl.Series(teacher.answer(asked, max_tokens, ending.search), dtype=pl.String).fill_null("")
    kept, dropped = [], []
    for record, language, label, text, size in zip(
        records, languages, answers, rationales, units(rationales).counts, strict=True
    ):
        if not (found := ending.search(text)):
            reason = "unusable reply"
        elif meant[found[1].lower()] != label:
            reason = "ends on another label"
        elif size < _LEAST_REASONING_UNITS:
            reason = "gives no reasoning"
        elif _WAS_TOLD.search(text):
            reason = "says that it was told the answer"
        else:
            answer = Message(role="assistant", content=text[: found.start()] + label)
            kept.append({"id": record["id"] + REASONED, "messages": [*asking(record, _FOR_STUDENT[language]), answer]})
            continue
        dropped.append({"id": record["id"], "reason": reason, "rationale": text})
    return kept, dropped
