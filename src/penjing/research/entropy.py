"""Choose records by their entropy: their mean cross-entropy under a model."""

import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from pydantic import Field

from penjing.core.cache import cached
from penjing.core.errors import InputError
from penjing.core.settings import Settings
from penjing.core.split import languages_of
from penjing.models.names import model_fingerprint

TERCILES = ("short", "medium", "long")
PAPER_BUCKETS = {"paper-all": "0-450", "paper-short": "200-300", "paper-long": "300-450"}
_SCORED_AT_ONCE = 1024
_SCORE = struct.Struct("<dq")
"""A text's entropy and its number of tokens, as the cache holds them."""


class SelectSettings(Settings):
    clusters: int = Field(8, ge=1)
    """How many clusters k-means makes in each language."""
    band: tuple[float, float] = (1, 1.5)
    """Keep the clusters whose centre lies within these multiples of the reference loss,"""
    nats: bool = False
    """or, with this, within so many nats above it."""
    reference: float | None = Field(None, gt=0)
    """The reference loss. By default it is read from the model's training summary, or else measured."""
    reference_text: str | None = None
    """A file to measure the reference loss on, in place of the packaged sample."""
    cluster: int | None = Field(None, ge=0)
    """Keep this cluster, counted from 0 by rising entropy, in place of the band."""
    budget: int | None = Field(None, ge=1)
    """Keep at most this many records: a random sample of those chosen."""
    length: str | None = Field(None, pattern=r"^(short|medium|long|paper-(all|short|long)|[0-9]+-[0-9]+)$")
    """Choose by tokens, and not by entropy: a tercile (short, medium, long), a range such as 100-300, or one of
    paper-all (under 450), paper-short (200-300) and paper-long (300-450)."""


def entropies(texts: Sequence[str], model: str, cache: Path) -> pl.DataFrame:
    """Each text's `entropy`, `tokens` and `language`. Scores are kept in `cache` by text."""

    def compute(missing: list[int]) -> Iterator[dict[int, bytes]]:
        from penjing.models.score import local_scorer

        missing = sorted(missing, key=lambda position: len(texts[position].encode()))
        for start in range(0, len(missing), _SCORED_AT_ONCE):
            part = missing[start : start + _SCORED_AT_ONCE]
            losses = local_scorer(model).token_losses([texts[position] for position in part])
            yield {position: _SCORE.pack(each.mean(), len(each)) for position, each in zip(part, losses, strict=True)}

    scores = [_SCORE.unpack(score or b"") for score in cached(cache, model_fingerprint(model), texts, compute, "score")]
    return pl.DataFrame(scores, ["entropy", "tokens"], orient="row").with_columns(
        language=pl.Series(languages_of(texts))
    )


def mean_losses(scores: pl.DataFrame) -> dict[str, float]:
    loss = (pl.col("entropy") * pl.col("tokens")).sum() / pl.col("tokens").sum()
    return dict(scores.group_by("language").agg(loss.round(4)).sort("language").rows())


def choose(
    scores: pl.DataFrame, references: Mapping[str, float], settings: SelectSettings
) -> tuple[pl.DataFrame, dict[str, Any]]:
    """Add `cluster`, `bucket` and `selected` to the scores, and describe each language's clusters."""
    from sklearn.cluster import KMeans

    if settings.band[0] > settings.band[1] or (settings.cluster or 0) >= settings.clusters:
        raise InputError("Settings: `band` goes from low to high, and `cluster` counts from 0 to below `clusters`.")
    clusters, chosen, figures = np.zeros(scores.height, np.int64), np.zeros(scores.height, bool), {}
    for language in sorted(scores["language"].unique()):
        members = (scores["language"] == language).to_numpy()
        values = scores["entropy"].to_numpy()[members]
        fitted = KMeans(min(settings.clusters, len(np.unique(values))), n_init=4, random_state=0).fit(values[:, None])
        centres = np.sort(fitted.cluster_centers_[:, 0])
        clusters[members] = np.abs(values[:, None] - centres).argmin(1)
        low, high = (
            references[language] + edge if settings.nats else references[language] * edge for edge in settings.band
        )
        outside = np.maximum(np.maximum(low - centres, centres - high), 0)
        kept = outside == outside.min() if settings.cluster is None else np.arange(len(centres)) == settings.cluster
        chosen[members] = kept[clusters[members]]
        sizes = np.bincount(clusters[members], minlength=len(centres))
        figures[language] = {
            "reference": references[language],
            "band": [round(low, 4), round(high, 4)],
            "in_band": bool(outside.min() == 0),
            "clusters": [
                {"entropy": round(float(centre), 4), "records": int(size), "chosen": bool(keep) and not settings.length}
                for centre, size, keep in zip(centres, sizes, kept, strict=True)
            ],
        }
    tercile = (pl.col("tokens").rank("ordinal") - 1) * 3 // pl.len()
    scores = scores.with_columns(
        cluster=clusters, bucket=tercile.replace_strict(dict(enumerate(TERCILES))), selected=chosen
    )
    selected = in_bucket(settings.length) if settings.length else pl.col("selected")
    if settings.budget:  # Ids are hashes, so the lowest are a random sample.
        selected &= pl.col("id").rank("ordinal").over(selected) <= settings.budget
    return scores.with_columns(selected=selected), figures


def in_bucket(name: str) -> pl.Expr:
    if name in TERCILES:
        return pl.col("bucket") == name
    low, high = map(int, re.findall("[0-9]+", PAPER_BUCKETS.get(name, name)))
    return pl.col("tokens").is_between(low, high, closed="left")
