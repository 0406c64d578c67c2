"""One record's story: where it came from, what each stage measured and changed, and why it went where it did."""

import re
from pathlib import Path
from typing import Any

import polars as pl

from penjing.core.errors import InputError
from penjing.core.records import SPEAKERS, Reason
from penjing.curation.ledger import final_turns, scan_ledger
from penjing.report.page import clip
from penjing.text.fold import unfolded_pattern
from penjing.text.mask import mask_text
from penjing.text.packs import Packs

_MOST = 5
_MOST_CHARACTERS = 2000
"""A longer quotation is looked for by its opening."""


def find_records(folder: Path, query: str, packs: Packs) -> tuple[list[dict[str, Any]], int]:
    """The first few ledger rows that match an id, a FILE:LINE or some text, and how many match in all."""
    ledger, query = scan_ledger(folder), query.strip()
    found: list[str] = []
    if re.fullmatch(r"[0-9a-f]{6,16}(-[0-9]+)?", query):
        wanted = pl.col("id") == query if "-" in query else pl.col("id").str.starts_with(query)
        found = ledger.filter(wanted).select("id").collect()["id"].to_list()
    elif place := re.fullmatch(r"(.+):([0-9]{1,15})", query):
        sources = ledger.select(pl.col("source").unique()).collect()["source"]
        tail = Path(place[1]).parts
        named = [
            s for s in sources if Path(s).parts[-len(tail) :] == tail or Path(s).resolve() == Path(place[1]).resolve()
        ]
        before = ledger.filter(pl.col("source").is_in(named), pl.col("line") <= int(place[2])).select(
            "id", "source", "line"
        )
        found = before.filter(pl.col("line") == pl.col("line").max().over("source")).collect()["id"].to_list()
    if not found and query:
        # The ledger holds masked text, so a quotation from the original is masked before it is looked for.
        pattern = unfolded_pattern(mask_text(query, packs)[:_MOST_CHARACTERS])
        said = pl.col("original").list.concat(pl.col("proposed").fill_null([])).list.join("\n")
        found = ledger.filter(said.str.contains(pattern)).select("id").collect(engine="streaming")["id"].to_list()
    if not found:
        raise InputError(f"{folder}: no record matches. Give an id, a FILE:LINE, or a few words of its text.")
    rows = ledger.filter(pl.col("id").is_in(found[:_MOST])).with_columns(final=final_turns()).collect().to_dicts()
    keepers = ledger.filter(pl.col("id").is_in([row["duplicate_of"] for row in rows if row["duplicate_of"]]))
    by_id = {
        keeper["id"]: keeper
        for keeper in keepers.select("id", "source", "line", "route", "original").collect().to_dicts()
    }
    return [row | {"keeper": by_id.get(row["duplicate_of"])} for row in rows], len(found)


def story(row: dict[str, Any]) -> list[tuple[str, str]]:
    """A label and a line of text for each step."""

    def said(turns: list[str]) -> list[str]:
        return [f"{'text' if row['document'] else SPEAKERS[n % 2]}: {clip(turn, 600)}" for n, turn in enumerate(turns)]

    keeper, review = row["keeper"], row["review"]
    measures = {name: row[name] for name in ("length", "repetition", "junk", "density") if row[name] is not None}
    reason = Reason(row["reason"]) if row["reason"] else None
    steps = {
        "record": [f"{row['id']}, from {row['source']}:{row['line']}"],
        "read": said(row["original"]) + row["notes"],
        "mask": [f"replaced {', '.join(row['private'])}" if row["private"] else "no private detail found"],
        "dedup": [
            f"duplicate of {keeper['id']} ({keeper['source']}:{keeper['line']}, in {keeper['route']})",
            *said(keeper["original"]),
        ]
        if keeper
        else ["no duplicate of a kept record"],
        "rules": [", ".join(f"{name} {value}" for name, value in measures.items())] if measures else [],
        "phrases": [f"removed: {clip(phrase)}" for phrase in row["site_phrases"] or ()],
        "risk": [row["verdict"]["risk"]] * bool(row["risk"])
        + [f"{found['rule']} ({found['tier']}): {clip(found['span'])}" for found in row["risk_evidence"] or ()],
        "rewrite": said(row["final"])[-1:] if row["rewritten"] else [],
        "perplexity": [f"{row['perplexity']} a character, z = {row['perplexity_z']}"] if row["perplexity"] else [],
        "review": [f"{review['action']} by {review['reviewer']} at {review['time']}"] if review else [],
        "route": [f"{row['route']}: {f'{reason} ({reason.meaning})' if reason else 'it passed every stage'}"]
        + [row["evidence"]] * bool(row["evidence"] and reason and reason.stage not in ("risk", "review")),
    }
    return [(label if n == 0 else "", line) for label, lines in steps.items() for n, line in enumerate(lines)]
