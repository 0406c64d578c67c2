"""Find records by id, by place, or by their words, as a person would type or paste them."""

import os
import re
from pathlib import Path

import polars as pl

from penjing.core.fold import unfolded_pattern
from penjing.core.folder import file_hash, read_manifest, user_path
from penjing.core.packs import Packs
from penjing.core.records import Document
from penjing.privacy.mask import mask, mask_paths
from penjing.reviewing.relink import former_ids

_MOST_CHARACTERS, _MOST_WORDS = 2000, 20
"""A longer quotation is looked for by its opening, and by its longest words."""
_BETWEEN_WORDS = re.compile(r"(?:\s|…|→|\b(?:user|assistant|document): )+")
"""The report and `explain` add these when they quote a record."""
_PLACE = re.compile(r"(.+?):([0-9]{1,15})(?:\s.*)?", re.DOTALL)


def find_ids(folder: Path, ledger: pl.LazyFrame, query: str, packs: Packs) -> list[str]:
    """In the order of the input."""
    query = query.strip()
    return _by_id(folder, ledger, query) or _by_place(folder, ledger, query, packs) or _by_words(ledger, query, packs)


def is_id(query: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{6,16}(-[0-9]+)?", query) is not None


def _by_id(folder: Path, ledger: pl.LazyFrame, query: str) -> list[str]:
    """An id, its first digits, or an id that the record had in an earlier run."""
    if not is_id(query):
        return []

    def matches(column: str) -> pl.Expr:
        return pl.col(column) == query if "-" in query else pl.col(column).str.starts_with(query)

    renamed = former_ids(folder).filter(matches("former"))["id"]
    return _ids(ledger.filter(matches("id") | pl.col("id").is_in(renamed.implode())))


def _by_place(folder: Path, ledger: pl.LazyFrame, query: str, packs: Packs) -> list[str]:
    """The last record to start by FILE:LINE. The file is known by its content, or by the end of its path."""
    if not (place := _PLACE.fullmatch(query[:_MOST_CHARACTERS])):
        return []
    path, inputs = user_path(place[1]), read_manifest(folder)["inputs"]
    tails = {path.parts, Path(mask_paths([path], packs)[0]).parts}
    named = [source for source in inputs if Path(source).parts[-len(path.parts) :] in tails]
    if (not named or len(tails) > 1) and os.path.isfile(path):  # noqa: PTH113 (pathlib raises on a very long name)
        content = file_hash(path)
        named = [source for source, known in inputs.items() if known == content] or named
    before = ledger.select("id", "source", "line").filter(
        pl.col("source").is_in(named), pl.col("line") <= int(place[2])
    )
    return _ids(before.filter(pl.col("line") == pl.col("line").max().over("source")))


def _by_words(ledger: pl.LazyFrame, query: str, packs: Packs) -> list[str]:
    """The records with the words in a row, or else with all of them anywhere.

    The ledger holds masked text, so a quotation from the original is also looked for masked.
    """
    turns = pl.concat_list(*(pl.col(name).fill_null([]) for name in ("original", "proposed")))
    edited = pl.col("review").struct.field("turns").fill_null([])
    texts, text = ledger.select("id", text=turns.list.concat(edited).list.join("\n")), pl.col("text")
    query = query[:_MOST_CHARACTERS]
    for wording in dict.fromkeys([mask(Document(query), packs).text, query]):
        if words := [word for word in _BETWEEN_WORDS.split(wording) if word]:
            longest = sorted(dict.fromkeys(words), key=len, reverse=True)[:_MOST_WORDS]
            found = texts.filter(text.str.contains(unfolded_pattern(word)) for word in longest)
            in_a_row = r"\s+".join(map(unfolded_pattern, words[:_MOST_WORDS]))
            hits = found.select("id", together=text.str.contains(in_a_row)).collect(engine="streaming")
            if hits.height:
                return hits.filter(pl.col("together") == pl.col("together").max())["id"].to_list()
    return []


def _ids(records: pl.LazyFrame) -> list[str]:
    return records.select("id").collect()["id"].to_list()
