"""Records as examples or pairs for tuning, cut to the context."""

from collections import Counter
from collections.abc import Iterator, Sequence

from penjing.core.records import Line
from penjing.core.tool_text import with_tools_as_text
from penjing.models.examples import Example, Pair, encode_dialogues, encode_documents, windows
from penjing.models.load import Tokenizer

_RECORDS_AT_ONCE = 2048


class Encoder:
    """Each example comes after the id of its record."""

    def __init__(self, tokenizer: Tokenizer, context: int, opener: int | None = None) -> None:
        """`opener` opens each document, in place of the usual token."""
        self.tokenizer, self.context, self.opener = tokenizer, context, opener
        self.counts = Counter(truncated=0, too_long=0)
        """Dialogues that lost the end of their answer, and those that would keep none of it."""

    def examples(self, records: Sequence[Line]) -> Iterator[tuple[str, Example]]:
        for start in range(0, len(records), _RECORDS_AT_ONCE):
            part = records[start : start + _RECORDS_AT_ONCE]
            documents = [record for record in part if "text" in record]
            encoded = encode_documents(self.tokenizer, [record["text"] for record in documents])
            for record, ids in zip(documents, encoded, strict=True):
                ids[0] = ids[0] if self.opener is None else self.opener
                yield from ((record.get("id", ""), window) for window in windows(ids, self.context))
            dialogues = [record for record in part if "text" not in record]
            encoded_dialogues = encode_dialogues(self.tokenizer, [*map(with_tools_as_text, dialogues)])
            for record, whole in zip(dialogues, encoded_dialogues, strict=True):
                yield from ((record.get("id", ""), example) for example in self._fitted(whole))

    def pairs(self, records: Sequence[Line]) -> Iterator[tuple[str, Pair]]:
        """Only the last answer is labelled."""
        for record in records:
            prompt = [message | {"weight": 0} for message in with_tools_as_text({"messages": record["prompt"]})]
            wholes = encode_dialogues(self.tokenizer, [prompt + record[side] for side in ("chosen", "rejected")])
            if answers := self._fitted(*wholes):
                yield record["id"], Pair(answers[0], answers[1])

    def _fitted(self, *wholes: Example) -> list[Example]:
        examples = [whole.head(self.context + 1) for whole in wholes]
        usable = all(example.labels for example in examples)
        cut = any(example.labels < whole.labels for example, whole in zip(examples, wholes, strict=True))
        self.counts["truncated" if usable else "too_long"] += cut
        return examples if usable else []
