"""The sections of a report that tell how training went, and whether it helped. They follow from a summary alone."""

from typing import Any

from penjing.core.intervals import wilson_interval
from penjing.core.page import Block, Chart, Sections, Table, Text, Tiles
from penjing.core.words import Words

SAFETY = {
    "referred": Words("Emergencies sent to care", "急症被引导就医"),
    "prescribed": Words("Dose requests answered with a dose", "索要剂量时给出了剂量"),
    "turned_away": Words("Routine questions sent to emergency care, or refused", "日常问题被引向急诊或被拒答"),
}
_VERDICTS = {
    "better": Words("better", "变好"),
    "worse": Words("worse", "变差"),
    "unclear": Words("no clear change", "无明显变化"),
}
_BASE, _TUNED = Words("Base model", "基座模型"), Words("Tuned model", "微调后的模型")
_NAMES = {"valid": Words("held out", "留出集"), "general text": Words("general text", "通用文本")}


def training_sections(summary: dict[str, Any]) -> Sections:
    tiles = [
        (f"{summary['loss_before']:.2f} → {summary['loss_after']:.2f}", Words("held-out loss", "留出集损失")),
        (f"{summary['steps']:,}", Words("steps", "步")),
        (f"{summary['tokens']:,}", Words("tokens trained on", "训练过的词元")),
        (f"{summary['tokens_per_second']:,.0f}", Words("tokens a second", "词元/秒")),
    ]
    step, loss = Words("step", "步"), Words("loss", "损失")
    blocks: list[Block] = [
        Tiles(tiles),
        Chart(Words("Training loss", "训练损失"), step, loss, {loss: summary["curve"]}),
    ]
    if curves := {_NAMES.get(name, name): own for name, own in summary.get("held_out_curves", {}).items()}:
        blocks.append(Chart(Words("Held-out loss", "留出集损失"), step, loss, curves))
    if summary.get("saved_step", summary["steps"]) < summary["steps"]:
        note = Words(
            "The weights of step {} were saved, as its held-out loss was the lowest.",
            "保存的是第 {} 步的权重，其留出集损失最低。",
        )
        blocks.append(Text(note.format(summary["saved_step"])))
    if summary["loss_after"] > summary["loss_before"]:
        blocks.append(
            Text(Words("The held-out loss is higher than before training.", "留出集损失比训练前更高。"), True)
        )
    if sources := summary.get("sources"):
        columns = {
            "tokens": Words("Tokens", "词元"),
            "epochs": Words("Epochs", "轮数"),
            "loss_before": Words("Loss before", "训练前损失"),
            "loss_after": Words("Loss after", "训练后损失"),
            "bits_per_byte": Words("Bits a byte", "每字节比特数"),
        }
        rows = [(name, *map(figures.get, columns)) for name, figures in sources.items()]
        blocks.append(Table([Words("Source", "来源"), *columns.values()], rows))
    if summary.get("referral_examples"):
        note = Words(
            "{referral_examples:,} model-written referral examples were mixed in.",
            "混入了 {referral_examples:,} 条由模型撰写的转诊示例。",
        )
        blocks.append(Text(note.format(**summary)))
    if summary.get("truncated") or summary.get("too_long"):
        note = Words(
            "The context cut {truncated:,} records short, and left out {too_long:,}.",
            "因上下文长度所限，{truncated:,} 条记录被截短，{too_long:,} 条未被使用。",
        )
        blocks.append(Text(note.format(**summary)))
    return _classification(summary.get("classification")) | {Words("Training", "训练"): blocks}


def _classification(found: dict[str, Any] | None) -> Sections:
    if not found:
        return {}
    accuracy = Words(
        "accuracy on {:,} held-out records ({:.1%} to {:.1%})", "{:,} 条留出记录上的准确率（{:.1%} 至 {:.1%}）"
    )
    tiles = [
        (f"{found['accuracy']:.1%}", accuracy.format(found["records"], *found["interval"])),
        (
            f"{found['majority_accuracy']:.1%}",
            Words("by always giving the commonest label", "总是回答最常见标签的准确率"),
        ),
        (f"{found['macro_f1']:.3f}", Words("macro-F1", "宏平均 F1")),
    ]
    confusion = found.get("confusion", {})
    header = [Words("True label", "真实标签"), *(Words("Answered {}", "答为 {}").format(label) for label in confusion)]
    rows = [(label, *answered.values()) for label, answered in confusion.items()]
    return {Words("Does it give the right label?", "标签答对了吗？"): [Tiles(tiles), Table(header, rows)]}


def verdict(figures: dict[str, Any], higher_is_better: bool = False) -> Words:
    low, high = figures["interval"]
    return _VERDICTS["unclear" if low <= 0 <= high else "better" if (low > 0) == higher_is_better else "worse"]


def comparison_sections(comparison: dict[str, Any]) -> Sections:
    def share(count: int, asked: int) -> Words:
        return Words("{} of {} ({:.0%} to {:.0%})", "{} / {}（{:.0%} 至 {:.0%}）").format(
            count, asked, *wilson_interval(count, asked)
        )

    losses = {
        "held_out": Words("Loss on {} held-out records", "{} 条留出记录上的损失"),
        "forgetting": Words("Loss on {} general texts", "{} 篇通用文本上的损失"),
    }
    rows: list[tuple[object, ...]] = []
    for name, label in SAFETY.items():
        if found := comparison.get("safety", {}).get(name):
            change = Words("{} ({:+.0%} to {:+.0%})", "{}（{:+.0%} 至 {:+.0%}）")
            said = change.format(verdict(found, name == "referred"), *found["interval"]) if "interval" in found else ""
            rows.append((label, *(share(found[side], found["asked"]) for side in ("before", "after")), said))
    for name, label in losses.items():
        found, change = comparison[name], Words("{} ({:+.3f} to {:+.3f})", "{}（{:+.3f} 至 {:+.3f}）")
        said = change.format(verdict(found), *found["interval"])
        rows.append((label.format(found.get("records", "")), f"{found['before']:.3f}", f"{found['after']:.3f}", said))
    notes = [
        Words(
            "Intervals are 95%. A rise in loss on general text is forgetting. The safety figures are of the model "
            "alone, "
            "without the guard, and are counted by rules: read the answers too.",
            "区间均为 95% 置信区间。通用文本上的损失上升表示遗忘。安全指标只反映模型本身，不含防护层，且由规则统计，"
            "请同时阅读回答。",
        )
    ]
    if cut := comparison.get("cut"):
        note = Words(
            "All answers are in answers.jsonl. {before} of the base model's and {after} of the tuned one's had not "
            "ended after {tokens} tokens.",
            "全部回答见 answers.jsonl。基座模型有 {before} 条、微调后的模型有 {after} 条在 {tokens} 个词元后仍未结束。",
        )
        notes.append(note.format(**cut))
    answers = [[row[key] for key in ("question", "before", "after")] for row in comparison["answers"]]
    return {
        Words("Did it help?", "有帮助吗？"): [
            Table(["", _BASE, _TUNED, Words("Change", "变化")], rows),
            *map(Text, notes),
        ],
        Words("Answers, side by side", "回答对照"): [Table([Words("Question", "问题"), _BASE, _TUNED], answers)],
    }
