"""Mix sources for pre-training: weights, and phases that follow each other."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveInt, ValidationError

from penjing.core.errors import InputError
from penjing.core.settings import Settings, first_fault, read_toml

Weights = dict[str, NonNegativeFloat]
"""By a source's name or a pattern such as `*-zh`: how often its text comes up, relative to its size. 1 by default."""


class Phase(Settings):
    share: float = Field(1, gt=0)
    """Of the steps, relative to the other phases."""
    sources: tuple[str, ...] = ("*",)
    weights: Weights = Field(default_factory=dict)


class Mix(Settings):
    weights: Weights = Field(default_factory=dict)
    phase: tuple[Phase, ...] = Field((Phase(),), min_length=1)
    runs: dict[str, PositiveInt] = Field(default_factory=dict, repr=False)
    """By a source's name or pattern: how many of its windows come in a row. 1 by default."""

    def names(self, source: str) -> bool:
        """Whether a pattern picks this source out."""
        patterns = [
            *self.weights,
            *self.runs,
            *(own for phase in self.phase for own in (*phase.sources, *phase.weights)),
        ]
        return any(pattern != "*" and (source == pattern or fnmatchcase(source, pattern)) for pattern in patterns)


def read_mix(path: Path) -> Mix:
    try:
        return Mix.model_validate(read_toml(path))
    except ValidationError as error:
        raise InputError(f"{path}: {first_fault(error)}.") from None


class Position(NamedTuple):
    """What seeds the order of a source's windows, and how many of them have been trained on."""

    seed: int
    source: int
    seen: int = 0


class Mixer:
    """Says which window of which source comes at each position of a run. Nothing repeats before its source is used
    up.
    """

    def __init__(
        self, mix: Mix, windows: Mapping[str, int], total: int, seed: int, starts: Mapping[str, Position] | None = None
    ) -> None:
        """`starts` is where an earlier run stopped in each source. This one carries on from there."""
        self.names, self.sizes = list(windows), np.array(list(windows.values()))
        self.starts = {name: (starts or {}).get(name, Position(seed, number)) for number, name in enumerate(windows)}
        shares = np.array([phase.share for phase in mix.phase])
        plan = []
        for phase, length in zip(mix.phase, _apportion(shares, total), strict=True):
            allowed = np.any([self._matches(pattern) for pattern in phase.sources], axis=0)
            weights = self.sizes * allowed * self._weights(mix.weights) * self._weights(phase.weights)
            if not weights.any():
                raise InputError("A phase of the mix gives every source a weight of 0.")
            counts = _apportion(weights, length)
            # Each source is spread evenly through the phase, so that every step has much the same mix.
            runs = zip(counts, self._weights(mix.runs), strict=True)
            when = np.concatenate([(np.arange(count) // run + 0.5) / np.ceil(count / run) for count, run in runs])
            plan.append(np.repeat(np.arange(len(counts), dtype=np.int32), counts)[np.argsort(when, kind="stable")])
        self.sources = np.concatenate(plan)
        self.counts = np.bincount(self.sources, minlength=len(self.names))
        self.turns = np.empty(total, dtype=np.int64)
        self.turns[np.argsort(self.sources, kind="stable")] = np.concatenate([*map(np.arange, self.counts)])
        self.turns += np.array([start.seen for start in self.starts.values()])[self.sources]

    def at(self, position: int) -> tuple[str, int]:
        source = int(self.sources[position])
        epoch, place = divmod(int(self.turns[position]), int(self.sizes[source]))
        return self.names[source], int(
            _order(*self.starts[self.names[source]][:2], epoch, int(self.sizes[source]))[place]
        )

    def times(self, name: str, positions: int) -> NDArray[np.int64]:
        """How often each window of a source comes up in the first so many positions."""
        source = self.names.index(name)
        size, turns = int(self.sizes[source]), self.turns[:positions][self.sources[:positions] == source]
        times = np.zeros(size, np.int64)
        for epoch in np.unique(turns // max(size, 1)):
            times[_order(*self.starts[name][:2], int(epoch), size)[turns[turns // size == epoch] % size]] += 1
        return times

    def _matches(self, pattern: str) -> NDArray[np.bool_]:
        found = np.array([name == pattern or fnmatchcase(name, pattern) for name in self.names])
        if not found.any():
            raise InputError(f"The mix names '{pattern}', which is none of the sources: {', '.join(self.names)}.")
        return found

    def _weights(self, weights: Mapping[str, float]) -> NDArray[np.float64]:
        result = np.ones(len(self.names))
        for pattern, weight in weights.items():  # A later pattern overrides an earlier one.
            result[self._matches(pattern)] = weight
        return result


def _apportion(weights: NDArray[np.float64], total: int) -> NDArray[np.int64]:
    return np.array(np.diff(np.round(np.cumsum(weights) / weights.sum() * total), prepend=0), dtype=np.int64)


@lru_cache(maxsize=256)
def _order(seed: int, source: int, epoch: int, size: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, source, epoch]).permutation(size)
