"""The command: pre-train a model."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from penjing.core.errors import InputError
from penjing.core.folder import StrPath, user_path
from penjing.core.settings import Overrides
from penjing.curation.config import repeatable
from penjing.curation.dataset import Data, language_of, open_sources
from penjing.models import architectures
from penjing.models.load import context_length, load_config, load_tokenizer
from penjing.models.names import ModelLike, local_name
from penjing.train.commands import Pretraining, TrainingSettings, check_steps, finished, model_folder
from penjing.train.corpus import fitting_tokenizer, token_files
from penjing.train.mix import Mix, read_mix
from penjing.train.parallel import leader_first
from penjing.train.pretraining import pretrain_on


@repeatable
def pretrain(
    inputs: Any,
    output: StrPath,
    *,
    arch: str | None = None,
    size: str | None = None,
    tokenizer: ModelLike = None,
    model: ModelLike = None,
    mix: StrPath | None = None,
    steps: int | None = None,
    lora: bool = False,
    settings: Overrides | None = None,
) -> Pretraining:
    """Pre-train a new model (a 10m `llama` by default), or carry on from `model`. Running it again resumes.

    >>> penjing.pretrain(["corpus"], "base", size="10m").sources
    """
    chosen, mixture = TrainingSettings.resolve(settings), read_mix(user_path(mix)) if mix else Mix()
    check_steps(steps)
    if model is not None and (arch or size or tokenizer):
        raise InputError("--model brings its own architecture, size and tokenizer. Leave those options out.")
    if lora and model is None:
        raise InputError("--lora adapts a model. Name it with --model.")
    base, parameters = None if model is None else local_name(model), architectures.parse_size(size or "10m")
    architectures.check_architecture(arch or "llama")
    with leader_first():
        sources = open_sources(inputs, chosen.read, mixture.names)
    with model_folder(output, base) as folder:
        with leader_first():
            given = base or (tokenizer and local_name(tokenizer))
            vocabulary = load_tokenizer(given) if given else fitting_tokenizer(sources, parameters, folder / ".work")
            files = token_files(sources, vocabulary, folder / ".work")
        context = chosen.train.context or architectures.fitting_context(parameters)
        config = (
            load_config(base) if base else architectures.model_config(arch or "llama", parameters, vocabulary, context)
        )
        context = min(chosen.train.context or (1024 if base else context), context_length(config))
        summary, trained = pretrain_on(
            files,
            config,
            base,
            vocabulary,
            folder,
            context=context,
            mix=mixture,
            steps=steps,
            settings=chosen.train,
            tuned="lora" if lora else "full",
        )
        summary["languages"] = losses_by_language(summary, sources, "loss_after")
        method = "pre-training by LoRA" if lora else "pre-training"
        return finished(
            folder, Pretraining(**summary, mix=mixture.model_dump()), method, base, sources, chosen, trained
        )


def losses_by_language(summary: dict[str, Any], sources: Sequence[Data], figure: str) -> dict[str, float]:
    """The mean of the sources' held-out figure, weighted by their size."""
    measured = defaultdict(list)
    for source in sources:
        if figure in (found := summary["sources"][source.name]):
            measured[language_of(source)].append((found[figure], found["tokens"]))
    return {language: round(fmean(*zip(*pairs, strict=True)), 4) for language, pairs in sorted(measured.items())}
