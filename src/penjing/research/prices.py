"""Label news by the price move after its publication."""

import csv
import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import Field

from penjing.core.errors import InputError
from penjing.core.settings import Settings
from penjing.io.columns import DateOrder, decimal_comma, moments, named_rows, number
from penjing.io.files import format_of, open_text, read_head
from penjing.io.raw import Unreadable

LABELS = ("up", "down", "flat")
TICKER_COLUMNS = "ticker code symbol stock stockcode tscode 股票代码 证券代码 代码"
_COLUMNS = {
    "ticker": TICKER_COLUMNS,
    "date": "date day tradedate time 日期 交易日期",
    "open": "open openprice 开盘 开盘价",
    "close": "close closeprice close/last 收盘 收盘价",
    "adjusted": "adjclose adjustedclose 复权收盘价",
    "volume": "volume vol 成交量",
}
_DAILY_LIMITS = (0.05, 0.1, 0.2, 0.3)
_NUMBERS = ("open", "close", "adjusted", "volume")


class PriceSettings(Settings):
    horizon: int = Field(1, ge=1)
    """The move runs from the entry day's open to the close of this many trading days, that day included."""
    start: Literal["open", "close"] = "open"
    """With `close`, the move runs from the close before the entry day instead, and includes the jump overnight."""
    threshold: float = Field(0.01, ge=0)
    """A move within this share either way is flat."""
    max_gap_days: int = Field(12, ge=0)
    """The most calendar days from publication to entry, and between two trading days. A longer wait is a suspension.
    The Spring Festival closes China's markets for up to 11."""
    timezone: str | None = None
    """The market's, and that of times which name none. By default Shanghai for numeric tickers, else New York."""
    opens: time = time(9, 30)
    """When the market opens, in its own time zone."""
    date_order: DateOrder | None = None
    """How to read 01/02/2024, where no date in the file settles it."""
    valid_share: float = Field(0.2, gt=0, lt=1)
    """The latest share of the items, which becomes `valid`."""
    balance: bool = True
    """Keep as many items of each label."""

    def zone(self, ticker: str) -> ZoneInfo:
        try:
            return ZoneInfo(self.timezone or ("Asia/Shanghai" if ticker[:1].isdigit() else "America/New_York"))
        except (ZoneInfoNotFoundError, ValueError):
            raise InputError(f"Setting timezone: '{self.timezone}' is no zone name, such as Asia/Shanghai.") from None


class Day(NamedTuple):
    date: date
    open: float
    close: float


class Move(NamedTuple):
    published: date
    entry: date
    start: str
    """The price that it runs from, in words."""
    exit: date
    change: float
    label: str


@lru_cache(maxsize=1 << 16)
def plain_ticker(ticker: str) -> str:
    """One spelling for 000001, 1, 1.0, sz000001 and 000001.SZ; and for aapl and $AAPL."""
    text = ticker.strip(" '$=\"").upper()
    found = re.fullmatch(r"(S[HZ](?:SE)?|BJ|HK)?\.?([0-9]+)(?:\.0|\.([A-Z]{2,4}))?", text)
    if not found:
        return text
    code, exchange = found[2].zfill(6), found[1] or found[3]
    # Hong Kong's codes, and Shanghai's indexes, would pass for Shenzhen's shares.
    if exchange in ("HK", "XHKG"):
        return f"{code}.HK"
    return f"{code}.SH" if exchange in ("SH", "SS", "XSHG", "SHSE", "SSE") and code < "001" else code


def read_prices(paths: Sequence[Path], settings: PriceSettings) -> dict[str, list[Day]]:
    """Each ticker's trading days in order, adjusted where the file allows. A file with no ticker column is named
    for it.
    """
    days: dict[str, dict[date, Day]] = {}
    for path in paths:
        rows = _yfinance_rows(path) or list(named_rows(path, _COLUMNS, ("date", "open", "close")))
        if bad := next(((line, row) for line, row in rows if isinstance(row, Unreadable)), None):
            raise InputError(f"{path}:{bad[0]}: {bad[1].cause}.")
        stem = Path(path.name.removesuffix(".gz").removesuffix(".zst")).stem
        comma = decimal_comma([row[key] for _, row in rows for key in ("open", "close")])
        for (line, row), when in zip(
            rows, moments([row["date"] for _, row in rows], path, settings.date_order), strict=True
        ):
            first, last, adjusted, volume = (number(row.get(key), comma) for key in _NUMBERS)
            if not first or not last or first < 0 or last < 0 or volume == 0:  # Nothing was traded.
                continue
            if when is None:
                raise InputError(f"{path}:{line}: '{str(row['date'])[:30]}' is not a date.")
            ticker, factor = plain_ticker(str(row.get("ticker") or stem)), (adjusted or last) / last
            day = Day(_session(when, settings.zone(ticker)), first * factor, last * factor)
            if days.setdefault(ticker, {}).setdefault(day.date, day) != day:
                raise InputError(f"{path}:{line}: a second, different price for {ticker} on {day.date}.")
    if not days:
        raise InputError(f"{paths[0]}: no row has both an open and a close.")
    return {ticker: sorted(by_date.values()) for ticker, by_date in days.items()}


def _yfinance_rows(path: Path) -> list[tuple[int, Any]]:
    """yfinance saves a header of several lines, with a column for each price of each ticker.

    Any other file gives no rows.
    """
    if format_of(path) != "csv" or not re.match(
        r"(?:Price,.*\nTicker|Ticker,.*\nPrice),", (start := read_head(path))[0]
    ):
        return []
    with open_text(path, start[1], "") as file:
        first, second, *lines = csv.reader(file)
    prices, tickers = (first, second) if first[0] == "Price" else (second, first)
    rows = []
    for line, cells in enumerate(lines, 3):
        for ticker in dict.fromkeys(tickers[1:]) if cells else ():
            own = {price.lower(): cell for price, of, cell in zip(prices, tickers, cells, strict=False) if of == ticker}
            rows.append(
                (
                    line,
                    {
                        "open": "",
                        "close": "",
                        **own,
                        "ticker": ticker,
                        "date": cells[0],
                        "adjusted": own.get("adj close"),
                    },
                )
            )
    return rows


def _session(when: datetime, zone: ZoneInfo) -> date:
    """A day may be stamped as the market's own midnight, or as midnight UTC."""
    return (when if when.tzinfo is None or when.time() == time() else when.astimezone(zone)).date()


class Market:
    """The tickers' trading days, and the moves that follow from them."""

    def __init__(self, days: Mapping[str, Sequence[Day]], settings: PriceSettings) -> None:
        self.days, self.settings = days, settings
        self._zone, self._move = cache(settings.zone), cache(self._work_out)  # Most items share their day with others.

    def move_after(self, ticker: str, published: datetime) -> Move | None:
        """From the first open strictly after publication. None if the prices are missing or too far apart."""
        local = published.astimezone(self._zone(ticker)) if published.tzinfo else published
        return self._move(ticker, local.date(), local.time() < self.settings.opens)

    def _work_out(self, ticker: str, published: date, before_the_open: bool) -> Move | None:
        days, settings = self.days.get(ticker, ()), self.settings
        first = (bisect_left if before_the_open else bisect_right)(days, published, key=lambda day: day.date)
        window = days[first : first + settings.horizon]
        waits = [(later - earlier).days for earlier, later in pairwise([published, *(day.date for day in window)])]
        if len(window) < settings.horizon or max(waits) > settings.max_gap_days:
            return None
        before = (
            days[first - 1] if first and (window[0].date - days[first - 1].date).days <= settings.max_gap_days else None
        )
        if before and (settings.start == "close" or _is_locked(ticker, before, window[0])):
            price, start = before.close, f"the close of {before.date}"
        elif settings.start == "open":
            price, start = window[0].open, f"the open of {window[0].date}"
        else:
            return None
        change = round(window[-1].close / price - 1, 10)
        label = "flat" if abs(change) <= settings.threshold else "up" if change > 0 else "down"
        return Move(published, window[0].date, start, window[-1].date, change, label)


def _is_locked(ticker: str, before: Day, day: Day) -> bool:
    """Whether a mainland share opened and closed at its daily limit, so that its whole move came before the open."""
    jump = abs(day.open / before.close - 1)
    return ticker.isdigit() and day.open == day.close and any(abs(jump - limit) < 0.005 for limit in _DAILY_LIMITS)
