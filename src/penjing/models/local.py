"""Batched and streamed generation with a local model."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from threading import Lock, Thread
from typing import Any

import torch
from transformers import GenerationConfig, TextIteratorStreamer

from penjing.core.progress import say
from penjing.core.records import Message
from penjing.models.choose import likeliest
from penjing.models.examples import encode_prompt, stop_token_ids
from penjing.models.hardware import compute_dtype
from penjing.models.load import Model, context_length, load_config, load_model, load_tokenizer
from penjing.models.names import model_fingerprint
from penjing.models.replies import JsonSchema, Reply

_BATCH_TOKENS = {"cpu": 8192, "cuda": 65536}
_REPETITION_PENALTY = 1.1


class LocalGenerator:
    def __init__(self, name: str) -> None:
        self.name, self.tokenizer = name, load_tokenizer(name)
        self._context, self._busy = context_length(load_config(name)), Lock()
        self.version = model_fingerprint(name)

    @cached_property
    def model(self) -> Model:
        model = load_model(self.name, compute_dtype())
        model.generation_config = GenerationConfig()  # Every model decodes alike, so that answers can be compared.
        return model

    def generate(self, dialogues: Sequence[Sequence[Message]], max_tokens: int) -> list[str]:
        answers = {index: reply.text for batch in self.batches(dialogues, max_tokens) for index, reply in batch.items()}
        return [answers[index] for index in range(len(dialogues))]

    def choose(self, dialogues: Sequence[Sequence[Message]], options: Sequence[str]) -> list[str]:
        """The likeliest of `options` as each dialogue's answer, which even a model that obeys no format can give."""
        self._prompts(dialogues, 1)
        return likeliest(self.model, self.tokenizer, dialogues, options)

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

    def _prompts(self, dialogues: Sequence[Sequence[Message]], max_tokens: int) -> list[list[int]]:
        """Also says how many are too long."""
        prompts, room = [encode_prompt(self.tokenizer, dialogue) for dialogue in dialogues], self._room(max_tokens)[0]
        if cut := sum(len(prompt) > room for prompt in prompts):
            say(f"{self.name}: {cut:,} of {len(dialogues):,} prompts are over {room:,} tokens, and lose their start.")
        return prompts

    def _room(self, max_tokens: int) -> tuple[int, int]:
        """The context, shared between the prompt and the answer."""
        answer = min(max_tokens, self._context // 2)
        return self._context - answer, answer

    def batches(
        self, dialogues: Sequence[Sequence[Message]], max_tokens: int, schema: JsonSchema | None = None
    ) -> Iterator[dict[int, Reply]]:
        prompts = self._prompts(dialogues, max_tokens)
        order = sorted(range(len(prompts)), key=lambda index: -len(prompts[index]))
        while order:
            size = max(1, _BATCH_TOKENS[self.model.device.type] // (len(prompts[order[0]]) + max_tokens))
            batch, order = order[:size], order[size:]
            arguments = self._arguments([prompts[index] for index in batch], max_tokens)
            with self._busy:
                answers = self.model.generate(**arguments)[:, arguments["input_ids"].shape[1] :]
            texts = self.tokenizer.batch_decode(answers, skip_special_tokens=True)
            yield {index: Reply(text.strip().removesuffix("\ufffd")) for index, text in zip(batch, texts, strict=True)}

    def _arguments(self, prompts: list[list[int]], max_tokens: int) -> dict[str, Any]:
        """A prompt that leaves no room for the answer loses its beginning."""
        room, max_tokens = self._room(max_tokens)
        kept = [prompt[-room:] for prompt in prompts]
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
