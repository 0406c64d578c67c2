"""The ledger: one row for each input record. docs/folder.md describes its columns."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from penjing.core.errors import PenjingError
from penjing.core.folder import damaged
from penjing.core.records import Route
from penjing.core.split import TEXTS, answered

LEDGER = "ledger.parquet"
TRAINABLE = (Route.TRAIN.value, Route.VALID.value)
SCORE = "score_"
"""It opens the name of each column that a user's scorer adds."""
_COLUMNS: dict[str, Any] = {
    "id": pl.String,
    "source": pl.String,
    "line": pl.Int64,
    "host": pl.String,
    "route": pl.String,
    "reason": pl.String,
    "evidence": pl.String,
    "risk": pl.String,
    **dict.fromkeys(("urgency", "advice", "worth"), pl.String),
    **dict.fromkeys(("urgency_by", "advice_by", "worth_by", "judge_reason", "cleared"), pl.String),
    **dict.fromkeys(("doubt", "reader_doubt"), pl.Float64),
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
    "private": TEXTS,
    "site_phrases": TEXTS,
    "notes": TEXTS,
    "left_out": TEXTS,
    "columns": pl.String,
    "document": pl.Boolean,
    "held_out": pl.Boolean,
    "system": pl.String,
    "original": TEXTS,
    "roles": TEXTS,
    "proposed": TEXTS,
    "proposed_roles": TEXTS,
}
VERDICT = ("route", "reason", "risk", "rewritten", "urgency", "advice", "worth")
"""The columns that a reviewer can overrule."""
REVIEW = pl.Struct(
    {**dict.fromkeys(("action", "route", "risk", "reviewer", "time"), pl.String), "turns": TEXTS, "roles": TEXTS}
)


class Ledger(NamedTuple):
    """A ledger to query, or to go through in parts that fit in memory."""

    table: pl.LazyFrame
    shards: Callable[[], Iterator[pl.DataFrame]]


def as_ledger(records: pl.DataFrame) -> pl.DataFrame:
    """What was not measured is null. The pipeline's own `verdict` is kept apart, so that a review can be undone."""
    columns = [
        (pl.col(name) if name in records.columns else pl.lit(None)).cast(kind).alias(name)
        for name, kind in _COLUMNS.items()
    ]
    scores = [name for name in records.columns if name.startswith(SCORE)]
    by = pl.col("decided_by") if "decided_by" in records.columns else pl.lit(None, pl.String)
    return records.select(*columns, *scores, by=by).with_columns(verdict=pl.struct(*VERDICT, "by")).drop("by")


def with_split(destination: pl.Expr) -> pl.Expr:
    held_out = (destination == Route.TRAIN.value) & pl.col("held_out")
    return pl.when(held_out).then(pl.lit(Route.VALID.value)).otherwise(destination)


def open_ledger(folder: Path) -> Ledger:
    return Ledger(scan_ledger(folder), lambda: ledger_shards(folder))


def ledger_shards(folder: Path) -> Iterator[pl.DataFrame]:
    with reading_ledger(folder), pq.ParquetFile(folder / LEDGER, page_checksum_verification=True) as file:
        for group in range(file.num_row_groups):
            yield _upgraded(pl.DataFrame(file.read_row_group(group)).lazy()).collect()


def scan_ledger(folder: Path) -> pl.LazyFrame:
    with reading_ledger(folder):
        return _upgraded(pl.scan_parquet(folder / LEDGER, glob=False, hive_partitioning=False))


@contextmanager
def reading_ledger(folder: Path) -> Iterator[None]:
    """Turn a failure to read the ledger into one line."""
    try:
        yield
    except (pl.exceptions.ComputeError, pl.exceptions.PanicException, pa.ArrowException, OSError) as error:
        if isinstance(error, PenjingError) or getattr(error, "errno", None) not in (None, errno.ENOENT):
            raise
        raise damaged(folder / LEDGER) from None


def final_columns() -> dict[str, pl.Expr]:
    """The `turns` and `roles` that stand in a record's file. A rejected record is shown as it came."""
    kept = pl.when(pl.col("route") != Route.REJECT.value)
    review = pl.col("review").struct.field
    return {
        "turns": kept.then(pl.coalesce(review("turns"), "proposed", answered("original"))).otherwise("original"),
        "roles": kept.then(pl.coalesce(review("roles"), "proposed_roles", answered("roles"))).otherwise("roles"),
    }


def _upgraded(ledger: pl.LazyFrame) -> pl.LazyFrame:
    """Give an older ledger today's columns. In format 1 the user and the assistant always took turns."""
    present = ledger.collect_schema()

    def roles(turns: pl.Expr) -> pl.Expr:
        speaker = (pl.element() % 2).replace_strict({0: "user", 1: "assistant"}, return_dtype=pl.String)
        alternating = pl.int_ranges(turns.list.len()).list.eval(speaker)
        return pl.when(pl.col("document") & (turns.list.len() > 0)).then(pl.lit(["document"])).otherwise(alternating)

    ledger = ledger.with_columns(
        pl.lit(None, kind).alias(name) for name, kind in _COLUMNS.items() if name not in present
    )
    if "roles" in present:
        return ledger
    review = pl.col("review").struct
    return ledger.with_columns(
        verdict=pl.col("verdict").struct.with_fields(
            *(pl.lit(None, pl.String).alias(name) for name in ("urgency", "advice", "worth", "by"))
        ),
        roles=roles(pl.col("original")),
        proposed_roles=roles(pl.col("proposed")),
        review=pl.when(pl.col("review").is_not_null()).then(review.with_fields(roles=roles(review.field("turns")))),
    )
