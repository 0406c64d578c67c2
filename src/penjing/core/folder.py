"""Output folders: claimed before use, written atomically, and marked with a format version."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from penjing import __version__
from penjing.core.errors import InputError

FORMAT_VERSION = 1
PACKAGE = Path(__file__).parent.parent
StrPath = str | os.PathLike[str]
MANIFEST = "manifest.json"
_LOCK = ".penjing.lock"


def user_path(given: StrPath) -> Path:
    """In Python, and in a setting, no shell has expanded `~`."""
    return Path(os.path.expanduser(given))  # noqa: PTH111 (pathlib raises on a name such as ~$book.xlsx)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the name `path` only once it is written whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, ensure_ascii=False, indent=2, default=str) + "\n")


def write_jsonl(path: Path, rows: Iterable[object]) -> None:
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def read_jsonl(path: Path) -> Iterator[Any]:
    """The rows of a JSONL file that Penjing wrote. Users' files go through `penjing.formats`."""
    with path.open("rb") as lines:
        yield from map(json.loads, lines)


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_version(version: int, place: Path) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{place}: stored in format {version}, and this Penjing knows formats up to {FORMAT_VERSION}. "
            "Upgrade Penjing to open it."
        )


def read_manifest(folder: Path) -> dict[str, Any]:
    """The folder's manifest, or nothing if Penjing didn't make the folder."""
    try:
        manifest = read_json(folder / MANIFEST)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    if not isinstance(manifest, dict) or "penjing" not in manifest:
        return {}
    check_version(manifest["format_version"], folder)
    return manifest


def update_manifest(folder: Path, **fields: object) -> None:
    stamp = {"penjing": __version__, "format_version": FORMAT_VERSION}
    write_json(folder / MANIFEST, read_manifest(folder) | stamp | fields)


def finish(folder: Path, summary: dict[str, Any], **manifest: object) -> dict[str, Any]:
    """Write the summary, then mark the folder as finished."""
    write_json(folder / "summary.json", summary)
    update_manifest(folder, **manifest, finished=True)
    return summary


@contextmanager
def claim(output: StrPath, kind: str) -> Iterator[Path]:
    """Hold `output` for one run. It must be new, empty, or a folder of this kind that Penjing made."""
    folder = user_path(output)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: this is a file. Give -o a folder.")
    found = read_manifest(folder).get("kind")
    ours = (_LOCK, f".{MANIFEST}.")  # What a run leaves if it is killed while claiming.
    if found is None and folder.exists() and any(not path.name.startswith(ours) for path in folder.iterdir()):
        raise InputError(f"{folder}: not empty, and not made by Penjing. Give -o a new or empty folder.")
    if found not in (None, kind):
        raise InputError(f"{folder}: holds other output ({found}). Give -o a new folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(f"{folder}: another Penjing run is using it. Wait for that one, or change -o.") from None
    except (PermissionError, NotADirectoryError) as error:
        raise InputError(f"{folder}: {error.strerror}. Give -o a folder that you can write to.") from None
    with held:
        for leftover in folder.glob(".*.partial"):
            leftover.unlink()
        if found is None:
            update_manifest(folder, kind=kind, finished=False)
        yield folder
