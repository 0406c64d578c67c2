"""The command: tune a model on records."""

import shutil
from pathlib import Path
from typing import Any

from penjing.core.errors import InputError
from penjing.core.folder import StrPath
from penjing.core.settings import Overrides
from penjing.curation.dataset import open_data, question_of
from penjing.models.load import load_config
from penjing.models.local import LocalGenerator
from penjing.models.names import (
    DEFAULT_MODEL,
    ModelLike,
    local_name,
    model_fingerprint,
    scratch_models,
)
from penjing.models.save import holds_model, other_model_error
from penjing.train.commands import TrainingSettings, Tuning, check_steps, finished, model_folder
from penjing.train.labels import classify
from penjing.train.loop import History
from penjing.train.parallel import leader_first, rank
from penjing.train.referrals import referral_records
from penjing.train.tuning import tune


class TuningSettings(TrainingSettings):
    referrals: bool = True
    """When tuning on a medical folder, mix in the packaged examples that refer emergencies and prescriptions to
    care.
    """


def finetune(
    data: Any,
    output: StrPath,
    *,
    model: ModelLike = DEFAULT_MODEL,
    steps: int | None = None,
    full: bool = False,
    settings: Overrides | None = None,
) -> Tuning:
    """Tune a model on a curated folder: a LoRA adapter, or with `full` all weights. Running it again resumes.

    >>> penjing.finetune("data", "adapter", steps=200).loss_after
    """
    return tune_folder(data, output, local_name(model), steps, full, TuningSettings.resolve(settings))[0]


def tune_folder(
    data: Any, output: StrPath, base: str, steps: int | None, full: bool, chosen: TuningSettings
) -> tuple[Tuning, History]:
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
    with model_folder(output, base) as folder:
        if not full and Path(base).is_relative_to(Path(scratch_models().name).resolve()):
            base = _kept(base, folder)
        summary, history = tune(train + referrals, valid, base, folder, steps, full, chosen.train)
        summary |= {"records": len(train), "referral_examples": len(referrals), "curated": source.provenance["curated"]}
        if source.labels and rank() == 0:
            summary["classification"] = classify(LocalGenerator(str(folder)), valid, source.labels)
        method = "full tuning" if full else "LoRA"
        return finished(folder, Tuning(**summary), method, base, [source], chosen), history


def _kept(base: str, folder: Path) -> str:
    """An adapter needs its base, so a base that was given as an object is kept beside it."""
    kept = folder.resolve() / "base"
    if not holds_model(folder):
        shutil.copytree(base, kept, dirs_exist_ok=True)
    elif model_fingerprint(str(kept)) != model_fingerprint(base):
        raise other_model_error(folder)
    return str(kept)
