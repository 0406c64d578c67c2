"""Tune a model, or pre-train one."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from penjing.core.errors import InputError
from penjing.core.folder import StrPath, claim, finish, user_path
from penjing.core.settings import Overrides, Settings
from penjing.evaluate.labels import classify
from penjing.models import architectures
from penjing.models.load import context_length, load_config, load_tokenizer
from penjing.models.local import LocalGenerator
from penjing.models.names import DEFAULT_MODEL, check_not_needed, local_name
from penjing.prepare.mix import Mix, read_mix
from penjing.prepare.referrals import referral_records
from penjing.prepare.selection import mean_losses
from penjing.report.page import write_report
from penjing.report.training import training_sections
from penjing.train.loop import History
from penjing.train.parallel import leader_first, rank
from penjing.train.pretraining import pretrain_on
from penjing.train.settings import TrainSettings
from penjing.train.tuning import tune
from penjing.workflows.corpus import fitting_tokenizer, token_files
from penjing.workflows.curation import Inputs
from penjing.workflows.data import MODEL, Data, ReadingSettings, language_of, open_data, open_sources, question_of


class TrainingSettings(ReadingSettings):
    train: TrainSettings = TrainSettings()


class TuningSettings(TrainingSettings):
    referrals: bool = True
    """When tuning on a medical folder, mix in the packaged examples that refer emergencies and prescriptions to
    care.
    """


def finetune(
    data: StrPath,
    output: StrPath,
    *,
    model: StrPath = DEFAULT_MODEL,
    steps: int | None = None,
    full: bool = False,
    settings: Overrides | None = None,
) -> dict[str, Any]:
    """Tune a model on a curated folder: a LoRA adapter, or with `full` all weights. Running it again resumes.

    >>> penjing.finetune("data", "adapter", steps=200)["loss_after"]
    """
    return tune_folder(data, output, local_name(model), steps, full, TuningSettings.resolve(settings))[0]


def tune_folder(
    data: StrPath, output: StrPath, base: str, steps: int | None, full: bool, chosen: TuningSettings
) -> tuple[dict[str, Any], History]:
    check_steps(steps)
    load_config(base)  # An unknown model is refused before the data is read.
    with leader_first():
        source = open_data(data, chosen.read)
    train, valid = source.split()
    if not train:
        raise InputError(f"{data}: holds no record to train on. Its report says where they went.")
    recipe = source.recipe
    questions = [question_of(record) for record in train if "messages" in record]
    referrals = referral_records(questions, recipe) if recipe and recipe.referrals and chosen.referrals else []
    with _model_folder(output, base) as folder:
        summary, history = tune(train + referrals, valid, base, folder, steps, full, chosen.train)
        summary |= {"records": len(train), "referral_examples": len(referrals), "curated": source.provenance["curated"]}
        if source.labels and rank() == 0:
            summary["classification"] = classify(LocalGenerator(str(folder)), valid, source.labels)
        method = "full tuning" if full else "LoRA"
        return _finished(folder, summary, method, base, [source], chosen), history


def pretrain(
    inputs: Inputs,
    output: StrPath,
    *,
    arch: str | None = None,
    size: str | None = None,
    tokenizer: StrPath | None = None,
    model: StrPath | None = None,
    mix: StrPath | None = None,
    steps: int | None = None,
    settings: Overrides | None = None,
) -> dict[str, Any]:
    """Pre-train a new model (a 10m `llama` by default), or carry on from `model`. Running it again resumes.

    >>> penjing.pretrain(["corpus"], "base", size="10m")["sources"]
    """
    chosen, mixture = TrainingSettings.resolve(settings), read_mix(user_path(mix)) if mix else Mix()
    check_steps(steps)
    if model and (arch or size or tokenizer):
        raise InputError("--model brings its own architecture, size and tokenizer. Leave those options out.")
    base, parameters = local_name(model) if model else None, architectures.parse_size(size or "10m")
    architectures.check_architecture(arch or "llama")
    with leader_first():
        sources = open_sources(inputs, chosen.read)
    with _model_folder(output, base) as folder:
        with leader_first():
            given = base or (tokenizer and local_name(tokenizer))
            vocabulary = load_tokenizer(given) if given else fitting_tokenizer(sources, parameters, folder / ".work")
            files = token_files(sources, vocabulary, folder / ".work")
        context = chosen.train.context or architectures.fitting_context(parameters)
        config = (
            load_config(base) if base else architectures.model_config(arch or "llama", parameters, vocabulary, context)
        )
        context = min(chosen.train.context or (1024 if base else context), context_length(config))
        summary = pretrain_on(
            files, config, base, vocabulary, folder, context=context, mix=mixture, steps=steps, settings=chosen.train
        )
        summary["languages"] = losses_by_language(summary, sources, "loss_after")
        return _finished(folder, summary, "pre-training", base, sources, chosen)


def losses_by_language(summary: dict[str, Any], sources: Sequence[Data], figure: str) -> dict[str, float]:
    """The mean of the sources' held-out figure, weighted by their size."""
    measured = [
        (language_of(source), found) for source in sources if figure in (found := summary["sources"][source.name])
    ]
    weighted = pl.DataFrame(
        [{"language": tongue, "entropy": found[figure], "tokens": found["tokens"]} for tongue, found in measured]
    )
    return mean_losses(weighted)


def check_steps(steps: int | None) -> None:
    if steps is not None and steps < 1:
        raise InputError(f"--steps {steps}: give at least one step.")


@contextmanager
def _model_folder(output: StrPath, base: str | None) -> Iterator[Path]:
    """Of several processes, the first holds the folder."""
    check_not_needed(output, base)
    with ExitStack() as stack:
        with leader_first():
            folder = stack.enter_context(claim(output, MODEL)) if rank() == 0 else user_path(output)
        yield folder


def _finished(
    folder: Path, summary: dict[str, Any], method: str, base: str | None, sources: Sequence[Data], chosen: Settings
) -> dict[str, Any]:
    if rank() == 0:
        recipe = next((source.recipe.model_dump(mode="json") for source in sources if source.recipe), None)
        write_report(folder, "Training report", training_sections(summary))
        data = {source.name: source.provenance for source in sources}
        finish(
            folder, summary, method=method, base=base, data=data, recipe=recipe, settings=chosen.model_dump(mode="json")
        )
    return summary
