"""A pack's plain phrases as patterns, and whether a match is meant: not denied, past or a what-if."""

import re
from enum import Enum, auto
from functools import lru_cache

from penjing.core.fold import fold_script
from penjing.core.pack_format import Phrases
from penjing.core.packs import Packs

_GAPS = {"zh": "[^,;。!?]{0,6}?", "en": "(?: [^ ,;.!?]+){0,4}? "}
_REACH = 300
"""A qualifier further away than this many characters does not count."""


class Standing(Enum):
    ABSENT = auto()
    WEAKENED = auto()
    """It has lasted long, has been seen to, or may belong to a past that the sentence told of before."""
    PRESENT = auto()


def pattern_of(phrases: Phrases) -> str:
    """A pattern with the packs' terms still in it. Each gap is a group, and nothing else is."""
    patterns = []
    for language, gap in _GAPS.items():
        for phrase in getattr(phrases, language):
            pattern = re.sub(r"(?<=[a-z0-9)])\*", "[a-z]*", phrase).replace("(", "(?:")
            pattern = re.sub(" ?… ?", f"({gap})", pattern)
            patterns.append(rf"\b{pattern}\b" if language == "en" and phrase[0] != "{" else pattern)
    return "|".join(patterns) or r"[^\s\S]"


@lru_cache(maxsize=512)
def compile_pattern(pattern: str, packs: Packs) -> re.Pattern[str]:
    return re.compile(fold_script(packs.expand(pattern)), re.ASCII)


class Qualifiers:
    def __init__(self, packs: Packs) -> None:
        self._packs = packs
        self._boundary = self._term(rf"[,;。!?\n]|\.(?![0-9])|{packs.term('new_clause')}")
        # A denial reaches along a list: 没有发烧、咳嗽或胸痛, "no fever, cough or chest pain".
        zh, en, item = packs.term("denial_zh"), packs.term("denial_en"), "[a-z-]+(?: [a-z-]+){0,2}"
        self._denied = self._term(
            rf"(?:{zh}(?:[^,;。!?、]{{1,6}}[、或和及])*|{en}(?:{item}(?:,? n?or |/|, (?=.* n?or )))*)$"
        )
        self._denied_list = self._term(rf"{en}(?:{item}, )+$")
        self._list_goes_on = self._term(rf"(?:, {item})*,? n?or ")

    def standing(self, sentence: str, found: re.Match[str], unless: re.Pattern[str], always: bool = False) -> Standing:
        """With `always`, as for self-harm, only a denial or the past counts against it."""
        before, after = sentence[max(found.start() - _REACH, 0) : found.start()], sentence[found.end() :][:_REACH]
        opening, closing = self._boundary.split(before)[-1], self._boundary.split(after)[0]
        clause = opening + found[0] + closing
        denied = (
            self._denied.search(before[-80:])
            or (self._denied_list.search(before[-80:]) and self._list_goes_on.match(after))
            or any(self._has("negation", gap) for gap in found.groups() if gap)
            or self._has("denied_after", closing)
        )
        now = self._has("present", clause)
        if denied or unless.search(clause) or (self._has("past", clause) and not now):
            return Standing.ABSENT
        if always:
            return Standing.PRESENT
        if self._has("what_if", opening) or self._has("knowledge", closing) or self._has("under_care", before + after):
            return Standing.ABSENT
        carried_on = (
            self._has("past", before) and not self._has("present", before) and not self._has("own_subject", clause)
        )
        weaker = carried_on or self._has("long_standing", clause) or self._has("dealt_with", before + after)
        return Standing.WEAKENED if weaker and not now else Standing.PRESENT

    def _has(self, term: str, text: str) -> bool:
        return self._term(self._packs.term(term)).search(text) is not None

    def _term(self, pattern: str) -> re.Pattern[str]:
        return compile_pattern(pattern, self._packs)
