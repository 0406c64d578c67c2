"""Write `preferences.jsonl` as TRL reads it: the input's own pairs in `train`, and its rewrites and edits."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from penjing.core.folder import write_jsonl
from penjing.core.records import Dialogue, Reason, Route, Turn, as_turns, with_system
from penjing.core.split import has_any
from penjing.io.ledger import final_columns, scan_ledger

PREFERENCES = "preferences.jsonl"


def write_preferences(folder: Path) -> None:
    rewritten = pl.col("rewritten") & (pl.col("reason") != Reason.SHORTENED.value)
    changed = scan_ledger(folder).filter(rewritten | has_any("rejected"), route=Route.TRAIN.value)
    final = {f"final_{name}": column for name, column in final_columns().items()}
    write_jsonl(folder / PREFERENCES, _pairs(changed.select("id", "system", "roles", "original", **final).collect()))


def _pairs(records: pl.DataFrame) -> Iterator[dict[str, Any]]:
    for record, system, roles, original, final, final_roles in records.iter_rows():
        before, after = as_turns(roles, original), as_turns(final_roles, final)
        pairs = list(enumerate(zip(before, after, strict=False)))
        changed = [place for place, (old, new) in pairs if old != new and old.role == new.role == "assistant"]
        if after[-1].role == "rejected":
            kept, worse = after[:-1], after[-1].content
        elif changed and before[changed[-1] - 1] == after[changed[-1] - 1]:  # Both must follow the same question.
            kept, worse = after[: changed[-1] + 1], before[changed[-1]].content
        else:
            continue
        yield as_pair(record, with_system(system, kept), worse)


def as_pair(record: str, turns: Sequence[Turn], rejected: str) -> dict[str, Any]:
    """The last turn is the chosen answer."""
    *prompt, chosen = Dialogue(turns).messages
    return {
        "id": record,
        "prompt": prompt,
        "chosen": [chosen],
        "rejected": [{"role": "assistant", "content": rejected}],
    }
