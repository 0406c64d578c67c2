"""Write what trainers read: ChatML messages, LLaMA-Factory's `dataset_info.json`, and copies in other formats."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from penjing.core.folder import atomic, read_jsonl, write_json, write_jsonl
from penjing.core.progress import say
from penjing.core.records import Dialogue, Line, Role, as_turns, with_system
from penjing.core.split import explode_turns, has_any, per_record
from penjing.core.tool_text import with_tools_as_text

_SPLITS = ("train", "valid")
_SUFFIXES = {"sharegpt": "sharegpt.jsonl", "alpaca": "alpaca.jsonl", "parquet": "parquet"}
_SPECIAL_ROLES: tuple[Role, ...] = ("reasoning", "unlearned", "rejected", "tools", "tool_call", "tool")
_KINDS = {"dialogues": "messages", "documents": "text"}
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
    # The few records with more than plain turns are written one by one.
    special = records.filter(has_any(*_SPECIAL_ROLES)).select(
        "record", "system", "roles", "turns", pl.struct(fields).alias("fields")
    )
    whole = [(record, _line(system, roles, turns, own)) for record, system, roles, turns, own in special.iter_rows()]
    written = pl.DataFrame(whole, {"record": pl.UInt32, "whole": pl.String}, orient="row")
    records, lines = records.hstack(per_record(written, records.height)), pl.coalesce("whole", lines)
    if records["columns"].count():
        lines = pl.coalesce(pl.format('{},"columns":{}', lines.str.strip_suffix("}"), "columns") + "}", lines)
    return bytes(records.select((lines + "\n").str.join("").cast(pl.Binary)).item())


def _line(system: str | None, roles: list[Role], texts: list[str], fields: dict[str, Any]) -> str:
    turns = with_system(system, as_turns(roles, texts))
    return json.dumps(fields | Dialogue(turns).fields, ensure_ascii=False)


def copy_names(copies: Iterable[str], mixed: bool = False) -> list[str]:
    """A folder that is `mixed`, of dialogues and documents, also gets each kind apart, since trainers load one kind."""
    suffixes = [*(_SUFFIXES[copy] for copy in copies), *(f"{kind}.jsonl" for kind in _KINDS if mixed)]
    return [f"{split}.{suffix}" for split in _SPLITS for suffix in suffixes]


def write_copies(folder: Path, copies: Iterable[str], mixed: bool) -> None:
    info, as_documents = {}, {"columns": {"prompt": "text"}}
    for split in _SPLITS:
        source = folder / f"{split}.jsonl"
        layout = _CHATML if "messages" in next(read_jsonl(source), {"messages": []}) else as_documents
        info[f"penjing_{split}"] = {"file_name": source.name, **layout}
        if mixed:
            for kind, key in _KINDS.items():
                write_jsonl(folder / f"{split}.{kind}.jsonl", (row for row in read_jsonl(source) if key in row))
            info[f"penjing_{split}"] = {"file_name": f"{split}.dialogues.jsonl", **_CHATML}
            info[f"penjing_{split}_documents"] = {"file_name": f"{split}.documents.jsonl", **as_documents}
        for copy in copies:
            path = folder / f"{split}.{_SUFFIXES[copy]}"
            if copy == "parquet":
                with atomic(path) as scratch:
                    _write_parquet(source, scratch)
            else:
                write_jsonl(path, _converted(source, _sharegpt if copy == "sharegpt" else _alpaca, path.name))
    write_json(folder / "dataset_info.json", info)


def _converted(source: Path, convert: Callable[[Line], Line], name: str) -> Iterator[Line]:
    weighted = 0
    for row in read_jsonl(source):
        if any("weight" in message for message in row.get("messages", ())):
            weighted += 1
        elif "text" in row:
            yield row
        else:
            own = {"columns": row["columns"]} if "columns" in row else {}
            yield convert(row | {"messages": with_tools_as_text(row)}) | own
    if weighted:
        say(f"{name} leaves out {weighted:,} records with turns that are not to be learned, which it cannot mark.")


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
    """Tool calls are written as text, and the user's own columns as a struct of strings."""
    keys, weighted, own = set[str](), False, dict[str, Any]()
    for row in read_jsonl(source):
        keys |= row.keys()
        weighted |= any("weight" in message for message in row.get("messages", ()))
        own |= dict.fromkeys(row.get("columns", ()), pa.string())
    message = {"role": pa.string(), "content": pa.string()} | ({"weight": pa.int8()} if weighted else {})
    columns = {"messages": pa.list_(pa.struct(message)), "text": pa.string(), "columns": pa.struct(own)}
    schema = pa.schema(
        {"id": pa.string()} | {name: kind for name, kind in columns.items() if name in (keys or {"messages"})}
    )
    rows = (row | {"messages": with_tools_as_text(row)} if "messages" in row else row for row in read_jsonl(source))
    with pq.ParquetWriter(path, schema, compression="zstd") as writer:
        while part := list(islice(rows, 20_000)):
            writer.write_table(pa.Table.from_pylist(part, schema))
