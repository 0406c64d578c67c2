"""Dialogues as a table of sentences, which the rules and the network read."""

import polars as pl

from penjing.core.fold import HAN, fold
from penjing.core.packs import Packs
from penjing.core.records import Language
from penjing.core.split import explode_turns, language, sentences

ASKED = pl.col("role") == "user"
ANSWERED = pl.col("role").is_in(["assistant", "unlearned", "reasoning"])
ADVISES = ANSWERED | pl.col("role").is_in(["system", "document", "tool_call"])
"""Whose sentences a model would learn advice from."""
_ENGLISH_WORDS = r"[a-z']+[ ,]+[a-z']+[ ,]+[a-z']+"


def split_dialogues(records: pl.DataFrame) -> pl.DataFrame:
    """One row a sentence, numbered by `sentence`: its `span` as written, and its folded `text`.

    `language` is that of its turn. `zh` and `en` say in which languages it is read, which may be both.
    """
    turns = explode_turns(records)
    if "system" in records.columns:  # A record's own system prompt counts as a part of its first turn.
        prompts = records.select(text="system", role=pl.lit("system"), turn=pl.lit(0, pl.UInt32)).with_row_index(
            "record"
        )
        turns = pl.concat([prompts.drop_nulls(), turns]).sort("record", maintain_order=True)
    turns = turns.with_columns(language=language(pl.col("text")), span=sentences(pl.col("text")))
    table = turns.drop("text").explode("span").with_row_index("sentence")
    table = table.with_columns(text=fold(table["span"]).str.strip_chars())
    chinese, english = pl.col("text").str.contains(f"[{HAN}]"), pl.col("text").str.contains(_ENGLISH_WORDS)
    in_english = english | (~chinese & (pl.col("language") == "en"))
    return table.with_columns(zh=chinese | ~in_english, en=in_english)


def in_language(table: pl.DataFrame, name: Language) -> pl.DataFrame:
    """The sentences that are read in this language. English is read without the Chinese around it."""
    own = table.filter(name)
    return own.with_columns(pl.col("text").str.replace_all(f"[{HAN}]+", " ")) if name == "en" else own


def matches(term: str, packs: Packs) -> pl.Expr:
    """Whether a sentence holds one of the packs' terms."""
    return pl.col("text").str.contains(packs.regex(packs.term(term)))


def with_referrals(table: pl.DataFrame, packs: Packs) -> pl.DataFrame:
    """Add `referred`: whether any of the record's answers advises being seen or tested."""
    referring = table.filter(ANSWERED).filter(matches("sends_to_care", packs))["record"]
    return table.with_columns(referred=pl.col("record").is_in(referring.implode()))
