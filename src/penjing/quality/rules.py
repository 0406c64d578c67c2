"""The rule filter: measure length, junk, repetition and density, and screen for adverts and sensitive content."""

from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import Field

from penjing.core.engine import Engine, Table
from penjing.core.packs import Packs
from penjing.core.records import SPEAKERS, Reason, Route
from penjing.core.settings import Settings
from penjing.core.split import ASKS, answered, explode_turns, per_record
from penjing.core.stage import Rule, Stage
from penjing.core.units import Hashes, Offsets, compiled, sequence_hash, shingles, units
from penjing.quality.junk import junk_share
from penjing.quality.screen import screen

_OTHER_LETTER = r"[[\p{L}\p{M}]--\p{Latin}--\p{Han}]"
LINK_LIST = 200
"""A page with next to no text, but more characters than this in lists of links, is such a list."""


class RuleSettings(Settings):
    min_side: int = Field(5, ge=0)
    """The fewest characters on each side of a dialogue, all of that side's turns together."""
    max_message: int = Field(1000, ge=0)
    """Reject a dialogue if half its messages have more Chinese characters or English words than this; 0 for never."""
    min_document: int = Field(1, ge=0)
    """The fewest Chinese characters or English words in a document."""
    min_density: float = Field(0, ge=0, le=1)
    """The least share of a document that must be prose, and not links or codes."""
    max_repetition: float = Field(0.6, ge=0, le=1)
    """The greatest share of a message or document that may repeat what it has already said."""


def _run(engine: Engine, records: Table, settings: RuleSettings, packs: Packs) -> Table:
    density = engine.map("density", partial(measure_density, wanted=settings.min_density > 0), records)
    return engine.map("rules", partial(measure, packs=packs), records) + density


def measure(records: pl.DataFrame, packs: Packs) -> pl.DataFrame:
    """No threshold is known here, so changing one measures nothing again."""
    turns = explode_turns(records.select(answered("turns", "roles"))).filter(pl.col("role") != "rejected")
    words = units(turns["text"])
    turns = turns.with_columns(
        length=words.counts,
        repetition=_repeated_share(*shingles(words, 6)),
        junk=junk_share(turns["text"]),
        question=sequence_hash(words),
    )
    user, size = ASKS, pl.col("text").str.len_chars()
    measures = turns.group_by("record").agg(
        pl.col("repetition").max(),
        pl.col("question").filter(user).first(),
        length=pl.col("length").sum(),
        median_message=pl.col("length").filter(pl.col("role").is_in(SPEAKERS)).quantile(0.5, "higher").cast(pl.Int64),
        shorter_side=pl.min_horizontal(size.filter(user).sum(), size.filter(~user).sum()),
        junk=pl.max_horizontal(_weighted(pl.col("junk"), size, user), _weighted(pl.col("junk"), size, ~user)),
    )
    found = screen(records["turns"].list.join("\n"), packs).rename({"reason": "screened", "evidence": "screened_for"})
    measures = measures.with_columns(pl.col("repetition", "junk").cast(pl.Float64))
    return per_record(measures, records.height).hstack(found)


def measure_density(records: pl.DataFrame, wanted: bool) -> pl.DataFrame:
    """The share of a document's characters that stand in lines of prose, code blocks or formulae.

    A line is prose when at least half of its characters, spaces and punctuation apart, are letters outside links and
    codes (words with digits in them).
    """
    line = pl.col("line")
    lines = records.select(line=pl.when(pl.col("document") & wanted).then(pl.col("turns").list.first().str.split("\n")))
    lines = lines.with_row_index("record").explode("line", keep_nulls=False)
    bare = line.str.replace_all(r"\[[^\]]*\]\((?:\[LINK\]|[^)]*)\)|\[LINK\]", "0000000000")
    letters = bare.str.replace_all(r"[A-Za-z-]*[0-9][A-Za-z0-9-]*|\P{L}", "").str.len_bytes()
    size = bare.str.replace_all(r"[\s\p{P}|]", "").str.len_bytes()
    fenced = line.str.starts_with("```").cum_sum().over("record") % 2 == 1
    prose = (letters * 2 >= size) | fenced | line.str.contains(r"[-+*/x×÷] ?\$?[0-9.,]+[^=]{0,20}=|^####")
    density = (
        lines.with_columns(size=size, prose=prose)
        .group_by("record")
        .agg(density=(pl.col("size").filter("prose").sum() / pl.col("size").sum()).fill_nan(0))
    )
    return per_record(density, records.height)


def _rules(settings: RuleSettings) -> list[Rule]:
    document, length = pl.col("document"), pl.col("length").fill_null(0)
    link_list = (length * 4 <= settings.min_document) & document & (pl.col("link_characters") > LINK_LIST)
    short = document & (length < settings.min_document) & ~link_list
    # Such text has few of the characters and words that are counted, however long it is.
    foreign = short & (pl.col("turns").list.first().str.head(400).str.count_matches(_OTHER_LETTER) > 200).fill_null(
        False
    )
    short &= ~foreign
    language = Rule(Reason.OTHER_LANGUAGE, foreign, pl.lit("it is in another script"), Route.REJECT)
    return [
        *([language] if settings.min_document > 1 else []),
        Rule(Reason.LOW_DENSITY, link_list, pl.lit("little text besides links")),
        Rule(Reason.TOO_SHORT, short & (length > 0), pl.format("{} characters or words", length)),
        Rule(
            Reason.TOO_SHORT,
            ~document & (pl.col("shorter_side") < settings.min_side),
            pl.format("one side has {} characters", "shorter_side"),
        ),
        Rule(Reason.JUNK, pl.col("junk") > 0.5, pl.format("{}% is not language", _percent("junk"))),
        Rule(
            Reason.REPETITION,
            pl.col("repetition") > settings.max_repetition,
            pl.format("{}% repeats itself", _percent("repetition")),
        ),
        Rule(
            Reason.TOO_LONG,
            ~document & (pl.col("median_message") > (settings.max_message or np.inf)),
            pl.format("half its messages have {} characters or words, or more", "median_message"),
        ),
        Rule(
            Reason.LOW_DENSITY, pl.col("density") < settings.min_density, pl.format("{}% is prose", _percent("density"))
        ),
        *(
            Rule(reason, pl.col("screened") == reason.value, pl.col("screened_for"))
            for reason in (Reason.SENSITIVE, Reason.ADVERT)
        ),
    ]


def _percent(column: str) -> pl.Expr:
    return (pl.col(column) * 100).round().cast(pl.Int32)


def _weighted(value: pl.Expr, weight: pl.Expr, among: pl.Expr) -> pl.Expr:
    return ((value * weight).filter(among).sum() / weight.filter(among).sum()).fill_nan(0)


@compiled
def _repeated_share(hashes: Hashes, offsets: Offsets) -> NDArray[np.float32]:
    """The share of each text's shingles that it has had lately. A book may come back to a phrase; a loop never
    leaves.
    """
    shares = np.zeros(len(offsets) - 1, dtype=np.float32)
    last_seen = np.full(1 << 12, -1, dtype=np.int64)
    for text in range(len(shares)):
        start, end = offsets[text], offsets[text + 1]
        repeats = 0
        for position in range(start, end):
            slot = hashes[position] >> np.uint64(52)
            repeats += last_seen[slot] >= start and hashes[last_seen[slot]] == hashes[position]
            last_seen[slot] = position
        shares[text] = repeats / (end - start + 2)
    return shares


RULES = Stage(
    "rules",
    _run,
    needs=("turns", "roles", "document"),
    gives={
        **dict.fromkeys(("repetition", "junk", "density"), pl.Float64),
        **dict.fromkeys(("length", "median_message"), pl.Int64),
        "shorter_side": pl.UInt32,
        "question": pl.UInt64,
        **dict.fromkeys(("screened", "screened_for"), pl.String),
    },
    settings="rules",
    rules=_rules,
)
