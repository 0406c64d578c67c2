"""Find adverts and sensitive content with the packs' `screen` rules."""

import polars as pl

from penjing.core.fold import fold
from penjing.core.packs import Packs
from penjing.core.split import per_record


def screen(texts: pl.Series, packs: Packs) -> pl.DataFrame:
    """For each text, the `reason` and `evidence` of the first rule that it meets, or nulls."""
    folded = fold(texts).to_frame("text").with_row_index("record")
    found = [pl.DataFrame(schema={"record": pl.UInt32, "reason": pl.String, "evidence": pl.String})]
    text, hits = pl.col("text"), pl.col("hits")
    for rule in packs.screen:
        pattern = packs.regex(rule.match)
        suspects = folded.filter(text.str.contains(pattern))
        if suspects.is_empty():
            continue
        if rule.unless:
            suspects = suspects.filter(~text.str.contains(packs.regex(rule.unless)))
        guilty = text.str.replace_all(packs.regex(rule.innocent), " ") if rule.innocent else text
        suspects = suspects.with_columns(hits=guilty.str.extract_all(pattern)).filter(
            hits.list.n_unique() >= rule.hits, hits.list.len() * 1000 >= rule.per_thousand * text.str.len_chars()
        )
        quoted = hits.list.unique(maintain_order=True).list.head(5).list.join(", ").str.head(200)
        found.append(suspects.select("record", reason=pl.lit(rule.reason), evidence=f"{rule.name}: " + quoted))
    return per_record(pl.concat(found).unique("record", keep="first"), len(texts))
