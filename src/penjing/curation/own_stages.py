"""Stages of a user's own, from a Python function of one masked record."""

import re
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from penjing.core.engine import Engine, Table
from penjing.core.errors import InputError, PenjingError
from penjing.core.packs import Packs
from penjing.core.records import Reason
from penjing.core.stage import Rule, Stage
from penjing.curation.records import as_records
from penjing.io.ledger import SCORE

_NEEDS = ("document", "system", "roles", "turns", "columns", "source", "line", "id", "defect")


@dataclass(frozen=True)
class Filter:
    """Rejects, with `name` as the reason, each record for which `rejects` returns True, or some evidence as text."""

    name: str
    rejects: Callable[[Any], bool | str | None]

    def stage(self) -> Stage:
        def evidence(record: Any) -> str | None:
            found = self.rejects(record)
            return (found if isinstance(found, str) else self.name) if found else None

        found = pl.col(column := f"filter_{self.name}")
        return _stage(self.name, evidence, column, pl.String(), [Rule(self.name, found.is_not_null(), found)])


@dataclass(frozen=True)
class Scorer:
    """Writes `score_NAME` to the ledger, and rejects, with `name` as the reason, a score past either limit."""

    name: str
    score: Callable[[Any], float | None]
    at_least: float = float("-inf")
    at_most: float = float("inf")

    def stage(self) -> Stage:
        score = pl.col(column := SCORE + self.name)
        rule = Rule(self.name, ~score.is_between(self.at_least, self.at_most), pl.format("its score is {}", score))
        return _stage(self.name, self.score, column, pl.Float64(), [rule])


def own_stages(given: Sequence[Filter | Scorer]) -> list[Stage]:
    taken = {*Reason, *(reason.stage for reason in Reason)}
    for each in given:
        if each.name in taken or not re.fullmatch(r"\w+", each.name):
            raise InputError(f"'{each.name}' cannot name a stage: give each a new name of letters, digits and _.")
        taken.add(each.name)
    return [each.stage() for each in given]


def _stage(name: str, function: Callable[[Any], Any], column: str, kind: pl.DataType, rules: list[Rule]) -> Stage:
    def run(engine: Engine, records: Table, _: None, __: Packs) -> Table:
        step = partial(_apply, name=name, function=function, column=column, kind=kind)
        return engine.map("own stage", step, records, depends_on=uuid.uuid4())  # The function may have changed.

    return Stage(f"own {name}", run, _NEEDS, {column: kind}, rules=lambda _: rules)


def _apply(table: pl.DataFrame, name: str, function: Callable[[Any], Any], column: str, kind: Any) -> pl.DataFrame:
    values = []
    for record, defect in zip(as_records(table), table["defect"], strict=True):
        try:
            values.append(None if defect else function(record))
        except Exception as error:
            raise PenjingError(f"{record.source}:{record.line}: the stage '{name}' raised {error!r}.") from error
    return pl.DataFrame({column: values}, {column: kind})
