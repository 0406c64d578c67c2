"""A few records for each reason: a duplicate beside its keeper, and a rewrite beside its original."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from penjing.core.page import Table, clip
from penjing.core.records import describe
from penjing.core.words import Words
from penjing.curation.names import listed, named
from penjing.io.ledger import final_columns, ledger_shards, scan_ledger

Row = dict[str, Any]
_EXAMPLES = 3


def reason_tables(folder: Path, summary: dict[str, Any]) -> Iterator[Table]:
    reasoned = scan_ledger(folder).select("id", "reason", "route", "duplicate_of").drop_nulls("reason")
    wanted = reasoned.group_by("reason").head(_EXAMPLES).collect()
    routes = dict(reasoned.group_by("reason").agg(pl.col("route").unique().sort()).collect().rows())
    records, examples = _rows(folder, {*wanted["id"], *wanted["duplicate_of"].drop_nulls()}), defaultdict(list)
    for record, reason in wanted.select("id", "reason").rows():
        examples[reason].append(records[record])
    for reason, count in summary["reasons"].items():
        title = Words("{} ({}) → {}: {:,} ({:.1%})", "{}（{}）→ {}：{:,} 条（{:.1%}）").format(
            describe(reason)[1], reason, listed([*map(named, routes[reason])]), count, count / summary["records"]
        )
        own = examples[reason]
        columns: dict[str, list[str]] = {
            Words("Where", "位置"): [*map(_place, own)],
            Words("Record", "记录"): [_text(row["original"], _first_change(row)) for row in own],
            Words("The one that was kept", "保留的记录"): [_keeper(records.get(row["duplicate_of"])) for row in own],
            Words("Rewritten as", "改写为"): [clip(row["final"][-1], 300) if row["rewritten"] else "" for row in own],
            Words("Evidence", "依据"): [
                clip(row["evidence"], 160) if row["evidence"] != describe(reason)[1] else "" for row in own
            ],
        }
        shown = {name: cells for name, cells in columns.items() if any(cells)}
        yield Table(list(shown), list(zip(*shown.values(), strict=True)), title)


def _rows(folder: Path, ids: set[str]) -> dict[str, Row]:
    found: dict[str, Row] = {}
    for shard in ledger_shards(folder):
        rows = shard.filter(pl.col("id").is_in(ids)).with_columns(final=final_columns()["turns"])
        found |= {row["id"]: row for row in rows.iter_rows(named=True)}
        if len(found) == len(ids):
            break
    return found


def _first_change(row: Row) -> int:
    """The turn whose rewrite is shown, or else the first answer."""
    return max(min(len(row["final"]), len(row["original"])) - 1, 1) if row["rewritten"] else 1


def _place(row: Row) -> str:
    return f"{Path(row['source']).name}:{row['line']}"


def _text(turns: list[str], answer: int = 1) -> str:
    """The opening question, and one answer with what it answers."""
    return "\n→ ".join(
        clip(turns[n], 300 if n == answer else 120) for n in sorted({0, answer - 1, answer}) if n < len(turns)
    )


def _keeper(row: Row | None) -> str:
    return f"{_place(row)}\n{_text(row['original'])}" if row else ""
