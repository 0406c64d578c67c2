"""Label news by the price move after its publication."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from datetime import date, datetime, time
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import Field

from penjing.core.errors import InputError
from penjing.core.settings import Settings
from penjing.formats.columns import DateOrder, decimal_comma, moments, named_rows, number
from penjing.formats.raw import Unreadable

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
_NUMBERS = ("open", "close", "adjusted", "volume")


class PriceSettings(Settings):
    horizon: int = Field(1, ge=1)
    """The move runs from the entry day's open to the close of this many trading days, that day included."""
    threshold: float = Field(0.01, ge=0)
    """A move within this share either way is flat."""
    max_gap_days: int = Field(10, ge=0)
    """The most calendar days from publication to entry, and between two trading days. A longer wait is a suspension."""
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
    exit: date
    change: float
    label: str


def plain_ticker(ticker: object) -> str:
    """One spelling for 000001, 1, 1.0, sz000001 and 000001.SZ; and for aapl and $AAPL."""
    text = str(ticker or "").strip(" '$=\"").upper()
    found = re.fullmatch(r"(S[HZ]|BJ|HK)?\.?([0-9]+)(?:\.0|\.([A-Z]{2,4}))?", text)
    if not found:
        return text
    code, exchange = found[2].zfill(6), found[1] or found[3]
    # Hong Kong's codes, and Shanghai's indexes, would pass for Shenzhen's shares.
    return f"{code}.{exchange}" if exchange == "HK" or (exchange in ("SH", "SS") and code < "001") else code


def read_prices(paths: Sequence[Path], settings: PriceSettings) -> dict[str, list[Day]]:
    """Each ticker's trading days in order, adjusted where the file allows. A file with no ticker column is named
    for it.
    """
    days: dict[str, dict[date, Day]] = {}
    for path in paths:
        rows = list(named_rows(path, _COLUMNS, ("date", "open", "close")))
        if bad := next(((line, row) for line, row in rows if isinstance(row, Unreadable)), None):
            raise InputError(f"{path}:{bad[0]}: {bad[1].cause}.")
        comma = decimal_comma([row[key] for _, row in rows for key in ("open", "close")])
        for (line, row), when in zip(
            rows, moments([row["date"] for _, row in rows], path, settings.date_order), strict=True
        ):
            first, last, adjusted, volume = (number(row.get(key), comma) for key in _NUMBERS)
            if not first or not last or first < 0 or last < 0 or volume == 0:  # Nothing was traded.
                continue
            if when is None:
                raise InputError(f"{path}:{line}: '{str(row['date'])[:30]}' is not a date.")
            ticker, factor = (
                plain_ticker(row.get("ticker") or Path(path.name.removesuffix(".gz").removesuffix(".zst")).stem),
                (adjusted or last) / last,
            )
            day = Day(_session(when, settings.zone(ticker)), first * factor, last * factor)
            if days.setdefault(ticker, {}).setdefault(day.date, day) != day:
                raise InputError(f"{path}:{line}: a second, different price for {ticker} on {day.date}.")
    return {ticker: sorted(by_date.values()) for ticker, by_date in days.items()}


def _session(when: datetime, zone: ZoneInfo) -> date:
    """A day may be stamped as the market's own midnight, or as midnight UTC."""
    return (when if when.tzinfo is None or when.time() == time() else when.astimezone(zone)).date()


def move_after(ticker: str, published: datetime, days: Sequence[Day], settings: PriceSettings) -> Move | None:
    """From the first open strictly after publication. None if the prices are missing or too far apart."""
    zone = settings.zone(ticker)
    local = published.astimezone(zone).replace(tzinfo=None) if published.tzinfo else published
    first = bisect_right(days, local, key=lambda day: datetime.combine(day.date, settings.opens))
    window = days[first : first + settings.horizon]
    waits = [(later - earlier).days for earlier, later in pairwise([local.date(), *(day.date for day in window)])]
    if len(window) < settings.horizon or max(waits) > settings.max_gap_days:
        return None
    change = round(window[-1].close / window[0].open - 1, 10)
    label = "flat" if abs(change) <= settings.threshold else "up" if change > 0 else "down"
    return Move(local.date(), window[0].date, window[-1].date, change, label)
