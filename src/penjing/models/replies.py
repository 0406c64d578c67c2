"""What a model's reply may be, and how an OpenAI-compatible server is asked for one."""

import re
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from penjing.core.records import Message

JsonSchema = dict[str, Any]
_THINKING = re.compile(r"(?s)^(?:.*</think>|\s*<think>.*)")


class Fault(StrEnum):
    EMPTY = "empty"
    CUT = "cut"
    REFUSED = "refused"
    UNPARSABLE = "unparsable"
    MISSING = "missing"
    """From a batch's results."""


class Sampling(NamedTuple):
    temperature: float = 0
    """With 0, always the likeliest token."""
    top_p: float = 1
    seed: int | None = None


GREEDY = Sampling()


class Reply(NamedTuple):
    text: str
    fault: Fault | None = None
    """With `REFUSED`, the text is the server's message."""


def as_reply(text: str | None, cut: bool = False) -> Reply:
    """Without the thinking that some models put first."""
    answer = _THINKING.sub("", text or "").strip()
    return Reply(answer, Fault.CUT if cut else None if answer else Fault.EMPTY)


def reply_in(completion: Any) -> Reply:
    """The reply in a chat completion's body."""
    try:
        choice = completion["choices"][0]
        message, ending = choice["message"], choice.get("finish_reason")
        if message.get("refusal") or ending == "content_filter":
            return Reply(str(message.get("refusal") or ending), Fault.REFUSED)
        return as_reply(message.get("content"), cut=ending == "length")
    except (LookupError, TypeError, AttributeError):
        return Reply("", Fault.UNPARSABLE)


def request_body(name: str, dialogue: Sequence[Message], max_tokens: int, schema: JsonSchema | None) -> dict[str, Any]:
    body = {"model": name, "messages": list(dialogue), "max_tokens": max_tokens, "temperature": 0}
    if schema:
        shape = {"name": schema["title"], "schema": schema, "strict": True}
        body["response_format"] = {"type": "json_schema", "json_schema": shape}
    return body


def unusable_replies(faults: Mapping[str, int]) -> str:
    counts = ", ".join(f"{count:,} {fault}" for fault, count in faults.items())
    return f"{sum(faults.values()):,} replies could not be used ({counts}). Run the command again to ask once more."
