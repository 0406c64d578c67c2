"""Remove the phrases that recur across one site's pages: adverts, footers, disclaimers."""

from functools import partial

import polars as pl
from pydantic import Field

from penjing.core.engine import Engine, Table
from penjing.core.packs import Packs
from penjing.core.records import Reason
from penjing.core.settings import Settings
from penjing.core.split import per_record, sentences
from penjing.core.stage import Rule, Stage
from penjing.core.units import sequence_hash, units

_COLUMNS = pl.Schema({"pruned": pl.String(), "pruned_length": pl.Int64(), "site_phrases": pl.List(pl.String)})
_LEAST_UNITS = 4
_ENOUGH_PAGES = 200


class PhraseSettings(Settings):
    enabled: bool = False
    """Remove sentences that recur across one site's documents."""
    min_pages: int = Field(3, ge=2)
    """On how many of a site's pages a sentence must stand,"""
    min_share: float = Field(0.05, ge=0, le=1)
    """and on what share of them, unless that is over 200 pages."""


def _run(engine: Engine, pages: Table, settings: PhraseSettings, _: Packs) -> Table:
    """For each document that lost phrases: what is left (`pruned`), its length, and the `site_phrases`.

    Duplicates are not counted, or an article that a site posts three times would be a recurring phrase.
    """
    if not settings.enabled:
        return engine.map("site phrases", _nothing, pages.select("document"))
    recurring = engine.group("site phrases", _phrases, partial(_recurring, settings=settings), pages)
    return engine.map("prune", _prune, pages + recurring)


def _nothing(records: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame(schema=_COLUMNS).clear(records.height)


def _sentences(records: pl.DataFrame) -> pl.DataFrame:
    pages = records.with_row_index("record").filter("document", pl.col("duplicate_of").is_null())
    parts = pages.select("record", "row", "site", text=sentences(pl.col("turns").list.first())).explode(
        "text", keep_nulls=False
    )
    words = units(parts["text"])
    fences = pl.col("text").str.count_matches("```", literal=True)
    outside_code = (fences.cum_sum().over("record") % 2 == 0) & (fences == 0)
    countable = outside_code & (pl.Series(words.counts) >= _LEAST_UNITS)
    return parts.with_columns(phrase=pl.when(countable).then(pl.Series(sequence_hash(words))))


def _phrases(records: pl.DataFrame) -> pl.DataFrame:
    return _sentences(records).select("row", "phrase", key="site").drop_nulls().unique(maintain_order=True)


def _recurring(phrases: pl.DataFrame, settings: PhraseSettings) -> pl.DataFrame:
    needed = (pl.col("row").n_unique().over("key") * settings.min_share).clip(settings.min_pages, _ENOUGH_PAGES)
    return phrases.filter(pl.len().over("key", "phrase") >= needed).group_by("row").agg(recurring="phrase")


def _prune(records: pl.DataFrame) -> pl.DataFrame:
    parts = _sentences(records.with_columns(document=pl.col("recurring").is_not_null()))
    recurring = records.select("row", phrase="recurring", gone=True).explode("phrase").drop_nulls()
    parts = parts.join(recurring, on=["row", "phrase"], how="left", maintain_order="left")
    text, gone = pl.col("text"), pl.col("gone").fill_null(False)
    line_break = text.str.extract(r"(\n\s*)$").fill_null("")
    pages = parts.group_by("record").agg(
        pruned=pl.when(gone)
        .then(line_break)
        .otherwise(text)
        .str.join("")
        .str.replace_all(r"\n{3,}", "\n\n")
        .str.strip_chars(),
        site_phrases=text.filter(gone).str.strip_chars(),
    )
    pages = pages.select("record", "pruned", pl.Series("pruned_length", units(pages["pruned"]).counts), "site_phrases")
    return per_record(pages, records.height)


def little_left(min_document: int) -> Rule:
    left, length = pl.col("pruned_length"), pl.col("length")
    evidence = pl.format("{} of {} characters or words are its own", left, length)
    return Rule(Reason.LOW_INFORMATION, (left < min_document) | (left * 5 < length), evidence)


SITE_PHRASES = Stage(
    "site phrases", _run, needs=("turns", "document", "site", "duplicate_of"), gives=_COLUMNS, settings="phrases"
)
