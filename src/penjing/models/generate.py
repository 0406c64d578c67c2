"""Generate answers, from a local model or a remote one."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Protocol, runtime_checkable

from penjing.core.folder import StrPath
from penjing.core.records import Message
from penjing.models.names import is_remote, local_name, model_fingerprint
from penjing.models.replies import ReplyCache

Dialogues = Sequence[Sequence[Message]]


class Generator(Protocol):
    def generate(self, dialogues: Dialogues, max_tokens: int) -> list[str]:
        """The greedy next answer of each dialogue; empty where the model gave none."""

    def stream(self, dialogue: Sequence[Message], max_tokens: int) -> Iterator[str]:
        """One answer, piece by piece."""


@runtime_checkable
class Chooser(Protocol):
    def choose(self, dialogues: Dialogues, options: Sequence[str]) -> list[str]:
        """The likeliest option as each answer. Only a local model can tell."""


def generator(model: StrPath, cache: Path | None = None) -> Generator:
    """With `cache`, a file that keeps each answer, an interrupted run pays for nothing twice."""
    if is_remote(model):
        from penjing.models.remote import RemoteGenerator

        return RemoteGenerator(str(model), ReplyCache(cache, str(model)))
    name = local_name(model)
    return _local(name, model_fingerprint(name), cache)


@lru_cache(maxsize=1)
def _local(name: str, version: str, cache: Path | None) -> Generator:
    from penjing.models.local import LocalGenerator

    return LocalGenerator(name, ReplyCache(cache, version))
