"""The two operations that every stage is written against: a *map* over shards, and a *group* by key.

Results are Parquet files in the work folder, under a name made from everything they depend on. A file that exists is
finished, so resuming and reusing are the same thing. One process runs the tasks by default, and Ray on a cluster.
"""

import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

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


@dataclass(frozen=True)
class Table:
    """Columns for every record, in one file for each shard."""

    key: str
    files: tuple[Path, ...]
    columns: tuple[str, ...] | None = None

    def select(self, *columns: str) -> "Table":
        return Table(self.key, self.files, columns)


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

    def folder(self, name: str, *depends_on: object) -> Path:
        """Where a result is kept."""
        folder = self.work / "stages" / f"{name.replace(' ', '-')}-{fingerprint(_code_version(), *depends_on)}"
        folder.mkdir(parents=True, exist_ok=True)
        self._used.add(folder)
        return folder

    def run(self, name: str, tasks: dict[Path, Task]) -> None:
        """Run the tasks whose file does not exist yet."""
        pending = [task for path, task in tasks.items() if not path.exists()]
        with progress(name, len(pending), "parts") as advance:
            for _ in self.runner(pending):
                advance()

    def map(self, name: str, step: Step, *tables: Table) -> Table:
        """Apply `step` to each shard of the tables, side by side and with a `row` column that is unique overall."""
        folder = self.folder(name, _identity(step), [(table.key, table.columns) for table in tables])
        files = tuple(folder / f"{shard}.parquet" for shard in range(len(tables[0].files)))
        self.run(name, {file: partial(_map, step, _shard(tables, n), n, file) for n, file in enumerate(files)})
        return Table(folder.name, files)

    def group(self, name: str, keyed: Step, decide: Step, *tables: Table) -> Table:
        """Make a decision that needs the whole corpus, on narrow rows.

        `keyed` maps each shard to any number of rows with a `key` and a `row`. `decide` meets all the rows that share
        a key, in order of `row`, and returns at most one row for each key and `row`. The result lines up with the
        records: null where nothing came back, and the least value where several keys gave one.
        """
        shards = len(tables[0].files)
        partitions = max(min(shards, 2), -(-shards // _SHARDS_PER_PARTITION))
        spread = self.map(f"{name} keys", partial(_partitioned, keyed=keyed, partitions=partitions), *tables)
        folder = self.folder(name, _identity(decide), spread.key)
        decided = [folder / f"partition-{number}.parquet" for number in range(partitions)]
        self.run(name, {file: partial(_decide, decide, spread.files, n, file) for n, file in enumerate(decided)})
        files = tuple(folder / f"{shard}.parquet" for shard in range(shards))
        self.run(name, {file: partial(_gather, decided, tables[0].files[n], n, file) for n, file in enumerate(files)})
        return Table(folder.name, files)

    def drop_unused(self) -> None:
        for folder in set((self.work / "stages").iterdir()) - self._used:
            shutil.rmtree(folder)


def write_shard(frame: pl.DataFrame, path: Path, row_group_size: int | None = None) -> None:
    with atomic(path) as scratch:
        frame.write_parquet(scratch, compression="lz4", row_group_size=row_group_size)


def read_shard(path: Path, columns: Sequence[str] | None = None) -> pl.DataFrame:
    return pl.read_parquet(path, columns=list(columns) if columns else None, glob=False)


def scan(files: Sequence[Path]) -> pl.LazyFrame:
    return pl.scan_parquet(list(files), glob=False, hive_partitioning=False)


def _shard(tables: Sequence[Table], number: int) -> list[tuple[Path, tuple[str, ...] | None]]:
    return [(table.files[number], table.columns) for table in tables]


def _rows(shard: int, count: int) -> pl.Series:
    return pl.int_range(shard << 32, (shard << 32) + count, dtype=pl.UInt64, eager=True).alias("row")


def _map(step: Step, parts: list[tuple[Path, tuple[str, ...] | None]], shard: int, output: Path) -> None:
    frame = pl.DataFrame([column for part in parts for column in read_shard(*part).iter_columns()])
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
    return getattr(step, "__qualname__", step)


@cache
def _code_version() -> str:
    layers = ("core", "formats", "text", "curation")
    sources = sorted(path for layer in layers for path in (PACKAGE / layer).glob("*.py"))
    return fingerprint(pl.__version__, [path.read_bytes() for path in sources])
