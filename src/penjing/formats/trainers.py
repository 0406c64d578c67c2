"""Write what trainers read: ChatML messages, LLaMA-Factory's `dataset_info.json`, and copies in other formats."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from penjing.core.folder import atomic, read_jsonl, write_json, write_jsonl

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


def messages(turns: pl.Expr, system: pl.Expr) -> pl.Expr:
    """A list of `{"role", "content"}`."""
    position = pl.int_range(pl.len())
    role = (
        pl.when(position == 0)
        .then(pl.lit("system"))
        .when(position % 2 == 1)
        .then(pl.lit("user"))
        .otherwise(pl.lit("assistant"))
    )
    said = pl.concat_list(system, turns).list.eval(pl.struct(role=role, content=pl.element()))
    return said.list.filter(pl.element().struct.field("content").is_not_null())


def write_copies(folder: Path, copies: Iterable[str]) -> None:
    """Copies that are no longer asked for are removed, so that none is ever out of date."""
    info, wanted = {}, set(copies)
    for split in ("train", "valid"):
        source = folder / f"{split}.jsonl"
        layout = (
            _CHATML if "messages" in next(read_jsonl(source), {"messages": []}) else {"columns": {"prompt": "text"}}
        )
        info[f"penjing_{split}"] = {"file_name": source.name, **layout}
        for copy, suffix in _SUFFIXES.items():
            path = folder / f"{split}.{suffix}"
            if copy not in wanted:
                path.unlink(missing_ok=True)
            elif copy == "parquet":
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
    texts = [message["content"] for message in row["messages"]]
    system = texts.pop(0) if len(texts) % 2 else ""
    *history, (question, answer) = zip(texts[::2], texts[1::2], strict=True)
    return {
        "id": row["id"],
        "instruction": question,
        "input": "",
        "output": answer,
        "system": system,
        "history": history,
    }


def _write_parquet(source: Path, path: Path) -> None:
    columns: dict[str, Any] = {
        "messages": pl.List(pl.Struct({"role": pl.String, "content": pl.String})),
        "text": pl.String,
    }
    present = set(chain.from_iterable(read_jsonl(source))) or {"messages"}
    schema = pl.Schema({"id": pl.String} | {name: kind for name, kind in columns.items() if name in present})
    (pl.scan_ndjson(source, schema=schema) if source.stat().st_size else pl.LazyFrame(schema=schema)).sink_parquet(path)
