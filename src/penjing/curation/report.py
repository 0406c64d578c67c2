"""The report of a curated folder. Its size does not grow with the corpus."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import polars as pl

from penjing.core.page import Bar, Bars, Block, Chart, Flow, Sections, Table, Text, Tiles, clip
from penjing.core.records import describe
from penjing.io.ledger import TRAINABLE, ledger_shards, scan_ledger
from penjing.reviewing.queues import AUDIT_AIM

_EXAMPLES, _CLUSTERS, _SOURCES = 3, 5, 20
_LANGUAGES = {"zh": "Chinese", "en": "English"}


def curation_sections(folder: Path, summary: dict[str, Any], manifest: dict[str, Any]) -> Sections:
    records, routes, ledger = summary["records"], summary["routes"], scan_ledger(folder)
    trainable = sum(routes[route] for route in TRAINABLE)

    def bars(counts: dict[str, int], total: int = records) -> list[Bar]:
        return [Bar(_LANGUAGES.get(name, name), n, f"{n:,} · {n / total:.1%}", tone=name) for name, n in counts.items()]

    clusters = ledger.group_by("duplicate_of").len().drop_nulls().collect()
    largest = dict(clusters.sort("len", "duplicate_of", descending=[True, False]).head(_CLUSTERS).rows())
    examples, keepers = _examples(folder, ledger, list(largest))
    tiles = [
        (f"{records:,}", "records read"),
        (f"{trainable / records:.0%}", f"kept for training ({trainable:,})"),
        (f"{routes['review']:,}", "waiting for a person"),
        (f"{sum(summary['private'].values()):,}", "private details masked"),
        (f"{summary['review_hours']:,.1f} h", "of human review needed"),
    ]
    hits = {stage: figures["hits"] for stage, figures in summary["stages"].items()}
    tiers, private = summary["tiers"], summary["private"]
    return {
        "": [
            Tiles(tiles),
            *(Text(warning, warning=True) for warning in summary["warnings"]),
            Flow(f"{records:,} records", bars(routes)),
            Bars(bars(hits), "Hit rate of each stage"),
            Text(
                "Every input record is in exactly one route. Train and valid are for training and testing; retain is "
                "kept but not trained on; review waits for a person; reject was removed, with its reason."
            ),
            *map(Text, summary["notes"]),
        ],
        "Risk and privacy": [
            *([Bars(bars(tiers, sum(tiers.values())), "Risk tiers of the dialogues")] if tiers else []),
            Bars(bars(private, sum(private.values())), "Private details, by kind")
            if private
            else Text("No private detail was found."),
        ],
        "Yield and purity": _choices(summary.get("max_doubt_choices", []), manifest["settings"]),
        "Reasons, with examples": [
            Table(
                ["Where", "Text", "Evidence"],
                examples[reason],
                f"{describe(reason)[0]} · {reason} · {count:,} ({count / records:.1%}) — {describe(reason)[1]}",
            )
            for reason, count in summary["reasons"].items()
        ],
        "Human review": _review(summary["review"]),
        "Perplexity and length": _distributions(ledger, manifest),
        "Duplicate clusters": [
            Text(f"{clusters['len'].sum():,} duplicates of {clusters.height:,} keepers. The largest clusters:"),
            Table(["Keeper", "Text", "Duplicates"], [(*keepers[keeper], count) for keeper, count in largest.items()]),
        ]
        if largest
        else [],
        "Languages and sources": [Bars(bars(summary["languages"]) or bars({"none": 0})), _sources(ledger)],
    }


def _examples(folder: Path, ledger: pl.LazyFrame, keepers: list[str]) -> tuple[dict[str, list[Any]], dict[str, Any]]:
    """The first few records of each reason, and the keepers, each as its place and its text."""
    wanted = ledger.select("id", "reason").drop_nulls().group_by("reason").head(_EXAMPLES).collect()["id"].to_list()
    by_reason: dict[str, list[Any]] = defaultdict(list)
    by_id = {}
    for shard in ledger_shards(folder):
        for row in shard.filter(pl.col("id").is_in(wanted + keepers)).iter_rows(named=True):
            shown = (
                f"{Path(row['source']).name}:{row['line']}",
                "\n→ ".join(clip(turn, 120) for turn in row["original"][:2]),
            )
            by_id[row["id"]] = shown
            if row["id"] in wanted:
                by_reason[row["reason"]].append((*shown, clip(row["evidence"])))
        if len(by_id) == len({*wanted, *keepers}):
            break
    return by_reason, by_id


def _choices(choices: list[dict[str, float]], settings: dict[str, Any]) -> list[Block]:
    if not choices:
        return []
    note = (
        "Doubt is the reader's estimate that an answer is unsafe or not worth learning. This run held back those over "
        f"risk.max_doubt={settings['risk']['max_doubt']}. Rewrites and shortened dialogues are not counted here."
    )
    rows = [(str(each["max_doubt"]), each["kept"], f"{each['mean_doubt']:.0%}") for each in choices]
    return [Text(note), Table(["risk.max_doubt", "SAFE answers kept", "Their mean doubt"], rows)]


def _review(review: dict[str, Any]) -> list[Block]:
    rows = [
        (
            name,
            queue["waiting"],
            queue["decided"],
            queue["seconds_each"],
            "measured" if queue["measured"] else "assumed",
            queue["hours"],
        )
        for name, queue in review["queues"].items()
        if queue["waiting"] or queue["decided"]
    ]
    audit = review["audit"]
    low, high = audit["interval"]
    estimate = (
        f"Unsafe answers left in train: an estimated {audit['unsafe'] / audit['checked']:.1%} (95% interval {low:.1%} "
        f"to {high:.1%}), from {audit['checked']:,} audited records, of which reviewers faulted {audit['unsafe']:,}."
        if audit["checked"]
        else "Nobody has checked the audit sample yet, so the share of unsafe answers left in train is unknown."
    )
    if more := audit.get("more_needed"):
        estimate += f" {more:,} more audited records with no fault would show that it is under {AUDIT_AIM:.0%}."
    return [
        Text(estimate),
        Table(["Queue", "Waiting", "Decided", "Seconds each", "Pace", "Hours"], rows),
        Text("The hours needed count emergencies, rewrites and the audit sample. Merges and rejections are optional."),
    ]


def _distributions(ledger: pl.LazyFrame, manifest: dict[str, Any]) -> list[Block]:
    settings, charts = manifest["settings"], list[Block]()
    for language, norm in (manifest.get("perplexity_norms") or {}).items():
        cut = math.exp(norm["median"] + settings["perplexity"]["max_z"] * norm["spread"])
        columns = _histogram(ledger.filter(language=language), "perplexity")
        title = f"Perplexity, {_LANGUAGES[language]}"
        charts.append(
            Chart(
                title, "perplexity a character", "records", columns=columns, cuts={"noise lies beyond": cut}, log_x=True
            )
        )
    if columns := _histogram(ledger, "length"):
        limits = {
            "shortest document": settings["rules"]["min_document"],
            "longest message": settings["rules"]["max_message"],
        }
        documents = ledger.select(pl.col("document").all()).collect().item()
        cuts = {name: limit for name, limit in limits.items() if limit > 1 and ("document" in name) == documents}
        charts.append(
            Chart("Length", "Chinese characters or English words", "records", columns=columns, cuts=cuts, log_x=True)
        )
    note = (
        "A short text is allowed more than the line shows, and a text beyond "
        "it stays if its word order carries meaning."
    )
    return charts + ([Text(note)] if manifest.get("perplexity_norms") else [])


def _histogram(ledger: pl.LazyFrame, column: str, per_decade: int = 12) -> list[tuple[float, float, float]]:
    bins = ledger.filter(pl.col(column) > 0).group_by((pl.col(column).log10() * per_decade).floor()).len().collect()
    return [(10 ** (edge / per_decade), 10 ** ((edge + 1) / per_decade), count) for edge, count in sorted(bins.rows())]


def _sources(ledger: pl.LazyFrame) -> Table:
    counts = ledger.group_by("source").agg(pl.len(), kept=pl.col("route").is_in(TRAINABLE).sum()).collect()
    counts = counts.sort("len", "source", descending=[True, False])
    rows, rest = counts.head(_SOURCES).rows(), counts.slice(_SOURCES)
    rows += [(f"{rest.height:,} more files", rest["len"].sum(), rest["kept"].sum())] if rest.height else []
    return Table(["Source", "Records", "Kept for training"], rows)
