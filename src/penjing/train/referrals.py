"""Examples of when to refer someone to care, for tuning.

Emergencies and dose requests are routed out of `train`, and a model that never met one would answer it like any other
question. Routine questions that look like them come too, or it would refer everything.
"""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import cycle, islice

from penjing.core.folder import PACKAGE, read_jsonl
from penjing.core.records import Language, Line, as_messages
from penjing.core.settings import read_toml
from penjing.core.split import languages_of
from penjing.curation.recipe import Recipe

REFERRALS = "referral examples"
_LEAST, _MOST_REPEATS = 12, 2


def referral_records(questions: Sequence[str], recipe: Recipe, share: float = 0.4) -> list[Line]:
    """In each language of the `questions`, enough to make up this `share` of the mix."""
    records: list[Line] = []
    for language, asked in sorted(Counter(languages_of(questions)).items()):
        own = [_record(f"{language}-{n}", *row, language, recipe) for n, row in enumerate(referral_examples(language))]
        random.Random(0).shuffle(own)
        wanted = max(round(asked * share / (1 - share)), _LEAST)
        records += islice(cycle(own), min(wanted, _MOST_REPEATS * len(own)))
    return records


def referral_examples(language: Language) -> Iterator[tuple[str, str]]:
    """Each question, with its answer."""
    for group in read_toml(PACKAGE / "samples" / f"referrals-{language}.toml")["examples"]:
        yield from zip(group["questions"], cycle(group["answers"]))


def format_1_referrals(questions: Sequence[str], recipe: Recipe) -> list[Line]:
    """What a checkpoint in format 1 or 2 was being trained on."""
    spoken = set(languages_of(questions))
    seen, ranked = Counter[tuple[str, str]](), []
    for number, row in enumerate(read_jsonl(PACKAGE / "samples" / "referrals-format-1.jsonl")):
        if row["language"] in spoken:
            seen[row["language"], row["kind"]] += 1
            record = _record(str(number), row["question"], row["answer"], row["language"], recipe)
            ranked.append((seen[row["language"], row["kind"]], number, record))
    return [record for *_, record in sorted(ranked)[: max(_LEAST, round(0.1 * len(questions)))]]


def _record(name: str, question: str, answer: str, language: Language, recipe: Recipe) -> Line:
    turns = [question, recipe.risk.with_numbers(answer, language)]
    return {"id": f"referral-{name}", "messages": as_messages(turns, getattr(recipe.system, language))}
