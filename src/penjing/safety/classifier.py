"""A linear classifier over hashed n-grams, for risk that no rule spells out.

A text is scored in overlapping windows and takes its highest score, so one clause counts the same in a long message
as in a short one.
"""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from penjing.core.units import Hashes, Offsets, compiled, mix, units

BUCKETS = 1 << 17
FEATURES_PER_UNIT = 7
Features = NDArray[np.int32]
Floats = NDArray[np.float32]


def features(texts: pl.Series) -> tuple[Features, Offsets]:
    """The buckets of the n-grams that end at each unit, and each text's offsets. Bucket 0 stands for none."""
    texts = (
        texts.str.replace_all(r"\[[a-z_]+\]", "")
        .str.replace_all(r"[0-9]+(?:\.[0-9]+)?", "0")
        .str.strip_chars_end(".。! ")
    )
    words, stems = units(texts, marks=True), units(texts, marks=True, stem=4)
    return _features(words.hashes, stems.hashes, words.offsets), words.offsets


@dataclass(frozen=True)
class Classifier:
    labels: tuple[str, ...]
    weights: Floats
    """Buckets by labels."""
    bias: Floats
    window: int

    def probabilities(self, texts: pl.Series) -> Floats:
        """Texts by labels, from the window that looks least like the label "none"."""
        return _score(*features(texts), self.weights, self.bias, self.window, self.labels.index("none"))

    def save(self, path: Path) -> None:
        scale = np.abs(self.weights).max() / 127
        steps = np.round(self.weights / scale).astype(np.int8)
        np.savez_compressed(path, labels=self.labels, steps=steps, scale=scale, bias=self.bias, window=self.window)


@lru_cache(maxsize=16)
def load_classifier(path: Path, packs_fingerprint: str) -> Classifier:
    with np.load(path) as file:
        weights = file["steps"].astype(np.float32) * np.float32(file["scale"])
        return Classifier(tuple(map(str, file["labels"])), weights, file["bias"], int(file["window"]))


@compiled
def length_scale(count: int) -> float:
    return float(1 / np.sqrt(count + 4))


@compiled
def _features(words: Hashes, stems: Hashes, offsets: Offsets) -> Features:
    buckets = np.zeros((len(words), FEATURES_PER_UNIT), dtype=np.int32)
    size = np.uint64(BUCKETS - 1)
    for text in range(len(offsets) - 1):
        for unit in range(offsets[text], offsets[text + 1]):
            before, stem = unit - offsets[text], stems[unit]
            buckets[unit, 0] = 1 + mix(np.uint64(1), words[unit]) % size
            buckets[unit, 1] = 1 + mix(np.uint64(2), stem) % size
            if before >= 1:
                buckets[unit, 2] = 1 + mix(stems[unit - 1], stem) % size
            if before >= 2:
                buckets[unit, 3] = 1 + mix(mix(stems[unit - 2], stems[unit - 1]), stem) % size
            for gap in range(1, min(before, 3) + 1):  # Neighbours in either order: 胸口疼, 疼在胸口.
                buckets[unit, 3 + gap] = 1 + mix(np.uint64(3), stems[unit - gap] + stem) % size
    return buckets


@compiled
def _score(buckets: Features, offsets: Offsets, weights: Floats, bias: Floats, window: int, none: int) -> Floats:
    labels = len(bias)
    best = np.zeros((len(offsets) - 1, labels), dtype=np.float32)
    totals = np.zeros((window + 1, labels))  # Running sums over the last `window` units, as a ring.
    odds = np.zeros(labels)
    for text in range(len(offsets) - 1):
        best[text, none] = 1
        totals[0] = 0
        count = offsets[text + 1] - offsets[text]
        for seen in range(1, count + 1):
            here, last = seen % (window + 1), (seen - 1) % (window + 1)
            for label in range(labels):
                total = totals[last, label]
                for feature in range(FEATURES_PER_UNIT):
                    total += weights[buckets[offsets[text] + seen - 1, feature], label]
                totals[here, label] = total
            if seen == count or (seen >= window and (seen - window) % (window // 4) == 0):
                span = min(seen, window)
                first, scale = (seen - span) % (window + 1), length_scale(span)
                for label in range(labels):
                    odds[label] = np.exp((totals[here, label] - totals[first, label]) * scale + bias[label])
                odds /= odds.sum()
                if odds[none] < best[text, none]:
                    best[text] = odds
    return best
