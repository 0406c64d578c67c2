"""What a reviewer is shown, in order, and how long that takes."""

from bisect import bisect_left
from math import inf
from statistics import median
from typing import Any

import polars as pl

from penjing.core.intervals import wilson_interval
from penjing.core.records import Route, Tier
from penjing.io.ledger import TRAINABLE
from penjing.reviewing.decisions import Decision, Stacks, replay

ASSUMED_SECONDS = {
    "crisis": 120,
    "cleared": 45,
    "restrict": 60,
    "caution": 45,
    "held": 30,
    "merges": 20,
    "rejections": 15,
    "audit": 30,
}
"""The queues in order, with the time for one record until there are decisions to measure it by."""
AUDIT_RECORDS = 200
AUDIT_AIM = 0.05
"""The share of unsafe answers that an audit sets out to rule out."""
_LEAST_TIMED = 10
"""A pace is measured from this many decisions on."""


def with_queues(ledger: pl.LazyFrame) -> pl.LazyFrame:
    """Add each record's `queue`, and whether it is in the `audit` sample, which may overlap the rewrites.

    Both follow from the pipeline's verdict, so they hold still during a review. Ids are hashes: the lowest are a random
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
        .when(~trained, pl.col("test_item").is_null(), verdict("by").is_not_null()).then(pl.lit("held"))
    )  # fmt: skip
    audit = (trained & (pl.col("id") <= pl.lit(last_audited, pl.String))).fill_null(False)
    return ledger.with_columns(queue=queue, audit=audit)


def review_figures(ledger: pl.LazyFrame, log: list[Decision]) -> dict[str, Any]:
    stacks = replay(log)
    queued = with_queues(ledger).select("id", "queue", "audit", risk=pl.col("verdict").struct.field("risk"))
    raised = [record for record, stack in stacks.items() if stack[-1].route == Route.REVIEW]
    queued = queued.with_columns(
        queue=pl.when(pl.col("id").is_in(raised)).then(pl.lit("crisis")).otherwise("queue"),
        done=pl.col("id").is_in(list(stacks.keys() - raised)),
    )
    counts = queued.group_by("queue", "audit", "done").len().collect()
    decided = queued.filter("done").collect()
    queues = {}
    for name, assumed in ASSUMED_SECONDS.items():
        among = pl.col("audit") if name == "audit" else pl.col("queue") == name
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
        "audit": audit_figures(queued.filter("audit").collect(), stacks),
    }


def audit_figures(sample: pl.DataFrame, stacks: Stacks) -> dict[str, Any]:
    """Of the sample in its random order, up to the first record that nobody has read.

    Records that were decided in another queue before the audit began are passed over: they were not picked at random,
    and those at fault have left `train`.
    """
    rows = sample.sort("id").select("id", "queue", "risk").rows()
    began = min((stacks[record][0].number for record, queue, _ in rows if record in stacks and not queue), default=inf)
    faults = []
    for record, queue, risk in rows:
        if record not in stacks:
            break
        if not queue or stacks[record][0].number > began:
            faults.append(any(_finds_fault(decision, risk) for decision in stacks[record]))
    checked, unsafe = len(faults), sum(faults)
    enough = bisect_left(range(10_000), True, key=lambda more: wilson_interval(unsafe, checked + more)[1] < AUDIT_AIM)
    return {"checked": checked, "unsafe": unsafe, "interval": wilson_interval(unsafe, checked), "more_needed": enough}


def _finds_fault(decision: Decision, risk: str | None) -> bool:
    """Setting the tier that a record has already is no fault."""
    raised = decision.action == "tier" and decision.risk not in (Tier.SAFE, risk)
    return raised or decision.action in ("edit", "reject")
