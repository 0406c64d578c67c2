"""Rows of a spreadsheet, as people see them: a merged cell serves each of its rows, and 97.50% stays so."""

import io
import re
import warnings
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import fastexcel
import openpyxl
from openpyxl.utils import column_index_from_string
from openpyxl.utils.escape import unescape

from penjing.core.errors import InputError, first_line
from penjing.io.files import open_bytes, plain_suffix
from penjing.io.raw import LeftOut, Row
from penjing.io.tables import Cells, HeaderCheck, table_rows

_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+)([0-9]+):[A-Z]+([0-9]+)"')


def spreadsheet_rows(path: Path, check: HeaderCheck) -> Iterator[Row]:
    """Of every sheet that has a known header."""
    with open_bytes(path) as file:
        data = file.read()
    faults, used = list[InputError](), False
    try:
        for name, cells in (
            _xlsx_sheets(data) if data[:2] == b"PK" and plain_suffix(path) != ".ods" else _other_sheets(data)
        ):
            try:
                rows, used = table_rows(cells, check), True
            except InputError as fault:
                if "no rows" not in str(fault):
                    faults.append(fault)
                    yield 0, LeftOut([f"the sheet {name}"])
            else:
                yield from rows
    except (fastexcel.FastExcelError, BadZipFile, KeyError, ValueError, OSError, SyntaxError) as error:
        raise InputError(f"{path}: not a readable spreadsheet: {first_line(error)}.") from None
    if not used:
        raise InputError(f"{path}: {faults[0] if faults else 'there are no rows.'}")


def _xlsx_sheets(data: bytes) -> Iterator[tuple[str, Iterator[Cells]]]:
    with warnings.catch_warnings(action="ignore"):  # About styles and extensions that we do not need.
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
    return ((sheet.title, _xlsx_cells(sheet)) for sheet in book.worksheets)


def _xlsx_cells(sheet: Any) -> Iterator[Cells]:
    # When it streams, openpyxl has no public way to the merged cells.
    with sheet._get_source() as source:
        ranges = _MERGED.findall(source.read())
    ends = {(int(top), column_index_from_string(left.decode()) - 1): int(bottom) for left, top, bottom in ranges}
    merged: dict[int, tuple[int, str]] = {}
    sheet.reset_dimensions()  # Or one far cell would widen every row.
    for line, row in enumerate(sheet.iter_rows(), 1):
        if not row:
            continue
        cells = [_shown(cell) for cell in row]
        if ends:
            merged = {column: own for column, own in merged.items() if own[0] >= line}
            merged |= {n: (ends[line, n], cell) for n, cell in enumerate(cells) if (line, n) in ends}
            cells += [""] * (max(merged, default=0) + 1 - len(cells))
            cells = [merged[column][1] if column in merged else cell for column, cell in enumerate(cells)]
        yield line, cells


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        if percent := re.search(r"(?:\.(0+))?%", cell.number_format):
            return f"{value:.{len(percent[1] or '')}%}"
        return f"{value:.15g}" if isinstance(value, float) else str(value)
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else unescape(str(value))


def _other_sheets(data: bytes) -> Iterator[tuple[str, Iterator[Cells]]]:
    book = fastexcel.read_excel(data)
    for name in book.sheet_names:
        sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars().fill_null("")
        yield name, enumerate(sheet.iter_rows(), 1)
