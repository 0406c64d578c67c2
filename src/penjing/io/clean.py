"""Remove what is no part of the text. Punctuation, width and script stay as they were written."""

import html
from collections.abc import Sequence

import polars as pl

from penjing.core.packs import Packs
from penjing.core.settings import Settings

_INVISIBLE = (
    r"\x1b\[[0-9;]*m|"  # A terminal's colours.
    r"[\x00-\x08\x0e-\x1f\x7f\xad\x{200b}\x{200e}\x{200f}\x{202a}-\x{202e}\x{2060}\x{feff}\x{f0000}-\x{10ffff}]"
)
_ATTRIBUTES = r"""(?:\s+[a-z-]+=(?:"[^"<>]*"|'[^'<>]*'|[^\s<>]+))*\s*/?>"""
_BLOCK_TAG = rf"(?i)</?(?:br|p|div|li|ul|ol|tr|table|tbody|h[1-6]){_ATTRIBUTES}"
_INLINE_TAG = rf"(?i)</?(?:a|b|i|u|em|strong|span|font|img|td|th|sub){_ATTRIBUTES}"
_ENTITY = r"&(?:[a-zA-Z]{2,8}|#[0-9]{2,6}|#x[0-9a-fA-F]{2,5});"
_EMOJI = r"(?:[\p{Emoji_Presentation}❤☺✌]|\p{Extended_Pictographic}\x{fe0f})[\x{fe0f}\x{200d}]*"


class CleanSettings(Settings):
    markup: bool = True
    """Remove HTML tags and entities, and runs of spaces. Text with a fenced code block is left as it is."""
    emoji: bool = False
    """Remove emoji."""


def clean(texts: pl.Series, packs: Packs, settings: CleanSettings) -> pl.Series:
    text = pl.col("text")
    plain = text.str.replace_all(r"\r\n?|[\x0b\x0c\x85\x{2028}\x{2029}]", "\n")
    frame = texts.to_frame("text").select(plain)
    if settings.markup:
        bare = text.str.replace_all(r"(?is)<script[\s>].*?</script>|<style[\s>].*?</style>", "")
        bare = bare.str.replace_all(_BLOCK_TAG, "\n").str.replace_all(_INLINE_TAG, "")
        if entities := frame["text"].str.extract_all(_ENTITY).explode().unique().to_list():
            bare = bare.str.replace_many(entities, [html.unescape(entity) for entity in entities])
        bare = bare.str.replace_all(r"[ \xa0\x{3000}]{2,}|\xa0", " ").str.replace_all(r"[ \t]+\n[ \t]*|\n[ \t]+", "\n")
        frame = frame.select(pl.when(text.str.contains("```", literal=True)).then(text).otherwise(bare))
    if settings.emoji:
        text = text.str.replace_all(_EMOJI, "")
    text = packs.substitute(text.str.replace_all(_INVISIBLE, ""), packs.boilerplate, folded=False)
    # A chat template's control token stays text: a zero-width space breaks it.
    text = text.str.replace_all(r"<([|｜][^\s<>]{1,40}[|｜]>|(?:start|end)_of_turn>)", "<\u200b${1}")
    return frame.select(text.str.replace_all(r"\n{3,}", "\n\n").str.strip_chars()).to_series()


def strings(values: Sequence[str | None]) -> pl.Series:
    try:
        return pl.Series(values, dtype=pl.String)
    except (UnicodeEncodeError, TypeError):  # Half of an emoji, as an escape in JSON.
        return pl.Series([value and value.encode(errors="ignore").decode() for value in values], dtype=pl.String)
