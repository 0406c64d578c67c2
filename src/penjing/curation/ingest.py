"""Read, clean and mask in one pass, so that nothing reaches disk unmasked. Then give each record its id."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from urllib.parse import urlsplit

import polars as pl

from penjing.core.errors import InputError
from penjing.core.folder import read_json, write_json
from penjing.core.records import Reason
from penjing.core.settings import Settings
from penjing.curation.engine import Engine, Table, write_shard
from penjing.curation.rules import LINK_LIST
from penjing.formats.files import InputFile, format_of
from penjing.formats.raw import ASSISTANT, DOCUMENT, SYSTEM, USER, RawRecord
from penjing.formats.read import read_files
from penjing.formats.shapes import ReadSettings
from penjing.text.clean import CleanSettings, clean
from penjing.text.mask import mask
from penjing.text.packs import Packs
from penjing.text.split import language, per_record

SHARD_BYTES = 3 << 20
_LARGEST_SHARD = 4
_SHARD_RECORDS = 50_000
_SHARDS_IN_FLIGHT = 2
_TASK_BYTES = 2 << 20


class Ingest(Settings):
    """All that reading depends on, but for the files."""

    read: ReadSettings
    clean: CleanSettings


def ingest(engine: Engine, files: Sequence[InputFile], hashes: Sequence[str], packs: Packs, how: Ingest) -> Table:
    """The table of records. `turns` is empty for a record with a `defect` other than a missing answer."""
    folder = engine.folder("read", files, hashes, packs, how)
    batches = {folder / f"{number}.json": batch for number, batch in enumerate(_batches(files))}
    here = Path.cwd()  # A cluster's workers have a working folder of their own.
    engine.run(
        "read", {done: partial(_read, batch, here, packs, how, engine.cores, done) for done, batch in batches.items()}
    )
    shards = tuple(folder / name for done in batches for name in read_json(done))
    if not shards:
        raise InputError(f"{files[0].path}: no input file holds a record.")
    return Table(folder.name, shards)


def identify(engine: Engine, records: Table) -> Table:
    """An `id` is the hash of the raw record and its occurrence number, so it survives moved and added data."""
    return engine.group("ids", _digests, _numbered, records.select("digest"))


def _digests(records: pl.DataFrame) -> pl.DataFrame:
    return records.select("row", key="digest")


def _numbered(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.select("row", id=pl.format("{}-{}", "key", pl.col("row").rank("ordinal").over("key")))


def _batches(files: Sequence[InputFile]) -> Iterator[list[InputFile]]:
    """Small files share a task."""
    batch: list[InputFile] = []
    size = 0
    for file in files:
        batch.append(file)
        size += file.path.stat().st_size * (4 if file.path.suffix in (".gz", ".zst") else 1)
        if size >= _TASK_BYTES * (16 if format_of(file.path) == "html" else 1):
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _read(files: list[InputFile], here: Path, packs: Packs, how: Ingest, cores: int, done: Path) -> None:
    """While one shard is cleaned and masked, the next is parsed."""

    def write(shard: list[tuple[str, RawRecord]], path: Path) -> None:
        write_shard(build_records(shard, packs, how.clean), path)

    names, writing = [], deque[Future[None]]()
    with ThreadPoolExecutor(cores) as pool:
        for number, shard in enumerate(raw_shards(read_files(files, here, how.read, cores))):
            names.append(f"{done.stem}-{number}.parquet")
            if not (path := done.with_name(names[-1])).exists():
                writing.append(pool.submit(write, shard, path))
            if len(writing) > min(cores, _SHARDS_IN_FLIGHT):
                writing.popleft().result()
        for future in writing:
            future.result()
    write_json(done, names)


def raw_shards(records: Iterable[tuple[str, RawRecord]]) -> Iterator[list[tuple[str, RawRecord]]]:
    """Small shards first, so that a small input uses every core; then larger, since each compiles the patterns anew."""
    shard: list[tuple[str, RawRecord]] = []
    size, limit = 0, SHARD_BYTES
    for item in records:
        shard.append(item)
        size += 2 * sum(map(len, item[1].texts))
        if size >= limit or len(shard) >= _SHARD_RECORDS:
            yield shard
            shard, size, limit = [], 0, min(limit * 3 // 2, _LARGEST_SHARD * SHARD_BYTES)
    if shard:
        yield shard


def build_records(shard: Sequence[tuple[str, RawRecord]], packs: Packs, settings: CleanSettings) -> pl.DataFrame:
    sources, raws = zip(*shard, strict=True)
    lines, speakers, texts, faults, urls, _, link_characters = zip(*raws, strict=True)
    records = pl.DataFrame(
        {
            "source": strings(sources),
            "line": pl.Series(lines, dtype=pl.Int64),
            "digest": [_record_digest(raw) for raw in raws],
            "document": [tuple(who) == (DOCUMENT,) for who in speakers],
            "site": strings([_site(url) for url in urls]),
            "link_characters": pl.Series(link_characters, dtype=pl.UInt32),
            "fault": mask(clean(strings(faults).fill_null(""), packs, settings), packs)["text"].replace("", None)
            if any(faults)
            else strings(faults),
        }
    ).with_columns(site=pl.coalesce("site", pl.col("source").str.replace(r"[^/\\]*$", "")).hash())
    owners = pl.int_range(len(raws), dtype=pl.UInt32, eager=True).repeat_by(pl.Series([*map(len, texts)])).explode()
    said = pl.DataFrame(
        {
            "record": owners,
            "speaker": pl.Series(list(chain.from_iterable(speakers)), dtype=pl.UInt8),
            "text": clean(strings(list(chain.from_iterable(texts))), packs, settings),
        }
    )
    records = records.hstack(per_record(_turns(said.filter(pl.col("text") != ""), packs), len(raws)))
    records = records.with_columns(pl.col("turns", "private", "notes").fill_null([]))
    count = pl.col("turns").list.len()
    defect = (
        pl.when(pl.col("fault").is_not_null()).then(pl.lit(Reason.UNREADABLE.value))
        .when((count == 0) & pl.col("answers").fill_null(False)).then(pl.lit(Reason.NO_QUESTION.value))
        .when(count == 0, pl.col("link_characters") <= LINK_LIST).then(pl.lit(Reason.EMPTY.value))
        .when((count == 1) & ~pl.col("document")).then(pl.lit(Reason.NO_ANSWER.value))
    )  # fmt: skip
    spoken = language(pl.col("turns").list.head(2).list.join(" "))
    return records.with_columns(defect=defect, language=pl.when(count > 0).then(spoken)).drop("answers")


def _turns(said: pl.DataFrame, packs: Packs) -> pl.DataFrame:
    """Merge each speaker's consecutive messages, mask them, and start each dialogue with the user."""
    speaker, record = pl.col("speaker"), pl.col("record")
    said = said.sort("record", speaker != SYSTEM, maintain_order=True)
    run = ((speaker != speaker.shift()) | (record != record.shift())).fill_null(True).cum_sum()
    turns = said.group_by(run.alias("run"), maintain_order=True).agg(
        record.first(), speaker.first(), pl.col("text").str.join("\n"), merged=pl.len() > 1
    )
    turns = turns.with_columns(mask(turns["text"], packs, turns["record"]))
    # Speakers now alternate, so only an assistant's turn that follows no user's turn comes too early.
    early = (speaker == ASSISTANT) & ((record != record.shift()) | (speaker.shift() != USER)).fill_null(True)
    turns = turns.with_columns(early=early, spoken=(speaker != SYSTEM) & ~early)
    records = turns.group_by("record").agg(
        pl.col("merged", "early").any(),
        turns=pl.col("text").filter("spoken"),
        system=pl.col("text").filter(speaker == SYSTEM).first(),
        private=pl.col("tags").explode(),
        answers=(speaker == ASSISTANT).any(),
    )
    count = pl.col("turns").list.len()
    notes = {
        "consecutive turns merged": pl.col("merged"),
        "opening assistant turn trimmed": pl.col("early"),
        "unanswered last turn trimmed": (count > 1) & (count % 2 == 1),
    }
    listed = pl.concat_list(pl.when(applies).then(pl.lit(note)) for note, applies in notes.items())
    return records.with_columns(notes=listed.list.drop_nulls()).drop("merged", "early")


def strings(values: Sequence[str | None]) -> pl.Series:
    try:
        return pl.Series(values, dtype=pl.String)
    except (UnicodeEncodeError, TypeError):  # Half of an emoji, as an escape in JSON.
        return pl.Series([value and value.encode(errors="ignore").decode() for value in values], dtype=pl.String)


def _record_digest(raw: RawRecord) -> str:
    """Of what the record says and nothing else, so that another format or encoding gives the same id."""
    said = "\0".join([f"{who}{text.strip()}" for who, text in zip(raw.speakers, raw.texts, strict=True) if text])
    return digest(said)


def digest(said: str) -> str:
    return hashlib.sha256(said.replace("\r\n", "\n").encode(errors="ignore")).hexdigest()[:16]


def _site(url: str | None) -> str | None:
    try:
        return (url and (urlsplit(url if "//" in url else f"//{url}").hostname or "").removeprefix("www.")) or None
    except ValueError:
        return None
