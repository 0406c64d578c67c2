"""One record's story: where it came from, what each stage measured and changed, and why it went where it did."""

from pathlib import Path
from typing import Any

import polars as pl

from penjing.core.errors import InputError
from penjing.core.folder import read_manifest
from penjing.core.packs import Packs
from penjing.core.page import clip
from penjing.core.records import Tier, describe
from penjing.core.result import Result
from penjing.io.ledger import final_columns, reading_ledger, scan_ledger
from penjing.reviewing.decisions import DecisionLog
from penjing.reviewing.search import find_ids

_MOST = 5


class Explanation(Result):
    matches: int
    records: list[dict[str, Any]]
    """The ledger rows of the first few matches, each with its `story`."""


def explain_records(folder: Path, query: str, packs: Packs) -> Explanation:
    with reading_ledger(folder):
        rows, matches = _find_records(folder, query.strip(), packs)
    pending = DecisionLog(folder).since(read_manifest(folder).get("decisions_applied", 0))
    for row in rows:
        waiting = [f"{it.action} by {it.reviewer} at {it.time}" for it in pending if it.id == row["id"]]
        row["story"] = story(row) + [("pending", f"{own}; `penjing review --apply` applies it") for own in waiting]
    return Explanation(matches=matches, records=rows)


def _find_records(folder: Path, query: str, packs: Packs) -> tuple[list[dict[str, Any]], int]:
    """The first few ledger rows that match, and how many match in all."""
    ledger = scan_ledger(folder)
    found = find_ids(folder, ledger, query, packs)
    if not found:
        raise InputError(f"{folder}: no record matches. Give an id, a FILE:LINE, or a few words of its text.")
    final = final_columns()
    rows = (
        ledger.filter(pl.col("id").is_in(found[:_MOST]))
        .with_columns(final=final["turns"], final_roles=final["roles"])
        .collect()
        .to_dicts()
    )
    keepers = ledger.filter(pl.col("id").is_in([row["duplicate_of"] for row in rows if row["duplicate_of"]]))
    by_id = {
        keeper["id"]: keeper
        for keeper in keepers.select("id", "source", "line", "route", "original", "roles").collect().to_dicts()
    }
    return [row | {"keeper": by_id.get(row["duplicate_of"])} for row in rows], len(found)


def story(row: dict[str, Any]) -> list[tuple[str, str]]:
    """A label and a line of text for each step."""

    def quoted(roles: list[str], turns: list[str]) -> list[str]:
        return [f"{role}: {clip(turn, 600)}" for role, turn in zip(roles, turns, strict=True)]

    keeper, review = row["keeper"], row["review"]
    measures = {name: row[name] for name in ("length", "repetition", "junk", "density") if row[name] is not None}
    stage, meaning = describe(row["reason"]) if row["reason"] else (None, None)
    outcome = [f"{row['route']}: {row['reason']} ({meaning})" if stage else f"{row['route']}: it passed every stage"]
    if row["evidence"] and stage not in (None, "risk", "review"):
        outcome.append(row["evidence"])
    steps = {
        "record": [f"{row['id']}, from {row['source']}:{row['line']}"],
        "read": quoted(row["roles"], row["original"]) + row["notes"],
        "mask": [f"replaced {', '.join(row['private'])}" if row["private"] else "no private detail found"],
        "dedup": [
            f"duplicate of {keeper['id']} ({keeper['source']}:{keeper['line']}, in {keeper['route']})",
            *quoted(keeper["roles"], keeper["original"]),
        ]
        if keeper
        else ["no duplicate of a kept record"],
        "rules": [", ".join(f"{name} {value}" for name, value in measures.items())] if measures else [],
        "phrases": [f"removed: {clip(phrase)}" for phrase in row["site_phrases"] or ()],
        "risk": _risk_lines(row) if row["risk"] or row["worth"] else [],
        "rewrite": quoted(row["final_roles"], row["final"])[-1:] if row["rewritten"] else [],
        "perplexity": [f"{row['perplexity']} a character, z = {row['perplexity_z']}"] if row["perplexity"] else [],
        "review": [f"{review['action']} by {review['reviewer']} at {review['time']}"] if review else [],
        "route": outcome,
    }
    return [(label if n == 0 else "", line) for label, lines in steps.items() for n, line in enumerate(lines)]


def _risk_lines(row: dict[str, Any]) -> list[str]:
    verdicts = [
        f"{name} {row[name]} (by the {row[f'{name}_by']})" for name in ("urgency", "advice", "worth") if row[name]
    ]
    verdicts += [f"doubt {row['doubt']}"] if row["doubt"] is not None and row["verdict"]["by"] == "reader" else []
    lines = [": ".join(filter(None, [row["risk"], ", ".join(verdicts)]))]
    lines += [f"the judge says: {row['judge_reason']}"] if row["judge_reason"] else []
    lines += [f"the reader saw an emergency, and the judge none: {clip(row['cleared'])}"] if row["cleared"] else []
    for found in row["risk_evidence"] or ():
        level = "urgent" if found["tier"] == Tier.SAFE else found["tier"]
        lines.append(f"{found['rule']} ({level}): {clip(found['span'])}")
    return lines
