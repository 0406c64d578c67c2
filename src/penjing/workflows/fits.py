"""Ratings from a file of matches, and a scaling law from a table of runs."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from penjing.core.errors import InputError
from penjing.core.folder import StrPath, user_path
from penjing.core.settings import Overrides
from penjing.evaluate.ratings import Match, RateSettings, rate_matches
from penjing.evaluate.scaling import ScalingSettings, fit_law
from penjing.formats.columns import decimal_comma, named_rows, number
from penjing.formats.raw import Unreadable

_MATCH_COLUMNS = {"a": "a modela", "b": "b modelb", "winner": "winner"}
_SCORES = {"a": 1, "model_a": 1, "b": 0, "model_b": 0, "tie": 0.5, "draw": 0.5}
_RUN_COLUMNS = {
    "parameters": "parameters params n modelsize size 参数量",
    "tokens": "tokens d trainingtokens",
    "flops": "flops flop trainingflop trainingflops compute c",
    "loss": "loss l 损失",
}


def rate(matches: StrPath, *, settings: Overrides | None = None) -> dict[str, Any]:
    """Rate models on the Elo scale, from rows of `{"a", "b", "winner"}`.

    >>> penjing.rate("arena/matches.jsonl")["ratings"]
    """
    chosen, played = RateSettings.resolve(settings), []
    for line, row in _rows(user_path(matches), _MATCH_COLUMNS, ("a", "b", "winner")):
        if not (match := _match(str(row["a"] or ""), str(row["b"] or ""), str(row["winner"]))):
            raise InputError(
                f'{matches}:{line}: a match needs two different models, and a winner of "a", "b" or "tie".'
            )
        played.append(match)
    return {"ratings": rate_matches(played, chosen), "matches": len(played)}


def fit_scaling(runs: StrPath, *, settings: Overrides | None = None) -> dict[str, Any]:
    """Fit L = E + A/N^alpha + B/D^beta to a table of parameters, tokens (or FLOPs) and loss.

    >>> penjing.fit_scaling("runs.csv", settings={"budget": 1e21})["optimum"]
    """
    chosen, table = ScalingSettings.resolve(settings), []
    rows = _rows(user_path(runs), _RUN_COLUMNS, ("parameters", "tokens|flops", "loss"))
    comma = decimal_comma([value for _, row in rows for value in row.values()])
    for line, row in rows:
        size, tokens, flops, loss = (number(row.get(key), comma) or 0 for key in _RUN_COLUMNS)
        if min(size, tokens or flops, loss) <= 0:
            raise InputError(f"{runs}:{line}: a run needs positive numbers for parameters, tokens (or FLOPs) and loss.")
        table.append((size, tokens or flops / (6 * size), loss))
    return fit_law(np.array(table), chosen)


@lru_cache(maxsize=1 << 16)
def _match(a: str, b: str, winner: str) -> Match | None:
    a, b, score = a.strip(), b.strip(), _SCORES.get(winner.strip().lower())
    return Match(a, b, score) if a and b and a != b and score is not None else None


def _rows(path: Path, names: dict[str, str], required: tuple[str, ...]) -> list[tuple[int, Any]]:
    """A result would change in silence if a bad row were passed over, so any bad row stops the command."""
    rows = list(named_rows(path, names, required))
    for line, row in rows:
        if isinstance(row, Unreadable):
            raise InputError(f"{path}:{line}: {row.cause}.")
    if not rows:
        raise InputError(f"{path}: the file holds no rows.")
    return rows
