"""Text tokenised once into a memory-mapped file. No token is discarded."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np

from penjing.core.folder import atomic
from penjing.core.records import Line
from penjing.core.tool_text import with_tools_as_text
from penjing.models.examples import Example, encode_dialogues, encode_documents
from penjing.models.load import Tokenizer


def write_tokens(records: Iterable[Line], tokenizer: Tokenizer, path: Path) -> None:
    """Records follow each other, each after a separator. A dialogue is written in the chat template."""
    remaining = iter(records)
    with atomic(path) as scratch, scratch.open("wb") as file:
        while part := list(islice(remaining, 512)):
            documents = encode_documents(tokenizer, [record.get("text", "") for record in part])
            dialogues = iter(
                encode_dialogues(tokenizer, [with_tools_as_text(record) for record in part if "text" not in record])
            )
            for record, ids in zip(part, documents, strict=True):
                pieces = [ids] if "text" in record else [ids, next(dialogues).ids]
                file.write(np.concatenate(pieces).astype(_dtype(tokenizer)).tobytes())


class Shard:
    """A token file as windows that overlap by one token. The last starts early, to be as long, and labels only what
    is new.
    """

    def __init__(self, path: Path, tokenizer: Tokenizer, context: int) -> None:
        dtype = _dtype(tokenizer)
        self.ids = np.memmap(path, dtype, mode="r") if path.stat().st_size else np.zeros(0, dtype)
        self.context = context

    def __len__(self) -> int:
        return -(-max(len(self.ids) - 1, 0) // self.context)

    def __getitem__(self, window: int) -> Example:
        end = min((window + 1) * self.context + 1, len(self.ids))
        start = max(end - self.context - 1, 0)
        return Example(self.ids[start:end], np.arange(start, end) > window * self.context)

    def spread(self, most: int) -> list[Example]:
        """At most so many windows, evenly from first to last."""
        return [self[int(window)] for window in np.linspace(0, len(self) - 1, min(most, len(self))).round()]


def _dtype(tokenizer: Tokenizer) -> type[np.unsignedinteger]:
    return np.uint16 if len(tokenizer) <= 1 << 16 else np.uint32
