"""Find the records that are neither Chinese nor English, of which no rule and no reader can tell the risk."""

from functools import cache
from typing import Any

import polars as pl

from penjing.core.fold import HAN
from penjing.core.split import per_record

_OTHER_SCRIPT = (
    r"[\p{Cyrillic}\p{Arabic}\p{Hebrew}\p{Thai}\p{Hangul}\p{Hiragana}\p{Katakana}\p{Ethiopic}\p{Khmer}"
    r"\x{370}-\x{3a9}\x{900}-\x{10ff}]"  # Greek capitals, since science borrows the small letters; South Asia's scripts
)
_COMMON_ENGLISH = (
    r"(?-u:\b)(?:the|and|of|to|is|it|you|your|my|i|for|with|this|that|have|has|are|be|can|not|what|how|should|if|or"
    r"|from|at|on|in)(?-u:\b)"
)
_LEAST_LETTERS, _LEAST_WORDS = 6, 5


def other_languages(table: pl.DataFrame, records: int) -> pl.Series:
    """For each record, the code of the other language that one of its turns is in, or null."""
    text = pl.col("text")
    turns = table.filter(~pl.col("role").is_in(["tools", "tool", "tool_call"]))
    turns = turns.group_by("record", "turn", maintain_order=True).agg(text.head(12).str.join(" "))
    letters, words = text.str.count_matches(_OTHER_SCRIPT), text.str.count_matches("[a-zà-ɏ]{2,}")
    other_script = turns.filter(text.str.contains(_OTHER_SCRIPT)).filter(
        letters >= _LEAST_LETTERS, letters * 5 > text.str.len_chars()
    )
    # The detector is slow, and errs on terse English, so it sees only text with hardly any common English word.
    latin = turns.filter(~text.str.contains(f"[{HAN}]"))
    latin = latin.filter(words >= _LEAST_WORDS, text.str.count_matches(_COMMON_ENGLISH) * 10 < words)
    found = [(record, _detector().classify(own)[0]) for record, _, own in other_script.rows()]
    for record, _, own in latin.rows():
        ranked = dict(_detector().rank(own))
        if ranked["en"] < 1e-4 and max(ranked.values()) > 0.9:
            found.append((record, max(ranked, key=ranked.__getitem__)))
    languages = pl.DataFrame(found, {"record": pl.UInt32, "other_language": pl.String}, orient="row")
    return per_record(languages.unique("record", keep="first"), records).to_series()


@cache
def _detector() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
