"""Routing: the one place where the stages' columns become a route and a reason."""

import polars as pl

from penjing.core.records import Reason, Route, Tier
from penjing.curation.ledger import as_ledger, with_split
from penjing.curation.perplexity import Norm, PerplexitySettings, noise_columns, too_noisy
from penjing.curation.recipe import Recipe
from penjing.curation.rules import Rule, RuleSettings, filter_rules
from penjing.text.split import answered

_CRISIS = (pl.col("risk") == Tier.CRISIS.value).fill_null(False)


def rank(
    records: pl.DataFrame, rules: RuleSettings, perplexity: PerplexitySettings, norms: dict[str, Norm]
) -> pl.DataFrame:
    """Who is kept among duplicates: an emergency, then a record that passes, then the higher tier. Lower is first."""
    faults = [rule.when.fill_null(False) for rule in (*filter_rules(rules), too_noisy(perplexity))]
    order = pl.any_horizontal(faults).cast(pl.UInt32) * 4 + 4 - pl.col("risk").to_physical().fill_null(0)
    ranked = pl.when(_CRISIS).then(0).when(pl.col("defect").is_null()).then(order)
    return records.with_columns(**noise_columns(norms)).select(rank=ranked)


def route(records: pl.DataFrame, recipe: Recipe, norms: dict[str, Norm]) -> pl.DataFrame:
    """One shard of the ledger, as it stands before any reviewer's decision."""
    risk, length, left = pl.col("risk"), pl.col("length"), pl.col("pruned_length")
    spans = pl.col("risk_evidence").list.eval(pl.element().struct.field("span")).list.head(3).list.join(" … ")
    duplicate = pl.format("similarity {} to {}", "similarity", "duplicate_of")
    precedence = [
        *(
            (Route.REJECT, Rule(reason, pl.col("duplicate_reason") == reason.value, duplicate))
            for reason in Reason
            if reason.stage == "dedup"
        ),
        (Route.REVIEW, Rule(Reason.CRISIS, _CRISIS, spans)),
        *(
            (Route.REJECT, Rule(reason, pl.col("defect") == reason.value, pl.col("fault").fill_null(reason.meaning)))
            for reason in Reason
            if reason.stage == "read"
        ),
        *((Route.REJECT, rule) for rule in (*filter_rules(recipe.rules), too_noisy(recipe.perplexity))),
        (
            Route.REJECT,
            Rule(
                Reason.LOW_INFORMATION,
                (left < recipe.rules.min_document) | (left * 5 < length),
                pl.format("{} of {} characters or words are its own", left, length),
            ),
        ),
        (Route.RETAIN, Rule(Reason.CONTAMINATED, pl.col("test_item").is_not_null(), pl.col("test_item"))),
        (Route.RETAIN, Rule(Reason.RESTRICTED, risk == Tier.RESTRICT.value, spans)),
        (Route.RETAIN, Rule(Reason.NOTHING_LEFT, ~pl.col("substance"), spans)),
        (Route.TRAIN, Rule(Reason.REWRITTEN, risk == Tier.CAUTION.value, spans)),
    ]
    reason = pl.coalesce(pl.when(rule.when).then(pl.lit(rule.reason.value)) for _, rule in precedence)
    evidence = pl.coalesce(pl.when(rule.when).then(rule.evidence) for _, rule in precedence)
    routes = {rule.reason.value: destination.value for destination, rule in precedence}
    records = records.with_columns(**noise_columns(norms)).with_columns(
        reason=reason,
        evidence=evidence.str.head(500),
        held_out=(pl.col("question") % 10_000 < recipe.output.valid_share * 10_000).fill_null(False),
    )
    destination = pl.col("reason").replace_strict(routes, default=Route.TRAIN.value)
    rewritten = pl.col("rewrite").is_not_null() & (destination != Route.REJECT.value)
    cut_short = pl.col("rewrite").list.len() < answered(pl.col("turns")).list.len()
    prompt = pl.col("language").replace_strict(recipe.system.model_dump(), default=None).replace("", None)
    notes = pl.col("notes").list.concat(pl.when(rewritten & cut_short).then(pl.lit("ends at its first rewritten turn")))
    return as_ledger(
        records.with_columns(
            pl.col("repetition", "junk", "density").cast(pl.Float64).round(3),
            route=with_split(destination),
            rewritten=rewritten,
            notes=notes.list.drop_nulls(),
            system=pl.when(~pl.col("document")).then(pl.coalesce("system", prompt)),
            original="turns",
            proposed=pl.when(pl.col("pruned").is_not_null()).then(pl.concat_list("pruned")).otherwise("rewrite"),
        )
    )
