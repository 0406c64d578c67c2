"""Whether two texts state the same facts.

No list holds every medicine, so any word is a fact unless a pack says otherwise. The packs' word lists name:

- `fillers`: greetings and particles, which never matter;
- `synonyms`: words that mean the first on their line;
- `harmless`: everyday words that a paraphrase may add or drop;
- `contrasts`: words that may be left out, but not swapped for another on their line;
- `intents`: contrasts that say what a question asks for, one kind a line; two questions must ask for the same kinds;
- `links`: contrasts, such as "causes" and "from", whose place among the facts matters;
- `modifiers`: facts, such as "not" and "left", that belong to their neighbours, as numbers do.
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
from penjing.dedup.order import MOST_REORDERED, same_in_any_order

_NUMERAL = "[零〇一二两三四五六七八九十][零〇一二两三四五六七八九十百千万亿]*(?:点[零一二三四五六七八九]+)?"
_MYRIAD = "([1-9]千)?([1-9]百)?([1-9]?十)?([1-9])?"
_DIGITS = str.maketrans("零〇一二两三四五六七八九", "001223456789")
# Each entry of the lists becomes one private-use character, from a range that says what kind of word it is.
_FACT, _CONTRAST, _HARMLESS = 0xF0000, 0x100000, 0x108000
_NO_FACT = r"[\x{100000}-\x{10ffff},]"
_CREDIT_PHRASES = 3
"""A title or a label such as "source" may stand between a credit and the end of the page."""
_TOKEN = re.compile(r"[a-z]+|[0-9][0-9.]*|\S")


class Facts:
    def __init__(self, packs: Packs) -> None:
        self._packs = packs
        kinds = ("fillers", "synonyms", "harmless", "contrasts", "intents", "links", "modifiers")
        lists = {kind: packs.lines(f"{kind}-zh", f"{kind}-en", kind) for kind in kinds}
        words = sorted({word for lines in lists.values() for line in lines for word in line})
        spelt = dict(zip(words, self._spell(pl.Series(words, dtype=pl.String)), strict=True))
        lists = {kind: [[spelt[word] for word in line] for line in lines] for kind, lines in lists.items()}
        head = {word: line[0] for line in reversed(lists["synonyms"]) for word in line}
        heads = {kind: {head.get(word, word) for line in lines for word in line} for kind, lines in lists.items()}

        def code(number: int, word: str) -> str:
            if word in heads["modifiers"]:
                return chr(_FACT + number)
            if any(word in heads[kind] for kind in ("contrasts", "intents", "links")):
                return chr(_CONTRAST + number)
            if word in heads["fillers"]:
                return ""
            # A fact keeps its spelling, so that 头疼 (a synonym of 头痛) still matches 头有点痛.
            return chr(_HARMLESS + number) if word in heads["harmless"] else word

        codes = {word: code(number, word) for number, word in enumerate(sorted(set().union(*heads.values())))}
        entries = sorted({word for word in spelt.values() if word.strip(" ,")}, key=lambda word: (-len(word), word))
        self._entries, self._codes = entries, [codes[head.get(word, word)] for word in entries]
        self._rivals = [{codes[head.get(word, word)] for word in line} for line in lists["contrasts"]]
        self._intents = [{codes[head.get(word, word)] for word in line} for line in lists["intents"]]
        self._links = {codes[word] for word in heads["links"]}
        self._negations = {codes.get(head.get(word, word)) for word in self._spell(pl.Series(["不", "not"]))}
        self.names = {code: word.strip() for word, code in codes.items() if code != word}

    def wording(self, records: pl.DataFrame) -> pl.DataFrame:
        """For each record, its turns' canonical `wording`, and a `fact_key` that all its duplicates share."""
        rows = explode_turns(records)
        wording = self._spell(rows["text"]).str.replace_many(self._entries, self._codes, leftmost=True)
        bags = bag_hash(units(wording.str.replace_all(_NO_FACT, " "), marks=True))
        keys = (bags + np.uint64(1)) * (rows["turn"].to_numpy().astype(np.uint64) * np.uint64(2) + np.uint64(1))
        rows = rows.with_columns(wording=wording, fact_key=keys >> np.uint64(12))
        return per_record(rows.group_by("record").agg("wording", pl.col("fact_key").sum()), records.height)

    def agree(self, first: Sequence[str], second: Sequence[str]) -> bool:
        """Whether no fact differs between two records' wordings."""
        return len(first) == len(second) and all(
            a == b
            or ((turn % 2 or self._asks(a) == self._asks(b)) and self._agree(_TOKEN.findall(a), _TOKEN.findall(b)))
            for turn, (a, b) in enumerate(zip(first, second, strict=True))
        )

    def agree_but_for_additions(self, first: Sequence[str], second: Sequence[str]) -> bool:
        """Whether no phrase was edited into another fact. Whole phrases may come and go, as in a repost."""
        a, b = ([phrase for phrase in ",".join(side).split(",") if phrase.strip()] for side in (first, second))
        (only_a, inside_a), (only_b, inside_b) = _unshared_phrases(a, b), _unshared_phrases(b, a)
        if max(len(only_a), len(only_b)) > MOST_REORDERED:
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
        numerals = sorted(folded.str.extract_all(_NUMERAL).explode().drop_nulls().unique(), key=len, reverse=True)
        if numerals:
            folded = folded.str.replace_many(numerals, [_number(numeral) for numeral in numerals], leftmost=True)
        indented = pl.col("text").str.contains(r":\n(?:  |\t)")  # In code, indentation is a fact.
        text = pl.when(indented).then(pl.col("text").str.replace_all(r"  |\t", "⇥")).otherwise("text")
        text = self._packs.substitute(text, self._packs.spelling)
        text = text.str.replace_all(r"[a-z]+|[0-9]+(?:\.[0-9]+)*", "\x01${0}\x01").str.replace_all(r"[^\S\n]+", "")
        text = text.str.replace_all(r"\.?[\n\p{P}&&[^%‰/*#.\-]]+\.?|\.$|\.{2,}", ",")
        text = text.str.replace_all(r"\.([^0-9])", ",${1}").str.replace_all("\x01", " ", literal=True)
        return folded.to_frame("text").select(text).to_series()

    def _asks(self, question: str) -> list[bool]:
        present = set(question)
        return [not intent.isdisjoint(present) for intent in self._intents]

    def _agree(self, a: list[str], b: list[str]) -> bool:
        only_a, only_b = Counter(a) - Counter(b), Counter(b) - Counter(a)
        if any(_is_fact(token) for token in only_a + only_b):
            return False
        if any(not rivals.isdisjoint(only_a) and not rivals.isdisjoint(only_b) for rivals in self._rivals):
            return False
        unshared = (only_a + only_b).keys() - {","}
        placed = _CONTRAST if unshared else _HARMLESS
        a, b = ([t for t in side if (ord(t[0]) < placed or t in self._links) and t not in unshared] for side in (a, b))
        return same_in_any_order(a, b, _is_modifier, self._negations, reworded=bool(unshared))


@lru_cache(maxsize=4)
def facts_of(packs: Packs) -> Facts:
    return Facts(packs)


def _unshared_phrases(phrases: list[str], others: list[str]) -> tuple[list[list[str]], list[str]]:
    """The tokens of each phrase that `others` lacks, and all the tokens of those that stand between shared phrases."""
    known = set(others)
    shared = [number for number, phrase in enumerate(phrases) if phrase in known] or [0]
    unshared = {number: _TOKEN.findall(phrase) for number, phrase in enumerate(phrases) if phrase not in known}
    first, last = shared[min(_CREDIT_PHRASES, len(shared) - 1)], shared[-min(_CREDIT_PHRASES + 1, len(shared))]
    return list(unshared.values()), [
        token for number, words in unshared.items() if first < number < last for token in words
    ]


def _is_fact(token: str) -> bool:
    return token != "," and ord(token[0]) < _CONTRAST


def _is_modifier(token: str) -> bool:
    return token[0].isdigit() or _FACT <= ord(token[0]) < _CONTRAST


def _number(numeral: str) -> str:
    """Digits for a Chinese numeral. What is no single number, such as the range 两三, keeps its characters."""
    whole, point, fraction = numeral.translate(_DIGITS).partition("点")
    if whole.isdigit():  # Read digit by digit, as a year is.
        return (
            f" {whole}{'.' * len(point)}{fraction} " if len(whole) == 1 or "0" in whole else numeral.replace("两", "二")
        )
    parts = re.fullmatch(rf"(?:{_MYRIAD}亿)?(?:{_MYRIAD}万)?{_MYRIAD}", whole.replace("0", ""))
    if parts is None:
        return numeral.replace("两", "二")
    digits = [(part[:-1] or "1") if part and not part.isdigit() else part or "0" for part in parts.groups()]
    value = int("".join(digits))
    if short := re.search("([百千万])([1-9])$", whole):  # 一百二 is 120.
        value += int(short[2]) * (10 ** ("百千万".index(short[1]) + 1) - 1)
    return f" {value}{'.' * len(point)}{fraction} "
