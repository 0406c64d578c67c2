"""Scaling laws: L = E + A/N^alpha + B/D^beta, fitted as in Epoch AI's replication of Hoffmann et al."""

from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from penjing.core.errors import InputError
from penjing.core.folder import StrPath, claim, finish, user_path
from penjing.core.page import Block, Chart, Table, Text, write_report
from penjing.core.result import Result
from penjing.core.settings import Overrides, Settings
from penjing.curation.config import repeatable
from penjing.io.columns import decimal_comma, number, whole_table

Floats = NDArray[np.float64]
_NAMES = ("E", "A", "B", "alpha", "beta")
_HUBER_DELTA = 1e-3
_LEAST_RUNS, _RESAMPLES = 6, 200


class ScalingSettings(Settings):
    drop_highest: int = Field(0, ge=0)
    """Leave out the runs with the highest losses."""
    budget: float | None = Field(None, gt=0)
    """The FLOPs to find the best size and token count for; by default ten times the largest run's."""
    parameters: float | None = Field(None, gt=0)
    """A model's size, for which to predict the best number of tokens and the loss."""
    tokens: float | None = Field(None, gt=0)
    """With `parameters`, predict the loss after so many tokens instead."""


_RUN_COLUMNS = {
    "parameters": "parameters params n modelsize size 参数量",
    "tokens": "tokens d trainingtokens",
    "flops": "flops flop trainingflop trainingflops compute c",
    "loss": "loss l 损失",
}


class ScalingLaw(Result):
    E: float
    A: float
    B: float
    alpha: float
    beta: float
    intervals: dict[str, list[float]]
    runs: int
    power_law: dict[str, Any]
    optimum: dict[str, float]
    prediction: dict[str, float] | None = None
    """For the size in `parameters`."""


@repeatable
def fit_scaling(runs: StrPath, output: StrPath | None = None, *, settings: Overrides | None = None) -> ScalingLaw:
    """Fit L = E + A/N^alpha + B/D^beta to a table of parameters, tokens (or FLOPs) and loss. `output` gets a report.

    >>> penjing.fit_scaling("runs.csv", settings={"budget": 1e21}).optimum
    """
    chosen, table = ScalingSettings.resolve(settings), []
    rows = whole_table(user_path(runs), _RUN_COLUMNS, ("parameters", "tokens|flops", "loss"))
    comma = decimal_comma([value for _, row in rows for value in row.values()])
    for line, row in rows:
        size, tokens, flops, loss = (number(row.get(key), comma) or 0 for key in _RUN_COLUMNS)
        if min(size, tokens or flops, loss) <= 0:
            raise InputError(f"{runs}:{line}: a run needs positive numbers for parameters, tokens (or FLOPs) and loss.")
        table.append((size, tokens or flops / (6 * size), loss))
    law = ScalingLaw(**fit_law(np.array(table), chosen))
    if output is None:
        return law
    with claim(output, "scaling law") as folder:
        write_report(folder, "Scaling law", {"": _report(law, table)})
        return finish(folder, law)


def _report(law: ScalingLaw, runs: list[tuple[float, float, float]]) -> list[Block]:
    measured = [(6 * size * tokens, loss) for size, tokens, loss in runs]
    best = [
        _optimum(law, flops) for flops in np.geomspace(min(measured)[0], max(max(measured)[0], law.optimum["flops"]))
    ]
    frontier = {"the best size for each budget": [(each["flops"], each["loss"]) for each in best]}
    fitted = [(predict(law, size, tokens), loss) for size, tokens, loss in runs]
    diagonal = {"equal": [(loss, loss) for loss in (min(fitted)[0], max(fitted)[0])]}
    sized = "{parameters:.3g} parameters on {tokens:.3g} tokens take {flops:.3g} FLOPs, for a loss of {loss:.3f}."
    return [
        Text(f"L = E + A/N^alpha + B/D^beta, from {law.runs} runs."),
        Table(
            ["", "Estimate", "95% interval"],
            [(name, f"{law[name]:.5g}", "{:.4g} to {:.4g}".format(*own)) for name, own in law.intervals.items()],
        ),
        *(Text(sized.format(**each)) for each in (law.optimum, law.prediction) if each),
        Chart("Loss against compute", "FLOPs", "loss", frontier, {"runs": measured}, log_x=True),
        Chart("How well it fits", "predicted loss", "measured loss", diagonal, {"runs": fitted}),
    ]


def fit_law(runs: Floats, settings: ScalingSettings) -> dict[str, Any]:
    """`runs` has a row of parameters, tokens and loss for each run."""
    runs = runs[np.argsort(runs[:, 2], kind="stable")][: max(len(runs) - settings.drop_highest, 0)]
    if len(runs) < _LEAST_RUNS or min(len(np.unique(runs[:, column])) for column in (0, 1)) < 3:
        raise InputError(
            f"{len(runs)} runs are too few, or too alike, to fit five numbers. "
            f"Give at least {_LEAST_RUNS}, with three sizes and three token counts among them."
        )
    logs, random = np.log(runs), np.random.default_rng(0)
    centre = np.append(logs[:, :2].mean(0), 0)  # Centred, the coefficients hardly depend on the exponents.
    floor = logs[:, 2].min()
    starts = [
        (floor + e, floor + a, floor + b, x, y)
        for e, a, b, x, y in product((-2, -0.3), *[(-2, -0.5)] * 2, *[(0.2, 0.7)] * 2)
    ]
    with threadpool_limits(1):
        best = min((_fit(logs - centre, start) for start in starts), key=lambda fit: fit.fun).x
        resampled = [_fit(random.choice(logs, len(logs)) - centre, best).x for _ in range(_RESAMPLES)]
    law, laws = _law(best, centre), np.array([_law(fit, centre) for fit in resampled])
    flops = 6 * runs[:, 0] * runs[:, 1]
    result: dict[str, Any] = dict(zip(_NAMES, law.tolist(), strict=True))
    intervals = dict(zip(_NAMES, np.quantile(laws, [0.025, 0.975], axis=0).T.tolist(), strict=True))
    return (
        result
        | {
            "intervals": intervals,
            "runs": len(runs),
            "power_law": _power_law(flops, runs[:, 2]),
            "optimum": _optimum(result, settings.budget or 10 * float(flops.max())),
        }
        | ({"prediction": _for_size(result, settings.parameters, settings.tokens)} if settings.parameters else {})
    )


def predict(law: dict[str, Any], parameters: float, tokens: float) -> float:
    return float(law["E"] + law["A"] / parameters ** law["alpha"] + law["B"] / tokens ** law["beta"])


def _fit(logs: Floats, start: Any) -> Any:
    size, tokens, loss = logs.T.copy()

    def huber(point: Floats) -> tuple[float, Floats]:
        e, a, b, alpha, beta = point
        floor, by_size, by_tokens = np.exp(e), np.exp(a - alpha * size), np.exp(b - beta * tokens)
        total = floor + by_size + by_tokens
        error = np.log(total) - loss
        clipped = np.clip(error, -_HUBER_DELTA, _HUBER_DELTA)
        pull = clipped / total
        slopes = [
            floor * pull.sum(),
            pull @ by_size,
            pull @ by_tokens,
            -(pull * size) @ by_size,
            -(pull * tokens) @ by_tokens,
        ]
        return clipped @ (error - clipped / 2) / _HUBER_DELTA, np.array(slopes) / _HUBER_DELTA

    bounds = [(-20, 20)] * 3 + [(0.01, 3)] * 2
    return minimize(huber, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-12, "gtol": 1e-8})


def _law(point: Floats, centre: Floats) -> Floats:
    e, a, b, alpha, beta = point
    return np.array([np.exp(e), np.exp(a + alpha * centre[0]), np.exp(b + beta * centre[1]), alpha, beta])


def _power_law(flops: Floats, losses: Floats) -> dict[str, Any]:
    """L = coefficient × FLOPs^-exponent, through the runs that no cheaper run beats."""
    order = np.lexsort((losses, flops))
    frontier = order[losses[order] == np.minimum.accumulate(losses[order])]
    points = np.log(np.column_stack([flops, losses])[frontier if len(frontier) > 2 else order])
    draws = np.random.default_rng(0).choice(points, (_RESAMPLES, len(points)))
    slopes = [np.polyfit(draw[:, 0], draw[:, 1], 1)[0] for draw in draws if np.ptp(draw[:, 0]) > 1e-9]
    slope, intercept = np.polyfit(points[:, 0], points[:, 1], 1)
    interval = np.quantile(np.negative(slopes or [slope]), [0.025, 0.975]).tolist()
    return {"coefficient": float(np.exp(intercept)), "exponent": float(-slope), "interval": interval}


def _optimum(law: dict[str, Any], flops: float) -> dict[str, float]:
    alpha, beta = law["alpha"], law["beta"]
    parameters = (alpha * law["A"] / (beta * law["B"])) ** (1 / (alpha + beta)) * (flops / 6) ** (beta / (alpha + beta))
    tokens = flops / 6 / parameters
    return {"flops": flops, "parameters": parameters, "tokens": tokens, "loss": predict(law, parameters, tokens)}


def _for_size(law: dict[str, Any], parameters: float, tokens: float | None) -> dict[str, float]:
    """By default with the tokens at which this size is the best use of the compute."""
    alpha, beta = law["alpha"], law["beta"]
    tokens = tokens or (beta * law["B"] * parameters**alpha / (alpha * law["A"])) ** (1 / beta)
    loss = predict(law, parameters, tokens)
    return {"flops": 6 * parameters * tokens, "parameters": parameters, "tokens": tokens, "loss": loss}
