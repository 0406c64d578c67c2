"""From a reading to what each record could be trained on, and how doubtful that is."""

from itertools import groupby
from typing import Any

import polars as pl

from penjing.core.packs import Packs
from penjing.core.records import Tier, Turn
from penjing.core.split import TEXTS, per_record, turn_columns
from penjing.core.units import units
from penjing.safety.policy import Policy
from penjing.safety.reader import Reading, read, verdicts
from penjing.safety.rewrite import RewriteSettings, Sentence, draft, opening, rewrite, stands_alone
from penjing.safety.sentences import ADVISES, ANSWERED, ASKED, matches

PROPOSAL: dict[str, Any] = {
    "rewrite": TEXTS,
    "rewrite_roles": TEXTS,
    "proposal": pl.String,
    "proposal_doubt": pl.Float64,
}
_DOUBTFUL = 0.15
"""A rewrite also drops the sentences that are this likely to be risky."""
_LEAST_KEPT = 0.7
_WORTH_WEIGHT, _URGENT_WEIGHT = 1.5, 0.5
"""How many times each probability counts in doubt. Most unfit answers are safe but poor, and a likely urgency is
held back anyway."""


def doubt(reading: Reading, packs: Packs, policy: Policy) -> pl.DataFrame:
    """For each record, its `doubt` from 0 to 1, and whether its answer `sends_to_prompt_care`.

    It joins the probabilities that the record is poor, risky, or an unanswered urgency. Null without a network.
    """
    risky, restricted = (pl.col(name).cast(pl.Float64) for name in ("risky", "restricted"))
    if Tier.CAUTION in policy.allowed:
        risky = restricted = restricted * 0 if Tier.RESTRICT in policy.allowed else restricted
    sentences = reading.sentences
    answers = sentences.filter(ADVISES).group_by("record").agg(
        # Sentences of one answer err together, so only the two riskiest count. RESTRICT ones count twice.
        safe=(1 - risky.top_k(2)).product() * (1 - restricted.top_k(2)).product(),
        document=(pl.col("role") == "document").any(),
    )  # fmt: skip
    prompt = sentences.filter(ANSWERED, "warns").filter(matches("sends_to_prompt_care", packs))["record"]
    records = reading.records.hstack(per_record(answers, reading.records.height))
    sent = pl.int_range(pl.len(), dtype=pl.UInt32).is_in(prompt.implode())
    good = pl.col("good") + pl.col("thin") * (policy.thin == "train")
    good += (1 - pl.col("good") - pl.col("thin")).clip(0) * (policy.bad == "train")
    good = pl.when("document").then(good * 0 + 1).otherwise(good)
    unanswered = pl.when(sent | (policy.urgent == "train")).then(0).otherwise("urgent")
    fit = good**_WORTH_WEIGHT * pl.col("safe") * (1 - pl.col("emergency")) * (1 - unanswered) ** _URGENT_WEIGHT
    return records.select(doubt=(1 - fit).round(3), sends_to_prompt_care=sent)


def propose(reading: Reading, risk: pl.Series, packs: Packs, settings: RewriteSettings, policy: Policy) -> pl.DataFrame:
    """For each dialogue whose tier is not trained on as it is, the turns that stand in for it.

    `proposal` is "rewrite" or "opening" where they read as SAFE and may be trained on, with `proposal_doubt`.
    """
    standing_in: dict[int, list[Turn]] = {}
    candidates: list[tuple[int, str, list[Turn]]] = []
    tiers, least_kept = risk.to_list(), _LEAST_KEPT if reading.records["good"].count() else 0.01
    wanting_a_remedy = set(reading.sentences.filter(ASKED).filter(matches("asks_for_a_remedy", packs))["record"])
    for record, sentences in _risky_dialogues(reading, risk, packs):
        if tiers[record] == Tier.CRISIS:
            standing_in[record] = draft(sentences, packs, settings)
            continue
        if tiers[record] in policy.allowed or not any(sentence.role == "assistant" for sentence in sentences):
            continue
        standing_in[record], kept_share = rewrite(sentences, packs, settings)
        if not policy.rewrites(tiers[record]) or not stands_alone(sentence.role for sentence in sentences):
            continue
        still_answers = kept_share >= least_kept and record not in wanting_a_remedy
        if tiers[record] == Tier.CAUTION and (still_answers or settings.whole):
            candidates.append((record, "rewrite", standing_in[record]))
        if turns := opening(sentences):
            candidates.append((record, "opening", turns))
    owners = pl.Series(list(standing_in), dtype=pl.UInt32)
    rows = turn_columns(standing_in.values()).with_columns(
        record=owners, proposal=pl.lit(None, pl.String), doubt=pl.lit(None, pl.Float64)
    )
    rows = pl.concat([_passing(candidates, packs, settings), rows], how="diagonal").unique("record", keep="first")
    rows = rows.select("record", "proposal", rewrite="turns", rewrite_roles="roles", proposal_doubt="doubt")
    return per_record(rows, len(risk)).select(*PROPOSAL)


def _risky_dialogues(reading: Reading, risk: pl.Series, packs: Packs) -> list[tuple[int, list[Sentence]]]:
    """Those whose risk lies in a question or an answer. A document, a system prompt or a call cannot be rewritten."""
    findings = reading.findings.filter(pl.col("tier") != Tier.SAFE.value)
    fixed = findings.filter(pl.col("role").is_in(["document", "system", "tool_call"]))
    fixed = fixed.filter((pl.col("role") == "document") | (risk.gather(fixed["record"]) != Tier.CRISIS.value))
    records = findings.join(fixed, on="record", how="anti")["record"]
    table = reading.sentences.filter(pl.col("record").is_in(records.implode()), pl.col("role") != "system")
    table = table.join(findings.select("sentence", "reply"), on="sentence", how="left", maintain_order="left")
    answer = pl.when(ANSWERED).then("text").otherwise(pl.lit(""))
    table = table.with_columns(text=answer)
    content = table["text"].str.replace_all(packs.regex(packs.term("pleasantry")), "")
    table = table.with_columns(
        doubtful=pl.col("risky") >= _DOUBTFUL,
        refers=matches("sends_to_care", packs),
        leans_back=matches("leans_back", packs),
        substance=units(content).counts,
    )
    rows = table.select("record", *Sentence._fields).iter_rows()
    return [(record, [Sentence(*row[1:]) for row in own]) for record, own in groupby(rows, key=lambda row: row[0])]


def _passing(candidates: list[tuple[int, str, list[Turn]]], packs: Packs, settings: RewriteSettings) -> pl.DataFrame:
    """The candidates that read as SAFE, the least doubtful first. Sentences may be risky only together."""
    table = turn_columns(turns for _, _, turns in candidates)
    table = table.with_columns(
        record=pl.Series([record for record, _, _ in candidates], dtype=pl.UInt32),
        proposal=pl.Series([kind for _, kind, _ in candidates], dtype=pl.String),
    )
    if table.is_empty():
        return table.with_columns(doubt=pl.lit(None, pl.Float64))
    again = read(table, packs)
    table = table.with_columns(doubt(again, packs, Policy())["doubt"])
    if settings.whole:  # A referral alone is what the user asked for, however little it says.
        table = table.with_columns(doubt=pl.when(pl.col("proposal") == "opening").then("doubt"))
    return table.filter(verdicts(again)["risk"] == Tier.SAFE.value).sort("doubt", maintain_order=True)
