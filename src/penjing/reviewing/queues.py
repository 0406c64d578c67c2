"""What a reviewer is shown, in order, and how long that takes."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Container
from math import inf
from statistics import median
from typing import Any

import polars as pl

from penjing.core.intervals import wilson_interval
from penjing.core.records import Reason, Route, Tier
from penjing.io.ledger import TRAINABLE
from penjing.reviewing.decisions import UNREAD, Decision, SecondReading, Stacks, in_force, keepers_of, replay

ASSUMED_SECONDS = {
    "crisis": 120,
    "cleared": 45,
    "restrict": 60,
    "caution": 45,
    "disputed": 45,
    "unsure": 30,
    "held": 30,
    "merges": 20,
    "rejections": 15,
    "audit": 30,
}
"""The queues in order, with the time for one record until there are decisions to measure it by."""
OVERLAPPING = ("audit", "disputed")
"""Queues that are columns of their own, since their records may be in another too."""
AUDIT_RECORDS = 200
AUDIT_AIM = 0.05
"""The share of unsafe answers that an audit sets out to rule out."""
_LEAST_TIMED = 10
"""A pace is measured from this many decisions on."""


def with_queues(ledger: pl.LazyFrame, max_doubt: float) -> pl.LazyFrame:
    """Add each record's `queue`, whether it is in the `audit` sample, and whether reader and judge `disputed` it.

    All follow from the pipeline's verdict, so they hold still during a review. Ids are hashes: the lowest are a random
    sample.
    """
    verdict = pl.col("verdict").struct.field
    trained = verdict("route").is_in(TRAINABLE)
    last_audited = ledger.filter(trained).select("id").bottom_k(AUDIT_RECORDS, by="id").collect()["id"].max()
    queue = (
        pl.when(pl.col("duplicate_of").is_not_null()).then(pl.lit("merges"))
        .when(verdict("route") == Route.REJECT.value).then(pl.lit("rejections"))
        .when(pl.col("cleared").is_not_null()).then(pl.lit("cleared"))
        .when(verdict("risk") != Tier.SAFE.value, verdict("rewritten") | ~trained)
        .then(verdict("risk").str.to_lowercase())
        .when(verdict("reason") == Reason.UNSURE.value).then(pl.lit("unsure"))
        .when(~trained, pl.col("test_item").is_null(), verdict("by").is_not_null()).then(pl.lit("held"))
    )  # fmt: skip
    audit = (trained & (pl.col("id") <= pl.lit(last_audited, pl.String))).fill_null(False)
    kept_as_it_came = trained & ~verdict("rewritten")
    disputed = (verdict("by") == "judge") & (kept_as_it_came != (pl.col("reader_doubt") <= max_doubt))
    return ledger.with_columns(queue=queue, audit=audit, disputed=disputed.fill_null(False))


def members_of(queue: str) -> pl.Expr:
    return pl.col(queue) if queue in OVERLAPPING else pl.col("queue").eq_missing(queue)


def review_figures(
    ledger: pl.LazyFrame, log: list[Decision], readings: list[SecondReading], max_doubt: float
) -> dict[str, Any]:
    stacks = replay(log)
    queued = with_queues(ledger, max_doubt).select(
        "id", "queue", *OVERLAPPING, risk=pl.col("verdict").struct.field("risk")
    )
    raised = [record for record, stack in stacks.items() if stack[-1].route == Route.REVIEW]
    queued = queued.with_columns(
        queue=pl.when(pl.col("id").is_in(raised)).then(pl.lit("crisis")).otherwise("queue"),
        done=pl.col("id").is_in(list(stacks.keys() - raised)),
    )
    counts = queued.group_by("queue", *OVERLAPPING, "done").len().collect()
    decided = queued.filter("done").collect()
    queues = {}
    for name, assumed in ASSUMED_SECONDS.items():
        among = members_of(name)
        timed = [time for record in decided.filter(among)["id"] if (time := stacks[record][0].seconds)]
        seconds = median(timed) if len(timed) >= _LEAST_TIMED else assumed
        waiting = int(counts.filter(among, ~pl.col("done"))["len"].sum())
        queues[name] = {
            "waiting": waiting,
            "decided": decided.filter(among).height,
            "seconds_each": round(seconds, 1),
            "measured": len(timed) >= _LEAST_TIMED,
            "hours": round(waiting * seconds / 3600, 2),
        }
    return {
        "queues": queues,
        "decisions": len(stacks),
        "unmatched": len(stacks) - decided.height - queued.filter(pl.col("id").is_in(raised)).collect().height,
        "audit": audit_figures(queued.filter("audit").collect(), stacks, in_force(stacks, keepers_of(ledger, stacks))),
        "unread": sum(stack[-1].queue == UNREAD for stack in stacks.values()),
        "agreement": agreement(readings),
        "reviewers": _by_reviewer(stacks, readings),
    }


def agreement(readings: list[SecondReading]) -> dict[str, Any]:
    """Cohen's kappa is the agreement beyond chance. It is undefined while everyone has always said the same."""
    firsts, seconds = [each.first for each in readings], [each.second for each in readings]
    kappa = None
    if len({*firsts, *seconds}) > 1:
        from sklearn.metrics import cohen_kappa_score

        kappa = round(float(cohen_kappa_score(firsts, seconds)), 2)
    return {"read_twice": len(readings), "agreed": sum(map(str.__eq__, firsts, seconds)), "kappa": kappa}


def _by_reviewer(stacks: Stacks, readings: list[SecondReading]) -> dict[str, dict[str, Any]]:
    """How many of each action stand, and the first and last day."""
    decisions = sorted((decision for stack in stacks.values() for decision in stack), key=lambda each: each.number)
    figures = {}
    for name in sorted({each.reviewer for each in decisions} | {each.reviewer for each in readings}):
        own = [decision for decision in decisions if decision.reviewer == name]
        figures[name] = {
            "actions": dict(Counter(decision.action for decision in own)),
            "second_readings": sum(each.reviewer == name for each in readings),
            "days": sorted({decision.time[:10] for decision in own[:1] + own[-1:]}),
        }
    return figures


def audit_figures(sample: pl.DataFrame, stacks: Stacks, governed: Container[str]) -> dict[str, Any]:
    """Of the sample in its random order, up to the first record that still waits.

    Records that were decided before the audit began are passed over: they were not picked at random, and those at
    fault have left `train`. So are those that were decided unread, with a group or through a duplicate.
    """
    rows = sample.sort("id").select("id", "queue", "risk").rows()
    # An older log does not say where a decision was made. It was in the audit if the record is in no other queue.
    firsts = [(stacks[record][0], queue) for record, queue, _ in rows if record in stacks]
    began = min((first.number for first, queue in firsts if (first.queue or queue or "audit") == "audit"), default=inf)
    faults = []
    for record, _, risk in rows:
        if record not in stacks and record not in governed:
            break
        if record in stacks and stacks[record][0].number >= began and stacks[record][0].queue != UNREAD:
            faults.append(any(_finds_fault(decision, risk) for decision in stacks[record]))
    checked, unsafe = len(faults), sum(faults)
    enough = bisect_left(range(10_000), True, key=lambda more: wilson_interval(unsafe, checked + more)[1] < AUDIT_AIM)
    return {"checked": checked, "unsafe": unsafe, "interval": wilson_interval(unsafe, checked), "more_needed": enough}


def _finds_fault(decision: Decision, risk: str | None) -> bool:
    """Setting the tier that a record has already is no fault."""
    raised = decision.action == "tier" and decision.risk not in (Tier.SAFE, risk)
    return raised or decision.action in ("edit", "reject", "hold")
