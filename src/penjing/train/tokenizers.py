"""Train or extend a tokenizer."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any

from transformers import PreTrainedTokenizerFast

from penjing.core.errors import InputError
from penjing.core.folder import MODEL, StrPath, claim, finish, read_manifest, update_manifest
from penjing.core.progress import say
from penjing.core.result import Result
from penjing.core.settings import Overrides, fingerprint
from penjing.core.split import languages_of
from penjing.curation.config import repeatable
from penjing.curation.dataset import Data, ReadingSettings, open_sources, text_of
from penjing.models import tokenizer as tokenizers
from penjing.models.names import ModelLike, check_not_needed, local_name, model_fingerprint

_TOKENIZER_CHARACTERS = 40_000_000


class Vocabulary(Result):
    vocab_size: int
    bytes_per_token: dict[str, float]
    added: int | None = None
    bytes_per_token_before: dict[str, float] | None = None


@repeatable
def train_tokenizer(inputs: Any, output: StrPath, *, vocab_size: int, settings: Overrides | None = None) -> Vocabulary:
    """Train a SentencePiece BPE tokenizer for Chinese and English, which `AutoTokenizer` loads."""
    sources = open_sources(inputs, ReadingSettings.resolve(settings).read)
    with claim(output, "tokenizer") as folder:
        trained = tokenizers.train_tokenizer(sample_texts(sources), vocab_size)
        if len(trained) < vocab_size:
            say(f"The text holds only {len(trained):,} different tokens. Give more text for {vocab_size:,}.")
        trained.save_pretrained(folder)
        return finish(folder, Vocabulary(vocab_size=len(trained), bytes_per_token=_compression(trained, sources)))


@repeatable
def extend_tokenizer(
    inputs: Any, output: StrPath, *, model: ModelLike, add: int, settings: Overrides | None = None
) -> Vocabulary:
    """Add Chinese tokens to an English model, and write the resized model. English is tokenised as before."""
    import torch

    from penjing.models import extension
    from penjing.models.load import load_model, load_tokenizer
    from penjing.models.save import holds_model, other_model_error, save_model

    if add < 1:
        raise InputError(f"--add {add}: give the number of tokens to add, such as 8000.")
    chosen, base = ReadingSettings.resolve(settings), local_name(model)
    sources = open_sources(inputs, chosen.read)
    check_not_needed(output, base)
    with claim(output, MODEL) as folder:
        run = fingerprint(model_fingerprint(base), [source.fingerprint for source in sources], add)
        if holds_model(folder) and read_manifest(folder).get("run") != run:
            raise other_model_error(folder)
        update_manifest(folder, run=run)
        old, weights = load_tokenizer(base), load_model(base, torch.float32)
        new = extension.extend_tokenizer(old, weights, sample_texts(sources), add)
        save_model(weights, new, folder)
        summary = Vocabulary(
            vocab_size=len(new),
            added=len(new) - len(old),
            bytes_per_token_before=_compression(old, sources),
            bytes_per_token=_compression(new, sources),
        )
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
    texts, by_language = [*map(text_of, records)], defaultdict(list)
    for language, text in zip(languages_of(texts), texts, strict=True):
        by_language[language].append(text)
    return {language: tokenizers.bytes_per_token(tokenizer, own) for language, own in sorted(by_language.items())}
