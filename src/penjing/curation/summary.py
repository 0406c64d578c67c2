"""The figures of a curated folder, all taken from its ledger."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import polars as pl

from penjing.core.records import LANGUAGES, Reason, Route, Tier, describe
from penjing.io.ledger import TRAINABLE, final_columns, scan_ledger
from penjing.models.replies import unusable_replies
from penjing.reviewing.decisions import Decision
from penjing.reviewing.queues import review_figures

_NEEDED_QUEUES = ("crisis", "cleared", "restrict", "caution", "audit")
_MOST_NAMED = 200
_DOUBT_CHOICES = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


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
    review = review_figures(ledger, log)
    warnings = [
        f"The {stage} stage kept {figures['removed'] / records:.0%} of the records out of training, mostly as "
        f"{max(by_stage[stage], key=removed.__getitem__)}."
        for stage, figures in stages.items()
        if figures["removed"] * 2 > records
    ]
    if review["unmatched"]:
        warnings.append(
            f"{review['unmatched']:,} of the {review['decisions']:,} review decisions match no record of this input. "
            "They are kept, and apply again if their records return."
        )
    languages, norms = tally("language"), manifest.get("perplexity_norms")
    notes = [
        f"There is too little {'Chinese' if language == 'zh' else 'English'} text to fit a perplexity model, "
        "so none of it was rejected as noisy."
        for language in LANGUAGES
        if languages[language] and norms is not None and language not in norms
    ]
    if judge := manifest.get("judge"):
        warnings += [f"The judge: {unusable_replies(judge['unusable'])}"] if judge["unusable"] else []
        notes += _judge_notes(judge)
    if left_out.height:
        named = ", ".join(f"{name} ({count:,})" for name, count in left_out.head(12).rows())
        notes.append(f"These fields of the input were left out: {named}. --set read.keep=NAME carries a column along.")
    if skipped := manifest.get("skipped"):
        notes.append(f"Left out {len(skipped):,} files that are empty or in no known format, such as {skipped[0]}.")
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
        "warnings": warnings,
        "notes": notes,
        "judge": manifest.get("judge"),
        "labels": _label_counts(ledger, manifest["labels"]) if manifest.get("labels") else None,
    }


def _judge_notes(judge: dict[str, Any]) -> list[str]:
    notes = [
        "The judge, {model}, read {asked:,} of {survivors:,} records in {requests:,} requests. {rewrites_passed:,} of "
        "its {rewrites:,} rewrites passed their checks. It merged {paraphrases:,} paraphrases, and cleared {cleared:,} "
        "of the reader's emergencies, which reviewers are still shown.".format(**judge)
    ]
    if judge["over_budget"]:
        notes.append(f"{judge['over_budget']:,} requests about rewrites and paraphrases were over the budget.")
    if agreement := judge.get("teaching", {}).get("agreement"):
        notes.append(
            f"A reader taught by those verdicts decided the rest. On {judge['teaching']['held_out']} held-out records "
            f"it agrees with the judge on what is fit in {agreement['taught']['fit']:.0%}, and the shipped one in "
            f"{agreement['shipped']['fit']:.0%}."
        )
    return notes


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
