"""A character n-gram language model in one hashed table, scored out of fold.

Counts are kept by fold, and a text is scored without its own fold's, so it never vouches for itself or its copies.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from penjing.core.fold import CodePoints
from penjing.core.units import Offsets, code_points, compiled, mix

FOLDS = 4
MOST_CHARACTERS = 1_200_000
"""What one table holds before collisions blur it."""

Counts = NDArray[np.uint16]
Folds = NDArray[np.int64]
_SMOOTHING = np.float32(6)
"""How many sightings of a context it takes before it is trusted as much as the shorter one."""
_COUNT_STEP = 64


def fit_ngrams(texts: pl.Series, folds: Folds, order: int) -> Counts:
    """For each slot and fold, how often the *other* folds have that n-gram. Slot 0 holds their sizes."""
    points, offsets = code_points(texts)
    counts = np.zeros((1 << min(max(len(points).bit_length() + 2, 16), 22), FOLDS), dtype=np.uint16)
    _count(points, offsets, folds, order, counts)
    sizes = np.bincount(folds, weights=np.diff(offsets), minlength=FOLDS)
    counts[0] = (sizes.sum() - sizes) // _COUNT_STEP
    return counts


def score_ngrams(texts: pl.Series, folds: Folds, order: int, counts: Counts) -> NDArray[np.float64]:
    """Two rows: the nats that each text's characters cost in all, and the same when it is read backwards."""
    points, offsets = code_points(texts)
    backwards = _score(points[::-1].copy(), offsets[-1] - offsets[::-1], folds[::-1].copy(), order, counts)
    return np.stack([_score(points, offsets, folds.copy(), order, counts), backwards[::-1]])


@compiled
def _slots(points: CodePoints, order: int, size: int) -> NDArray[np.uint32]:
    """Where the n-grams of each width that end at each character are counted. All digits are alike."""
    slots = np.empty((order, len(points)), dtype=np.uint32)
    grams = np.zeros(len(points) + 1, dtype=np.uint64)
    for width in range(order):
        for position in range(len(points) - 1, -1, -1):
            point = points[position]
            grams[position + 1] = mix(grams[position], np.uint64(48 if 48 <= point <= 57 else point))
            slots[width, position] = max(grams[position + 1] & np.uint64(size - 1), np.uint64(1))
    return slots


@compiled
def _count(points: CodePoints, offsets: Offsets, folds: Folds, order: int, counts: Counts) -> None:
    for text, own in enumerate(folds):
        for slot in _slots(points[offsets[text] : offsets[text + 1]], order, len(counts)).ravel():
            for fold in range(FOLDS):
                counts[slot, fold] += (fold != own) & (counts[slot, fold] < 0xFFFF)


@compiled
def _score(points: CodePoints, offsets: Offsets, folds: Folds, order: int, counts: Counts) -> NDArray[np.float64]:
    nats = np.zeros(len(folds))
    for text, fold in enumerate(folds):
        slots = _slots(points[offsets[text] : offsets[text + 1]], order, len(counts))
        length = slots.shape[1]
        probabilities = np.full(length, 1e-4, dtype=np.float32)
        contexts = np.full(length + 1, counts[0, fold] * float(_COUNT_STEP), dtype=np.float32)
        seen = np.zeros(length + 1, dtype=np.float32)
        for width in range(order):
            for position in range(length):  # Alone in its loop, the processor fetches many of these at once.
                seen[position + 1] = counts[slots[width, position], fold]
            for position in range(length):
                # An n-gram seen more often than its context has collided with another in the table.
                seen[position + 1] = count = min(seen[position + 1], contexts[position])
                probabilities[position] = (count + _SMOOTHING * probabilities[position]) / (
                    contexts[position] + _SMOOTHING
                )
            contexts, seen = seen, contexts
            contexts[0] = 0
        product = 1.0
        for (
            probability
        ) in probabilities:  # A logarithm is slow, so it is taken only before the product could underflow.
            if product < 1e-200:
                nats[text], product = nats[text] - np.log(product), 1.0
            product *= float(probability)
        nats[text] -= np.log(product)
    return nats
