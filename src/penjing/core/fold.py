"""Fold text for comparing and matching: one width, one case, one script.

Folding maps each character to exactly one, so a position in folded text is the same position in the original.
It is never applied to what is written out.
"""

import unicodedata
from functools import cache

import numpy as np
import opencc
import polars as pl
from numpy.typing import NDArray

CodePoints = NDArray[np.uint32]
HAN = r"\x{3400}-\x{9fff}"
"""The inside of a character class, for Polars' regular expressions."""

_BY_HAND = {"著": "着", "妳": "你", "’": "'", "‘": "'", "“": '"', "”": '"', "–": "-", "−": "-", "〜": "~"}
_BY_HAND |= dict.fromkeys("\u2010\u2011\u2012", "-") | dict.fromkeys(
    map(chr, (*range(0x2000, 0x200B), 0x202F, 0x205F)), " "
)


@cache
def fold_table(keep_case: bool) -> CodePoints:
    """What each code point folds to."""
    table = np.arange(0x110000, dtype=np.uint32)
    # Only these ranges: NFKC over the rest would turn 10⁹ into 109 and ① into 1.
    for point in (
        *range(0x41, 0xB2),
        0xB5,
        *range(0xC0, 0x530),
        0x3000,
        *range(0xF900, 0xFB00),
        *range(0xFE50, 0xFFF0),
    ):
        plain = unicodedata.normalize("NFKC", chr(point))
        plain = plain if keep_case else plain.lower()
        if len(plain) == 1:
            table[point] = ord(plain)
    han = "\n".join(map(chr, range(0x3400, 0xA000)))
    table[0x3400:0xA000] = _decode(opencc.OpenCC("t2s").convert(han))[::2]
    table[[*map(ord, _BY_HAND)]] = [*map(ord, _BY_HAND.values())]
    return table[table]


def _decode(text: str) -> CodePoints:
    return np.frombuffer(text.encode("utf-32-le"), dtype=np.uint32)


def fold_text(text: str, keep_case: bool = False) -> str:
    return fold_table(keep_case).take(_decode(text)).tobytes().decode("utf-32-le")


def fold_script(pattern: str) -> str:
    """Fold the Chinese characters alone, as suits a pattern for folded text."""
    points = _decode(pattern)
    han = (points >= 0x3400) & (points < 0xA000)
    return np.where(han, fold_table(False).take(points), points).tobytes().decode("utf-32-le")


def unfolded_pattern(text: str) -> str:
    """A pattern for Polars that finds whatever folds as `text` does, so that a large column need not be folded."""
    table, wanted = fold_table(False), _decode(fold_text(text))
    alike = np.flatnonzero(np.isin(table, wanted))
    classes = ("".join(rf"\x{{{other:x}}}" for other in alike[table[alike] == point]) for point in wanted)
    return "".join(f"[{members}]" for members in classes)


def fold(texts: pl.Series, keep_case: bool = False) -> pl.Series:
    """Fold a column of cleaned text, which has no NUL characters."""
    if texts.is_empty():
        return texts
    folded = fold_text(texts.fill_null("").str.join("\0").item(), keep_case)
    return pl.Series(texts.name, [folded]).str.split("\0").explode()
