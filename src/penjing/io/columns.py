"""Tables of numbers and dates, such as prices and training runs, with their columns found by their usual names."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from dateutil import parser

from penjing.core.errors import InputError
from penjing.core.fold import fold_text
from penjing.io.layouts import plain_name
from penjing.io.raw import Row, Unreadable
from penjing.io.read import read_rows

DateOrder = Literal["day-first", "month-first"]
_EITHER_ORDER = re.compile(r"\s*([0-9]{1,2})[-/.]([0-9]{1,2})[-/.](?:[0-9]{4}|[0-9]{2})(?![0-9])")
_CLOCK = re.compile(r"(?<=[ T])(?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]+)?)?(?![0-9:.,])")
_ZONES = {"EST": -5, "EDT": -4, "PST": -8, "PDT": -7, "HKT": 8}
_MULTIPLES = {"k": 1e3, "m": 1e6, "b": 1e9, "t": 1e12, "万": 1e4, "亿": 1e8}


def named_rows(path: Path, names: Mapping[str, str], required: Sequence[str]) -> Iterator[Row]:
    """Rows keyed as `names` is, whose values list each column's usual names. A `required` "a|b" needs either."""

    @lru_cache(maxsize=64)
    def columns(header: tuple[str, ...]) -> dict[str, str]:
        plain = {re.sub(r"\(.*\)|\*", "", plain_name(column)): column for column in reversed(header)}
        found = {key: plain[name] for key, usual in names.items() for name in reversed(usual.split()) if name in plain}
        for keys in required:
            if not found.keys() & set(keys.split("|")):
                usual = ", ".join(name for key in keys.split("|") for name in names[key].split()[:3])
                raise InputError(f"no {keys.replace('|', ' or ')} column. Call it one of: {usual}.")
        return found

    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    for line, row in read_rows(path, columns):
        try:
            if not isinstance(row, Unreadable):
                row = {key: row[column] for key, column in columns(tuple(row) if isinstance(row, dict) else ()).items()}
        except InputError as error:
            row = Unreadable(str(error).removesuffix("."))
        yield line, row


def decimal_comma(values: Sequence[Any]) -> bool:
    """Whether a table writes 1,5 for one and a half. 1,500 alone does not say so."""
    return any(
        re.fullmatch(r"[^,]*[0-9],(?:[0-9]{1,2}|[0-9]{4,})(?:[^0-9.,].*)?", value)
        for value in values
        if isinstance(value, str)
    )


def number(value: Any, comma: bool = False) -> float | None:
    """None for what is missing or is no number."""
    with suppress(ValueError):
        if math.isfinite(plain := float(str(value))):
            return plain
    text = re.sub(r"[\s$¥￥€£'_]", "", fold_text(str(value)))
    text = text.replace(".", "").replace(",", ".") if comma and "," in text else text.replace(",", "")
    multiple = _MULTIPLES.get(text[-1:], 1)
    try:
        result = float(text[:-1] if multiple > 1 else text) * multiple
    except ValueError:
        return None
    return result if math.isfinite(result) else None


def moments(values: Sequence[Any], path: Path, order: DateOrder | None) -> list[datetime | None]:
    """None for what is no date. A date with no time of day stands for the end of that day."""
    texts = [text if text.isascii() else fold_text(text, keep_case=True) for text in map(str, values)]
    pairs = {(int(found[1]), int(found[2])): text for text in texts if (found := _EITHER_ORDER.match(text))}
    day_first, month_first = (any(pair[side] > 12 for pair in pairs) for side in (0, 1))
    unclear = [text for (first, second), text in pairs.items() if first != second]
    if order is None and day_first == month_first and unclear:
        raise InputError(
            f"{path}: is {unclear[0]} day or month first? Say with --set date_order=day-first or month-first."
        )
    day_first = day_first if order is None else order == "day-first"
    parsed = {text: _moment(text.strip(), day_first and bool(_EITHER_ORDER.match(text))) for text in set(texts)}
    return [parsed[text] for text in texts]


def _moment(text: str, day_first: bool) -> datetime | None:
    if re.fullmatch(r"1[0-9]{9}(?:[0-9]{3}|\.[0-9]+)?", text):
        return datetime.fromtimestamp(int(text[:10]), UTC)
    if re.fullmatch(r"[3-6][0-9]{4}(?:\.[0-9]+)?", text):  # A spreadsheet's count of days.
        text = str(datetime(1899, 12, 30) + timedelta(seconds=round(float(text) * 86400)))
    # Parsing is slow, so a plain time of day is set aside, and each day is parsed once.
    clock = None if re.search(r"(?i)[0-9] ?[ap]m?\b|[午晚]|\b[ap]m\b", text) else _CLOCK.search(text)
    found = _parsed(text.replace(clock[0], "00:00:00", 1) if clock else text, day_first)
    if found is None or found.year < 1900:
        return None
    found = datetime.combine(found, time.fromisoformat(clock[0]), found.tzinfo) if clock else found
    # A spreadsheet writes a bare date as midnight, so that counts as no time of day either.
    return datetime.combine(found, time.max) if found.tzinfo is None and found.time() == time() else found


@lru_cache(maxsize=1 << 15)
def _parsed(text: str, day_first: bool) -> datetime | None:
    text = re.sub(
        r"(上午|下午|晚上) ?([0-9:点时分]+)", lambda found: f"{found[2]} {'am' if found[1] == '上午' else 'pm'}", text
    )
    text = re.sub("[日号秒]|分(?![0-9])", " ", re.sub("[点时](?![0-9])", ":00", text)).translate(
        str.maketrans("年月点时分", "--:::")
    )
    text = re.sub(r"(?:GMT|UTC)(?=[-+])", "", text)  # dateutil reads GMT+8 as POSIX does, as eight hours behind.
    try:
        zones = {name: hours * 3600 for name, hours in _ZONES.items()}
        found: datetime = parser.parse(text, dayfirst=day_first, default=datetime(1, 1, 1), tzinfos=zones)
    except (ValueError, OverflowError):
        return None
    return found


def whole_table(path: Path, names: dict[str, str], required: tuple[str, ...]) -> list[tuple[int, Any]]:
    """A result would change in silence if a bad row were passed over, so any bad row stops the command."""
    rows = list(named_rows(path, names, required))
    for line, row in rows:
        if isinstance(row, Unreadable):
            raise InputError(f"{path}:{line}: {row.cause}.")
    if not rows:
        raise InputError(f"{path}: the file holds no rows.")
    return rows
