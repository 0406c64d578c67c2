"""Assess one dialogue as `curate` would."""

from collections.abc import Mapping, Sequence
from typing import Any

from penjing.core.errors import InputError
from penjing.core.folder import StrPath
from penjing.core.records import Dialogue, Turn
from penjing.core.settings import Overrides
from penjing.curation.recipe import load_recipe
from penjing.curation.records import build_records
from penjing.io.raw import Unreadable
from penjing.io.shapes import to_record
from penjing.safety.assess import Assessment, assess_record


def assess(
    messages: Sequence[Mapping[str, Any]], *, recipe: StrPath = "medical", settings: Overrides | None = None
) -> Assessment:
    """The verdicts on one dialogue, with the sentences that caused them.

    >>> penjing.assess([{"role": "user", "content": "我爸叫不醒了"}]).tier
    <Tier.CRISIS: 'CRISIS'>
    """
    chosen = load_recipe(recipe, settings)
    raw = to_record(1, {"messages": [*map(dict, messages)]}, chosen.read)
    if isinstance(raw, Unreadable):
        raise InputError(f"These messages cannot be assessed: {raw.cause}.")
    # A question of its own lets an answer be assessed alone, where reading would trim it.
    if next((role for role, _ in raw.turns if role != "system"), None) == "assistant":
        raw = Dialogue([Turn("user", "?"), *raw.turns])
    packs = chosen.load_packs()
    return assess_record(build_records([("", raw)], packs, chosen.clean), packs)
