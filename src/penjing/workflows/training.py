"""Tokenizers, pre-training and tuning."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import polars as pl
import torch

from penjing.core.errors import InputError
from penjing.core.folder import StrPath, claim, finish, update_manifest
from penjing.core.progress import progress, say
from penjing.core.settings import Overrides, Settings, fingerprint
from penjing.evaluate.labels import classify
from penjing.formats.shapes import ReadSettings
from penjing.models import architectures
from penjing.models import tokenizer as tokenizers
from penjing.models.hardware import compute_dtype
from penjing.models.load import Tokenizer, context_length, load_config, load_model, load_tokenizer
from penjing.models.names import DEFAULT_MODEL, check_not_needed, local_name
from penjing.models.score import LocalScorer
from penjing.prepare.mix import Mix, read_mix
from penjing.prepare.referrals import referral_records
from penjing.prepare.selection import mean_losses
from penjing.report.page import write_report
from penjing.report.training import training_sections
from penjing.text.split import language
from penjing.train.loop import History
from penjing.train.parallel import leader_first, rank
from penjing.train.pretraining import pretrain_on
from penjing.train.run import save_model
from penjing.train.settings import TrainSettings
from penjing.train.shards import write_tokens
from penjing.train.tuning import tune
from penjing.workflows.curation import Inputs
from penjing.workflows.data import Data, language_of, open_data, open_sources, question_of, text_of

MODEL = "model"
_TOKENIZER_CHARACTERS = 40_000_000


class ReadingSettings(Settings):
    read: ReadSettings = ReadSettings()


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
            summary["classification"] = classify(
                LocalScorer(load_model(str(folder), compute_dtype()), load_tokenizer(str(folder))), valid, source.labels
            )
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
    chosen, mixture = TrainingSettings.resolve(settings), read_mix(Path(mix)) if mix else Mix()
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


def train_tokenizer(
    inputs: Inputs, output: StrPath, *, vocab_size: int, settings: Overrides | None = None
) -> dict[str, Any]:
    """Train a SentencePiece BPE tokenizer for Chinese and English, which `AutoTokenizer` loads."""
    sources = open_sources(inputs, ReadingSettings.resolve(settings).read)
    with claim(output, "tokenizer") as folder:
        trained = tokenizers.train_tokenizer(_sample(sources), vocab_size)
        if len(trained) < vocab_size:
            say(f"The text holds only {len(trained):,} different tokens. Give more text for {vocab_size:,}.")
        trained.save_pretrained(folder)
        return finish(folder, {"vocab_size": len(trained), "bytes_per_token": _compression(trained, sources)})


def extend_tokenizer(
    inputs: Inputs, output: StrPath, *, model: StrPath, add: int, settings: Overrides | None = None
) -> dict[str, Any]:
    """Add Chinese tokens to an English model, and write the resized model. English is tokenised as before."""
    if add < 1:
        raise InputError(f"--add {add}: give the number of tokens to add, such as 8000.")
    chosen, base = ReadingSettings.resolve(settings), local_name(model)
    sources = open_sources(inputs, chosen.read)
    with _model_folder(output, base) as folder:
        old, weights = load_tokenizer(base), load_model(base, torch.float32)
        new = tokenizers.extend_tokenizer(old, weights, _sample(sources), add)
        save_model(weights, new, folder)
        summary = {
            "vocab_size": len(new),
            "added": len(new) - len(old),
            "bytes_per_token_before": _compression(old, sources),
            "bytes_per_token": _compression(new, sources),
        }
        return finish(folder, summary, method="vocabulary extension", base=base, data={}, recipe=None)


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


def fitting_tokenizer(sources: Sequence[Data], parameters: int, work: Path) -> Tokenizer:
    size = architectures.fitting_vocabulary(parameters)
    folder = work / f"tokenizer-{fingerprint(size, [source.fingerprint for source in sources])}"
    if not (folder / "manifest.json").exists():
        say(f"Training a tokenizer of {size:,} tokens.")
        tokenizers.train_tokenizer(_sample(sources, size * 600), size).save_pretrained(folder)
        update_manifest(folder, kind="tokenizer")
    return load_tokenizer(str(folder))


def token_files(sources: Sequence[Data], tokenizer: Tokenizer, work: Path) -> dict[str, tuple[Path, Path]]:
    files, vocabulary = {}, fingerprint(tokenizer.backend_tokenizer.to_str(), tokenizer.chat_template)
    with progress("tokenise", len(sources), "sources") as advance:
        for source in sources:
            stem = work / fingerprint(source.fingerprint, vocabulary)
            train, valid = files[source.name] = stem.with_suffix(".train"), stem.with_suffix(".valid")
            if not valid.exists():
                small = None in (next(source.valid(), None), next(source.train(), None))
                for records, path in zip(
                    source.split() if small else (source.train(), source.valid()), (train, valid), strict=True
                ):
                    write_tokens(records, tokenizer, path)
            advance()
    return files


@contextmanager
def _model_folder(output: StrPath, base: str | None) -> Iterator[Path]:
    """Of several processes, the first holds the folder."""
    check_not_needed(output, base)
    with ExitStack() as stack:
        with leader_first():
            folder = stack.enter_context(claim(output, MODEL)) if rank() == 0 else Path(output)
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


def _sample(sources: Sequence[Data], characters: int = _TOKENIZER_CHARACTERS) -> list[str]:
    """An equal share from each source, thinned evenly from its first record to its last."""
    texts: list[str] = []
    for source in sources:
        kept, size, step = list[str](), 0, 1
        for number, record in enumerate(source.train()):
            if number % step == 0:
                kept.append(text_of(record)[: characters // len(sources)])
                size += len(kept[-1])
            if size > 1.4 * characters / len(sources) and len(kept) > 1:
                kept, step = kept[::2], step * 2
                size = sum(map(len, kept))
        texts += kept or map(text_of, source.valid())
    return texts


def _compression(tokenizer: Tokenizer, sources: Sequence[Data]) -> dict[str, float]:
    """Bytes per token by language, on held-out records where there are any."""
    records = chain.from_iterable(
        list(islice(source.valid(), 500)) or islice(source.train(), 500) for source in sources
    )
    texts = (
        pl.DataFrame({"text": [*map(text_of, records)]})
        .group_by(language(pl.col("text")).alias("language"))
        .agg("text")
    )
    return {name: tokenizers.bytes_per_token(tokenizer, some) for name, some in sorted(texts.rows())}
