"""Tune a model on records: a LoRA adapter, or all of its weights."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from penjing.core.errors import InputError
from penjing.core.progress import say
from penjing.core.records import Line
from penjing.core.settings import fingerprint
from penjing.core.tool_text import with_tools_as_text
from penjing.models.examples import Example, encode_dialogues, encode_documents, windows
from penjing.models.load import Tokenizer, context_length, load_config, load_tokenizer
from penjing.models.names import format_1_fingerprint, model_fingerprint
from penjing.train.checkpoint import Run
from penjing.train.loop import History, Job
from penjing.train.run import train_model
from penjing.train.settings import TrainSettings

_HELD_OUT_TOKENS = 200_000


def tune(
    train: Iterable[Line],
    valid: Iterable[Line],
    base: str,
    folder: Path,
    steps: int | None,
    full: bool,
    settings: TrainSettings,
) -> tuple[dict[str, Any], History]:
    config, tokenizer = load_config(base), load_tokenizer(base)
    context = min(settings.context or 2048, context_length(config))
    examples, counts = encode_records(train, tokenizer, context)
    held_out, cut = encode_records(valid, tokenizer, context)
    if examples and not held_out and not any(cut.values()):
        raise InputError("There are too few records to hold any out. Give at least two different questions.")
    if not examples or not held_out:
        raise InputError(
            f"No {'training' if not examples else 'held-out'} record has an answer within the first {context} tokens. "
            "Raise --set train.context, or use a model with a longer one."
        )
    if counts["too_long"] or counts["truncated"]:
        say(f"Over {context} tokens: {counts['truncated']:,} records were cut, and {counts['too_long']:,} left out.")
    batch = settings.batch or 8
    steps = steps or math.ceil((settings.epochs or 2) * len(examples) / batch)
    lengths = np.array([len(example.ids) for example in examples])
    setup = fingerprint(_tokens_hash(examples + held_out), model_fingerprint(base), full, batch, settings.setup())
    held_out = [held_out[n] for n in np.random.default_rng(0).permutation(len(held_out))]
    # Measuring should not take longer than training.
    budget = min(_HELD_OUT_TOKENS, max(steps * batch * lengths.mean() / 4, 4096))
    held_out = held_out[: np.searchsorted(np.cumsum([len(example.ids) for example in held_out]), budget) + 1]

    @lru_cache(maxsize=2)
    def order(epoch: int) -> list[int]:
        return list(np.random.default_rng([settings.seed, epoch]).permutation(len(examples)))

    def batches(step: int) -> list[Example]:
        places = (divmod(position, len(examples)) for position in range(step * batch, (step + 1) * batch))
        return [examples[order(epoch)[place]] for epoch, place in places]

    format_1 = fingerprint(
        _tokens_hash(examples + held_out), format_1_fingerprint(base), steps, full, settings.identity()
    )
    small = config.hidden_size <= 512
    rate = settings.learning_rate or ((5e-4 if small else 5e-5) if full else (2e-3 if small else 5e-4))
    job = Job(batches, steps, {"valid": held_out}, rate, muon=full, run=Run(setup, steps, format_1))
    summary, history = train_model(config, base, tokenizer, job, settings, folder, lora=not full, longest=lengths.max())
    return summary | {"examples": len(examples), "held_out_examples": len(held_out), **counts}, history


def _tokens_hash(examples: Iterable[Example]) -> str:
    digest = hashlib.sha256()
    for example in examples:
        digest.update(example.ids.tobytes())
    return digest.hexdigest()


def encode_records(records: Iterable[Line], tokenizer: Tokenizer, context: int) -> tuple[list[Example], dict[str, int]]:
    """Also how many dialogues were `truncated`, and how many are `too_long` to keep any of their answer."""
    examples: list[Example] = []
    counts, remaining = Counter(truncated=0, too_long=0), iter(records)
    while part := list(islice(remaining, 2048)):
        for ids in encode_documents(tokenizer, [record["text"] for record in part if "text" in record]):
            examples += windows(ids, context)
        for whole in encode_dialogues(
            tokenizer, [with_tools_as_text(record) for record in part if "text" not in record]
        ):
            example = whole.head(context + 1)
            counts["truncated" if example.labels else "too_long"] += example.labels < whole.labels
            examples += [example] if example.labels else []
    return examples, dict(counts)
