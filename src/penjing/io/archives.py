"""Files inside zip and tar archives. One is named `data.zip/part.csv`, and is never unpacked to disk unmasked."""

import io
import tarfile
import threading
import zipfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast

from penjing.core.errors import InputError, first_line

_TAR = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_MOST_TIMES, _ALWAYS_ALLOWED, _MOST_FILES = 200, 256 << 20, 1_000_000
_HELD_WHOLE = 64 << 20
_of_thread = threading.local()


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith((".zip", *_TAR))


def on_disk(path: Path) -> Path:
    """The archive that holds a path, or the path itself."""
    if ".zip" not in (text := str(path).lower()) and ".t" not in text:
        return path
    return next((parent for parent in path.parents if is_archive(parent) and parent.is_file()), path)


def members(archive: Path) -> Iterator[tuple[Path, int]]:
    """Each file with its size. An archive that unpacks past the limit is refused by its headers."""
    limit, total = max(_ALWAYS_ALLOWED, _MOST_TIMES * archive.stat().st_size), 0
    try:
        with _Archive(archive) as opened:
            for count, (name, size) in enumerate(opened.listing(), 1):
                if (total := total + size) > limit or count > _MOST_FILES:
                    raise InputError(
                        f"{archive}: it unpacks to over {_MOST_TIMES} times its size, or over {_MOST_FILES:,} files. "
                        "If you trust it, unpack it yourself."
                    )
                yield archive / name, size
    except (zipfile.BadZipFile, tarfile.TarError, EOFError) as error:
        raise InputError(f"{archive}: not a readable archive: {first_line(error)}.") from None


def open_file(path: Path) -> IO[bytes]:
    """A thread keeps its archive open, and its last small file, since a compressed tar can only be read forwards."""
    if (archive := on_disk(path)) == path:
        return path.open("rb")
    version = archive, archive.stat().st_mtime_ns
    if getattr(_of_thread, "version", None) != version:
        _of_thread.version, _of_thread.opened, _of_thread.last = version, _Archive(archive), (None, b"")
    if _of_thread.last[0] != path:
        try:
            file, size = _of_thread.opened.open(path.relative_to(archive))
            if size > _HELD_WHOLE:
                return cast(IO[bytes], file)
            _of_thread.last = path, file.read()
        except (zipfile.BadZipFile, tarfile.TarError, RuntimeError) as error:  # A password, too.
            raise InputError(f"{path}: cannot be read: {first_line(error)}.") from None
    return io.BufferedReader(io.BytesIO(_of_thread.last[1]))


class _Archive:
    def __init__(self, path: Path) -> None:
        self._file = tarfile.open(path) if path.name.lower().endswith(_TAR) else zipfile.ZipFile(path)  # noqa: SIM115
        self._entries: dict[Path, tuple[Any, int]] = {}

    def __enter__(self) -> "_Archive":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def listing(self) -> Iterator[tuple[Path, int]]:
        entries: Iterator[tuple[Any, str, int]]
        if isinstance(self._file, zipfile.ZipFile):
            entries = ((it, _zip_name(it), it.file_size) for it in self._file.infolist() if not it.is_dir())
        else:
            entries = ((it, it.name, it.size) for it in self._file if it.isfile())
        for entry, name, size in entries:
            inside = Path(*(part for part in PurePosixPath(name).parts if part not in ("/", "..")))
            while inside in self._entries:  # An archive may hold one name twice.
                inside = inside.with_name(f"again-{inside.name}")
            self._entries[inside] = entry, size
            yield inside, size

    def open(self, name: Path) -> tuple[IO[bytes], int]:
        if not self._entries:
            deque(self.listing(), 0)
        entry, size = self._entries[name]
        file = self._file.open(entry) if isinstance(self._file, zipfile.ZipFile) else self._file.extractfile(entry)
        return cast(IO[bytes], file), size


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """Without the flag for UTF-8, a name is in its writer's own encoding: UTF-8 on macOS, GBK on Chinese Windows."""
    if entry.flag_bits & 0x800:
        return entry.filename
    raw = entry.filename.encode("cp437", "replace")
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("gb18030", "replace")
