"""The two operations that every stage is written against: a *map* over shards, and a *group* by key.

Results are Parquet files in the work folder, under a name made from everything they depend on. A file that matches
its checksum is finished, so resuming and reusing are the same thing. Threads run the tasks, or Ray on a cluster.
"""

import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from penjing.core.folder import PACKAGE, atomic
from penjing.core.progress import progress
from penjing.core.settings import fingerprint

Task = Callable[[], object]
Runner = Callable[[Sequence[Task]], Iterator[object]]
"""Runs tasks, and yields once for each that ends."""

Step = Callable[[pl.DataFrame], pl.DataFrame]
"""A module's function, or a `partial` of one whose arguments have a stable `repr`."""

_SHARDS_PER_PARTITION = 6


class Part(NamedTuple):
    """Some columns of one result, in one file for each shard."""

    key: str
    files: tuple[Path, ...]
    columns: tuple[str, ...]


@dataclass(frozen=True)
class Table:
    """Columns for every record. Its parts stand side by side."""

    parts: tuple[Part, ...]

    @classmethod
    def of(cls, key: str, files: Sequence[Path]) -> "Table":
        return cls((Part(key, tuple(files), tuple(scan(files[:1]).collect_schema())),))

    @property
    def columns(self) -> list[str]:
        return [column for part in self.parts for column in part.columns]

    @property
    def shards(self) -> int:
        return len(self.parts[0].files)

    @property
    def identity(self) -> object:
        return [(part.key, part.columns) for part in self.parts]

    def __add__(self, other: "Table") -> "Table":
        return Table(tuple(sorted(self.parts + other.parts)))  # So that which stage ends first changes no name.

    def select(self, *columns: str) -> "Table":
        parts = [part._replace(columns=tuple(name for name in part.columns if name in columns)) for part in self.parts]
        return Table(tuple(part for part in parts if part.columns))

    def without(self, *columns: str) -> "Table":
        return self.select(*(name for name in self.columns if name not in columns))

    def shard(self, number: int) -> "Table":
        return Table(tuple(part._replace(files=(part.files[number],)) for part in self.parts))

    def scan(self) -> pl.LazyFrame:
        return pl.concat([scan(part.files).select(part.columns) for part in self.parts], how="horizontal")

    def frames(self) -> Iterator[pl.DataFrame]:
        """Shard by shard."""
        for number in range(self.shards):
            parts = [pl.read_parquet(part.files[number], columns=list(part.columns), glob=False) for part in self.parts]
            yield pl.DataFrame([column for part in parts for column in part.iter_columns()])


@contextmanager
def thread_runner() -> Iterator[Runner]:
    """Polars and our compiled loops release the interpreter lock, so threads use every core."""
    pool = ThreadPoolExecutor(pl.thread_pool_size())

    def run(tasks: Sequence[Task]) -> Iterator[object]:
        futures = [pool.submit(task) for task in tasks]
        try:
            yield from (future.result() for future in futures)
        finally:
            for future in futures:
                future.cancel()

    try:
        yield run
    finally:
        pool.shutdown(cancel_futures=True)


class Engine:
    def __init__(self, work: Path, runner: Runner, cores: int) -> None:
        self.work, self.runner = work.resolve(), runner
        self.cores = cores
        """How many a task may use. A cluster gives each task one."""
        self._used: set[Path] = set()
        self.figures: dict[str, Any] = {}
        """What stages found out about the whole corpus. It goes into the manifest."""

    def folder(self, name: str, *depends_on: object) -> Path:
        """Where a result is kept."""
        folder = self.work / "stages" / f"{name.replace(' ', '-')}-{fingerprint(_code_version(), *depends_on)}"
        folder.mkdir(parents=True, exist_ok=True)
        self._used.add(folder)
        return folder

    def run(self, name: str, tasks: dict[Path, Task]) -> None:
        """Run the tasks whose file is missing or damaged."""
        pending = [task for path, task in tasks.items() if not is_whole(path)]
        with progress(name, len(pending), "parts") as advance:
            for _ in self.runner(pending):
                advance()

    def map(self, name: str, step: Step, table: Table, depends_on: object = None) -> Table:
        """Apply `step` to each shard of the table, with a `row` column that is unique overall."""
        folder = self.folder(name, _identity(step), table.identity, depends_on)
        files = [folder / f"{shard}.parquet" for shard in range(table.shards)]
        self.run(name, {file: partial(_map, step, table.shard(n), n, file) for n, file in enumerate(files)})
        return Table.of(folder.name, files)

    def group(self, name: str, keyed: Step, decide: Step, table: Table, depends_on: object = None) -> Table:
        """Make a decision that needs the whole corpus, on narrow rows.

        `keyed` maps each shard to any number of rows with a `key` and a `row`. `decide` meets all the rows that share
        a key, in order of `row`, and returns at most one row for each key and `row`. The result lines up with the
        records: null where nothing came back, and the least value where several keys gave one.
        """
        partitions = max(min(table.shards, 2), -(-table.shards // _SHARDS_PER_PARTITION))
        (spread,) = self.map(f"{name} keys", partial(_partitioned, keyed=keyed, partitions=partitions), table).parts
        folder = self.folder(name, _identity(decide), spread.key, depends_on)
        decided = [folder / f"partition-{number}.parquet" for number in range(partitions)]
        self.run(name, {file: partial(_decide, decide, spread.files, n, file) for n, file in enumerate(decided)})
        files, siblings = [folder / f"{shard}.parquet" for shard in range(table.shards)], table.parts[0].files
        self.run(name, {file: partial(_gather, decided, siblings[n], n, file) for n, file in enumerate(files)})
        return Table.of(folder.name, files)

    def drop_unused(self) -> None:
        for folder in set((self.work / "stages").iterdir()) - self._used:
            shutil.rmtree(folder)


@contextmanager
def work_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path`, with its checksum beside it."""
    with atomic(path, durable=False) as scratch:
        yield scratch
        path.with_name(f"{path.name}.crc").write_bytes(_checksum(scratch))


def is_whole(path: Path) -> bool:
    try:
        return path.with_name(f"{path.name}.crc").read_bytes() == _checksum(path)
    except FileNotFoundError:
        return False


def write_shard(frame: pl.DataFrame, path: Path, row_group_size: int | None = None) -> None:
    with work_file(path) as scratch:
        frame.write_parquet(scratch, compression="lz4", row_group_size=row_group_size)


def scan(files: Sequence[Path]) -> pl.LazyFrame:
    return pl.scan_parquet(list(files), glob=False, hive_partitioning=False)


def _checksum(path: Path) -> bytes:
    return b"%08x" % zlib.crc32(path.read_bytes())


def _rows(shard: int, count: int) -> pl.Series:
    return pl.int_range(shard << 32, (shard << 32) + count, dtype=pl.UInt64, eager=True).alias("row")


def _map(step: Step, table: Table, shard: int, output: Path) -> None:
    (frame,) = table.frames()
    result = step(frame.with_columns(_rows(shard, frame.height)))
    partitions = result["partition"].n_unique() if "partition" in result.columns else 1
    write_shard(result, output, max(result.height // max(partitions, 1), 1024))


def _partitioned(frame: pl.DataFrame, keyed: Step, partitions: int) -> pl.DataFrame:
    rows = keyed(frame).with_columns(partition=(pl.col("key").hash() % partitions).cast(pl.UInt32))
    return pl.concat([rows.clear(), *rows.partition_by("partition")])


def _decide(decide: Step, spread: Sequence[Path], partition: int, output: Path) -> None:
    rows = scan(spread).filter(pl.col("partition") == partition).drop("partition").collect()
    write_shard(decide(rows).sort("row"), output, 1 << 14)


def _gather(decided: Sequence[Path], sibling: Path, shard: int, output: Path) -> None:
    rows = _rows(shard, scan([sibling]).select(pl.len()).collect().item())
    mine = scan(decided).filter(pl.col("row").is_between(shard << 32, ((shard + 1) << 32) - 1)).collect()
    if mine["row"].is_duplicated().any():
        mine = mine.group_by("row").min()
    write_shard(rows.to_frame().join(mine, on="row", how="left", maintain_order="left").drop("row"), output)


def _identity(step: Any) -> object:
    if isinstance(step, partial):
        return _identity(step.func), [(name, _identity(value)) for name, value in sorted(step.keywords.items())]
    if isinstance(step, list | tuple):
        return [_identity(item) for item in step]
    return step.meta.serialize() if isinstance(step, pl.Expr) else getattr(step, "__qualname__", step)


@cache
def _code_version() -> str:
    layers = ("core", "io", "privacy", "safety", "dedup", "quality", "curation")
    sources = sorted(path for layer in layers for path in (PACKAGE / layer).glob("*.py"))
    return fingerprint(pl.__version__, [path.read_bytes() for path in sources])
