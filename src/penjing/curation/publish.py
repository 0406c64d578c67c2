"""Write the five files and the ledger. They follow from the pipeline's verdicts and the reviewers' decisions alone."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from penjing.core.folder import atomic, update_manifest
from penjing.core.records import Reason, Route
from penjing.curation.decisions import DecisionLog, replay
from penjing.curation.ledger import LEDGER, TRAINABLE, final_turns, with_split
from penjing.curation.recipe import Recipe
from penjing.formats.trainers import messages, write_copies
from penjing.text.mask import mask
from penjing.text.split import answered

_REVIEW = pl.Struct(
    {**dict.fromkeys(("action", "route", "risk", "reviewer", "time"), pl.String), "turns": pl.List(pl.String)}
)
_REASONS = {"reject": Reason.REFUSED.value, "tier": Reason.RETIERED.value}


def publish(folder: Path, ledger: Iterable[pl.DataFrame], recipe: Recipe) -> None:
    """Until the caller finishes the folder again, its manifest says that the files may not belong together."""
    log = DecisionLog(folder).since()
    in_force = [stack[-1] for stack in replay(log).values()]
    # The recipe may mask more by now than when a decision was made.
    texts = pl.Series([turn for decision in in_force for turn in decision.turns or ()], dtype=pl.String)
    masked = iter(mask(texts, recipe.load_packs())["text"].to_list())
    in_force = [decision._replace(turns=[next(masked) for _ in decision.turns or ()]) for decision in in_force]
    reviews = pl.DataFrame(
        {"id": [decision.id for decision in in_force], "review": [decision._asdict() for decision in in_force]},
        schema={"id": pl.String, "review": _REVIEW},
    )
    update_manifest(folder, finished=False)
    with ExitStack() as stack:
        files = {
            route: stack.enter_context(stack.enter_context(atomic(folder / f"{route}.jsonl")).open("wb"))
            for route in Route
        }
        scratch, writer = stack.enter_context(atomic(folder / LEDGER)), None
        aside = stack.enter_context(ThreadPoolExecutor(1))
        for shard in ledger:
            shard = _decided(shard, reviews)
            table = shard.to_arrow(compat_level=pl.CompatLevel.oldest())
            writer = writer or stack.enter_context(pq.ParquetWriter(scratch, table.schema, compression="zstd"))
            writing = aside.submit(writer.write_table, table)
            try:
                for route, file in files.items():
                    file.write(_lines(shard.filter(route=route.value), route))
            finally:
                writing.result()
    write_copies(folder, recipe.output.copies)
    update_manifest(folder, decisions_applied=log[-1].number if log else 0)


def _decided(shard: pl.DataFrame, reviews: pl.DataFrame) -> pl.DataFrame:
    shard = shard.drop("review", strict=False).join(reviews, on="id", how="left", maintain_order="left")
    review, verdict = pl.col("review").struct.field, pl.col("verdict").struct.field
    reviewed = pl.when(review("action").is_not_null())
    # Agreeing with a rejection leaves its reason standing.
    overruled = pl.when(
        review("action").is_not_null(), (review("action") != "approve") | (review("route") == Route.TRAIN.value)
    )
    tested = pl.col("test_item").is_not_null() & (review("route") == Route.TRAIN.value)
    destination = pl.when(tested).then(pl.lit(Route.RETAIN.value)).otherwise(review("route"))
    return shard.with_columns(
        route=reviewed.then(with_split(destination)).otherwise(verdict("route")),
        reason=overruled.then(review("action").replace_strict(_REASONS, default=Reason.APPROVED.value)).otherwise(
            verdict("reason")
        ),
        risk=pl.coalesce(review("risk"), verdict("risk")),
        rewritten=reviewed.then((review("turns") != answered(pl.col("original"))).fill_null(False)).otherwise(
            verdict("rewritten")
        ),
    )


def _lines(records: pl.DataFrame, route: Route) -> bytes:
    if records.is_empty():
        return b""
    fields = ["id"] if route in TRAINABLE else ["id", "source", "line", "reason", "evidence", "risk", "duplicate_of"]
    records = records.with_columns(turns=final_turns())
    document = pl.struct(*fields, text=pl.col("turns").list.first()).struct.json_encode()
    dialogue = pl.struct(*fields, messages=messages(pl.col("turns"), pl.col("system"))).struct.json_encode()
    kinds = records["document"].unique().to_list()
    line = (
        pl.when("document").then(document).otherwise(dialogue) if len(kinds) > 1 else document if kinds[0] else dialogue
    )
    return bytes(records.select((line + "\n").str.join("").cast(pl.Binary)).item())
