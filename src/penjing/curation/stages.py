"""The stages. Each adds columns and deletes no row; the engine runs side by side those that it can."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from penjing.core.engine import Engine, Table
from penjing.core.packs import Packs
from penjing.core.records import Route
from penjing.core.stage import Rule, Stage, run_stages
from penjing.curation.ingest import IDS, ingest
from penjing.curation.judged import judged
from penjing.curation.recipe import Recipe
from penjing.curation.route import route, route_of
from penjing.dedup.stage import ANSWER_NUMBERS, CANDIDATES, DUPLICATES
from penjing.io.files import InputFile
from penjing.judging.asking import Asker
from penjing.quality.contamination import DECONTAMINATION
from penjing.quality.perplexity import PERPLEXITY
from penjing.quality.phrases import SITE_PHRASES, little_left
from penjing.quality.rules import RULES
from penjing.safety.debris import RECURRING
from penjing.safety.stage import RISK

STAGES = [
    PERPLEXITY,
    RECURRING,
    CANDIDATES,
    RISK,
    RULES,
    DECONTAMINATION,
    IDS,
    DUPLICATES,
    ANSWER_NUMBERS,
    SITE_PHRASES,
]
"""Of those that are ready, the earlier starts first, so the slowest lead."""


def make_ledger(
    engine: Engine, files: Sequence[InputFile], recipe: Recipe, own: Sequence[Stage] = (), judge: Asker | None = None
) -> Table:
    """The ledger, as it stands before any reviewer's decision. `own` are the user's stages."""
    stages = [*STAGES, *own]
    rules = {stage.name: stage.rules(stage.settings_in(recipe)) for stage in stages}
    filters = [rule for name, listed in rules.items() if name != DUPLICATES.name for rule in listed]
    table = run_stages(
        engine, ingest(engine, files, recipe), [*stages, _filtering(filters)], recipe, recipe.load_packs()
    )
    every = [*filters, *rules[DUPLICATES.name], little_left(recipe.rules.min_document)]
    if judge:
        table = judged(engine, table, every, recipe, judge)
    return engine.map("route", partial(route, rules=every, system=recipe.system, output=recipe.output), table)


def _filtering(rules: Sequence[Rule]) -> Stage:
    """Marks the records that a filter rejects. Dedup waits for it, since such a record must not be a keeper."""
    tests = [rule.when for rule in rules if route_of(rule) == Route.REJECT and not rule.route]

    def run(engine: Engine, records: Table, _: None, __: Packs) -> Table:
        return engine.map("filters", partial(_filtered, tests=tests), records)

    needs = sorted({name for test in tests for name in test.meta.root_names()})
    return Stage("filters", run, needs, gives={"filtered": pl.Boolean})


def _filtered(records: pl.DataFrame, tests: Sequence[pl.Expr]) -> pl.DataFrame:
    return records.select(filtered=pl.any_horizontal(tests).fill_null(False))
