"""The arena: models answer, a judge ranks, and the models are rated."""

from collections.abc import Iterable
from typing import Any

import polars as pl
from pydantic import Field

from penjing.core.errors import InputError
from penjing.core.folder import StrPath, claim, finish, write_jsonl
from penjing.core.settings import Overrides
from penjing.curation.recipe import load_recipe
from penjing.evaluate import arena as bouts
from penjing.evaluate.ratings import Match, RateSettings, rate_matches
from penjing.formats.files import as_list, find_files
from penjing.models.generate import generator
from penjing.models.names import is_remote, local_name
from penjing.report.evaluation import arena_sections
from penjing.report.page import write_report
from penjing.text.clean import CleanSettings, clean
from penjing.text.mask import mask_text
from penjing.text.split import language


class ArenaSettings(RateSettings):
    max_tokens: int = Field(256, ge=1)
    """The longest answer."""
    judge_tokens: int = Field(1024, ge=1)
    """The longest reply of a judge on a server, which may think first. A local judge is read by likelihood."""
    consultations: int = Field(100, ge=1)
    """How many the judge writes when there is no file of prompts."""
    turns: int = Field(2, ge=1)
    """The user's turns in each of those."""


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
        judged = bouts.judge_all(generator(judge, cache), dialogues, domain.rubric, chosen.judge_tokens)
        matches = [bout.match for bout in judged if bout.match]
        summary = {
            "ratings": rate_matches(matches, chosen, entrants=names),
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
