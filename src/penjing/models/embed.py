"""Embed text with a sentence encoder."""

from collections.abc import Sequence
from functools import lru_cache
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from penjing.core.errors import InputError
from penjing.models.names import loading

_PIECE_BYTES = 480
"""About what the default encoder's 128 tokens hold, in either language."""
_MOST_PIECES = 8
_ONE_AT_A_TIME = Lock()


def embed(texts: Sequence[str], encoder: str) -> NDArray[np.float32]:
    """One vector of unit length for each text; a long text's is the mean of its pieces'.

    Always in fp32, so that a vector hardly depends on its batch.
    """
    pieces = [_pieces(text) for text in texts]
    with _ONE_AT_A_TIME:
        vectors = _load(encoder).encode([piece for each in pieces for piece in each], show_progress_bar=False)
    sums = np.add.reduceat(vectors, np.cumsum([0, *map(len, pieces[:-1])]))
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), dtype=np.float32)


@lru_cache(maxsize=1)
def _load(name: str) -> Any:
    from sentence_transformers import SentenceTransformer

    try:
        with loading(name):
            return SentenceTransformer(name).float()
    except InputError as error:
        raise InputError(f"{error} To curate without the encoder, add --set dedup.semantic=false.") from None


def _pieces(text: str) -> list[str]:
    size = _PIECE_BYTES * max(len(text), 1) // max(len(text.encode()), 1)
    return [text[start : start + size] for start in range(0, max(len(text), 1), size)][:_MOST_PIECES]
