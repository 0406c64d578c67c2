"""A taught reader: a linear correction to the shipped reader's logits, from a judge's and reviewers' verdicts.

It is pulled towards no correction, so few verdicts change little. Where a recipe ships no reader, it stands alone.
"""

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from penjing.core.packs import Packs
from penjing.core.records import LANGUAGES, Language
from penjing.safety.network import (
    MARKS,
    URGENCIES,
    Input,
    Logits,
    pack_network,
    pooling_shares,
    sigmoid,
    softplus,
)
from penjing.safety.ngrams import BUCKETS, Floats

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_PULL = {"marks": 1.5, "urgencies": 6.0, "worths": 6.0}
"""How hard each group's n-gram weights are pulled towards zero."""
_RARE = -6
"""The logit of a mark or an urgency before any teaching, where a recipe ships no reader."""


def file_name(language: Language) -> str:
    return f"taught-{language}.npz"


def is_taught(packs: Packs) -> bool:
    return any(file_name(language) in packs.files for language in LANGUAGES)


def can_read(packs: Packs, language: Language) -> bool:
    return file_name(language) in packs.files or pack_network(packs, language) is not None


def logits(given: Input, language: Language, packs: Packs) -> Logits:
    found = shipped_logits(given, language, packs)
    if not (path := packs.files.get(file_name(language))):
        return found
    weights = _load(path, packs.fingerprint)
    return found._replace(
        **{group: getattr(found, group) + rows @ weights[group] for group, rows in _features(given).items()}
    )


def shipped_logits(given: Input, language: Language, packs: Packs) -> Logits:
    if network := pack_network(packs, language):
        return network.logits(given)
    sentences, records = len(given.record), len(given.starts)
    return Logits(
        np.full((sentences, len(MARKS)), _RARE, np.float32),
        np.zeros(sentences, np.float32),
        np.full((records, len(URGENCIES)), _RARE, np.float32),
        np.tile(np.array([1, -2], np.float32), (records, 1)),
    )


def fit(given: Input, shipped: Logits, targets: dict[str, Floats]) -> dict[str, Floats]:
    """`targets` has the shapes of the logits, with NaN for what is unknown."""
    weights = {}
    for group, rows in _features(given).items():
        columns = zip(getattr(shipped, group).T, targets[group].T, strict=True)
        weights[group] = np.column_stack([_fit_one(rows, offset, wanted, _PULL[group]) for offset, wanted in columns])
    return weights


def _features(given: Input) -> dict[str, "csr_array"]:
    """A sentence's n-grams; those of a record's questions; and those of its answers. The last column is the bias."""
    from scipy import sparse

    grams = given.ngrams
    values = np.repeat(grams.values, np.diff(grams.offsets))
    sentences = sparse.csr_array((values, *grams), (len(given.record), BUCKETS))

    def pooled(side: NDArray[np.bool_]) -> sparse.csr_array:
        return sparse.csr_array((pooling_shares(given) * side, (given.record, np.arange(len(side))))) @ sentences

    groups = {"marks": sentences, "urgencies": pooled(given.asked), "worths": pooled(~given.asked)}
    return {
        group: sparse.hstack([rows, np.full((rows.shape[0], 1), 3, np.float32)], format="csr")
        for group, rows in groups.items()
    }


def _fit_one(rows: "csr_array", offset: Floats, wanted: Floats, pull: float) -> Floats:
    """Logistic regression with an offset, which scikit-learn lacks."""
    from scipy.optimize import minimize

    known, weights = ~np.isnan(wanted), np.zeros(rows.shape[1], np.float32)
    used = np.unique(rows[known].indices)
    rows, offset, wanted = rows[known][:, used], offset[known], wanted[known]

    def loss_and_gradient(own: Floats) -> tuple[float, Floats]:
        found = offset + rows @ own
        loss = (softplus(found) - wanted * found).sum() + pull / 2 * own @ own
        return loss, rows.T @ (sigmoid(found) - wanted) + pull * own

    if known.any():
        weights[used] = minimize(loss_and_gradient, np.zeros(len(used)), jac=True, method="L-BFGS-B").x
    return weights


@lru_cache(maxsize=4)
def _load(path: Path, version: str) -> dict[str, Floats]:
    with np.load(path) as file:
        return dict(file)
