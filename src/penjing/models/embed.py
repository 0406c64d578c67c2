"""Embed text with a sentence encoder."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from penjing.core.cache import cached
from penjing.core.errors import InputError
from penjing.core.hub import fetched, import_bitsandbytes_offline
from penjing.models.names import loading, model_fingerprint

_PIECE_BYTES = 480
"""About what the default encoder's 128 tokens hold, in either language."""
_MOST_PIECES = 8
_STORED_AT_ONCE = 4096
_ONE_AT_A_TIME = Lock()


def cached_vectors(texts: Sequence[str], encoder: str, cache: Path) -> NDArray[np.float32]:
    """Vectors are kept by text, so they outlive any change of settings or input."""

    def compute(missing: list[int]) -> Iterator[dict[int, bytes]]:
        for start in range(0, len(missing), _STORED_AT_ONCE):
            part = missing[start : start + _STORED_AT_ONCE]
            yield dict(zip(part, map(bytes, embed([texts[position] for position in part], encoder)), strict=True))

    vectors = cached(cache, model_fingerprint(encoder), texts, compute, "embed")
    return np.stack([np.frombuffer(vector or b"", np.float32) for vector in vectors])


def embed(texts: Sequence[str], encoder: str) -> NDArray[np.float32]:
    """One vector of unit length for each text; a long text's is the mean of its pieces'.

    Always in fp32, so that a vector hardly depends on its batch.
    """
    pieces = [_pieces(text) for text in texts]
    with _ONE_AT_A_TIME:
        vectors = _load(encoder, model_fingerprint(encoder)).encode(
            [piece for each in pieces for piece in each], show_progress_bar=False
        )
    sums = np.add.reduceat(vectors, np.cumsum([0, *map(len, pieces[:-1])]))
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), dtype=np.float32)


@lru_cache(maxsize=1)
def _load(name: str, version: str) -> Any:
    import_bitsandbytes_offline()
    from sentence_transformers import SentenceTransformer

    try:
        with loading(name):
            return SentenceTransformer(fetched(name), local_files_only=True).float()
    except InputError as error:
        raise InputError(f"{error} To curate without the encoder, add --set dedup.semantic=false.") from None


def _pieces(text: str) -> list[str]:
    size = _PIECE_BYTES * max(len(text), 1) // max(len(text.encode()), 1)
    return [text[start : start + size] for start in range(0, max(len(text), 1), size)][:_MOST_PIECES]
