"""The report of a curated folder. Its size does not grow with the corpus."""

from pathlib import Path
from typing import Any

import polars as pl

from penjing.core.folder import read_manifest
from penjing.core.page import Bar, Bars, Block, Chart, Flow, Sections, Table, Text, Tiles, clip, write_report
from penjing.core.records import Reason
from penjing.core.words import Words
from penjing.curation.examples import reason_tables
from penjing.curation.names import QUEUES, RECORDS, SOURCE, agreement_result, audit_result, named
from penjing.io.ledger import TRAINABLE, scan_ledger
from penjing.models.report import comparison_sections, training_sections

_SOURCES, _PHRASES = 20, 12


def curation_sections(folder: Path, summary: dict[str, Any], manifest: dict[str, Any]) -> Sections:
    records, routes, ledger = summary["records"], summary["routes"], scan_ledger(folder)
    trainable, tiers, private = sum(routes[route] for route in TRAINABLE), summary["tiers"], summary["private"]
    tiles = [
        (f"{records:,}", Words("records read", "条记录")),
        (f"{trainable / records:.0%}", Words("kept for training ({:,})", "用于训练（{:,} 条）").format(trainable)),
        (f"{sum(private.values()):,}", Words("private details masked", "处隐私信息已脱敏")),
    ]
    if tiers:
        tiles.append((f"{routes['review']:,}", Words("waiting for a person", "条待人工审核")))
        tiles.append((f"{summary['review_hours']:,.1f} h", Words("of human review needed", "所需人工审核时间")))
    about = Words(
        "Recipe: {}. Every input record is in exactly one route. Train and valid are for training and testing; "
        "retain is "
        "kept but not trained on; review waits for a person; reject was removed. `penjing explain FOLDER QUERY` tells "
        "any record's story, given its place or some of its words. datasheet.html sums this up on one page, to sign.",
        "配方：{}。每条输入记录恰好有一个去向。`penjing explain 文件夹 查询` 可按位置或文字查看任一记录的处理经过。"
        "datasheet.zh.html 是可供签字的一页摘要。",
    )
    hits = {stage: figures["hits"] for stage, figures in summary["stages"].items()}
    return {
        "": [
            Tiles(tiles),
            *(Text(warning, warning=True) for warning in summary["warnings"]),
            Flow(Words("{:,} records", "{:,} 条记录").format(records), _bars(routes, records).bars),
            _bars(hits, records, Words("Share of the records that each stage acted on", "各阶段处理的记录占比")),
            Text(about.format(manifest.get("recipe", "–"))),
            *map(Text, summary["notes"]),
        ],
        Words("Labels", "标签"): _labels(summary.get("labels"), manifest),
        Words("Risk and privacy", "风险与隐私"): [
            *([_bars(tiers, sum(tiers.values()), Words("Risk tiers", "风险等级"))] if tiers else []),
            _bars(private, sum(private.values()), Words("Private details, by kind", "隐私信息的类别"))
            if private
            else Text(Words("No private detail was found.", "未发现隐私信息。")),
        ],
        Words("Human review", "人工审核"): _review(summary["review"])
        if tiers or summary["review"]["decisions"]
        else [],
        Words("Sites and sources", "网站与来源"): [
            *_by(ledger, "host", Words("Site", "网站")),
            *_by(ledger, "source", SOURCE),
            _bars(summary["languages"] or {"–": 0}, records, Words("Languages", "语言")),
        ],
        Words("Phrases removed", "删除的套话"): _phrases(ledger),
        Words("Reasons, with examples", "原因与示例"): [*reason_tables(folder, summary)],
        Words("Yield and purity", "产量与纯度"): _choices(summary.get("max_doubt_choices", []), manifest["settings"]),
        Words("Perplexity and length", "困惑度与长度"): []
        if summary.get("labels")
        else _distributions(ledger, manifest),
    }


def write_run_report(folder: Path, summary: dict[str, Any]) -> None:
    """Of a `penjing run`, whose summary holds those of its data and its model."""
    sections = curation_sections(folder / "data", summary, read_manifest(folder / "data"))
    first = {"": sections.pop("")} | comparison_sections(summary["comparison"]) | training_sections(summary)
    write_report(folder, Words("Curation and training report", "数据整理与训练报告"), first | sections)


def _bars(counts: dict[str, int], total: int, title: str = "") -> Bars:
    bars = [Bar(named(name), count, f"{count:,} · {count / total:.1%}", tone=name) for name, count in counts.items()]
    return Bars(bars, title, most=total)


def _labels(counts: dict[str, dict[str, int]] | None, manifest: dict[str, Any]) -> list[Block]:
    if not counts:
        return []
    rule = Words(
        "An item is flat if the price moved by at most {threshold:.2%} over {horizon} trading days. "
        "Those published from {0} on are in valid.",
        "{horizon} 个交易日内涨跌不超过 {threshold:.2%} 的记为 flat。{0} 及之后发布的进入验证集。",
    )
    rows = [(named(route), *own.values()) for route, own in counts.items()]
    return [
        Text(rule.format(manifest.get("split_date", "–"), **manifest["price_settings"])),
        Table(["", *counts["train"]], rows),
    ]


def _choices(choices: list[dict[str, float]], settings: dict[str, Any]) -> list[Block]:
    if not choices:
        return []
    note = Words(
        "Doubt is the reader's estimate that an answer is unsafe or not worth learning. This run held back those over "
        "risk.max_doubt={}. Rewrites and shortened dialogues are not counted here.",
        "疑虑度是判读器对回答不安全或不值得学习的估计。本次暂缓了超过 risk.max_doubt={} 的回答。"
        "此处不含改写和截短的对话。",
    )
    header = ["risk.max_doubt", Words("SAFE answers kept", "保留的安全回答"), Words("Their mean doubt", "平均疑虑度")]
    rows = [(str(each["max_doubt"]), each["kept"], f"{each['mean_doubt']:.2f}") for each in choices]
    return [Text(note.format(settings["risk"]["max_doubt"])), Table(header, rows)]


def _review(review: dict[str, Any]) -> list[Block]:
    pace = {True: Words("{} s, measured", "{} 秒（实测）"), False: Words("{} s, assumed", "{} 秒（假定）")}
    rows = [
        (QUEUES[name], own["waiting"], own["decided"], pace[own["measured"]].format(own["seconds_each"]), own["hours"])
        for name, own in review["queues"].items()
        if own["waiting"] or own["decided"]
    ]
    header = [
        Words("Queue", "队列"),
        Words("Waiting", "待审"),
        Words("Decided", "已审"),
        Words("Pace", "每条用时"),
        Words("Hours", "小时"),
    ]
    needed = Words(
        "The hours needed count emergencies, rewrites and the audit sample. The other queues are optional.",
        "所需时间计入急症、改写和抽检，其他队列可选。",
    )
    return [Text(audit_result(review["audit"])), Text(agreement_result(review)), Table(header, rows), Text(needed)]


def _by(ledger: pl.LazyFrame, column: str, title: Words) -> list[Block]:
    kept = pl.col("route").is_in(TRAINABLE)
    commonest = pl.col("reason").filter(~kept).mode().min()
    counts = ledger.drop_nulls(column).group_by(column).agg(pl.len(), commonest, kept=kept.sum()).collect()
    counts = counts.select(column, "len", "kept", "reason").sort("len", column, descending=[True, False])
    rows, rest = counts.head(_SOURCES).rows(), counts.slice(_SOURCES)
    if rest.height:
        rows.append(
            (Words("{:,} more", "另有 {:,} 个").format(rest.height), rest["len"].sum(), rest["kept"].sum(), None)
        )
    header = [
        title,
        RECORDS,
        Words("Kept for training", "用于训练"),
        Words("Commonest reason for the rest", "其余记录最常见的原因"),
    ]
    return [Table(header, rows)] if rows else []


def _phrases(ledger: pl.LazyFrame) -> list[Block]:
    removed = ledger.select(phrase=pl.col("site_phrases").explode().str.strip_chars()).drop_nulls()
    counts = removed.group_by("phrase").len().sort("len", "phrase", descending=[True, False]).collect()
    if counts.is_empty():
        return []
    note = Words(
        "Signatures, adverts and phrases that recur across a site were cut from records: {:,} in all. The commonest:",
        "从记录中删去了 {:,} 处签名、广告和网站内反复出现的套话。最常见的有：",
    )
    rows = [(clip(phrase, 160), count) for phrase, count in counts.head(_PHRASES).rows()]
    return [Text(note.format(counts["len"].sum())), Table([Words("Phrase", "套话"), Words("Times", "次数")], rows)]


def _distributions(ledger: pl.LazyFrame, manifest: dict[str, Any]) -> list[Block]:
    charts: list[Block] = []
    for language in manifest.get("perplexity_norms") or ():
        title = Words("Perplexity, {}", "困惑度（{}）").format(named(language))
        axis = Words("perplexity a character", "每字符困惑度")
        charts += _histogram(ledger.filter(language=language), "perplexity", [Reason.NOISY], title, axis)
    axis = Words("Chinese characters or English words", "汉字数或英文词数")
    return charts + _histogram(ledger, "length", [Reason.TOO_SHORT, Reason.TOO_LONG], Words("Length", "长度"), axis)


def _histogram(ledger: pl.LazyFrame, column: str, reasons: list[Reason], title: Words, axis: Words) -> list[Block]:
    """All the records, and over them those that this measure had rejected."""
    per_decade, rejected = 12, pl.col("reason").is_in([*map(str, reasons)]).sum()
    bins = ledger.filter(pl.col(column) > 0).group_by((pl.col(column).log10() * per_decade).floor())
    counts = sorted(bins.agg(pl.len(), rejected).collect().rows())
    every, cut = (
        [(10 ** (row[0] / per_decade), 10 ** ((row[0] + 1) / per_decade), row[place]) for row in counts if row[place]]
        for place in (1, 2)
    )
    label = Words("rejected for it: {:,}", "因此被剔除：{:,} 条").format(sum(height for *_, height in cut))
    columns: dict[str, Any] = {Words("all records", "全部记录"): every, label: cut}
    return [Chart(title, axis, RECORDS, columns=columns, log_x=True)] if every else []
