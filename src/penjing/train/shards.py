"""Text tokenised once into a memory-mapped file. No token is discarded."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from penjing.core.folder import atomic, read_jsonl
from penjing.core.records import Line
from penjing.core.tool_text import with_tools_as_text
from penjing.models.examples import Example, encode_dialogues, encode_documents
from penjing.models.load import Tokenizer


def write_tokens(records: Iterable[Line], tokenizer: Tokenizer, path: Path) -> None:
    """Records follow each other, each after a separator. A dialogue is written in the chat template.

    A list beside the file gives each record's id and its number of tokens.
    """
    remaining = iter(records)
    with atomic(path) as scratch, scratch.open("wb") as file, _list_of(path).open("w", encoding="utf-8") as listed:
        while part := list(islice(remaining, 512)):
            documents = encode_documents(tokenizer, [record.get("text", "") for record in part])
            dialogues = iter(
                encode_dialogues(tokenizer, [with_tools_as_text(record) for record in part if "text" not in record])
            )
            for record, ids in zip(part, documents, strict=True):
                pieces = [ids] if "text" in record else [ids, next(dialogues).ids]
                file.write(np.concatenate(pieces).astype(_dtype(tokenizer)).tobytes())
                listed.write(json.dumps([record.get("id"), sum(map(len, pieces))]) + "\n")


class Shard:
    """A token file as windows that overlap by one token. The last starts early, to be as long, and labels only what
    is new.
    """

    def __init__(self, path: Path, tokenizer: Tokenizer, context: int) -> None:
        dtype = _dtype(tokenizer)
        self.ids = np.memmap(path, dtype, mode="r") if path.stat().st_size else np.zeros(0, dtype)
        self.context, self.path = context, path

    def __len__(self) -> int:
        return -(-max(len(self.ids) - 1, 0) // self.context)

    def __getitem__(self, window: int) -> Example:
        end = min((window + 1) * self.context + 1, len(self.ids))
        start = max(end - self.context - 1, 0)
        return Example(self.ids[start:end], np.arange(start, end) > window * self.context)

    def records_in(self, times: NDArray[np.integer]) -> Iterator[tuple[str, int]]:
        """Given how often each window was trained on: each record of which any part was, and at most how often."""
        start = 0
        for record, tokens in read_jsonl(_list_of(self.path)):
            if seen := times[start // self.context : (start + tokens - 2) // self.context + 1].max(initial=0):
                yield record, int(seen)
            start += tokens

    def spread(self, most: int) -> list[Example]:
        """At most so many windows, evenly from first to last."""
        return [self[int(window)] for window in np.linspace(0, len(self) - 1, min(most, len(self))).round()]


def is_written(path: Path) -> bool:
    return path.exists() and _list_of(path).exists()


def _list_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.jsonl")


def _dtype(tokenizer: Tokenizer) -> type[np.unsignedinteger]:
    return np.uint16 if len(tokenizer) <= 1 << 16 else np.uint32
