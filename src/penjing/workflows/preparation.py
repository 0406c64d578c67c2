"""Choose data, label it by prices, and add a teacher's reasoning."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from penjing.core.errors import InputError
from penjing.core.folder import (
    PACKAGE,
    StrPath,
    atomic,
    claim,
    file_hash,
    finish,
    read_json,
    read_jsonl,
    read_manifest,
    write_jsonl,
)
from penjing.core.progress import say
from penjing.core.settings import Overrides
from penjing.curation.recipe import load_recipe
from penjing.formats.files import find_files
from penjing.models.generate import generator
from penjing.models.names import local_name, model_fingerprint
from penjing.prepare.distill import DistillSettings, labels_of, reasoned_records
from penjing.prepare.news import label_news
from penjing.prepare.prices import LABELS, PriceSettings, read_prices
from penjing.prepare.selection import SelectSettings, choose, entropies, mean_losses
from penjing.report.page import Chart, Sections, Table, Text, write_report
from penjing.workflows.curation import CURATED, Inputs, write_curated
from penjing.workflows.data import Data, Record, open_data, text_of


def select(data: StrPath, output: StrPath, *, model: StrPath, settings: Overrides | None = None) -> dict[str, Any]:
    """Score each record's entropy under `model`, cluster the scores, and write `selected.jsonl` and `scores.parquet`.

    >>> penjing.select("data", "chosen", model="base", settings={"budget": 5000})["selected"]
    """
    chosen, name, source = SelectSettings.resolve(settings), local_name(model), open_data(data)
    # A raw file has no `valid` of its own, so all of its records are candidates.
    train, valid = source.split() if source.provenance["curated"] else (list(source.everything()), [])
    if not train:
        raise InputError(f"{data}: holds no record to choose from.")
    with claim(output, "selection") as folder:
        scores, languages = score_and_choose(train, name, chosen, folder / ".work")
        with atomic(folder / "scores.parquet") as scratch:
            scores.write_parquet(scratch)
        selected = [record for record, kept in zip(train, scores["selected"], strict=True) if kept]
        notes = [
            f"No {tongue} cluster lies within {found['band'][0]:.2f} to "
            f"{found['band'][1]:.2f} nats, so the nearest was taken. "
            f"The clusters: {', '.join(map('{0[records]:,} records at {0[entropy]:.2f}'.format, found['clusters']))}."
            for tongue, found in languages.items()
            if not found["in_band"] and chosen.cluster is None and not chosen.length
        ]
        for note in notes:
            say(note)
        summary = {"records": len(train), "selected": len(selected), "languages": languages, "notes": notes}
        write_report(folder, "Selection report", _selection_sections(scores, summary))
        return _derived(folder, "selected.jsonl", selected, valid, source, summary)


def score_and_choose(
    records: Sequence[Record], model: str, chosen: SelectSettings, work: Path
) -> tuple[pl.DataFrame, dict[str, Any]]:
    score = partial(entropies, model=model, cache=work / model_fingerprint(model))
    scores = score([*map(text_of, records)]).insert_column(0, pl.Series("id", [record["id"] for record in records]))
    needed = set(scores["language"])
    references = read_json(Path(model) / "summary.json").get("languages", {}) if read_manifest(Path(model)) else {}
    if chosen.reference_text:
        references |= mean_losses(score([*map(text_of, open_data(chosen.reference_text).everything())]))
    if chosen.reference:
        references = dict.fromkeys(needed, chosen.reference)
    if needed - references.keys():
        references = (
            mean_losses(score([*map(text_of, read_jsonl(PACKAGE / "samples" / "reference.jsonl"))])) | references
        )
    return choose(scores, references, chosen)


def label_prices(news: Inputs, output: StrPath, *, prices: Inputs, settings: Overrides | None = None) -> dict[str, Any]:
    """Label each item up, down or flat by the move after its publication, and write a curated folder split by date.

    >>> penjing.label_prices("news.csv", "labelled", prices="prices/", settings={"horizon": 5})["labels"]
    """
    chosen, recipe = PriceSettings.resolve(settings), load_recipe("finance")
    items, quotes = ([file.path for file in find_files(given)[0]] for given in (news, prices))
    ledger = label_news(items, read_prices(quotes, chosen), recipe, chosen)
    labels = {
        route: {label: ledger.filter(pl.col("original").list.last() == label, route=route).height for label in LABELS}
        for route in ("train", "valid")
    }
    manifest = {
        "settings": recipe.model_dump(mode="json"),
        "price_settings": chosen.model_dump(mode="json"),
        "inputs": {str(path): file_hash(path) for path in items + quotes},
        "stages": ["read", "dedup", "prices"],
        "labels": LABELS,
        "figures": {"labels": labels},
    }
    with claim(output, CURATED) as folder:
        return write_curated(folder, ledger.iter_slices(50_000), manifest)


def distill(data: StrPath, output: StrPath, *, teacher: StrPath, settings: Overrides | None = None) -> dict[str, Any]:
    """Keep each labelled training record, and add one with the teacher's reasoning. The teacher never sees `valid`."""
    chosen, source = DistillSettings.resolve(settings), open_data(data)
    train, valid = source.split()
    labels, asked = labels_of(train + valid), sorted(train, key=lambda record: record["id"])[: chosen.limit]
    packs = (source.recipe or load_recipe("general")).load_packs()
    with claim(output, "distillation") as folder:
        reasoned = reasoned_records(
            asked, labels, generator(teacher, folder / "replies.sqlite"), packs, chosen.max_tokens
        )
        summary = {
            "records": len(train),
            "asked": len(asked),
            "rationales": len(reasoned),
            "dropped": len(asked) - len(reasoned),
        }
        return _derived(folder, "train.jsonl", train + reasoned, valid, source, summary, labels)


def _derived(
    folder: Path,
    name: str,
    train: list[Record],
    valid: list[Record],
    source: Data,
    summary: dict[str, Any],
    labels: Sequence[str] = (),
) -> dict[str, Any]:
    write_jsonl(folder / name, train)
    write_jsonl(folder / "valid.jsonl", valid)
    settings = source.recipe and source.recipe.model_dump(mode="json")
    return finish(folder, summary, settings=settings, data=source.provenance, labels=labels or source.labels)


def _selection_sections(scores: pl.DataFrame, summary: dict[str, Any]) -> Sections:
    sections: Sections = {
        "": [
            Text(f"{summary['selected']:,} of {summary['records']:,} records were selected."),
            *map(Text, summary["notes"]),
        ]
    }
    for tongue, found in summary["languages"].items():
        bins = scores.filter(language=tongue).group_by((pl.col("entropy") * 10).floor()).len().sort("entropy").rows()
        columns = [(edge / 10, (edge + 1) / 10, count) for edge, count in bins]
        cuts = dict(zip(("band from", "band to"), found["band"], strict=True))
        rows = [(n, c["entropy"], c["records"], "chosen" * c["chosen"]) for n, c in enumerate(found["clusters"])]
        sections[f"{tongue}: reference loss {found['reference']}"] = [
            Chart("Entropy", "nats a token", "records", columns=columns, cuts=cuts),
            Table(["Cluster", "Entropy", "Records", ""], rows),
        ]
    return sections
