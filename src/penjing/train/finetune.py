"""The command: tune a model on records, or on preferences."""

import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat

from penjing.core.errors import InputError
from penjing.core.folder import StrPath
from penjing.core.progress import say
from penjing.core.records import Language, Line
from penjing.core.settings import Overrides, Settings
from penjing.core.split import languages_of
from penjing.curation.config import repeatable
from penjing.curation.dataset import Data, open_each, question_of
from penjing.models.load import load_config
from penjing.models.local import LocalGenerator
from penjing.models.names import DEFAULT_MODEL, ModelLike, local_name, model_fingerprint, scratch_models
from penjing.models.save import holds_model, other_model_error
from penjing.train.checkpoint import began_before_format_3
from penjing.train.commands import TrainingSettings, Tuning, check_steps, finished, model_folder
from penjing.train.job import History
from penjing.train.labels import classify
from penjing.train.parallel import leader_first, rank
from penjing.train.referrals import REFERRALS, format_1_referrals, referral_records
from penjing.train.settings import Tuned
from penjing.train.tuning import Source, tune

_METHODS = {"full": "full tuning", "lora": "LoRA", "qlora": "QLoRA"}


class MixSettings(Settings):
    language: Language | None = None
    """Tune only on the records in this language, for a model that cannot write the other."""
    referral_share: float = Field(0.4, gt=0, lt=1)
    """The share of the mix that the referral examples make up, as far as taking each of them twice allows."""


class TuningSettings(TrainingSettings, MixSettings):
    weights: tuple[NonNegativeFloat, ...] = ()
    """For each dataset in turn, how often its records come up in an epoch, such as 2,0.5. By default, once."""
    referrals: bool = True
    """When tuning on a medical folder, mix in the packaged examples of when to refer someone to care."""
    beta: float = Field(0.1, gt=0)
    """For DPO, how firmly the model is held to where it started."""


@repeatable
def finetune(
    data: Any,
    output: StrPath,
    *,
    model: ModelLike = DEFAULT_MODEL,
    method: Literal["sft", "dpo"] = "sft",
    valid: Any = None,
    steps: int | None = None,
    full: bool = False,
    qlora: bool = False,
    settings: Overrides | None = None,
) -> Tuning:
    """Tune a model on one or more datasets: a LoRA adapter, or with `full` all weights. Running it again resumes.

    `valid` is held out in place of a share of `data`.

    >>> penjing.finetune("data", "adapter", steps=200).loss_after
    """
    if method not in ("sft", "dpo"):
        raise InputError(f"--method {method}: choose sft or dpo.")
    if full and qlora:
        raise InputError("--qlora trains an adapter, and --full all weights. Give one of them.")
    tuned: Tuned = "full" if full else "qlora" if qlora else "lora"
    chosen = TuningSettings.resolve(settings)
    return tune_folder(data, output, local_name(model), steps, chosen, tuned, method == "dpo", valid)[0]


def tune_folder(
    data: Any,
    output: StrPath,
    base: str,
    steps: int | None,
    chosen: TuningSettings,
    tuned: Tuned = "lora",
    dpo: bool = False,
    valid: Any = None,
) -> tuple[Tuning, History]:
    check_steps(steps)
    load_config(base)  # An unknown model is refused before the data is read.
    with leader_first():
        datasets, own_valid = open_each(data, chosen.read), [] if valid is None else open_each(valid, chosen.read)
    sources = _sources(datasets, own_valid, chosen, dpo)
    records = [record for source in sources for record in source.train]
    recipe = next((each.recipe for each in datasets if each.recipe and each.recipe.referrals), None)
    with model_folder(output, base) as folder:
        referrals: list[Line] = []
        if recipe and chosen.referrals and not dpo:
            questions = [question_of(record) for record in records if "messages" in record]
            older = began_before_format_3(folder)
            referrals = (
                format_1_referrals(questions, recipe)
                if older
                else referral_records(questions, recipe, chosen.referral_share)
            )
        if tuned != "full" and Path(base).is_relative_to(Path(scratch_models().name).resolve()):
            base = _kept(base, folder)
        mixed = [*sources, Source(REFERRALS, referrals)] if referrals else sources
        summary, history, trained = tune(mixed, base, folder, steps, tuned, chosen.train, chosen.beta if dpo else None)
        summary |= {
            "records": len(records),
            "trained_records": sum(source != REFERRALS for source, _ in trained),
            "referral_examples": len(referrals),
            "curated": all(each.provenance["curated"] for each in datasets),
            "language": Counter(languages_of([question_of(record)[:200] for record in records])).most_common(1)[0][0],
        }
        if len(datasets) == 1 and datasets[0].labels and not dpo and rank() == 0:
            held_out = [record for source in sources for record in source.valid]
            summary["classification"] = classify(LocalGenerator(str(folder)), held_out, datasets[0].labels)
        method = f"DPO by {_METHODS[tuned]}" if dpo else _METHODS[tuned]
        rows = ((*key, times) for key, times in trained.items())
        return finished(folder, Tuning(**summary), method, base, datasets, chosen, rows), history


def _sources(datasets: Sequence[Data], own_valid: Sequence[Data], chosen: TuningSettings, dpo: bool) -> list[Source]:
    if chosen.weights and len(chosen.weights) != len(datasets):
        raise InputError(f"Setting weights: give one for each of the {len(datasets)} datasets.")

    def usable(records: list[Line], name: str) -> list[Line]:
        if not chosen.language:
            return records
        spoken = languages_of([*map(question_of, records)])
        kept = [record for record, language in zip(records, spoken, strict=True) if language == chosen.language]
        if len(kept) < len(records):
            say(f"{name}: left out {len(records) - len(kept):,} records that are not in '{chosen.language}'.")
        return kept

    sources = []
    for dataset, weight in zip(datasets, chosen.weights or [1] * len(datasets), strict=True):
        own = dataset.as_preferences() if dpo else dataset
        # Beside a validation file, a raw file is trained on whole. A curated folder's `valid` never is.
        whole = own_valid and (dpo or not dataset.provenance["curated"])
        train, valid = (list(own.everything()), []) if whole else own.split()
        if not (train := usable(train, own.name)):
            wanted = "pair of a chosen and a rejected answer" if dpo else "record"
            raise InputError(f"{own.name}: holds no {wanted} to train on. Its report says where the records went.")
        sources.append(Source(own.name, train, [] if own_valid else usable(valid, f"{own.name}, held out"), weight))
    for dataset in own_valid:
        records = list((dataset.as_preferences() if dpo else dataset).everything())
        trained = {question_of(record) for source in sources for record in source.train}
        if shared := sum(question_of(record) in trained for record in records):
            say(f"{dataset.name}: {shared:,} of its questions are also trained on, so its loss will look too low.")
        sources.append(Source(f"{dataset.name}, held out", [], records))
    return sources


def _kept(base: str, folder: Path) -> str:
    """An adapter needs its base, so a base that was given as an object is kept beside it."""
    kept = folder.resolve() / "base"
    if not holds_model(folder):
        shutil.copytree(base, kept, dirs_exist_ok=True)
    elif model_fingerprint(str(kept)) != model_fingerprint(base):
        raise other_model_error(folder)
    return str(kept)
