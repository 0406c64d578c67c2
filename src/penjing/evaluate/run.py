"""The main job in one go: curate, tune, and report on whether it helped."""

from typing import Any

from penjing.core.folder import PACKAGE, StrPath, claim, finish, read_manifest
from penjing.core.page import write_report
from penjing.core.settings import Overrides, flatten
from penjing.curation.curate import curate
from penjing.curation.dataset import open_data
from penjing.curation.recipe import Recipe, load_recipe
from penjing.curation.report import curation_sections
from penjing.curation.result import Curation
from penjing.evaluate.comparison import compare_models
from penjing.io.files import find_files
from penjing.models.load import load_config
from penjing.models.names import DEFAULT_MODEL, SMALL_MODEL, ModelLike, local_name
from penjing.train.commands import Tuning, check_steps
from penjing.train.finetune import TuningSettings, tune_folder
from penjing.train.report import comparison_sections, training_sections
from penjing.train.settings import TrainSettings

_SHOWN_ANSWERS = 6
_DEMO_STEPS = 16


class RunSettings(Recipe):
    train: TrainSettings = TrainSettings()


class Run(Tuning, Curation):
    comparison: dict[str, Any]


def run(
    inputs: Any,
    output: StrPath,
    *,
    recipe: StrPath = "medical",
    judge: ModelLike | None = None,
    policy: StrPath | None = None,
    model: ModelLike = DEFAULT_MODEL,
    steps: int | None = None,
    settings: Overrides | None = None,
) -> Run:
    """Curate into `output/data`, tune into `output/model`, and compare before and after in `output/report.html`.

    >>> penjing.run(["zh.txt", "en.txt"], "out", steps=200).loss_after
    """
    tuning = TuningSettings(train=RunSettings.resolve(settings).train)
    curation = {key: value for key, value in flatten(settings or {}).items() if not key.startswith("train.")}
    # Whatever is wrong with the arguments is found before the long part.
    chosen, base = load_recipe(recipe, curation, policy), local_name(model)
    check_steps(steps)
    find_files(inputs)
    load_config(base)
    with claim(output, "run") as folder:
        data = curate(inputs, folder / "data", recipe=recipe, judge=judge, policy=policy, settings=curation)
        training, history = tune_folder(folder / "data", folder / "model", base, steps, False, tuning)
        held_out = history.held_out[0]["valid"], history.held_out[training["steps"]]["valid"]
        openings = [
            record["messages"][: 1 + (record["messages"][0]["role"] == "system")]
            for record in open_data(folder / "data").split()[1]
            if "messages" in record
        ]
        brief = [opening for opening in openings if len(opening[-1]["content"].encode()) < 400] or openings
        prompts = brief[:: max(len(brief) // _SHOWN_ANSWERS, 1)][:_SHOWN_ANSWERS]
        comparison = compare_models(base, local_name(folder / "model"), held_out, prompts, chosen)
        sections = curation_sections(folder / "data", data, read_manifest(folder / "data"))
        write_report(
            folder,
            "Curation and training report",
            {"": sections.pop("")} | comparison_sections(comparison) | training_sections(training) | sections,
        )
        return finish(folder, Run(folder=data.folder, comparison=comparison, **{**training, **data}))


def demo(output: StrPath = "penjing-demo", *, settings: Overrides | None = None) -> Run:
    """`run` on the model-written dialogues inside the package, with a 135M model."""
    sample = sorted((PACKAGE / "samples").glob("dialogues-*.txt"))
    return run(sample, output, model=SMALL_MODEL, steps=_DEMO_STEPS, settings=settings)
