"""Exact, near and semantic dedup over the whole corpus, each behind the fact check.

Duplicates state the same facts, so they share a fact key, and comparing is a group-by on that key. Only the records
that share it with another have their text moved and compared.
"""

from functools import partial
from pathlib import Path

import polars as pl
from pydantic import Field

from penjing.core.engine import Engine, Table
from penjing.core.packs import Packs
from penjing.core.records import Reason, Tier
from penjing.core.settings import Settings
from penjing.core.split import answered
from penjing.core.stage import Rule, Stage
from penjing.dedup.facts import facts_of
from penjing.dedup.keepers import choose_keepers
from penjing.dedup.lsh import find_blocks
from penjing.models.names import model_fingerprint


class DedupSettings(Settings):
    near: bool = True
    """Remove records with nearly the same words as another."""
    similarity: float = Field(0.8, ge=0.5, le=1)
    """The least Jaccard similarity of near duplicates, over runs of five characters or words."""
    semantic: bool = True
    """Also remove paraphrases, using the sentence encoder."""
    cosine: float = Field(0.75, ge=0, le=1)
    """The least cosine similarity of paraphrases. The fact check does most of the work, so this is lenient."""
    encoder: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    """The sentence encoder: a hub name or a folder."""
    max_answers: int | None = Field(None, ge=1)
    """The most records with one opening question. The later ones are retained."""
    reposts: bool = False
    """Let near duplicates differ by whole added phrases, such as a byline. An edited fact still keeps them apart."""
    plain: bool = False
    """As a baseline only: merge any two records with a cosine of 0.97 or more, with no fact check. It merges "5 mg"
    with "50 mg"."""


def _candidates(engine: Engine, records: Table, settings: DedupSettings, packs: Packs) -> Table:
    """Records that may be duplicates share a `block`."""
    if settings.plain:
        return engine.map("one block", _one_block, records)
    if settings.reposts:
        return find_blocks(engine, records)
    if not settings.semantic:  # Only the records that share many words need their facts read.
        records += find_blocks(engine, records)
    return engine.group("fact groups", partial(_fact_keys, packs=packs), _shared, records)


def _duplicates(engine: Engine, records: Table, settings: DedupSettings, packs: Packs) -> Table:
    choose = partial(_choose, packs=packs, settings=settings, cache=engine.work / "embeddings.sqlite")
    encoder = model_fingerprint(settings.encoder) if settings.semantic or settings.plain else None
    return engine.group("dedup", _members, choose, records, depends_on=encoder)


def _one_block(records: pl.DataFrame) -> pl.DataFrame:
    return records.select(block=pl.when(pl.col("turns").list.len() > 0).then(pl.lit(0, pl.UInt64)))


def _fact_keys(records: pl.DataFrame, packs: Packs) -> pl.DataFrame:
    records = records.drop_nulls("block") if "block" in records.columns else records
    records = records.filter(pl.col("turns").list.len() > 0)
    if records.is_empty():
        return records.select("row", key="row")
    return records.select("row", key=facts_of(packs).wording(records.select(answered("turns", "roles")))["fact_key"])


def _shared(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.filter(pl.col("key").is_duplicated()).select("row", block="key")


def _members(records: pl.DataFrame) -> pl.DataFrame:
    """An unanswered last turn is not trained on, and does not count, unless it may be the emergency."""
    emergency = (pl.col("risk") == Tier.CRISIS.value).fill_null(False)
    compared = {name: pl.when(emergency).then(name).otherwise(answered(name)) for name in ("turns", "roles")}
    members = records.filter(pl.col("block").is_not_null(), emergency | pl.col("defect").is_null())
    return members.select("row", "id", "risk", passes=emergency | ~pl.col("filtered"), key="block", **compared)


def _choose(members: pl.DataFrame, packs: Packs, settings: DedupSettings, cache: Path) -> pl.DataFrame:
    """The keeper is a record that passes the filters, then the one in the higher tier, then the first."""
    members = members.filter(pl.col("key").is_duplicated())
    members = members.sort("key", "passes", "risk", "row", descending=[False, True, True, False], nulls_last=True)
    return choose_keepers(members, packs, settings, cache)


def duplicate_rules() -> list[Rule]:
    evidence = pl.format("similarity {} to {}", "similarity", "duplicate_of")
    reasons = (Reason.EXACT_DUPLICATE, Reason.NEAR_DUPLICATE, Reason.SEMANTIC_DUPLICATE)
    return [Rule(reason, pl.col("duplicate_reason") == reason.value, evidence) for reason in reasons]


CANDIDATES = Stage("candidates", _candidates, needs=("turns", "roles"), gives={"block": pl.UInt64}, settings="dedup")
DUPLICATES = Stage(
    "dedup",
    _duplicates,
    needs=("turns", "roles", "id", "block", "defect", "risk", "filtered"),
    gives={"duplicate_of": pl.String, "duplicate_reason": pl.String, "similarity": pl.Float64},
    settings="dedup",
    rules=lambda _: duplicate_rules(),
)


def _answer_numbers(engine: Engine, records: Table, settings: DedupSettings, _: Packs) -> Table:
    if settings.max_answers is None:
        return engine.map("answers", _unnumbered, records.select("question"))
    return engine.group("answers", _by_question, _numbered, records)


def _unnumbered(records: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame(schema=dict(ANSWER_NUMBERS.gives)).clear(records.height)


def _by_question(records: pl.DataFrame) -> pl.DataFrame:
    return records.filter(~pl.col("filtered"), pl.col("duplicate_of").is_null()).select("row", key="question")


def _numbered(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.select("row", answer_number=pl.int_range(1, pl.len() + 1).over("key"))


def _surplus_rules(settings: DedupSettings) -> list[Rule]:
    number, most = pl.col("answer_number"), settings.max_answers
    return [Rule(Reason.SURPLUS_ANSWER, number > most, pl.format("it is answer {}", number))] if most else []


ANSWER_NUMBERS = Stage(
    "answers",
    _answer_numbers,
    needs=("question", "filtered", "duplicate_of"),
    gives={"answer_number": pl.Int64},
    settings="dedup",
    rules=_surplus_rules,
)
