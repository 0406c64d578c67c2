"""Score text with a causal language model."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from penjing.models.attention import suits, use_own_attention
from penjing.models.examples import Example, encode_documents, windows
from penjing.models.hardware import compute_dtype
from penjing.models.head import is_plain
from penjing.models.load import Model, Tokenizer, context_length, load_model, load_tokenizer
from penjing.models.losses import labelled_states, micro_batches, token_losses
from penjing.models.names import local_name, model_fingerprint
from penjing.models.packing import packed_batches, packed_states

Losses = NDArray[np.float32]
_MOST_CONTEXT = 2048


class LocalScorer:
    def __init__(self, model: Model, tokenizer: Tokenizer) -> None:
        self.model, self.tokenizer = model, tokenizer

    def token_losses(self, texts: Sequence[str]) -> list[Losses]:
        """A text longer than the context is scored whole, window by window."""
        context = min(context_length(self.model.config), _MOST_CONTEXT)
        pieces = [list(windows(ids, context)) for ids in encode_documents(self.tokenizer, texts)]
        losses = iter(example_losses(self.model, [piece for each in pieces for piece in each]))
        return [np.concatenate([np.zeros(0, np.float32), *islice(losses, len(each))]) for each in pieces]


def local_scorer(model: str) -> LocalScorer:
    name = local_name(model)
    return _loaded(name, model_fingerprint(name))


@lru_cache(maxsize=1)
def _loaded(name: str, version: str) -> LocalScorer:
    model = load_model(name, compute_dtype())
    if suits(model.config):
        use_own_attention(model)
    return LocalScorer(model, load_tokenizer(name))


@torch.no_grad()
def example_losses(model: Model, examples: Sequence[Example], packed: bool = False) -> list[Losses]:
    """The loss on each labelled token of each example."""
    losses: dict[int, Losses] = {}
    for group, states, targets in scored_states(model, examples, packed):
        flat = token_losses(model, states, targets).cpu().numpy()
        losses |= zip(group, np.split(flat, np.cumsum([examples[index].labels for index in group])), strict=False)
    return [losses[index] for index in range(len(examples))]


def scored_states(
    model: Model, examples: Sequence[Example], packed: bool = False
) -> Iterator[tuple[list[int], Tensor, Tensor]]:
    """Batch by batch: the examples' indexes, the states that predict their labelled tokens, and those tokens."""
    for group in (packed_batches if packed else micro_batches)(examples, tokens_at_once(model)):
        own = [examples[index] for index in group]
        yield group, *(packed_states(model, own) if packed else labelled_states(model, own))


def tokens_at_once(model: Model) -> int:
    """In one pass without gradients. The plain path holds all their logits, so it takes few."""
    return 16384 if model.device.type == "cuda" and not is_plain(model) else 1536
