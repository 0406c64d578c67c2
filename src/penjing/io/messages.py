"""A value as turns: a list of messages, a transcript, or an answer with its reasoning."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import groupby, pairwise
from typing import Any

from penjing.core.errors import InputError
from penjing.core.records import SPEAKERS, Role, Turn
from penjing.io.layouts import ANSWERERS, ASKERS, SPEAKER, UTTERANCE, plain_name, usual

IMAGE = "image"
"""Among what is left out, it holds its record back."""
_ROLES: dict[str, Role] = dict.fromkeys(ASKERS.split(), "user")
_ROLES |= dict.fromkeys(ANSWERERS.split(), "assistant")
_ROLES |= dict.fromkeys(("system", "developer", "系统"), "system")
_TOOL_ROLES: dict[str, Role] = {"tool": "tool", "function": "tool", "observation": "tool", "functioncall": "tool_call"}
_PREFIXED = re.compile(r"\s*(?:[\[【](\w{1,16})[\]】][:：]?|(?:#{2,3} ?|\*\*)?(\w{1,16}) ?[:：](?:\*\*)?)\s*")
_MARKERS = {
    r"(?:<\|im_start\|>|<start_of_turn>|<\|start_header_id\|>|<\|)(user|assistant|system|model|tool)(?:\|>)?": (
        r"\n\1: "
    ),
    r"\[INST\]\s*<<SYS>>": "\nsystem: ",
    r"\[INST\]|<</SYS>>|### Instruction:": "\nuser: ",
    r"\[/INST\]|### Response:": "\nassistant: ",
    r"<\|(?:im_end|eot_id|end_header_id|end|endoftext|begin_of_text)\|>|<end_of_turn>|</?s>": "",
}
_OPENS_WITH_A_MARKER = re.compile(
    r"\s*(?:<s>|<\|begin_of_text\|>)?\s*(?:<\||<start_of_turn>|\[INST\]|### Instruction:)"
)
_THINKING = re.compile(r"(?s)\s*(?:<think>)?(.*?)</think>(.*)")
_REASONING = ("reasoningcontent", "reasoning", "thinking")


def as_text(value: Any, left_out: set[str]) -> str:
    if isinstance(value, str):
        return value
    if value is None or value != value:  # NaN is how pandas writes a missing value.
        return ""
    if isinstance(value, list):
        return "\n".join(filter(None, (as_text(item, left_out) for item in value)))
    if isinstance(value, dict):
        if IMAGE in str(value.get("type")):
            left_out.add(IMAGE)
            return ""
        for key in ("text", "content", "value"):
            if key in value and not isinstance(value[key], dict):
                return as_text(value[key], left_out)
        raise InputError("a message holds something other than text.")
    return str(value)


def is_filled(value: Any) -> bool:
    return value is not None and value == value and (not isinstance(value, str | list | dict) or bool(value))


def answer_turns(text: str, role: Role = "assistant") -> list[Turn]:
    """Reasoning in think tags becomes a turn of its own."""
    if "think>" not in text:
        return [Turn(role, text)]
    if found := _THINKING.fullmatch(text) if text.lstrip().startswith("<think>") or "<think>" not in text else None:
        return [Turn("reasoning", found[1]), Turn(role, found[2])]
    unclosed = text.lstrip().startswith("<think>")
    return [Turn("reasoning", text.replace("<think>", "", 1)) if unclosed else Turn(role, text)]


def turns_in(value: Any, left_out: set[str]) -> Iterator[Turn]:
    """The names of the messages' fields that are not used are added to `left_out`."""
    value = _parse_cell(value) if isinstance(value, str) else [value] if isinstance(value, dict) else value
    if not isinstance(value, list | None):
        raise InputError("the turns are not a list.")
    value = _results_in_order(_without_overlap(value or [], left_out))
    last: Role = "assistant"
    prefixed = any(isinstance(turn, str) and _prefix(turn) for turn in value[:1])
    for turn in value:
        if isinstance(turn, str):
            other: Role = "assistant" if last == "user" else "user"
            last, text = (_prefix(turn) or (last, turn)) if prefixed else (other, turn)
            yield from answer_turns(text) if last == "assistant" else [Turn(last, text)]
        elif isinstance(turn, list | tuple) and len(turn) == 2:
            yield Turn(SPEAKERS[0], as_text(turn[0], left_out))
            yield from answer_turns(as_text(turn[1], left_out))
        elif isinstance(turn, dict):
            yield from _message(turn, left_out)
        else:
            raise InputError("a turn is neither text nor a message.")


def transcript(text: str) -> list[Turn] | None:
    """The turns of a text that names its speakers, from its first line or under a heading. None for any other text."""
    if _OPENS_WITH_A_MARKER.match(text):
        text = _with_prefixes(text)
    heading, _, rest = text[:400].lstrip().partition("\n")
    headed = not _prefix(heading)
    if headed and (len(heading) > 80 or not _prefix(rest)):
        return None
    lines = text.lstrip().splitlines()
    turns = list(turns_in("\n".join(lines[headed:]), set()))
    if not set(SPEAKERS) <= {turn.role for turn in turns}:
        return None
    return [Turn("user", heading), *turns] if headed else turns


def holds_turns(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return is_message(first) if isinstance(first, dict) else isinstance(first, str) and _prefix(first) is not None


def is_message(value: dict[str, Any]) -> bool:
    return bool(usual([*value], "role from speaker")) or {*map(plain_name, value)} <= _ROLES.keys()


@lru_cache(maxsize=256)
def role_of(name: str) -> Role | None:
    """A Chinese name may be qualified: 患者家属, 王医生."""
    name = plain_name(name)
    return _ROLES.get(name, _ROLES.get(name[-2:]) if len(name) <= 4 and not name.isascii() else None)


def as_json(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


@lru_cache(maxsize=256)
def _fields(keys: tuple[str, ...]) -> tuple[str | None, str | None, tuple[str, ...]]:
    """Which of a message's keys name its speaker and its text, and the others."""
    speaker, text = usual(keys, f"{SPEAKER} id"), usual(keys, UTTERANCE)
    return speaker, text, tuple(key for key in keys if key not in (speaker, text))


def _message(message: dict[str, Any], left_out: set[str]) -> list[Turn]:
    speaker, content, others = _fields(tuple(message))
    name = str(message[speaker]) if speaker else ""
    if content and not others and (role := role_of(name)) and type(text := message[content]) is str:
        return answer_turns(text) if role == "assistant" else [Turn(role, text)]
    if not (role := role_of(name) or _TOOL_ROLES.get(plain_name(name))):
        pair = {key: own for key in message if (own := _ROLES.get(plain_name(key)))}
        if not pair:
            raise InputError("a message is from neither the user, the assistant, the system nor a tool.")
        left_out.update(key for key, value in message.items() if key not in pair and is_filled(value))
        return [Turn(own, as_text(message[key], left_out)) for key, own in pair.items()]
    more = {plain_name(key): message[key] for key in others if is_filled(message[key])}
    calls = more.pop("toolcalls", None) or more.pop("functioncall", None)
    if content is None and not calls:
        raise InputError("a message has no content.")
    value = message[content] if content else None
    marks = [name for name in ("weight", "train", "loss") if is_false(more.get(name)) or more.get(name) == 1]
    unlearned = role in ("assistant", "tool_call") and True in [is_false(more.pop(name)) for name in marks]
    if unlearned and (calls or role == "tool_call"):
        raise InputError("a tool call is marked as not to be learned, which Penjing cannot keep.")
    if role == "tool_call":
        return [Turn(role, _calls(value))]
    text = as_json(value) if role == "tool" and isinstance(value, dict) else as_text(value, left_out)
    turns = [Turn(role, text)]
    if role == "assistant":
        thoughts = [Turn("reasoning", as_text(more.pop(name), left_out)) for name in _REASONING if name in more]
        turns = thoughts + answer_turns(text, "unlearned" if unlearned else role)
        turns += [Turn("tool_call", _calls(calls))] if calls else []
    if more:
        left_out.update(key for key in others if plain_name(key) in more and (role, key) != ("tool", "tool_call_id"))
    return turns


def _calls(given: Any) -> str:
    """In OpenAI's form. The arguments are a string, so that a tag can stand where a number was."""
    try:
        calls = json.loads(given) if isinstance(given, str) else given
        functions = [call.get("function", call) for call in (calls if isinstance(calls, list) else [calls])]
        return as_json([{"name": own["name"], "arguments": as_json(_arguments(own))} for own in functions])
    except (ValueError, LookupError, AttributeError, TypeError):
        raise InputError("a tool call is not valid JSON with a name.") from None


def _arguments(function: dict[str, Any]) -> Any:
    return next((function[name] for name in ("arguments", "args", "input", "parameters") if name in function), {})


def _without_overlap(items: list[Any], left_out: set[str]) -> list[Any]:
    """Some sets give a dialogue as windows of its last few turns, one window for each turn."""
    if not (items and isinstance(items[0], dict) and all(isinstance(it, dict) and "utterances" in it for it in items)):
        return items
    left_out.update(key for item in items for key, value in item.items() if key != "utterances" and is_filled(value))
    windows = [item["utterances"] for item in items]
    later = (window[-1:] if before[1:] == window[:-1] else window for before, window in pairwise(windows))
    return [turn for window in (windows[0], *later) for turn in window if turn]


def _results_in_order(messages: list[Any]) -> list[Any]:
    """The results of calls that ran side by side, in the order of the calls."""
    if not any(isinstance(message, dict) and message.get("tool_call_id") for message in messages):
        return messages
    ordered: list[Any] = []
    for are_results, run in groupby(messages, key=lambda it: isinstance(it, dict) and bool(it.get("tool_call_id"))):
        calls = ordered[-1].get("tool_calls") if are_results and ordered and isinstance(ordered[-1], dict) else None
        places = {call.get("id"): n for n, call in enumerate(calls or ()) if isinstance(call, dict)}
        ordered += sorted(run, key=lambda it: places.get(it["tool_call_id"], 0) if places else 0)
    return ordered


def is_false(value: Any) -> bool:
    """However a table or a program spells it."""
    return str(value).strip().lower() in ("false", "0", "0.0")


def parsed_turns(value: Any) -> Any:
    """A cell that holds messages as JSON, or as pandas writes them, as those messages. Any other value as it is."""
    if isinstance(value, str) and value.startswith("[{"):
        with suppress(InputError):
            return turns if holds_turns(turns := _parse_cell(value)) else value
    return [value] if isinstance(value, dict) and is_message(value) and value else value


def _prefix(turn: str) -> Turn | None:
    found = _PREFIXED.match(turn)
    name = found[1] or found[2] if found else ""
    role: Role | None = "tool" if name == "tool" else role_of(name)
    return None if found is None or role is None else Turn(role, turn[found.end() :])


def _with_prefixes(text: str) -> str:
    for marker, prefix in _MARKERS.items():
        text = re.sub(marker, prefix, text)
    return text.strip()


def _parse_cell(cell: str) -> Any:
    """A list of turns in one cell of a table: as JSON, as pandas writes it, or as a transcript."""
    cell = _with_prefixes(cell) if _OPENS_WITH_A_MARKER.match(cell) else cell
    if not cell.strip():
        return []
    if _prefix(cell):
        lines = cell.strip().splitlines()
        starts = [number for number, line in enumerate(lines) if _prefix(line)]
        return ["\n".join(lines[start:end]).strip() for start, end in pairwise([*starts, len(lines)])]
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(cell)
        except (ValueError, SyntaxError, RecursionError, MemoryError):
            continue
    raise InputError("the turns are not a list.")
