"""JSON as people save it: one record a line, an array, an array inside a wrapper, or records one after another."""

import json
import re
from collections.abc import Generator, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from penjing.core.errors import InputError
from penjing.io.files import MAX_RECORD_BYTES, TOO_LARGE, numbered_lines, too_large
from penjing.io.layouts import TURNS, usual
from penjing.io.messages import holds_turns, is_filled
from penjing.io.raw import LeftOut, Row, Unreadable
from penjing.io.shapes import holds_records

_DECODER = json.JSONDecoder(strict=False)
_CHUNK = 1 << 16
_DEEPEST_WRAPPER = 3
_SPACE = re.compile(r"(?:[\s,\ufeff\x1a]+|(?:```|//|#).*)*+")
"""Between values, also a Markdown fence or a comment."""
_FIRST_KEY = re.compile(r'\{\s*"[^"\\]*"')
_CUT_SHORT = Unreadable("the file is cut short, so records may be missing")


def json_rows(path: Path, file: IO[str], head: str) -> Iterator[Row]:
    return _lines(file) if _is_one_a_line(head) else _Scanner(path, file).rows()


def _is_one_a_line(head: str) -> bool:
    first, _, rest = _SPACE.sub("", head, count=1).partition("\n")
    left_open = first.rstrip().endswith(("[", "{", ",")) or (
        first.startswith("[{") and not first.rstrip().endswith("]")
    )
    return bool(rest.strip()) and not left_open


def _lines(file: IO[str]) -> Iterator[Row]:
    for number, line in numbered_lines(file):
        if line is None:
            yield number, Unreadable(TOO_LARGE)
        elif (line := line.strip().strip("\ufeff\x1a")) and not line.startswith(("```", "#", "//")):
            try:
                yield number, _DECODER.decode(line.removesuffix(","))
            except (ValueError, RecursionError) as error:
                yield number, _fault(error)


class _Scanner:
    """Steps through the brackets around the records, and lets `json` decode each record.

    Streaming parsers give no line numbers, and stop at the first broken record.
    """

    def __init__(self, path: Path, file: IO[str]) -> None:
        self._path, self._file = path, file
        self._text, self._position, self._line = "", 0, 1

    def rows(self) -> Iterator[Row]:
        may_wrap = True
        while opening := self._peek():
            if opening == "[":
                yield from self._array()
            elif opening == "{" and may_wrap:
                may_wrap = yield from self._object()
            elif opening in "]}":  # What is left of a container after a broken record.
                self._advance(self._position + 1)
            else:
                yield self._value()

    def _array(self) -> Iterator[Row]:
        self._advance(self._position + 1)
        value = None
        while (opening := self._peek()) not in ("]", ""):
            line, value = self._value()
            yield line, value
        if opening:
            self._advance(self._position + 1)
        elif not isinstance(value, Unreadable):
            yield self._line, _CUT_SHORT

    def _object(self, depth: int = 0) -> Generator[Row, None, bool]:
        """Yield the records that its members hold, or else itself. Return whether it held any."""
        start, own, wraps = self._line, dict[str, Any](), False
        self._advance(self._position + 1)
        while (opening := self._peek()) == '"':
            key = self._value()[1]
            if self._peek() != ":":
                break
            self._advance(self._position + 1)
            listed = self._peek() == "["
            may_wrap = self._peek() == "{" and not wraps and depth < _DEEPEST_WRAPPER
            rows = self._array() if listed else self._object(depth + 1) if may_wrap else iter([self._value()])
            first = list(islice(rows, 1))
            if first and holds_records(key, first[0][1], listed, beside=own):
                wraps = True
                yield from _named(chain(first, rows), own.pop("columns", None))
            elif wraps and not listed and isinstance(first[0][1], Unreadable):
                yield from first
            else:
                values = [value for _, value in chain(first, rows)]
                if fault := next((value for value in values if isinstance(value, Unreadable)), None):
                    yield start, fault
                    return wraps
                own[key] = values if listed or len(values) > 1 else values[0]
        if opening == "}":
            self._advance(self._position + 1)
        if wraps:
            yield start, LeftOut([key for key, value in own.items() if is_filled(value)])
            yield from () if opening else [(self._line, _CUT_SHORT)]
        elif opening != "}":
            yield start, Unreadable("not valid JSON (an object is not closed)")
        elif not self._peek() and (table := _by_columns(own)):
            yield from enumerate(table, 1)
        else:
            yield start, own
        return wraps

    def _value(self) -> Row:
        """Decode the next value. After a broken one, go on at the next that opens alike."""
        line = self._line
        if len(self._text) - self._position < 64:  # So that no number is cut in two.
            self._read_more()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._position)
                value = Unreadable(TOO_LARGE) if too_large(self._text[self._position : end]) else value
            except (ValueError, RecursionError) as error:
                oversize = len(self._text) - self._position > MAX_RECORD_BYTES
                if not oversize and _may_be_unfinished(error, self._text) and self._read_more():
                    continue
                value = Unreadable(TOO_LARGE) if oversize else _fault(error)
                end = self._next_record(value)
            self._advance(end)
            return line, value

    def _next_record(self, fault: Unreadable) -> int:
        """Where an object opens with the broken one's first key, or at its indentation."""
        before = self._text[max(self._position - 64, 0) : self._position]
        indent = re.search(r"\n[ \t]*\Z", before)
        first_key = _FIRST_KEY.match(self._text, self._position)
        alike = [re.escape(first_key[0]) if first_key else r"\{", *([rf"(?<={indent[0]})\{{"] if indent else [])]
        while not (found := re.compile("|".join(alike)).search(self._text, self._position + 1)):
            if len(self._text) - self._position > 2 * MAX_RECORD_BYTES:
                raise InputError(f"{self._path}:{self._line}: {fault.cause}, and the next record cannot be found.")
            if not self._read_more():
                return len(self._text)
        return found.start()

    def _peek(self) -> str:
        """The next character after spaces and commas, or nothing at the end of the file."""
        while True:
            self._advance(space.end() if (space := _SPACE.match(self._text, self._position)) else self._position)
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def _advance(self, end: int) -> None:
        self._line += self._text.count("\n", self._position, end)
        self._position = end

    def _read_more(self) -> bool:
        """Drop what has been read, but for its last line's indentation. A long value doubles the buffer each time."""
        dropped = max(self._position - 64, 0)
        more = self._file.read(max(_CHUNK, len(self._text) - self._position))
        self._text, self._position = self._text[dropped:] + more, self._position - dropped
        return bool(more)


def _named(rows: Iterator[Row], columns: Any) -> Iterator[Row]:
    """pandas can write the rows as lists, under a list of `columns`."""
    for line, row in rows:
        yield (
            line,
            dict(zip(columns, row, strict=False)) if isinstance(columns, list) and isinstance(row, list) else row,
        )


def _by_columns(table: dict[str, Any]) -> list[dict[str, Any]]:
    """The rows of a table that is stored as a list, or an object by row number, for each column."""
    numbered = [cells for cells in table.values() if isinstance(cells, dict) and all(map(str.isdigit, cells))]
    if len(numbered) < len(table) and not all(isinstance(cells, list) for cells in table.values()):
        return []
    columns = [list(cells.values()) if isinstance(cells, dict) else cells for cells in table.values()]
    if len({*map(len, columns)}) != 1 or any(map(holds_turns, columns)) or (len(table) == 1 and usual([*table], TURNS)):
        return []
    return [dict(zip(table, cells, strict=True)) for cells in zip(*columns, strict=True)]


def _may_be_unfinished(error: Exception, text: str) -> bool:
    return isinstance(error, json.JSONDecodeError) and (error.pos > len(text) - 256 or "Unterminated" in error.msg)


def _fault(error: Exception) -> Unreadable:
    if isinstance(error, RecursionError):
        return Unreadable("the JSON is nested deeper than Python allows (about 1,000 levels)")
    return Unreadable(f"not valid JSON ({getattr(error, 'msg', 'a number is too long').removesuffix(' at')})")
