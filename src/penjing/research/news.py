"""Label dated news by the price move that followed, split it by date, and balance the labels."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import polars as pl

from penjing.core.errors import InputError
from penjing.core.folder import CURATED, Inputs, StrPath, claim
from penjing.core.records import Dialogue, Reason, Turn
from penjing.core.settings import Overrides
from penjing.core.stage import Rule
from penjing.core.units import sequence_hash, units
from penjing.curation.config import repeatable
from penjing.curation.ingest import raw_shards, record_id
from penjing.curation.publish import publish_run
from penjing.curation.recipe import Recipe, load_recipe
from penjing.curation.records import build_records, defect_rules
from penjing.curation.result import Curation
from penjing.curation.route import with_routes
from penjing.io.columns import moments, named_rows
from penjing.io.files import InputFile, find_files
from penjing.io.ledger import Ledger, as_ledger
from penjing.io.raw import RawRecord, Unreadable
from penjing.io.shapes import join_openings
from penjing.privacy.mask import with_sources
from penjing.research.prices import LABELS, TICKER_COLUMNS, Market, Move, PriceSettings, plain_ticker, read_prices

_COLUMNS = {
    "ticker": TICKER_COLUMNS,
    "time": "time datetime createdat publishedat published publishtime timestamp 发布时间 时间",
    "date": "date day 日期 发布日期",
    "title": "title headline 标题",
    "text": "text content body news summary 正文 内容",
}
_MOVE = {
    "published": pl.Date,
    "entry": pl.Date,
    "start": pl.String,
    "exit": pl.Date,
    "change": pl.Float64,
    "label": pl.String,
}
_QUESTIONS = {
    "zh": "\n此后股价如何变动？请回答 up（涨）、down（跌）或 flat（平）。",
    "en": "\nHow did the price move next? Answer up, down or flat.",
}


@repeatable
def label_prices(news: Inputs, output: StrPath, *, prices: Inputs, settings: Overrides | None = None) -> Curation:
    """Label each item up, down or flat by the move after its publication, and write a curated folder split by date.

    >>> penjing.label_prices("news.csv", "labelled", prices="prices/", settings={"horizon": 5}).labels
    """
    chosen, recipe = PriceSettings.resolve(settings), load_recipe("finance")
    items, quotes = (with_sources(find_files(given)[0], recipe.load_packs()) for given in (news, prices))
    ledger, split = label_news(items, Market(read_prices([file.path for file in quotes], chosen), chosen), recipe)
    manifest = {
        "price_settings": chosen.model_dump(mode="json"),
        "inputs": {file.source: file.sha256() for file in items + quotes},
        "stages": ["read", "dedup", "prices"],
        "labels": LABELS,
        "recipe": "finance",
        "split_date": str(split),
    }
    with claim(output, CURATED) as folder:
        return publish_run(folder, Ledger(ledger.lazy(), lambda: ledger.iter_slices(50_000)), recipe, manifest)


def label_news(files: Sequence[InputFile], market: Market, recipe: Recipe) -> tuple[pl.DataFrame, Any]:
    """The ledger, and the day on which `valid` begins."""
    records = _records(files, market, recipe)
    priced = pl.col("label").is_not_null() & pl.col("defect").is_null()
    earliest = records.filter(priced).select("wording", "published", "entry", "id").sort("published", "entry", "id")
    if earliest.is_empty():
        unpriced = "no item has a text, and a price after it. Check that tickers and dates match the prices"
        raise InputError(f"{files[0].path}: {next(iter(records['fault'].drop_nulls()), unpriced)}.")
    keepers = earliest.unique("wording", keep="first").select("wording", keeper="id")
    records = records.join(keepers, on="wording", how="left", maintain_order="left")
    records = records.with_columns(duplicate_of=pl.when(priced, pl.col("keeper") != pl.col("id")).then("keeper"))

    usable = priced & pl.col("duplicate_of").is_null()
    dates = records.filter(usable)["published"].sort()
    split = dates[min(int(len(dates) * (1 - market.settings.valid_share)), len(dates) - 1)]
    records = records.with_columns(held_out=(pl.col("published") >= split).fill_null(False))
    crossing = ~pl.col("held_out") & (pl.col("exit") >= split)
    records = records.with_columns(eligible=usable & ~crossing)
    # Ids are hashes, so the lowest are a random sample.
    group = ("eligible", "held_out", "label")
    records = records.with_columns(place=pl.col("id").rank("ordinal").over(group), size=pl.len().over(group))
    surplus = (pl.col("place") > pl.col("size").min().over(group[:2])) & market.settings.balance

    move = pl.format("{}% from {} to the close of {}", (pl.col("change") * 100).round(2), "start", "exit")
    rules = [
        *defect_rules(),
        Rule(Reason.NO_PRICE, ~priced, move),
        Rule(Reason.EXACT_DUPLICATE, pl.col("duplicate_of").is_not_null(), move),
        Rule(Reason.SPLIT_GAP, crossing, move),
        Rule(Reason.SURPLUS, surplus, move),
    ]
    question = pl.col("turns").list.first() + pl.col("language").replace_strict(_QUESTIONS, default=None)
    original = pl.concat_list(question, pl.when(priced).then("label")).list.drop_nulls()
    return as_ledger(
        with_routes(records, rules).with_columns(
            evidence=pl.coalesce("evidence", move),
            rewritten=False,
            original=original,
            roles=pl.col("roles").list.concat(pl.when(priced).then(pl.lit("assistant"))).list.drop_nulls(),
        )
    ), split


def _records(files: Sequence[InputFile], market: Market, recipe: Recipe) -> pl.DataFrame:
    """Each item as a masked question, with its move."""
    items = [(file.source, *item) for file in files for item in _items(file, market)]
    if not items:
        raise InputError(f"{files[0].path}: the file holds no rows.")
    packs = recipe.load_packs()
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        shards = raw_shards((source, raw) for source, raw, _ in items)
        records = pl.concat(pool.map(lambda shard: build_records(shard, packs, recipe.clean), shards), rechunk=True)
    words = units(records["turns"].list.first())
    return records.hstack(_as_table([move for *_, move in items])).with_columns(
        record_id(),
        defect=pl.col("defect").replace(Reason.NO_ANSWER.value, None),  # The label is yet to come.
        wording=sequence_hash(words),
        length=words.counts,
    )


def _items(file: InputFile, market: Market) -> list[tuple[RawRecord, Move | None]]:
    found = list(named_rows(file.path, _COLUMNS, ("time|date", "text|title")))
    stamps = ["" if isinstance(row, Unreadable) else _stamp(row) for _, row in found]
    only = next(iter(market.days)) if len(market.days) == 1 else None
    items: list[tuple[RawRecord, Move | None]] = []
    for (line, row), time in zip(found, moments(stamps, file.path, market.settings.date_order), strict=True):
        if isinstance(row, Unreadable):
            items.append((Unreadable(row.cause, line), None))
        elif not (ticker := plain_ticker(str(row.get("ticker", only) or ""))):
            items.append((Unreadable("the item has no ticker", line), None))
        elif time is None:
            items.append((Unreadable("the time is not a date", line), None))
        else:
            text = join_openings([str(row[key]) for key in ("title", "text") if row.get(key)]).strip()
            question = Turn("user", text and f"[{ticker}] {text}")
            items.append((Dialogue((question,), line=line), market.move_after(ticker, time)))
    return items


def _as_table(moves: Sequence[Move | None]) -> pl.DataFrame:
    """Most items share their move with others, so each is converted once."""
    places = {move: place for place, move in enumerate(dict.fromkeys([None, *moves]))}
    distinct = pl.DataFrame([move or (None,) * len(_MOVE) for move in places], _MOVE, orient="row")
    return distinct[pl.Series([places[move] for move in moves], dtype=pl.UInt32)]


def _stamp(row: dict[str, Any]) -> str:
    """The day and the time of day may stand in two columns."""
    day, time = str(row.get("date") or ""), str(row.get("time") or "")
    whole = not day or re.search("[0-9]{4}", time.partition("+")[0])
    return time if whole else f"{day.removesuffix(' 00:00:00')} {time}"
