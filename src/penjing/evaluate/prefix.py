"""The harness's Hugging Face model, but computing a prefix that many prompts share only once."""

import copy
import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stderr
from functools import cached_property
from itertools import pairwise
from os.path import commonprefix
from typing import Any, TextIO

import numpy as np
import torch
from lm_eval.models.huggingface import HFLM
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from penjing.core.progress import progress
from penjing.models.examples import Example
from penjing.models.head import logits_of, run
from penjing.models.losses import micro_batches

Tokens = tuple[int, ...]
_LEAST_SHARED = 16
_CACHED_TOKENS = {"cuda": 65536}
"""The most tokens, copies of the prefix included, in one batch."""


class SharedPrefixLM(HFLM):  # type: ignore[misc]
    stderr: TextIO = sys.stderr
    """Where its progress goes, while the harness's own is silenced."""

    def generate_until(self, requests: list[Any], disable_tqdm: bool = False) -> Any:
        with redirect_stderr(self.stderr):
            return super().generate_until(requests, disable_tqdm)

    def is_cut(self, prompt: str, rest: str | dict[str, Any]) -> bool:
        """`rest` is a request's continuation, or its options for generating."""
        if isinstance(rest, str):
            return bool(len(self.tok_encode(prompt + rest)) > self.max_length + 1)
        return bool(len(self.tok_encode(prompt)) > self.max_length - rest.get("max_gen_toks", self.max_gen_toks))

    @cached_property
    def _can_share(self) -> bool:
        """Only plain keys and values can be copied and carried on from. A hybrid's cache also holds a state."""
        cache = run(self.model, torch.arange(5, 9, device=self.model.device)[None], use_cache=True)[1]
        layers = getattr(cache, "layers", None)
        return bool(layers) and all(type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) for layer in layers or ())

    def _loglikelihood_tokens(self, requests: list[Any], *_: Any, **__: Any) -> list[tuple[float, bool]]:
        # As in the harness, a prompt that is too long loses its beginning, and choices of one token share an input.
        askers: dict[Tokens, list[int]] = {}
        for number, (_, context, continuation) in enumerate(requests):
            askers.setdefault(tuple((context + continuation)[-self.max_length - 1 : -1]), []).append(number)
        scored = {tokens: max(len(requests[number][2]) for number in numbers) for tokens, numbers in askers.items()}
        results: dict[int, tuple[float, bool]] = {}
        with redirect_stderr(self.stderr), progress("score", len(askers), "prompts") as advance:
            for shared, family in _families(sorted(askers), scored) if self._can_share else [(0, list(askers))]:
                for tokens, states in self._states(shared, family):
                    log_probabilities = logits_of(self.model, states[-scored[tokens] :]).float().log_softmax(-1)
                    for number in askers[tokens]:
                        wanted = torch.tensor(requests[number][2], device=log_probabilities.device)
                        own = log_probabilities[-len(wanted) :]
                        results[number] = (
                            own.gather(1, wanted[:, None]).sum().item(),
                            bool((own.argmax(-1) == wanted).all()),
                        )
                    advance()
        return [results[number] for number in range(len(requests))]

    @torch.no_grad()
    def _states(self, shared: int, family: Sequence[Tokens]) -> Iterator[tuple[Tokens, torch.Tensor]]:
        """The last layer's states for what each input has after the shared tokens."""
        device = self.model.device
        prefix = (
            run(self.model, torch.tensor([family[0][:shared]], device=device), use_cache=True)[1] if shared else None
        )
        whole = [Example.whole(np.array(tokens)) for tokens in family]
        for group in micro_batches(whole, _CACHED_TOKENS.get(device.type, 3072)):
            rests = [torch.tensor(family[index][shared:], device=device) for index in group]
            cache = copy.deepcopy(prefix)
            if cache is not None:
                cache.batch_repeat_interleave(len(group))
            padded = torch.nn.utils.rnn.pad_sequence(rests, batch_first=True)
            states, _ = run(self.model, padded, cache, use_cache=cache is not None)
            yield from (
                (family[index], row[: len(rest)]) for index, row, rest in zip(group, states, rests, strict=True)
            )


def _families(inputs: list[Tokens], scored: dict[Tokens, int]) -> Iterator[tuple[int, list[Tokens]]]:
    """Cut the sorted inputs into runs, each with the number of tokens that it shares. The rest come last, with 0."""
    links = [
        min(len(commonprefix([a, b])), len(a) - scored[a], len(b) - scored[b])  # noqa: RUF071
        for a, b in pairwise(inputs)
    ]
    alone = []
    for start, end, shared in _best_runs(links, 0, len(inputs))[1]:
        if shared:
            yield shared, inputs[start:end]
        else:
            alone += inputs[start:end]
    yield 0, alone


def _best_runs(links: list[int], start: int, end: int, depth: int = 0) -> tuple[int, list[tuple[int, int, int]]]:
    """The tokens saved, and the runs: either all of these inputs as one, or the best of each branch where they part."""
    if end - start <= 1:
        return 0, [(start, end, 0)]
    shared = min(links[start : end - 1])
    together = (
        (shared * (end - start - 1), [(start, end, shared)]) if shared >= _LEAST_SHARED else (0, [(start, end, 0)])
    )
    if depth > 200:
        return together
    cuts = [start, *(n + 1 for n in range(start, end - 1) if links[n] == shared), end]
    branches = [_best_runs(links, first, last, depth + 1) for first, last in pairwise(cuts)]
    apart = sum(saved for saved, _ in branches), [run for _, runs in branches for run in runs]
    return together if together[0] >= apart[0] else apart
