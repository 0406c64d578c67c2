"""Write what trainers read: ChatML messages, LLaMA-Factory's `dataset_info.json`, and copies in other formats."""

from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from penjing.core.folder import atomic, read_jsonl, write_json, write_jsonl
from penjing.core.split import explode_turns, per_record

_SPLITS = ("train", "valid")
_SUFFIXES = {"sharegpt": "sharegpt.jsonl", "alpaca": "alpaca.jsonl", "parquet": "parquet"}
_SHAREGPT_ROLES = {"system": "system", "user": "human", "assistant": "gpt"}
_CHATML = {
    "formatting": "sharegpt",
    "columns": {"messages": "messages"},
    "tags": {
        "role_tag": "role",
        "content_tag": "content",
        "user_tag": "user",
        "assistant_tag": "assistant",
        "system_tag": "system",
    },
}


def json_lines(records: pl.DataFrame, fields: Sequence[str]) -> bytes:
    """One line for each record: its `fields`, and then its `messages` or its `text`."""
    if records.is_empty():
        return b""
    records = records.with_row_index("record")
    system = records.select("record", role=pl.lit("system"), text="system").drop_nulls()
    turns = pl.concat([system, explode_turns(records).select(system.columns)])
    messages = turns.group_by("record").agg(messages=pl.struct("role", content="text"))
    records = records.hstack(per_record(messages, records.height)).with_columns(pl.col("messages").fill_null([]))
    forms = {True: pl.col("turns").list.first().alias("text"), False: pl.col("messages")}
    lines = pl.coalesce(
        pl.when(pl.col("document") == kind).then(pl.struct(*fields, forms[kind]).struct.json_encode())
        for kind in records["document"].unique()
    )
    return bytes(records.select((lines + "\n").str.join("").cast(pl.Binary)).item())


def copy_names(copies: Iterable[str]) -> list[str]:
    return [f"{split}.{_SUFFIXES[copy]}" for split in _SPLITS for copy in copies]


def write_copies(folder: Path, copies: Iterable[str]) -> None:
    info = {}
    for split in _SPLITS:
        source = folder / f"{split}.jsonl"
        layout = (
            _CHATML if "messages" in next(read_jsonl(source), {"messages": []}) else {"columns": {"prompt": "text"}}
        )
        info[f"penjing_{split}"] = {"file_name": source.name, **layout}
        for copy in copies:
            path = folder / f"{split}.{_SUFFIXES[copy]}"
            if copy == "parquet":
                with atomic(path) as scratch:
                    _write_parquet(source, scratch)
            else:
                convert = _sharegpt if copy == "sharegpt" else _alpaca
                write_jsonl(path, (row if "text" in row else convert(row) for row in read_jsonl(source)))
    write_json(folder / "dataset_info.json", info)


def _sharegpt(row: dict[str, Any]) -> dict[str, Any]:
    turns = [{"from": _SHAREGPT_ROLES[message["role"]], "value": message["content"]} for message in row["messages"]]
    return {"id": row["id"], "conversations": turns}


def _alpaca(row: dict[str, Any]) -> dict[str, Any]:
    system, questions, answers = (
        [message["content"] for message in row["messages"] if message["role"] == role] for role in _SHAREGPT_ROLES
    )
    *history, (question, answer) = zip(questions, answers, strict=True)
    return {
        "id": row["id"],
        "instruction": question,
        "input": "",
        "output": answer,
        "system": "".join(system),
        "history": history,
    }


def _write_parquet(source: Path, path: Path) -> None:
    columns: dict[str, Any] = {
        "messages": pl.List(pl.Struct({"role": pl.String, "content": pl.String})),
        "text": pl.String,
    }
    present = set(chain.from_iterable(read_jsonl(source))) or {"messages"}
    schema = pl.Schema({"id": pl.String} | {name: kind for name, kind in columns.items() if name in present})
    with source.open("rb") as lines:  # Polars would read a path such as out[v2] as a pattern.
        rows = pl.scan_ndjson(lines, schema=schema) if source.stat().st_size else pl.LazyFrame(schema=schema)
        rows.sink_parquet(path)
