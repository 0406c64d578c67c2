"""Strip debris from answers: signatures, self-promotion, requests for ratings, pointers to links."""

import polars as pl

from penjing.core.engine import Engine, Table
from penjing.core.packs import Packs
from penjing.core.split import explode_turns, per_record, sentences
from penjing.core.stage import Stage
from penjing.core.units import sequence_hash, units
from penjing.safety.reader import LIKELY, Reading
from penjing.safety.sentences import matches

_LEAST_RECORDS, _LEAST_UNITS, _EDGE_SENTENCES = 5, 4, 2
_SUSPECT = 0.1
"""A sentence that recurs across its source is debris if it is this likely to be. Good advice recurs too."""


def debris_of(reading: Reading, recurring: pl.Series, packs: Packs) -> pl.Series:
    """For each sentence, whether to strip it. A warning stays."""
    table, debris = reading.sentences, pl.col("debris")
    suspects = table.filter(pl.col("role") == "assistant", debris >= _SUSPECT)
    own = recurring.gather(suspects["record"]).list.contains(pl.Series(sequence_hash(units(suspects["span"]))))
    likely = (debris >= LIKELY) | pl.col("sentence").is_in(suspects["sentence"].filter(own).implode())
    # What is stripped is not read again, so it must not be what makes the record risky.
    harmless = ~pl.col("sentence").is_in(reading.findings["sentence"].implode()) & ~pl.col("warns")
    return table.select((pl.col("role") == "assistant") & (likely | matches("debris", packs)) & harmless).to_series()


def without_debris(table: pl.DataFrame, strip: pl.Series, records: int) -> pl.DataFrame:
    """For each record that had debris, the `debris`, and the `stripped` turns up to its last answer.

    An answer that is all debris goes, and the questions around it join. With no answer left, `stripped` is null.
    """
    role, span = pl.col("role"), pl.col("span")
    touched = table.with_columns(strip=strip).filter(pl.col("strip").any().over("record"), role != "system")
    debris = touched.filter("strip").group_by("record").agg(debris=span.str.strip_chars())
    turns = touched.filter(~pl.col("strip")).group_by("record", "turn", "role", maintain_order=True)
    runs = turns.agg(span.str.join("").str.strip_chars()).with_columns(run=pl.struct("record", "role").rle_id())
    joined = runs.group_by("record", "run", "role", maintain_order=True).agg(span.str.join("\n"))
    answered = joined.filter(pl.col("run") <= pl.col("run").filter(role != "user").max().over("record"))
    stripped = answered.group_by("record").agg(stripped="span", stripped_roles="role")
    return per_record(debris.join(stripped, on="record", how="left"), records)


def _run(engine: Engine, records: Table, _: None, packs: Packs) -> Table:
    if "reader-zh.npz" not in packs.files:
        return engine.map("recurring", _nothing, records.select("site"))
    return engine.group("recurring", _edges, _recurring, records)


def _nothing(records: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame(schema=dict(RECURRING.gives)).clear(records.height)


def _edges(records: pl.DataFrame) -> pl.DataFrame:
    """The first and the last sentences of each answer, where debris stands."""
    parts = sentences(pl.col("text")).list
    answers = explode_turns(records).filter(role="assistant")
    edges = answers.select("record", text=parts.head(_EDGE_SENTENCES).list.concat(parts.tail(_EDGE_SENTENCES))).explode(
        "text"
    )
    words = units(edges["text"])
    edges = records.select("row", key="site")[edges["record"]].with_columns(phrase=sequence_hash(words))
    return edges.filter(pl.Series(words.counts >= _LEAST_UNITS)).unique(maintain_order=True)


def _recurring(phrases: pl.DataFrame) -> pl.DataFrame:
    return (
        phrases.filter(pl.len().over("key", "phrase") >= _LEAST_RECORDS).group_by("row").agg(recurring_edges="phrase")
    )


RECURRING = Stage("recurring", _run, needs=("turns", "roles", "site"), gives={"recurring_edges": pl.List(pl.UInt64)})
