"""Auxiliary chain-of-thought training: beside each labelled record, one in which a teacher explains the label."""

import re
from collections.abc import Sequence
from typing import Any

import polars as pl
from pydantic import Field

from penjing.core.errors import InputError
from penjing.core.records import Message
from penjing.core.settings import Settings
from penjing.models.generate import Generator
from penjing.text.clean import CleanSettings, clean
from penjing.text.mask import mask
from penjing.text.packs import Packs
from penjing.text.split import language
from penjing.text.units import units

Record = dict[str, Any]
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
_FOR_STUDENT = {"zh": "\n请先说明理由。", "en": "\nGive your reasoning first."}


class DistillSettings(Settings):
    max_tokens: int = Field(256, ge=1)
    """The longest rationale."""
    limit: int | None = Field(None, ge=1)
    """Ask the teacher about this many records at most."""


def labels_of(records: Sequence[Record]) -> list[str]:
    labels = sorted({record["messages"][-1]["content"] if "messages" in record else "" for record in records})
    if not 2 <= len(labels) <= _MOST_LABELS or "" in labels:
        raise InputError(
            f"Distilling needs dialogues whose answers are 2 to {_MOST_LABELS} labels; these have {len(labels):,}."
        )
    return labels


def reasoned_records(
    records: Sequence[Record], labels: list[str], teacher: Generator, packs: Packs, max_tokens: int
) -> list[Record]:
    """One for each record whose rationale says something, and ends on the record's own label."""
    questions = pl.Series("question", [record["messages"][-2]["content"] for record in records])
    tongues = questions.to_frame().select(language(pl.col("question"))).to_series()

    def asking(record: Record, request: str) -> list[Message]:
        *earlier, question, _ = record["messages"]
        return [*earlier, Message(role="user", content=question["content"] + request)]

    answers = [record["messages"][-1]["content"] for record in records]
    prompts = [asking(r, _FOR_TEACHER[t].format(label=a)) for r, t, a in zip(records, tongues, answers, strict=True)]
    written = pl.Series(teacher.generate(prompts, max_tokens)).str.replace(r"(?s)<think>.*</think>", "")
    rationales = mask(clean(written, packs, CleanSettings(markup=False)), packs)["text"]
    choices = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    ending = re.compile(rf"(?<![a-z])({choices})(?:\s*[(（][^)）]{{0,8}}[)）])?\W*$", re.IGNORECASE)
    return [
        {
            "id": record["id"] + REASONED,
            "messages": [*asking(record, _FOR_STUDENT[tongue]), Message(role="assistant", content=text)],
        }
        for record, tongue, label, text, size in zip(
            records, tongues, answers, rationales, units(rationales).counts, strict=True
        )
        if size >= _LEAST_REASONING_UNITS and (found := ending.search(text)) and found[1].lower() == label.lower()
    ]
