"""Examples end to end in one row: no padding, and a prefix that they share, such as a system prompt, only once."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from penjing.models.attention import Span
from penjing.models.examples import Example
from penjing.models.load import Model
from penjing.models.losses import ROUND_TO

Tokens = NDArray[np.integer]


def packed_batches(examples: Sequence[Example], most_tokens: int) -> list[list[int]]:
    """Indexes of examples in groups that fill a row. Sorting puts those with a common prefix next to each other."""
    groups: list[list[int]] = []
    previous: Tokens = np.arange(0)
    row_length = 0
    for index in sorted(range(len(examples)), key=lambda index: examples[index].ids.tolist()):
        inputs = examples[index].ids[:-1]
        row_length += len(inputs) - _prefix_length(inputs, previous)
        if groups and row_length <= most_tokens:
            groups[-1].append(index)
        else:
            groups.append([index])
            row_length = len(inputs)
        previous = inputs
    return groups


def packed_states(model: Model, examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
    """The states that predict the labelled tokens, and those tokens. The model must use block attention."""
    row, positions, predicting, spans = [], [], [], []
    previous: Tokens = np.arange(0)
    row_length = 0
    places = np.arange(0)  # Where in the row each token of the latest example stands.
    for ids, labelled in examples:
        inputs = ids[:-1]
        prefix = _prefix_length(inputs, previous)
        own_tokens = len(inputs) - prefix
        places = np.concatenate([places[:prefix], np.arange(row_length, row_length + own_tokens)])
        row.append(inputs[prefix:])
        positions.append(np.arange(prefix, len(inputs)))
        predicting.append(places[labelled[1:]])
        spans.append(Span(own_tokens, torch.from_numpy(places)))
        row_length += own_tokens
        previous = inputs
    if padding := -row_length % ROUND_TO:
        row.append(np.zeros(padding, np.int64))
        positions.append(np.zeros(padding, np.int64))
        spans.append(Span(padding, torch.arange(row_length, row_length + padding)))
    output = model.base_model(_joined(row)[None], position_ids=_joined(positions)[None], spans=spans, use_cache=False)
    states = output[0].squeeze(0).index_select(0, _joined(predicting))
    return states, _joined([ids[labelled] for ids, labelled in examples])


def _prefix_length(ids: Tokens, previous: Tokens) -> int:
    """Of the prefix that `ids` shares with `previous`. At least one token stays its own."""
    longest = min(len(ids) - 1, len(previous))
    differences = np.flatnonzero(ids[:longest] != previous[:longest])
    return int(differences[0]) if len(differences) else longest


def _joined(parts: Sequence[Tokens]) -> Tensor:
    return torch.from_numpy(np.concatenate(parts).astype(np.int64))
