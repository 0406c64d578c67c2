"""Turn dated news into a ledger of labelled records, split by date and balanced."""

import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import polars as pl

from penjing.core.errors import InputError
from penjing.core.records import Reason, Route
from penjing.curation.ingest import digest, strings
from penjing.curation.ledger import as_ledger, with_split
from penjing.curation.recipe import Recipe
from penjing.formats.columns import moments, named_rows
from penjing.formats.raw import Unreadable
from penjing.formats.shapes import join_openings
from penjing.prepare.prices import TICKER_COLUMNS, Day, Market, Move, PriceSettings, plain_ticker
from penjing.text.clean import clean
from penjing.text.mask import mask
from penjing.text.split import language
from penjing.text.units import sequence_hash, units

_COLUMNS = {
    "ticker": TICKER_COLUMNS,
    "time": "time datetime createdat publishedat published publishtime timestamp 发布时间 时间",
    "date": "date day 日期 发布日期",
    "title": "title headline 标题",
    "text": "text content body news summary 正文 内容",
}
_MOVE = {"published": pl.Date, "entry": pl.Date, "exit": pl.Date, "change": pl.Float64, "label": pl.String}
_FAULTS = "the item has no ticker", "the time is not a date"
_MASKED_AT_ONCE = 50_000
_QUESTIONS = {
    "zh": "\n此后股价如何变动？请回答 up（涨）、down（跌）或 flat（平）。",
    "en": "\nHow did the price move next? Answer up, down or flat.",
}


def label_news(
    paths: Sequence[Path], prices: Mapping[str, list[Day]], recipe: Recipe, settings: PriceSettings
) -> pl.DataFrame:
    market = Market(prices, settings)
    records = pl.concat((_items(path, market, recipe) for path in paths), rechunk=True)
    words, readable = units(records["text"]), pl.col("fault").is_null() & (pl.col("text") != "")
    records = records.with_columns(
        id=pl.format("{}-{}", "digest", pl.int_range(1, pl.len() + 1).over("digest")),
        wording=sequence_hash(words),
        length=words.counts,
        language=pl.when(readable).then(language(pl.col("text"))),
    )
    priced = pl.col("label").is_not_null() & readable
    earliest = records.filter(priced).select("wording", "published", "entry", "id").sort("published", "entry", "id")
    if earliest.is_empty():
        unpriced = "no item has a text, and a price after it. Check that tickers and dates match the prices"
        cause = next(iter(records["fault"].drop_nulls()), unpriced if records.height else "the file holds no rows")
        raise InputError(f"{paths[0]}: {cause}.")
    keepers = earliest.unique("wording", keep="first").select("wording", keeper="id")
    records = records.join(keepers, on="wording", how="left", maintain_order="left")
    records = records.with_columns(duplicate_of=pl.when(priced, pl.col("keeper") != pl.col("id")).then("keeper"))
    usable = priced & pl.col("duplicate_of").is_null()
    dates = records.filter(usable)["published"].sort()
    split = dates[min(int(len(dates) * (1 - settings.valid_share)), len(dates) - 1)]
    records = records.with_columns(held_out=(pl.col("published") >= split).fill_null(False))
    crossing = ~pl.col("held_out") & (pl.col("exit") >= split)
    records = records.with_columns(eligible=usable & ~crossing)
    # Ids are hashes, so the lowest are a random sample.
    group = ("eligible", "held_out", "label")
    records = records.with_columns(place=pl.col("id").rank("ordinal").over(group), size=pl.len().over(group))
    surplus = (pl.col("place") > pl.col("size").min().over(group[:2])) & settings.balance
    precedence = {
        Reason.UNREADABLE: (Route.REJECT, pl.col("fault").is_not_null()),
        Reason.EMPTY: (Route.REJECT, ~readable),
        Reason.NO_PRICE: (Route.REJECT, ~priced),
        Reason.EXACT_DUPLICATE: (Route.REJECT, pl.col("duplicate_of").is_not_null()),
        Reason.SPLIT_GAP: (Route.RETAIN, crossing),
        Reason.SURPLUS: (Route.RETAIN, surplus),
    }
    reason = pl.coalesce(pl.when(applies).then(pl.lit(name.value)) for name, (_, applies) in precedence.items())
    route = reason.replace_strict(
        {name.value: to.value for name, (to, _) in precedence.items()}, default=Route.TRAIN.value
    )
    move = pl.format("{}% from the open of {} to the close of {}", (pl.col("change") * 100).round(2), "entry", "exit")
    question = pl.col("text") + pl.col("language").replace_strict(_QUESTIONS, default=None)
    return as_ledger(
        records.with_columns(
            reason=reason,
            route=with_split(route),
            evidence=pl.coalesce("fault", move),
            rewritten=False,
            document=False,
            private="tags",
            notes=[],
            original=pl.concat_list(question, pl.when(priced).then("label")).list.drop_nulls(),
        )
    )


def _items(path: Path, market: Market, recipe: Recipe) -> pl.DataFrame:
    """Each row's masked `text` and its move, or its `fault`. The texts are masked while the moves are looked up."""
    found = list(named_rows(path, _COLUMNS, ("time|date", "text|title")))
    rows: list[Any] = [{} if isinstance(row, Unreadable) else row for _, row in found]
    only = next(iter(market.days)) if len(market.days) == 1 else None
    tickers = [plain_ticker(str(row.get("ticker", only) or "")) for row in rows]
    said = [join_openings([str(row[key]) for key in ("title", "text") if row.get(key)]).strip() for row in rows]
    texts = [text and f"[{ticker}] {text}" for ticker, text in zip(tickers, said, strict=True)]
    packs = recipe.load_packs()
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        slices = strings(texts).to_frame().iter_slices(_MASKED_AT_ONCE)
        masked = pool.map(lambda part: mask(clean(part.to_series(), packs, recipe.clean), packs), slices)
        times = moments([*map(_stamp, rows)], path, market.settings.date_order)
        moves = [market.move_after(who, at) if at else None for who, at in zip(tickers, times, strict=True)]
        faults = [
            row.cause if isinstance(row, Unreadable) else None if ticker and time else _FAULTS[bool(ticker)]
            for (_, row), ticker, time in zip(found, tickers, times, strict=True)
        ]
        digests = [digest(f"{text}\0{time}") for text, time in zip(texts, times, strict=True)]
        items = pl.concat([mask(strings([]), packs), *masked]).hstack(_as_table(moves))
    return items.with_columns(
        source=pl.lit(strings([str(path)]).item()),
        line=pl.Series([line for line, _ in found], dtype=pl.Int64),
        fault=strings(faults),
        digest=strings(digests),
    )


def _as_table(moves: Sequence[Move | None]) -> pl.DataFrame:
    """Most items share their move with others, so each is converted once."""
    places = {move: place for place, move in enumerate(dict.fromkeys([None, *moves]))}
    distinct = pl.DataFrame([move or (None,) * len(_MOVE) for move in places], _MOVE, orient="row")
    return distinct[pl.Series([places[move] for move in moves], dtype=pl.UInt32)]


def _stamp(row: dict[str, object]) -> str:
    """The day and the time of day may stand in two columns."""
    day, time = str(row.get("date") or ""), str(row.get("time") or "")
    whole = not day or re.search("[0-9]{4}", time.partition("+")[0])
    return time if whole else f"{day.removesuffix(' 00:00:00')} {time}"
