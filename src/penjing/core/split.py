"""Records into turns, turns into sentences, and the language of each."""

from collections.abc import Iterable, Sequence

import polars as pl

from penjing.core.fold import HAN
from penjing.core.records import ASKING, Language, Role, Turn

TEXTS = pl.List(pl.String)
ASKS = pl.col("role").is_in(ASKING)
"""Whether a turn is on its record's first side."""
LIST_MARKER = r"(?:[(（]?(?:[0-9]{1,2}|[一二三四五六七八九十])[)）、]|[0-9]{1,2}[.．]\s|[①-⑳])"
_CUT = "\x1f"  # Cleaning removes control characters, so none is in the text.
_ABBREVIATION = r"(?i:dr|mrs?|ms|prof|st|tabs?|caps?|inj|syp|vs|approx|e\.g|i\.e|[bqt]\.i?\.?d|p\.o|vit)"


def sentences(text: pl.Expr) -> pl.Expr:
    """A list of sentences that, joined, give the text back."""
    return (
        text.str.replace_all(r"""(?:[。！？!?]+["”’）)]*|\.["”’)]*\s|\n)\s*""", f"${{0}}{_CUT}")
        .str.replace_all(rf"([a-z]{{2}}\)?\.)([A-Z])|([{HAN}][.．])([{HAN}])", f"${{1}}${{3}}{_CUT}${{2}}${{4}}")
        .str.replace_all(rf"([；;]\s*)({LIST_MARKER}|[0-9]{{1,2}}[.．][^0-9])", f"${{1}}{_CUT}${{2}}")
        .str.replace_all(rf"((?:(?-u:\b){_ABBREVIATION}|(?:^|{_CUT}|[:：] ?)[0-9]{{1,2}})\. ?){_CUT}", "${1}")
        .str.strip_chars_end(_CUT)
        .str.split(_CUT)
    )


def language(text: pl.Expr) -> pl.Expr:
    """Chinese ("zh") if about one character in eight is, since Chinese text quotes Latin freely; otherwise "en"."""
    sample = text.str.head(4000)
    han_bytes = sample.str.len_bytes() - sample.str.replace_all(f"[{HAN}]+", "").str.len_bytes()
    return pl.when(han_bytes * 8 > sample.str.len_chars() * 3).then(pl.lit("zh")).otherwise(pl.lit("en"))


def languages_of(texts: Sequence[str]) -> list[Language]:
    return pl.select(language(pl.lit(pl.Series(texts, dtype=pl.String)))).to_series().to_list()


def turn_columns(records: Iterable[Sequence[Turn]]) -> pl.DataFrame:
    """The `turns` and `roles` of each record."""
    rows = [([turn.content for turn in turns], [turn.role for turn in turns]) for turns in records]
    return pl.DataFrame(rows, {"turns": TEXTS, "roles": TEXTS}, orient="row")


def explode_turns(records: pl.DataFrame) -> pl.DataFrame:
    """One row a turn: `record` (its position in `records`), `turn`, `role` and `text`."""
    return (
        records.select(text="turns", role="roles", turn=pl.int_ranges(pl.col("turns").list.len(), dtype=pl.UInt32))
        .with_row_index("record")
        .explode("text", "role", "turn", keep_nulls=False)
    )


def sides(records: pl.DataFrame) -> pl.DataFrame:
    """For each record, all the text of its `question` side and of its `answer` side. A document is a question."""
    joined = explode_turns(records).group_by("record", asks=ASKS).agg(pl.col("text").str.join("\n"))
    question = per_record(joined.filter("asks").select("record", question="text"), records.height)
    answer = per_record(joined.filter(~pl.col("asks")).select("record", answer="text"), records.height)
    return question.hstack(answer).fill_null("")


def per_record(values: pl.DataFrame, records: int) -> pl.DataFrame:
    """Line up a table keyed by `record` with the records; those that it lacks get nulls."""
    every = pl.select(record=pl.int_range(records, dtype=pl.UInt32))
    return every.join(values, on="record", how="left", maintain_order="left").drop("record")


def answered(*columns: str) -> pl.Expr:
    """These lists without a last question that has no answer. A question that stands alone stays."""
    roles = pl.col("roles").list
    return pl.col(*columns).list.head(roles.len() - ((roles.last() == "user") & (roles.len() > 1)).cast(pl.UInt32))


def has_any(*roles: Role) -> pl.Expr:
    return pl.any_horizontal(pl.col("roles").list.contains(role) for role in roles)
