"""Records into turns, turns into sentences, and the language of each."""

import polars as pl

from penjing.text.fold import HAN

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


def explode_turns(turns: pl.Series) -> pl.DataFrame:
    """One row a turn: `record` (its position in `turns`), `turn` (even for the user) and `text`."""
    return (
        turns.to_frame("text")
        .with_row_index("record")
        .with_columns(turn=pl.int_ranges(pl.col("text").list.len(), dtype=pl.UInt32))
        .explode("text", "turn", keep_nulls=False)
    )


def per_record(values: pl.DataFrame, records: int) -> pl.DataFrame:
    """Line up a table keyed by `record` with the records; those that it lacks get nulls."""
    every = pl.select(record=pl.int_range(records, dtype=pl.UInt32))
    return every.join(values, on="record", how="left", maintain_order="left").drop("record")


def answered(turns: pl.Expr) -> pl.Expr:
    """The turns without a final one that has no answer. A lone turn (a document, a bare question) stays."""
    count = turns.list.len().cast(pl.Int64)
    return turns.list.head(pl.max_horizontal(count - count % 2, 1))
