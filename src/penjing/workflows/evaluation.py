"""Benchmarks, and the arena."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import polars as pl
from pydantic import Field

from penjing.core.errors import InputError, require_extra
from penjing.core.folder import StrPath, claim, finish, write_jsonl
from penjing.core.progress import say
from penjing.core.settings import Overrides, Settings
from penjing.curation.recipe import load_recipe
from penjing.evaluate import arena as bouts
from penjing.evaluate.ratings import Match, RateSettings, rate_matches
from penjing.formats.files import as_list, find_files
from penjing.models.generate import generator
from penjing.models.names import is_remote, local_name
from penjing.report.evaluation import arena_sections, bench_sections
from penjing.report.page import write_report
from penjing.text.clean import CleanSettings, clean
from penjing.text.mask import mask_text
from penjing.text.split import language


class BenchSettings(Settings):
    limit: int | None = Field(None, ge=1)
    """The most items of each benchmark, shared out among its subjects."""
    shots: int | None = Field(None, ge=0)
    """Examples in each prompt. By default the paper's, and none for a file of your own."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """By default bf16 where the hardware has it. In fp32, batching changes no answer."""


class ArenaSettings(RateSettings):
    max_tokens: int = Field(256, ge=1)
    """The longest answer."""
    judge_tokens: int | None = Field(None, ge=1)
    """The longest verdict: by default 1,024 on a server, where a model may think first, and 16 locally."""
    consultations: int = Field(100, ge=1)
    """How many the judge writes when there is no file of prompts."""
    turns: int = Field(2, ge=1)
    """The user's turns in each of those."""


def bench(
    models: StrPath | Iterable[StrPath],
    output: StrPath,
    *,
    tasks: str | Iterable[str],
    data: StrPath | None = None,
    settings: Overrides | None = None,
) -> dict[str, Any]:
    """Score models with lm-evaluation-harness. `scores` is the first model's; `models` has every figure of each.

    >>> penjing.bench("out/model", "scores", tasks=["cmmlu", "medical"])["scores"]
    """
    chosen, names = BenchSettings.resolve(settings), {str(model): local_name(model) for model in as_list(models)}
    if data and not Path(data).exists():
        raise InputError(f"{data}: no such file or folder.")
    require_extra("lm_eval", "bench")
    from penjing.evaluate.harness import harness_model, score_tasks
    from penjing.evaluate.tasks import load_tasks

    asked = [part for task in map(str, as_list(tasks)) for part in ([task] if Path(task).exists() else task.split(","))]
    benchmarks = {
        name: found for task in asked for name, found in load_tasks(task, Path(data) if data else None, chosen.shots)
    }
    with claim(output, "benchmark") as folder:
        results: dict[str, dict[str, Any]] = {}
        items = []
        for given, name in names.items():
            model, results[given] = harness_model(name, chosen.precision), {}
            for benchmark, its_tasks in benchmarks.items():
                say(f"{given} on {benchmark}")
                results[given][benchmark], own = score_tasks(model, its_tasks, chosen.limit)
                items += [{"model": given} | item for item in own]
        write_jsonl(folder / "items.jsonl", items)
        summary = {
            "scores": {task: found["score"] for task, found in next(iter(results.values())).items()},
            "models": results,
        }
        write_report(folder, "Benchmark report", bench_sections(summary))
        return finish(folder, summary)


def arena(
    models: Iterable[StrPath],
    output: StrPath,
    *,
    judge: StrPath,
    prompts: StrPath | None = None,
    recipe: StrPath = "medical",
    settings: Overrides | None = None,
) -> dict[str, Any]:
    """Have `judge` rank the models' answers by the recipe's rubric, and rate the models. Running it again resumes.

    >>> penjing.arena(["base", "tuned"], "arena", judge="http://localhost:8000/v1#qwen")["ratings"]
    """
    chosen, domain, names = ArenaSettings.resolve(settings), load_recipe(recipe), [*map(str, as_list(models))]
    if len(set(names)) < max(len(names), 2):
        raise InputError("An arena needs two or more different models.")
    for name in (*names, judge):
        if not is_remote(name):
            local_name(name)  # Refuses a bad name before any model has answered.
    packs = domain.load_packs()

    def masked(turns: list[str]) -> list[str]:
        return [mask_text(turn, packs) for turn in clean(pl.Series(turns), packs, CleanSettings(markup=False))]

    given = prompts and [prompt for file in find_files(prompts)[0] for prompt in bouts.read_prompts(file.path)]
    with claim(output, "arena") as folder:
        cache = folder / "replies.sqlite"
        about = f"an assistant that was told: “{domain.system.en or 'Be helpful.'}”"
        asked = [
            *map(
                masked, given or bouts.write_prompts(generator(judge, cache), about, chosen.consultations, chosen.turns)
            )
        ]
        tongues = (
            pl.select(text=pl.Series([prompt[0] for prompt in asked])).select(language(pl.col("text"))).to_series()
        )
        systems = [getattr(domain.system, tongue) for tongue in tongues]
        dialogues = {
            name: [*map(masked, bouts.converse(generator(name, cache), asked, systems, chosen.max_tokens))]
            for name in names
        }
        judged = bouts.judge_all(
            generator(judge, cache), dialogues, domain.rubric, chosen.judge_tokens or (1024 if is_remote(judge) else 16)
        )
        matches = [bout.match for bout in judged if bout.match]
        # A pair with no verdict at all is given one tie, which keeps every model on the one scale.
        unjudged = {bout[1:3] for bout in judged} - {match[:2] for match in matches}
        summary = {
            "ratings": rate_matches(matches + [Match(a, b, 0.5) for a, b in sorted(unjudged)], chosen),
            "matches": len(matches),
            "wins": {
                a: {b: matches.count(Match(a, b, 1)) + matches.count(Match(b, a, 0)) for b in names if b != a}
                for a in names
            },
            "judge": bouts.judge_figures(judged, dialogues),
        }
        winners = {1: "a", 0: "b", 0.5: "tie"}
        write_jsonl(folder / "matches.jsonl", ({"a": a, "b": b, "winner": winners[score]} for a, b, score in matches))
        write_jsonl(folder / "verdicts.jsonl", (bout._asdict() for bout in judged))
        write_jsonl(
            folder / "answers.jsonl",
            ({"model": name, "prompt": n, "turns": turns} for name in names for n, turns in enumerate(dialogues[name])),
        )
        write_report(folder, "Arena report", arena_sections(summary))
        return finish(folder, summary)
