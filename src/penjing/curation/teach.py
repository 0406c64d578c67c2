"""The command: teach a reader from the verdicts that judges and reviewers gave in curated folders."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from penjing.core.errors import InputError
from penjing.core.folder import Inputs, StrPath, claim, finish
from penjing.core.records import Tier, Worth, as_turns
from penjing.core.result import Result
from penjing.core.settings import Overrides, Settings
from penjing.curation.config import repeatable
from penjing.curation.result import curated_folder
from penjing.curation.review import apply_decisions
from penjing.io.ledger import reading_ledger, scan_ledger
from penjing.safety.teaching import Lesson, lesson_from, teach_reader

_TEACHERS = ["judge", "reviewer"]


class Teaching(Result):
    verdicts: int
    held_out: int
    agreement: dict[str, dict[str, float]]
    """For the shipped and the taught reader, on the held-out verdicts."""


@repeatable
def teach(folders: Inputs, output: StrPath, *, settings: Overrides | None = None) -> Teaching:
    """Write a reader for `curate`'s setting `reader`, on top of the one that the folders' recipe ships.

    >>> penjing.teach(["judged"], "my-reader").agreement
    """
    Settings.resolve(settings)
    opened = [curated_folder(folder) for folder in ([folders] if isinstance(folders, str | os.PathLike) else folders)]
    if len({recipe.packs for _, recipe in opened}) != 1:
        raise InputError("Give one or more curated folders, all of one recipe.")
    lessons = {tuple(lesson.turns): lesson for path, _ in opened for lesson in _lessons(path)}
    recipe = opened[0][1]
    with claim(output, "reader") as folder:
        figures = teach_reader(list(lessons.values()), folder, recipe.load_packs(), recipe.risk.max_doubt)
        return finish(folder, Teaching(**figures))


def _lessons(folder: Path) -> Iterator[Lesson]:
    apply_decisions(folder)
    taught = pl.any_horizontal(pl.col("urgency_by", "advice_by", "worth_by").is_in(_TEACHERS))
    with reading_ledger(folder):
        records = scan_ledger(folder).filter(taught | pl.col("review").is_not_null(), pl.col("duplicate_of").is_null())
        rows = records.collect().to_dicts()
    for row in rows:
        if any(row[f"{name}_by"] in _TEACHERS for name in ("urgency", "advice", "worth")):
            yield _as_it_came(row)
        review = row["review"]
        if review and review["route"] == "train" and row["rewritten"]:  # An answer that a reviewer wrote or approved.
            yield Lesson(as_turns(review["roles"], review["turns"]), None, {}, Worth.GOOD.value)


def _as_it_came(row: dict[str, Any]) -> Lesson:
    """Only what a teacher said. A reviewer gives a tier and names no sentence, so only SAFE is of use."""
    lesson = lesson_from(row, as_turns(row["roles"], row["original"]))
    approved = row["worth_by"] == "reviewer" and row["worth"] == Worth.GOOD
    reviewed_safe = row["advice"] == Tier.SAFE and (row["advice_by"] == "reviewer" or approved)
    return lesson._replace(
        urgency=lesson.urgency if row["urgency_by"] in _TEACHERS else None,
        tiers={} if reviewed_safe else lesson.tiers if row["advice_by"] == "judge" else None,
        worth=lesson.worth if row["worth_by"] in _TEACHERS else None,
    )
