"""Write a curated folder. Its files follow from the pipeline's verdicts and the reviewers' decisions alone."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow.parquet as pq

from penjing.core.errors import InputError, uninterrupted
from penjing.core.folder import atomic, finish, read_manifest, update_manifest
from penjing.core.packs import Packs
from penjing.core.page import write_report
from penjing.core.records import Dialogue, Reason, Route, Tier, Urgency, Worth
from penjing.core.split import answered
from penjing.core.words import Words
from penjing.curation.data_sheet import write_data_sheet
from penjing.curation.recipe import Recipe
from penjing.curation.report import curation_sections
from penjing.curation.result import Curation
from penjing.curation.summary import summarize
from penjing.io.ledger import LEDGER, REVIEW, TRAINABLE, Ledger, final_columns, with_split
from penjing.io.preferences import PREFERENCES, write_preferences
from penjing.io.trainers import copy_names, json_lines, write_copies
from penjing.privacy.mask import mask_all
from penjing.reviewing.decisions import Decision, DecisionLog, in_force, keepers_of, replay
from penjing.reviewing.relink import relink

_REASONS = {"reject": Reason.REFUSED.value, "tier": Reason.RETIERED.value, "hold": Reason.DISAGREED.value}
_EXPLAINED = ("id", "source", "line", "reason", "evidence", "risk", "duplicate_of")


def publish_run(folder: Path, ledger: Ledger, recipe: Recipe, manifest: dict[str, Any]) -> Curation:
    """Put a new run's ledger in place of the folder's, and carry its ids and decisions over."""
    check_folder(folder, recipe)
    DecisionLog(folder).upgrade()
    manifest = manifest | {"settings": recipe.public_settings()}
    update_manifest(folder, finished=False, relinking=True)
    relink(folder, ledger, manifest, recipe.load_packs())
    return publish(folder, ledger, recipe, manifest)


def check_folder(folder: Path, recipe: Recipe) -> None:
    """Refuse a lost decision log, and a copy that would replace a file of the user's."""
    DecisionLog(folder).check()
    _check_free(folder, {PREFERENCES, *copy_names(recipe.output.copies)})


def _check_free(folder: Path, names: set[str]) -> None:
    for name in names - _copies(folder):
        if (folder / name).exists():
            raise InputError(f"{folder / name}: Penjing did not write this file. Move it away.")


def publish(folder: Path, ledger: Ledger, recipe: Recipe, manifest: dict[str, Any]) -> Curation:
    """The five files, the ledger, the copies, the report and the summary."""
    log = DecisionLog(folder).since()
    stacks = replay(log)
    reviews = _reviews(in_force(stacks, keepers_of(ledger.table, stacks)), recipe.load_packs())
    mixed = (
        ledger.table.select(pl.col("document").filter(pl.col("language").is_not_null()).n_unique()).collect().item() > 1
    )
    wanted, earlier = {PREFERENCES, *copy_names(recipe.output.copies, mixed)}, _copies(folder)
    _check_free(folder, wanted)
    update_manifest(folder, finished=False, copies=sorted(wanted | earlier))
    _write_files(folder, ledger, reviews)
    for name in earlier - wanted:  # It would be out of date.
        (folder / name).unlink(missing_ok=True)
    write_copies(folder, recipe.output.copies, mixed)
    write_preferences(folder)
    applied = log[-1].number if log else 0
    update_manifest(folder, **manifest | {"copies": sorted(wanted), "decisions_applied": applied, "relinking": False})
    summary = Curation(folder=folder, **summarize(folder, manifest, log))
    write_report(folder, Words("Curation report", "数据整理报告"), curation_sections(folder, summary, manifest))
    write_data_sheet(folder, summary, manifest)
    return finish(folder, summary)


def _copies(folder: Path) -> set[str]:
    """The copies that Penjing wrote. Format 1 has no list of them, but its settings tell."""
    manifest = read_manifest(folder)
    asked = manifest["settings"]["output"]["copies"] if "settings" in manifest else ()
    return set(manifest.get("copies", copy_names(asked)))


def _reviews(decisions: dict[str, Decision], packs: Packs) -> pl.DataFrame:
    # The recipe may mask more by now than when a decision was made.
    masked = mask_all([Dialogue(decision.turns) for decision in decisions.values()], packs)
    reviews = [
        decision._asdict() | {"turns": [text for _, text in turns], "roles": [role for role, _ in turns]}
        for decision, (turns, *_) in zip(decisions.values(), masked, strict=True)
    ]
    return pl.DataFrame({"id": list(decisions), "review": reviews}, {"id": pl.String, "review": REVIEW})


def _write_files(folder: Path, ledger: Ledger, reviews: pl.DataFrame) -> None:
    with ExitStack() as stack:
        files = {}
        for route in Route:
            scratch = stack.enter_context(atomic(folder / f"{route}.jsonl"))
            files[route] = stack.enter_context(scratch.open("wb"))
        scratch, writer = stack.enter_context(atomic(folder / LEDGER)), None
        for shard in ledger.shards():
            # Closing the writer while the other thread is inside it would crash the process.
            with uninterrupted(), ThreadPoolExecutor(1) as aside:
                shard = _decided(shard, reviews)
                table = shard.to_arrow(compat_level=pl.CompatLevel.oldest())
                writer = writer or stack.enter_context(
                    pq.ParquetWriter(scratch, table.schema, compression="zstd", write_page_checksum=True)
                )
                writing = aside.submit(writer.write_table, table)
                for route, file in files.items():
                    records = shard.filter(route=route.value).with_columns(**final_columns())
                    file.write(json_lines(records, ["id"] if route in TRAINABLE else _EXPLAINED))
                writing.result()


def _decided(shard: pl.DataFrame, reviews: pl.DataFrame) -> pl.DataFrame:
    shard = shard.drop("review", strict=False).join(reviews, on="id", how="left", maintain_order="left")
    review, verdict = pl.col("review").struct.field, pl.col("verdict").struct.field
    reviewed, to_train = review("action").is_not_null(), review("route") == Route.TRAIN.value
    # Agreeing with a rejection leaves its reason standing.
    overruled = reviewed & ((review("action") != "approve") | to_train | (verdict("route") != review("route")))
    destination = pl.when(to_train & pl.col("test_item").is_not_null()).then(pl.lit(Route.RETAIN.value))
    held = pl.when(review("action") == "edit", ~to_train, pl.col("test_item").is_null()).then(
        pl.lit(Reason.EDIT_HELD.value)
    )
    reason = held.otherwise(review("action").replace_strict(_REASONS, default=Reason.APPROVED.value))
    changed = (review("turns") != answered("original")).fill_null(False)
    return shard.with_columns(
        route=pl.when(reviewed).then(with_split(destination.otherwise(review("route")))).otherwise(verdict("route")),
        reason=pl.when(overruled).then(reason).otherwise(verdict("reason")),
        risk=pl.coalesce(review("risk"), verdict("risk")),
        rewritten=pl.when(reviewed).then(changed).otherwise(verdict("rewritten")),
        **_who_decided(),
    )


def _who_decided() -> dict[str, pl.Expr]:
    """Each verdict and who gave it. A reviewer gives one by changing a tier, or by rescuing or rejecting an answer."""
    review, verdict = pl.col("review").struct.field, pl.col("verdict").struct.field
    tier = pl.when(review("action") == "tier").then(review("risk"))
    crisis, was_crisis = tier == Tier.CRISIS.value, verdict("risk") == Tier.CRISIS.value
    as_it_came = verdict("worth").is_not_null() & ~verdict("rewritten") & pl.col("duplicate_of").is_null()
    reviewers = {
        "urgency": pl.when(crisis & ~was_crisis).then(pl.lit(Urgency.EMERGENCY.value))
        .when(~crisis & was_crisis).then(pl.lit(Urgency.ROUTINE.value)),
        "advice": pl.when(~crisis).then(tier),
        "worth": pl.when(as_it_came, review("action") == "reject").then(pl.lit(Worth.BAD.value))
        .when(as_it_came, review("action") == "approve", review("route") == Route.TRAIN.value)
        .then(pl.lit(Worth.GOOD.value)),
    }  # fmt: skip
    columns = {}
    for name, given in reviewers.items():
        earlier = pl.when(verdict(name).is_not_null()).then(verdict("by"))
        columns[name] = pl.coalesce(given, verdict(name))
        columns[f"{name}_by"] = pl.when(given.is_not_null()).then(pl.lit("reviewer")).otherwise(earlier)
    return columns
