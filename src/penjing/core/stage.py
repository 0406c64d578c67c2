"""A stage adds columns to every record and deletes nothing. Its rules say which values are a reason for a route."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import polars as pl

from penjing.core.engine import Engine, Table
from penjing.core.packs import Packs
from penjing.core.settings import Settings


class Rule(NamedTuple):
    reason: str
    when: pl.Expr
    evidence: pl.Expr
    route: str | None = None
    """Where a policy sends it, in place of the reason's usual route."""


@dataclass(frozen=True)
class Stage:
    name: str
    run: Callable[[Engine, Table, Any, Packs], Table]
    """From the columns that it needs, its settings and the rule packs, to the columns that it gives."""
    needs: Sequence[str]
    gives: Mapping[str, Any]
    """Each column's name and Polars type."""
    settings: str | tuple[str, ...] = ()
    """Its section of the recipe, or several."""
    rules: Callable[[Any], Sequence[Rule]] = lambda _: ()

    def settings_in(self, recipe: Settings) -> Any:
        sections = [self.settings] if isinstance(self.settings, str) else self.settings
        return attrgetter(*sections)(recipe) if sections else None


def run_stages(engine: Engine, table: Table, stages: Sequence[Stage], recipe: Settings, packs: Packs) -> Table:
    """The table with every stage's columns. A stage starts as soon as the columns that it needs are there."""

    def run(stage: Stage, given: Table) -> Table:
        result = stage.run(engine, given, stage.settings_in(recipe), packs).select(*stage.gives)
        found = dict(result.shard(0).scan().collect_schema())
        assert found == dict(stage.gives), f"The stage '{stage.name}' declares {stage.gives}, and gave {found}."
        return result

    waiting, running = list(stages), set[Future[Table]]()
    pool = ThreadPoolExecutor(len(stages))
    try:
        while waiting or running:
            ready = [stage for stage in waiting if set(stage.needs) <= set(table.columns)]
            waiting = [stage for stage in waiting if stage not in ready]
            running |= {pool.submit(run, stage, table.select(*stage.needs)) for stage in ready}
            assert running, f"No stage gives all the columns that '{waiting[0].name}' needs."
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            for future in finished:
                table += future.result()
    finally:
        pool.shutdown(wait=False)
    return table
