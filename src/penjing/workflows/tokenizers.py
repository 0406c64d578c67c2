"""Train or extend a tokenizer."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import Any

import polars as pl
from transformers import PreTrainedTokenizerFast

from penjing.core.errors import InputError
from penjing.core.folder import StrPath, claim, finish
from penjing.core.progress import say
from penjing.core.settings import Overrides
from penjing.models import tokenizer as tokenizers
from penjing.models.names import check_not_needed, local_name
from penjing.text.split import language
from penjing.workflows.curation import Inputs
from penjing.workflows.data import MODEL, Data, ReadingSettings, open_sources, text_of

_TOKENIZER_CHARACTERS = 40_000_000


def train_tokenizer(
    inputs: Inputs, output: StrPath, *, vocab_size: int, settings: Overrides | None = None
) -> dict[str, Any]:
    """Train a SentencePiece BPE tokenizer for Chinese and English, which `AutoTokenizer` loads."""
    sources = open_sources(inputs, ReadingSettings.resolve(settings).read)
    with claim(output, "tokenizer") as folder:
        trained = tokenizers.train_tokenizer(sample_texts(sources), vocab_size)
        if len(trained) < vocab_size:
            say(f"The text holds only {len(trained):,} different tokens. Give more text for {vocab_size:,}.")
        trained.save_pretrained(folder)
        return finish(folder, {"vocab_size": len(trained), "bytes_per_token": _compression(trained, sources)})


def extend_tokenizer(
    inputs: Inputs, output: StrPath, *, model: StrPath, add: int, settings: Overrides | None = None
) -> dict[str, Any]:
    """Add Chinese tokens to an English model, and write the resized model. English is tokenised as before."""
    import torch

    from penjing.models import extension
    from penjing.models.load import load_model, load_tokenizer
    from penjing.train.run import save_model

    if add < 1:
        raise InputError(f"--add {add}: give the number of tokens to add, such as 8000.")
    chosen, base = ReadingSettings.resolve(settings), local_name(model)
    sources = open_sources(inputs, chosen.read)
    check_not_needed(output, base)
    with claim(output, MODEL) as folder:
        old, weights = load_tokenizer(base), load_model(base, torch.float32)
        new = extension.extend_tokenizer(old, weights, sample_texts(sources), add)
        save_model(weights, new, folder)
        summary = {
            "vocab_size": len(new),
            "added": len(new) - len(old),
            "bytes_per_token_before": _compression(old, sources),
            "bytes_per_token": _compression(new, sources),
        }
        return finish(folder, summary, method="vocabulary extension", base=base, data={}, recipe=None)


def sample_texts(sources: Sequence[Data], characters: int = _TOKENIZER_CHARACTERS) -> list[str]:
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


def _compression(tokenizer: PreTrainedTokenizerFast, sources: Sequence[Data]) -> dict[str, float]:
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
