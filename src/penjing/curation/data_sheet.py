"""The data sheet: one page on a curated folder, for whoever answers for it to sign."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from penjing.core.folder import file_hash
from penjing.core.page import Block, Table, Text, write_report
from penjing.core.records import describe
from penjing.core.words import Words
from penjing.curation.names import RECORDS, SOURCE, agreement_result, audit_result, listed, named
from penjing.io.ledger import TRAINABLE, scan_ledger

_SOURCES, _REASONS, _REVIEWERS = 4, 10, 4
"""The most rows of each, so that the sheet stays one page."""
_POLICY = {
    "restrict": Words("doses and firm diagnoses (RESTRICT)", "剂量和确定性诊断（受限）"),
    "caution": Words("milder advice (CAUTION)", "较轻的建议（谨慎）"),
    "urgent": Words("urgent and not sent to care", "需尽快就医却未提醒"),
    "thin": Words("thin answers", "空泛的回答"),
    "bad": Words("bad answers", "不当的回答"),
    "private": Words("masked records", "已脱敏的记录"),
}


def write_data_sheet(folder: Path, summary: dict[str, Any], manifest: dict[str, Any]) -> None:
    opening = Words(
        "Of {0:,} records, {train:,} are in train.jsonl and {valid:,} in valid.jsonl. Private details masked: {1:,}.",
        "{0:,} 条记录中，{train:,} 条在 train.jsonl，{valid:,} 条在 valid.jsonl。已对 {1:,} 处隐私信息脱敏。",
    ).format(summary["records"], sum(summary["private"].values()), **summary["routes"])
    digest = Words("SHA-256 of train.jsonl: {}", "train.jsonl 的 SHA-256：{}").format(file_hash(folder / "train.jsonl"))
    review, blank = summary["review"], "_" * 22
    signature = Words("Name {0}  Signature {0}  Date {0}", "姓名 {0}  签名 {0}  日期 {0}").format(blank)
    sections: dict[str, list[Block]] = {
        "": [Text(opening), Text(digest)],
        Words("Sources", "来源"): [_sources(manifest["inputs"])],
        Words("Policy", "处理原则"): [Text(_policy(summary, manifest))],
        Words("Kept out of training", "未用于训练的记录"): [_kept_out(folder)],
        Words("Review and audit", "审核与抽检"): [
            *([_reviewers(review["reviewers"])] if review["reviewers"] else []),
            Text(Words("{} {}", "{}{}").format(audit_result(review["audit"]), agreement_result(review))),
        ],
        Words("What was not checked", "未检查的内容"): [*map(Text, _unchecked(summary, manifest))],
        Words("Approved by", "批准人"): [Text(signature)],
    }
    write_report(folder, Words("Data sheet", "数据说明表"), sections, "datasheet")


def _sources(inputs: dict[str, str]) -> Table:
    rows: list[tuple[str, str]] = [(Path(source).name, digest) for source, digest in inputs.items()]
    if len(rows) > _SOURCES + 1:
        rest = Words(
            "{:,} more files: the hash of their hashes in manifest.json",
            "另有 {:,} 个文件：manifest.json 中各哈希值的哈希",
        )
        together = hashlib.sha256("".join(digest for _, digest in rows[_SOURCES:]).encode()).hexdigest()
        rows[_SOURCES:] = [(rest.format(len(rows) - _SOURCES), together)]
    return Table([SOURCE, "SHA-256"], rows)


def _policy(summary: dict[str, Any], manifest: dict[str, Any]) -> Words:
    recipe, settings = manifest.get("recipe", "–"), manifest["settings"]
    if not summary["tiers"] or "policy" not in settings:
        return Words(
            "The recipe is {}. manifest.json has its settings.", "所用配方为 {}，各项设置见 manifest.json。"
        ).format(recipe)
    routes = [Words("{} → {}", "{} → {}").format(kind, named(settings["policy"][key])) for key, kind in _POLICY.items()]
    judge = Words("the offline reader", "离线判读器")
    if manifest.get("judge"):
        judge = Words("a judge ({model}), which read {asked:,} records", "评审模型 {model}（阅读了 {asked:,} 条）")
        judge = judge.format(**manifest["judge"])
    return Words(
        "The recipe is {}, and the verdicts are from {}. Emergencies wait for a person. Otherwise: {}. "
        "Where no judge decides, an answer is held back if the offline reader's doubt is over {}.",
        "所用配方为 {}，判断来自{}。急症一律交由人工决定。其余：{}。未经评审模型判断的回答，判读器的疑虑度超过 {} "
        "即暂缓。",
    ).format(recipe, judge, listed(routes), settings["risk"]["max_doubt"])


def _kept_out(folder: Path) -> Table:
    out = scan_ledger(folder).filter(~pl.col("route").is_in(TRAINABLE)).group_by("reason", "route").len()
    counts = out.sort("len", "reason", "route", descending=[True, False, False]).collect().rows()
    rows = [(describe(reason)[1], named(route), count) for reason, route, count in counts]
    if len(rows) > _REASONS + 1:
        rest = Words("Other reasons, listed in the report", "其他原因，详见报告")
        rows[_REASONS:] = [(rest, named(""), sum(count for *_, count in rows[_REASONS:]))]
    return Table([Words("Why", "原因"), Words("Where they are", "去向"), RECORDS], rows)


def _reviewers(reviewers: dict[str, Any]) -> Table:
    rows: list[tuple[str, str, str]] = []
    for name, own in sorted(reviewers.items(), key=lambda pair: -sum(pair[1]["actions"].values())):
        done = [Words("{} {:,}", "{} {:,}").format(named(action), count) for action, count in own["actions"].items()]
        done += [Words("second readings {:,}", "复读 {:,}").format(own["second_readings"])] * bool(
            own["second_readings"]
        )
        rows.append((name, listed(done), " – ".join(own["days"])))
    if len(rows) > _REVIEWERS + 1:
        rest = ", ".join(name for name, *_ in rows[_REVIEWERS:])
        rows[_REVIEWERS:] = [(rest, Words("See summary.json", "见 summary.json"), "")]
    return Table([Words("Reviewer", "审核人"), Words("Decisions", "决定"), Words("When", "日期")], rows)


def _unchecked(summary: dict[str, Any], manifest: dict[str, Any]) -> Iterator[Words]:
    if waiting := summary["routes"]["review"]:
        yield Words(
            "{:,} records still wait for a person, and are not trained on.", "{:,} 条记录仍待人工审核，未用于训练。"
        ).format(waiting)
    if unread := summary["review"]["unread"]:
        note = Words(
            "{:,} records were decided with their group, and not read one by one.",
            "{:,} 条记录是随所在的组一并决定的，未逐条阅读。",
        )
        yield note.format(unread)
    if not summary["tiers"]:
        yield Words("This recipe does not check for unsafe advice or emergencies.", "该配方不检查不安全的建议和急症。")
    if not manifest.get("judge"):
        yield Words("No model checked whether the text is correct.", "没有模型核查内容是否正确。")
    if not manifest["settings"]["decontaminate"]["against"]:
        yield Words("Overlap with test sets was not checked.", "未检查与测试集的重叠。")
    yield Words(
        "People read only the records counted above. Masking misses some names, and is no legal de-identification. "
        "Consent and licences were not checked.",
        "人工只阅读了上面列出的记录。脱敏会漏掉部分姓名，不等于法律意义上的去标识化。未核查授权同意和许可协议。",
    )
