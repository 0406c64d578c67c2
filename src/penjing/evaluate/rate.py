"""The command: ratings from a file of matches."""

from functools import lru_cache

from penjing.core.errors import InputError
from penjing.core.folder import StrPath, user_path
from penjing.core.settings import Overrides
from penjing.evaluate.ratings import Match, RateSettings, Ratings, rate_matches
from penjing.io.columns import whole_table

_MATCH_COLUMNS = {"a": "a modela", "b": "b modelb", "winner": "winner"}
_SCORES = {"a": 1, "model_a": 1, "b": 0, "model_b": 0, "tie": 0.5, "draw": 0.5}


def rate(matches: StrPath, *, settings: Overrides | None = None) -> Ratings:
    """Rate models on the Elo scale, from rows of `{"a", "b", "winner"}`.

    >>> penjing.rate("arena/matches.jsonl").ratings
    """
    chosen, played = RateSettings.resolve(settings), []
    for line, row in whole_table(user_path(matches), _MATCH_COLUMNS, ("a", "b", "winner")):
        if not (match := _match(str(row["a"] or ""), str(row["b"] or ""), str(row["winner"]))):
            raise InputError(
                f'{matches}:{line}: a match needs two different models, and a winner of "a", "b" or "tie".'
            )
        played.append(match)
    return Ratings(ratings=rate_matches(played, chosen), matches=len(played))


@lru_cache(maxsize=1 << 16)
def _match(a: str, b: str, winner: str) -> Match | None:
    a, b, score = a.strip(), b.strip(), _SCORES.get(winner.strip().lower())
    return Match(a, b, score) if a and b and a != b and score is not None else None
