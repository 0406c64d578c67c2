"""Write settings.md from the settings classes: python docs/settings.py"""

import ast
import inspect
import json
import typing
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

from penjing.core.settings import Settings, flatten
from penjing.curation.recipe import Recipe, load_recipe
from penjing.evaluate.arena import ArenaSettings
from penjing.evaluate.bench import BenchSettings
from penjing.evaluate.ratings import RateSettings
from penjing.evaluate.run import RunSettings
from penjing.research.distill import DistillSettings
from penjing.research.entropy import SelectSettings
from penjing.research.prices import PriceSettings
from penjing.research.scaling import ScalingSettings
from penjing.research.studies.setup import StudySettings
from penjing.reviewing.server import ReviewSettings
from penjing.serving.export import ExportSettings
from penjing.serving.server import ServeSettings
from penjing.train.finetune import TuningSettings

COMMANDS = {
    "curate": Recipe,
    "finetune and pretrain": TuningSettings,
    "run and demo": RunSettings,
    "study": StudySettings,
    "select": SelectSettings,
    "label-prices": PriceSettings,
    "distill": DistillSettings,
    "bench": BenchSettings,
    "rate": RateSettings,
    "arena": ArenaSettings,
    "fit-scaling": ScalingSettings,
    "review": ReviewSettings,
    "chat and serve": ServeSettings,
    "export": ExportSettings,
}
RECIPES = {name: flatten(load_recipe(name).model_dump()) for name in ("medical", "law", "finance", "general", "web")}
OPENING = """# Settings

Give them as `--set key=value`, a list with commas between its items, or in Python as `settings={"key": value}`.
Those of `curate` may also stand in a [recipe](domains.md). Where the built-in recipes differ, each one's default is
given. A key is listed once: every command that reads raw files takes `read.*`, `run` also takes the keys of `curate`,
`run` and `study` take `train.*`, and `arena` takes `method`. `pretrain` takes only `read.*` and `train.*`.

This page is written by `python docs/settings.py`.
"""


def help_texts(settings: type[Settings]) -> dict[str, str]:
    bodies = [
        ast.parse(inspect.getsource(each)).body[0].body for each in settings.__mro__ if issubclass(each, Settings)
    ]
    return {
        field.target.id: " ".join(text.value.value.split())
        for body in bodies
        for field, text in pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def shown(value: object) -> str:
    text = json.dumps(value, default=str, ensure_ascii=False)
    return "" if value in (None, "", (), []) else f"`{text}`" if len(text) < 70 else "see the recipe's file"


def by_recipe(key: str) -> str:
    recipes = defaultdict(list)
    for name, values in RECIPES.items():
        recipes[shown(values[key])].append(name)
    if len(recipes) == 1:
        return next(iter(recipes))
    return "<br>".join(f"{', '.join(names)}: {value or 'none'}" for value, names in recipes.items())


def reference() -> str:
    lines, seen = [OPENING], set()
    for command, settings in COMMANDS.items():
        lines += [f"## {command}\n", "| Key | Default | Meaning |", "|---|---|---|"]
        for key, owner, field in settings.fields():
            if (row := (key, text := help_texts(owner)[key.rpartition(".")[2]])) not in seen:
                seen.add(row)
                if typing.get_origin(field.annotation) is typing.Literal:
                    text += f" One of: {', '.join(typing.get_args(field.annotation))}."
                default = by_recipe(key) if settings is Recipe else shown(field.default)
                lines.append(f"| `{key}` | {default} | {text} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(reference(), encoding="utf-8")
