"""The figures of a curated folder, all taken from its ledger."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import polars as pl

from penjing.core.records import Reason, Route, Tier, describe
from penjing.curation.notes import notes, warnings
from penjing.io.ledger import TRAINABLE, final_columns, scan_ledger
from penjing.reviewing.decisions import Decision, DecisionLog
from penjing.reviewing.queues import review_figures

_NEEDED_QUEUES = ("crisis", "cleared", "restrict", "caution", "audit")
_MOST_NAMED = 200
_DOUBT_CHOICES = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


def summarize(folder: Path, manifest: dict[str, Any], log: list[Decision]) -> dict[str, Any]:
    ledger = scan_ledger(folder)
    table = ledger.group_by("route", "reason", "risk", "language", "rewritten", "document").len().collect()
    records = int(table["len"].sum())

    def tally(column: str, among: pl.DataFrame = table) -> Counter[str]:
        return Counter(dict(among.drop_nulls(column).group_by(column).agg(pl.col("len").sum()).sort(column).rows()))

    routes, reasons, tiers = tally("route"), tally("reason"), tally("risk")
    removed = tally("reason", table.filter(~pl.col("route").is_in(TRAINABLE)))
    stages = {}
    listed = list(dict.fromkeys([*map(str, Reason), *reasons]))
    by_stage = defaultdict(list)
    for reason in listed:
        by_stage[describe(reason)[0]].append(reason)
    for stage, own in by_stage.items():
        hits, lost = (sum(counts[reason] for reason in own) for counts in (reasons, removed))
        if hits or stage in manifest["stages"]:
            stages[stage] = {"hits": hits, "rate": round(hits / records, 4), "removed": lost}
    private = ledger.select(pl.col("private").explode()).drop_nulls().group_by("private").len().collect()
    left_out = ledger.select(pl.col("left_out").explode()).drop_nulls().group_by("left_out").len().collect()
    left_out = left_out.sort("len", "left_out", descending=[True, False]).head(_MOST_NAMED)
    review = review_figures(
        ledger, log, DecisionLog(folder).second_readings(), manifest["settings"]["risk"].get("max_doubt", 1)
    )
    languages = tally("language")
    return {
        "records": records,
        "documents": int(table.filter("document")["len"].sum()),
        "routes": {route.value: routes[route] for route in Route},
        "reasons": {reason: reasons[reason] for reason in listed if reasons[reason]},
        "stages": stages,
        "tiers": {tier.value: tiers[tier] for tier in Tier} if tiers else {},
        "rewritten": int(table.filter("rewritten")["len"].sum()),
        "max_doubt_choices": _max_doubt_choices(ledger),
        "private": dict(private.sort("len", "private", descending=[True, False]).rows()),
        "left_out": dict(left_out.rows()),
        "languages": dict(languages),
        "review_hours": round(sum(review["queues"][queue]["hours"] for queue in _NEEDED_QUEUES), 2),
        "review": review,
        "warnings": list(
            warnings(
                stages,
                {stage: max(own, key=removed.__getitem__) for stage, own in by_stage.items()},
                records,
                review,
                manifest,
            )
        ),
        "notes": list(notes(languages, dict(left_out.rows()), manifest)),
        "judge": manifest.get("judge"),
        "labels": _label_counts(ledger, manifest["labels"]) if manifest.get("labels") else None,
    }


def _max_doubt_choices(ledger: pl.LazyFrame) -> list[dict[str, float]]:
    """How many of the SAFE answers each `risk.max_doubt` would keep, and their mean doubt."""
    reason = pl.col("verdict").struct.field("reason")
    in_question = reason.is_null() | reason.is_in([Reason.UNSURE.value, Reason.THIN.value, Reason.BAD_ANSWER.value])
    by_reader = pl.col("verdict").struct.field("by") == "reader"
    doubts = ledger.filter(in_question, by_reader).select("doubt").drop_nulls().collect()["doubt"].to_numpy()
    kept = {choice: doubts[doubts <= choice] for choice in _DOUBT_CHOICES}
    return [
        {"max_doubt": choice, "kept": len(own), "mean_doubt": round(float(own.mean()), 3)}
        for choice, own in kept.items()
        if len(own)
    ]


def _label_counts(ledger: pl.LazyFrame, labels: list[str]) -> dict[str, dict[str, int]]:
    counts = ledger.group_by("route", label=final_columns()["turns"].list.last()).len().collect()
    return {
        route: {label: int(counts.filter(route=route, label=label)["len"].sum()) for label in labels}
        for route in TRAINABLE
    }
