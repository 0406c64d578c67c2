"""Between the stages and the routes: a judge overrules the reader, and with a small budget teaches it."""

import uuid
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import polars as pl

from penjing.core.engine import Engine, Table, write_shard
from penjing.core.progress import say
from penjing.core.records import Reason, Route
from penjing.core.stage import Rule
from penjing.core.units import content_hash
from penjing.curation.ingest import IDS
from penjing.curation.recipe import Recipe
from penjing.curation.route import with_routes
from penjing.judging.asking import Asker
from penjing.judging.judge import NEEDS, Judge, Judgement
from penjing.judging.verdicts import without_names
from penjing.safety.stage import RISK
from penjing.safety.teaching import LEAST_LESSONS, teach_reader

JUDGE_FOLDER = "judge"
_TEXTS = (
    "turns",
    "system",
    "rewrite",
    "stripped",
    "pruned",
    "debris",
    "site_phrases",
    "cleared",
    "judge_reason",
    "columns",
)


def judged(engine: Engine, table: Table, rules: Sequence[Rule], recipe: Recipe, asker: Asker) -> Table:
    """The same columns, as the judge leaves them."""
    packs, folder = recipe.load_packs(), engine.work.parent / JUDGE_FOLDER
    survivors = pl.concat(_survivors(frame, rules) for frame in table.frames())
    judge = Judge(
        asker, recipe.judge, recipe.risk, recipe.policy, recipe.dedup, packs, engine.work / "embeddings.sqlite"
    )
    judgement = judge.judge(survivors)
    figures = engine.figures["judge"] = judgement.figures
    if figures["asked"] < figures["survivors"] and len(judgement.lessons) >= LEAST_LESSONS:
        say(f"Teaching the reader from {len(judgement.lessons):,} verdicts, for the other records.")
        shipped = recipe.model_copy(update={"reader": None}).load_packs()
        figures["teaching"] = teach_reader(judgement.lessons, folder / "reader", shipped, recipe.risk.max_doubt)
        taught = shipped.with_files((folder / "reader").iterdir())
        again = RISK.run(engine, table.select(*RISK.needs), RISK.settings_in(recipe), taught)
        table = table.without(*RISK.gives) + again.select(*RISK.gives)
    return _with_new_ids(engine, _overruled(engine, table, judgement), recipe)


def _survivors(records: pl.DataFrame, rules: Sequence[Rule]) -> pl.DataFrame:
    """What no filter rejects. A policy's rejection rests on a verdict, which the judge may change."""
    fixed = [rule for rule in rules if not rule.route or rule.reason == Reason.PRIVATE]
    records = records.with_columns(held_out=False)
    rejected = with_routes(records, fixed)["route"] == Route.REJECT.value
    routed = with_routes(records, rules).filter(~rejected, pl.col("test_item").is_null(), pl.col("held").is_null())
    return routed.select(*NEEDS, trained=pl.col("route") == Route.TRAIN.value)


def _overruled(engine: Engine, table: Table, judgement: Judgement) -> Table:
    """A record's duplicates lose the same names, and follow it if it is a paraphrase of another."""
    folder = engine.folder("judge", uuid.uuid4())
    files: list[Path] = []
    for frame in table.frames():
        touched = pl.coalesce("duplicate_of", "id").is_in(list(judgement.changes))
        frame = frame.with_row_index("place")
        rows = frame.filter(touched).to_dicts()
        for row in rows:
            keeper = row["duplicate_of"] or row["id"]
            row |= judgement.changes.get(row["id"], {})
            row["duplicate_of"] = judgement.changes[keeper].get("duplicate_of", row["duplicate_of"])
            if names := judgement.names.get(keeper):
                row |= {column: without_names(row[column], names) for column in _TEXTS}
                row["risk_evidence"] = [
                    it | {"span": without_names(it["span"], names)} for it in row["risk_evidence"] or ()
                ]
                row["private"] = [*row["private"], *["NAME"] * len(names)]
        changed = pl.DataFrame(rows, frame.schema)
        changed = changed.with_columns(content_hash(changed["turns"])) if rows else changed
        files.append(folder / f"{len(files)}.parquet")
        write_shard(pl.concat([frame.filter(~touched), changed]).sort("place").drop("place"), files[-1])
    return Table.of(folder.name, files)


def _with_new_ids(engine: Engine, table: Table, recipe: Recipe) -> Table:
    """An id is a hash of the text, so one from before a name was masked would give the name away."""
    ids = IDS.run(engine, table.select("digest"), None, recipe.load_packs()).select("id")
    both = pl.concat([table.select("id").scan().rename({"id": "old"}), ids.scan()], how="horizontal")
    renamed = dict(both.filter(pl.col("old") != pl.col("id")).collect().rows())
    keepers = engine.map("keepers", partial(_renamed, ids=renamed), table.select("duplicate_of"))
    return table.without("id", "duplicate_of") + ids + keepers


def _renamed(records: pl.DataFrame, ids: dict[str, str]) -> pl.DataFrame:
    return records.select(pl.col("duplicate_of").replace(ids))
