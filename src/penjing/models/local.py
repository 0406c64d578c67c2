"""Batched and streamed generation with a local model. Every model decodes alike, so that answers can be compared."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from threading import Lock

from tokenizers.decoders import DecodeStream

from penjing.core.progress import progress, say
from penjing.core.records import Message
from penjing.models.attention import suits, use_own_attention
from penjing.models.choose import likeliest
from penjing.models.decode import decode
from penjing.models.examples import encode_prompt, stop_token_ids
from penjing.models.hardware import compute_dtype
from penjing.models.load import Model, context_length, load_config, load_model, load_tokenizer
from penjing.models.names import model_fingerprint
from penjing.models.replies import GREEDY, Fault, JsonSchema, Reply, Sampling

Dialogues = Sequence[Sequence[Message]]


class LocalGenerator:
    def __init__(self, name: str) -> None:
        self.name, self.tokenizer = name, load_tokenizer(name)
        self._context, self._busy = context_length(load_config(name)), Lock()
        self._stops, self.version = set(stop_token_ids(self.tokenizer)), model_fingerprint(name)

    @cached_property
    def model(self) -> Model:
        model = load_model(self.name, compute_dtype())
        if suits(model.config):
            use_own_attention(model)
        return model

    def generate(self, dialogues: Dialogues, max_tokens: int) -> list[Reply]:
        replies: dict[int, Reply] = {}
        with progress("answer", len(dialogues), "questions") as advance:
            for batch in self.batches(dialogues, max_tokens):
                replies |= batch
                advance(len(batch))
        return [replies[index] for index in range(len(dialogues))]

    def choose(self, dialogues: Dialogues, options: Sequence[str]) -> list[str]:
        """The likeliest of `options` as each dialogue's answer, which even a model that obeys no format can give."""
        self._prompts(dialogues, 1)
        return likeliest(self.model, self.tokenizer, dialogues, options)

    def stream(self, dialogue: Sequence[Message], max_tokens: int, sampling: Sampling = GREEDY) -> Iterator[Reply]:
        pieces = DecodeStream(skip_special_tokens=True)
        for step in self._steps([dialogue], max_tokens, sampling):
            if step[0] in self._stops:
                return
            yield Reply(pieces.step(self.tokenizer.backend_tokenizer, step[0]) or "")
        yield Reply("", Fault.CUT)

    def batches(
        self, dialogues: Dialogues, max_tokens: int, schema: JsonSchema | None = None
    ) -> Iterator[dict[int, Reply]]:
        answers, most = defaultdict[int, list[int]](list), min(max_tokens, self._context // 2)
        for step in self._steps(dialogues, max_tokens, GREEDY):
            ended = {}
            for index, token in step.items():
                answers[index].append(token)
                if token in self._stops or len(answers[index]) == most:
                    text = self.tokenizer.decode(answers.pop(index), skip_special_tokens=True)
                    text = text.strip().removesuffix("\ufffd")
                    ended[index] = Reply(text, Fault.CUT if text and token not in self._stops else None)
            if ended:
                yield ended

    def _steps(self, dialogues: Dialogues, max_tokens: int, sampling: Sampling) -> Iterator[dict[int, int]]:
        """An answer takes at most half of the context. Threads take turns, a step at a time."""
        if not dialogues:
            return
        max_tokens = min(max_tokens, self._context // 2)
        with self._busy:
            steps = decode(self.model, self._prompts(dialogues, max_tokens), max_tokens, self._stops, sampling)
        while True:
            with self._busy:
                step = next(steps, None)
            if step is None:
                return
            yield step

    def _prompts(self, dialogues: Dialogues, max_tokens: int) -> list[list[int]]:
        """One that leaves no room for the answer loses its start."""
        prompts, room = [encode_prompt(self.tokenizer, dialogue) for dialogue in dialogues], self._context - max_tokens
        if cut := sum(len(prompt) > room for prompt in prompts):
            say(f"{self.name}: {cut:,} of {len(dialogues):,} prompts are over {room:,} tokens, and lose their start.")
        return [prompt[-room:] for prompt in prompts]
