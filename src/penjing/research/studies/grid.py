"""The one mechanism behind every study: a grid of small trainings, resumed where it stopped, and a plain conclusion."""

import math
import re
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import torch
from scipy import stats

from penjing.core.folder import MODEL, claim, finish, read_json
from penjing.core.progress import duration, say
from penjing.models.hardware import compute_dtype, device

Figures = dict[str, Any]
Results = dict[str, list[Figures]]
"""Each arm's figures, one for each seed."""

_SECONDS_TO_SET_UP = 3


@dataclass(frozen=True)
class Arm:
    run: Callable[[Path, int], Figures]
    """Trains in a folder with a seed, and measures."""
    parameters: int
    tokens: float


@dataclass(frozen=True)
class Metric:
    name: str
    lower_is_better: bool = True
    items: int | None = None
    """For a share, how many items it is of. Which items were asked is then a second source of noise."""

    @property
    def title(self) -> str:
        return self.name[0].upper() + self.name[1:]


@dataclass
class Finding:
    conclusion: list[str] = field(default_factory=list)
    blocks: list[Any] = field(default_factory=list)
    figures: Figures = field(default_factory=dict)


@dataclass(frozen=True)
class Study:
    arms: Mapping[str, Arm]
    """The first is what the others are compared with."""
    metrics: Sequence[Metric] = ()
    conclude: Callable[[Results], Finding] = lambda _: Finding()
    """Whatever the study finds besides its comparisons."""
    seeds: int = 3


def run_grid(study: Study, seeds: int, models: Path) -> Results:
    """Each run keeps its model, and its figures, in a folder of its own under `models`."""
    runs = {
        (name, seed): models / f"{number}-{'-'.join(re.findall(r'[a-z0-9]+', name.lower()))[:40]}-seed{seed}"
        for number, name in enumerate(study.arms, 1)
        for seed in range(seeds)
    }
    pending = [run for run, folder in runs.items() if not (folder / "summary.json").exists()]
    seconds = sum(_estimate(study.arms[name]) for name, _ in pending)
    say(f"{len(pending)} of {len(runs)} runs to do, which will take roughly {duration(seconds)}.")
    for number, (name, seed) in enumerate(pending, 1):
        say(f"Run {number} of {len(pending)}: {name}, seed {seed}")
        with claim(runs[name, seed], MODEL) as folder:
            finish(folder, {"model": str(folder.resolve())} | study.arms[name].run(folder, seed))
    return {name: [read_json(runs[name, seed] / "summary.json") for seed in range(seeds)] for name in study.arms}


def values(results: Results, arm: str, metric: str) -> list[float]:
    return [figures[metric] for figures in results[arm]]


def mean(results: Results, arm: str, metric: str) -> float:
    return statistics.fmean(values(results, arm, metric))


def compare(results: Results, metric: Metric) -> list[str]:
    """Each arm against the first, by a t-test at 5% on the spread between seeds, pooled over the arms."""
    first, *others = results
    seeds, theirs = len(results[first]), mean(results, first, metric.name)
    noise, source = math.inf, "seed noise"
    if seeds > 1:
        variance = statistics.fmean(statistics.variance(values(results, arm, metric.name)) for arm in results)
        noise = stats.t.ppf(0.975, len(results) * (seeds - 1)) * math.sqrt(2 * variance / seeds)
    if metric.items:
        share = statistics.fmean(mean(results, arm, metric.name) for arm in results)
        spread = max(share * (1 - share), 1 / metric.items)  # None of a few items is no proof of none at all.
        noise = math.hypot(noise, stats.norm.ppf(0.975) * math.sqrt(2 * spread / metric.items))
        source = f"seed noise and that of {metric.items:,} items"
    lines = []
    for arm in others:
        ours = mean(results, arm, metric.name)
        verdict = "better" if (ours < theirs) == metric.lower_is_better else "worse"
        if abs(ours - theirs) <= noise:
            verdict = f"within {source} (±{noise:.2g})" if seeds > 1 else "one seed cannot tell this from noise"
        lines.append(f"{metric.title}: {ours:.4g} for {arm}, against {theirs:.4g} for {first}: {verdict}.")
    return lines


def _estimate(arm: Arm) -> float:
    """Small models get a small share of the hardware's peak."""
    share = min(0.45, 0.25 * (arm.parameters / 1e6) ** 0.3)
    return float(_SECONDS_TO_SET_UP + 6 * arm.parameters * arm.tokens / (share * peak_flops()))


@cache
def peak_flops() -> float:
    size = 8192 if device().type == "cuda" else 1024
    matrix, times = torch.ones(size, size, dtype=compute_dtype(), device=device()), []
    for _ in range(4):
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)
