"""Choose records by their entropy or length."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from penjing.core.errors import InputError
from penjing.core.folder import PACKAGE, StrPath, atomic, claim, read_json, read_jsonl, read_manifest
from penjing.core.page import Chart, Sections, Table, Text, write_report
from penjing.core.progress import say
from penjing.core.records import Line
from penjing.core.result import Result
from penjing.core.settings import Overrides
from penjing.curation.config import repeatable
from penjing.curation.dataset import open_data, text_of, write_derived
from penjing.models.names import ModelLike, local_name
from penjing.research.entropy import SelectSettings, choose, entropies, mean_losses, token_counts

_NEARLY_ALL = 0.9


class Selection(Result):
    records: int
    selected: int
    languages: dict[str, Any]
    notes: list[str]


@repeatable
def select(data: Any, output: StrPath, *, model: ModelLike, settings: Overrides | None = None) -> Selection:
    """Score each record's entropy under `model`, cluster the scores, and write `selected.jsonl` and `scores.parquet`.

    >>> penjing.select("data", "chosen", model="base", settings={"budget": 5000}).selected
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
            f"No {language} cluster lies within {found['band'][0]:.2f} to "
            f"{found['band'][1]:.2f} nats, so the nearest was taken. "
            f"The clusters: {', '.join(map('{0[records]:,} records at {0[entropy]:.2f}'.format, found['clusters']))}."
            for language, found in languages.items()
            if not found["in_band"] and chosen.cluster is None
        ]
        if len(selected) >= _NEARLY_ALL * len(train) and not chosen.length:
            notes.append(
                f"The band holds {len(selected) / len(train):.0%} of the records, so hardly any are left out. "
                "Give --set budget=N, or a narrower band."
            )
        for note in notes:
            say(note)
        summary = Selection(records=len(train), selected=len(selected), languages=languages, notes=notes)
        write_report(folder, "Selection report", _selection_sections(scores, summary))
        return write_derived(folder, selected, valid, source, summary)


def score_and_choose(
    records: Sequence[Line], model: str, chosen: SelectSettings, work: Path
) -> tuple[pl.DataFrame, dict[str, Any]]:
    score = partial(entropies, model=model, cache=work / "scores.sqlite")
    texts, ids = [*map(text_of, records)], pl.Series("id", [record["id"] for record in records])
    if chosen.length:
        return choose(token_counts(texts, model).insert_column(0, ids), {}, chosen)
    scores = score(texts).insert_column(0, ids)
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


def _selection_sections(scores: pl.DataFrame, summary: dict[str, Any]) -> Sections:
    sections: Sections = {
        "": [
            Text(f"{summary['selected']:,} of {summary['records']:,} records were selected."),
            *map(Text, summary["notes"]),
        ]
    }
    for language, found in summary["languages"].items():
        bins = scores.filter(language=language).group_by((pl.col("entropy") * 10).floor()).len().sort("entropy").rows()
        columns = [(edge / 10, (edge + 1) / 10, count) for edge, count in bins]
        cuts = dict(zip(("band from", "band to"), found["band"], strict=True))
        rows = [
            (n, c["entropy"], c["records"], "chosen" if c["chosen"] else "") for n, c in enumerate(found["clusters"])
        ]
        sections[f"{language}: reference loss {found['reference']}"] = [
            Chart("Entropy", "nats a token", "records", columns={"records": columns}, cuts=cuts),
            Table(["Cluster", "Entropy", "Records", ""], rows),
        ]
    return sections
