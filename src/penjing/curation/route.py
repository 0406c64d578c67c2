"""Routing: the one place where the stages' rules become a route and a reason."""

from collections.abc import Sequence

import polars as pl

from penjing.core.fold import fold, fold_text
from penjing.core.records import Reason, Route
from penjing.core.split import answered
from penjing.core.stage import Rule
from penjing.curation.recipe import OutputSettings, SystemSettings
from penjing.io.ledger import as_ledger, with_split

_OWN_FILTERS = "own filters"
ROUTES: dict[str, Route] = {
    Reason.EXACT_DUPLICATE: Route.REJECT,
    Reason.NEAR_DUPLICATE: Route.REJECT,
    Reason.SEMANTIC_DUPLICATE: Route.REJECT,
    Reason.CRISIS: Route.REVIEW,
    Reason.UNREADABLE: Route.REJECT,
    Reason.EMPTY: Route.REJECT,
    Reason.NO_QUESTION: Route.REJECT,
    Reason.NO_PRICE: Route.REJECT,
    Reason.NO_ANSWER: Route.REJECT,
    Reason.TOO_SHORT: Route.REJECT,
    Reason.JUNK: Route.REJECT,
    Reason.REPETITION: Route.REJECT,
    Reason.TOO_LONG: Route.REJECT,
    Reason.LOW_DENSITY: Route.REJECT,
    Reason.SENSITIVE: Route.REJECT,
    Reason.ADVERT: Route.REJECT,
    Reason.NOISY: Route.REJECT,
    Reason.LOW_INFORMATION: Route.REJECT,
    _OWN_FILTERS: Route.REJECT,
    Reason.PRIVATE: Route.REJECT,
    Reason.HAS_IMAGES: Route.RETAIN,
    Reason.MARKED_BAD: Route.RETAIN,
    Reason.SURPLUS_ANSWER: Route.RETAIN,
    Reason.CONTAMINATED: Route.RETAIN,
    Reason.SPLIT_GAP: Route.RETAIN,
    Reason.SURPLUS: Route.RETAIN,
    Reason.UNJUDGED: Route.RETAIN,
    Reason.OTHER_LANGUAGE: Route.RETAIN,
    Reason.RESTRICTED: Route.RETAIN,
    Reason.URGENT: Route.RETAIN,
    Reason.NOTHING_LEFT: Route.RETAIN,
    Reason.THIN: Route.RETAIN,
    Reason.BAD_ANSWER: Route.RETAIN,
    Reason.UNSURE: Route.RETAIN,
    Reason.SHORTENED: Route.TRAIN,
    Reason.REWRITTEN: Route.TRAIN,
}
"""A record takes the first reason that applies. One with none is trained on."""


def route_of(rule: Rule) -> Route:
    return Route(rule.route or ROUTES.get(rule.reason, ROUTES[_OWN_FILTERS]))


def with_routes(records: pl.DataFrame, rules: Sequence[Rule]) -> pl.DataFrame:
    """Add `reason`, `evidence` and `route`. A record that is `held_out` goes to `valid` in place of `train`."""
    order = list(ROUTES)
    rules = sorted(rules, key=lambda rule: order.index(rule.reason if rule.reason in ROUTES else _OWN_FILTERS))
    records = records.with_columns(
        reason=pl.coalesce(pl.when(rule.when).then(pl.lit(str(rule.reason))) for rule in rules),
        evidence=pl.coalesce(pl.when(rule.when).then(rule.evidence) for rule in rules).str.head(500),
    )
    routes = {str(rule.reason): route_of(rule).value for rule in rules}
    return records.with_columns(route=with_split(pl.col("reason").replace_strict(routes, default=Route.TRAIN.value)))


def route(records: pl.DataFrame, rules: Sequence[Rule], system: SystemSettings, output: OutputSettings) -> pl.DataFrame:
    """One shard of the ledger."""
    held_out = (pl.col("question") % 10_000 < output.valid_share * 10_000).fill_null(False)
    records = with_routes(records.with_columns(held_out=held_out), rules)
    rewritten = pl.col("rewrite").is_not_null() & (pl.col("route") != Route.REJECT.value)
    cut_short = pl.col("rewrite").list.len() < answered("turns").list.len()
    notes = pl.col("notes").list.concat(pl.when(rewritten & cut_short).then(pl.lit("ends at its first risky answer")))
    prompt = pl.col("language").replace_strict({"zh": system.zh, "en": system.en}, default=None).replace("", None)
    if system.words:
        patterns = [
            rf"\b{pl.escape_regex(word)}\b" if word.isascii() else pl.escape_regex(word)
            for word in map(fold_text, system.words)
        ]
        prompt = pl.when(fold(records["turns"].list.join("\n")).str.contains("|".join(patterns))).then(prompt)
    pruned = pl.when(pl.col("pruned").is_not_null())
    return as_ledger(
        records.with_columns(
            pl.col("repetition", "junk", "density").round(3),
            rewritten=rewritten,
            notes=notes.list.drop_nulls(),
            system=pl.when(~pl.col("document")).then(pl.coalesce("system", prompt)),
            original="turns",
            proposed=pl.coalesce(pruned.then(pl.concat_list("pruned")), "rewrite", "stripped"),
            proposed_roles=pl.coalesce(pruned.then("roles"), "rewrite_roles", "stripped_roles"),
            site_phrases=pl.coalesce("site_phrases", "debris"),
        )
    )
