"""What the commands after curation read: a curated folder, a selection, or raw files, which are masked first."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from penjing.core.errors import InputError
from penjing.core.folder import CURATED, Inputs, file_hash, finish, read_jsonl, read_manifest, user_path, write_jsonl
from penjing.core.packs import load_packs
from penjing.core.progress import say
from penjing.core.records import Document, Line
from penjing.core.settings import Settings, fingerprint
from penjing.core.split import answered, languages_of
from penjing.core.units import sequence_hash, units
from penjing.curation.ingest import raw_shards
from penjing.curation.recipe import Recipe, load_recipe
from penjing.curation.records import as_records, build_records
from penjing.curation.result import curated_folder
from penjing.curation.review import apply_decisions
from penjing.io.clean import strings
from penjing.io.files import InputFile, as_list, find_files, format_of
from penjing.io.layouts import ReadSettings
from penjing.io.ledger import TRAINABLE, scan_ledger
from penjing.io.memory import as_rows
from penjing.io.preferences import PREFERENCES, as_pair
from penjing.io.read import read_files, with_questions
from penjing.privacy.mask import mask_paths, with_sources

_Summary = TypeVar("_Summary", bound=dict[str, Any])
_DERIVED = {"selection": "selected.jsonl", "distillation": "train.jsonl"}
_HELD_OUT_ONE_IN = 20
_USABLE = pl.col("defect").is_null() & pl.col("held").is_null()


class ReadingSettings(Settings):
    read: ReadSettings = ReadSettings()


@dataclass(frozen=True)
class Data:
    name: str
    train: Callable[[], Iterator[Line]]
    valid: Callable[[], Iterator[Line]]
    recipe: Recipe | None
    """None for raw files."""
    fingerprint: str
    provenance: dict[str, Any]
    labels: Sequence[str] = ()
    """If every answer is one of a few labels."""
    pairs: Callable[[], Iterator[Line]] = lambda: iter(())
    """Its preferences, as in `preferences.jsonl`."""

    def as_preferences(self) -> "Data":
        pairs = list(self.pairs())
        held = _is_held_out(strings([*map(question_of, pairs)])) if pairs else []
        train, valid = ([pair for pair, own in zip(pairs, held, strict=True) if own == side] for side in (False, True))
        return replace(self, train=train.__iter__, valid=valid.__iter__)

    def everything(self) -> Iterator[Line]:
        return chain(self.train(), self.valid())

    def split(self) -> tuple[list[Line], list[Line]]:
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


def open_data(given: Any, read: ReadSettings | None = None) -> Data:
    if as_rows(given) is not None:
        return _raw("memory", find_files(given)[0], read or ReadSettings())
    path = user_path(given)
    return _stored(path) or _raw(_stem(path), find_files(given)[0], read or ReadSettings())


def open_each(given: Any, read: ReadSettings) -> list[Data]:
    """One dataset, or each of a list."""
    return _named_apart([open_data(each, read) for each in as_list(given)])


def open_sources(inputs: Inputs, read: ReadSettings, is_named: Callable[[str], bool] = lambda _: False) -> list[Data]:
    """Each curated folder and each file of records is a source. Single documents make one source with their folder.

    A curated folder falls into the sources that it was made from, if one of those `is_named` and it is not.
    """
    sources: list[Data] = []
    groups: dict[Path, list[InputFile]] = defaultdict(list)
    for given in as_list(inputs):
        if as_rows(given) is None and (stored := _stored(user_path(given))):
            parts = [] if is_named(stored.name) else _parts(stored, user_path(given))
            sources += parts if any(is_named(part.name) for part in parts) else [stored]
            continue
        for file in find_files(given)[0]:
            page = not file.named and format_of(file.path) in ("html", "text")
            groups[file.path.resolve().parent if page else file.path].append(file)
    sources += [_raw(_stem(place), files, read) for place, files in groups.items()]
    return _named_apart(sources)


def _named_apart(sources: list[Data]) -> list[Data]:
    names = [source.name for source in sources]
    return [
        source
        if names.count(source.name) == 1
        else replace(source, name=f"{source.name}-{names[: n + 1].count(source.name)}")
        for n, source in enumerate(sources)
    ]


def _parts(whole: Data, given: Path) -> list[Data]:
    if read_manifest(given)["kind"] in _DERIVED:
        return []
    folder, files = curated_folder(given)[0], defaultdict(list)
    trained = scan_ledger(folder).filter(pl.col("route").is_in(TRAINABLE)).select("id", "source")
    for source in trained.select("source").unique(maintain_order=True).collect().to_series():
        path = Path(source)
        named = path.parent if format_of(path) in ("html", "text") and path.parent.name else path
        files[named.name.partition(".")[0]].append(source)

    def own(lines: Callable[[], Iterator[Line]], name: str) -> Iterator[Line]:
        ids = set(trained.filter(pl.col("source").is_in(files[name])).collect()["id"])
        return (line for line in lines() if line["id"] in ids)

    return [
        replace(
            whole,
            name=name,
            train=partial(own, whole.train, name),
            valid=partial(own, whole.valid, name),
            fingerprint=fingerprint(whole.fingerprint, name),
        )
        for name in files
    ]


def write_derived(folder: Path, train: list[Line], valid: list[Line], source: Data, summary: _Summary) -> _Summary:
    """Finish a selection or a distillation, so that `open_data` reads it as it would its `source`."""
    write_jsonl(folder / _DERIVED[read_manifest(folder)["kind"]], train)
    write_jsonl(folder / "valid.jsonl", valid)
    settings = source.recipe and source.recipe.public_settings()
    return finish(folder, summary, settings=settings, data=source.provenance, labels=source.labels)


def language_of(source: Data) -> str:
    sample = "".join(text_of(record)[:100] for record in islice(source.everything(), 40))
    return languages_of([sample])[0]


def text_of(record: Line) -> str:
    return str(record.get("text") or "\n".join(m["content"] for m in record["messages"] if m["role"] != "system"))


def question_of(record: Line) -> str:
    messages = record.get("messages") or record.get("prompt", ())
    return str(record.get("text") or next(m["content"] for m in messages if m["role"] == "user"))


def _is_held_out(questions: pl.Series) -> Any:
    return sequence_hash(units(questions)) % _HELD_OUT_ONE_IN == 0


def _stem(path: Path) -> str:
    name = Path(os.path.realpath(path)).name.partition(".")[0]
    return mask_paths([Path(name)], load_packs(["privacy"]))[0]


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
            "folder": mask_paths([folder.resolve()], load_packs(["privacy"]))[0],
        }
    else:
        return None
    recipe = Recipe.stored(manifest["settings"]) if manifest["settings"] else None
    files = train, folder / "valid.jsonl"
    hashes = {path.name: file_hash(path) for path in (*files, folder / PREFERENCES) if path.exists()}
    if manifest["kind"] in _DERIVED:
        provenance |= {"derived_by": manifest["kind"], "curated_files": provenance.get("files")}
    return Data(
        _stem(folder),
        partial(read_jsonl, files[0]),
        partial(read_jsonl, files[1]),
        recipe,
        fingerprint(*(hashes[path.name] for path in files)),
        provenance | {"files": hashes},
        manifest.get("labels") or (),
        lambda: read_jsonl(folder / PREFERENCES) if PREFERENCES in hashes else iter(()),
    )


def _raw(name: str, files: Sequence[InputFile], read: ReadSettings) -> Data:
    say(f"{name}: not curated. Private details are masked, but nothing is deduplicated, filtered or checked for risk.")
    general = load_recipe("general")
    packs = general.load_packs()
    files = with_sources(with_questions(files), packs)
    only_shard: list[pl.DataFrame] = []

    def shards() -> Iterator[pl.DataFrame]:
        """Input that fits one shard is read once."""
        if only_shard:
            yield only_shard[0]
            return
        unusable = number = 0
        for number, shard in enumerate(raw_shards(read_files(files, Path.cwd(), read, pl.thread_pool_size())), 1):  # noqa: B007
            records = build_records(shard, packs, general.clean)
            unusable += records.filter(~_USABLE).height
            usable = records.filter(_USABLE).with_columns(answered("turns", "roles"), id="digest")
            usable = usable.with_columns(held_out=_is_held_out(usable["turns"].list.first()))
            yield usable
        only_shard.extend([usable] if number == 1 else [])
        if unusable:
            say(
                f"{name}: left out {unusable:,} records that are unreadable, lack an answer, "
                "hold images or are marked as bad. `penjing curate` lists them."
            )

    def records(held_out: bool) -> Iterator[Line]:
        for shard in shards():
            for record in as_records(shard.filter(held_out=held_out)):
                content = {"text": record.text} if isinstance(record, Document) else record.fields
                yield {"id": record.id, **content}

    def pairs() -> Iterator[Line]:
        without = 0
        for record in (record for shard in shards() for record in as_records(shard)):
            if record.turns[-1].role == "rejected":
                yield as_pair(record.id, record.turns[:-1], record.turns[-1].content)
            else:
                without += 1
        if without:
            say(f"{name}: left out {without:,} records that have no rejected answer.")

    hashes = [file.sha256() for file in files]
    provenance = {
        "curated": False,
        "inputs": len(files),
        "files": {f.source: h for f, h in zip(files, hashes, strict=True)},
    }
    train, valid = partial(records, False), partial(records, True)
    return Data(name, train, valid, None, _raw_fingerprint(hashes, read), provenance, pairs=pairs)


def _raw_fingerprint(hashes: list[str], read: ReadSettings) -> str:
    """Token files, and so checkpoints, are named by it. Its spelling is that of format 1, and must not change."""
    columns = f"question={read.question!r}, answer={read.answer!r}, text={read.text!r}"
    others = read.model_dump(exclude={"question", "answer", "text"}, exclude_defaults=True) or ""
    spelt = f"({hashes}, ReadSettings({columns}{others}), Packs(47ef9acb8bd094e7))"
    return hashlib.sha256(spelt.encode()).hexdigest()[:16]
