"""Score any study's models by what they can do: on benchmarks, and before a judge."""

from pathlib import Path

from penjing.evaluate.arena import arena
from penjing.evaluate.bench import bench
from penjing.research.studies.grid import Metric, Results
from penjing.research.studies.setup import StudySettings


def add_abilities(results: Results, settings: StudySettings, folder: Path) -> tuple[list[Metric], list[str]]:
    """Put the scores among each run's figures. Returns their metrics, and any warning about the judge."""
    metrics, warnings, score = [], [], settings.score
    if score.tasks:
        runs = {f"{arm}, seed {seed}": run for arm, own in results.items() for seed, run in enumerate(own)}
        models, limit = {name: run["model"] for name, run in runs.items()}, {"limit": score.limit}
        found = bench(models, folder / "bench", tasks=score.tasks, data=score.data, settings=limit).models
        for name, run in runs.items():
            run |= {f"score on {task}": figures["score"] for task, figures in found[name].items()}
        for task, figures in next(iter(found.values())).items():
            items = figures["items"] if figures["metric"] == "accuracy" else None
            metrics.append(Metric(f"score on {task}", lower_is_better=False, items=items))
            warnings += [f"Chance on {task} is {figures['chance']}."] if figures["chance"] else []
    if score.judge:
        metrics.append(Metric("Elo", lower_is_better=False))
        for seed, own in enumerate(zip(*results.values(), strict=True)):
            models = {arm: run["model"] for arm, run in zip(results, own, strict=True)}
            played = arena(
                models, folder / f"arena-seed{seed}", judge=score.judge, prompts=score.prompts, recipe=settings.recipe
            )
            for arm, run in zip(results, own, strict=True):
                run["Elo"] = played.ratings[arm]["elo"]
            warnings += [] if played.judge["reliable"] else [played.judge["verdict"]]
    return metrics, warnings
