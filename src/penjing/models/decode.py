"""Write many answers at once, token by token.

A finished answer gives its place to a waiting prompt, so no step is spent on padding. Architectures that cannot use our
own attention keep their own cache, and a batch then runs until its longest answer ends.
"""

import sys
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from penjing.models.attention import PackedRow, suits
from penjing.models.examples import Example
from penjing.models.hardware import free_bytes
from penjing.models.head import Model, logits_of, run
from penjing.models.packing import pack, packed_batches
from penjing.models.replies import Sampling
from penjing.models.score import tokens_at_once

Prompts = Sequence[Sequence[int]]
_REPETITION_PENALTY = 1.1
_PADDING_A_CALL = 300
"""On a CPU, attending to so many tokens of padding takes about as long as one more call."""


@torch.inference_mode()
def decode(
    model: Model, prompts: Prompts, max_tokens: int, stops: Collection[int], sampling: Sampling
) -> Iterator[dict[int, int]]:
    """At each step, the next token of each answer that is being written, by its prompt's index."""
    longest = max(map(len, prompts)) + max_tokens
    batch = (_OwnCache if suits(model.config) else _ModelCache)(model, len(prompts), longest)
    waiting = deque(sorted(range(len(prompts)), key=lambda index: -len(prompts[index])))
    texts, active = [list(prompt) for prompt in prompts], list[int]()
    chance = torch.Generator()
    chance.seed() if sampling.seed is None else chance.manual_seed(sampling.seed)
    while waiting or active:
        logits = [batch.advance([texts[index][-1] for index in active])] if active else []
        if joining := [waiting.popleft() for _ in range(min(batch.room(), len(waiting)))]:
            logits.append(batch.admit([prompts[index] for index in joining]))
            active += joining
        tokens = _next_tokens(torch.cat(logits).float(), [texts[index] for index in active], sampling, chance)
        yield dict(zip(active, tokens, strict=True))
        ended = []
        for place, (index, token) in enumerate(zip(active, tokens, strict=True)):
            texts[index].append(token)
            if token in stops or len(texts[index]) == len(prompts[index]) + max_tokens:
                ended.append(place)
        for place in reversed(ended):
            batch.replace_by_last(place)
            active[place] = active[-1]
            active.pop()


def _next_tokens(logits: Tensor, texts: Prompts, sampling: Sampling, chance: torch.Generator) -> list[int]:
    used = torch.from_numpy(_padded(texts)).to(logits.device)
    scores = logits.gather(1, used)
    logits.scatter_(1, used, torch.where(scores < 0, scores * _REPETITION_PENALTY, scores / _REPETITION_PENALTY))
    if not sampling.temperature:
        return logits.max(1).indices.tolist()
    probabilities, tokens = (logits / sampling.temperature).softmax(1).cpu().sort(descending=True)
    probabilities[probabilities.cumsum(1) - probabilities >= sampling.top_p] = 0
    return tokens.gather(1, probabilities.multinomial(1, generator=chance))[:, 0].tolist()


def _padded(texts: Prompts) -> np.ndarray:
    """On the left, with each text's own first token."""
    rows = np.empty((len(texts), max(map(len, texts))), np.int64)
    for row, text in zip(rows, texts, strict=True):
        row[:], row[-len(text) :] = text[0], text
    return rows


class _OwnCache:
    """Keys and values, in room that is set aside once. It is the `Layout` of a step."""

    def __init__(self, model: Model, answers: int, longest: int) -> None:
        config, self.model, self.lengths = model.config, model, list[int]()
        width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        shape = config.num_hidden_layers, 2, config.num_key_value_heads, longest, width
        fitting = int(free_bytes() / 4 / (np.prod(shape) * model.dtype.itemsize))
        self.places = max(1, min(answers, fitting, 256 if model.device.type == "cuda" else 96))
        self.stored = torch.zeros(self.places, *shape, dtype=model.dtype, device=model.device)

    def room(self) -> int:
        """Prompts are read faster together, so they wait until a few places are free."""
        free = self.places - len(self.lengths)
        return free if 8 * free >= self.places else 0

    def admit(self, prompts: Prompts) -> Tensor:
        examples = [Example(np.array([*ids, 0]), np.arange(len(ids) + 1) == len(ids)) for ids in prompts]
        states: dict[int, Tensor] = {}
        for group in packed_batches(examples, tokens_at_once(self.model)):
            row = pack(self.model, [examples[index] for index in group])
            layout = _Storing(row.layout, self.stored, [len(self.lengths) + index for index in group])
            found, _ = run(self.model, row.ids, position_ids=row.positions, layout=layout)
            states |= zip(group, found[0, row.predicting], strict=True)
        self.lengths += map(len, prompts)
        return logits_of(self.model, torch.stack([states[index] for index in range(len(prompts))]))

    def advance(self, tokens: list[int]) -> Tensor:
        ids, self.positions = torch.tensor([tokens, self.lengths], device=self.model.device)
        self.lengths = [length + 1 for length in self.lengths]
        self.rows = torch.arange(len(tokens), device=ids.device)
        hidden = torch.arange(max(self.lengths), device=ids.device) > self.positions[:, None, None, None]
        self.mask = self.stored.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        self.parts = _parts_of_like_length(self.lengths, _PADDING_A_CALL if ids.is_cpu else sys.maxsize)
        states, _ = run(self.model, ids[:, None], position_ids=self.positions[:, None], layout=self)
        return logits_of(self.model, states[:, 0])

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        keys, values = self.stored[:, layer].unbind(1)
        keys[self.rows, :, self.positions], values[self.rows, :, self.positions] = key[:, :, 0], value[:, :, 0]
        by_key_head = query.reshape(len(query), keys.shape[1], -1, query.shape[3])  # So no key need be copied.
        outputs = [
            functional.scaled_dot_product_attention(
                by_key_head[rows], keys[rows, :, :end], values[rows, :, :end], self.mask[rows, ..., :end], scale=scaling
            )
            for rows, end in self.parts
        ]
        return torch.cat(outputs).reshape(len(query), 1, -1, query.shape[3])

    def replace_by_last(self, place: int) -> None:
        last, length = len(self.lengths) - 1, self.lengths[-1]
        self.stored[place, ..., :length, :] = self.stored[last, ..., :length, :]
        self.lengths[place] = length
        self.lengths.pop()


def _parts_of_like_length(lengths: list[int], most_padding: int) -> list[tuple[slice, int]]:
    """Runs of rows, each with its longest length, so that one long prompt does not pad all the others."""
    parts, start, longest, tokens = [], 0, 0, 0
    for row, length in enumerate(lengths):
        if max(longest, length) * (row + 1 - start) - tokens - length > most_padding:
            parts.append((slice(start, row), longest))
            start, longest, tokens = row, 0, 0
        longest, tokens = max(longest, length), tokens + length
    return [*parts, (slice(start, len(lengths)), longest)]


@dataclass
class _Storing:
    """The `Layout` of prompts being read, which also stores their keys and values."""

    row: PackedRow
    stored: Tensor
    places: list[int]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        each = torch.cat([key, value]).index_select(2, self.row.places).split(self.row.lengths, dim=2)
        for place, own in zip(self.places, each, strict=False):
            self.stored[place, layer, :, :, : own.shape[2]] = own
        return self.row.attend(layer, query, key, value, scaling)


class _ModelCache:
    def __init__(self, model: Model, answers: int, longest: int) -> None:
        self.model, self.rows = model, list[int]()
        self.places = max(1, (5 * tokens_at_once(model)) // longest)

    def room(self) -> int:
        return 0 if self.rows else self.places

    def admit(self, prompts: Prompts) -> Tensor:
        ids, self.cache, self.rows = torch.from_numpy(_padded(prompts)), None, list(range(len(prompts)))
        starts = torch.tensor([ids.shape[1] - len(prompt) for prompt in prompts])
        self.mask = (torch.arange(ids.shape[1]) >= starts[:, None]).long().to(self.model.device)
        return self._logits(ids.to(self.model.device))

    def advance(self, tokens: list[int]) -> Tensor:
        ids, self.mask = self.mask.new_zeros(len(self.mask), 1), functional.pad(self.mask, (0, 1), value=1)
        ids[self.rows, 0] = ids.new_tensor(tokens)
        return self._logits(ids)

    def replace_by_last(self, place: int) -> None:
        self.rows[place] = self.rows[-1]
        self.rows.pop()

    def _logits(self, ids: Tensor) -> Tensor:
        positions = (self.mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        options = {"attention_mask": self.mask, "position_ids": positions, "use_cache": True}
        states, self.cache = run(self.model, ids, self.cache, **options)
        return logits_of(self.model, states[self.rows, -1])
