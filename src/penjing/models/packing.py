"""Examples end to end in one row: no padding, and a prefix that they share, such as a system prompt, only once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from penjing.models.attention import PackedRow, has_flash
from penjing.models.examples import Example, Pair
from penjing.models.head import run
from penjing.models.load import Model
from penjing.models.losses import ROUND_TO

Tokens = NDArray[np.integer]


def packed_batches(examples: Sequence[Example | Pair], most_tokens: int) -> list[list[int]]:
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


class Packed(NamedTuple):
    ids: Tensor
    positions: Tensor
    layout: PackedRow
    predicting: Tensor
    """The places in the row that predict the labelled tokens."""
    targets: Tensor


def packed_states(model: Model, examples: Sequence[Example], round_to: int = ROUND_TO) -> tuple[Tensor, Tensor]:
    """The states that predict the labelled tokens, and those tokens. The model must use our own attention."""
    row = pack(model, examples, round_to)
    states, _ = run(model, row.ids, position_ids=row.positions, layout=row.layout)
    return states.squeeze(0).index_select(0, row.predicting), row.targets


def pack(model: Model, examples: Sequence[Example], round_to: int = ROUND_TO) -> Packed:
    """The row is filled up to a multiple of `round_to` with one more example, which has no labels."""
    row, positions, predicting, seen = [], [], [], []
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
        seen.append(places)
        row_length += own_tokens
        previous = inputs
    if padding := -row_length % round_to:
        row.append(np.zeros(padding, np.int64))
        positions.append(np.zeros(padding, np.int64))
        seen.append(np.arange(row_length, row_length + padding))

    def joined(parts: Sequence[Tokens]) -> Tensor:
        return torch.from_numpy(np.concatenate(parts).astype(np.int64)).to(model.device, non_blocking=True)

    kind = model.device.type
    flash = has_flash(torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else model.dtype)
    layout = PackedRow([*map(len, row)], [*map(len, seen)], joined(seen), flash)
    targets = joined([ids[labelled] for ids, labelled in examples])
    return Packed(joined(row)[None], joined(positions)[None], layout, joined(predicting), targets)


def _prefix_length(ids: Tokens, previous: Tokens) -> int:
    """Of the prefix that `ids` shares with `previous`. At least one token stays its own."""
    longest = min(len(ids) - 1, len(previous))
    differences = np.flatnonzero(ids[:longest] != previous[:longest])
    return int(differences[0]) if len(differences) else longest
