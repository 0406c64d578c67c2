"""Referral examples for tuning. Emergencies and dose requests are routed out of `train`, and a model that never met
one would answer it like any other question."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from penjing.core.folder import PACKAGE, read_jsonl
from penjing.core.records import as_messages
from penjing.core.split import languages_of
from penjing.curation.recipe import Recipe

_SHARE, _LEAST = 0.1, 12


def referral_records(questions: Sequence[str], recipe: Recipe) -> list[dict[str, Any]]:
    """A tenth as many as there are `questions`, with each kind and each of their languages in turn."""
    spoken = set(languages_of(questions))
    seen, ranked = Counter[tuple[str, str]](), []
    for number, row in enumerate(read_jsonl(PACKAGE / "samples" / "referrals.jsonl")):
        if row["language"] in spoken:
            seen[row["language"], row["kind"]] += 1
            turns = [row["question"], recipe.risk.with_numbers(row["answer"], row["language"])]
            record = {
                "id": f"referral-{number}",
                "messages": as_messages(turns, getattr(recipe.system, row["language"])),
            }
            ranked.append((seen[row["language"], row["kind"]], number, record))
    return [record for *_, record in sorted(ranked)[: max(_LEAST, round(_SHARE * len(questions)))]]
