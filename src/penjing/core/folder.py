"""Output folders: claimed before use, written atomically, and marked with a format version."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from penjing import __version__
from penjing.core.errors import DiskFullError, InputError, is_disk_full

FORMAT_VERSION = 3
PACKAGE: Path = Path(__file__).parent.parent
StrPath = str | os.PathLike[str]
Inputs = StrPath | Iterable[StrPath]
MANIFEST = "manifest.json"
TRAINED = "trained.jsonl"
"""In a model's folder: the records that it was trained on."""
CURATED, MODEL = "curated folder", "model"
"""Kinds of output folder."""
_Summary = TypeVar("_Summary", bound=dict[str, Any])
_LOCK = ".penjing.lock"


def user_path(given: StrPath) -> Path:
    """In Python, and in a setting, no shell has expanded `~`."""
    return Path(os.path.expanduser(given))  # noqa: PTH111 (pathlib raises on a name such as ~$book.xlsx)


@contextmanager
def atomic(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path that takes the name `path` only once it is written whole.

    A `durable` file also outlives a power cut. Work files, which are checked and rebuilt, do without.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
        if durable:
            move_durably(scratch, path)
        else:
            scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def move_durably(source: Path, target: Path) -> None:
    with source.open("rb+") as file:
        os.fsync(file.fileno())
    source.replace(target)
    if os.name == "posix":  # The new name is part of the folder.
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, ensure_ascii=False, indent=2, default=str) + "\n")


def write_jsonl(path: Path, rows: Iterable[object]) -> None:
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise damaged(path) from None


def read_jsonl(path: Path) -> Iterator[Any]:
    """The rows of a JSONL file that Penjing wrote. Users' files go through `penjing.io`."""
    with path.open("rb") as lines:
        try:
            yield from map(json.loads, lines)
        except ValueError:
            raise damaged(path) from None


def damaged(path: Path) -> InputError:
    return InputError(f"{path}: this file is missing or damaged. Run the command that made it again, to rebuild it.")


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
    except OSError:
        return {}
    except InputError:
        if (folder / _LOCK).exists():
            raise InputError(
                f"{folder / MANIFEST}: this file is damaged. Restore it from a backup, or write to a new folder "
                "(and copy decisions.sqlite into it afterwards, if there is one)."
            ) from None
        return {}
    if not isinstance(manifest, dict) or "penjing" not in manifest:
        return {}
    check_version(manifest["format_version"], folder)
    return manifest


def update_manifest(folder: Path, **fields: object) -> None:
    stamp = {"penjing": __version__, "format_version": FORMAT_VERSION}
    write_json(folder / MANIFEST, read_manifest(folder) | stamp | fields)


def finish(folder: Path, summary: _Summary, **manifest: object) -> _Summary:
    """Write the summary, then mark the folder as finished."""
    write_json(folder / "summary.json", summary)
    update_manifest(folder, **manifest, finished=True)
    return summary


@contextmanager
def claim(output: StrPath, kind: str) -> Iterator[Path]:
    """Hold `output` for one run. It must be new, empty, or a folder of this kind that Penjing made."""
    folder = user_path(output)
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"{folder}: this is a file, or a link that leads nowhere. Give -o a folder.")
    if not is_text(os.path.realpath(folder)):
        raise InputError(f"{folder}: this path is not valid UTF-8. Give -o another folder.")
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
        try:
            if found is None:
                update_manifest(folder, kind=kind, finished=False)
            yield folder
        except Exception as error:
            if is_disk_full(error):
                raise DiskFullError(
                    f"{folder}: No space left on the disk. Free some, and run the same command again to carry on."
                ) from None
            raise


def is_text(name: str) -> bool:
    """Python spells the bytes of a name that is not UTF-8 as surrogates, which no library takes."""
    return not any("\ud800" <= character <= "\udfff" for character in name)
