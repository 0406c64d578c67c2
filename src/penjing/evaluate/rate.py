"""The command: ratings from a file of matches."""

from functools import lru_cache
from itertools import combinations

from penjing.core.errors import InputError
from penjing.core.folder import StrPath, claim, finish, user_path
from penjing.core.page import Text, write_report
from penjing.core.settings import Overrides
from penjing.curation.config import repeatable
from penjing.evaluate.ratings import Match, RateSettings, Ratings, places_in, rate_matches
from penjing.evaluate.report import rating_bars
from penjing.io.columns import whole_table

_MATCH_COLUMNS = {"a": "a modela", "b": "b modelb", "winner": "winner", "ranking": "ranking rank ranks order 排名"}
_SCORES = {"a": 1, "model_a": 1, "b": 0, "model_b": 0, "tie": 0.5, "draw": 0.5}


@repeatable
def rate(matches: StrPath, output: StrPath | None = None, *, settings: Overrides | None = None) -> Ratings:
    """Rate models on the Elo scale, from rows of `{"a", "b", "winner"}` or of `{"ranking"}`. `output` gets a report.

    >>> penjing.rate("arena/matches.jsonl").ratings
    """
    chosen, played = RateSettings.resolve(settings), list[Match]()
    for line, row in whole_table(user_path(matches), _MATCH_COLUMNS, ("a|ranking", "b|ranking", "winner|ranking")):
        if isinstance(ranking := row.get("ranking"), str | list) and ranking and not row.get("winner"):
            if len(places := places_in(ranking)) < 2 or "" in places:
                raise InputError(f'{matches}:{line}: a ranking needs two or more different models, as in "x > y = z".')
            played += [Match(a, b, 1 if places[a] < places[b] else 0.5) for a, b in combinations(places, 2)]
        elif match := _match(*(str(row.get(key) or "") for key in ("a", "b", "winner"))):
            played.append(match)
        else:
            raise InputError(
                f'{matches}:{line}: a match needs two different models, and a winner of "a", "b" or "tie".'
            )
    summary = Ratings(ratings=rate_matches(played, chosen), matches=len(played))
    if output is None:
        return summary
    with claim(output, "ratings") as folder:
        note = Text(f"From {len(played):,} matches. Where two intervals overlap, their order is not settled.")
        write_report(folder, "Ratings", {"": [rating_bars(summary.ratings), note]})
        return finish(folder, summary)


@lru_cache(maxsize=1 << 16)
def _match(a: str, b: str, winner: str) -> Match | None:
    a, b, score = a.strip(), b.strip(), _SCORES.get(winner.strip().lower())
    return Match(a, b, score) if a and b and a != b and score is not None else None
