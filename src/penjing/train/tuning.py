"""Tune a model on records or on preferences: a LoRA adapter, or all of its weights."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from penjing.core.errors import InputError
from penjing.core.progress import say
from penjing.core.records import Line
from penjing.core.settings import fingerprint
from penjing.models.examples import Example, Pair, set_thinking
from penjing.models.load import context_length, load_config, load_tokenizer
from penjing.models.names import format_1_fingerprint, model_fingerprint
from penjing.train.checkpoint import began_before_format_3
from penjing.train.encoding import Encoder
from penjing.train.job import GENERAL, History, Job, Run
from penjing.train.plan import fitting_batch
from penjing.train.run import general_text, train_model
from penjing.train.settings import TrainSettings, Tuned

_HELD_OUT_TOKENS = 200_000


class Source(NamedTuple):
    name: str
    train: Sequence[Line]
    valid: Sequence[Line] = ()
    weight: float = 1
    """How often each record comes up in an epoch."""


class Outcome(NamedTuple):
    summary: dict[str, Any]
    history: History
    trained: Counter[tuple[str, str]]
    """By source and id, how many examples of each record the saved weights have seen."""


def tune(
    sources: Sequence[Source],
    base: str,
    folder: Path,
    steps: int | None,
    tuned: Tuned,
    settings: TrainSettings,
    beta: float | None = None,
) -> Outcome:
    """With `beta`, the records are preferences, and the method is DPO."""
    config, tokenizer, older = load_config(base), load_tokenizer(base), began_before_format_3(folder)
    thinks = any("<think>" in str(record) for source in sources for record in source.train)
    set_thinking(tokenizer, thinks)
    context = min(settings.context or 2048, context_length(config))
    opener = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    training, measuring = (Encoder(tokenizer, context, opener if older else None) for _ in range(2))
    encode: Any = Encoder.examples if beta is None else Encoder.pairs
    encoded = [list(encode(training, source.train)) for source in sources]
    owners = [(source.name, record) for source, own in zip(sources, encoded, strict=True) for record, _ in own]
    examples = [example for own in encoded for _, example in own]
    valid = {source.name: [example for _, example in encode(measuring, source.valid)] for source in sources}
    valid = {name: own for name, own in valid.items() if own}
    _check(training, measuring, bool(examples), bool(valid))

    weights = [source.weight for source in sources]
    sizes = [round(len(own) * weight) for own, weight in zip(encoded, weights, strict=True)]
    if not (epoch_size := sum(sizes)):
        raise InputError("Setting weights: they leave no record to train on.")
    lengths = np.array([len(example.ids) for example in examples])
    batch = settings.batch or (8 if older else fitting_batch(epoch_size, lengths.mean()))
    steps = steps or math.ceil((settings.epochs or 2) * epoch_size / batch)

    @lru_cache(maxsize=2)
    def order(epoch: int) -> list[int]:
        """A weight that is no whole number takes the next of a source's records in each epoch."""
        start, pool = 0, []
        for number, (own, size) in enumerate(zip(encoded, sizes, strict=True)):
            shuffled = np.random.default_rng([settings.seed, number, 1]).permutation(len(own))
            pool.append(start + np.sort(shuffled.take(range(epoch * size, (epoch + 1) * size), mode="wrap")))
            start += len(own)
        return list(np.random.default_rng([settings.seed, epoch]).permutation(np.concatenate(pool)))

    def indexes(step: int) -> list[int]:
        places = (divmod(position, epoch_size) for position in range(step * batch, (step + 1) * batch))
        return [order(epoch)[place] for epoch, place in places]

    every_valid, full, tokens = (
        [each for own in valid.values() for each in own],
        tuned == "full",
        steps * batch * lengths.mean(),
    )
    unusual = [(tuned, beta, weights)] if tuned == "qlora" or beta or set(weights) != {1} else []
    identity = _tokens_hash(examples + every_valid), model_fingerprint(base), full, batch, settings.setup()
    format_1_data = _tokens_hash(examples + _sample(every_valid, tokens / 4)) if older else None
    format_1 = fingerprint(format_1_data, older and format_1_fingerprint(base), steps, full, settings.identity())
    held_out = {
        name if len(valid) > 1 else "valid": _sample(own, tokens / 24 / len(valid)) for name, own in valid.items()
    }
    small = config.hidden_size <= 512
    usual_rate = ((5e-4 if small else 5e-5) if full else (2e-3 if small else 5e-4)) / (1 if beta is None else 20)
    job = Job(
        lambda step: [examples[index] for index in indexes(step)],
        steps,
        held_out | {GENERAL: general_text(tokenizer, context)},
        settings.learning_rate or usual_rate,
        muon=full and beta is None,
        run=Run(fingerprint(*identity, *unusual), steps, format_1),
        beta=beta,
    )
    summary, history = train_model(config, base, tokenizer, job, settings, folder, tuned=tuned, longest=lengths.max())
    summary |= {"examples": len(examples), "held_out_examples": sum(map(len, held_out.values())), **training.counts}
    trained = Counter(owners[index] for step in range(history.saved_step) for index in indexes(step))
    return Outcome(summary | {"thinks": thinks}, history, trained)


def _check(training: Encoder, measuring: Encoder, any_train: bool, any_valid: bool) -> None:
    if any_train and not any_valid and not measuring.counts.total():
        raise InputError("There are too few records to hold any out. Give at least two different questions.")
    if not any_train or not any_valid:
        raise InputError(
            f"No {'held-out' if any_train else 'training'} record has an answer within the first {training.context} "
            "tokens. Raise --set train.context, or use a model with a longer one."
        )
    if (counts := training.counts).total():
        cut, left_out = counts["truncated"], counts["too_long"]
        say(f"Over {training.context} tokens: {cut:,} records were cut, and {left_out:,} left out.")


def _sample(examples: list[Any], tokens: float) -> list[Any]:
    """Random examples of about so many tokens in all, within fixed limits, so that measuring stays quick."""
    shuffled = [examples[index] for index in np.random.default_rng(0).permutation(len(examples))]
    sizes = np.cumsum([len(example.ids) for example in shuffled])
    return shuffled[: np.searchsorted(sizes, min(_HELD_OUT_TOKENS, max(tokens, 4096))) + 1]


def _tokens_hash(examples: Iterable[Example | Pair]) -> str:
    digest = hashlib.sha256()
    for example in examples:
        digest.update(example.ids.tobytes())
    return digest.hexdigest()
