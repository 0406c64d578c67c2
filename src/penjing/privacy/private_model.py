"""A model that is sent only masked text, and whose replies are masked before they are kept."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from penjing.core.cache import cached
from penjing.core.packs import Packs
from penjing.core.records import Dialogue, Turn
from penjing.models.generate import Chooser, generator
from penjing.models.names import ModelLike
from penjing.models.replies import Fault, Reply
from penjing.privacy.mask import mask_all

_CHOSEN_AT_ONCE = 128


class PrivateModel:
    def __init__(self, model: ModelLike, packs: Packs | None, cache: Path | None = None, alone: bool = True) -> None:
        """With `cache`, a file that keeps each reply, an interrupted run pays for nothing twice.

        `packs` is None only for published text, such as a benchmark's, which is sent as it is.
        """
        self.model, self.packs, self.cache = generator(model, alone), packs, cache
        self.unusable: Counter[str] = Counter()
        """The replies that could not be used, by their fault. They are not cached."""

    def answer(
        self, dialogues: Sequence[Dialogue], max_tokens: int, parses: Callable[[str], object] | None = None
    ) -> list[str | None]:
        """The greedy next answer of each dialogue, or None.

        An answer that is to be parsed must be whole. Any other may end at `max_tokens`.
        """

        def fault_of(reply: Reply) -> Fault | None:
            if not parses:
                return None if reply.fault == Fault.CUT and reply.text else reply.fault
            return reply.fault or (None if parses(reply.text) else Fault.UNPARSABLE)

        def ask(missing: list[int]) -> Iterator[Mapping[int, bytes]]:
            for batch in self.model.batches([masked[position].messages for position in missing], max_tokens):
                self.unusable.update(str(fault) for reply in batch.values() if (fault := fault_of(reply)))
                usable = {missing[n]: reply.text for n, reply in batch.items() if not fault_of(reply)}
                # A reply is masked with its dialogue, which may announce the detail that it gives.
                whole = [Dialogue([*masked[n].turns, Turn("assistant", text)]) for n, text in usable.items()]
                replies = [dialogue.turns[-1].content.encode() for dialogue in self.masked(whole)]
                yield dict(zip(usable, replies, strict=True))

        masked = self.masked(dialogues)
        replies = cached(self.cache, *self._requests(masked, max_tokens), ask, "ask")
        return [None if reply is None else reply.decode() for reply in replies]

    def choose(
        self, dialogues: Sequence[Dialogue], options: Sequence[str], max_tokens: int, parses: Callable[[str], object]
    ) -> list[str | None]:
        """A local model's likeliest option. Any other model can only be asked, and may answer anything."""
        if not isinstance(model := self.model, Chooser):
            return self.answer(dialogues, max_tokens, parses)

        def ask(missing: list[int]) -> Iterator[Mapping[int, bytes]]:
            for start in range(0, len(missing), _CHOSEN_AT_ONCE):
                part = missing[start : start + _CHOSEN_AT_ONCE]
                chosen = model.choose([masked[position].messages for position in part], options)
                yield dict(zip(part, map(str.encode, chosen), strict=True))

        masked = self.masked(dialogues)
        return [(reply or b"").decode() for reply in cached(self.cache, *self._requests(masked, options), ask, "ask")]

    def masked(self, dialogues: Sequence[Dialogue]) -> Sequence[Dialogue]:
        return dialogues if self.packs is None else mask_all(dialogues, self.packs)

    def _requests(self, dialogues: Sequence[Dialogue], options: object) -> tuple[str, list[str]]:
        return f"{self.model.version} {options}", [json.dumps(dialogue.turns) for dialogue in dialogues]
