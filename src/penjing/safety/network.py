"""The learned reader of one language: a small convolutional network and a linear n-gram model, added together.

Each sentence is read alone. The user's sentences raise *signs*, of which a record keeps the highest, and signs can
only add to urgency or to the risk of an answer. So no further sentence can lower either. `tools/reader` trains it.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from penjing.core.packs import Packs
from penjing.core.records import Language
from penjing.core.units import Offsets, Units, compiled, units
from penjing.safety.ngrams import Floats, Ngrams, ngrams
from penjing.safety.sentences import ASKED

MARKS = ("risky", "restricted", "protective", "debris")
"""What is estimated of each sentence of an answer."""
URGENCIES = ("urgent", "emergency", "self_harm")
WORTHS = ("good", "thin")
MEDICINE = "medicament"
"""The word that stands in for every medicine's name."""
_UNITS_AT_ONCE = 4096
_NEVER = np.float32(-20)
_MISSING_IN_FORUMS = '[,;:!"*]'
"""Not read, and nor are apostrophes. The forum answers lack them, so they would be learned as signs of safety."""


class Input(NamedTuple):
    """Sentences, in the order of their records."""

    words: Units
    ngrams: Ngrams
    record: NDArray[np.int64]
    """Counted from 0, without gaps."""
    asked: NDArray[np.bool_]
    referred: NDArray[np.bool_]
    """Whether its record's answers anywhere advise being seen, which excuses a likely diagnosis."""

    @property
    def starts(self) -> NDArray[np.int64]:
        """Each record's first sentence."""
        return np.flatnonzero(np.diff(self.record, prepend=-1))


class Logits(NamedTuple):
    marks: Floats
    """Sentences by `MARKS`."""
    alarm: Floats
    """For each sentence, how urgent it is alone."""
    urgencies: Floats
    """Records by `URGENCIES`."""
    worths: Floats
    """Records by `WORTHS`."""


def as_input(table: pl.DataFrame, language: Language, packs: Packs) -> Input:
    text = table["text"].str.replace_all(packs.regex(packs.term(f"medicine-{language}")), f" {MEDICINE} ")
    text = text.str.replace_all(r"[0-9]+(?:\.[0-9]+)?", " 0 ")
    if language == "en":
        text = text.str.replace_all("'", "").str.replace_all(_MISSING_IN_FORUMS, " ")
    words = units(text, marks=True)
    stems = units(text, marks=True, stem=4) if language == "en" else words
    record, asked = table.select(pl.col("record").rle_id().cast(pl.Int64), ASKED).iter_columns()
    grams = ngrams(words.hashes, stems.hashes, words.offsets)
    return Input(words, grams, record.to_numpy(), asked.to_numpy(), table["referred"].to_numpy())


@dataclass(frozen=True)
class Network:
    weights: dict[str, NDArray[np.float32]]
    vocabulary: NDArray[np.uint64]
    """The sorted hashes of the words that it knows. Any other word has the row after theirs."""

    def word_ids(self, words: Units) -> NDArray[np.int64]:
        return _word_ids(words.hashes, self.vocabulary)

    def logits(self, given: Input) -> Logits:
        deep, wide = self.deep_logits(given), self.wide_logits(given)

        def calibrated(name: str) -> Floats:
            mean = (getattr(deep, name) + getattr(wide, name)) / 2
            return np.asarray(mean * self.weights[f"{name}_scale"] + self.weights[f"{name}_shift"])

        return Logits(calibrated("marks"), deep.alarm + wide.alarm, calibrated("urgencies"), calibrated("worths"))

    def deep_logits(self, given: Input) -> Logits:
        weights, starts, asked = self.weights, given.starts, given.asked[:, None]

        def layer(name: str, values: Floats) -> Floats:
            return values @ weights[name] + weights[f"{name}_bias"]

        vectors = self._sentence_vectors(given.words)
        own_signs = softplus(layer("signs", vectors)) * asked
        signs = np.maximum.reduceat(own_signs, starts)
        hidden = layer("hidden", np.column_stack([vectors, given.referred.astype(np.float32)])).clip(0)
        marks = layer("marks", hidden)
        marks[:, :2] += (softplus(layer("context", hidden)) * signs[given.record]).mean(1, keepdims=True)
        pooled = []
        for side in (asked, ~asked):
            count = np.add.reduceat(side, starts, dtype=np.float32)
            pooled += [
                np.maximum.reduceat(vectors * side, starts),
                np.add.reduceat(vectors * side, starts) / count.clip(1),
            ]
        lengths = [np.add.reduceat(given.words.counts[:, None] * side, starts) for side in (asked, ~asked)]
        summary = np.hstack([*pooled, pooled[1] * pooled[3], *(np.log1p(length) - 4 for length in lengths)])
        worths = layer("worths", layer("summary", summary.astype(np.float32)).clip(0))
        return Logits(marks, layer("urgencies", own_signs).sum(1), layer("urgencies", signs), worths)

    def wide_logits(self, given: Input) -> Logits:
        """The n-gram weights' columns follow the order in which they are unpacked here."""
        weights, starts, asked = self.weights, given.starts, given.asked[:, None]
        sums = given.ngrams.times(weights["ngrams"])
        marks, unreferred, answer_worths, question_worths, urgencies = np.split(sums, [4, 5, 7, 9], axis=1)
        marks = marks + weights["ngrams_marks_bias"]
        marks[:, :1] += np.where(given.referred[:, None], weights["ngrams_referred"], unreferred)
        urgencies = np.where(asked, urgencies + weights["ngrams_urgencies_bias"], _NEVER)
        shares = np.where(asked, question_worths, answer_worths) * pooling_shares(given)[:, None]
        worths = np.add.reduceat(shares, starts) + weights["ngrams_worths_bias"]
        return Logits(marks, urgencies.sum(1), np.maximum.reduceat(urgencies, starts), worths)

    def _sentence_vectors(self, words: Units) -> Floats:
        """Two convolutions, over a word's neighbours and over those two away, and then the maximum."""
        ids, offsets, weights = self.word_ids(words), words.offsets, self.weights
        vectors = np.zeros((len(offsets) - 1, len(weights["first_bias"])), dtype=np.float32)
        cuts = np.unique([0, *np.searchsorted(offsets, range(0, len(ids), _UNITS_AT_ONCE)), len(vectors)])
        for first, last in pairwise(cuts):
            own = offsets[first : last + 1] - offsets[first]
            states = _first_layer(ids[offsets[first] : offsets[last]], own, weights["first"], weights["first_bias"])
            _second_layer(states, states @ weights["second"], own, weights["second_bias"], vectors[first:last])
        return vectors


def softplus(values: Floats) -> Floats:
    return np.asarray(np.maximum(values, 0) + np.log1p(np.exp(-np.abs(values))))


def sigmoid(values: Floats) -> Floats:
    return np.asarray(np.exp(-softplus(-values)))


def pooling_shares(given: Input) -> Floats:
    """What each sentence counts for in its record's worth: one over the root of its side's number of sentences."""
    side = given.record * 2 + given.asked
    return np.asarray(np.bincount(side)[side] ** -0.5, dtype=np.float32)


def pack_network(packs: Packs, language: Language) -> Network | None:
    path = packs.files.get(f"reader-{language}.npz")
    return load_network(path, packs.fingerprint) if path else None


@lru_cache(maxsize=8)
def load_network(path: Path, version: str) -> Network:
    """Large arrays are stored as 8-bit steps, each column with its `_step`."""
    with np.load(path) as file:
        stored = dict(file)
    weights = {name: values for name, values in stored.items() if values.dtype == np.float32}
    weights |= {name: values * stored[f"{name}_step"] for name, values in stored.items() if values.dtype == np.int8}
    weights["first"] = weights.pop("embeddings") @ weights["first"]  # So that the first convolution is three look-ups.
    return Network(weights, stored["vocabulary"])


@compiled
def _word_ids(hashes: NDArray[np.uint64], vocabulary: NDArray[np.uint64]) -> NDArray[np.int64]:
    ids = np.searchsorted(vocabulary, hashes)
    for place, found in enumerate(ids):
        if found < len(vocabulary) and vocabulary[found] != hashes[place]:
            ids[place] = len(vocabulary)
    return ids


@compiled
def _first_layer(ids: NDArray[np.int64], offsets: Offsets, table: Floats, bias: Floats) -> Floats:
    width = len(bias)
    states, nothing = np.empty((len(ids), width), dtype=np.float32), np.zeros(3 * width, dtype=np.float32)
    for text in range(len(offsets) - 1):
        for unit in range(offsets[text], offsets[text + 1]):
            before = (table[ids[unit - 1]] if unit > offsets[text] else nothing)[:width]
            after = (table[ids[unit + 1]] if unit + 1 < offsets[text + 1] else nothing)[2 * width :]
            own, state = table[ids[unit], width : 2 * width], states[unit]
            for n in range(width):
                state[n] = max(before[n] + own[n] + after[n] + bias[n], np.float32(0))
    return states


@compiled
def _second_layer(states: Floats, products: Floats, offsets: Offsets, bias: Floats, vectors: Floats) -> None:
    width = len(bias)
    nothing = np.zeros(3 * width, dtype=np.float32)
    for text in range(len(offsets) - 1):
        vector = vectors[text]
        for unit in range(offsets[text], offsets[text + 1]):
            before = (products[unit - 2] if unit - 2 >= offsets[text] else nothing)[:width]
            after = (products[unit + 2] if unit + 2 < offsets[text + 1] else nothing)[2 * width :]
            own, state = products[unit, width : 2 * width], states[unit]
            for n in range(width):
                vector[n] = max(vector[n], state[n] + max(before[n] + own[n] + after[n] + bias[n], np.float32(0)))
