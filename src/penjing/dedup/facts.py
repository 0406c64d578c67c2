"""Whether two records state the same facts.

No list holds every medicine, so any word is a fact unless a word list of the packs says otherwise:

- `fillers` are greetings and particles, which never matter;
- `synonyms` mean the first word on their line;
- `harmless` words may be added or dropped, but never swapped for another;
- `pauses` part two clauses, as a comma does;
- `modifiers` tie their clause to its neighbours, so that it may not move.

A text's *wording* has one spelling for all of these. A harmless word stands in braces there: `{i} have 3 cat ,`.
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import polars as pl

from penjing.core.fold import fold
from penjing.core.packs import Packs
from penjing.core.split import explode_turns, per_record
from penjing.core.units import bag_hash, units
from penjing.dedup.numerals import NUMERAL, as_digits
from penjing.dedup.order import PAUSE, same_but_for_one_move

_HARMLESS = r"\{[^}]*\}"
_WORD = re.compile(rf"{_HARMLESS}|[a-z]+|[0-9][0-9.]*|\S")
_MOST_CHANGED_PHRASES = 400
_CREDIT_PHRASES = 3
"""A title or a label such as "source" may stand between a credit and the end of the page."""


class Facts:
    def __init__(self, packs: Packs) -> None:
        self._packs = packs
        kinds = ("fillers", "synonyms", "harmless", "pauses", "modifiers")
        lists = {kind: packs.lines(f"{kind}-zh", f"{kind}-en", kind) for kind in kinds}
        listed = sorted({word for lines in lists.values() for line in lines for word in line})
        spelt = dict(zip(listed, self._spell(pl.Series(listed, dtype=pl.String)), strict=True))
        meaning = {spelt[word]: spelt[line[0]] for line in reversed(lists["synonyms"]) for word in line}

        def meanings(kind: str) -> set[str]:
            return {meaning.get(spelt[word], spelt[word]) for line in lists[kind] for word in line}

        written = {word: f"{{{word.strip()}}}" for word in meanings("harmless")}
        written |= dict.fromkeys(meanings("fillers"), "") | dict.fromkeys(meanings("pauses"), PAUSE)
        # Of two entries that start at one place, the earlier wins, so the longest come first.
        self._entries = sorted({word for word in spelt.values() if word.strip(" ,")}, key=lambda w: (-len(w), w))
        plain = [meaning.get(word, word) for word in self._entries]
        self._replacements = [written.get(word, word) for word in plain]
        modifiers = sorted(" ".join(_WORD.findall(word)) for word in meanings("modifiers"))
        self._modifier = re.compile(rf"(?<!\S)(?:[0-9]\S*|{'|'.join(map(re.escape, modifiers)) or '(?!)'})(?!\S)")

    def wording(self, records: pl.DataFrame) -> pl.DataFrame:
        """For each record, the `wording` of its turns, and a `fact_key` that all its duplicates share."""
        rows = explode_turns(records)
        wording = self._spell(rows["text"]).str.replace_many(self._entries, self._replacements, leftmost=True)
        bags = bag_hash(units(wording.str.replace_all(f"{_HARMLESS}|{PAUSE}", " "), marks=True))
        # An odd factor for each turn keeps a fact from counting in another turn.
        keys = (bags + np.uint64(1)) * (rows["turn"].to_numpy().astype(np.uint64) * np.uint64(2) + np.uint64(1))
        rows = rows.with_columns(wording=wording, fact_key=keys >> np.uint64(12))
        return per_record(rows.group_by("record").agg("wording", pl.col("fact_key").sum()), records.height)

    def agree(self, first: Sequence[str], second: Sequence[str]) -> bool:
        """Whether no fact differs between two records' wordings."""
        return len(first) == len(second) and all(
            a == b or self._agree(_WORD.findall(a), _WORD.findall(b)) for a, b in zip(first, second, strict=True)
        )

    def agree_but_for_additions(self, first: Sequence[str], second: Sequence[str]) -> bool:
        """Whether no phrase was edited into another fact. Whole phrases may come and go, as in a repost."""
        a, b = ([phrase for phrase in ",".join(side).split(",") if phrase.strip()] for side in (first, second))
        (only_a, inside_a), (only_b, inside_b) = _unshared_phrases(a, b), _unshared_phrases(b, a)
        if max(len(only_a), len(only_b)) > _MOST_CHANGED_PHRASES:
            return False
        # One phrase in place of another is an edit, unless it is a credit at either end with no number in it.
        numbers_a, numbers_b = ({t for phrase in only for t in phrase if t[0].isdigit()} for only in (only_a, only_b))
        if (numbers_a - numbers_b and numbers_b - numbers_a) or (
            inside_a and inside_b and not self._agree(inside_a, inside_b)
        ):
            return False
        for phrase in only_a:
            words = set(phrase)
            overlaps = [len(words.intersection(other)) / len(words.union(other)) for other in only_b]
            if overlaps and max(overlaps) >= 0.5 and not self._agree(phrase, only_b[overlaps.index(max(overlaps))]):
                return False
        return True

    def _spell(self, texts: pl.Series) -> pl.Series:
        """One spelling for numbers and punctuation, with a space on each side of every word and number."""
        folded = fold(texts)
        numerals = sorted(folded.str.extract_all(NUMERAL).explode().drop_nulls().unique(), key=len, reverse=True)
        if numerals:
            folded = folded.str.replace_many(numerals, [as_digits(numeral) for numeral in numerals], leftmost=True)
        indented = pl.col("text").str.contains(r":\n(?:  |\t)")  # In code, indentation is a fact.
        text = pl.when(indented).then(pl.col("text").str.replace_all(r"  |\t", "⇥")).otherwise("text")
        text = self._packs.substitute(text, self._packs.spelling)
        text = text.str.replace_all(r"[a-z]+|[0-9]+(?:\.[0-9]+)*", "\x01${0}\x01").str.replace_all(r"[^\S\n]+", "")
        text = text.str.replace_all(r"\.?[\n\p{P}&&[^%‰/*#.\-]]+\.?|\.$|\.{2,}", ",")
        text = text.str.replace_all(r"\.([^0-9])", ",${1}").str.replace_all("\x01", " ", literal=True)
        return folded.to_frame("text").select(text).to_series()

    def _agree(self, a: list[str], b: list[str]) -> bool:
        harmless_a, harmless_b = (Counter(word for word in side if word.startswith("{")) for side in (a, b))
        if harmless_a - harmless_b and harmless_b - harmless_a:
            return False
        # Where none is added, harmless words keep their places too: "I told you" is not "you told me".
        if harmless_a == harmless_b and len(harmless_a) > 1:
            return same_but_for_one_move(a, b, self._modifier)
        facts_a, facts_b = ([word for word in side if not word.startswith("{")] for side in (a, b))
        return same_but_for_one_move(facts_a, facts_b, self._modifier)


@lru_cache(maxsize=4)
def facts_of(packs: Packs) -> Facts:
    return Facts(packs)


def _unshared_phrases(phrases: list[str], others: list[str]) -> tuple[list[list[str]], list[str]]:
    """The tokens of each phrase that `others` lacks, and all the tokens of those that stand between shared phrases."""
    known = set(others)
    shared = [number for number, phrase in enumerate(phrases) if phrase in known] or [0]
    unshared = {number: _WORD.findall(phrase) for number, phrase in enumerate(phrases) if phrase not in known}
    first, last = shared[min(_CREDIT_PHRASES, len(shared) - 1)], shared[-min(_CREDIT_PHRASES + 1, len(shared))]
    return list(unshared.values()), [
        token for number, words in unshared.items() if first < number < last for token in words
    ]
