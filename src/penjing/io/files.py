"""Find input files, and open them as bytes or text whatever their compression and encoding."""

import bz2
import glob
import gzip
import hashlib
import io
import lzma
import os
import re
import sys
from collections.abc import Container, Iterator, KeysView, ValuesView
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple, cast
from zipfile import BadZipFile
from zlib import error as ZlibError

import charset_normalizer

from penjing.core.errors import InputError, first_line
from penjing.core.folder import file_hash, is_text, read_manifest, user_path
from penjing.core.hub import cached_or_fetched
from penjing.io.archives import is_archive, members, on_disk, open_file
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
    "arrow": (".arrow", ".feather"),
    "text": (".txt", ".md", ".markdown"),
    "html": (".html", ".htm", ".xhtml", ".shtml"),
    "warc": (".warc", ".wet"),
    "pdf": (".pdf",),
    "docx": (".docx",),
}
TABLES = ("json", "csv", "excel", "parquet", "arrow")
"""The formats that hold rows."""
COMPRESSED = (".gz", ".zst", ".zstd", ".bz2", ".xz")
_HUB = "hf:"
_ENCODINGS = ["utf_8", "gb18030", "cp950", "utf_16", "utf_16_le", "cp1252"]
_HIDDEN = (".", "~$", "__MACOSX")
_DESCRIPTIONS = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json")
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
    questions: Path | None = None
    """For a file of answers, the file of their questions."""

    def sha256(self) -> str:
        if self.rows is not None:
            return self.rows.sha256()
        if on_disk(self.path) == self.path and not self.questions:
            return file_hash(self.path)
        digest = hashlib.sha256()
        for path in filter(None, (self.path, self.questions)):
            with open_bytes(path) as file:
                while block := file.read(_SAMPLE_BYTES):
                    digest.update(block)
        return digest.hexdigest()

    def version(self) -> object:
        """It changes whenever the file is written to."""
        if self.rows is not None:
            return None
        status = on_disk(self.path).stat()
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
        path = _hub_dataset(given) if isinstance(given, str) and given.startswith(_HUB) else user_path(given)
        if path.is_file() and not is_archive(path):
            found.setdefault(path.resolve(), InputFile(path, named=True))
            continue
        matches = [path] if path.is_dir() or path.is_file() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        if not matches or (path.is_symlink() and not os.path.exists(path)):  # noqa: PTH110
            raise InputError(f"{given}: {'not a regular file' if os.path.lexists(path) else 'no such file or folder'}.")
        files = dict(found for match in matches for found in _walk(match, top=match == path))
        usable = {
            file: None for file, size in files.items() if size and format_of(file) and not _describes(file, files)
        }
        if not usable:
            raise InputError(f"{given}: holds no file that Penjing reads ({', '.join(FORMATS)}).")
        skipped += [file for file in files if file not in usable]
        for file in usable:
            found.setdefault(Path(os.path.realpath(file)), InputFile(file, named=False))
    if not found:
        raise InputError("No input was given. Name a file, a folder or a glob.")
    return list(found.values()), skipped


def _walk(path: Path, top: bool = False) -> Iterator[tuple[Path, int]]:
    """Each file with its size."""
    if is_archive(path) and path.is_file():
        for member, size in members(path):
            if not any(part.startswith(_HIDDEN) for part in member.relative_to(path).parts):
                yield member, size
    elif not path.is_dir():  # A link that leads nowhere counts as a file that was left out.
        yield path, path.stat().st_size if path.is_file() else 0
    elif read_manifest(path):
        # Of Penjing's own output only the training data is input, and only when the folder is asked for by name.
        for name in ("train.jsonl", "valid.jsonl"):
            yield from _walk(path / name) if top and (path / name).exists() else ()
    else:
        for child in sorted(path.iterdir()):
            loops = child.is_symlink() and child.is_dir() and path.resolve().is_relative_to(os.path.realpath(child))
            if not loops and not child.name.startswith(_HIDDEN):
                yield from _walk(child)


def _describes(file: Path, files: Container[Path]) -> bool:
    """Whether a file only describes the data set around it, as `datasets` and the hub write them."""
    card = file.name == "README.md" and any(part.startswith("datasets--") for part in file.parts)
    return (
        card or file.name in _DESCRIPTIONS or (file.name == "state.json" and file.with_name(_DESCRIPTIONS[0]) in files)
    )


def _hub_dataset(name: str) -> Path:
    """`hf:OWNER/NAME`, or `hf:OWNER/NAME/FOLDER` for a part of it."""
    from huggingface_hub import snapshot_download

    parts = name.removeprefix(_HUB).strip("/").removeprefix("datasets/").split("/")
    repository, inside = "/".join(parts[:2]), "/".join(parts[2:])
    download = partial(snapshot_download, repository, repo_type="dataset", allow_patterns=f"{inside}*")
    folder = cached_or_fetched(repository, download)
    return Path(str(folder), inside)


def plain_suffix(path: Path) -> str:
    """Its suffix under any compression."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in COMPRESSED else suffix


def format_of(path: Path) -> str | None:
    return next((kind for kind, suffixes in FORMATS.items() if plain_suffix(path) in suffixes), None)


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    try:
        with open_file(path) as file:
            magic = cast(io.BufferedReader, file).peek(10)[:10]
            if magic.startswith(b"\x1f\x8b"):
                yield cast(IO[bytes], gzip.GzipFile(fileobj=file))
            elif re.match(rb"BZh[1-9]1AY&SY", magic):
                yield cast(IO[bytes], bz2.BZ2File(file))
            elif magic.startswith(b"\xfd7zXZ"):
                yield cast(IO[bytes], lzma.LZMAFile(file))  # noqa: SIM115 (it closes with `file`)
            elif magic.startswith(b"\x28\xb5\x2f\xfd"):
                yield cast(IO[bytes], zstd.ZstdFile(file))
            else:
                yield file
    except (
        PermissionError,
        EOFError,
        ZlibError,
        gzip.BadGzipFile,
        lzma.LZMAError,
        BadZipFile,
        zstd.ZstdError,
    ) as error:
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
    """The start of a text file, and the file's encoding. Checking a file and reading it both ask."""
    return _head(path.absolute(), InputFile(path, named=False).version())


@lru_cache(maxsize=16)
def _head(path: Path, version: object) -> tuple[str, str]:
    with open_bytes(path) as file:
        sample = head = file.read(_SAMPLE_BYTES)
        while sample.isascii() and b"\0" not in head and (more := file.read(_SAMPLE_BYTES)):  # ASCII tells nothing.
            sample = more if more.isascii() else more + file.read(_SAMPLE_BYTES)
    encoding = encoding_of(_whole_characters(sample))
    return _whole_characters(head).decode(encoding, "replace"), encoding


def _whole_characters(sample: bytes) -> bytes:
    if len(sample) < _SAMPLE_BYTES:
        return sample
    return sample[: next((end for end in range(len(sample) - 2, 0, -2) if sample[end] < 0x30), None)]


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
