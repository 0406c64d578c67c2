"""Text that is no language at all: mojibake, keyboard mash, symbols. This needs no corpus to compare with."""

from functools import cache
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from penjing.core.fold import CodePoints, fold_table
from penjing.core.units import Offsets, code_points, compiled

_OTHER, _DIGIT, _LATIN, _LETTER, _RARE, _BROKEN, _ACCENTED = range(7)
# The letters that usually follow each letter. Of English letter pairs about 3% are not here, and of random ones 60%.
_FOLLOWERS = (
    "a:bcdfgiklmnprstuvwy b:aeiloruy c:acehiklortuy d:aeiorsuy "
    "e:acdefgilmnpqrstvwxy f:aefilortu g:aehilnoru h:aeiortuy "
    "i:abcdefgklmnoprstvz k:ein j:aeou l:adeilostuy m:abeimopsuy n:acdefgiknostuy o:abcdfgiklmnoprstuvw p:aehiloprtu "
    "q:u r:acdegikmnorstuvy s:acehimopstuy t:aehilorstuy u:abcdegilmnprst v:aeio w:aehino x:aipt y:emos z:aei"
)
_KEYBOARD = ("qwertyuiop", "asdfghjkl", "zxcvbnm")


def junk_share(texts: pl.Series) -> NDArray[np.float32]:
    """For each text, from 0 to 1: how much of it is not language."""
    return _junk_share(*code_points(texts, folded=False), _kinds(), _pairs())


@cache
def _kinds() -> NDArray[np.uint8]:
    kinds = np.full(0x110000, _OTHER, dtype=np.uint8)
    kinds[0x250:0x2000] = kinds[0x3040:0x3100] = kinds[0xAC00:0xD7B0] = _LETTER
    kinds[0x80:0x250] = _ACCENTED
    kinds[0x3400:0xA000] = _RARE
    # The 3,755 characters of GB 2312's first level make up over 99% of Chinese text, and about a third of mojibake.
    everyday = bytes(byte for row in range(0xB0, 0xD8) for cell in range(0xA1, 0xFF) for byte in (row, cell))
    kinds[[*map(ord, everyday[:7510].decode("gb2312"))]] = _LETTER
    kinds[0xE000:0xF900], kinds[0xFFFD] = _RARE, _BROKEN
    kinds[[*map(ord, "锟烫屯")]] = _RARE
    kinds[ord("0") : ord("9") + 1] = _DIGIT
    kinds[ord("a") : ord("z") + 1] = _LATIN
    return kinds[fold_table(False)]


@cache
def _pairs() -> NDArray[np.uint8]:
    """For two letters: bit 1 if they are unusual together, bit 2 if they are neighbours on the keyboard."""
    pairs = np.ones((128, 128), dtype=np.uint8)
    for entry in _FOLLOWERS.split():
        pairs[ord(entry[0]), [*map(ord, entry[2:])]] = 0
    for row in _KEYBOARD:
        for first, second in (*pairwise(row), *pairwise(row[::-1])):
            pairs[ord(first), ord(second)] |= 2
    return pairs


@compiled
def _junk_share(
    points: CodePoints, offsets: Offsets, kinds: NDArray[np.uint8], pairs: NDArray[np.uint8]
) -> NDArray[np.float32]:
    shares = np.zeros(len(offsets) - 1, dtype=np.float32)
    for text in range(len(shares)):
        start, end = offsets[text], offsets[text + 1]
        counts = np.zeros(7, dtype=np.int64)
        mashed = paired = misread = slide = 0
        for position in range(start, end):
            counts[kinds[points[position]]] += 1
            if position == start:
                continue
            before, point = points[position - 1], points[position]
            if 97 <= before <= 122 and 97 <= point <= 122:  # Capitals are left out: ALT, HBV, CT.
                slide = slide + 1 if pairs[before, point] & 2 else 0
                paired, mashed = paired + 1, mashed + (pairs[before, point] & 1 or slide >= 3)
            else:
                slide = 0
            # UTF-8 read as Windows-1252: a leading byte, then a continuation byte.
            if 0xC2 <= before <= 0xEF:
                misread += 0x80 <= point <= 0xBF or point in (0x20AC, 0x2122, 0x153, 0x161)
        latin, other = counts[_LATIN], counts[_LETTER] + counts[_RARE]
        size = latin + other + counts[_DIGIT] + counts[_ACCENTED] + counts[_BROKEN]
        if latin + other + counts[_DIGIT] == 0:
            shares[text] = end > start
            continue
        # Each sign is scaled so that a half is where real text never gets.
        shares[text] = min(
            1.0,
            max(
                1.4 * mashed / (paired + (size - latin) + other + 5),
                1.7 * counts[_RARE] / (size + 10),
                150 * counts[_BROKEN] / (size + 50),
                25 * misread / (size + 50),
                counts[_ACCENTED] / (size + 4),
            ),
        )
    return shares
