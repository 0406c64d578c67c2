"""When a folder is curated again, lead its old ids and its decisions to the records as they are now.

An id follows from a record's masked text, so it changes when masking or cleaning does.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from penjing.core.errors import InputError
from penjing.core.folder import atomic, read_manifest
from penjing.core.packs import Packs
from penjing.core.progress import say
from penjing.core.records import Dialogue, Turn, as_turns
from penjing.core.split import answered, turn_columns
from penjing.core.units import content_hash
from penjing.dedup.facts import facts_of
from penjing.io.ledger import LEDGER, Ledger, ledger_shards, reading_ledger, scan_ledger
from penjing.privacy.mask import mask_all
from penjing.reviewing.decisions import Decision, DecisionLog, digest_of

FORMER_IDS = "former_ids.parquet"
_LINKS = pl.Schema({"former": pl.String(), "id": pl.String()})


def relink(folder: Path, ledger: Ledger, manifest: dict[str, Any], packs: Packs) -> None:
    """`ledger` and `manifest` are the new run's, and the folder still holds the old."""
    log = DecisionLog(folder)
    if not (folder / LEDGER).exists() and not log.path.exists():
        return
    present = ledger.table.select("id", "source", "line").collect()
    try:
        with reading_ledger(folder):
            links = _changed_ids(folder, present, manifest, packs)
    except InputError:
        say(f"{folder / LEDGER}: it was missing or damaged, and is written anew.")
        links = pl.DataFrame(schema=_LINKS)
    earlier = former_ids(folder).with_columns(pl.col("id").replace(links["former"], links["id"]))
    links = pl.concat([earlier, links]).unique("former", keep="last", maintain_order=True)
    if links.height:
        with atomic(folder / FORMER_IDS) as scratch:
            links.write_parquet(scratch)
    if decisions := log.since():
        log.move(_records_of(decisions, ledger, present["id"], links, packs))


def former_ids(folder: Path) -> pl.DataFrame:
    """Each `former` id with the `id` that its record has now."""
    try:
        return pl.read_parquet(folder / FORMER_IDS, glob=False)
    except FileNotFoundError:
        return pl.DataFrame(schema=_LINKS)
    except (pl.exceptions.PolarsError, OSError):
        raise InputError(f"{folder / FORMER_IDS}: this file is damaged. Restore it, or delete it.") from None


def _changed_ids(folder: Path, present: pl.DataFrame, manifest: dict[str, Any], packs: Packs) -> pl.DataFrame:
    """A record whose id is gone is known by its place in an unchanged file, or else by its text, masked anew."""
    old, before = scan_ledger(folder).select("id", "source", "line").collect(), read_manifest(folder)
    gone = old.join(present, on="id", how="anti")["id"]
    links = [pl.DataFrame(schema=_LINKS)]
    if len(gone) and "settings" in before and _how_read(before) == _how_read(manifest):
        moved = _places(old, before).rename({"id": "former"}).filter(pl.col("former").is_in(gone.implode()))
        links.append(moved.join(_places(present, manifest), on=["file", "line", "nth"]).select("former", "id"))
    unplaced = gone.filter(~gone.is_in(links[-1]["former"].implode()))
    for shard in ledger_shards(folder) if len(unplaced) else ():
        rows = shard.filter(pl.col("id").is_in(unplaced.implode()), pl.col("original").list.len() > 0)
        texts = _masked_anew([as_turns(*row) for row in rows.select("roles", "original").rows()], packs)
        found = rows.select(former="id", id=content_hash(texts["turns"]) + "-1")
        links.append(found.join(present, on="id", how="semi"))
    return pl.concat(links).unique("former", keep="first", maintain_order=True)


def _how_read(manifest: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in manifest["settings"]["read"].items() if value and key != "keep"}


def _places(records: pl.DataFrame, manifest: dict[str, Any]) -> pl.DataFrame:
    file = pl.col("source").replace_strict(manifest["inputs"], default=None)
    return records.select("id", "line", file=file, nth=pl.int_range(pl.len()).over("source", "line"))


def _masked_anew(records: Sequence[Sequence[Turn]], packs: Packs) -> pl.DataFrame:
    return turn_columns(record.turns for record in mask_all([*map(Dialogue, records)], packs))


def _records_of(
    decisions: list[Decision], ledger: Ledger, present: pl.Series, links: pl.DataFrame, packs: Packs
) -> dict[int, str]:
    """The id that each decision has now: of the same text, of the same record, or else of a near copy."""
    originals = {decision.id: decision.original for decision in decisions if decision.original}
    texts = _masked_anew(list(originals.values()), packs)
    digests = dict(zip(originals, content_hash(texts["turns"]), strict=True))
    renamed = dict(links.filter(pl.col("former").is_in([decision.id for decision in decisions])).rows())
    options = {}
    for record in {decision.id for decision in decisions}:
        known = [record, renamed.get(record, record)]
        same_text = [option for option in known if digest_of(option) == digests.get(record)]
        options[record] = [*same_text, f"{digests.get(record)}-1", *known]
    there = set(present.filter(present.is_in([option for own in options.values() for option in own])))
    found = {record: next((option for option in own if option in there), None) for record, own in options.items()}
    on_content = {decision.id for decision in decisions if decision.on_content}
    lost = texts.with_columns(former=pl.Series(list(originals), dtype=pl.String))
    lost = lost.filter(pl.col("former").is_in([record for record in on_content if not found[record]]))
    found |= _near_copies(lost, ledger, packs)
    return {each.number: now for each in decisions if (now := found[each.id]) and now != each.id}


def _near_copies(lost: pl.DataFrame, ledger: Ledger, packs: Packs) -> dict[str, str]:
    """For each `former` id, the first record in which no fact differs."""
    if lost.is_empty():
        return {}
    facts, found = facts_of(packs), dict[str, str]()
    wanted = facts.wording(lost.select(answered("turns", "roles"))).with_columns(lost["former"])
    for shard in ledger.shards():
        records = shard.filter(pl.col("original").list.len() > 0).rename({"original": "turns"})
        offered = facts.wording(records.select(answered("turns", "roles"))).with_columns(records["id"])
        pairs = offered.join(wanted, on="fact_key", maintain_order="left")
        for former, record, ours, theirs in pairs.select("former", "id", "wording", "wording_right").rows():
            if former not in found and facts.agree(ours, theirs):
                found[former] = record
    return found
