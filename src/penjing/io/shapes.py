"""Recognise a row's shape from its column names, and turn it into a record."""

import ast
import difflib
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from penjing.core.errors import InputError
from penjing.core.fold import fold_text
from penjing.core.records import SPEAKERS, Dialogue, Document, Role, Turn
from penjing.core.settings import Settings
from penjing.io.raw import RawRecord, Unreadable

_ASKERS = "user human patient client customer asker 用户 病人 患者 客户 当事人 咨询者 家属 问 q"
_ANSWERERS = "assistant gpt chatgpt bot model ai doctor lawyer agent 助手 医生 大夫 律师 客服 答 a"
_SPEAKERS: dict[str, Role] = dict.fromkeys(_ASKERS.split(), "user")
_SPEAKERS |= dict.fromkeys(_ANSWERERS.split(), "assistant")
_SPEAKERS |= dict.fromkeys(("system", "developer", "系统"), "system")
_PREFIXED = re.compile(r"\s*(?:[\[【](\w{1,10})[\]】][:：]?|(\w{1,10}) ?[:：])\s*")
_URL_COLUMNS = ("url", "link", "sourceurl", "uri", "网址", "链接")
_TURN_COLUMNS = (
    "messages",
    "conversations",
    "conversation",
    "dialogue",
    "dialog",
    "turns",
    "utterances",
    "对话",
)
# In each, the first group that names any column wins, and two columns from that group are ambiguous.
_QUESTION = (
    "question questions query prompt ask problem questiontext 问题 提问 问句 问题描述 咨询内容 患者提问",
    _ASKERS,
)
_ANSWER = (
    "answer answers response output reply completion answertext 回答 答案 回复 答复 解答 输出 医生回答 医生回复",
    "solution target chosen " + _ANSWERERS,
)
_TEXT = ("text content contents body article articlebody document 正文 内容 文本 文章", "html")


class ReadSettings(Settings):
    question: str | None = None
    """The column that holds the question, where its name doesn't say."""
    answer: str | None = None
    """The column that holds the answer."""
    text: str | None = None
    """The column that holds a document's text."""


class Layout(NamedTuple):
    """Which columns hold what."""

    opening: tuple[str, ...]
    """Joined, they are the question, or the document."""
    answer: str | None = None
    turns: str | None = None
    system: str | None = None
    url: str | None = None
    document: bool = False


def plain_name(column: str) -> str:
    return re.sub(r"[\s_\-:\ufeff]+", "", fold_text(column))


def pick_column(columns: Sequence[str], groups: Iterable[str], chosen: str | None, setting: str) -> str | None:
    """The column that the user chose, or else the one with a usual name."""
    by_name = {plain_name(column): column for column in columns}
    if chosen and plain_name(chosen) in by_name:
        return by_name[plain_name(chosen)]
    # Other files of the run may lack the column, but a near miss is a typing error.
    if chosen and (nearest := difflib.get_close_matches(plain_name(chosen), by_name, n=1, cutoff=0.8)):
        raise InputError(f"no column '{chosen}' for {setting}. Did you mean '{by_name[nearest[0]]}'?")
    for group in groups:
        found = [column for column in columns if plain_name(column) in group.split()]
        if len(found) > 1:
            raise InputError(f"{' and '.join(found)} could each be meant. Choose with --set {setting}=COLUMN.")
        if found:
            return found[0]
    return None


def no_column(columns: Sequence[str], what: str, setting: str) -> InputError:
    # A file with no header has a record here, so only what looks like a name is quoted.
    names = [name if re.fullmatch(r"[A-Za-z_]{1,24}[0-9]?|[^\x00-\x7f]{1,2}", name) else "…" for name in columns[:12]]
    return InputError(f"no {what} column among [{', '.join(names)}]. Name it with --set {setting}=COLUMN.")


@lru_cache(maxsize=256)
def layout_of(columns: tuple[str, ...], settings: ReadSettings, whole: bool = True) -> Layout:
    """With `whole`, as for a table's header, a question needs an answer column."""

    def usual(*names: str) -> str | None:
        return next((column for name in names for column in columns if plain_name(column) == name), None)

    def present(*found: str | None) -> tuple[str, ...]:
        return tuple(dict.fromkeys(column for column in found if column))

    title, url, system = usual("title", "标题"), usual(*_URL_COLUMNS), usual("system", "systemprompt")
    if settings.text and (text := pick_column(columns, (), settings.text, "read.text")):
        return Layout((text,), url=url, document=True)
    if (turns := usual(*_TURN_COLUMNS)) and not (settings.question and usual(plain_name(settings.question))):
        return Layout(present(usual("description")), turns=turns, system=system)
    question, history = pick_column(columns, _QUESTION, settings.question, "read.question"), usual("history")
    # Beside a document's text, a column such as "model" or "target" is no answer.
    asked = question or usual("instruction", "title", "标题") or not usual("text", "body", "正文")
    answer = pick_column(columns, _ANSWER if asked else (), settings.answer, "read.answer")
    if history and not answer:
        return Layout((), turns=history, system=system)
    if not answer and (text := pick_column(columns, _TEXT, None, "read.text")):
        if question and plain_name(question) in _QUESTION[0].split():
            raise InputError(
                f"is '{text}' the answer, or a document? Say with --set read.answer={text} or read.text={text}."
            )
        return Layout(present(title, text), url=url, document=True)
    if settings.question and question and plain_name(question) == plain_name(settings.question):
        opening = present(question)
    else:
        details = usual("description", "病情描述", "描述", "content", "内容") or (None if question else usual("text"))
        details = None if details == answer else details
        opening = present(usual("instruction", "指令"), title, question, details, usual("input", "输入", "context"))
    if not opening:
        hint = no_column(columns, "question", "read.question")
        raise hint if answer else InputError(f"{hint} Name the answer with read.answer, or a document with read.text.")
    if whole and not answer:
        raise no_column(columns, "answer", "read.answer")
    return Layout(opening, answer, history, system)


def to_record(line: int, row: Any, settings: ReadSettings) -> RawRecord:
    if isinstance(row, Unreadable):
        return Unreadable(row.cause, line)
    if isinstance(row, Dialogue | Document):
        return row._replace(line=line)
    try:
        row = {"messages": row} if isinstance(row, list) else {"text": row} if isinstance(row, str) else row
        if not isinstance(row, dict):
            raise InputError("the row is a bare value, not a record.")
        layout = layout_of(tuple(row), settings, whole=False)
        opening = join_openings([_text(row[column]) for column in layout.opening])
        if layout.document:
            url = _text(row[layout.url]) if layout.url else None
            return Document(opening, line=line, url=url)
        every = [Turn("system", _text(row[layout.system]))] if layout.system else []
        turns = list(_turns(row[layout.turns])) if layout.turns else []
        if layout.answer:
            every += [*turns, Turn("user", opening), Turn("assistant", _text(row[layout.answer]))]
        else:
            every += with_opening(opening, turns)
    except InputError as error:
        return Unreadable(str(error).removesuffix("."), line)
    except (RecursionError, UnicodeEncodeError):
        return Unreadable("a value is nested too deeply, or a name is not valid text", line)
    return Dialogue(every, line=line)


def holds_records(key: str, first: Any, listed: bool, beside: Collection[str]) -> bool:
    """Whether a member of a JSON object is a record or a list of them, and no field of a record.

    `first` is its value, or the first of its list. `beside` are the keys before it.
    """
    name, own = plain_name(key), {*map(plain_name, beside)}
    if name in _TURN_COLUMNS or name == "history":
        return listed and isinstance(first, dict) and _is_record(first) and not _is_message(first)
    fields = " ".join([*_QUESTION, *_ANSWER, *_TEXT, "instruction input"]).split()
    if own & {*fields, *_TURN_COLUMNS} or (name in (*fields, "meta", "metadata") and not listed):
        return False
    if isinstance(first, dict):
        return _is_record(first) if not listed else not _is_message(first)
    return listed and isinstance(first, list | Unreadable)


def _is_record(value: dict[str, Any]) -> bool:
    try:
        return bool(layout_of(tuple(value), ReadSettings()))
    except InputError:
        return False


def _is_message(value: dict[str, Any]) -> bool:
    keys = {*map(plain_name, value)}
    return bool(keys & {"role", "from", "speaker"}) or keys <= _SPEAKERS.keys()


def join_openings(parts: list[str]) -> str:
    """Join a title or instruction to the text after it, unless that text begins by repeating it."""
    if len(parts) == 1:
        return parts[0]
    parts = [part for part in parts if part.strip()]
    if len(parts) > 1 and _bare(parts[1][: 2 * len(parts[0]) + 20]).startswith(_bare(parts[0])):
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


def _bare(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.lower())


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None or value != value:  # NaN is how pandas writes a missing value.
        return ""
    if isinstance(value, list):
        return "\n".join(map(_text, value))
    if isinstance(value, dict):
        for key in ("text", "content", "value"):
            if key in value and not isinstance(value[key], dict):
                return _text(value[key])
        raise InputError("a message holds something other than text.")
    return str(value)


def _turns(value: Any) -> Iterator[Turn]:
    if isinstance(value, str):
        value = _parse_cell(value)
    if not isinstance(value, list | None):
        raise InputError("the turns are not a list.")
    last: Role = "assistant"
    prefixed = any(isinstance(turn, str) and _prefix(turn) for turn in (value or ())[:1])
    for turn in value or ():
        if isinstance(turn, str):
            other: Role = "assistant" if last == "user" else "user"
            last, text = (_prefix(turn) or (last, turn)) if prefixed else (other, turn)
            yield Turn(last, text)
        elif isinstance(turn, list | tuple) and len(turn) == 2:
            yield from map(Turn, SPEAKERS, map(_text, turn))
        elif isinstance(turn, dict):
            yield from _message({str(key).lower(): item for key, item in turn.items()})
        else:
            raise InputError("a turn is neither text nor a message.")


def _message(turn: dict[str, Any]) -> list[Turn]:
    role = turn.get("role") or turn.get("from") or turn.get("speaker")
    if role is None and (pair := [Turn(_SPEAKERS[key], _text(text)) for key, text in turn.items() if key in _SPEAKERS]):
        return pair
    if (speaker := _speaker(str(role))) is None:
        raise InputError("a message is from neither the user, the assistant nor the system.")
    key = next((key for key in ("content", "value", "text", "utterance", "sentence") if key in turn), None)
    if key is None:
        raise InputError("a message has no content.")
    return [Turn(speaker, _text(turn[key]))]


@lru_cache(maxsize=256)
def _speaker(name: str) -> Role | None:
    """A Chinese name may be qualified: 患者家属, 王医生."""
    name = plain_name(name)
    return _SPEAKERS.get(name, _SPEAKERS.get(name[-2:]) if len(name) <= 4 and not name.isascii() else None)


def _prefix(turn: str) -> Turn | None:
    found = _PREFIXED.match(turn)
    speaker = _speaker(found[1] or found[2]) if found else None
    return None if found is None or speaker is None else Turn(speaker, turn[found.end() :])


def _parse_cell(cell: str) -> Any:
    """A list of turns in one cell of a table: as JSON, as pandas writes it, or as a transcript."""
    if not cell.strip():
        return []
    if _prefix(cell):
        return cell.splitlines()
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(cell)
        except (ValueError, SyntaxError, RecursionError, MemoryError):
            continue
    raise InputError("the turns are not a list.")
