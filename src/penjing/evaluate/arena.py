"""The arena: models answer, a judge ranks, and the models are rated."""

from functools import partial
from typing import Any

from pydantic import Field

from penjing.core.errors import InputError
from penjing.core.folder import StrPath, claim, finish, write_jsonl
from penjing.core.page import write_report
from penjing.core.progress import say
from penjing.core.settings import Overrides
from penjing.core.split import languages_of
from penjing.curation.config import repeatable
from penjing.curation.recipe import load_recipe
from penjing.evaluate import bouts
from penjing.evaluate.ratings import Match, RateSettings, Ratings, rate_matches
from penjing.evaluate.report import arena_sections
from penjing.io.files import find_files
from penjing.models.names import ModelLike, is_function, is_remote, local_name, named
from penjing.models.replies import unusable_replies
from penjing.models.servers import origin
from penjing.privacy.private_model import PrivateModel


class ArenaSettings(RateSettings):
    max_tokens: int = Field(256, ge=1)
    """The longest answer."""
    judge_tokens: int = Field(1024, ge=1)
    """The longest reply of a judge on a server, which may think first. A local judge is read by likelihood."""
    consultations: int = Field(100, ge=1)
    """How many the judge writes when there is no file of prompts."""
    turns: int = Field(2, ge=1)
    """The user's turns in each of those."""
    ranking: bool = False
    """Have the judge rank all the answers to a prompt at once, and not pair by pair. That takes a strong judge."""


class Arena(Ratings):
    wins: dict[str, dict[str, int]]
    judge: dict[str, Any]
    unusable: dict[str, dict[str, int]]
    """For each model and the judge, the replies that were left out, by their fault."""


@repeatable
def arena(
    models: ModelLike,
    output: StrPath,
    *,
    judge: ModelLike,
    prompts: StrPath | None = None,
    recipe: StrPath = "medical",
    settings: Overrides | None = None,
) -> Arena:
    """Have `judge` rank the models' answers by the recipe's rubric, and rate the models. Running it again resumes.

    >>> penjing.arena(["base", "tuned"], "arena", judge="http://localhost:8000/v1#qwen").ratings
    """
    chosen, domain, entrants = ArenaSettings.resolve(settings), load_recipe(recipe), named(models)
    if len(names := list(entrants)) < 2:
        raise InputError("An arena needs two or more different models.")
    if chosen.ranking and len(names) > 26:
        raise InputError("A judge can rank at most 26 models at once. Leave out --set ranking.")
    # A bad name is refused before any model has answered.
    judge, *players = (
        model if is_remote(model) or is_function(model) else local_name(model) for model in (judge, *entrants.values())
    )
    given = prompts and [prompt for file in find_files(prompts)[0] for prompt in bouts.read_prompts(file.path)]
    with claim(output, "arena") as folder:
        alone = len({origin(str(model)) for model in (judge, *players) if is_remote(model)}) == 1
        private = partial(PrivateModel, packs=domain.load_packs(), cache=folder / "replies.sqlite", alone=alone)
        about = f"an assistant that was told: “{domain.system.en or 'Be helpful.'}”"
        ranker = private(judge)
        asked = given or bouts.write_prompts(ranker, about, chosen.consultations, chosen.turns)
        systems = [getattr(domain.system, language) for language in languages_of([prompt[0] for prompt in asked])]
        dialogues, unusable = {}, dict[str, dict[str, int]]()
        for name, model in zip(names, map(private, players), strict=True):
            dialogues[name] = bouts.converse(model, asked, systems, chosen.max_tokens)
            unusable[name] = model.unusable
        judged = (bouts.rank_all if chosen.ranking else bouts.judge_all)(
            ranker, dialogues, domain.rubric, chosen.judge_tokens
        )
        unusable = {name: dict(faults) for name, faults in (unusable | {"judge": ranker.unusable}).items() if faults}
        for name, faults in unusable.items():
            say(f"{name}: {unusable_replies(faults)}")
        matches = [bout.match for bout in judged if bout.match]
        summary = Arena(
            ratings=rate_matches(matches, chosen, entrants=names),
            matches=len(matches),
            wins={
                a: {b: matches.count(Match(a, b, 1)) + matches.count(Match(b, a, 0)) for b in names if b != a}
                for a in names
            },
            judge=bouts.judge_figures(judged, dialogues),
            unusable=unusable,
        )
        winners = {1: "a", 0: "b", 0.5: "tie"}
        write_jsonl(folder / "matches.jsonl", ({"a": a, "b": b, "winner": winners[score]} for a, b, score in matches))
        write_jsonl(folder / "verdicts.jsonl", (bout._asdict() for bout in judged))
        write_jsonl(
            folder / "answers.jsonl",
            ({"model": name, "prompt": n, "turns": turns} for name in names for n, turns in enumerate(dialogues[name])),
        )
        write_report(folder, "Arena report", arena_sections(summary))
        return finish(folder, summary)
