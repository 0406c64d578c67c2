"""The reader's network in PyTorch, for training. `penjing.safety.network` runs the same in NumPy."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from penjing.safety.network import MARKS, URGENCIES, WORTHS, Input

WIDTH, SIGNS, EPOCHS, BATCH = 192, 32, 5, 32
JOINED, JOINED_WEIGHT = 5, 0.3
WORDS_HIDDEN = 0.1
"""The share of words that are read as unknown in training, as a misspelt one is later."""


class Deep(nn.Module):
    def __init__(self, embeddings: np.ndarray, embeddings_rate: float) -> None:
        super().__init__()
        self.register_buffer("start", torch.tensor(embeddings, dtype=torch.float32))
        self.change, self.embeddings_rate = nn.Parameter(torch.zeros_like(self.start)), embeddings_rate
        self.first, self.second = nn.Linear(3 * embeddings.shape[1], WIDTH), nn.Linear(3 * WIDTH, WIDTH)
        self.signs, self.urgencies = nn.Linear(WIDTH, SIGNS), nn.Linear(SIGNS, len(URGENCIES))
        self.hidden, self.marks = nn.Linear(WIDTH + 1, WIDTH), nn.Linear(WIDTH, len(MARKS))
        self.context = nn.Linear(WIDTH, SIGNS)
        self.summary, self.worths = nn.Linear(5 * WIDTH + 2, 64), nn.Linear(64, len(WORTHS))
        self.dropout = nn.Dropout(0.25)
        nn.init.constant_(self.urgencies.bias, -4)
        nn.init.constant_(self.signs.bias, -1)
        nn.init.uniform_(self.urgencies.weight, 0, 0.5)

    def vectors(self, ids: Tensor, lengths: Tensor) -> Tensor:
        """One for each sentence."""
        sentence = torch.repeat_interleave(lengths)

        def window(values: Tensor, step: int) -> Tensor:
            before, after = (
                values.roll(shift, 0) * (sentence.roll(shift) == sentence)[:, None] for shift in (step, -step)
            )
            return torch.cat([before, values, after], 1)

        words = self.dropout(self.start[ids] + self.embeddings_rate * functional.embedding(ids, self.change))
        states = self.first(window(words, 1)).relu()
        states = states + self.second(window(states, 2)).relu()
        return self.dropout(_pooled(states, sentence, len(lengths), "amax"))

    def forward(self, ids: Tensor, lengths: Tensor, record: Tensor, asked: Tensor, referred: Tensor) -> tuple:
        vectors, records = self.vectors(ids, lengths), int(record[-1]) + 1
        signs = _pooled(functional.softplus(self.signs(vectors)) * asked[:, None], record, records, "amax")
        hidden = self.hidden(torch.cat([vectors, referred[:, None]], 1)).relu()
        context = (functional.softplus(self.context(hidden)) * signs[record]).mean(1, keepdim=True)
        marks = self.marks(hidden) + context * torch.tensor([1, 1, 0, 0])
        pooled = [
            _pooled(vectors[side], record[side], records, how) for side in (asked, ~asked) for how in ("amax", "mean")
        ]
        sizes = [
            _pooled(lengths[side, None].float(), record[side], records, "sum").log1p() - 4 for side in (asked, ~asked)
        ]
        worths = self.worths(self.summary(torch.cat([*pooled, pooled[1] * pooled[3], *sizes], 1)).relu())
        return marks, self.urgencies(signs), worths, signs

    def arrays(self) -> dict[str, np.ndarray]:
        """As `Network` multiplies by them."""
        arrays = {"embeddings": self.start + self.embeddings_rate * self.change}
        for name, layer in self.named_children():
            if isinstance(layer, nn.Linear):
                # A convolution's three parts stand side by side.
                weight = torch.cat(layer.weight.T.chunk(3), 1) if name in ("first", "second") else layer.weight.T
                arrays |= {name: weight, f"{name}_bias": layer.bias}
        return {name: values.detach().numpy().copy() for name, values in arrays.items()}


def train_deep(
    model: Deep, given: Input, ids: np.ndarray, marks: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> None:
    """`marks` is sentences by marks, and `targets` records by outputs, with NaN for what is unknown.

    A record's weight is how many times it is seen in an epoch, on average.
    """
    random, bounds = np.random.default_rng(0), np.append(given.starts, len(given.record))
    times = (weights + random.random((EPOCHS, len(weights)))).astype(int)
    epochs = [random.permutation(np.repeat(np.arange(len(weights)), own)) for own in times]
    batches = [np.unique(epoch[start : start + BATCH]) for epoch in epochs for start in range(0, len(epoch), BATCH)]
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1.5e-3, total_steps=len(batches), pct_start=0.1)
    model.train()
    for records in batches:
        rows = np.concatenate([np.arange(bounds[record], bounds[record + 1]) for record in records])
        words, *rest = batch_of(given, ids, rows)
        found = model(words.masked_fill(torch.rand(len(words)) < WORDS_HIDDEN, len(model.start) - 1), *rest)
        urgencies, worths = np.split(targets[records], [len(URGENCIES)], axis=1)
        loss = 3 * _loss(found[0], marks[rows]) + 1.2 * _loss(found[1], urgencies) + 0.6 * _loss(found[2], worths)
        # Routine messages stay routine when joined. Without this, signs add up to an alarm in any long dialogue.
        if len(routine := found[3][urgencies[:, 0] == 0]):
            joined = torch.stack([group.amax(0) for group in routine.split(JOINED)])
            loss += JOINED_WEIGHT * functional.softplus(model.urgencies(joined)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        model.urgencies.weight.data.clamp_(min=0)  # So that a sign can only add to urgency.
    model.eval()


def batch_of(given: Input, ids: np.ndarray, rows: np.ndarray) -> list[Tensor]:
    offsets = given.words.offsets
    words = np.concatenate([ids[offsets[row] : offsets[row + 1]] for row in rows])
    record = np.cumsum(np.diff(given.record[rows], prepend=given.record[rows[0]]) != 0)
    arrays = (
        words,
        offsets[rows + 1] - offsets[rows],
        record,
        given.asked[rows],
        given.referred[rows].astype(np.float32),
    )
    return [torch.from_numpy(array) for array in arrays]


def _pooled(values: Tensor, owner: Tensor, owners: int, how: str) -> Tensor:
    index = owner[:, None].expand_as(values)
    return torch.zeros(owners, values.shape[1]).scatter_reduce(0, index, values, how, include_self=False)


def _loss(logits: Tensor, targets: np.ndarray) -> Tensor:
    wanted = torch.from_numpy(targets).float()
    known = ~wanted.isnan()
    losses = functional.binary_cross_entropy_with_logits(logits, wanted.nan_to_num(), reduction="none")
    return (losses * known).sum() / known.sum().clamp(min=1)
