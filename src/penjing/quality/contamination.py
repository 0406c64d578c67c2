"""Hold out of training the records that overlap a benchmark or test item."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from penjing.core.engine import Engine, Table, is_whole, scan, write_shard
from penjing.core.errors import InputError
from penjing.core.packs import Packs
from penjing.core.records import Reason
from penjing.core.settings import Settings
from penjing.core.split import per_record
from penjing.core.stage import Rule, Stage
from penjing.core.units import shingles, units
from penjing.io.benchmarks import benchmark_rows
from penjing.io.files import InputFile, find_files
from penjing.io.layouts import ReadSettings
from penjing.io.raw import Unreadable
from penjing.io.shapes import to_record
from penjing.privacy.mask import with_sources

_WIDTH = 6
_OVERLAP = 0.6
"""The share of an item's runs of six characters or words that a record must hold."""
_STOCK_ITEMS = 5
"""A run that more items share than this is a stock phrase, such as "which of the following is"."""


class DecontaminationSettings(Settings):
    against: tuple[str, ...] = ()
    """Benchmark or test files, folders or globs. Records that overlap their items are kept out of training."""


def _run(engine: Engine, records: Table, settings: DecontaminationSettings, packs: Packs) -> Table:
    """`test_item` is the FILE:LINE of the item that a record overlaps most."""
    if not settings.against:
        return engine.map("decontamination", partial(_overlaps, index=None), records.select("document"))
    files = with_sources(find_files(settings.against)[0], packs)
    index = engine.folder("test items", [(file.source, file.sha256()) for file in files]) / "items.parquet"
    if not is_whole(index):
        write_shard(_index(files), index)
    return engine.map("decontamination", partial(_overlaps, index=index), records.select("turns"))


def _items(file: InputFile) -> Iterator[tuple[str, str]]:
    for line, row in benchmark_rows(file.path):
        if isinstance(row, Unreadable):
            raise InputError(f"{file.path}:{line}: {row.cause}, so that test item cannot be held out.")
        if question := _question(line, row):
            yield f"{file.source}:{line}", question
            if isinstance(row, dict) and row.get("choices"):  # A short question is known by its choices.
                yield f"{file.source}:{line}", " ".join([question, *row["choices"]])


def _question(line: int, row: Any) -> str:
    if isinstance(row, dict) and isinstance(row.get("question"), str):
        return str(row["question"])
    record = to_record(line, row, ReadSettings())
    return next((text for role, text in record.turns if role != "system" and text), "")


def _index(files: list[InputFile]) -> pl.DataFrame:
    schema = {"test_item": pl.String, "text": pl.String}
    items = pl.DataFrame([item for file in files for item in _items(file)], schema, orient="row")
    items = items.filter(units(items["text"]).counts >= _WIDTH).unique("text", keep="first", maintain_order=True)
    if items.is_empty():
        raise InputError(f"{files[0].path}: holds no question of {_WIDTH} or more characters or words to look for.")
    runs = shingles(units(items["text"]), _WIDTH)
    index = pl.DataFrame({"item": runs.owners, "run": runs.hashes, "test_item": items["test_item"].gather(runs.owners)})
    index = index.unique(maintain_order=True).with_columns(
        stock=pl.col("test_item").n_unique().over("run") > _STOCK_ITEMS
    )
    index = index.filter(~pl.col("stock") | pl.col("stock").all().over("item"))
    return index.with_columns(runs=pl.len().over("item"))


def _overlaps(records: pl.DataFrame, index: Path | None) -> pl.DataFrame:
    if index is None:
        return pl.DataFrame(schema={"test_item": pl.String}).clear(records.height)
    runs = shingles(units(records["turns"].list.join("\n")), _WIDTH)
    items = scan([index]).collect()
    held = pl.DataFrame({"record": runs.owners.astype("uint32"), "run": runs.hashes})
    shares = (
        held.join(items, on="run", how="semi").unique().join(items, on="run")
        .group_by("record", "item").agg(pl.col("test_item").first(), share=pl.len() / pl.col("runs").first())
    )  # fmt: skip
    best = shares.filter(pl.col("share") >= _OVERLAP).sort("share", "item", descending=[True, False])
    return per_record(best.unique("record", keep="first").select("record", "test_item"), records.height)


DECONTAMINATION = Stage(
    "decontamination",
    _run,
    needs=("turns", "document"),
    gives={"test_item": pl.String},
    settings="decontaminate",
    rules=lambda _: [Rule(Reason.CONTAMINATED, pl.col("test_item").is_not_null(), pl.col("test_item"))],
)
