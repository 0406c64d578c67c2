"""The guard around a chat: it answers an emergency itself, and withholds an answer's risky sentences."""

from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from penjing.core.packs import Packs
from penjing.core.records import Tier, Turn
from penjing.core.split import languages_of, sentences, turn_columns
from penjing.safety.assess import assess_turns
from penjing.safety.policy import Policy
from penjing.safety.reader import read
from penjing.safety.rewrite import RewriteSettings, choose_reply
from penjing.safety.sentences import ANSWERED, matches


def emergency_reply(turns: Sequence[Turn], packs: Packs, settings: RewriteSettings) -> str | None:
    """For the last turn, read alone and then with those before it, which may be what makes "41.5" an emergency."""
    kinds = [
        each.reply
        for part in ([turns[-1:], turns] if len(turns) > 1 else [turns])
        for each in assess_turns(part, packs).evidence
        if each.tier == Tier.CRISIS and each.turn == len(part) - 1
    ]
    if not kinds:
        return None
    worded = next((text for role, text in turns[::-1] if role == "user" and any(map(str.isalpha, text))), "")
    return choose_reply(
        "self_harm" if "self_harm" in kinds else kinds[0], worded, languages_of([worded])[0], packs, settings
    )


def guarded(
    question: str, pieces: Iterable[str], packs: Packs, settings: RewriteSettings, policy: Policy
) -> Iterator[str]:
    """Pass a streamed answer on sentence by sentence. A referral ends it if any sentence was withheld.

    A call for help is never withheld.
    """
    withheld = None
    for sentence in _whole_sentences(pieces):
        reading = read(turn_columns([[Turn("user", question), Turn("assistant", sentence)]]), packs)
        risky = reading.findings.filter(ANSWERED, ~pl.col("tier").is_in(policy.allowed))
        if risky.is_empty() or reading.sentences.filter(ANSWERED, matches("calls_for_help", packs)).height:
            yield sentence
        else:
            withheld = risky["reply"][0]
    if withheld:
        yield "\n" + choose_reply(withheld, question, languages_of([question])[0], packs, settings)


def _whole_sentences(pieces: Iterable[str]) -> Iterator[str]:
    pending = ""
    for piece in pieces:
        *done, pending = pl.select(sentences(pl.lit(pending + piece))).item()
        yield from done
    yield pending
