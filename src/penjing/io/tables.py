"""Rows of CSV, TSV, Excel and Parquet files, as dictionaries keyed by the header."""

import csv
import io
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import IO

from penjing.core.errors import InputError, first_line
from penjing.core.progress import say
from penjing.io.files import MAX_RECORD_BYTES, TOO_LARGE, numbered_lines, open_bytes
from penjing.io.raw import Row, Unreadable

HeaderCheck = Callable[[tuple[str, ...]], object]
"""Raises `InputError`, saying what is missing, unless these cells are a usable header."""

_Cells = tuple[int, Sequence[str] | Unreadable]
_TITLE_ROWS = 30
csv.field_size_limit(MAX_RECORD_BYTES)


def csv_delimiter(head: str, check: HeaderCheck) -> str:
    """The separator under which one of the first rows is a header. Raises `InputError` if there is none."""
    start = head[: 1 << 16]
    found: list[tuple[int, int, int, str]] = []
    faults = []
    for delimiter in sorted(",\t;|，", key=start.lstrip().partition("\n")[0].count, reverse=True):
        try:
            line, header = _header(_csv_cells(io.StringIO(start, newline=""), delimiter), check)
            found.append((line, -len(header), len(found), delimiter))
        except InputError as fault:
            faults.append(fault)
    if not found:
        raise faults[0]
    return min(found)[-1]


def csv_rows(file: IO[str], delimiter: str, check: HeaderCheck) -> Iterator[Row]:
    cells = _csv_cells(file, delimiter)
    return _keyed(cells, _header(cells, check)[1])


def excel_rows(path: Path, check: HeaderCheck) -> Iterator[Row]:
    import fastexcel

    faults = {}
    try:
        with open_bytes(path) as file:
            book = fastexcel.read_excel(file.read())
        for name in book.sheet_names:
            sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars().fill_null("")
            cells = enumerate(sheet.iter_rows(), 1)
            try:
                _, header = _header(cells, check)
            except InputError as fault:
                faults[name] = (sheet.height, fault)
            else:
                yield from _keyed(cells, header)
    except fastexcel.FastExcelError as error:
        raise InputError(f"{path}: not a readable spreadsheet: {first_line(error)}.") from None
    if len(faults) == len(book.sheet_names):
        raise InputError(f"{path}: {max(faults.values(), key=lambda found: found[0])[1]}")
    for name, (height, _) in faults.items():
        if height:
            say(f"{path}: left out the sheet '{name}' ({height} rows), which has no known header.")


def parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with open_bytes(path) as file:
            batches = pq.ParquetFile(file).iter_batches(batch_size=1024)
            yield from enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), 1)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path}: not a readable Parquet file: {first_line(error)}") from None


def _header(cells: Iterator[_Cells], check: HeaderCheck) -> tuple[int, tuple[str, ...]]:
    """Pass over titles and empty rows, and return the header with its line."""
    widest: tuple[int, InputError] = (0, InputError("there are no rows."))
    for line, row in islice(cells, _TITLE_ROWS):
        if isinstance(row, Unreadable):
            continue
        names = tuple(cell.strip() for cell in row)
        try:
            check(names)
        except InputError as fault:
            width = sum(map(bool, names))
            widest = (width, fault) if width > widest[0] else widest
        else:
            return line, names
    raise widest[1]


def _keyed(cells: Iterable[_Cells], header: tuple[str, ...]) -> Iterator[Row]:
    blank = dict.fromkeys(header, "")
    for line, row in cells:
        if isinstance(row, Unreadable):
            yield line, row
        elif "".join(row[len(header) :]).strip():
            yield line, Unreadable(f"the row has {len(row)} cells and the header {len(header)}")
        elif "".join(row).strip(" \t\r\n`") and tuple(row) != header:  # Files joined end to end repeat their header.
            yield line, blank | dict(zip(header, row, strict=False))


def _csv_cells(file: IO[str], delimiter: str) -> Iterator[_Cells]:
    """A quote that is never closed costs its own row only: the lines that it swallowed are read again."""
    source = numbered_lines(file)
    again: deque[tuple[int, str | None]] = deque()
    taken: list[tuple[int, str | None]] = []

    def lines() -> Iterator[str]:
        while item := again.popleft() if again else next(source, None):
            taken.append(item)
            if item[1] is None:
                raise csv.Error("field larger than field limit")
            yield item[1]

    while True:
        try:
            for row in csv.reader(lines(), delimiter=delimiter, strict=True):
                yield taken[0][0], row
                taken.clear()
            return
        except csv.Error as error:
            (number, line), *swallowed = taken
            again.extendleft(reversed(swallowed))
            taken.clear()
            oversize = "field limit" in str(error)
            cells: Sequence[str] | Unreadable = Unreadable(TOO_LARGE if oversize else "a quote is not closed")
            if line and line.count('"') % 2 == 0 and not swallowed:
                with suppress(csv.Error):  # Quotes that are part of the text: "Flu" or a cold?
                    cells = next(csv.reader([line], delimiter=delimiter, quoting=csv.QUOTE_NONE))
            yield number, cells
