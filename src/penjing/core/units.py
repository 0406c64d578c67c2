"""Text as arrays of hashed *units*: a Chinese character, or a word or number in any other script.

The hashes are our own, so they may be stored: Polars' change between versions. Large arrays are made by NumPy, which
asks for huge pages, and filled by the compiled loops.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar, cast

import numba
import numpy as np
import polars as pl
from numpy.typing import NDArray

from penjing.core.fold import CodePoints, fold_table

Hashes = NDArray[np.uint64]
Offsets = NDArray[np.int64]
_Function = TypeVar("_Function", bound=Callable[..., object])


def compiled(function: _Function) -> _Function:
    loop = numba.njit(nogil=True)(function)
    with suppress(RuntimeError):  # A read-only container has nowhere to keep it, and compiles in each run.
        loop.enable_caching()
    return cast(_Function, loop)


class Units(NamedTuple):
    hashes: Hashes
    offsets: Offsets
    """Text `i` has the units `hashes[offsets[i]:offsets[i + 1]]`."""

    @property
    def counts(self) -> Offsets:
        return np.diff(self.offsets)

    @property
    def owners(self) -> Offsets:
        """For each unit, the text that it belongs to."""
        return np.repeat(np.arange(len(self.offsets) - 1), self.counts)

    def of(self, text: int) -> Hashes:
        return self.hashes[self.offsets[text] : self.offsets[text + 1]]


def code_points(texts: pl.Series, folded: bool = True) -> tuple[CodePoints, Offsets]:
    """All the texts' characters in one array, and the offsets at which each text starts and the last one ends."""
    texts, offsets = texts.fill_null(""), np.zeros(len(texts) + 1, dtype=np.int64)
    np.cumsum(texts.str.len_chars().to_numpy(), out=offsets[1:])
    joined = texts.to_arrow(compat_level=pl.CompatLevel.oldest()).buffers()[2]  # That layout is a fresh, unbroken copy.
    points = np.empty(offsets[-1], dtype=np.uint32)
    _decode(np.frombuffer(joined, np.uint8), fold_table(False), folded, points)
    return points, offsets


def units(texts: pl.Series, *, marks: bool = False, stem: int = 1 << 30) -> Units:
    """Fold and split. With `marks`, punctuation and symbols are units too. Words are cut to `stem` letters."""
    points, offsets = code_points(texts)
    hashes = np.empty(len(points), dtype=np.uint64)
    return Units(*_split(points, offsets, marks, stem, hashes))


def shingles(text: Units, width: int) -> Units:
    """Each run of `width` units as one hash. A shorter text is one shingle, and an empty one has none."""
    counts = np.maximum(text.counts - width + 1, text.counts > 0)
    result = Units(np.empty(counts.sum(), dtype=np.uint64), np.append(0, counts.cumsum()))
    _shingles(text.hashes, text.offsets, width, result.hashes)
    return result


def sequence_hash(text: Units) -> Hashes:
    """One hash for each text, of its units in order."""
    hashes = np.zeros(len(text.counts), dtype=np.uint64)
    hashes[text.counts > 0] = shingles(text, 1 << 40).hashes
    return hashes


def content_hash(turns: pl.Series) -> pl.Series:
    """16 hexadecimal digits for each record's turns, whatever their width, case, script and spacing."""
    hashes = sequence_hash(units(turns.list.join(" ¶ "), marks=True))
    digits = hashes.astype(">u8").tobytes().hex().encode()
    return pl.Series("digest", np.frombuffer(digits, "S16")).cast(pl.String)


def bag_hash(text: Units) -> Hashes:
    """One hash for each text, of its units in any order."""
    totals = np.concatenate([np.zeros(1, np.uint64), np.cumsum(text.hashes)])
    return np.diff(totals[text.offsets])


@compiled
def mix(state: np.uint64, value: np.uint64) -> np.uint64:
    state = (state * np.uint64(0x9E3779B97F4A7C15) + value + np.uint64(1)) * np.uint64(0xBF58476D1CE4E5B9)
    return state ^ (state >> np.uint64(31))


@compiled
def _decode(utf8: NDArray[np.uint8], table: CodePoints, folded: bool, points: CodePoints) -> None:
    """Going through a Python string would copy the text three times, and hold the interpreter lock."""
    place = 0
    for number in range(len(points)):
        point = np.int64(utf8[place])
        place += 1
        if point >= 0x80:
            more = 1 if point < 0xE0 else 2 if point < 0xF0 else 3
            point &= 0x3F >> more
            for _ in range(more):
                point = point << 6 | utf8[place] & 0x3F
                place += 1
        points[number] = table[point] if folded else point


@compiled
def _split(points: CodePoints, offsets: Offsets, marks: bool, stem: int, hashes: Hashes) -> tuple[Hashes, Offsets]:
    ends = np.zeros(len(offsets), dtype=np.int64)
    count = 0
    for text in range(len(offsets) - 1):
        letters = 0
        for point in points[offsets[text] : offsets[text + 1]]:
            if 97 <= point <= 122 or 48 <= point <= 57 or (0xC0 <= point < 0x2000 and point not in (0xD7, 0xF7)):
                if letters == 0:
                    hashes[count] = 0
                    count += 1
                if letters < stem:
                    hashes[count - 1] = mix(hashes[count - 1], np.uint64(point))
                letters += 1
                continue
            letters = 0
            if 0x3040 <= point < 0xD7B0 or point >= 0x20000 or (marks and point > 32):
                hashes[count] = mix(np.uint64(0), np.uint64(point))
                count += 1
        ends[text + 1] = count
    return hashes[:count], ends


@compiled
def _shingles(hashes: Hashes, offsets: Offsets, width: int, result: Hashes) -> None:
    count = 0
    for text in range(len(offsets) - 1):
        start, end = offsets[text], offsets[text + 1]
        span = min(width, end - start)
        for first in range(start, end - max(span, 1) + 1):
            state = np.uint64(0)
            for position in range(first, first + span):
                state = state * np.uint64(0x9E3779B97F4A7C15) + hashes[position]
            result[count] = mix(np.uint64(0), state)
            count += 1
