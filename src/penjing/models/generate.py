"""Generate answers: from a local model, one on a server, or a function."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Protocol, runtime_checkable

from penjing.core.records import Message
from penjing.models.names import ModelLike, is_function, is_remote, local_name, model_fingerprint
from penjing.models.replies import GREEDY, JsonSchema, Reply, Sampling, as_reply

Dialogues = Sequence[Sequence[Message]]


class Generator(Protocol):
    version: str
    """It changes whenever the answers may."""

    def batches(
        self, dialogues: Dialogues, max_tokens: int, schema: JsonSchema | None = None
    ) -> Iterator[dict[int, Reply]]:
        """The greedy next answer of each dialogue, by its index, as they come. A server may hold it to a `schema`."""

    def stream(self, dialogue: Sequence[Message], max_tokens: int, sampling: Sampling = GREEDY) -> Iterator[Reply]:
        """One answer, piece by piece. The last piece has the fault, if there is one."""


@runtime_checkable
class Chooser(Protocol):
    def choose(self, dialogues: Dialogues, options: Sequence[str]) -> list[str]:
        """The likeliest option as each answer. Only a local model can tell."""


class FunctionGenerator:
    def __init__(self, function: Callable[[Sequence[Message]], str]) -> None:
        self.function, self.version = function, uuid.uuid4().hex  # Nothing tells whether a function has changed.

    def batches(
        self, dialogues: Dialogues, max_tokens: int, schema: JsonSchema | None = None
    ) -> Iterator[dict[int, Reply]]:
        return ({index: as_reply(self.function(dialogue))} for index, dialogue in enumerate(dialogues))

    def stream(self, dialogue: Sequence[Message], max_tokens: int, sampling: Sampling = GREEDY) -> Iterator[Reply]:
        yield as_reply(self.function(dialogue))


def generator(model: ModelLike, alone: bool = True) -> Generator:
    """`alone` says that the command talks to no other server."""
    if is_remote(model):
        from penjing.models.remote import RemoteGenerator

        return RemoteGenerator(str(model), alone)
    if is_function(model):
        return FunctionGenerator(model)
    name = local_name(model)
    return _local(name, model_fingerprint(name))


@lru_cache(maxsize=1)
def _local(name: str, version: str) -> Generator:
    from penjing.models.local import LocalGenerator

    return LocalGenerator(name)
