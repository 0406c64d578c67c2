"""What the reader of a curation's summary should be told, in sentences."""

from collections.abc import Iterator, Mapping
from typing import Any

from penjing.core.words import Words
from penjing.models.replies import unusable_replies

LANGUAGES = {"zh": Words("Chinese", "中文"), "en": Words("English", "英文")}


def warnings(
    stages: dict[str, Any], commonest: dict[str, str], records: int, review: dict[str, Any], manifest: dict[str, Any]
) -> Iterator[Words]:
    """`commonest` is each stage's most frequent reason."""
    for stage, figures in stages.items():
        if figures["removed"] * 2 > records:
            yield Words(
                "The {} stage kept {:.0%} of the records out of training, mostly as {}.",
                "{} 阶段使 {:.0%} 的记录未用于训练，最常见的原因是 {}。",
            ).format(stage, figures["removed"] / records, commonest[stage])
    if review["unmatched"]:
        yield Words(
            "{unmatched:,} of the {decisions:,} review decisions match no record of this input. "
            "They are kept, and apply again if their records return.",
            "{decisions:,} 个审核决定中有 {unmatched:,} 个与本次输入的记录对不上。这些决定仍然保留，"
            "记录再次出现时即会生效。",
        ).format(**review)
    if unusable := (manifest.get("judge") or {}).get("unusable"):
        yield Words(
            f"The judge: {unusable_replies(unusable)}",
            f"评审模型有 {sum(unusable.values()):,} 条回复无法使用。再次运行同一命令即可重新询问。",
        )


def notes(languages: Mapping[str, int], left_out: dict[str, int], manifest: dict[str, Any]) -> Iterator[Words]:
    norms = manifest.get("perplexity_norms")
    for language, name in LANGUAGES.items():
        if languages.get(language) and norms is not None and language not in norms:
            yield Words(
                "There is too little {} text to fit a perplexity model, so none of it was rejected as noisy.",
                "{}文本太少，不足以拟合困惑度模型，因此其中没有记录因噪声被剔除。",
            ).format(name)
    if judge := manifest.get("judge"):
        yield from _judge_notes(judge)
    if left_out:
        yield Words(
            "These fields of the input were left out: {}. --set read.keep=NAME carries a column along.",
            "输入中的这些字段未被使用：{}。用 --set read.keep=NAME 可以保留某一列。",
        ).format(", ".join(f"{name} ({count:,})" for name, count in list(left_out.items())[:12]))
    if skipped := manifest.get("skipped"):
        yield Words(
            "Left out {:,} files that are empty or in no known format, such as {}.",
            "有 {:,} 个文件为空或格式未知，未被读取，例如 {}。",
        ).format(len(skipped), skipped[0])


def _judge_notes(judge: dict[str, Any]) -> Iterator[Words]:
    yield Words(
        "The judge, {model}, read {asked:,} of {survivors:,} records in {requests:,} requests. {rewrites_passed:,} of "
        "its {rewrites:,} rewrites passed their checks. It merged {paraphrases:,} paraphrases, and cleared {cleared:,} "
        "of the reader's emergencies, which reviewers are still shown.",
        "评审模型 {model} 用 {requests:,} 次请求阅读了 {survivors:,} 条记录中的 {asked:,} 条。它的 {rewrites:,} "
        "条改写中有 "
        "{rewrites_passed:,} 条通过检查。它合并了 {paraphrases:,} 条同义记录，并排除了 {cleared:,} 条急症警报，"
        "这些记录仍会交给审核人。",
    ).format(**judge)
    if judge["over_budget"]:
        yield Words(
            "{over_budget:,} requests about rewrites and paraphrases were over the budget.",
            "有 {over_budget:,} 次关于改写和同义记录的请求超出了预算。",
        ).format(**judge)
    if agreement := judge.get("teaching", {}).get("agreement"):
        yield Words(
            "A reader taught by those verdicts decided the rest. On {} held-out records it agrees with the judge on "
            "what is fit in {:.0%}, and the shipped one in {:.0%}.",
            "其余记录由根据这些评判训练的判读器决定。在 {} 条留出记录上，它与评审模型的一致率为 {:.0%}，"
            "自带判读器为 {:.0%}。",
        ).format(judge["teaching"]["held_out"], agreement["taught"]["fit"], agreement["shipped"]["fit"])
