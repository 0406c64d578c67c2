"""Was a record trained on? The answer for a model, and for each model that it was made from."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from penjing.core.errors import InputError
from penjing.core.folder import TRAINED, read_jsonl
from penjing.curation.result import curated_folder
from penjing.models.names import lineage
from penjing.reviewing.explain import Explanation, explain_records
from penjing.reviewing.search import is_id


def explain_in_model(model: Path, query: str) -> Explanation:
    """A record is looked for in the curated folders that are still where they were, and otherwise by its id alone."""
    trainings = [(folder, manifest) for folder, manifest in lineage(str(model.resolve())) if manifest.get("data")]
    places = {data["folder"] for _, manifest in trainings for data in manifest["data"].values() if "folder" in data}
    records: list[dict[str, Any]] = []
    matches = 0
    for place in sorted(places):
        with suppress(InputError):
            folder, recipe = curated_folder(place)
            found = explain_records(folder, query, recipe.load_packs())
            records, matches = records + found.records, matches + found.matches
    if not records and not is_id(query):
        raise InputError(
            f"{model}: no record matches in the curated folders that it was trained on, or they have moved. Give an id."
        )
    records = records or [{"id": query, "story": [("record", query)]}]
    for record in records:
        answers = [_answer(folder, manifest, record["id"]) for folder, manifest in reversed(trainings)]
        if (origin := list(lineage(str(model.resolve())))[-1][1].get("base")) and Path(origin).is_absolute():
            answers += (
                [] if Path(origin).exists() else [(None, f"unknown before that, since {Path(origin).name} is gone")]
            )
        record["trained_on"] = any(known for known, _ in answers) or (None if None in dict(answers) else False)
        record["story"] += [("trained on", line) for _, line in answers]
    return Explanation(matches=matches or 1, records=records)


def _answer(folder: Path, manifest: dict[str, Any], record: str) -> tuple[bool | None, str]:
    where = f"in the {manifest['method']} of {folder.name}"
    if not (folder / TRAINED).exists():
        return None, f"unknown {where}, which has no list of records"
    digest = record.partition("-")[0]  # Exact copies share it, and a raw file's record has no more.
    times = sum(row["times"] for row in read_jsonl(folder / TRAINED) if row["id"].startswith(digest))
    return bool(times), f"yes, {'once' if times == 1 else f'{times:,} times'} {where}" if times else f"no, not {where}"
