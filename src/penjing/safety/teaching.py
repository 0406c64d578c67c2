"""Teach a reader from verdicts, and measure it on some that it has not seen."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from penjing.core.errors import InputError
from penjing.core.folder import atomic
from penjing.core.packs import Packs
from penjing.core.records import LANGUAGES, Tier, Turn, Urgency, Worth
from penjing.core.split import turn_columns
from penjing.safety import taught
from penjing.safety.network import MARKS, WORTHS, as_input
from penjing.safety.ngrams import Floats
from penjing.safety.policy import Policy
from penjing.safety.proposals import doubt
from penjing.safety.reader import read, verdicts
from penjing.safety.sentences import ADVISES, ASKED, in_language, split_dialogues, with_referrals

LEAST_LESSONS = 20


class Lesson(NamedTuple):
    """A record and the verdicts on it. None is what nobody said."""

    turns: Sequence[Turn]
    urgency: str | None
    tiers: dict[str, str] | None
    """Of its risky sentences."""
    worth: str | None
    typical: bool = True
    """It was not picked for being doubtful, so it may be measured on."""

    @property
    def held_out(self) -> bool:
        return self.typical and zlib.crc32(self.turns[0].content.encode()) % 5 == 0

    @property
    def advice(self) -> str | None:
        return None if self.tiers is None else max([Tier.SAFE, *map(Tier, self.tiers.values())], key=list(Tier).index)

    @property
    def is_fit(self) -> bool:
        return self.worth == Worth.GOOD and not self.tiers and self.urgency in (None, Urgency.ROUTINE, Urgency.URGENT)


def lesson_from(row: dict[str, Any], turns: Sequence[Turn]) -> Lesson:
    """From a record's `urgency`, `risk_evidence` and `worth`."""
    risky = [found for found in row["risk_evidence"] or () if found["tier"] in (Tier.CAUTION, Tier.RESTRICT)]
    return Lesson(turns, row.get("urgency"), {found["span"]: found["tier"] for found in risky}, row["worth"])


def teach_reader(lessons: Sequence[Lesson], folder: Path, packs: Packs, max_doubt: float) -> dict[str, Any]:
    """Write a reader into `folder`, and give its agreement. It is measured before it learns from the held-out fifth."""
    if len(lessons) < LEAST_LESSONS:
        raise InputError(f"Teaching needs at least {LEAST_LESSONS} verdicts, and there are {len(lessons)}.")
    held_out = [lesson for lesson in lessons if lesson.held_out]
    _write([lesson for lesson in lessons if not lesson.held_out], folder, packs)
    readers = {"shipped": packs, "taught": packs.with_files(folder.glob("taught-*.npz"))}
    agreement = {name: agreement_on(held_out, own, max_doubt) for name, own in readers.items() if held_out}
    _write(lessons, folder, packs)
    return {"verdicts": len(lessons), "held_out": len(held_out), "agreement": agreement}


def agreement_on(lessons: Sequence[Lesson], packs: Packs, max_doubt: float) -> dict[str, float]:
    """The share of records on which a reader gives the same verdict. `fit` is whether to train on it as it is."""
    reading = read(turn_columns(lesson.turns for lesson in lessons), packs)
    found = verdicts(reading).hstack(doubt(reading, packs, Policy()))
    fit = (pl.col("risk") == Tier.SAFE.value) & (pl.col("doubt").fill_null(0) <= max_doubt)
    found = found.with_columns(pl.col("worth").fill_null(Worth.GOOD.value), is_fit=fit)
    agreement = {}
    for name in ("urgency", "advice", "worth", "is_fit"):
        pairs = zip(found[name], (getattr(lesson, name) for lesson in lessons), strict=True)
        if same := [ours == theirs for ours, theirs in pairs if theirs is not None]:
            agreement[name.removeprefix("is_")] = round(float(np.mean(same)), 3)
    return agreement


def _write(lessons: Sequence[Lesson], folder: Path, packs: Packs) -> None:
    folder.mkdir(exist_ok=True)
    table = with_referrals(split_dialogues(turn_columns(lesson.turns for lesson in lessons)), packs)
    for language in LANGUAGES:
        path, own = folder / taught.file_name(language), in_language(table, language).filter(ASKED | ADVISES)
        path.unlink(missing_ok=True)
        if own["record"].n_unique() >= LEAST_LESSONS // 2:
            given = as_input(own, language, packs)
            weights = taught.fit(given, taught.shipped_logits(given, language, packs), _targets(own, lessons))
            with atomic(path) as scratch, scratch.open("wb") as file:
                np.savez_compressed(file, allow_pickle=False, **weights)


def _targets(table: pl.DataFrame, lessons: Sequence[Lesson]) -> dict[str, Floats]:
    marks = np.full((table.height, len(MARKS)), np.nan, np.float32)
    for row, (record, advises, span) in enumerate(
        table.select("record", ADVISES, pl.col("span").str.strip_chars()).rows()
    ):
        if advises and (tiers := lessons[record].tiers) is not None:
            marks[row, :2] = span in tiers, tiers.get(span) == Tier.RESTRICT
    own = [lessons[record] for record in table["record"].unique(maintain_order=True)]
    # Emergencies are too rare in any sample to learn from, and the shipped reader must not unlearn them.
    urgencies = [[lesson.urgency and lesson.urgency != Urgency.ROUTINE, None, None] for lesson in own]
    worths = [[lesson.worth and lesson.worth == name for name in WORTHS] for lesson in own]
    return {"marks": marks, "urgencies": np.array(urgencies, np.float32), "worths": np.array(worths, np.float32)}
