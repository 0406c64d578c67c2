"""Ask the judge about records that are very close, and that the fact check kept apart."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from penjing.core.records import as_turns
from penjing.dedup.keepers import record_vectors
from penjing.judging.asking import DATA_ONLY, Answer, Asker, Question

_INSTRUCTIONS = f"""You decide whether two records of a training set are duplicates. {DATA_ONLY}

They are duplicates if the questions say the same, the answers say the same, and no fact differs. Wording, order, \
greetings, punctuation, script, synonyms and the spelling of a number do not count. These do, wherever they stand: a \
number or unit, a negation, a side, a direction, an order in time, sex, age group, who is concerned, what is asked \
for, any named thing, a degree, a certainty, a trend, and anything that only one of them states. In doubt, they differ.

Reply with one JSON object: {{"difference": "the first fact that differs, if any", "same": true or false}}"""
_ROWS_AT_ONCE = 256


class Sameness(Answer):
    """Whether two records are duplicates."""

    difference: str
    same: bool


class Pair(NamedTuple):
    later: int
    earlier: int
    similarity: float


def close_pairs(records: pl.DataFrame, least: float, encoder: str, cache: Path) -> list[Pair]:
    """Each record with the earlier one that is most like it, by the side that is less alike."""
    if records.height < 2:
        return []
    questions, answers = np.ascontiguousarray(record_vectors(records, encoder, cache).swapaxes(0, 1))
    pairs = []
    for start in range(0, records.height, _ROWS_AT_ONCE):
        end = start + _ROWS_AT_ONCE
        cosines = np.tril(
            np.minimum(questions[start:end] @ questions[:end].T, answers[start:end] @ answers[:end].T), start - 1
        )
        for row, earlier in enumerate(cosines.argmax(1).tolist()):
            if (cosine := round(float(cosines[row, earlier]), 3)) >= least and earlier < start + row:
                pairs.append(Pair(start + row, earlier, cosine))
    return pairs


def questions_on(records: pl.DataFrame, pairs: list[Pair]) -> list[Question]:
    def shown(place: int) -> list[dict[str, str]]:
        return [turn._asdict() for turn in as_turns(*records.select("roles", "turns").row(place))]

    return [Question(_INSTRUCTIONS, {"first": shown(pair.earlier), "second": shown(pair.later)}) for pair in pairs]


def ask_paraphrases(records: pl.DataFrame, pairs: list[Pair], asker: Asker) -> list[Pair]:
    """The pairs that say the same."""
    answers = asker.ask(questions_on(records, pairs), Sameness, lambda _, it: Sameness(difference="", same=it.same))
    return [pair for pair, answer in zip(pairs, answers, strict=True) if not isinstance(answer, str) and answer.same]
