"""Label news by prices, and add a teacher's reasoning to labelled records."""

from dataclasses import replace
from typing import Any

import polars as pl

from penjing.core.folder import StrPath, claim, file_hash
from penjing.core.settings import Overrides
from penjing.curation.recipe import load_recipe
from penjing.formats.files import find_files
from penjing.models.generate import generator
from penjing.prepare.distill import DistillSettings, labels_of, reasoned_records
from penjing.prepare.news import label_news
from penjing.prepare.prices import LABELS, PriceSettings, read_prices
from penjing.workflows.curation import CURATED, Inputs, write_curated
from penjing.workflows.data import open_data, write_derived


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
        return write_derived(folder, train + reasoned, valid, replace(source, labels=labels), summary)
