"""Write `preferences.jsonl` as TRL reads it: each rewritten or edited answer in `train`, against its original."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from penjing.core.folder import write_jsonl
from penjing.core.records import Dialogue, Reason, Route, Turn, as_turns
from penjing.io.ledger import final_columns, scan_ledger

PREFERENCES = "preferences.jsonl"


def write_preferences(folder: Path) -> None:
    changed = scan_ledger(folder).filter(
        "rewritten", pl.col("reason") != Reason.SHORTENED.value, route=Route.TRAIN.value
    )
    final = {f"final_{name}": column for name, column in final_columns().items()}
    write_jsonl(folder / PREFERENCES, _pairs(changed.select("id", "system", "roles", "original", **final).collect()))


def _pairs(records: pl.DataFrame) -> Iterator[dict[str, Any]]:
    for record, system, roles, original, final, final_roles in records.iter_rows():
        before, after = as_turns(roles, original), as_turns(final_roles, final)
        pairs = list(enumerate(zip(before, after, strict=False)))
        changed = [place for place, (old, new) in pairs if old != new and old.role == new.role == "assistant"]
        # The two answers must follow the same question.
        if changed and before[changed[-1] - 1] == after[changed[-1] - 1]:
            place = changed[-1]
            yield {
                "id": record,
                "prompt": Dialogue([Turn("system", system), *after[:place]] if system else after[:place]).messages,
                "chosen": Dialogue([after[place]]).messages,
                "rejected": Dialogue([before[place]]).messages,
            }
