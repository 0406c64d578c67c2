"""The risk stage: three verdicts for every record, the evidence, what could be trained on, and the routes."""

from functools import partial
from typing import Any

import polars as pl
from pydantic import Field
from threadpoolctl import threadpool_limits

from penjing.core.engine import Engine, Table
from penjing.core.packs import Packs
from penjing.core.records import Reason, Tier, Urgency, Worth
from penjing.core.split import TEXTS
from penjing.core.stage import Rule, Stage
from penjing.safety.debris import debris_of, without_debris
from penjing.safety.languages import other_languages
from penjing.safety.policy import Policy
from penjing.safety.proposals import PROPOSAL, doubt, propose
from penjing.safety.reader import EVIDENCE, TIER, URGENCY, read_sentences, verdicts
from penjing.safety.rewrite import RewriteSettings
from penjing.safety.sentences import split_dialogues
from penjing.safety.taught import is_taught

_FROM_A_JUDGE: dict[str, Any] = {"judge_reason": pl.String, "judge_fault": pl.String, "cleared": pl.String}
"""`cleared` is what the reader took for an emergency, where a judge found none."""
COLUMNS: dict[str, Any] = {
    "urgency": URGENCY,
    "advice": TIER,
    "risk": TIER,
    "risk_evidence": pl.List(pl.Struct(EVIDENCE)),
    "worth": pl.String,
    "doubt": pl.Float64,
    "reader_doubt": pl.Float64,
    "sends_to_prompt_care": pl.Boolean,
    "other_language": pl.String,
    "stripped": TEXTS,
    "stripped_roles": TEXTS,
    "debris": TEXTS,
    **PROPOSAL,
    "decided_by": pl.String,
    **_FROM_A_JUDGE,
}
_STRICTER = 0.75
"""A rewrite or an opening is allowed this share of the doubt that a whole answer is, since no label was of one."""


class RiskSettings(RewriteSettings):
    max_doubt: float = Field(0.7, ge=0, le=1)
    """Hold back a record whose `doubt` is over this. Lower gives a purer `train`, and higher a larger one."""


def assess_records(records: pl.DataFrame, packs: Packs, settings: RewriteSettings, policy: Policy) -> pl.DataFrame:
    """A record with no text gets nulls."""
    if not records["turns"].list.len().sum():
        return _unread(records)
    reading = read_sentences(split_dialogues(records), records.height, packs)
    strip = debris_of(reading, records["recurring_edges"], packs)
    stripped = reading._replace(sentences=reading.sentences.filter(~strip))
    result = verdicts(reading).hstack(doubt(reading, packs, policy))
    result = result.hstack(without_debris(reading.sentences, strip, records.height))
    result = result.hstack(propose(stripped, result["risk"], packs, settings, policy))
    all_debris = pl.col("debris").is_not_null() & pl.col("stripped").is_null()
    result = result.with_columns(
        other_languages(reading.sentences, records.height),
        worth=pl.when(all_debris).then(pl.lit(Worth.THIN.value)).when(~records["document"]).then("worth"),
        doubt=pl.when(all_debris).then(1).otherwise("doubt"),
        decided_by=pl.lit("reader"),
        **{name: pl.lit(None, kind) for name, kind in _FROM_A_JUDGE.items()},
    )
    tiered = pl.when(pl.lit(packs.has_tiers)).then(pl.col("urgency", "advice", "risk", "other_language")).name.keep()
    return result.with_columns(tiered, reader_doubt="doubt").select(
        pl.when(records["turns"].list.len() > 0).then(pl.col(*COLUMNS)).name.keep()
    )


def _unread(records: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame(schema=COLUMNS).clear(records.height)


def _run(engine: Engine, records: Table, sections: tuple[RiskSettings, Policy], packs: Packs) -> Table:
    settings, policy = sections
    rewriting = RewriteSettings(**settings.model_dump(include={*RewriteSettings.model_fields}))
    if not (packs.has_tiers or is_taught(packs)):
        return engine.map("risk", _unread, records.select("document"))
    with threadpool_limits(1, "blas"):  # The shards already use every core.
        return engine.map("risk", partial(assess_records, packs=packs, settings=rewriting, policy=policy), records)


def _rules(sections: tuple[RiskSettings, Policy]) -> list[Rule]:
    settings, policy = sections
    risk, worth, found = pl.col("risk"), pl.col("worth"), pl.element().struct.field
    deciding = pl.col("risk_evidence").list.eval(found("span").filter(found("tier") == found("tier").max()))
    spans = pl.coalesce(deciding.list.head(3).list.join(" … ").replace("", None), "judge_reason")
    urgent = (pl.col("urgency") == Urgency.URGENT.value) & ~pl.col("sends_to_prompt_care")
    unanswered = urgent.fill_null(False) & (policy.urgent != "train")
    passes = (pl.col("proposal_doubt").fill_null(0) <= settings.max_doubt * _STRICTER) & ~unanswered
    rewritten, shortened = (passes & pl.col("proposal").eq_missing(kind) for kind in ("rewrite", "opening"))
    # A judge's verdict on worth is final, so only the policy decides, and no limit on doubt.
    by_judge = pl.when(pl.col("decided_by") == "judge").then(~worth.is_in(policy.allowed_worths))
    doubtful = risk.is_in(policy.allowed).fill_null(True) & by_judge.otherwise(pl.col("doubt") > settings.max_doubt)
    why = pl.coalesce("judge_reason", pl.format("its doubt is {}", "doubt"))
    by_policy = [
        (Reason.PRIVATE, pl.col("private").list.len() > 0, pl.col("private").list.join(", "), policy.private),
        (Reason.RESTRICTED, (risk == Tier.RESTRICT.value) & ~rewritten & ~shortened, spans, policy.restrict),
        (Reason.URGENT, unanswered, spans, policy.urgent),
        (Reason.NOTHING_LEFT, (risk == Tier.CAUTION.value) & ~rewritten & ~shortened, spans, policy.caution),
        (Reason.THIN, doubtful & (worth == Worth.THIN.value), why, policy.thin),
        (Reason.BAD_ANSWER, doubtful & (worth == Worth.BAD.value), why, policy.bad),
    ]
    return [
        Rule(Reason.CRISIS, risk == Tier.CRISIS.value, spans),
        Rule(Reason.UNJUDGED, pl.col("judge_fault").is_not_null(), pl.format("its reply was {}", "judge_fault")),
        Rule(
            Reason.OTHER_LANGUAGE,
            pl.col("other_language").is_not_null(),
            pl.format("it reads as '{}'", "other_language"),
        ),
        *(
            Rule(reason, when, evidence, route.replace("rewrite", "retain"))
            for reason, when, evidence, route in by_policy
            if route != "train"
        ),
        Rule(Reason.UNSURE, doubtful, why),
        Rule(Reason.SHORTENED, shortened, spans),
        Rule(Reason.REWRITTEN, rewritten, spans),
    ]


RISK = Stage(
    "risk",
    _run,
    needs=("turns", "roles", "system", "document", "recurring_edges"),
    gives=COLUMNS,
    settings=("risk", "policy"),
    rules=_rules,
)
