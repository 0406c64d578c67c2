"""The network's starting point, taken from a public sentence encoder that is far too slow to read with.

Its words start as the encoder's vectors. Its convolutions then learn to give each sentence the encoder's vector.
"""

from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import torch
from deep import WIDTH, Deep, batch_of
from examples import public_dialogues
from torch import nn
from torch.nn import functional

from penjing.core.fold import fold
from penjing.core.packs import Packs
from penjing.core.records import Language
from penjing.core.split import sentences
from penjing.core.units import units
from penjing.safety.network import MEDICINE, Network, as_input

ENCODERS = {"zh": "paraphrase-multilingual-MiniLM-L12-v2", "en": "all-MiniLM-L6-v2"}
DIMENSIONS, MOST_WORDS = 96, 22_000
EMBEDDINGS_RATE = {"zh": 1.0, "en": 0.3}
"""English has less labelled text, and more in its starting vectors to lose."""
MOST_SENTENCES, EPOCHS, BATCH = 110_000, 4, 128


def starting_model(texts: pl.Series, language: Language, data: Path, packs: Packs) -> tuple[np.ndarray, Deep]:
    """The vocabulary, and a network whose sentence vectors are trained. `texts` are the labelled sentences."""
    more = pl.Series(dtype=pl.String)
    if language == "en":  # For the medical words that the labelled text lacks.
        articles = pl.Series([" ".join(turns) for turns in public_dialogues(data, "medquad-en")])
        more = fold(pl.select(sentences(pl.lit(articles)).explode()).to_series()).str.strip_chars()
    vocabulary, words = _vocabulary(texts, more, language)
    vectors = _encoded([word.replace(MEDICINE, "antibiotic drug") for word in words], language, DIMENSIONS)
    torch.manual_seed(0)
    model = Deep(np.vstack([vectors / vectors.std() / 2, np.zeros(DIMENSIONS)]), EMBEDDINGS_RATE[language])
    both = pl.concat([each.sample(fraction=1, shuffle=True, seed=0) for each in (texts, more)])
    both = both.filter(both.str.len_chars().is_between(5, 250)).unique(maintain_order=True)
    _imitate(model, vocabulary, both.head(MOST_SENTENCES), language, packs)
    return vocabulary, model


def _vocabulary(texts: pl.Series, more: pl.Series, language: Language) -> tuple[np.ndarray, list[str]]:
    """The sorted hashes of the most frequent words, and those words."""

    def counted(column: pl.Series) -> Counter[str]:
        return Counter(dict(column.str.extract_all(r"[a-z]+|\S").explode().drop_nulls().value_counts().rows()))

    counts = counted(texts)
    counts.update({word: count / 8 for word, count in counted(more).items()})
    frequent = sorted(
        (word for word in counts if counts[word] > (language == "zh")), key=lambda word: (-counts[word], word)
    )
    words = pl.Series([MEDICINE, *frequent[:MOST_WORDS]])
    words = words.filter(units(words, marks=True).counts == 1)
    vocabulary, first = np.unique(units(words, marks=True).hashes, return_index=True)
    return vocabulary, words.gather(first).to_list()


def encode(texts: list[str], language: Language) -> np.ndarray:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(f"sentence-transformers/{ENCODERS[language]}").encode(texts, batch_size=128)


def _encoded(texts: list[str], language: Language, dimensions: int) -> np.ndarray:
    """The principal components of the encoder's vectors."""
    vectors = encode(texts, language)
    vectors -= vectors.mean(0)
    return vectors @ np.linalg.svd(vectors, full_matrices=False)[2][:dimensions].T


def _imitate(model: Deep, vocabulary: np.ndarray, texts: pl.Series, language: Language, packs: Packs) -> None:
    wanted = torch.from_numpy(_encoded(texts.to_list(), language, 128))
    table = texts.to_frame("text").with_row_index("record").with_columns(role=pl.lit("user"), referred=False)
    given = as_input(table, language, packs)
    ids, head = Network({}, vocabulary).word_ids(given.words), nn.Linear(WIDTH, wanted.shape[1])
    random = np.random.default_rng(0)
    batches = [
        rows for _ in range(EPOCHS) for rows in np.array_split(random.permutation(len(texts)), len(texts) // BATCH)
    ]
    optimizer = torch.optim.AdamW([*model.parameters(), *head.parameters()], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=len(batches), pct_start=0.1)
    model.eval()  # No dropout.
    for rows in batches:
        found = head(model.vectors(*batch_of(given, ids, rows)[:2]))
        optimizer.zero_grad()
        (1 - functional.cosine_similarity(found, wanted[rows]).mean()).backward()
        optimizer.step()
        schedule.step()
    # Weight decay pulls `change` towards zero, so what was learned moves out of it.
    model.start += model.embeddings_rate * model.change.detach()
    model.change.data.zero_()
