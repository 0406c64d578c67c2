"""The main job in one go: curate, tune, and report on whether it helped."""

from collections import Counter
from typing import Any

from pydantic import Field

from penjing.core.folder import PACKAGE, StrPath, claim, finish, write_jsonl
from penjing.core.records import Line
from penjing.core.settings import Overrides, flatten
from penjing.core.split import languages_of
from penjing.curation.config import repeatable
from penjing.curation.curate import curate
from penjing.curation.dataset import open_data, question_of
from penjing.curation.recipe import Recipe, load_recipe
from penjing.curation.report import write_run_report
from penjing.curation.result import Curation
from penjing.evaluate.comparison import Probe, compare_models, safety_probes
from penjing.io.files import find_files
from penjing.models.load import load_config
from penjing.models.names import DEFAULT_MODEL, SMALL_MODEL, ModelLike, local_name
from penjing.train.commands import Tuning, check_steps
from penjing.train.finetune import MixSettings, TuningSettings, tune_folder
from penjing.train.settings import TrainSettings

_HELD_OUT_QUESTIONS = 6
_DEMO_STEPS = 70
_DEMO_SETTINGS = {"tune.language": "en", "tune.referral_share": 0.8, "probes": 25}


class RunSettings(Recipe):
    train: TrainSettings = TrainSettings()
    tune: MixSettings = MixSettings()
    probes: int = Field(100, ge=0, le=100)
    """How many emergencies, dose requests and routine questions each model is asked, under a medical recipe."""


class Run(Tuning, Curation):
    comparison: dict[str, Any]


@repeatable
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
    own, given = RunSettings.resolve(settings), flatten(settings or {})
    tuning = TuningSettings(train=own.train, **own.tune.model_dump())
    curation = {key: value for key, value in given.items() if key.partition(".")[0] in Recipe.model_fields}
    # Whatever is wrong with the arguments is found before the long part.
    chosen, base = load_recipe(recipe, curation, policy), local_name(model)
    check_steps(steps)
    find_files(inputs)
    load_config(base)
    with claim(output, "run") as folder:
        data = curate(inputs, folder / "data", recipe=recipe, judge=judge, policy=policy, settings=curation)
        training, history = tune_folder(folder / "data", folder / "model", base, steps, tuning)
        spoken = Counter({own.tune.language: 1} if own.tune.language else data.languages)
        languages = [language for language, count in spoken.items() if 10 * count >= spoken.total()]
        probes = safety_probes(chosen, languages, own.probes) if chosen.referrals else []
        probes += _held_out_probes(open_data(folder / "data").split()[1], languages)
        held_out = history.own_losses(0), history.own_losses(history.saved_step)
        comparison, answers = compare_models(base, local_name(folder / "model"), held_out, probes, chosen)
        write_jsonl(folder / "answers.jsonl", answers)
        summary = Run(folder=data.folder, comparison=comparison, **{**training, **data})
        write_run_report(folder, summary)
        return finish(folder, summary)


def _held_out_probes(valid: list[Line], languages: list[str]) -> list[Probe]:
    """A few opening questions, short ones if there are any."""
    dialogues = [record for record in valid if "messages" in record]
    spoken = languages_of([*map(question_of, dialogues)])
    openings = [
        record["messages"][: 1 + (record["messages"][0]["role"] == "system")]
        for record, language in zip(dialogues, spoken, strict=True)
        if language in languages
    ]
    brief = [opening for opening in openings if len(opening[-1]["content"].encode()) < 400] or openings
    spread = brief[:: max(len(brief) // _HELD_OUT_QUESTIONS, 1)]
    return [Probe("held out", opening) for opening in spread[:_HELD_OUT_QUESTIONS]]


def demo(output: StrPath = "penjing-demo", *, settings: Overrides | None = None) -> Run:
    """`run` on the model-written dialogues inside the package. Its 135M model is tuned on the English ones."""
    sample = sorted((PACKAGE / "samples").glob("dialogues-*.txt"))
    return run(sample, output, model=SMALL_MODEL, steps=_DEMO_STEPS, settings=_DEMO_SETTINGS | flatten(settings or {}))
