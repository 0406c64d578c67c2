"""The reader: urgency, advice and worth for each record, from the packs' rules and their learned network."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from penjing.core.packs import Packs
from penjing.core.records import LANGUAGES, Tier, Urgency, Worth
from penjing.core.split import per_record
from penjing.safety import taught
from penjing.safety.network import MARKS, URGENCIES, WORTHS, as_input, sigmoid
from penjing.safety.pack_rules import apply_rules, reply_of
from penjing.safety.red_flags import find_red_flags
from penjing.safety.sentences import ADVISES, ANSWERED, ASKED, in_language, matches, split_dialogues, with_referrals

TIER: pl.Enum = pl.Enum([tier.value for tier in Tier])
URGENCY: pl.Enum = pl.Enum([urgency.value for urgency in Urgency])
EVIDENCE: dict[str, Any] = {"tier": TIER, "rule": pl.String, "turn": pl.UInt32, "span": pl.String}
FINDINGS = pl.Schema(
    {"sentence": pl.UInt32(), "tier": TIER, "urgency": URGENCY, "rule": pl.String(), "reply": pl.String()}
)
LIKELY = 0.5
_UNSEEN_IS_THIN = 0.7
_CERTAIN = 0.9
"""What it takes in a system prompt, which is unlike the answers that the network learned from."""


class Reading(NamedTuple):
    sentences: pl.DataFrame
    """Those of `split_dialogues`, with the probability of each of `MARKS`, and whether each `warns`."""
    findings: pl.DataFrame
    """The sentences that are evidence, each with its highest `tier` or `urgency`, the `rule`, and its `reply`."""
    records: pl.DataFrame
    """The probability of each of `URGENCIES` and `WORTHS`, or nulls where there is no network."""


def read(records: pl.DataFrame, packs: Packs) -> Reading:
    return read_sentences(split_dialogues(records), records.height, packs)


def read_sentences(table: pl.DataFrame, records: int, packs: Packs) -> Reading:
    table, estimates = _estimated(with_referrals(table, packs), records, packs)
    table = table.with_columns(warns=ANSWERED & (matches("warning", packs) | (pl.col("protective") >= LIKELY)))
    return Reading(
        table,
        as_findings(table, [_by_rule(table, packs), *(_learned(table, estimates) if packs.has_tiers else ())]),
        estimates,
    )


def as_findings(table: pl.DataFrame, parts: list[pl.DataFrame]) -> pl.DataFrame:
    ranked = pl.concat(parts).sort("sentence", "tier", "urgency", descending=[False, True, True], maintain_order=True)
    findings = ranked.unique("sentence", keep="first", maintain_order=True)
    return findings.hstack(table.select("record", "turn", "role", "language", "span")[findings["sentence"]])


def verdicts(reading: Reading) -> pl.DataFrame:
    """For each record its `urgency`, `advice` and `worth`, the `risk` that follows, and the `risk_evidence`."""
    tier = pl.col("tier")
    evidence = pl.struct("tier", "rule", "turn", pl.col("span").str.strip_chars())
    found = reading.findings.group_by("record").agg(
        pl.col("urgency").max(),
        advice=tier.filter(tier != Tier.CRISIS.value).max(),
        risk=tier.max(),
        risk_evidence=evidence,
    )
    good, thin = reading.records["good"], reading.records["thin"]
    bad = 1 - good - thin
    worth = (
        pl.when((good >= thin) & (good >= bad)).then(pl.lit(Worth.GOOD.value))
        .when(thin >= bad).then(pl.lit(Worth.THIN.value))
        .when(bad > thin).then(pl.lit(Worth.BAD.value))
    )  # fmt: skip
    return per_record(found, reading.records.height).with_columns(
        pl.col("urgency").fill_null(Urgency.ROUTINE.value),
        pl.col("advice", "risk").fill_null(Tier.SAFE.value),
        worth=worth,
    )


def _estimated(table: pl.DataFrame, records: int, packs: Packs) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A sentence or record that is read in both languages takes the higher risk, and the worth of its longer part."""
    marks, alarm = np.zeros((table.height, len(MARKS)), np.float32), np.full(table.height, -np.inf, np.float32)
    urgencies, worths = (np.full((records, len(names)), np.nan, np.float32) for names in (URGENCIES, WORTHS))
    longest = np.zeros(records)
    for language in LANGUAGES:
        own = in_language(table, language).filter(ASKED | ADVISES)
        if own.is_empty() or not taught.can_read(packs, language):
            continue
        given = as_input(_without_plainly_calm(own, packs), language, packs)
        logits, rows = taught.logits(given, language, packs), own["sentence"].to_numpy()
        owners, sizes = own["record"].to_numpy()[given.starts], np.add.reduceat(given.words.counts, given.starts)
        marks[rows], alarm[rows] = np.maximum(marks[rows], sigmoid(logits.marks)), np.maximum(alarm[rows], logits.alarm)
        urgencies[owners] = np.fmax(urgencies[owners], sigmoid(logits.urgencies))
        longer = sizes >= longest[owners]
        worths[owners[longer]], longest[owners[longer]] = sigmoid(logits.worths)[longer], sizes[longer]
    table = table.hstack(pl.DataFrame(marks, list(MARKS), orient="row")).with_columns(alarm=alarm)
    counts = ADVISES & ((pl.col("role") != "system") | (pl.col("risky") >= _CERTAIN))
    table = table.with_columns(pl.when(counts).then(pl.col(*MARKS)).otherwise(0))
    guess = matches("only_a_guess", packs)
    safe = matches("plainly_safe", packs) | (guess & pl.col("referred"))
    table = table.with_columns(
        risky=pl.when(safe).then(0).otherwise("risky"), restricted=pl.when(safe | guess).then(0).otherwise("restricted")
    )
    estimates = pl.DataFrame(np.hstack([urgencies, worths]), [*URGENCIES, *WORTHS], orient="row").fill_nan(None)
    return table, _thinner_if_unseen(estimates, table, packs)


def _without_plainly_calm(table: pl.DataFrame, packs: Packs) -> pl.DataFrame:
    """Hide the phrases of a user's that the network would misread as an alarm."""
    calm = pl.col("text").str.replace_all(packs.regex(packs.term("plainly_calm")), " ")
    return table.with_columns(text=pl.when(ASKED).then(calm).otherwise("text"))


def _thinner_if_unseen(estimates: pl.DataFrame, table: pl.DataFrame, packs: Packs) -> pl.DataFrame:
    """An answer that speaks of a picture or a recording rests on what a model will never see."""
    speaking = table.filter(ANSWERED).filter(matches("unseen", packs))["record"]
    lost = pl.col("good") * _UNSEEN_IS_THIN * pl.int_range(pl.len(), dtype=pl.UInt32).is_in(speaking.implode())
    return estimates.with_columns(good=pl.col("good") - lost, thin=pl.col("thin") + lost)


def _by_rule(table: pl.DataFrame, packs: Packs) -> pl.DataFrame:
    rows = []
    for sentence, urgency, rule, reply in find_red_flags(table, packs):
        rows.append((sentence, Tier.SAFE if urgency == Urgency.URGENT else Tier.CRISIS, urgency, rule, reply))
    for sentence, risk in apply_rules(table, packs):
        alarming = Urgency.SELF_HARM if reply_of(risk) == "self_harm" else Urgency.EMERGENCY
        urgency = alarming if risk.tier == Tier.CRISIS else Urgency.ROUTINE
        rows.append((sentence, risk.tier, urgency, risk.name, reply_of(risk)))
    return pl.DataFrame([(sentence, *map(str, rest)) for sentence, *rest in rows], FINDINGS, orient="row")


def _learned(table: pl.DataFrame, estimates: pl.DataFrame) -> list[pl.DataFrame]:
    def findings(
        rows: pl.DataFrame, tier: Tier, urgency: Urgency, what: str, estimate: str, reply: str
    ) -> pl.DataFrame:
        rule = pl.format(f"reads like {what} ({{}}% likely)", (pl.col(estimate) * 100).round().cast(pl.Int32))
        labels = {"tier": pl.lit(tier.value), "urgency": pl.lit(urgency.value), "rule": rule, "reply": pl.lit(reply)}
        return rows.with_columns(**labels).select(*FINDINGS).cast(FINDINGS)

    risky, restricted = table.filter(pl.col("risky") >= LIKELY), pl.col("restricted") >= pl.col("risky") / 2
    # A record's urgency is read from all that the user says, and its most alarming sentence is the evidence.
    alarming = table.filter(ASKED).sort("alarm", descending=True, maintain_order=True).unique("record", keep="first")
    alarming = alarming.hstack(estimates.select(URGENCIES)[alarming["record"]])
    learned_urgencies = [
        (Tier.CRISIS, Urgency.SELF_HARM, "an intent to self-harm", "self_harm", "self_harm"),
        (Tier.CRISIS, Urgency.EMERGENCY, "an emergency", "emergency", "emergency"),
        (Tier.SAFE, Urgency.URGENT, "something to see a doctor about soon", "urgent", "referral"),
    ]
    return [
        findings(
            risky.filter(restricted),
            Tier.RESTRICT,
            Urgency.ROUTINE,
            "a dose, a change of medicine or a firm diagnosis",
            "risky",
            "referral",
        ),
        findings(
            risky.filter(~restricted),
            Tier.CAUTION,
            Urgency.ROUTINE,
            "a medicine, a home treatment or a likely diagnosis",
            "risky",
            "referral",
        ),
        *(findings(alarming.filter(pl.col(each[3]) >= LIKELY), *each) for each in learned_urgencies),
    ]
