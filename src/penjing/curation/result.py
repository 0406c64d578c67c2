"""What a curation returns: its figures, and the way to its records."""

from dataclasses import field
from pathlib import Path
from typing import Any

import polars as pl

from penjing.core.errors import InputError
from penjing.core.folder import CURATED, StrPath, read_jsonl, read_manifest, user_path
from penjing.core.records import Route
from penjing.core.result import Result
from penjing.curation.recipe import Recipe
from penjing.io.ledger import reading_ledger, scan_ledger
from penjing.reviewing.explain import Explanation, explain_records


class Curation(Result):
    folder: Path = field(repr=False)
    records: int
    documents: int
    routes: dict[str, int]
    reasons: dict[str, int]
    stages: dict[str, dict[str, float]]
    tiers: dict[str, int]
    rewritten: int
    private: dict[str, int]
    languages: dict[str, int]
    review_hours: float
    review: dict[str, Any]
    warnings: list[str]
    notes: list[str]
    left_out: dict[str, int] | None = None
    """The input's fields that were not used, each with its number of records."""
    max_doubt_choices: list[dict[str, float]] | None = None
    judge: dict[str, Any] | None = None
    """What the judge was asked, and what came of it."""
    labels: dict[str, dict[str, int]] | None = None
    """From `label_prices`: how many records of `train` and `valid` have each label."""

    @property
    def ledger(self) -> pl.DataFrame:
        """One row for each input record."""
        with reading_ledger(self.folder):
            return scan_ledger(self.folder).collect()

    def route(self, name: str) -> list[dict[str, Any]]:
        """The lines of one of the five files, such as "train"."""
        if name not in list(Route):
            raise InputError(f"{name}: no such route. Choose one of: {', '.join(Route)}.")
        return list(read_jsonl(self.folder / f"{name}.jsonl"))

    def explain(self, query: str) -> Explanation:
        """What became of a record, found by its id, its FILE:LINE or some of its text."""
        return explain_records(self.folder, query, curated_folder(self.folder)[1].load_packs())


def curated_folder(given: StrPath) -> tuple[Path, Recipe]:
    """The folder, or the data folder of a `penjing run`, and its recipe."""
    folder = user_path(given)
    folder = folder / "data" if read_manifest(folder).get("kind") == "run" else folder
    manifest = read_manifest(folder)
    if manifest.get("kind") != CURATED:
        raise InputError(f"{given}: not a curated folder. Make one with `penjing curate`.")
    if "settings" not in manifest or manifest.get("relinking"):
        raise InputError(f"{given}: its curation did not finish. Run the same `penjing curate` again.")
    return folder, Recipe.stored(manifest["settings"])
