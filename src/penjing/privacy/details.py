"""Find private details in a column of text, and replace them with tags such as [PHONE].

Polars finds the few messages that hold a rule's cue. Only those meet the exact pattern, which needs look-around and
check digits.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl
from stdnum import iban, luhn
from stdnum.cn import ric

from penjing.core.fold import fold, fold_script, fold_text
from penjing.core.pack_format import Private
from penjing.core.packs import Packs

_CHECKS = {
    "luhn": lambda value: luhn.is_valid(re.sub(r"\D", "", value)),
    "iban": lambda value: iban.is_valid(value, check_country=False),
    # The check digit alone: stdnum's full test also refuses counties that have been renamed.
    "resident_id": lambda value: ric.calc_check_digit(number := ric.compact(value)) == number[-1],
}
_NO_PERSON = r"(?:'s)? (?i:disease|syndrome|palsy|sign|test)|(?:(?<=Will)|(?<=May)) (?:you|I|it)\b"
"""What follows a word that only looks like a known name: "Parkinson disease", "Will you…"."""
_MOST_REPEATED = 50
_SHORT_REPLY_BYTES = 60


class _Masked(NamedTuple):
    text: str
    details: list[tuple[str, str]]
    """Each value that was masked, with its tag."""


def mask_column(texts: pl.Series, packs: Packs, records: pl.Series | None = None, paths: bool = False) -> pl.DataFrame:
    """The masked `text`, and the `tags` put into each.

    A detail found once is masked wherever its record repeats it, as when an answer greets the user by name.
    `records` numbers the record of each text, in rising order; by default each text is its own.
    """
    masked: dict[int, _Masked] = {}
    places, pending = list(range(len(texts))), texts
    while places:  # A tag can bring a cue within reach of another detail, so go on until nothing is found.
        cued = _cued(pending, packs, paths)
        changed = {places[n]: found for n, rules in cued.items() if (found := _mask(pending[n], rules, packs)).details}
        for index, found in changed.items():
            masked[index] = _Masked(found.text, masked.get(index, _Masked("", [])).details + found.details)
        places, pending = list(changed), pl.Series([found.text for found in changed.values()], dtype=pl.String)
    owners = np.arange(len(texts)) if records is None else records.to_numpy()
    replied = {} if records is None else _replies(texts, records, packs)
    for record in {owners[index] for index in masked.keys() | replied.keys()}:
        turns = range(*np.searchsorted(owners, [record, record + 1]))
        known = [detail for index in turns if index in masked for detail in masked[index].details]
        known += [detail for index in turns for detail in replied.get(index, ())]
        if repeated := _repeatable(known):
            masked |= {index: _mask_again(masked.get(index) or _Masked(texts[index], []), repeated) for index in turns}
    indexes = sorted(masked)
    tags = [" ".join(tag for _, tag in masked[index].details) for index in indexes]
    return pl.DataFrame(
        {
            "text": texts.clone().scatter(indexes, [masked[index].text for index in indexes]),
            "tags": pl.repeat("", len(texts), eager=True).scatter(indexes, tags).str.extract_all(r"\S+"),
        }
    )


def _replies(texts: pl.Series, records: pl.Series, packs: Packs) -> dict[int, list[tuple[str, str]]]:
    """The details that only the question before them announces: "Date of birth?" "14 May 1961"."""
    text, record = pl.col("text"), pl.col("record")
    turns = (
        pl.DataFrame({"text": texts, "record": records}).with_row_index().with_columns(asked=text.shift().str.tail(40))
    )
    turns = turns.filter(record == record.shift(), text.str.len_bytes() <= _SHORT_REPLY_BYTES)
    label = fold(turns["asked"], keep_case=True).str.replace(packs.regex(packs.term("question_ending") + "$"), "")
    value = turns["text"].str.replace(packs.regex("^" + packs.term("reply_opening")), "")
    joined = label + ": " + value
    return {
        turns["index"][n]: found
        for n, rules in _cued(joined, packs).items()
        if (found := _mask(joined[n], rules, packs).details)
    }


def _cued(texts: pl.Series, packs: Packs, paths: bool = False) -> dict[int, list[Private]]:
    folded = fold(texts, keep_case=True)
    rules = [rule for rule in packs.private if paths or not rule.paths_only]
    distinct = list({(rule.cue, rule.opens_with) for rule in rules})
    searches = [_search(*cue, packs).alias(str(n)) for n, cue in enumerate(distinct)]
    found = folded.to_frame("text").select(searches)  # Side by side.
    cues = {cue: column.arg_true() for cue, column in zip(distinct, found, strict=True)}
    cued = defaultdict(list)
    for rule in rules:
        for index in cues[rule.cue, rule.opens_with]:
            cued[index].append(rule)
    return cued


def _search(cue: str, word_list: str | None, packs: Packs) -> pl.Expr:
    cued = pl.col("text").str.contains(packs.regex(cue))
    if word_list is None:
        return cued
    words = pl.col("text").str.to_lowercase().str.extract_all("[a-z]+")
    return cued & words.list.eval(pl.element().is_in(list(_words(packs, word_list)))).list.any()


def _mask(text: str, rules: list[Private], packs: Packs) -> _Masked:
    pieces, details, position = [], [], 0
    for start, end, tag in _spans(fold_text(text, keep_case=True), rules, packs):
        if start >= position:
            pieces += [text[position:start], f"[{tag}]"]
            details.append((text[start:end], tag))
        position = max(position, end)
    return _Masked("".join(pieces) + text[position:], details)


def _repeatable(known: list[tuple[str, str]]) -> dict[str, str]:
    """The details to mask wherever they recur, and each part of a name. Short values could be anything."""
    distinct = list(dict.fromkeys(known))[:_MOST_REPEATED]
    parts = [(part, tag) for value, tag in distinct if tag == "NAME" for part in re.findall("[A-Z][a-z]{2,}", value)]
    return dict(parts + [(value, tag) for value, tag in distinct if len(value.encode()) >= 6])


def _mask_again(masked: _Masked, tags: dict[str, str]) -> _Masked:
    present = sorted((value for value in tags if value in masked.text), key=len, reverse=True)
    if not present:
        return masked
    pattern = re.compile(rf"(?<![A-Za-z0-9\[])(?:{'|'.join(map(re.escape, present))})(?![A-Za-z0-9\]]|{_NO_PERSON})")
    again = [(value, tags[value]) for value in pattern.findall(masked.text)]
    return _Masked(pattern.sub(lambda found: f"[{tags[found[0]]}]", masked.text), masked.details + again)


def _spans(folded: str, rules: list[Private], packs: Packs) -> list[tuple[int, int, str]]:
    """Details in order of position. Of two that start together, the longer is first, then the earlier rule."""
    found = [span for rule in rules for span in _matches(folded, rule, packs)]
    if not found:
        return []
    protected = bytearray(len(folded))
    tag = "|".join(sorted({rule.tag for rule in packs.private}))
    for safe in _compile(rf"\[(?:{tag})\]|{packs.term('never_private')}", packs).finditer(folded):
        protected[safe.start() : safe.end()] = b"\1" * len(safe[0])
    return sorted((span for span in found if 0 in protected[span[0] : span[1]]), key=lambda span: (span[0], -span[1]))


def _matches(folded: str, rule: Private, packs: Packs) -> Iterator[tuple[int, int, str]]:
    pattern = _compile(rule.match, packs)
    group = pattern.groupindex.get("value", 0)
    for found in pattern.finditer(folded):
        if found[group] is None:
            continue
        if rule.opens_with and found[group].partition(" ")[0].lower() not in _words(packs, rule.opens_with):
            continue
        if rule.check == "no_word":
            if end := _end_of_name(found[group], packs):
                yield found.start(group), found.start(group) + end, rule.tag
        elif rule.check is None or _CHECKS[rule.check](found[group]):
            yield *found.span(group), rule.tag


def _end_of_name(words: str, packs: Packs) -> int:
    """How far these words run before one of them is in the dictionary. Initials alone are no name."""
    end, known = 0, _words(packs, "dictionary-en", "medicines-en")
    for word in re.finditer(r"[^\W\d_]{3,}", words):
        if {word[0].lower(), word[0].lower().removesuffix("s")} & known:
            break
        end = word.end()
    return end


@lru_cache(maxsize=8)
def _words(packs: Packs, *word_lists: str) -> set[str]:
    return {word for line in packs.lines(*word_lists) for word in line}


@lru_cache(maxsize=512)
def _compile(pattern: str, packs: Packs) -> re.Pattern[str]:
    return re.compile(fold_script(packs.expand(pattern)), re.ASCII)
