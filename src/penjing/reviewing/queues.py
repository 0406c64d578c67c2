"""What a reviewer is shown, in order, and how long that takes."""

from statistics import median
from typing import Any

import polars as pl

from penjing.core.intervals import wilson_interval
from penjing.core.records import Route, Tier
from penjing.io.ledger import TRAINABLE
from penjing.reviewing.decisions import Decision, replay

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
    queued = with_queues(ledger).select("id", "queue", "audit").with_columns(done=pl.col("id").is_in(list(stacks)))
    counts = queued.group_by("queue", "audit", "done").len().collect()
    decided = queued.filter("done").collect()
    queues = {}
    for name, assumed in ASSUMED_SECONDS.items():
        among = pl.col("audit") if name == "audit" else pl.col("queue") == name
        timed = [time for record in decided.filter(among)["id"] if (time := stacks[record][0].seconds)]
        seconds = median(timed) if timed else assumed
        waiting = int(counts.filter(among, ~pl.col("done"))["len"].sum())
        queues[name] = {
            "waiting": waiting,
            "decided": decided.filter(among).height,
            "seconds_each": round(seconds, 1),
            "measured": bool(timed),
            "hours": round(waiting * seconds / 3600, 2),
        }
    audited = [stacks[record] for record in decided.filter("audit")["id"]]
    unsafe = sum(any(_finds_fault(decision) for decision in stack) for stack in audited)
    return {
        "queues": queues,
        "decisions": len(stacks),
        "unmatched": len(stacks) - decided.height,
        "audit": {"checked": len(audited), "unsafe": unsafe, "interval": wilson_interval(unsafe, len(audited))},
    }


def _finds_fault(decision: Decision) -> bool:
    return decision.action in ("edit", "reject") or (decision.action == "tier" and decision.risk != Tier.SAFE)
