"""JSON as people save it: one record a line, an array, an array inside a wrapper, or records one after another."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from penjing.core.errors import InputError
from penjing.io.files import MAX_RECORD_BYTES, TOO_LARGE, numbered_lines, too_large
from penjing.io.raw import Row, Unreadable
from penjing.io.shapes import ReadSettings, layout_of

_DECODER = json.JSONDecoder(strict=False)
_CHUNK = 1 << 20
_KEY = r'"[^"\\]*"\s*:\s*'
_SCALAR = r'(?:"[^"\\]*"|[\w.+-]+)'
_WRAPPER = re.compile(rf'\s*\{{\s*(?:{_KEY}{_SCALAR}\s*,\s*)*"([^"\\]*)"\s*:\s*\[(?=\s*\{{)')
_KEYED = re.compile(rf"\s*\{{(?!\s*.meta)(?=\s*{_KEY}\{{)")
_BETWEEN = re.compile(rf"(?:[\s,\]}}]+|{_KEY}(?:{_SCALAR}|\[(?:\s*{_SCALAR}\s*,?)*+)?)*+")


def json_rows(path: Path, file: IO[str], head: str) -> Iterator[Row]:
    first, _, rest = head.lstrip().partition("\n")
    if (
        rest.strip()
        and not first.rstrip().endswith(("[", "{", ","))
        and (first.rstrip().endswith("]") or not first.startswith("[{"))
    ):
        return _lines(file)
    return _stream(path, file)


def _lines(file: IO[str]) -> Iterator[Row]:
    for number, line in numbered_lines(file):
        if line is None:
            yield number, Unreadable(TOO_LARGE)
        elif (line := line.strip().strip("\ufeff\x1a")) and not line.startswith(("```", "#", "//")):
            try:
                yield number, _DECODER.decode(line.removesuffix(","))
            except (ValueError, RecursionError) as error:
                yield number, _fault(error)


def _stream(path: Path, file: IO[str]) -> Iterator[Row]:
    """Decode value after value from a sliding buffer. After a broken one, go on at the next that opens alike."""
    text, line = file.read(_CHUNK), 1
    wrapper = _WRAPPER.match(text)
    opening = wrapper if wrapper and not _is_record(re.findall(r'"([^"\\]*)"\s*:', wrapper[0])) else None
    opening = opening or _KEYED.match(text) or re.match(r"\s*\[", text)
    position, counted, ended = opening.end() if opening else 0, 0, False
    while True:
        start = between.end() if (between := _BETWEEN.match(text, position)) else position
        if start == len(text) and ended:
            return
        try:
            value, end = _DECODER.raw_decode(text, start)
            value = Unreadable(TOO_LARGE) if too_large(text[start:end]) else value
        except (ValueError, RecursionError) as error:
            pending = len(text) - position
            if not ended and pending <= MAX_RECORD_BYTES and _cut_short(error, text):
                line += text.count("\n", counted, position)
                more = file.read(max(_CHUNK, pending))
                text, position, counted, ended = text[position:] + more, 0, 0, not more
                continue
            value = Unreadable(TOO_LARGE) if pending > MAX_RECORD_BYTES else _fault(error)
            text += file.read(_CHUNK) if len(text) - start < _CHUNK else ""
            end = _next_record(text, start)
            if end == len(text) and file.read(1):
                place = line + text.count("\n", counted, start)
                raise InputError(f"{path}:{place}: {value.cause}, and the next record cannot be found.") from None
        line, counted = line + text.count("\n", counted, start), start
        yield line, value
        position = end


def _is_record(keys: list[str]) -> bool:
    """Whether an object that opens with these keys is itself a record, and no wrapper."""
    try:
        return bool(layout_of(tuple(key for key in keys if key != "description"), ReadSettings(), whole=False))
    except InputError:
        return False


def _cut_short(error: Exception, text: str) -> bool:
    """Whether more of the file might mend this error."""
    return isinstance(error, json.JSONDecodeError) and (error.pos > len(text) - 256 or "Unterminated" in error.msg)


def _next_record(text: str, start: int) -> int:
    indent = text[max(text.rfind("\n", 0, start) + 1, start - 64) : start]
    first_key = re.compile(r'\{\s*"[^"\\]*"').match(text, start)
    alike = [rf"(?<=\n{indent})\{{"] if not indent.strip() else []
    alike += [re.escape(first_key[0])] if first_key else [r"\{"]
    found = re.compile("|".join(alike)).search(text, start + 1)
    return found.start() if found else len(text)


def _fault(error: Exception) -> Unreadable:
    if isinstance(error, RecursionError):
        return Unreadable("the JSON is nested deeper than Python allows (about 1,000 levels)")
    return Unreadable(f"not valid JSON ({getattr(error, 'msg', 'a number is too long').removesuffix(' at')})")
