"""Whether the same facts in another order still say the same. Each side is a list of tokens, with "," for a pause."""

from collections import Counter
from collections.abc import Callable, Collection
from difflib import SequenceMatcher
from itertools import groupby

import numpy as np

Words = list[str]
MOST_REORDERED = 400
"""Past this many tokens between the first and the last difference, a changed order counts as a changed fact."""


def same_in_any_order(
    a: Words, b: Words, is_modifier: Callable[[str], bool], negations: Collection[str | None], reworded: bool
) -> bool:
    """The very same words in another order are suspect, and are held to more than a rewording is."""
    if _flat(a) == _flat(b):
        return True
    clauses_a, clauses_b = _clauses(a), _clauses(b)
    if reworded:  # Clauses that both sides have may stand anywhere.
        shared = Counter(clauses_a) & Counter(clauses_b)
        clauses_a, clauses_b = ([*(Counter(clauses) - shared).elements()] for clauses in (clauses_a, clauses_b))
    places_a, places_b = (_places(clauses, is_modifier) for clauses in (clauses_a, clauses_b))
    for (modifier, before, after, clause), (_, before_b, after_b, clause_b) in zip(places_a, places_b, strict=True):
        if (before, after) == (before_b, after_b):
            continue
        # A modifier may move within its clause, or with the word that it stands by. A negation governs what follows.
        nested = clause <= clause_b or clause_b <= clause
        held = after == after_b != "," or (modifier not in negations and before == before_b != ",")
        lone = len(places_a) == 1 and modifier not in negations and clause == clause_b
        if not (reworded and nested and (held or lone)):
            return False
    return _moved_whole(*([word for clause in clauses for word in clause] for clauses in (clauses_a, clauses_b)))


def _flat(words: Words) -> Words:
    return [word for word in words if word != ","]


def _clauses(words: Words) -> list[tuple[str, ...]]:
    return [tuple(clause) for pause, clause in groupby(words, key=",".__eq__) if not pause]


def _places(clauses: list[tuple[str, ...]], is_modifier: Callable[[str], bool]) -> list[tuple[str, str, str, set[str]]]:
    """Each modifier with the word before it, the word after it, and its clause."""
    found = [
        (word, before, after, words)
        for clause, words in zip(clauses, map(set, clauses), strict=True)
        for before, word, after in zip((",", *clause), clause, (*clause[1:], ","), strict=False)
        if is_modifier(word)
    ]
    return sorted(found, key=lambda place: (place[0], place[2], place[1]))


def _moved_whole(a: Words, b: Words) -> bool:
    """Whether `b` is `a` with phrases moved. Two things trading places around a third ("A causes B") is another
    fact.
    """
    differing = [position for position, (x, y) in enumerate(zip(a, b, strict=True)) if x != y]
    if not differing:
        return True
    left, right = a[differing[0] : differing[-1] + 1], b[differing[0] : differing[-1] + 1]
    if len(left) > MOST_REORDERED:
        return False
    order = np.full(len(left), -1)
    while order.min() < 0:  # Pair off the longest shared runs first.
        i, j, size = SequenceMatcher(None, left, right, autojunk=False).find_longest_match()
        order[i : i + size] = range(j, j + size)
        left[i : i + size], right[j : j + size] = ["\x01"] * size, ["\x02"] * size
    passed_both_ways = (np.maximum.accumulate(order) > order) & (np.minimum.accumulate(order[::-1])[::-1] < order)
    return not passed_both_ways.any()
