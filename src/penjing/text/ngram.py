"""A character n-gram language model in one hashed table, scored out of fold.

Counts are kept by fold, and a text is scored without its own fold's, so it never vouches for itself or its copies.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from penjing.text.fold import CodePoints, code_points, fold_points
from penjing.text.units import Offsets, compiled, mix

FOLDS = 4
MOST_CHARACTERS = 1_200_000
"""What one table holds before collisions blur it and 16-bit counts run out."""

Counts = NDArray[np.uint16]
Folds = NDArray[np.int64]
_SMOOTHING = 6.0
"""How many sightings of a context it takes before it is trusted as much as the shorter one."""
_TOTAL_STEP = 64


def fit_ngrams(texts: pl.Series, folds: Folds, order: int) -> Counts:
    points, offsets = code_points(texts)
    counts = np.zeros((1 << min(max(len(points).bit_length() + 2, 16), 22), FOLDS), dtype=np.uint16)
    _walk(fold_points(points), offsets, folds, order, counts, True)
    counts[0] = np.bincount(folds, weights=np.diff(offsets), minlength=FOLDS) // _TOTAL_STEP
    return counts


def score_ngrams(texts: pl.Series, folds: Folds, order: int, counts: Counts) -> NDArray[np.float64]:
    """For each text, the nats that its characters cost in all."""
    points, offsets = code_points(texts)
    return _walk(fold_points(points), offsets, folds, order, counts, False)


@compiled
def _walk(
    points: CodePoints, offsets: Offsets, folds: Folds, order: int, counts: Counts, fitting: bool
) -> NDArray[np.float64]:
    nats = np.zeros(len(folds))
    mask = np.uint64(len(counts) - 1)
    grams = np.zeros(order + 1, dtype=np.uint64)  # The hashes of the last 0, 1, 2… characters,
    seen = np.zeros(order + 1)  # and how often the other folds have each.
    for text, fold in enumerate(folds):
        grams[:], seen[:] = 0, 0
        total = (float(counts[0].sum()) - counts[0, fold]) * _TOTAL_STEP
        for position in range(offsets[text], offsets[text + 1]):
            point = np.uint64(48 if 48 <= points[position] <= 57 else points[position])
            for width in range(order, 0, -1):
                grams[width] = mix(grams[width - 1], point)
            chance, context = 1e-4, total
            for width in range(1, order + 1):
                slot = max(grams[width] & mask, np.uint64(1))  # Slot 0 holds the totals.
                if fitting:
                    counts[slot, fold] += counts[slot, fold] < 0xFFFF
                    continue
                count = 0.0
                for other in range(FOLDS):
                    count += counts[slot, other]
                count = min(count - counts[slot, fold], context)  # Anything more is a collision in the table.
                chance = (count + _SMOOTHING * chance) / (context + _SMOOTHING)
                context, seen[width] = seen[width], count
            nats[text] -= np.log(chance)
    return nats
