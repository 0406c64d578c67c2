"""Turn rows into records. Each value is used, kept as the user's own column, or named as left out."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from string import ascii_uppercase
from typing import Any

from penjing.core.errors import InputError
from penjing.core.records import Dialogue, Document, Reason, Turn
from penjing.core.tool_text import with_tools_as_text
from penjing.io.layouts import ANSWER, QUESTION, TEXT, TURNS, Layout, ReadSettings, layout_of, plain_name
from penjing.io.messages import (
    IMAGE,
    answer_turns,
    as_json,
    as_text,
    holds_turns,
    is_false,
    is_filled,
    is_message,
    parsed_turns,
    transcript,
    turns_in,
)
from penjing.io.raw import LeftOut, RawRecord, Row, Unreadable

_FIELDS = {*" ".join([*QUESTION, *ANSWER, *TEXT, TURNS, "instruction input history chosen rejected"]).split()}


def to_records(rows: Iterable[Row], settings: ReadSettings) -> Iterator[RawRecord]:
    """Rows that are single turns come last, joined into dialogues. What a file leaves out goes with its last record."""
    dialogues: dict[object, list[tuple[int, dict[str, Any], Layout]]] = defaultdict(list)
    of_the_file: list[str] = []

    layout_for = lru_cache(256)(lambda columns: _known(columns, settings))  # Settings are slow to hash.

    def records() -> Iterator[RawRecord]:
        for line, row in rows:
            if isinstance(row, LeftOut):
                of_the_file.extend(row.names)
            elif not isinstance(row, dict) or (layout := layout_for(tuple(row))) is None:
                yield to_record(line, row, settings)
            elif layout.speaker:
                dialogues[str(row.get(layout.dialogue or ""))].append((line, row, layout))
            else:
                yield _plain_pair(line, row, layout) or to_record(line, row, settings, layout)
        yield from (_joined(own, settings) for own in dialogues.values())

    last = None
    for record in records():
        if last is not None:
            yield last
        last = record
    if last is not None:
        yield last._replace(left_out=(*last.left_out, *of_the_file))


def to_record(line: int, row: Any, settings: ReadSettings, layout: Layout | None = None) -> RawRecord:
    if isinstance(row, Unreadable):
        return Unreadable(row.cause, line)
    if isinstance(row, Dialogue | Document):
        return row._replace(line=line)
    try:
        if layout is None:
            row = as_columns(row, settings)
            layout = layout_of(tuple(row), settings, whole=False)
        if layout.speaker:
            raise InputError("the row is a single turn, with no dialogue around it.")
        if layout.answer:
            sides = filter(None, (*layout.opening, *layout.answer, layout.rejected))
            row = row | {column: parsed_turns(row[column]) for column in sides}
        kept = _kept(row, layout, settings) if layout.kept else {}
        left_out = {column for column in layout.unused if is_filled(row[column])}
        opening = join_openings([as_text(row[column], left_out) for column in layout.opening])
        if not layout.document:
            turns = _dialogue(row, layout, opening, left_out)
        elif settings.text or not (turns := transcript(opening) or []):
            url = as_text(row[layout.url], left_out) if layout.url else None
            return Document(opening, kept, line=line, url=url, left_out=tuple(sorted(left_out)))
    except InputError as error:
        return Unreadable(str(error).removesuffix("."), line)
    except (RecursionError, UnicodeEncodeError):
        return Unreadable("a value is nested too deeply, or a name is not valid text", line)
    held = Reason.HAS_IMAGES if left_out & {IMAGE, layout.images} else None
    if layout.label and is_false(row[layout.label]):
        held = Reason.MARKED_BAD
    return Dialogue(turns, kept, line=line, left_out=tuple(sorted(left_out)), held=held)


def as_columns(row: Any, settings: ReadSettings) -> dict[str, Any]:
    """A row with known column names, where it is a list, a text, or a wrapper around one record."""
    if isinstance(row, list | str):
        return {"messages" if isinstance(row, list) else "text": row}
    if not isinstance(row, dict):
        raise InputError("the row is a bare value, not a record.")
    if _known(tuple(row), settings):
        return row
    for key, value in row.items():
        if isinstance(value, dict) and _known(tuple(value), settings, whole=True) and not value.keys() & row.keys():
            return {name: own for name, own in row.items() if name != key} | value
        if holds_turns(value):
            return {"messages" if name == key else name: own for name, own in row.items()}
    return row


def holds_records(key: str, first: Any, listed: bool, beside: Collection[str]) -> bool:
    """Whether a member of a JSON object is a record or a list of them, and no field of a record.

    `first` is its value, or the first of its list. `beside` are the keys before it.
    """
    name = plain_name(key)
    if not _FIELDS.isdisjoint(map(plain_name, beside)) or name in ("tools", "functions", "meta", "metadata"):
        return False
    is_record = isinstance(first, dict) and not is_message(first) and _is_record(first)
    if name in _FIELDS:
        return listed and is_record and name in TURNS.split()
    if not listed:
        return is_record
    return (isinstance(first, dict) and not is_message(first)) or isinstance(first, list | Unreadable)


def _is_record(value: dict[str, Any]) -> bool:
    return _known(tuple(as_columns(value, ReadSettings())), ReadSettings(), whole=True) is not None


def _known(columns: tuple[str, ...], settings: ReadSettings, whole: bool = False) -> Layout | None:
    try:
        return layout_of(columns, settings, whole=whole)
    except InputError:
        return None


def _plain_pair(line: int, row: dict[str, Any], layout: Layout) -> Dialogue | None:
    """A short cut for most rows: a question and an answer that are plain text, and nothing else of meaning."""
    if not layout.is_plain:
        return None
    question, answer = row[layout.opening[0]], row[layout.answer[0]]
    if type(question) is not str or type(answer) is not str or "think>" in answer or "[{" in (question[:2], answer[:2]):
        return None
    left_out = [column for column in layout.unused if is_filled(row[column])]
    return Dialogue((Turn("user", question), Turn("assistant", answer)), line=line, left_out=left_out)


def _dialogue(row: dict[str, Any], layout: Layout, opening: str, left_out: set[str]) -> list[Turn]:
    every = [Turn("system", as_text(row[layout.system], left_out))] if layout.system else []
    if layout.tools and is_filled(row[layout.tools]):
        every.append(Turn("tools", as_json(row[layout.tools])))
    turns = list(turns_in(row[layout.turns], left_out)) if layout.turns else []
    if not layout.answer:
        return every + with_opening(opening, turns)
    if len(layout.opening) == 1 and holds_turns(row[layout.opening[0]]):  # A prompt that is itself a dialogue.
        turns, opening = [*turns, *turns_in(row[layout.opening[0]], left_out)], ""
    answers, rejected = _answers(row, layout, left_out)
    if layout.options and (options := _options(row, layout, left_out)):
        opening += "".join(f"\n{letter}. {text}" for letter, text in options.items())
        answers[-1] = answers[-1]._replace(content=_spelt_out(answers[-1].content, options, row[layout.answer[0]]))
    if any(turn.role == "user" for turn in answers):  # The answer repeats the whole dialogue.
        turns, opening = [turn for turn in turns if turn.role == "system" and turn not in answers], ""
    if layout.reasoning:
        answers.insert(len(answers) - 1, Turn("reasoning", as_text(row[layout.reasoning], left_out)))
    return [*every, *turns, Turn("user", opening), *answers, *([Turn("rejected", rejected)] if rejected else [])]


def _answers(row: dict[str, Any], layout: Layout, left_out: set[str]) -> tuple[list[Turn], str]:
    """The answer, and the rejected one of a preference pair."""
    name, value = plain_name(layout.answer[0]), row[layout.answer[0]]
    worse = row[layout.rejected] if layout.rejected else None
    if name in ("output", "answers") and isinstance(value, list) and len(value) > 1 and isinstance(value[0], str):
        if name == "output" and len(value) == 2:  # LLaMA-Factory's ranked pair.
            return answer_turns(value[0]), as_text(value[1], left_out)
        left_out.add(f"{layout.answer[0]}, after the first")
        value = value[0]
    if (holds_turns(value) and isinstance(value[0], dict)) or (worse and isinstance(value, str) and transcript(value)):
        turns = list(turns_in(value, left_out))
        return turns, _rejected(worse, turns, left_out)
    texts = [as_text(own, left_out) for own in (value, *(row[column] for column in layout.answer[1:]))]
    return answer_turns("\n".join(filter(None, texts))), _rejected(worse, [], left_out)


def _rejected(value: Any, chosen: list[Turn], left_out: set[str]) -> str:
    """What follows the turns that it shares with the chosen side, as one text."""
    if not (holds_turns(value) or (isinstance(value, str) and transcript(value))):
        return as_text(value, left_out)
    turns = list(turns_in(value, left_out))
    start = max((place + 1 for place, turn in enumerate(turns) if turn.role == "user"), default=0)
    if chosen and turns[:start] != chosen[:start]:
        raise InputError("the chosen and the rejected dialogue differ before their last answer.")
    return "\n".join(message["content"] for message in with_tools_as_text(Dialogue(turns[start:]).fields))


def _options(row: dict[str, Any], layout: Layout, left_out: set[str]) -> dict[str, str]:
    given = [row[column] for column in layout.options] if len(layout.options) > 1 else row[layout.options[0]]
    if isinstance(given, str):
        try:
            given = json.loads(given)
        except ValueError:
            given = given.splitlines()
    if isinstance(given, dict) and isinstance(given.get("text"), list):
        given = given["text"]
    texts = (as_text(own, left_out) for own in (given.values() if isinstance(given, dict) else given or ()))
    keyed = isinstance(given, dict) and all(len(key) == 1 for key in given)
    lettered = sorted(zip(map(str.upper, given) if keyed else ascii_uppercase, texts, strict=False))
    return {letter: re.sub(rf"^\(?{re.escape(letter)}[.．、):：]\s*", "", text) for letter, text in lettered if text}


def _spelt_out(answer: str, options: dict[str, str], given: Any) -> str:
    """Letters with their options' text. A number counts from 0, as on the Hugging Face hub."""
    first, newline, explanation = answer.strip().partition("\n")
    letters = ascii_uppercase[given : given + 1] if type(given) is int else re.sub("[ ,，、.]", "", first).upper()
    if not letters or not options.keys() >= {*letters}:
        return answer
    return "\n".join(f"{letter}. {options[letter]}" for letter in letters) + newline + explanation


def _joined(rows: list[tuple[int, dict[str, Any], Layout]], settings: ReadSettings) -> RawRecord:
    line, first, layout = rows[0]
    if all(str(row.get(own.order or "")).isdigit() for _, row, own in rows):
        rows = sorted(rows, key=lambda each: int(each[1][each[2].order or ""]))
    messages = [{"role": row[str(own.speaker)], "content": row[own.opening[0]]} for _, row, own in rows]
    others = {column: row[column] for _, row, own in rows for column in own.unused if is_filled(row[column])}
    record = to_record(line, {"messages": messages}, ReadSettings())
    if not isinstance(record, Dialogue):
        return record
    return record._replace(columns=_kept(first, layout, settings), left_out=tuple(others))


def _kept(row: dict[str, Any], layout: Layout, settings: ReadSettings) -> dict[str, str]:
    """By the names that the user gave, so that they are the same for every file."""
    names = {plain_name(name): name for name in settings.keep}
    values = {names[plain_name(column)]: row[column] for column in layout.kept if is_filled(row[column])}
    return {name: as_json(value) if isinstance(value, list | dict) else str(value) for name, value in values.items()}


def join_openings(parts: list[str]) -> str:
    """Join a title or instruction to the text after it, unless that text begins by repeating it."""
    if len(parts) == 1:
        return parts[0]
    parts = [part for part in parts if part.strip()]
    if len(parts) > 1 and _words(parts[1][: 2 * len(parts[0]) + 20]).startswith(_words(parts[0])):
        del parts[0]
    return "\n".join(parts)


def with_opening(opening: str, turns: list[Turn]) -> list[Turn]:
    """Put a description before the turns, without doubling what the user's first turn repeats."""
    if not opening:
        return turns
    if turns and turns[0].role == "user":
        first = _bare(turns[0].content)
        if len(first) > 4 and first in _bare(opening):
            return [Turn("user", opening), *turns[1:]]
        opening = "\n".join(line for line in opening.split("\n") if _bare(line) not in first)
    return [Turn("user", opening), *turns]


def _words(text: str) -> str:
    """Without punctuation. A space ends each Latin word and number, so that "5" does not open "50"."""
    return " ".join(re.findall(r"[a-z0-9]+|[^\W_]", text.lower())) + " "


def _bare(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.lower())
