"""Exact, near and semantic dedup over the whole corpus, each behind the fact check.

Duplicates state the same facts, so they share a fact key, and comparing is a group-by on that key. Only the records
that share it with another have their text moved and compared.
"""

from functools import partial
from pathlib import Path

import polars as pl
from pydantic import Field

from penjing.core.settings import Settings
from penjing.curation.engine import Engine, Table
from penjing.curation.keepers import choose_keepers
from penjing.curation.lsh import find_blocks
from penjing.text.facts import facts_of
from penjing.text.packs import Packs
from penjing.text.split import answered


class DedupSettings(Settings):
    near: bool = True
    """Remove records with nearly the same words as another."""
    similarity: float = Field(0.8, ge=0.5, le=1)
    """The least Jaccard similarity of near duplicates, over runs of five characters or words."""
    semantic: bool = True
    """Also remove paraphrases, using the sentence encoder."""
    cosine: float = Field(0.75, ge=0, le=1)
    """The least cosine similarity of paraphrases. The fact check does most of the work, so this is lenient."""
    encoder: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    """The sentence encoder: a hub name or a folder."""
    reposts: bool = False
    """Let near duplicates differ by whole added phrases, such as a byline. An edited fact still keeps them apart."""


def find_candidates(engine: Engine, records: Table, packs: Packs, settings: DedupSettings) -> Table:
    """Records that may be duplicates share a `block`."""
    blocks = find_blocks(engine, records)
    if settings.reposts:
        return blocks
    keyed = partial(_fact_keys, packs=packs, everyone=settings.semantic)
    return engine.group("fact groups", keyed, _shared, records.select("turns"), blocks)


def find_duplicates(
    engine: Engine, records: Table, candidates: Table, ids: Table, ranks: Table, packs: Packs, settings: DedupSettings
) -> Table:
    """For each duplicate: `duplicate_of`, its `duplicate_reason` and the `similarity`. The lowest `rank` is kept."""
    choose = partial(_choose, packs=packs, settings=settings, cache=engine.work / "embeddings")
    return engine.group("dedup", _members, choose, records.select("turns"), candidates, ids, ranks)


def _fact_keys(records: pl.DataFrame, packs: Packs, everyone: bool) -> pl.DataFrame:
    records = records.filter(pl.col("turns").list.len() > 0, pl.col("block").is_not_null() | everyone)
    if records.is_empty():
        return records.select("row", key="block")
    wording = facts_of(packs).wording(records.select(answered(pl.col("turns"))).to_series())
    return records.select("row", key=wording["fact_key"])


def _shared(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.filter(pl.col("key").is_duplicated()).select("row", block="key")


def _members(records: pl.DataFrame) -> pl.DataFrame:
    """An unanswered last turn is not trained on, and does not count, unless it may be the emergency (rank 0)."""
    turns = pl.when(pl.col("rank") == 0).then("turns").otherwise(answered(pl.col("turns")))
    return records.drop_nulls(["block", "rank"]).select("row", "id", "rank", turns=turns, key="block")


def _choose(members: pl.DataFrame, packs: Packs, settings: DedupSettings, cache: Path) -> pl.DataFrame:
    members = members.filter(pl.col("key").is_duplicated()).sort("key", "rank", "row")
    return choose_keepers(members, packs, settings, cache)
