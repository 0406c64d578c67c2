"""Rows of CSV, TSV, Parquet and Arrow files, as dictionaries keyed by the header."""

import csv
import io
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import IO

from penjing.core.errors import InputError, first_line
from penjing.io.files import MAX_RECORD_BYTES, TOO_LARGE, numbered_lines, open_bytes
from penjing.io.layouts import plain_name
from penjing.io.raw import Row, Unreadable

HeaderCheck = Callable[[tuple[str, ...]], object]
"""Raises `InputError`, saying what is missing, unless these cells are a usable header.

It returns `NUMBERED` for a table that has none, whose columns are named by number.
"""
NUMBERED = object()

Cells = tuple[int, Sequence[str] | Unreadable]
_TITLE_ROWS = 30
csv.field_size_limit(MAX_RECORD_BYTES)


def csv_delimiter(head: str, check: HeaderCheck) -> str:
    """The separator under which one of the first rows is a header. Raises `InputError` if there is none."""
    start = head[: 1 << 16]
    found: list[tuple[int, int, int, str]] = []
    faults = []
    for delimiter in sorted(",\t;|，", key=start.lstrip().partition("\n")[0].count, reverse=True):
        try:
            line, header, _ = _header(_csv_cells(io.StringIO(start, newline=""), delimiter), check)
            found.append((line, -len(header), len(found), delimiter))
        except InputError as fault:
            faults.append(fault)
    if not found:
        raise faults[0]
    return min(found)[-1]


def csv_rows(file: IO[str], delimiter: str, check: HeaderCheck) -> Iterator[Row]:
    return table_rows(_csv_cells(file, delimiter), check)


def table_rows(cells: Iterator[Cells], check: HeaderCheck) -> Iterator[Row]:
    """Raises `InputError` at once if there is no header."""
    _, header, first = _header(cells, check)
    return _keyed(chain(first, cells), header)


def arrow_rows(path: Path) -> Iterator[Row]:
    import pyarrow as pa

    try:
        with open_bytes(path) as file:
            if file.read(6) == b"ARROW1":  # A file is a stream, after eight bytes.
                file.read(2)
            else:
                file.seek(0)
            yield from enumerate(chain.from_iterable(batch.to_pylist() for batch in pa.ipc.open_stream(file)), 1)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path}: not a readable Arrow file: {first_line(error)}") from None


def parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with open_bytes(path) as file:
            batches = pq.ParquetFile(file).iter_batches(batch_size=1024)
            yield from enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), 1)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path}: not a readable Parquet file: {first_line(error)}") from None


def _header(cells: Iterator[Cells], check: HeaderCheck) -> tuple[int, tuple[str, ...], list[Cells]]:
    """Pass over titles and empty rows. Return the header, after its line, and the first row if there is no header."""
    widest: tuple[int, InputError] = (0, InputError("there are no rows."))
    for line, row in islice(cells, _TITLE_ROWS):
        if isinstance(row, Unreadable):
            continue
        names = tuple(cell.strip() for cell in row)
        try:
            numbered = check(names) is NUMBERED
        except InputError as fault:
            width = sum(map(bool, names))
            widest = (width, fault) if width > widest[0] else widest
        else:
            return (line, numbers(names), [(line, row)]) if numbered else (line, names, [])
    raise widest[1]


def numbers(cells: Sequence[str]) -> tuple[str, ...]:
    return tuple(str(number) for number in range(1, len(cells) + 1))


def _keyed(cells: Iterable[Cells], header: tuple[str, ...]) -> Iterator[Row]:
    # A name that stands twice, or none, would lose a column.
    header = tuple(name if name and name not in header[:n] else f"column {n + 1}" for n, name in enumerate(header))
    blank, names = dict.fromkeys(header, ""), {plain_name(name): name for name in header}
    for line, row in cells:
        if isinstance(row, Unreadable):
            yield line, row
        elif "".join(row[len(header) :]).strip():
            yield line, Unreadable(f"the row has {len(row)} cells and the header {len(header)}")
        elif _is_header(row, names):
            # Files joined end to end repeat their header, not always in the same order.
            header = tuple(names.get(plain_name(cell), f"column {n}") for n, cell in enumerate(row, 1))
        elif "".join(row).strip(" \t\r\n`"):
            yield line, blank | dict(zip(header, row, strict=False))


def _is_header(row: Sequence[str], names: Collection[str]) -> bool:
    if not row or len(row[-1]) > 40 or len(row[0]) > 40:
        return False
    filled = [plain_name(cell) for cell in row if cell]
    return len({*filled}) >= min(len(names), 2) and all(name in names and not name.isdigit() for name in filled)


def _csv_cells(file: IO[str], delimiter: str) -> Iterator[Cells]:
    """A stray quote within one line is text. One that runs over lines leaves no way to tell where the row ends."""
    source, taken = numbered_lines(file), list[tuple[int, str | None]]()

    def lines() -> Iterator[str]:
        for item in source:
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
            taken.clear()
            if swallowed:
                raise InputError(
                    f"line {number} opens a quote that does not close. Close it, and double any quote inside it."
                ) from None
            cells: Sequence[str] | Unreadable = Unreadable(
                TOO_LARGE if "limit" in str(error) else "a quote is not closed"
            )
            if line and line.count('"') % 2 == 0:
                with suppress(csv.Error):  # "Flu" or a cold?
                    cells = next(csv.reader([line], delimiter=delimiter, quoting=csv.QUOTE_NONE))
            yield number, cells
