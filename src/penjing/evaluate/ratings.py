"""Ratings on the Elo scale, from matches."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from penjing.core.errors import InputError
from penjing.core.result import Result
from penjing.core.settings import Settings

Floats = NDArray[np.float64]
_SCALE, _MEAN, _K = 400 / math.log(10), 1000, 32
_PRIOR = (_SCALE / 800) ** 2
"""A normal prior of ±800 points, which keeps an unbeaten model's rating finite."""
_RESAMPLES = 500


class Match(NamedTuple):
    a: str
    b: str
    score: float
    """Of `a`: 1 for a win, a half for a tie."""


class RateSettings(Settings):
    method: Literal["bradley-terry", "elo"] = "bradley-terry"
    """A Bradley–Terry fit, or classic sequential Elo (K = 32), which depends on the order of the matches."""


class Ratings(Result):
    ratings: dict[str, dict[str, float]]
    matches: int


def places_in(ranking: str | Sequence[str | Sequence[str]]) -> dict[str, int]:
    """Each name's place in "a > b = c", or in ["a", ["b", "c"]]. Nothing, if a name stands twice."""
    levels = [level.split("=") for level in ranking.split(">")] if isinstance(ranking, str) else ranking
    named = [
        (str(name).strip(), place)
        for place, level in enumerate(levels)
        for name in (level if isinstance(level, list) else [level])
    ]
    return dict(named) if len(dict(named)) == len(named) else {}


def rate_matches(
    matches: Sequence[Match], settings: RateSettings, entrants: Sequence[str] = ()
) -> dict[str, dict[str, float]]:
    """Each model's `elo`, with `low` and `high` from a 95% bootstrap interval. The best comes first.

    `entrants` are rated whatever their matches: two that no chain of matches links count as having tied once.
    """
    names = sorted({*entrants, *(name for match in matches for name in match[:2])})
    index = {name: number for number, name in enumerate(names)}
    games = np.array([(index[a], index[b], score) for a, b, score in matches], dtype=np.float64).reshape(-1, 3)
    _, island = connected_components(_wins(games, np.ones(len(games)), len(names)), directed=False)
    apart = np.argwhere(island[:, None] < island)
    if len(apart) and not entrants:
        a, b = (names[number] for number in apart[0])
        raise InputError(
            f"No chain of matches links {a} and {b}, so they cannot be rated on one scale. Add a match between them."
        )
    games = np.vstack([games, np.column_stack([apart, np.full(len(apart), 0.5)])])
    fit = _sequential if settings.method == "elo" else _bradley_terry
    ratings, resampled = fit(games, len(names))
    low, high = np.quantile(resampled, [0.025, 0.975], axis=0)
    table = np.column_stack([ratings, np.minimum(low, ratings), np.maximum(high, ratings)]).round(1).tolist()
    return {
        names[n]: dict(zip(("elo", "low", "high"), table[n], strict=True))
        for n in np.argsort(-ratings.round(6), kind="stable")
    }


def _wins(games: Floats, counts: Floats, models: int) -> Floats:
    wins, a, b = np.zeros((models, models)), games[:, 0].astype(int), games[:, 1].astype(int)
    np.add.at(wins, (a, b), counts * games[:, 2])
    np.add.at(wins, (b, a), counts * (1 - games[:, 2]))
    return wins


def _strengths(wins: Floats) -> Floats:
    """Newton's method on the log posterior."""
    strengths, played = np.zeros(len(wins)), wins + wins.T
    for _ in range(100):
        expected = 1 / (1 + np.exp(strengths[None, :] - strengths[:, None]))
        curvature = played * expected * expected.T
        gradient = (wins - played * expected).sum(1) - _PRIOR * strengths
        step = np.linalg.solve(np.diag(curvature.sum(1) + _PRIOR) - curvature, gradient)
        strengths += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-9:
            break
    return _MEAN + _SCALE * strengths


def _bradley_terry(games: Floats, models: int) -> tuple[Floats, Floats]:
    ratings = _strengths(_wins(games, np.ones(len(games)), models))
    # Kinds of match are resampled in order of rating, so that neither the order of the matches nor names matter.
    place = np.argsort(np.argsort(ratings.round(6), kind="stable"))
    kinds = Counter(
        (a, b, score) if place[int(a)] < place[int(b)] else (b, a, 1 - score) for a, b, score in games.tolist()
    )
    # Half a win each way for every pair that met, or a clean sweep would have no uncertainty at all.
    met = {kind[:2] for kind in kinds}
    ordered = sorted(
        ((*pair, score) for pair in met for score in (0, 0.5, 1)),
        key=lambda k: (place[int(k[0])], place[int(k[1])], k[2]),
    )
    weights = np.array([kinds[kind] + 0.5 * (kind[2] != 0.5) for kind in ordered])
    draws = np.random.default_rng(0).gamma(weights, size=(_RESAMPLES, len(weights)))
    return ratings, np.array([_strengths(_wins(np.array(ordered), counts, models)) for counts in draws])


def _sequential(games: Floats, models: int) -> tuple[Floats, Floats]:
    """The matches as given in row 0, and a resampling of them in every other row."""
    ratings, rows, random = (
        np.full((_RESAMPLES + 1, models), float(_MEAN)),
        np.arange(_RESAMPLES + 1),
        np.random.default_rng(0),
    )
    for number in range(len(games)):
        first, second, score = games[np.append(number, random.integers(len(games), size=_RESAMPLES))].T
        a, b = first.astype(int), second.astype(int)
        change = _K * (score - 1 / (1 + np.exp((ratings[rows, b] - ratings[rows, a]) / _SCALE)))
        ratings[rows, a] += change
        ratings[rows, b] -= change
    return ratings[0], ratings[1:]
