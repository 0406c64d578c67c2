"""Text as tokens, with a label on each token that is to be learned or scored."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from jinja2 import TemplateError
from numpy.typing import NDArray

from penjing.core.errors import InputError
from penjing.core.records import Message
from penjing.models.load import Tokenizer

_SLOT = re.compile("\ue000([0-9]+)\ue001")
_NO_THINKING = "{%- set enable_thinking = false -%}"


class Example(NamedTuple):
    ids: NDArray[np.integer]
    labelled: NDArray[np.bool_]
    """Whether each token is predicted. The first never is."""

    @classmethod
    def whole(cls, ids: NDArray[np.integer]) -> "Example":
        return cls(ids, np.arange(len(ids)) > 0)

    @property
    def labels(self) -> int:
        return int(self.labelled.sum())

    def head(self, tokens: int) -> "Example":
        """At most so many tokens, and none after the last label."""
        end = int(np.flatnonzero(self.labelled[:tokens]).max(initial=0)) + 1
        return Example(self.ids[:end], self.labelled[:end])


@dataclass
class Pair:
    """A better and a worse answer to one prompt. In a batch it counts as one label."""

    chosen: Example
    rejected: Example
    reference: float = 0
    """By how many nats the model preferred `chosen` before training."""
    labels = 1

    @cached_property
    def ids(self) -> NDArray[np.integer]:
        return np.concatenate([self.chosen.ids, self.rejected.ids])


def windows(ids: NDArray[np.integer], context: int) -> Iterator[Example]:
    """Pieces that overlap by one token, so that every token but the first is predicted once."""
    return (Example.whole(ids[start : start + context + 1]) for start in range(0, len(ids) - 1, context))


def document_token(tokenizer: Tokenizer) -> int:
    """The token that stood between documents in pre-training. A chat model's `bos` and `eos` mark turns."""
    if (text_end := tokenizer.get_added_vocab().get("<|endoftext|>")) is not None and not tokenizer("").input_ids:
        return int(text_end)
    return int(tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id)


def encode_documents(tokenizer: Tokenizer, texts: Sequence[str]) -> list[NDArray[np.int32]]:
    """Each after the token that separates documents, which gives the first word something to follow."""
    start = document_token(tokenizer)
    defused = [_defuse(tokenizer, text) for text in texts]
    encoded = tokenizer.backend_tokenizer.encode_batch_fast(defused, add_special_tokens=False)
    return [np.array([start, *each.ids], dtype=np.int32) for each in encoded]


def encode_dialogues(tokenizer: Tokenizer, dialogues: Sequence[Sequence[Message]]) -> list[Example]:
    """Labels fall on the assistant's words and the token that ends its turn, whatever the chat template."""
    rendered = [_render(tokenizer, messages, prompt=False) for messages in dialogues]
    encoded = tokenizer.backend_tokenizer.encode_batch([text for text, _ in rendered], add_special_tokens=False)
    examples = []
    for encoding, (_, answers) in zip(encoded, rendered, strict=True):
        starts, ends = np.array(encoding.offsets).reshape(-1, 2).T
        labelled = np.zeros(len(starts), dtype=bool)
        for start, end in answers:
            labelled |= (ends > start) & (starts < end)
        labelled[:1] = False
        examples.append(Example(np.array(encoding.ids, dtype=np.int32), labelled))
    return examples


def encode_prompt(tokenizer: Tokenizer, messages: Sequence[Message]) -> list[int]:
    return list(tokenizer.backend_tokenizer.encode(prompt_text(tokenizer, messages), add_special_tokens=False).ids)


def prompt_text(tokenizer: Tokenizer, messages: Sequence[Message]) -> str:
    return _render(tokenizer, messages, prompt=True)[0]


def turn_end_token(tokenizer: Tokenizer) -> int:
    (example,) = encode_dialogues(
        tokenizer, [[Message(role="user", content="?"), Message(role="assistant", content="!")]]
    )
    last = int(example.ids[example.labelled][-1])
    return last if last in tokenizer.added_tokens_decoder else int(tokenizer.eos_token_id)


def stop_token_ids(tokenizer: Tokenizer) -> list[int]:
    """The end of a text, and the end of an assistant's turn."""
    text_end = tokenizer.get_added_vocab().get("<|endoftext|>", tokenizer.eos_token_id)
    return sorted({tokenizer.eos_token_id, text_end, turn_end_token(tokenizer)})


def set_thinking(tokenizer: Tokenizer, allowed: bool) -> None:
    """A model that was tuned without thinking must be served so, and runtimes turn it on by default."""
    template = tokenizer.chat_template.removeprefix(_NO_THINKING)
    tokenizer.chat_template = template if allowed or "enable_thinking" not in template else _NO_THINKING + template


def _render(tokenizer: Tokenizer, messages: Sequence[Message], prompt: bool) -> tuple[str, list[tuple[int, int]]]:
    """The template's text, and where each answer stands in it.

    The template is rendered around numbered slots. That finds the answers even when it has no generation tags, or
    writes earlier turns differently from the last.
    """
    text, answers = "", []
    pieces = _skeleton(tokenizer, tuple(message["role"] for message in messages), prompt)
    for before, slot, after in zip(pieces[::2], pieces[1::2], pieces[2::2], strict=False):
        message = messages[int(slot)]
        if message["content"].startswith("<think>"):  # In place of the empty reasoning that some templates write.
            before = before.removesuffix("<think>\n\n</think>\n\n")
        start = len(text := text + before)
        text += _defuse(tokenizer, message["content"].strip())
        if message["role"] == "assistant" and message.get("weight") != 0:
            closing = _control_tokens(tokenizer).search(after)
            answers.append(
                (start, len(text) + (closing.end() if closing and not after[: closing.start()].strip() else 0))
            )
    return text + pieces[-1], answers


@lru_cache(maxsize=512)
def _skeleton(tokenizer: Tokenizer, roles: tuple[str, ...], prompt: bool) -> list[str]:
    slots = [{"role": role, "content": f"\ue000{number}\ue001"} for number, role in enumerate(roles)]
    options = {"tokenize": False, "add_generation_prompt": prompt, "enable_thinking": False}
    attempts = [slots]
    if roles[0] == "system" and len(roles) > 1:  # Some templates refuse the role: then it opens the first question.
        attempts.append([{"role": "user", "content": f"{slots[0]['content']}\n\n{slots[1]['content']}"}, *slots[2:]])
    for attempt in attempts:
        try:
            return _SLOT.split(tokenizer.apply_chat_template(attempt, **options))
        except TemplateError as error:
            cause = error
    raise InputError(f"{tokenizer.name_or_path}: its chat template refuses this dialogue: {cause}.")


@lru_cache(maxsize=16)
def _control_tokens(tokenizer: Tokenizer) -> re.Pattern[str]:
    tokens = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
    return re.compile("|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)")


def _defuse(tokenizer: Tokenizer, text: str) -> str:
    """A control token that a record quotes stays text: a zero-width space breaks it."""
    return _control_tokens(tokenizer).sub(lambda token: f"{token[0][0]}\u200b{token[0][1:]}", text)
