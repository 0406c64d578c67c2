"""The ledger: one row for each input record. docs/folder.md describes its columns."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow.parquet as pq

from penjing.core.records import Route
from penjing.text.split import answered

LEDGER = "ledger.parquet"
TRAINABLE = (Route.TRAIN.value, Route.VALID.value)
_TEXTS = pl.List(pl.String)
_COLUMNS: dict[str, Any] = {
    "id": pl.String,
    "source": pl.String,
    "line": pl.Int64,
    "route": pl.String,
    "reason": pl.String,
    "evidence": pl.String,
    "risk": pl.String,
    "risk_evidence": pl.List(pl.Struct({"tier": pl.String, "rule": pl.String, "turn": pl.UInt32, "span": pl.String})),
    "duplicate_of": pl.String,
    "similarity": pl.Float64,
    "perplexity": pl.Float64,
    "perplexity_z": pl.Float64,
    "rewritten": pl.Boolean,
    "language": pl.String,
    "length": pl.Int64,
    "repetition": pl.Float64,
    "junk": pl.Float64,
    "density": pl.Float64,
    "test_item": pl.String,
    "private": _TEXTS,
    "site_phrases": _TEXTS,
    "notes": _TEXTS,
    "document": pl.Boolean,
    "held_out": pl.Boolean,
    "system": pl.String,
    "original": _TEXTS,
    "proposed": _TEXTS,
}


def as_ledger(records: pl.DataFrame) -> pl.DataFrame:
    """What was not measured is null. The pipeline's own `verdict` is kept apart, so that a review can be undone."""
    columns = [
        (pl.col(name) if name in records.columns else pl.lit(None)).cast(kind).alias(name)
        for name, kind in _COLUMNS.items()
    ]
    return records.select(columns).with_columns(verdict=pl.struct("route", "reason", "risk", "rewritten"))


def with_split(destination: pl.Expr) -> pl.Expr:
    held_out = (destination == Route.TRAIN.value) & pl.col("held_out")
    return pl.when(held_out).then(pl.lit(Route.VALID.value)).otherwise(destination)


def ledger_shards(folder: Path) -> Iterator[pl.DataFrame]:
    with pq.ParquetFile(folder / LEDGER) as file:
        for group in range(file.num_row_groups):
            yield pl.DataFrame(file.read_row_group(group))


def scan_ledger(folder: Path) -> pl.LazyFrame:
    return pl.scan_parquet(folder / LEDGER, glob=False, hive_partitioning=False)


def final_turns() -> pl.Expr:
    """The text that stands in a record's file. A rejected record is shown as it came."""
    changed = pl.when(pl.col("route") != Route.REJECT.value)
    chosen = pl.coalesce(pl.col("review").struct.field("turns"), "proposed", answered(pl.col("original")))
    return changed.then(chosen).otherwise("original")
