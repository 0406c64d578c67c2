"""Questions in one table and their answers in another, joined by the question's id."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from penjing.core.errors import InputError
from penjing.io.layouts import ANSWER, QUESTION, TEXT, usual
from penjing.io.raw import Row

_QUESTION_ID = "questionid qid 问题id 问题编号"
_ANSWER_ID = "answerid ansid aid 回答id"


def has_join_column(columns: Sequence[str]) -> None:
    if not usual(columns, f"{_QUESTION_ID} id"):
        raise InputError("no column holds a question's id.")


def side_of(path: Path, row: Any) -> str | None:
    """Whether a table with this first row holds only "questions", or only "answers"."""
    columns = [*row] if isinstance(row, dict) else []
    asks, answers, text = (usual(columns, names[0]) for names in (QUESTION, ANSWER, TEXT))
    if usual(columns, _QUESTION_ID) and not asks:
        if answers or (text and (usual(columns, _ANSWER_ID) or re.search("(?i)answer|repl|答", path.name))):
            return "answers"
        return "questions" if text else None
    named = asks or (text and re.search("(?i)question|问", path.name))
    return "questions" if named and not answers and usual(columns, f"{_QUESTION_ID} id") else None


def joined_rows(questions: Iterable[Row], answers: Iterable[Row]) -> Iterator[Row]:
    """One row for each answer, at its line, and then each question that has none."""
    asked: dict[str, Row] = {}
    for line, row in questions:
        if not isinstance(row, dict):
            yield line, row
        elif asked.setdefault(_key(row), (line, _renamed(row, QUESTION[0], "question")))[0] != line:
            raise InputError(f"line {line} of the questions repeats an id, so its answers could belong to either.")
    unanswered = dict(asked)
    for line, row in answers:
        if isinstance(row, dict):
            unanswered.pop(_key(row), None)
            row = {"question": ""} | _renamed(row, ANSWER[0], "answer") | asked.get(_key(row), (0, {}))[1]
        yield line, row
    yield from ((line, row | {"answer": ""}) for line, row in unanswered.values())


def _key(row: dict[str, Any]) -> str:
    return str(row.get(usual([*row], f"{_QUESTION_ID} id") or "")).strip()


def _renamed(row: dict[str, Any], names: str, name: str) -> dict[str, Any]:
    own = usual([*row], f"{names} {TEXT[0]}")
    return {name if column == own else column: value for column, value in row.items()}
