"""Whether the same words in another order still say the same."""

import re
from itertools import groupby

PAUSE = ","
_MOST_MOVED_CLAUSES = 8


def same_but_for_one_move(a: list[str], b: list[str], modifier: re.Pattern[str]) -> bool:
    """Whether the words are in the same order, or two neighbouring runs of whole clauses have traded places.

    Clauses that hold a `modifier`, such as a number, a side or a negation, may not.
    """
    if [word for word in a if word != PAUSE] == [word for word in b if word != PAUSE]:
        return True
    first, second = _clauses(a), _clauses(b)
    if len(first) != len(second):
        return False
    differing = [place for place, (x, y) in enumerate(zip(first, second, strict=True)) if x != y]
    first, second = (clauses[differing[0] : differing[-1] + 1] for clauses in (first, second))
    if len(first) > _MOST_MOVED_CLAUSES or any(map(modifier.search, first)):
        return False
    return any(first[cut:] + first[:cut] == second for cut in range(1, len(first)))


def _clauses(words: list[str]) -> list[str]:
    return [" ".join(clause) for is_pause, clause in groupby(words, key=lambda word: word == PAUSE) if not is_pause]
