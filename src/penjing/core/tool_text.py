"""Tool calls as plain text, in the tags that Qwen and Hermes use, for templates and formats that know no tools."""

import json
from contextlib import suppress
from typing import Any

from penjing.core.records import Line, Message


def with_tools_as_text(record: Line) -> list[Message]:
    """Only system, user and assistant are left, and they take turns."""
    messages: list[Message] = record["messages"]
    if "tools" not in record and not any("tool_calls" in each or each["role"] == "tool" for each in messages):
        return messages
    plain: list[Message] = []
    if tools := record.get("tools"):
        plain.append(Message(role="system", content=_tagged("tools", tools)))
    for message in messages:
        role, parts = message["role"], [message["content"]]
        if role == "tool":
            role, parts = "user", [_tagged("tool_response", message["content"])]
        parts += [_tagged("tool_call", _parsed(call["function"])) for call in message.get("tool_calls", ())]
        if plain and plain[-1]["role"] == role:
            parts.insert(0, plain.pop()["content"])
        plain.append(Message(role=role, content="\n".join(filter(None, parts))))
        if "weight" in message:
            plain[-1]["weight"] = message["weight"]
    return plain


def _parsed(function: dict[str, Any]) -> dict[str, Any]:
    with suppress(ValueError):
        return function | {"arguments": json.loads(function["arguments"])}
    return function


def _tagged(tag: str, value: Any) -> str:
    return f"<{tag}>\n{value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}\n</{tag}>"
