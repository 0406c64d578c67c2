"""Find input files, and open them as bytes or text whatever their compression and encoding."""

import glob
import gzip
import io
import os
import re
import sys
from collections.abc import Iterator, KeysView, ValuesView
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple, cast
from zlib import error as ZlibError

import charset_normalizer

from penjing.core.errors import InputError, first_line
from penjing.core.folder import file_hash, is_text, read_manifest, user_path
from penjing.io.memory import Rows, as_rows

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_RECORD_BYTES = 32 << 20
TOO_LARGE = "the record is over the limit of 32 MiB"
FORMATS: dict[str, tuple[str, ...]] = {
    "json": (".jsonl", ".json", ".ndjson"),
    "csv": (".csv", ".tsv"),
    "excel": (".xlsx", ".xlsm", ".xls", ".ods"),
    "parquet": (".parquet",),
    "text": (".txt", ".md", ".markdown"),
    "html": (".html", ".htm", ".xhtml", ".shtml"),
    "warc": (".warc",),
}
_ENCODINGS = ["utf_8", "gb18030", "cp950", "utf_16", "utf_16_le", "cp1252"]
_SAMPLE_BYTES = 1 << 20
_PLAIN_RUN = re.compile(rb"([\x01-\x7f]{24})(?:[\x01-\x7f]{8})++")
"""Long stretches of ASCII, such as a page's scripts, say nothing of the encoding and would drown what does."""


class InputFile(NamedTuple):
    path: Path
    named: bool
    """The user named this file, rather than a folder or glob that holds it."""
    source: str = ""
    """Its path as the ledger gives it, masked."""
    rows: Rows | None = None
    """For input in memory, which has no file."""

    def sha256(self) -> str:
        return file_hash(self.path) if self.rows is None else self.rows.sha256()

    def version(self) -> object:
        """It changes whenever the file is written to."""
        if self.rows is not None:
            return None
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def as_list(given: Any) -> list[Any]:
    """One path, model or frame as a list of one."""
    several = isinstance(given, list | tuple | set | Iterator | KeysView | ValuesView) and as_rows(given) is None
    return list(given) if several else [given]


def readable_name(path: Path) -> str:
    """A path as text. Archives from Chinese Windows unpack to names in GBK."""
    parts = [part if is_text(part) else os.fsencode(part).decode("gb18030", "replace") for part in path.parts]
    return str(Path(*parts))


def find_files(inputs: Any) -> tuple[list[InputFile], list[Path]]:
    """The files to read, each once, and the files in folders that are empty or in no known format."""
    found: dict[Path, InputFile] = {}
    skipped: list[Path] = []
    listed = list(inputs) if isinstance(inputs, Iterator) else inputs
    for number, given in enumerate(as_list(listed), 1):
        if (rows := as_rows(given)) is not None:
            name = Path("memory" if number == 1 else f"memory-{number}")
            found[name] = InputFile(name, named=True, rows=rows)
            continue
        if not isinstance(given, str | os.PathLike):
            raise InputError(f"An input of type {type(given).__name__} is neither a path, a frame nor a list of rows.")
        path = user_path(given)
        if path.is_file():
            found.setdefault(path.resolve(), InputFile(path, named=True))
            continue
        matches = [path] if path.is_dir() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        if not matches or (path.is_symlink() and not os.path.exists(path)):  # noqa: PTH110
            raise InputError(f"{given}: {'not a regular file' if os.path.lexists(path) else 'no such file or folder'}.")
        files = [file for match in matches for file in _walk(match, top=match == path)]
        usable = {file: None for file in files if format_of(file) and file.is_file() and file.stat().st_size}
        if not usable:
            raise InputError(f"{given}: holds no file that Penjing reads ({', '.join(FORMATS)}).")
        skipped += [file for file in files if file not in usable]
        for file in usable:
            found.setdefault(file.resolve(), InputFile(file, named=False))
    if not found:
        raise InputError("No input was given. Name a file, a folder or a glob.")
    return list(found.values()), skipped


def _walk(path: Path, top: bool = False) -> Iterator[Path]:
    if not path.is_dir():  # A link that leads nowhere counts as a file that was left out.
        yield path
    elif read_manifest(path):
        # Of Penjing's own output only the training data is input, and only when the folder is asked for by name.
        yield from (file for name in ("train.jsonl", "valid.jsonl") if top and (file := path / name).exists())
    else:
        for child in sorted(path.iterdir()):
            loops = child.is_symlink() and child.is_dir() and path.resolve().is_relative_to(os.path.realpath(child))
            if not loops and not child.name.startswith((".", "~$", "__MACOSX")):
                yield from _walk(child)


def format_of(path: Path) -> str | None:
    name = path.name.lower().removesuffix(".gz").removesuffix(".zst").removesuffix(".zstd")
    return next((kind for kind, suffixes in FORMATS.items() if name.endswith(suffixes)), None)


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as file:
            magic = file.peek(4)[:4]
            if magic.startswith(b"\x1f\x8b"):
                yield cast(IO[bytes], gzip.GzipFile(fileobj=file))
            elif magic == b"\x28\xb5\x2f\xfd":
                yield cast(IO[bytes], zstd.ZstdFile(file))
            else:
                yield file
    except (PermissionError, EOFError, ZlibError, gzip.BadGzipFile, zstd.ZstdError) as error:
        raise InputError(f"{path}: cannot be read: {first_line(error)}.") from None


def encoding_of(data: bytes) -> str:
    data = _PLAIN_RUN.sub(rb"\1", data)
    # The detector rules UTF-8 out for a single broken character, which should cost one record and not the file.
    if (lenient := data.decode(errors="replace")).count("\ufffd") * 10 < len(lenient) - len(
        lenient.encode("ascii", "ignore")
    ):
        return "utf_8_sig"
    match = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, preemptive_behaviour=False, threshold=1).best()
    return "utf_8_sig" if match is None or match.encoding == "utf_8" else match.encoding


def read_head(path: Path) -> tuple[str, str]:
    """The start of a text file, and the file's encoding."""
    with open_bytes(path) as file:
        head = file.read(_SAMPLE_BYTES)
    if len(head) == _SAMPLE_BYTES:  # End the sample between two characters.
        head = head[: next((end for end in range(len(head) - 2, 0, -2) if head[end] < 0x30), None)]
    encoding = encoding_of(head)
    return head.decode(encoding, "replace"), encoding


@contextmanager
def open_text(path: Path, encoding: str, newline: str | None) -> Iterator[IO[str]]:
    with open_bytes(path) as file:
        yield io.TextIOWrapper(file, encoding, errors="replace", newline=newline)


def numbered_lines(file: IO[str]) -> Iterator[tuple[int, str | None]]:
    """Each line with its number. A line past the record limit is never held whole, and comes as None."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD_BYTES + 1), ""), 1):
        if not too_large(line):
            yield number, line
            continue
        while line and not line.endswith("\n"):
            line = file.readline(MAX_RECORD_BYTES)
        yield number, None


def too_large(text: str) -> bool:
    return len(text) * 4 > MAX_RECORD_BYTES and len(text.encode(errors="replace")) > MAX_RECORD_BYTES
