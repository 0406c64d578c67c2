"""The perplexity filter: noise is far less predictable than the corpus, and reads no better forwards than backwards.

The second test spares real text on a rare subject, which a cut on perplexity alone would take for noise. The two
sides of a dialogue are scored apart, so that a good question cannot hide a garbled answer.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from pydantic import Field

from penjing.core.engine import Engine, Table, is_whole, work_file
from penjing.core.packs import Packs
from penjing.core.records import Reason
from penjing.core.settings import Settings
from penjing.core.split import answered, per_record, sides
from penjing.core.stage import Rule, Stage
from penjing.core.units import sequence_hash, units
from penjing.models.names import local_name, model_fingerprint
from penjing.quality.ngram import FOLDS, MOST_CHARACTERS, fit_ngrams, score_ngrams

_ORDERS = {"zh": 3, "en": 5}
_LEAST_TEXTS, _LEAST_CHARACTERS = 100, 20_000
_FIT_CHARACTERS_PER_TEXT = 2000
_NORM_RECORDS = 200_000
_SHORT = 20
"""At this many characters, a text's perplexity is allowed twice the variance of a long one's. A shorter text's order
says too little to judge it by."""


class PerplexitySettings(Settings):
    enabled: bool = True
    """Reject noise by its perplexity."""
    max_z: float = Field(2.5, gt=0)
    """How many robust standard deviations above the corpus's median a text must lie to count as noise."""
    model: str | None = None
    """Score with this causal language model, and not with character n-grams fitted on the corpus."""


class Norm(NamedTuple):
    """What is usual for one language in this corpus, in nats a character."""

    median: float
    spread: float
    order_gain: float


def _run(engine: Engine, records: Table, settings: PerplexitySettings, _: Packs) -> Table:
    model = local_name(settings.model) if settings.enabled and settings.model else None
    tables = _fit(engine, records) if settings.enabled and not model else {}
    score = partial(_score, tables=tables, model=model)
    scores = engine.map("perplexity", score, records, depends_on=model and model_fingerprint(model))
    norms = _norms(scores.scan())
    usual = {language: norm._asdict() for language, norm in norms.items()}
    engine.figures["perplexity_norms"] = usual if settings.enabled else None
    return scores + engine.map("noise", partial(_deviations, norms=norms), scores.select("language", "sides"))


def _norms(scores: pl.LazyFrame) -> dict[str, Norm]:
    """Of each language that has enough text to judge by."""
    scored = scores.select("language", "sides").explode("sides").unnest("sides").drop_nulls()
    one_in = scores.select(pl.len()).collect().item() // _NORM_RECORDS + 1
    sample = scored.filter(pl.col("hash") % one_in == 0).collect().unique("hash")
    norms = {}
    for (language,), part in sorted(sample.group_by("language"), key=lambda group: group[0]):
        if part.height >= _LEAST_TEXTS // 2:
            nats, gain = part.select(pl.col("nats", "order_gain").median()).row(0)
            spread = part.select(_deviation(pl.col, nats).abs().median()).item() * 1.4826
            norms[language] = Norm(nats, max(spread, 0.05), gain)
    return norms


def _deviations(scores: pl.DataFrame, norms: dict[str, Norm]) -> pl.DataFrame:
    """`perplexity_z` of the worse side, and `noise_z`: the same among the sides whose order means nothing."""
    side = pl.element().struct.field
    z = noise = pl.lit(None, pl.Float64)
    for language, norm in norms.items():
        scaled = _deviation(side, norm.median) / norm.spread
        orderless = (side("order_gain") < min(0.9, norm.order_gain / 3)) & (side("characters") >= _SHORT)
        here = pl.when(pl.col("language") == language)
        z = here.then(pl.col("sides").list.eval(scaled).list.max()).otherwise(z)
        noise = here.then(pl.col("sides").list.eval(scaled.filter(orderless)).list.max()).otherwise(noise)
    return scores.with_columns(perplexity_z=z.round(2), noise_z=noise).select("perplexity_z", "noise_z")


def _rules(settings: PerplexitySettings) -> list[Rule]:
    evidence = pl.format(
        "{} deviations above usual, and no likelier forwards than backwards", pl.col("noise_z").round(1)
    )
    return [Rule(Reason.NOISY, pl.col("noise_z") > settings.max_z, evidence)]


def _deviation(column: Callable[[str], pl.Expr], median: float) -> pl.Expr:
    return (column("nats") - median) / (1 + _SHORT / column("characters")).sqrt()


def _sides(records: pl.DataFrame) -> pl.DataFrame:
    both = sides(records.select(answered("turns", "roles"))).with_columns(records["language"]).with_row_index("record")
    rows = both.select("record", "language", text=pl.concat_list("question", "answer")).explode("text")
    rows = rows.filter(pl.col("text") != "")
    rows = rows.with_columns(hash=sequence_hash(units(rows["text"])), characters=pl.col("text").str.len_chars())
    return rows.with_columns(fold=(pl.col("hash") // (1 << 40) % FOLDS).cast(pl.Int64))


def _fit(engine: Engine, records: Table) -> dict[str, Path]:
    """Fit on a bounded sample: the distinct texts with the lowest hashes, whichever shards they are in."""
    share = partial(_sample, budget=min(MOST_CHARACTERS, 8 * MOST_CHARACTERS // records.shards))
    samples = engine.map("perplexity sample", share, records)
    folder = engine.folder("n-grams", samples.identity)
    sample = _lowest(pl.concat(samples.frames()), MOST_CHARACTERS)
    tables = {}
    for language, order in _ORDERS.items():
        part = sample.filter(language=language)
        if part.height >= _LEAST_TEXTS and part["text"].str.len_chars().sum() >= _LEAST_CHARACTERS:
            tables[language] = folder / f"{language}.npy"
            if not is_whole(tables[language]):
                with work_file(tables[language]) as scratch, scratch.open("wb") as file:
                    np.save(file, fit_ngrams(part["text"], part["fold"].to_numpy(), order))
    return tables


def _sample(records: pl.DataFrame, budget: int) -> pl.DataFrame:
    return _lowest(_sides(records).with_columns(pl.col("text").str.head(_FIT_CHARACTERS_PER_TEXT)), budget)


def _lowest(texts: pl.DataFrame, budget: int) -> pl.DataFrame:
    size = pl.col("text").str.len_chars()
    distinct = texts.sort("hash", maintain_order=True).unique("hash", keep="first", maintain_order=True)
    return distinct.filter((size.cum_sum() - size).over("language") < budget)


def _score(records: pl.DataFrame, tables: dict[str, Path], model: str | None) -> pl.DataFrame:
    texts = _sides(records).with_columns(nats=pl.lit(None, pl.Float64), backwards=pl.lit(None, pl.Float64))
    scored = [texts.clear()]
    for (language,), part in texts.group_by("language"):
        if model:
            from penjing.models.score import local_scorer

            losses = local_scorer(model).token_losses([*part["text"], *part["text"].str.reverse()])
            nats = np.array([each.sum() for each in losses], dtype=float).reshape(2, -1)
        elif language in tables:
            counts = np.asarray(np.load(tables[language], mmap_mode="r"))
            nats = score_ngrams(part["text"], part["fold"].to_numpy(), _ORDERS[language], counts)
        else:
            continue
        scored.append(part.with_columns(nats=nats[0], backwards=nats[1]))
    cost, size = pl.col("nats"), pl.col("characters")
    scores = (
        pl.concat(scored)
        .group_by("record")
        .agg(
            perplexity=(cost.sum() / size.sum()).exp().round(2),
            sides=pl.struct("hash", size, nats=cost / size, order_gain=(pl.col("backwards") - cost) / size),
        )
    )
    return per_record(scores, records.height).with_columns(records["language"])


PERPLEXITY = Stage(
    "perplexity",
    _run,
    needs=("turns", "roles", "language"),
    gives=dict.fromkeys(("perplexity", "perplexity_z", "noise_z"), pl.Float64),
    settings="perplexity",
    rules=_rules,
)
