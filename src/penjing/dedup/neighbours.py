"""Each vector's nearest neighbours.

Run as a script, this file searches with FAISS. That must be in a process without PyTorch: on macOS the two bring
OpenMP runtimes that crash each other.
"""

import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_EXACT_UP_TO = 50_000
_PRODUCTS_AT_ONCE = 1 << 24


def nearest(vectors: NDArray[np.float32], count: int) -> NDArray[np.int64]:
    """By inner product, the nearest first. A large search is approximate if FAISS is installed."""
    count = min(count, len(vectors))
    if len(vectors) > _EXACT_UP_TO and find_spec("faiss"):
        with tempfile.TemporaryDirectory() as scratch:
            np.save(path := Path(scratch, "vectors.npy"), vectors)
            subprocess.run([sys.executable, "-P", __file__, path, str(count)], check=True)
            return np.asarray(np.load(path))
    found, rows = [], max(1, _PRODUCTS_AT_ONCE // len(vectors))
    for start in range(0, len(vectors), rows):
        distances = -vectors[start : start + rows] @ vectors.T
        best = np.argpartition(distances, count - 1)[:, :count]
        found.append(np.take_along_axis(best, np.take_along_axis(distances, best, 1).argsort(kind="stable"), 1))
    return np.concatenate(found)


if __name__ == "__main__":
    import faiss

    given = np.load(sys.argv[1])
    index = faiss.IndexHNSWFlat(given.shape[1], 32, faiss.METRIC_INNER_PRODUCT)
    index.add(given)
    index.hnsw.efSearch = 64
    places = index.search(given, int(sys.argv[2]))[1]
    np.save(sys.argv[1], np.where(places < 0, np.arange(len(given))[:, None], places))
