"""Turn dated news into a ledger of labelled records, split by date and balanced."""

import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import polars as pl

from penjing.core.errors import InputError
from penjing.core.records import Reason, Route
from penjing.curation.ingest import build_records, raw_shards
from penjing.curation.ledger import as_ledger, with_split
from penjing.curation.recipe import Recipe
from penjing.formats.columns import moments, named_rows
from penjing.formats.raw import ASSISTANT, USER, RawRecord, Unreadable
from penjing.formats.shapes import join_openings
from penjing.prepare.prices import TICKER_COLUMNS, Day, Market, Move, PriceSettings, plain_ticker
from penjing.text.units import sequence_hash, units

_COLUMNS = {
    "ticker": TICKER_COLUMNS,
    "time": "time datetime createdat publishedat published publishtime timestamp 发布时间 时间",
    "date": "date day 日期 发布日期",
    "title": "title headline 标题",
    "text": "text content body news summary 正文 内容",
}
_QUESTIONS = {
    "zh": "\n此后股价如何变动？请回答 up（涨）、down（跌）或 flat（平）。",
    "en": "\nHow did the price move next? Answer up, down or flat.",
}


def label_news(
    paths: Sequence[Path], prices: Mapping[str, list[Day]], recipe: Recipe, settings: PriceSettings
) -> pl.DataFrame:
    market = Market(prices, settings)
    items = [item for path in paths for item in _items(path, market)]
    if not any(move for *_, move in items):
        fault = next((raw.fault for _, raw, _ in items if raw.fault), None)
        raise InputError(
            f"{paths[0]}: {fault or 'no item has a price after it. Check that tickers and dates match the prices'}."
        )
    distinct = [*dict.fromkeys(move for *_, move in items if move)]
    places: dict[Move | None, int] = {move: place for place, move in enumerate(distinct)}
    moves = pl.DataFrame(distinct, Move._fields, orient="row")[pl.Series([places.get(move) for *_, move in items])]
    build = partial(build_records, packs=recipe.load_packs(), settings=recipe.clean)
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        records = pl.concat(pool.map(build, raw_shards(item[:2] for item in items)), rechunk=True).hstack(moves)
    records = records.with_columns(
        id=pl.format("{}-{}", "digest", pl.int_range(1, pl.len() + 1).over("digest")),
        text=sequence_hash(units(records["turns"].list.first().fill_null(""))),
        length=units(records["turns"].list.join(" ")).counts,
    )
    priced = pl.col("label").is_not_null() & pl.col("turns").list.len().eq(2)
    earliest = pl.col("id").sort_by("published", "id").first().over("text", priced)
    records = records.with_columns(duplicate_of=pl.when(priced & (earliest != pl.col("id"))).then(earliest))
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
        Reason.EMPTY: (Route.REJECT, pl.col("turns").list.len() == 0),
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
    question = pl.col("turns").list.first() + pl.col("language").replace_strict(_QUESTIONS, default=None)
    return as_ledger(
        records.with_columns(
            reason=reason,
            route=with_split(route),
            evidence=pl.coalesce("fault", move),
            rewritten=False,
            original=pl.concat_list(question, pl.when(priced).then("label")).list.drop_nulls(),
        )
    )


def _items(path: Path, market: Market) -> Iterator[tuple[str, RawRecord, Move | None]]:
    source, rows = str(path), list(named_rows(path, _COLUMNS, ("time|date", "text|title")))
    stamps = ["" if isinstance(row, Unreadable) else _stamp(row) for _, row in rows]
    only = next(iter(market.days)) if len(market.days) == 1 else None
    for (line, row), published in zip(rows, moments(stamps, path, market.settings.date_order), strict=True):
        if isinstance(row, Unreadable):
            yield source, RawRecord(line, fault=row.cause), None
        elif not (ticker := plain_ticker(str(row.get("ticker", only) or ""))) or published is None:
            yield source, RawRecord(line, fault="the time is not a date" if ticker else "the item has no ticker"), None
        else:
            text = join_openings([str(row[key]) for key in ("title", "text") if row.get(key)])
            # The second text makes the item a dialogue, and the time part of its id. The label takes its place.
            texts = (f"[{ticker}] {text}", published.isoformat()) if text.strip() else ("", "")
            yield source, RawRecord(line, (USER, ASSISTANT), texts), market.move_after(ticker, published)


def _stamp(row: dict[str, object]) -> str:
    """The day and the time of day may stand in two columns."""
    day, time = str(row.get("date") or ""), str(row.get("time") or "")
    whole = not day or re.search("[0-9]{4}", time.partition("+")[0])
    return time if whole else f"{day.removesuffix(' 00:00:00')} {time}"
