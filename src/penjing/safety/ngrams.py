"""The hashed n-grams of each sentence, for the linear half of the reader."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from penjing.core.units import Hashes, Offsets, compiled, mix

BUCKETS = 1 << 17
_PER_UNIT = 7
Floats = NDArray[np.float32]


class Ngrams(NamedTuple):
    """A sparse matrix of sentences by buckets. Sentence `i` has `buckets[offsets[i]:offsets[i + 1]]`, each once."""

    buckets: NDArray[np.int32]
    offsets: Offsets

    @property
    def values(self) -> Floats:
        """What each of a sentence's n-grams counts for. In a long sentence that is a little less."""
        return np.asarray((np.diff(self.offsets) + 20.0) ** -0.25, dtype=np.float32)

    def times(self, weights: Floats) -> Floats:
        return np.asarray(_sums(self.buckets, self.offsets, weights) * self.values[:, None])


def ngrams(words: Hashes, stems: Hashes, offsets: Offsets) -> Ngrams:
    return Ngrams(*_ngrams(words, stems, offsets, np.empty(len(words) * _PER_UNIT, dtype=np.int32)))


@compiled
def _ngrams(
    words: Hashes, stems: Hashes, offsets: Offsets, found: NDArray[np.int32]
) -> tuple[NDArray[np.int32], Offsets]:
    ends, last_seen_in = np.zeros(len(offsets), dtype=np.int64), np.full(BUCKETS, -1, dtype=np.int32)
    hashes, count = np.zeros(_PER_UNIT, dtype=np.uint64), 0
    for text in range(len(offsets) - 1):
        for unit in range(offsets[text], offsets[text + 1]):
            before, stem = unit - offsets[text], stems[unit]
            hashes[:] = mix(np.uint64(1), words[unit])
            hashes[1] = mix(np.uint64(2), stem)
            if before >= 1:
                hashes[2] = mix(stems[unit - 1], stem)
            if before >= 2:
                hashes[3] = mix(mix(stems[unit - 2], stems[unit - 1]), stem)
            for gap in range(1, min(before, 3) + 1):  # Neighbours in either order: 胸口疼, 疼在胸口.
                hashes[3 + gap] = mix(np.uint64(3), stems[unit - gap] + stem)
            for value in hashes:
                bucket = np.int32(value & np.uint64(BUCKETS - 1))
                if last_seen_in[bucket] != text:
                    last_seen_in[bucket], found[count] = text, bucket
                    count += 1
        ends[text + 1] = count
    return found[:count], ends


@compiled
def _sums(buckets: NDArray[np.int32], offsets: Offsets, weights: Floats) -> Floats:
    sums = np.zeros((len(offsets) - 1, weights.shape[1]), dtype=np.float32)
    for text in range(len(sums)):
        for bucket in buckets[offsets[text] : offsets[text + 1]]:
            for column in range(weights.shape[1]):
                sums[text, column] += weights[bucket, column]
    return sums
