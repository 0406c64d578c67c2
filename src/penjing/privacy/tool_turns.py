"""Mask turns among which some are JSON: tool calls and their results.

Each value is masked as text, after its key, so that escapes hide nothing and the JSON stays valid.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import polars as pl

from penjing.core.packs import Packs
from penjing.privacy.details import mask_column

_JSON_ROLES = ["tool_call", "tool"]


def mask_turns(turns: pl.DataFrame, packs: Packs) -> pl.DataFrame:
    """From each turn's `record`, `role` and `text`, its masked `text` and its `tags`."""
    if not turns["role"].is_in(_JSON_ROLES).any():
        return mask_column(turns["text"], packs, turns["record"])
    rows, pieces = turns.select("record", "role", "text").rows(), list[tuple[int, str]]()
    for record, role, text in rows:
        _with_each_piece(role, text, partial(_collected, pieces, record))
    table = pl.DataFrame(pieces, {"record": pl.UInt32, "text": pl.String}, orient="row")
    masked, results = mask_column(table["text"], packs, table["record"]).iter_rows(), []
    for _, role, text in rows:
        tags: list[str] = []
        results.append((_with_each_piece(role, text, partial(_next_masked, masked, tags)), tags))
    return pl.DataFrame(results, {"text": pl.String, "tags": pl.List(pl.String)}, orient="row")


def _collected(pieces: list[tuple[int, str]], record: int, piece: str) -> str:
    pieces.append((record, piece))
    return piece


def _next_masked(masked: Iterator[tuple[Any, ...]], tags: list[str], _: str) -> str:
    text, own = next(masked)
    tags += own
    return str(text)


def _with_each_piece(role: str, text: str, change: Callable[[str], str]) -> str:
    def changed(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {change(name): changed(own, name) for name, own in value.items()}
        if isinstance(value, list):
            return [changed(own, key) for own in value]
        if isinstance(inner := _parsed(value), dict | list):
            return json.dumps(changed(inner), ensure_ascii=False)
        label = f"{key.replace('_', ' ')}: " if key else ""
        after = change(f"{label}{value}").removeprefix(label)
        return value if after == str(value) else after

    if role == "tool_call" and isinstance(calls := _parsed(text), list):  # A function's name is no person's.
        return json.dumps([call | {"arguments": changed(call["arguments"])} for call in calls], ensure_ascii=False)
    return str(changed(text)) if role == "tool" else change(text)


def _parsed(value: Any) -> Any:
    with suppress(ValueError, TypeError, RecursionError):
        return json.loads(value)
    return None
