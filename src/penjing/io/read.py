"""Read any supported file: choose its reader, and account for the records that cannot be read."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from penjing.core.errors import InputError
from penjing.core.records import Document
from penjing.io.documents import office_document
from penjing.io.files import (
    FORMATS,
    MAX_RECORD_BYTES,
    TABLES,
    TOO_LARGE,
    InputFile,
    format_of,
    open_text,
    read_head,
    too_large,
)
from penjing.io.joins import has_join_column, joined_rows, side_of
from penjing.io.jsons import json_rows
from penjing.io.layouts import ReadSettings, layout_of
from penjing.io.meddialog import is_meddialog, meddialog_records
from penjing.io.raw import ERROR_PAGE, LeftOut, Page, RawRecord, Row, Unreadable
from penjing.io.shapes import to_record, to_records
from penjing.io.tables import NUMBERED, HeaderCheck, arrow_rows, csv_delimiter, csv_rows, numbers, parquet_rows

_HTML = re.compile(r"\s*(?:<\?xml[^>]*>\s*)?<(?:!doctype html|html|head|body)[\s>]", re.IGNORECASE)
_JSON = re.compile(r'\s*(?:\[\s*)?(?:\{\s*"|\[\s*")')
_BINARY = re.compile(r"[\x00-\x08\x0e-\x19\ufffd]")
_EARLY_VERDICT, _CHECKED_RECORDS = 10_000, 50
_MOST_JOINED = 12
_PAGE_CHARACTERS_AT_ONCE = 32 << 20


def read_records(file: InputFile, settings: ReadSettings) -> Iterator[RawRecord]:
    """Every record of the file. Raises `InputError` if it has none, or if most of them are unreadable."""
    count, faults, first_lines = 0, Counter[str](), dict[str, int]()
    for record in _records(file, settings):
        count += 1
        if isinstance(record, Unreadable) and not record.cause.startswith(ERROR_PAGE):
            faults[record.cause] += 1
            first_lines.setdefault(record.cause, record.line)
        if count == _EARLY_VERDICT and faults.total() == count:
            break
        yield record
    # A lone bad page in a folder is one bad record, not a bad input.
    if faults.total() * 2 > count and (file.named or count > 1):
        cause = faults.most_common(1)[0][0]
        share = f"{faults.total():,} of {count:,} records are unreadable: " if count > 1 else ""
        raise InputError(f"{file.path}:{first_lines[cause]}: {share}{cause}.")
    if count == 0 and file.named:
        raise InputError(f"{file.path}: the file holds no records.")


def read_files(
    files: Sequence[InputFile], here: Path, settings: ReadSettings, processes: int
) -> Iterator[tuple[str, RawRecord]]:
    """Each record with its source, and each web page as its main text. Paths start from `here`."""
    waiting: list[tuple[str, RawRecord]] = []
    size = 0
    for file in files:
        source = file.source or str(file.path)
        for record in read_records(file if here == Path.cwd() else _from(here, file), settings):
            if not (waiting or isinstance(record, Page)):
                yield source, record
                continue
            waiting.append((source, record))
            if (size := size + sum(len(turn.content) for turn in record.turns)) > _PAGE_CHARACTERS_AT_ONCE:
                yield from _extracted(waiting, processes)
                waiting, size = [], 0
    yield from _extracted(waiting, processes) if waiting else ()


def _from(here: Path, file: InputFile) -> InputFile:
    return file._replace(path=here / file.path, questions=file.questions and here / file.questions)


def check_files(files: Sequence[InputFile], settings: ReadSettings) -> None:
    """Name all the files that their first records show to be unreadable."""
    faults = []
    for file in files:
        try:
            if file.rows is None and format_of(file.path) not in ("html", "pdf", "docx"):
                first = list(islice(read_records(file, settings), _CHECKED_RECORDS))
                if len(first) == _CHECKED_RECORDS and all(isinstance(record, Unreadable) for record in first):
                    deque(read_records(file, settings), 0)
        except InputError as fault:
            faults.append(str(fault))
    if faults:
        raise InputError(faults[0] if len(faults) == 1 else f"{len(faults)} files cannot be read. {' '.join(faults)}")


def _extracted(records: list[tuple[str, RawRecord]], processes: int) -> Iterator[tuple[str, RawRecord]]:
    """Extraction is Python, which threads would only slow down. Processes pay from a few dozen pages on."""
    from joblib.externals.loky import get_reusable_executor

    from penjing.io.web import main_text

    pages = [record.text for _, record in records if isinstance(record, Page)]
    many = processes > 1 and len(pages) > 32
    texts = get_reusable_executor(processes).map(main_text, pages, chunksize=4) if many else map(main_text, pages)
    for source, record in records:
        if isinstance(record, Page):
            text, link_characters = next(texts)
            record = Document(*record._replace(text=text, link_characters=link_characters))
        yield source, record


def read_rows(path: Path, check: HeaderCheck) -> Iterator[Row]:
    """The rows of a table or JSON file. `check` recognises a table's header."""
    return (row for row in _rows(path, check) if not isinstance(row[1], LeftOut))


def _rows(path: Path, check: HeaderCheck) -> Iterator[Row]:
    match format_of(path):
        case "excel":
            from penjing.io.spreadsheets import spreadsheet_rows

            return spreadsheet_rows(path, check)
        case "parquet":
            return parquet_rows(path)
        case "arrow":
            return arrow_rows(path)
        case _:
            return _text_rows(path, check, *read_head(path))


def _text_rows(path: Path, check: HeaderCheck, head: str, encoding: str) -> Iterator[Row]:
    if not head.strip():
        return
    if _is_binary(head):
        raise InputError(f"{path}: not text in UTF-8, GBK, Big5, UTF-16 or Windows-1252.")
    if format_of(path) == "json" or _JSON.match(head):
        with open_text(path, encoding, _newline(head)) as file:
            yield from json_rows(path, file, head)
        return
    try:
        delimiter = csv_delimiter(head, check)
        with open_text(path, encoding, newline="") as file:
            yield from csv_rows(file, delimiter, check)
    except InputError as error:
        raise InputError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None


def header_check(path: Path, settings: ReadSettings) -> HeaderCheck:
    kind = format_of(path)

    def check(cells: tuple[str, ...]) -> object:
        if kind != "csv" and kind != "excel" and len(cells) < 2:
            raise InputError("a lone word on a line of text is a heading, not a header.")
        layout_of(numbers(cells) if settings.by_number else cells, settings)
        return NUMBERED if settings.by_number else None

    return check


def _records(file: InputFile, settings: ReadSettings) -> Iterator[RawRecord]:
    path, kind, check = file.path, format_of(file.path), header_check(file.path, settings)
    if file.rows is not None:
        yield from map(_as_page, to_records(enumerate(file.rows, 1), settings))
        return
    if file.questions:
        yield from to_records(
            joined_rows(_rows(file.questions, has_join_column), _rows(path, has_join_column)), settings
        )
        return
    if kind in ("pdf", "docx"):
        yield office_document(path, kind)
        return
    if kind == "warc":
        from penjing.io.web import warc_records

        yield from warc_records(path)
        return
    if kind in ("text", "html", None):
        head, encoding = read_head(path)
        if is_meddialog(head):
            with open_text(path, encoding, _newline(head)) as text:
                yield from meddialog_records(text)
            return
        if kind == "html" or _HTML.match(head) or not _holds_rows(path, head, check):
            if kind is None and head.strip() and not _HTML.match(head):
                raise InputError(f"{path}: not a format that Penjing reads ({', '.join(FORMATS)}).")
            yield from _document(path, head, encoding, page=kind == "html")
            return
    yield from map(_as_page, to_records(_rows(path, check), settings))


def with_questions(files: Sequence[InputFile]) -> list[InputFile]:
    """Where a folder has one table of questions and one of their answers, the first becomes a part of the second."""
    tables = defaultdict(list)
    for file in files:
        if file.rows is None and format_of(file.path) in TABLES:
            tables[file.path.parent].append(file.path)
    questions = {}
    for paths in tables.values():
        sides = defaultdict(list)
        for path in paths if 2 <= len(paths) <= _MOST_JOINED else ():
            with suppress(InputError):
                for _, row in islice(read_rows(path, has_join_column), 1):
                    sides[side_of(path, row)].append(path)
        if len(sides["questions"]) == len(sides["answers"]) == 1:
            questions[sides["answers"][0]] = sides["questions"][0]
    return [file._replace(questions=questions.get(file.path)) for file in files if file.path not in questions.values()]


def _holds_rows(path: Path, head: str, check: HeaderCheck) -> bool:
    """Whether a text file is JSON or a table under another name, as a spreadsheet's "Unicode text" is."""
    if _JSON.match(head):
        return True
    if not path.match("*.m*") and re.search(r"(?m)^[^\t,\n]{0,30}[\t,][^\s]", head[:300]):
        with suppress(InputError):
            return csv_delimiter(head[:2000], check) in "\t,"
    return False


def _document(path: Path, head: str, encoding: str, page: bool) -> Iterator[RawRecord]:
    if _is_binary(head):
        yield Unreadable("not text in UTF-8, GBK, Big5, UTF-16 or Windows-1252", 1)
    elif head.strip():
        with open_text(path, encoding, newline=None) as file:
            text = file.read(MAX_RECORD_BYTES + 1)
        if too_large(text):
            yield Unreadable(TOO_LARGE, 1)
        else:
            yield Page(text, line=1) if page else _as_page(to_record(1, text, ReadSettings()))


def _as_page(record: RawRecord) -> RawRecord:
    return Page(*record) if isinstance(record, Document) and _HTML.match(record.text) else record


def _is_binary(head: str) -> bool:
    return len(_BINARY.findall(head[:4096])) * 10 > len(head[:4096])


def _newline(head: str) -> str | None:
    """A bare carriage return ends a line only in a file that has no line feeds."""
    return "\n" if "\n" in head else None
