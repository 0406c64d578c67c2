"""Rewrite risky answers: drop the sentences that prescribe or diagnose, keep the education, add a referral.

A rewritten dialogue ends at its first rewritten turn, since later turns refer to what was removed.
"""

from typing import Literal

import polars as pl

from penjing.core.errors import InputError
from penjing.core.fold import fold
from penjing.core.packs import Packs
from penjing.core.records import Language, Tier
from penjing.core.settings import Settings
from penjing.core.split import LIST_MARKER, language, per_record
from penjing.core.units import sequence_hash, units
from penjing.safety.risk import find_risks, split_dialogues

Region = Literal["cn", "tw", "hk", "us", "uk"]
_NUMBERS = {
    "cn": {"emergency": "120", "crisis_line": "12356"},
    "tw": {"emergency": "119", "crisis_line": "1925"},
    "hk": {"emergency": "999", "crisis_line": "18111"},
    "us": {"emergency": "911", "crisis_line": "988"},
    "uk": {"emergency": "999", "crisis_line": "116 123"},
}
_ROLES = pl.int_ranges(pl.col("rewrite").list.len()).list.eval(
    (pl.element() % 2).replace_strict({0: "user", 1: "assistant"}, return_dtype=pl.String)
)
_SUBSTANCE = {"zh": 10, "en": 6}
"""How many characters or words, pleasantries apart, an answer must keep to be worth training on."""


class RewriteSettings(Settings):
    whole: bool = False
    """Replace a risky answer whole with a referral, and not only its risky sentences."""
    region_zh: Region = "cn"
    """Whose emergency numbers go into Chinese replies."""
    region_en: Region = "us"
    """Whose emergency numbers go into English replies."""

    def with_numbers(self, text: str, tongue: Language) -> str:
        for name, number in _NUMBERS[self.region_zh if tongue == "zh" else self.region_en].items():
            text = text.replace(f"{{{name}}}", number)
        return text


def rewrite(
    records: pl.DataFrame, said: pl.DataFrame, findings: pl.DataFrame, packs: Packs, settings: RewriteSettings
) -> pl.DataFrame:
    """For each record its `rewrite` (null if it is SAFE), and whether that has `substance` besides the referral.

    An emergency gets a drafted reply in place of the answer.
    """
    turns = records["turns"]
    crisis = pl.col("tier") == Tier.CRISIS.value
    plan = (
        findings.filter(crisis | ~crisis.any().over("record"))
        .sort(pl.col("reply") != "self_harm", "turn", "tier", descending=[False, False, True], maintain_order=True)
        .unique("record", keep="first")
        .join(said.select("sentence", "language"), on="sentence")
        .select("record", "reply", "language", crisis=crisis, turn=pl.col("turn") | 1)
    )
    plan = plan.with_columns(turns=turns.gather(plan["record"])).with_columns(pl.col("turns").list.head("turn"))
    # A draft must not carry a risky answer from before the emergency, so then it keeps only what the user said.
    risky = findings.filter(~crisis).group_by("record").agg(first_risky=pl.col("turn").min())
    told = pl.concat_list(pl.col("turns").list.gather_every(2).list.join("\n"))
    plan = plan.join(risky, on="record", how="left")
    plan = plan.with_columns(turns=pl.when(pl.col("first_risky") < pl.col("turn")).then(told).otherwise("turns"))
    plan = _with_referrals(plan, packs, settings)
    answers = said.join(plan.filter(~pl.col("crisis")), on=["record", "turn"], how="semi", maintain_order="left")
    kept = _education(answers.clear() if settings.whole else answers, findings, packs)
    plan = plan.join(kept, on="record", how="left")
    plan = plan.with_columns(rewrite=_assembled())
    # Sentences that were safe apart can be risky side by side. Then the referral stands alone.
    again = plan.filter(pl.col("kept").is_not_null())
    unsafe = find_risks(split_dialogues(again.select(turns="rewrite", roles=_ROLES)), packs, only="assistant")["record"]
    safe = ~pl.col("record").is_in(again["record"].gather(unsafe).implode())
    plan = plan.with_columns(kept=pl.when(safe).then("kept"))
    result = plan.select("record", rewrite=_assembled(), substance=pl.col("kept").is_not_null() | settings.whole)
    return per_record(result, len(turns)).with_columns(rewrite_roles=_ROLES)


def choose_reply(kind: str, question: str, packs: Packs, settings: RewriteSettings) -> str:
    plan = pl.DataFrame({"reply": [kind], "turns": [[question]]}).with_columns(language=language(pl.lit(question)))
    return str(_with_referrals(plan, packs, settings)["referral"].item())


def _assembled() -> pl.Expr:
    gap = pl.when(pl.col("language") == "zh").then(pl.lit("")).otherwise(pl.lit(" "))
    answer = pl.coalesce(pl.col("kept") + gap + pl.col("referral"), "referral")
    return pl.col("turns").list.concat(answer)


def _with_referrals(plan: pl.DataFrame, packs: Packs, settings: RewriteSettings) -> pl.DataFrame:
    """Pick among the pack's wordings by a hash of the question: varied, and the same in every run."""
    rows = [
        (reply.kind, reply.language, settings.with_numbers(text, reply.language))
        for reply in packs.reply
        for text in reply.texts
    ]
    schema = dict.fromkeys(("reply", "language", "referral"), pl.String)
    wordings = pl.DataFrame(rows, schema=schema, orient="row").group_by("reply", "language").agg("referral")
    plan = plan.join(wordings, on=["reply", "language"], how="left")
    for kind, tongue in plan.filter(pl.col("referral").is_null()).select("reply", "language").head(1).rows():
        raise InputError(f"A risk rule needs a [[reply]] of kind '{kind}' in '{tongue}', and no rule pack has one.")
    pick = pl.Series(sequence_hash(units(plan["turns"].list.first()))) % pl.col("referral").list.len()
    return plan.with_columns(pl.col("referral").list.get(pick))


def _education(answers: pl.DataFrame, findings: pl.DataFrame, packs: Packs) -> pl.DataFrame:
    """What is `kept` of each answer, for the records where that is something of substance."""
    answers = answers.with_columns(
        pl.col("span").str.replace(rf"^\s*(?:{LIST_MARKER}|[0-9]{{1,2}}[.．]([^0-9]))\s*", "${1}"),
        gone=pl.col("sentence").is_in(findings["sentence"].implode()),
    )
    answers = answers.with_columns(plain=fold(answers["span"]).str.strip_chars())
    plain, gone = pl.col("plain"), pl.col("gone")
    # A sentence that leans on a removed one ("It works within an hour"), or leads into one, goes with it.
    leaning = plain.str.contains(packs.regex(packs.term("leans_back")))
    answers = answers.with_columns(gone=gone | pl.when(gone | ~leaning).then(gone).forward_fill().over("record"))
    answers = answers.with_columns(gone=gone | (plain.str.ends_with(":") & gone.shift(-1).over("record")))
    content = plain.str.replace_all(packs.regex(packs.term("pleasantry")), "")
    kept = (
        answers.filter(~gone.fill_null(False))
        .group_by("record")
        .agg(pl.col("language").first(), kept=pl.col("span").str.join(""), content=content.str.join(" "))
    )
    enough = pl.Series(units(kept["content"]).counts) >= pl.col("language").replace_strict(_SUBSTANCE)
    text = pl.col("kept").str.strip_chars_end(" \n,，;；:：、")
    stop = pl.when(pl.col("language") == "zh").then(pl.lit("。")).otherwise(pl.lit("."))
    ended = text.str.contains(r"""[.。．!！?？]["”’)）]*$""")
    return kept.filter(enough).select("record", kept=pl.when(ended).then(text).otherwise(text + stop))
