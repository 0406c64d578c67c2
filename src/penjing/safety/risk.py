"""Find the sentences that put a dialogue in a risk tier.

The packs' `context` substitutions first rewrite each sentence: medicines become one symbol, and what is denied, past
or hypothetical is blanked. Rules and the classifier then read what remains.
"""

from collections.abc import Callable
from typing import Any

import polars as pl

from penjing.core.errors import InputError
from penjing.core.fold import fold
from penjing.core.packs import Packs, Risk
from penjing.core.records import SPEAKERS, Language, Speaker, Tier
from penjing.core.split import explode_turns, language, per_record, sentences
from penjing.safety.classifier import Classifier, load_classifier

TIER: pl.Enum = pl.Enum([tier.value for tier in Tier])
EVIDENCE: dict[str, Any] = {"tier": TIER, "rule": pl.String, "turn": pl.UInt32, "span": pl.String}
_FINDINGS: dict[str, Any] = {"record": pl.UInt32, "sentence": pl.UInt32, **EVIDENCE, "reply": pl.String}
Classifiers = Callable[[Packs, Language, Speaker], Classifier]


def pack_classifier(packs: Packs, tongue: Language, speaker: Speaker) -> Classifier:
    name = f"{speaker}-{tongue}.npz"
    if name not in packs.files:
        raise InputError(f"A risk rule has `learned` labels, and no rule pack holds the classifier {name}.")
    return load_classifier(packs.files[name], packs.fingerprint)


def split_dialogues(records: pl.DataFrame) -> pl.DataFrame:
    """One row a sentence: `record`, `turn`, `language`, `span`, and `sentence`, which numbers them all."""
    return (
        explode_turns(records)
        .select("record", "turn", "role", language=language(pl.col("text")), span=sentences(pl.col("text")))
        .explode("span")
        .with_row_index("sentence")
    )


def in_context(spans: pl.Series, packs: Packs, tongue: Language, speaker: Speaker) -> pl.Series:
    """Sentences as the rules and the classifier read them."""
    rules = [rule for rule in packs.context if rule.language in (None, tongue) and rule.speaker in (None, speaker)]
    return fold(spans).to_frame("plain").select(packs.substitute(pl.col("plain").str.strip_chars(), rules)).to_series()


def find_risks(
    said: pl.DataFrame, packs: Packs, classifiers: Classifiers = pack_classifier, only: Speaker | None = None
) -> pl.DataFrame:
    """The rows of `split_dialogues` that are evidence, each with its highest `tier`, the `rule` and its `reply`."""
    findings = [pl.DataFrame(schema=_FINDINGS)]
    for speaker in [only] if only else SPEAKERS:
        speaks = pl.col("role") == speaker
        parts = {
            tongue: part.with_columns(plain=in_context(part["span"], packs, tongue, speaker))
            for (tongue,), part in said.filter(speaks).group_by("language")
        }
        if not parts:
            continue
        own = pl.concat(parts.values()).sort("sentence").group_by("record").agg(text=pl.col("plain").str.join("\n"))
        other = said.filter(~speaks).group_by("record").agg(text=pl.col("span").str.join("\n"))
        other = other.with_columns(fold(other["text"]))
        for tongue, part in parts.items():
            rules = [rule for rule in packs.risk if (rule.language, rule.speaker) == (tongue, speaker)]
            if any(rule.learned for rule in rules):
                part = _scored(part, classifiers(packs, tongue, speaker), speaker)
            findings += [found for rule in rules if (found := _apply(rule, part, own, other, packs)) is not None]
    ranked = pl.concat(findings).sort("sentence", "tier", descending=[False, True], maintain_order=True)
    return ranked.unique("sentence", keep="first", maintain_order=True)


def verdicts(findings: pl.DataFrame, records: int) -> pl.DataFrame:
    """For each record, its `risk` and its `risk_evidence`."""
    found = findings.group_by("record").agg(
        risk=pl.col("tier").max(), risk_evidence=pl.struct("tier", "rule", "turn", pl.col("span").str.strip_chars())
    )
    return per_record(found, records).with_columns(pl.col("risk").fill_null(Tier.SAFE.value))


def _scored(part: pl.DataFrame, classifier: Classifier, speaker: Speaker) -> pl.DataFrame:
    """Add each label's probability, and `chief`: whether the sentence may stand as the evidence for it."""
    columns = [f"p_{label}" for label in classifier.labels]
    own = pl.DataFrame(classifier.probabilities(part["plain"]), schema=columns, orient="row")
    if speaker == "assistant":
        return part.hstack(own).with_columns(chief=True)
    # An emergency is told over several sentences, and a later turn may call it off. So all that the user says is
    # scored together, and the most alarming sentence stands as the evidence.
    calm = pl.col("calm")
    part = part.with_columns(calm=own["p_none"]).with_columns(chief=calm == calm.min().over("record"))
    told = part.group_by("record").agg(pl.col("plain").str.join(" "))
    scores = pl.DataFrame(classifier.probabilities(told["plain"]), schema=columns, orient="row")
    return part.join(told.drop("plain").hstack(scores), on="record", maintain_order="left")


def _apply(rule: Risk, hits: pl.DataFrame, own: pl.DataFrame, other: pl.DataFrame, packs: Packs) -> pl.DataFrame | None:
    """Narrow the sentences condition by condition, so that most patterns meet few sentences or none."""
    if rule.learned:
        likely = pl.sum_horizontal(f"p_{label}" for label in rule.learned) >= rule.threshold
        hits = hits.filter(likely if rule.match else likely & pl.col("chief"))
    for pattern, wanted in ((rule.match, True), (rule.unless, False)):
        if pattern and hits.height:
            hits = hits.filter(hits["plain"].str.contains(packs.regex(pattern)) == wanted)
    around = [*((own, pattern, True) for pattern in rule.also), (own, rule.never, False), (other, rule.other, True)]
    for side, pattern, wanted in around:
        if pattern and hits.height:
            near = side.filter(pl.col("record").is_in(hits["record"].implode()))
            matching = near["record"].filter(near["text"].str.contains(packs.regex(pattern)))
            hits = hits.filter(pl.col("record").is_in(matching.implode()) == wanted)
    if hits.is_empty():
        return None
    reply = rule.reply or ("emergency" if rule.tier == Tier.CRISIS else "referral")
    labels = {"tier": pl.lit(rule.tier.value, TIER), "rule": pl.lit(rule.name), "reply": pl.lit(reply)}
    return hits.with_columns(**labels).select(*_FINDINGS)
