"""Examples end to end in one row: no padding, and an opening that they share, such as a system prompt, only once."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from penjing.models.attention import Span
from penjing.models.examples import Example
from penjing.models.load import Model
from penjing.models.losses import ROUND_TO


def packed_batches(examples: Sequence[Example], most_tokens: int) -> list[list[int]]:
    """Indexes of examples in groups that fill a row, with like openings next to each other."""
    groups: list[list[int]] = []
    size = 0
    for index in sorted(range(len(examples)), key=lambda index: examples[index].ids.tolist()):
        inputs = examples[index].ids[:-1]
        size += len(inputs) - (_shared(inputs, examples[groups[-1][-1]].ids[:-1]) if groups else 0)
        if groups and size <= most_tokens:
            groups[-1].append(index)
        else:
            groups.append([index])
            size = len(inputs)
    return groups


def packed_states(model: Model, examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
    """The states that predict the labelled tokens, and those tokens. The model must use block attention."""
    row, positions, predicting, spans = [], [], [], []
    earlier, places, size = examples[0].ids[:0], np.arange(0), 0
    for ids, labelled in examples:
        inputs = ids[:-1]
        shared = _shared(inputs, earlier)
        places = np.concatenate([places[:shared], np.arange(size, size := size + len(inputs) - shared)])
        row.append(inputs[shared:])
        positions.append(np.arange(shared, len(inputs)))
        predicting.append(places[labelled[1:]])
        spans.append(Span(len(inputs) - shared, torch.from_numpy(places)))
        earlier = inputs
    if padding := -size % ROUND_TO:
        row.append(np.zeros(padding, np.int64))
        positions.append(np.zeros(padding, np.int64))
        spans.append(Span(padding, torch.arange(size, size + padding)))
    states = model.base_model(_joined(row)[None], position_ids=_joined(positions)[None], spans=spans, use_cache=False)
    return states[0][0].index_select(0, _joined(predicting)), _joined([ids[labelled] for ids, labelled in examples])


def _shared(ids: NDArray[np.integer], earlier: NDArray[np.integer]) -> int:
    """How many tokens `ids` opens with as `earlier` does, leaving it one of its own."""
    most = min(len(ids) - 1, len(earlier))
    return int(np.append(ids[:most] != earlier[:most], True).argmax())


def _joined(parts: Sequence[NDArray[np.integer]]) -> Tensor:
    return torch.from_numpy(np.concatenate(parts).astype(np.int64))
