"""Apply the packs' `[[risk]]` rules: patterns that give a sentence a tier."""

from collections.abc import Iterator

import polars as pl

from penjing.core.pack_format import Risk
from penjing.core.packs import Packs
from penjing.core.records import LANGUAGES, SPEAKERS, Tier
from penjing.safety.sentences import ADVISES, ASKED


def apply_rules(table: pl.DataFrame, packs: Packs) -> Iterator[tuple[int, Risk]]:
    """Each sentence's number with each rule that it meets."""
    for speaker in SPEAKERS:
        speaks = ASKED if speaker == "user" else ADVISES
        own, other = table.filter(speaks), table.filter(~speaks)
        for language in LANGUAGES:
            rules = [rule for rule in packs.risk if (rule.language, rule.speaker) == (language, speaker)]
            context = [
                rule for rule in packs.context if rule.language in (None, language) and rule.speaker in (None, speaker)
            ]
            if rules and own[language].any():
                changed = own.with_columns(packs.substitute(pl.col("text"), context))
                for rule in rules:
                    yield from ((sentence, rule) for sentence in _meeting(rule, changed, other, packs))


def reply_of(rule: Risk) -> str:
    return rule.reply or ("emergency" if rule.tier == Tier.CRISIS else "referral")


def _meeting(rule: Risk, own: pl.DataFrame, other: pl.DataFrame, packs: Packs) -> pl.Series:
    """Narrow the sentences condition by condition, so that most patterns meet few sentences or none."""
    hits = own.filter(rule.language)
    for pattern, wanted in ((rule.match, True), (rule.unless, False)):
        if pattern and hits.height:
            hits = hits.filter(hits["text"].str.contains(packs.regex(pattern)) == wanted)
    around = [*((own, pattern, True) for pattern in rule.also), (own, rule.never, False), (other, rule.other, True)]
    for side, pattern, wanted in around:
        if pattern and hits.height:
            near = side.filter(pl.col("record").is_in(hits["record"].implode()))
            near = near.group_by("record").agg(pl.col("text").str.join("\n"))
            matching = near["record"].filter(near["text"].str.contains(packs.regex(pattern)))
            hits = hits.filter(pl.col("record").is_in(matching.implode()) == wanted)
    return hits["sentence"]
