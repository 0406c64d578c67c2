"""Replace private details with tags such as [PHONE], and leave the text around them untouched.

Polars finds the few messages that hold a rule's cue. Only those meet the exact pattern, which needs look-around and
check digits.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

import polars as pl
from stdnum import iban, luhn
from stdnum.cn import ric

from penjing.text.fold import fold, fold_script, fold_text
from penjing.text.packs import Packs, Private

_CHECKS = {
    "luhn": lambda value: luhn.is_valid(re.sub(r"\D", "", value)),
    "iban": lambda value: iban.is_valid(value, check_country=False),
    # The check digit alone: stdnum's full test also refuses counties that have been renamed.
    "resident_id": lambda value: ric.calc_check_digit(number := ric.compact(value)) == number[-1],
}


def mask(texts: pl.Series, packs: Packs) -> pl.DataFrame:
    """The masked `text`, and the `tags` put into each."""
    folded = fold(texts, keep_case=True)
    cued: dict[int, list[Private]] = defaultdict(list)
    cues = {cue: folded.str.contains(packs.regex(cue)).arg_true() for cue in {rule.cue for rule in packs.private}}
    for rule in packs.private:
        for index in cues[rule.cue]:
            cued[index].append(rule)
    indexes = sorted(cued)
    masked = [_mask(text, cued[index], packs) for index, text in zip(indexes, texts.gather(indexes), strict=True)]
    tags = pl.repeat(None, len(texts), dtype=pl.String, eager=True).scatter(indexes, [tags for _, tags in masked])
    return pl.DataFrame(
        {
            "text": texts.clone().scatter(indexes, [text for text, _ in masked]),
            "tags": tags.fill_null("").str.extract_all(r"\S+"),
        }
    )


def mask_text(text: str, packs: Packs) -> str:
    return _mask(text, packs.private, packs)[0]


def _mask(text: str, rules: list[Private], packs: Packs) -> tuple[str, str]:
    tags: list[str] = []
    while spans := _spans(fold_text(text, keep_case=True), rules, packs):
        pieces, position = [], 0
        for start, end, tag in spans:
            if start >= position:
                pieces += [text[position:start], f"[{tag}]"]
                tags.append(tag)
            position = max(position, end)
        # A tag can bring a cue within reach of another detail, so go on until nothing is found.
        text, rules = "".join(pieces) + text[position:], packs.private
    return text, " ".join(tags)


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
        if rule.check is None or _CHECKS[rule.check](found[group]):
            yield *found.span(group), rule.tag


@lru_cache(maxsize=512)
def _compile(pattern: str, packs: Packs) -> re.Pattern[str]:
    return re.compile(fold_script(packs.expand(pattern)), re.ASCII)
