"""Read the input into shards. Each is cleaned and masked before it is written, so nothing reaches disk unmasked."""

import json
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import polars as pl

from penjing.core.engine import Engine, Table, is_whole, work_file, write_shard
from penjing.core.errors import InputError
from penjing.core.folder import read_json
from penjing.core.packs import Packs
from penjing.core.stage import Stage
from penjing.curation.recipe import Recipe
from penjing.curation.records import Sourced, build_records, defect_rules, held_rules
from penjing.io.archives import on_disk
from penjing.io.files import COMPRESSED, InputFile, format_of
from penjing.io.read import check_files, read_files

SHARD_BYTES = 3 << 20
_LARGEST_SHARD = 4
_SHARD_RECORDS = 50_000
_SHARDS_IN_FLIGHT = 2
_CHECKED_FIRST = 500
"""With more files, checking each first would take long, so it waits until one has been refused."""
_TASK_BYTES = 2 << 20

_Batch = list[tuple[InputFile, object]]
"""Files, each with its version from before it was hashed."""


def ingest(engine: Engine, files: Sequence[InputFile], recipe: Recipe) -> Table:
    """The table of records. `turns` is empty for a record with a `defect` other than a missing answer."""
    versions = [file.version() for file in files]
    hashes = engine.figures["inputs"] = {file.source: file.sha256() for file in files}
    named = [file.named for file in files]
    folder = engine.folder("read", hashes, named, recipe.load_packs(), recipe.read, recipe.clean)
    batches = {folder / f"{n}.json": batch for n, batch in enumerate(_batches(zip(files, versions, strict=True)))}
    for listing in batches:
        if is_whole(listing) and not all(is_whole(folder / name) for name in read_json(listing)):
            listing.unlink()
    here = Path.cwd()  # A cluster's workers have a working folder of their own.
    read = partial(_read, here=here, recipe=recipe, cores=engine.cores)
    unread = [file for listing, batch in batches.items() if not is_whole(listing) for file, _ in batch]
    if 1 < len(unread) <= _CHECKED_FIRST:
        check_files(unread, recipe.read)
    try:
        engine.run("read", {listing: partial(read, batch, listing) for listing, batch in batches.items()})
    except InputError:
        check_files(unread if len(unread) > _CHECKED_FIRST else [], recipe.read)
        raise
    shards = [folder / name for listing in batches for name in read_json(listing)]
    if not shards:
        raise InputError(f"{files[0].path}: no input file holds a record.")
    return Table.of(folder.name, shards)


def raw_shards(records: Iterable[Sourced]) -> Iterator[list[Sourced]]:
    """Small shards first, so that a small input uses every core; then larger, since each compiles the patterns anew."""
    shard: list[Sourced] = []
    size, limit = 0, SHARD_BYTES
    for item in records:
        shard.append(item)
        for _, text in item[1].turns:
            size += 2 * len(text)
        if size >= limit or len(shard) >= _SHARD_RECORDS:
            yield shard
            shard, size, limit = [], 0, min(limit * 3 // 2, _LARGEST_SHARD * SHARD_BYTES)
    if shard:
        yield shard


def record_id() -> pl.Expr:
    """A record's `digest` and its occurrence number, which survive moved and added data."""
    return pl.format("{}-{}", "digest", pl.int_range(1, pl.len() + 1).over("digest")).alias("id")


def _batches(files: Iterable[tuple[InputFile, object]]) -> Iterator[_Batch]:
    """Small files share a task."""
    batch: _Batch = []
    size = 0
    for file, version in files:
        batch.append((file, version))
        if file.rows is None:
            size += _size(file.path)
        if size >= _TASK_BYTES * (16 if format_of(file.path) == "html" else 1):
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _size(path: Path) -> int:
    """Roughly, unpacked. The files of one archive share a task, since it may only be read forwards."""
    return 0 if on_disk(path) != path else path.stat().st_size * (4 if path.suffix in COMPRESSED else 1)


def _read(batch: _Batch, listing: Path, here: Path, recipe: Recipe, cores: int) -> None:
    """While one shard is cleaned and masked, the next is parsed. `listing` then names the shards."""
    packs = recipe.load_packs()

    def write(shard: list[Sourced], path: Path) -> None:
        write_shard(build_records(shard, packs, recipe.clean), path)

    def check_unchanged() -> None:
        for file, version in batch:
            if file._replace(path=here / file.path).version() != version:
                raise InputError(f"{file.path}: it changed while it was being read. Run the command again.")

    names, writing = [], deque[Future[None]]()
    with ThreadPoolExecutor(cores) as pool:
        for number, shard in enumerate(raw_shards(read_files([file for file, _ in batch], here, recipe.read, cores))):
            check_unchanged()
            names.append(f"{listing.stem}-{number}.parquet")
            if not is_whole(path := listing.with_name(names[-1])):
                writing.append(pool.submit(write, shard, path))
            if len(writing) > min(cores, _SHARDS_IN_FLIGHT):
                writing.popleft().result()
        for future in writing:
            future.result()
    check_unchanged()
    with work_file(listing) as scratch:
        scratch.write_text(json.dumps(names))


def _identify(engine: Engine, records: Table, _: None, __: Packs) -> Table:
    return engine.group("ids", _by_digest, _numbered, records)


def _by_digest(records: pl.DataFrame) -> pl.DataFrame:
    return records.select("row", key="digest")


def _numbered(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.rename({"key": "digest"}).select("row", record_id())


IDS: Stage = Stage(
    "ids", _identify, needs=("digest",), gives={"id": pl.String}, rules=lambda _: defect_rules() + held_rules()
)
