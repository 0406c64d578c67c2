"""What the report and the data sheet call things, and the sentences that both of them say."""

from typing import Any

from penjing.core.words import Words
from penjing.curation.notes import LANGUAGES
from penjing.reviewing.queues import AUDIT_AIM

_CHINESE = {
    "train": "训练集",
    "valid": "验证集",
    "retain": "保留不训练",
    "review": "待审核",
    "reject": "剔除",
    "SAFE": "安全",
    "CAUTION": "谨慎",
    "RESTRICT": "受限",
    "CRISIS": "危急",
    "rewrite": "改写",
    "read": "读取",
    "dedup": "去重",
    "rules": "规则过滤",
    "risk": "风险",
    "perplexity": "困惑度",
    "prices": "价格",
    "approve": "批准",
    "edit": "编辑",
    "tier": "改等级",
    "restore": "恢复",
    "hold": "暂缓",
}
QUEUES = {
    "crisis": Words("Emergencies", "危急"),
    "cleared": Words("Cleared by the judge", "评审模型已排除"),
    "restrict": Words("Restricted", "受限改写"),
    "caution": Words("Caution", "谨慎改写"),
    "disputed": Words("Judge and reader differ", "判断不一"),
    "unsure": Words("Unsure", "没有把握"),
    "held": Words("Held back", "暂缓"),
    "merges": Words("Merges", "合并"),
    "rejections": Words("Rejections", "剔除"),
    "audit": Words("Audit sample", "抽检"),
}
RECORDS, SOURCE = Words("Records", "记录数"), Words("Source", "来源")


def named(term: str) -> Words:
    """A route, tier, stage, action or language."""
    return LANGUAGES.get(term) or Words(term, _CHINESE.get(term, term))


def listed(parts: list[Words]) -> Words:
    return Words(", ".join(parts), "，".join(part.zh for part in parts))


def audit_result(audit: dict[str, Any]) -> Words:
    if not audit["checked"]:
        return Words(
            "Nobody has checked the audit sample yet, so the share of unsafe answers left in train is unknown.",
            "尚无人抽检，因此训练集中不安全回答的比例未知。",
        )
    result = Words(
        "Unsafe answers left in train: an estimated {0:.1%} (95% interval {1:.1%} to {2:.1%}), from {checked:,} "
        "audited "
        "records, of which reviewers faulted {unsafe:,}.{3}",
        "训练集中不安全回答的比例估计为 {0:.1%}（95% 置信区间 {1:.1%} 至 {2:.1%}）：随机抽检 {checked:,} 条，"
        "{unsafe:,} 条有问题。{3}",
    )
    more = Words(
        " {:,} more with no fault would show that it is under {:.0%}.", "再连续 {:,} 条无问题即可证明低于 {:.0%}。"
    )
    needed = more.format(audit["more_needed"], AUDIT_AIM) if audit.get("more_needed") else ""
    return result.format(audit["unsafe"] / audit["checked"], *audit["interval"], needed, **audit)


def agreement_result(review: dict[str, Any]) -> Words:
    if not (found := review.get("agreement", {})).get("read_twice"):
        return Words("No record was read by two reviewers.", "没有记录经两位审核人分别阅读。")
    return Words(
        "Of {read_twice:,} records that two reviewers read apart, they agreed on {agreed:,} (Cohen's kappa {0}).",
        "两位审核人分别阅读了 {read_twice:,} 条记录，其中 {agreed:,} 条意见一致（Cohen's kappa {0}）。",
    ).format("–" if found["kappa"] is None else found["kappa"], **found)
