"""Test items in the layouts that benchmarks are published in, and in a user's own."""

import ast
import csv
import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

from penjing.core.errors import InputError
from penjing.io.files import format_of, open_text, read_head
from penjing.io.layouts import plain_name
from penjing.io.raw import Row
from penjing.io.read import read_rows

_NAMES = {
    "question": (
        "question",
        "query",
        "prompt",
        "problem",
        "input",
        "text",
        "source",
        "src",
        "sentence",
        "题目",
        "问题",
    ),
    "answer": ("answer", "target", "label", "response", "output", "reference", "translation", "tgt", "答案", "标签"),
    "choices": ("choices", "options", "选项"),
    "passage": ("passage", "context"),
}


def benchmark_rows(path: Path) -> Iterator[Row]:
    """Rows with their `question`, and their `answer`, `choices` and `passage` where they have them."""
    if format_of(path) in ("text", "csv"):
        head, encoding = read_head(path)
        first = next(csv.reader(head[:20_000].splitlines(keepends=True)), [])
        if format_of(path) == "text":
            with open_text(path, encoding, None) as file:
                yield from ((n, {"question": line.strip()}) for n, line in enumerate(file, 1) if line.strip())
            return
        if len(first) == 6 and first[5] in tuple("ABCD"):  # MMLU has no header.
            with open_text(path, encoding, "") as file:
                reader, line = csv.reader(file), 1
                for row in reader:
                    if row:
                        yield line, {"question": row[0], "choices": row[1:5], "answer": row[-1], "passage": None}
                    line = reader.line_num + 1
            return
    yield from ((line, _standard(row)) for line, row in read_rows(path, _check))


def benchmark_items(path: Path) -> Iterator[dict[str, Any]]:
    """The rows, when each is a whole item. A score would change in silence if a bad one were passed over."""
    line = 0
    for line, row in benchmark_rows(path):
        if not isinstance(row, dict) or row.get("question") is None or row.get("answer") is None:
            raise InputError(f"{path}:{line}: {getattr(row, 'cause', 'an item needs a question and an answer')}.")
        yield row | {"line": line, "question": str(row["question"]), "answer": str(row["answer"]).strip()}
    if not line:
        raise InputError(f"{path}: the file holds no items.")


def _check(cells: tuple[str, ...]) -> None:
    if not {*map(plain_name, cells)} & {*_NAMES["question"], "messages", "conversations", "instruction"}:
        raise InputError(f"no question column. Call it one of: {', '.join(_NAMES['question'])}.")


def _standard(row: Any) -> Any:
    if not isinstance(row, dict):
        return row
    values = {plain_name(name): value for name, value in row.items() if value not in (None, "")}
    found = {key: next((values[name] for name in names if name in values), None) for key, names in _NAMES.items()}
    if "instruction" in values:
        found["question"] = f"{values['instruction']}\n{found['question'] or ''}".strip()
    choices = found["choices"] or [*map(values.get, takewhile(values.__contains__, "abcdefgh"))]
    if isinstance(choices, str):  # In a table's cell: a list as JSON or pandas writes it, or one choice a line.
        try:
            choices = ast.literal_eval(choices)
        except (ValueError, SyntaxError):
            choices = re.split(r"\s*[\n|;]\s*", choices.strip())
    choices = list(choices.values()) if isinstance(choices, dict) else choices
    found["choices"] = [str(choice) for choice in choices] if isinstance(choices, list) and len(choices) > 1 else None
    return row | found
