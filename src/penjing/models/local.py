"""Batched and streamed generation with a local model."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from threading import Lock, Thread
from typing import Any

import torch
from transformers import GenerationConfig, TextIteratorStreamer

from penjing.core.records import Message
from penjing.models.examples import encode_prompt, stop_token_ids
from penjing.models.hardware import compute_dtype
from penjing.models.load import Model, context_length, load_model, load_tokenizer
from penjing.models.replies import ReplyCache

_BATCH_TOKENS = {"cpu": 8192, "cuda": 65536}
_REPETITION_PENALTY = 1.1


class LocalGenerator:
    def __init__(self, name: str, cache: ReplyCache) -> None:
        self.name, self.cache, self.tokenizer = name, cache, load_tokenizer(name)
        self._busy = Lock()

    @cached_property
    def model(self) -> Model:
        model = load_model(self.name, compute_dtype())
        model.generation_config = GenerationConfig()  # Every model decodes alike, so that answers can be compared.
        return model

    def generate(self, dialogues: Sequence[Sequence[Message]], max_tokens: int) -> list[str]:
        with self._busy:
            return self.cache.answer(dialogues, max_tokens, partial(self._batches, max_tokens=max_tokens))

    def stream(self, dialogue: Sequence[Message], max_tokens: int) -> Iterator[str]:
        streamer = TextIteratorStreamer(self.tokenizer, skip_prompt=True, skip_special_tokens=True)
        arguments = self._arguments([encode_prompt(self.tokenizer, dialogue)], max_tokens)

        def run() -> None:
            try:
                self.model.generate(**arguments, streamer=streamer)
            finally:
                streamer.end()

        Thread(target=run, daemon=True).start()
        yield from streamer

    def _batches(self, dialogues: Sequence[Sequence[Message]], max_tokens: int) -> Iterator[tuple[int, str]]:
        prompts = [encode_prompt(self.tokenizer, dialogue) for dialogue in dialogues]
        order = sorted(range(len(prompts)), key=lambda index: -len(prompts[index]))
        while order:
            size = max(1, _BATCH_TOKENS[self.model.device.type] // (len(prompts[order[0]]) + max_tokens))
            batch, order = order[:size], order[size:]
            arguments = self._arguments([prompts[index] for index in batch], max_tokens)
            answers = self.model.generate(**arguments)[:, arguments["input_ids"].shape[1] :]
            texts = self.tokenizer.batch_decode(answers, skip_special_tokens=True)
            yield from zip(batch, (text.strip().removesuffix("\ufffd") for text in texts), strict=True)

    def _arguments(self, prompts: list[list[int]], max_tokens: int) -> dict[str, Any]:
        """A prompt that leaves no room for the answer loses its beginning."""
        context = context_length(self.model.config)
        max_tokens = min(max_tokens, context // 2)
        kept = [prompt[max_tokens - context :] for prompt in prompts]
        # Padded with their own first token, since the repetition penalty counts padding too.
        width = max(map(len, kept))
        padded = {
            "input_ids": [prompt[:1] * (width - len(prompt)) + prompt for prompt in kept],
            "attention_mask": [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in kept],
        }
        return {name: torch.tensor(values, device=self.model.device) for name, values in padded.items()} | {
            "max_new_tokens": max_tokens,
            "do_sample": False,
            "repetition_penalty": _REPETITION_PENALTY,
            "eos_token_id": stop_token_ids(self.tokenizer),
            "pad_token_id": self.tokenizer.pad_token_id,
        }
