"""What the commands after curation read: a curated folder, a selection, or raw files, which are masked first."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import polars as pl

from penjing.core.errors import InputError
from penjing.core.folder import StrPath, file_hash, finish, read_jsonl, read_manifest, user_path, write_jsonl
from penjing.core.progress import say
from penjing.core.records import as_messages
from penjing.core.settings import Settings, fingerprint
from penjing.curation.ingest import build_records, raw_shards
from penjing.curation.recipe import Recipe, load_recipe
from penjing.formats.files import InputFile, as_list, find_files, format_of
from penjing.formats.read import read_files
from penjing.formats.shapes import ReadSettings
from penjing.text.split import answered, language
from penjing.text.units import sequence_hash, units
from penjing.workflows.curation import CURATED, Inputs, apply_decisions, curated_folder

Record = dict[str, Any]
MODEL = "model"
"""The kind of folder that holds a model."""
_DERIVED = {"selection": "selected.jsonl", "distillation": "train.jsonl"}
_HELD_OUT_ONE_IN = 20


class ReadingSettings(Settings):
    read: ReadSettings = ReadSettings()


@dataclass(frozen=True)
class Data:
    name: str
    train: Callable[[], Iterator[Record]]
    valid: Callable[[], Iterator[Record]]
    recipe: Recipe | None
    """None for raw files."""
    fingerprint: str
    provenance: dict[str, Any]
    labels: Sequence[str] = ()
    """If every answer is one of a few labels."""

    def everything(self) -> Iterator[Record]:
        return chain(self.train(), self.valid())

    def split(self) -> tuple[list[Record], list[Record]]:
        """Both parts. Where there are too few records for both, the last question, or a lone document's end, is
        held out.
        """
        train, valid = list(self.train()), list(self.valid())
        if (train and valid) or not (records := train + valid):
            return train, valid
        if len(records) == 1 and (text := records[0].get("text")):
            cut = len(text) - len(text) // _HELD_OUT_ONE_IN
            return [records[0] | {"text": text[:cut]}], [records[0] | {"text": text[cut:]}]
        last = question_of(records[-1])
        others = [record for record in records if question_of(record) != last]
        return (others, [record for record in records if question_of(record) == last]) if others else (records, [])


def open_data(given: StrPath, read: ReadSettings | None = None) -> Data:
    path = user_path(given)
    return _stored(path) or _raw(_stem(path), find_files(given)[0], read or ReadSettings())


def open_sources(inputs: Inputs, read: ReadSettings) -> list[Data]:
    """Each curated folder and each file of records is a source. Single documents make one source with their folder."""
    sources: list[Data] = []
    groups: dict[Path, list[InputFile]] = defaultdict(list)
    for given in as_list(inputs):
        if stored := _stored(user_path(given)):
            sources.append(stored)
            continue
        for file in find_files(given)[0]:
            page = not file.named and format_of(file.path) in ("html", "text")
            groups[file.path.resolve().parent if page else file.path].append(file)
    sources += [_raw(_stem(place), files, read) for place, files in groups.items()]
    names = [source.name for source in sources]
    return [
        source
        if names.count(source.name) == 1
        else replace(source, name=f"{source.name}-{names[: n + 1].count(source.name)}")
        for n, source in enumerate(sources)
    ]


def write_derived(
    folder: Path, train: list[Record], valid: list[Record], source: Data, summary: dict[str, Any]
) -> dict[str, Any]:
    """Finish a selection or a distillation, so that `open_data` reads it as it would its `source`."""
    write_jsonl(folder / _DERIVED[read_manifest(folder)["kind"]], train)
    write_jsonl(folder / "valid.jsonl", valid)
    settings = source.recipe and source.recipe.model_dump(mode="json")
    return finish(folder, summary, settings=settings, data=source.provenance, labels=source.labels)


def language_of(source: Data) -> str:
    sample = "".join(text_of(record)[:100] for record in islice(source.everything(), 40))
    return str(pl.select(language(pl.lit(sample))).item())


def text_of(record: Record) -> str:
    return str(record.get("text") or "\n".join(m["content"] for m in record["messages"] if m["role"] != "system"))


def question_of(record: Record) -> str:
    return str(record.get("text") or next(m["content"] for m in record["messages"] if m["role"] == "user"))


def _stem(path: Path) -> str:
    return path.resolve().name.partition(".")[0]


def _stored(folder: Path) -> Data | None:
    manifest = read_manifest(folder)
    if manifest.get("kind") in _DERIVED:
        if not manifest["finished"]:
            raise InputError(f"{folder}: its run did not finish. Run the same command again to carry on.")
        train, provenance = folder / _DERIVED[manifest["kind"]], manifest["data"]
    elif manifest.get("kind") in (CURATED, "run"):
        folder, _ = curated_folder(folder)
        summary, manifest = apply_decisions(folder), read_manifest(folder)
        train = folder / "train.jsonl"
        provenance = {
            "curated": True,
            "routes": summary["routes"],
            "tiers": summary["tiers"],
            "inputs": len(manifest["inputs"]),
        }
    else:
        return None
    recipe = Recipe.resolve(manifest["settings"]) if manifest["settings"] else None
    files = train, folder / "valid.jsonl"
    return Data(
        _stem(folder),
        partial(read_jsonl, files[0]),
        partial(read_jsonl, files[1]),
        recipe,
        fingerprint(*map(file_hash, files)),
        provenance,
        manifest.get("labels") or (),
    )


def _raw(name: str, files: Sequence[InputFile], read: ReadSettings) -> Data:
    say(f"{name}: not curated. Private details are masked, but nothing is deduplicated, filtered or checked for risk.")
    general = load_recipe("general")
    packs = general.load_packs()
    only_shard: list[pl.DataFrame] = []

    def shards() -> Iterator[pl.DataFrame]:
        """Input that fits one shard is read once."""
        if only_shard:
            yield only_shard[0]
            return
        unusable = number = 0
        for number, shard in enumerate(raw_shards(read_files(files, Path.cwd(), read, pl.thread_pool_size())), 1):  # noqa: B007
            records = build_records(shard, packs, general.clean)
            unusable += records["defect"].count()
            usable = records.filter(pl.col("defect").is_null()).with_columns(answered(pl.col("turns")))
            usable = usable.with_columns(
                held_out=sequence_hash(units(usable["turns"].list.first())) % _HELD_OUT_ONE_IN == 0
            )
            yield usable
        only_shard.extend([usable] if number == 1 else [])
        if unusable:
            say(
                f"{name}: left out {unusable:,} records that are unreadable or "
                "lack an answer. `penjing curate` lists them."
            )

    def records(held_out: bool) -> Iterator[Record]:
        for shard in shards():
            for digest, document, system, turns in (
                shard.filter(held_out=held_out).select("digest", "document", "system", "turns").rows()
            ):
                yield {"id": digest, **({"text": turns[0]} if document else {"messages": as_messages(turns, system)})}

    identity = fingerprint([file_hash(file.path) for file in files], read, packs)
    return Data(
        name, partial(records, False), partial(records, True), None, identity, {"curated": False, "inputs": len(files)}
    )
