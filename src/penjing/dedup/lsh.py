"""MinHash LSH: find, over the whole corpus, the records that may have a near duplicate."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from penjing.core.engine import Engine, Table
from penjing.core.split import answered
from penjing.core.units import Hashes, Offsets, Units, compiled, mix, shingles, units

_SHINGLE_UNITS = 5
_PERMUTATIONS, _BANDS = 128, 16
"""Two records with Jaccard similarity 0.8 share a band 95 times in 100, and at 0.9 all but always."""

_MULTIPLIERS = np.array(
    [(0x9E3779B1 * (n + 1) ** 3 + 0x7F4A7C15 * n) % 2**32 | 1 for n in range(_PERMUTATIONS)], np.uint32
)


def record_shingles(turns: pl.Series) -> Units:
    return shingles(units(turns.list.join("\n")), _SHINGLE_UNITS)


def find_blocks(engine: Engine, records: Table) -> Table:
    """`block` is the first row that a record shares a band with, itself included; null if it shares none."""
    return engine.group("near candidates", _bands, _collisions, records)


def _bands(records: pl.DataFrame) -> pl.DataFrame:
    readable = records.filter(pl.col("turns").list.len() > 0).with_columns(answered("turns"))
    keys = _band_keys(*record_shingles(readable["turns"]), _MULTIPLIERS)
    return pl.DataFrame({"key": keys.ravel(), "row": np.repeat(readable["row"].to_numpy(), _BANDS)})


def _collisions(bands: pl.DataFrame) -> pl.DataFrame:
    ordered = np.sort(bands["key"].to_numpy())  # Sorting bare keys is several times faster than grouping them.
    shared = pl.Series(np.unique(ordered[1:][ordered[1:] == ordered[:-1]]))
    colliding = bands.filter(pl.col("key").is_in(shared.implode())).with_columns(block=pl.col("row").min().over("key"))
    return colliding.group_by("row").agg(pl.col("block").min())


@compiled
def _band_keys(hashes: Hashes, offsets: Offsets, multipliers: NDArray[np.uint32]) -> Hashes:
    keys = np.empty((len(offsets) - 1, _BANDS), dtype=np.uint64)
    least = np.empty(_PERMUTATIONS, dtype=np.uint32)
    rows = _PERMUTATIONS // _BANDS
    for text in range(len(keys)):
        least[:] = 0xFFFFFFFF
        for position in range(offsets[text], offsets[text + 1]):
            shingle = np.uint32(hashes[position] >> np.uint64(32))
            for permutation in range(_PERMUTATIONS):
                least[permutation] = min(least[permutation], np.uint32(shingle * multipliers[permutation]))
        for band in range(_BANDS):
            key = np.uint64(band)
            for value in least[band * rows : (band + 1) * rows]:
                key = mix(key, np.uint64(value))
            keys[text, band] = key
    return keys
