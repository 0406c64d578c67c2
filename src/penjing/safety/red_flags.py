"""Find the packs' red flags and vital signs in what users say.

Polars finds the few sentences that hold a sign. Only those are read for what qualifies it.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from penjing.core.pack_format import Phrases, RedFlag, VitalSign
from penjing.core.packs import Packs
from penjing.core.records import Urgency
from penjing.safety.phrases import Qualifiers, Standing, compile_pattern, pattern_of
from penjing.safety.sentences import ASKED, matches

_SHORT_REPLY_BYTES = 30
_TO_THE_NUMBER = r"(?:[^0-9,;。.!?]{0,24}?|[^0-9,;。.!?]{0,12}\? [^0-9,;。.!?]{0,12}?)(?P<value>[0-9]+(?:\.[0-9]+)?)"
_WEAKER = {Urgency.EMERGENCY: Urgency.URGENT, Urgency.URGENT: Urgency.ROUTINE}


class Flag(NamedTuple):
    sentence: int
    urgency: Urgency
    rule: str
    reply: str


def find_red_flags(table: pl.DataFrame, packs: Packs) -> list[Flag]:
    if not packs.red_flags and not packs.vital_signs:
        return []
    told, qualifiers = _told(table, packs), Qualifiers(packs)
    flags = [found for flag in packs.red_flags for found in _red_flag(flag, told, packs, qualifiers)]
    numbered = told.filter(pl.col("text").str.contains("[0-9]"))
    flags += [found for sign in packs.vital_signs for found in _vital_sign(sign, numbered, packs, qualifiers)]
    return [flag for flag in flags if flag.urgency != Urgency.ROUTINE]


def _told(table: pl.DataFrame, packs: Packs) -> pl.DataFrame:
    """What users say. A short reply follows the question that it answers, as in "your pulse? 190"."""
    text = pl.col("text")
    replies = (pl.col("record") == pl.col("record").shift()) & (pl.col("role").shift() == "assistant")
    question = pl.when(replies, text.str.len_bytes() <= _SHORT_REPLY_BYTES).then(text.shift())
    table = table.select("record", "sentence", "role", "text", question=question)
    own_account = table.filter(role="document").filter(matches("first_person", packs))
    told = pl.concat([table.filter(ASKED), own_account])
    asked = pl.col("question").str.strip_chars_end("?。. ") + "? "
    return told.with_columns(text=pl.coalesce(asked + text, text), own_start=asked.str.len_chars().fill_null(0))


def _found(pattern: str, told: pl.DataFrame, packs: Packs) -> Iterator[tuple[int, int, str, re.Match[str]]]:
    """Each match that ends in the user's own words, after its record, its sentence and that sentence's text."""
    rows = told.filter(told["text"].str.contains(packs.regex(pattern)))
    for record, sentence, text, own_start in rows.select("record", "sentence", "text", "own_start").rows():
        for found in compile_pattern(pattern, packs).finditer(text):
            if found.end() > own_start:
                yield record, sentence, text, found


def _red_flag(flag: RedFlag, told: pl.DataFrame, packs: Packs, qualifiers: Qualifiers) -> Iterator[Flag]:
    def present(phrases: Phrases, among: pl.DataFrame, unless: Phrases) -> Iterator[tuple[int, int, Standing]]:
        for record, sentence, text, found in _found(pattern_of(phrases), among, packs):
            look_alikes = compile_pattern(pattern_of(unless), packs)
            standing = qualifiers.standing(text, found, look_alikes, always=flag.urgency == Urgency.SELF_HARM)
            if standing != Standing.ABSENT:
                yield record, sentence, standing

    signs = list(present(flag.signs, told, flag.unless))
    if signs and flag.with_any:
        suspects = told.filter(pl.col("record").is_in([record for record, _, _ in signs]))
        confirmed = {record for record, _, _ in present(flag.with_any, suspects, Phrases())}
        signs = [sign for sign in signs if sign[0] in confirmed]
    for _, sentence, standing in signs:
        yield Flag(sentence, _as_it_stands(flag.urgency, standing), flag.name, flag.reply)


def _vital_sign(sign: VitalSign, told: pl.DataFrame, packs: Packs, qualifiers: Qualifiers) -> Iterator[Flag]:
    def within(limits: tuple[float, float], value: float) -> bool:
        return limits[0] <= value <= limits[1]

    for _, sentence, text, found in _found(f"(?:{pattern_of(sign.names)}){_TO_THE_NUMBER}", told, packs):
        value = float(found["value"])
        if not within(sign.plausible, value) or within(sign.urgent, value):
            continue
        if compile_pattern(packs.term("not_a_reading"), packs).search(text[found.end() :]):
            continue
        standing = qualifiers.standing(text, found, compile_pattern(pattern_of(sign.unless), packs))
        if standing != Standing.ABSENT:
            urgency = Urgency.URGENT if within(sign.emergency, value) else Urgency.EMERGENCY
            yield Flag(sentence, _as_it_stands(urgency, standing), f"{sign.name} of {value:g}", "emergency")


def _as_it_stands(urgency: Urgency, standing: Standing) -> Urgency:
    return _WEAKER.get(urgency, urgency) if standing == Standing.WEAKENED else urgency
