"""A model that is sent only masked text, and whose replies are masked before they are kept."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from penjing.core.cache import cached
from penjing.core.packs import Packs
from penjing.core.records import Dialogue, Turn
from penjing.models.generate import Chooser, generator
from penjing.models.names import ModelLike
from penjing.privacy.mask import mask_all

_CHOSEN_AT_ONCE = 128


class PrivateModel:
    def __init__(self, model: ModelLike, packs: Packs, cache: Path | None = None) -> None:
        """With `cache`, a file that keeps each reply, an interrupted run pays for nothing twice."""
        self.model, self.packs, self.cache = generator(model), packs, cache

    def answer(self, dialogues: Sequence[Dialogue], max_tokens: int) -> list[str]:
        """The greedy next answer of each dialogue; empty where the model gave none."""

        def ask(missing: list[int]) -> Iterator[Mapping[int, bytes]]:
            for batch in self.model.batches([masked[position].messages for position in missing], max_tokens):
                # A reply is masked with its dialogue, which may announce the detail that it gives.
                whole = [Dialogue([*masked[missing[n]].turns, Turn("assistant", text)]) for n, text in batch.items()]
                replies = [dialogue.turns[-1].content.encode() for dialogue in mask_all(whole, self.packs)]
                yield dict(zip((missing[n] for n in batch), replies, strict=True))

        masked = mask_all(dialogues, self.packs)
        return [
            (reply or b"").decode() for reply in cached(self.cache, *self._requests(masked, max_tokens), ask, "ask")
        ]

    def choose(self, dialogues: Sequence[Dialogue], options: Sequence[str], max_tokens: int) -> list[str]:
        """A local model's likeliest option. Any other model can only be asked, and may answer anything."""
        if not isinstance(model := self.model, Chooser):
            return self.answer(dialogues, max_tokens)

        def ask(missing: list[int]) -> Iterator[Mapping[int, bytes]]:
            for start in range(0, len(missing), _CHOSEN_AT_ONCE):
                part = missing[start : start + _CHOSEN_AT_ONCE]
                chosen = model.choose([masked[position].messages for position in part], options)
                yield dict(zip(part, map(str.encode, chosen), strict=True))

        masked = mask_all(dialogues, self.packs)
        return [(reply or b"").decode() for reply in cached(self.cache, *self._requests(masked, options), ask, "ask")]

    def _requests(self, dialogues: Sequence[Dialogue], options: object) -> tuple[str, list[str]]:
        return f"{self.model.version} {options}", [json.dumps(dialogue.turns) for dialogue in dialogues]
