"""Write settings.md from the settings classes: python docs/settings.py"""

import ast
import inspect
import json
import typing
from itertools import pairwise
from pathlib import Path

from penjing.core.settings import Settings
from penjing.curation.recipe import Recipe
from penjing.evaluate.arena import ArenaSettings
from penjing.evaluate.bench import BenchSettings
from penjing.evaluate.ratings import RateSettings
from penjing.research.distill import DistillSettings
from penjing.research.entropy import SelectSettings
from penjing.research.prices import PriceSettings
from penjing.research.scaling import ScalingSettings
from penjing.research.studies.setup import StudySettings
from penjing.reviewing.server import ReviewSettings
from penjing.serving.chat import ChatSettings
from penjing.train.finetune import TuningSettings

COMMANDS = {
    "curate": Recipe,
    "finetune and pretrain": TuningSettings,
    "study": StudySettings,
    "select": SelectSettings,
    "label-prices": PriceSettings,
    "distill": DistillSettings,
    "bench": BenchSettings,
    "rate": RateSettings,
    "arena": ArenaSettings,
    "fit-scaling": ScalingSettings,
    "review": ReviewSettings,
    "chat": ChatSettings,
}
OPENING = """# Settings

Give them as `--set key=value`, a list with commas between its items, or in Python as `settings={"key": value}`.
Those of `curate` may also stand in a [recipe](domains.md), and each built-in recipe changes some of these defaults.
Every command that reads raw files for training takes `read.*`; `run` and `study` take `train.*`; `arena` takes
`method`.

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


def reference() -> str:
    lines, seen = [OPENING], set()
    for command, settings in COMMANDS.items():
        lines += [f"## {command}\n", "| Key | Default | Meaning |", "|---|---|---|"]
        for key, owner, field in settings.fields():
            if (row := (key, text := help_texts(owner)[key.rpartition(".")[2]])) not in seen:
                seen.add(row)
                if typing.get_origin(field.annotation) is typing.Literal:
                    text += f" One of: {', '.join(typing.get_args(field.annotation))}."
                default = "" if field.default in (None, "", ()) else f"`{json.dumps(field.default, default=str)}`"
                lines.append(f"| `{key}` | {default} | {text} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(reference(), encoding="utf-8")
