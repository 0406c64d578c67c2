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
    """Keep the clusters whose centre lies within these multiples of the reference loss."""
    nats: bool = False
    """Read `band` as nats above the reference loss, and not as multiples of it."""
    reference: float | None = Field(None, gt=0)
    """The reference loss. By default it is read from the model's training summary, or else measured."""
    reference_text: str | None = None
    """A file to measure the reference loss on, in place of the packaged sample."""
    cluster: int | None = Field(None, ge=0)
    """Keep this cluster, counted from 0 by rising entropy, in place of the band."""
    budget: int | None = Field(None, ge=1)
    """Keep at most this many records, from the clusters nearest the middle of the band first."""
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


def token_counts(texts: Sequence[str], model: str) -> pl.DataFrame:
    """As `entropies`, without running the model."""
    from penjing.models.examples import encode_documents
    from penjing.models.load import load_tokenizer

    tokens = [len(ids) - 1 for ids in encode_documents(load_tokenizer(model), texts)]
    return pl.DataFrame({"tokens": tokens, "language": languages_of(texts)}).select(
        pl.lit(None, pl.Float64).alias("entropy"), pl.all()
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
    distances = np.zeros(scores.height)
    for language in () if settings.length else sorted(scores["language"].unique()):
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
        distances[members] = np.abs(centres - (low + high) / 2)[clusters[members]]
        sizes = np.bincount(clusters[members], minlength=len(centres))
        figures[language] = {
            "reference": references[language],
            "band": [round(low, 4), round(high, 4)],
            "in_band": bool(outside.min() == 0),
            "clusters": [
                {"entropy": round(float(centre), 4), "records": int(size), "chosen": bool(keep)}
                for centre, size, keep in zip(centres, sizes, kept, strict=True)
            ],
        }
    tercile = (pl.col("tokens").rank("ordinal") - 1) * 3 // pl.len()
    scores = scores.with_columns(
        cluster=clusters, bucket=tercile.replace_strict(dict(enumerate(TERCILES))), selected=chosen
    )
    if settings.length:
        scores = scores.with_columns(cluster=pl.lit(None, pl.Int64), selected=in_bucket(settings.length))
    if settings.budget:  # Each language keeps its share. Ids are hashes, so within a cluster the choice is random.
        ranked = scores.with_row_index().with_columns(distance=distances).filter("selected").sort("distance", "id")
        share = ((pl.int_range(pl.len()) + 0.5) / pl.len()).over("language")
        rows = ranked.sort(share, maintain_order=True).head(settings.budget)["index"]
        scores = scores.with_columns(selected=np.isin(np.arange(scores.height), rows.to_numpy()))
    return scores, figures


def in_bucket(name: str) -> pl.Expr:
    if name in TERCILES:
        return pl.col("bucket") == name
    low, high = map(int, re.findall("[0-9]+", PAPER_BUCKETS.get(name, name)))
    return pl.col("tokens").is_between(low, high, closed="left")
