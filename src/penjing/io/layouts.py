"""Recognise what a row's columns hold, from their names."""

import difflib
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from penjing.core.errors import InputError
from penjing.core.fold import fold_text
from penjing.core.settings import Settings

ASKERS = "user human patient patients client customer asker guestfamily 用户 病人 患者 客户 当事人 咨询者 家属 问 q"
ANSWERERS = (
    "assistant gpt chatgpt bot model ai doctor nurse guestclinician lawyer agent 助手 护士 医生 大夫 律师 客服 答 a"
)
TURNS = "messages conversations conversation dialogue dialogues dialog turns utterances transcript 对话"
SPEAKER = "role from speaker author sender 角色 说话人 发言人"
UTTERANCE = "content value text utterance sentence message 内容 文本 发言"
# In each, the first group that names any column wins, and two columns from that group are ambiguous.
QUESTION = ("question questions query prompt ask problem 问题 提问 问句 题目 题干 患者提问", ASKERS)
ANSWER = (
    "answer answers response output reply completion answertext 回答 答案 回复 答复 解答 输出 医生回答 医生回复",
    "solution target " + ANSWERERS,
)
TEXT = ("text content contents body article articlebody document 正文 内容 文本 文章", "html")
_DETAILS = "questiontext questionbody questioncontent 问题描述 咨询内容"
_CHOSEN = "chosen responsechosen chosenresponse chosenanswer preferred"
_REJECTED = "rejected responserejected rejectedresponse rejectedanswer"
_REASONING = "reasoning reasoningcontent thinking think thought cot complexcot chainofthought 思考 思考过程 推理过程"
_DIALOGUE_ID = "dialogueid dialogid conversationid convid sessionid chatid threadid 对话id 会话id"
_OPTION = re.compile("(?:option|choice|op|选项)?([a-e])")


class ReadSettings(Settings):
    question: str | None = None
    """The column that holds the question, where its name doesn't say. Several are joined; `3` is the third."""
    answer: str | None = None
    """The column, or the columns, that hold the answer."""
    text: str | None = None
    """The column, or the columns, that hold a document's text."""
    keep: tuple[str, ...] = ()
    """Columns of your own to carry, masked, to the ledger and the five files."""

    @property
    def by_number(self) -> bool:
        """The columns are named by number, so a table has no header."""
        return any(re.fullmatch(r"[0-9, ]+", chosen or "") for chosen in (self.question, self.answer, self.text))


class Layout(NamedTuple):
    """Which columns hold what."""

    opening: tuple[str, ...] = ()
    """Joined, they are the question, or the document."""
    answer: tuple[str, ...] = ()
    turns: str | None = None
    system: str | None = None
    url: str | None = None
    reasoning: str | None = None
    rejected: str | None = None
    options: tuple[str, ...] = ()
    """Of an exam question: one column for each, or one for all."""
    tools: str | None = None
    images: str | None = None
    label: str | None = None
    """It may mark the answer as bad."""
    speaker: str | None = None
    """Each row is one turn, of the dialogue in the column `dialogue`, at the place in the column `order`."""
    dialogue: str | None = None
    order: str | None = None
    document: bool = False
    kept: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()
    is_plain: bool = False
    """One column is the question and one the answer, and no other is used."""

    @property
    def used(self) -> dict[str, str]:
        """Each column with what it holds."""
        parts = self._asdict() | {
            "document": (),
            "is_plain": (),
            "unused": (),
            "images": (),
            "url": (),
        }  # A URL only tells the site.
        names = {"opening": "text" if self.document or self.speaker else "question"}
        listed = {name: [own] if isinstance(own, str) else own or () for name, own in parts.items()}
        return {column: names.get(name, name) for name, own in reversed(listed.items()) for column in own}


@lru_cache(maxsize=4096)
def plain_name(column: str) -> str:
    return re.sub(r"[\s_\-:\ufeff]+", "", fold_text(str(column)))


def usual(columns: Sequence[str], names: str) -> str | None:
    """The column with the earliest of these names."""
    return next((column for name in names.split() for column in columns if plain_name(column) == name), None)


def chosen_columns(columns: Sequence[str], chosen: str | None, setting: str) -> tuple[str, ...]:
    """Other files of the run may lack a chosen column, but a near miss is a typing error."""
    by_name, found = {plain_name(column): column for column in columns}, []
    for name in [chosen] if chosen and chosen in columns else filter(None, map(str.strip, (chosen or "").split(","))):
        if name in columns or plain_name(name) in by_name:
            found.append(name if name in columns else by_name[plain_name(name)])
        elif not name.isdigit() and (nearest := difflib.get_close_matches(plain_name(name), by_name, n=1, cutoff=0.8)):
            raise InputError(f"no column '{name}' for {setting}. Did you mean '{by_name[nearest[0]]}'?")
    return tuple(found)


def pick_column(columns: Sequence[str], groups: Iterable[str], setting: str) -> str | None:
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
    numbered = " With no header, give numbers: read.question=3, read.answer=6,7." if "…" in names else ""
    return InputError(f"no {what} column among [{', '.join(names)}]. Name it with --set {setting}=COLUMN.{numbered}")


@lru_cache(maxsize=256)
def layout_of(columns: tuple[str, ...], settings: ReadSettings, whole: bool = True) -> Layout:
    """With `whole`, as for a table's header, a question needs an answer column."""
    layout = _content(columns, settings, whole)
    wanted = {*map(plain_name, settings.keep)}
    layout = layout._replace(
        images=usual(columns, "images image imageurl imagepath 图片") if not layout.document else None,
        kept=tuple(column for column in columns if plain_name(column) in wanted),
    )
    used = layout.used
    plain = sorted(used.values()) == ["answer", "question"] and not (layout.kept or layout.images)
    return layout._replace(unused=tuple(column for column in columns if column not in used), is_plain=plain)


def _content(columns: Sequence[str], settings: ReadSettings, whole: bool) -> Layout:
    url, system = usual(columns, "url link sourceurl uri 网址 链接"), usual(columns, "system systemprompt")
    if text := chosen_columns(columns, settings.text, "read.text"):
        return Layout(text, url=url, document=True)
    question = chosen_columns(columns, settings.question, "read.question")
    answer = chosen_columns(columns, settings.answer, "read.answer")
    rejected = usual(columns, _REJECTED)
    if not answer and rejected and (preferred := usual(columns, _CHOSEN)):
        answer = (preferred,)
    shared = Layout(system=system, tools=usual(columns, "tools functions"), rejected=rejected if answer else None)
    if not question and (turns := usual(columns, TURNS)) and not usual(columns, SPEAKER):
        opening = _present(usual(columns, "description questiondescription"))
        return shared._replace(opening=opening, turns=turns, answer=answer, label=usual(columns, "ktotag"))
    if not (question or answer) and (one_turn := _one_turn_a_row(columns)):
        return one_turn
    return _pair(_beside(question, columns), question, answer, shared._replace(url=url), whole)


def _one_turn_a_row(columns: Sequence[str]) -> Layout | None:
    speaker, text = usual(columns, "speaker role 角色 说话人 发言人"), usual(columns, UTTERANCE)
    if not (speaker and text) or usual(columns, " ".join([QUESTION[0], ANSWER[0]])):
        return None
    order = usual(columns, "turn turnid turnindex utteranceid 轮次")
    ids = [column for column in columns if plain_name(column).endswith(("id", "编号")) and column != order]
    ids = [column for column in ids if not plain_name(column).startswith(("message", "speaker", "row"))]
    dialogue = usual(columns, _DIALOGUE_ID) or min(ids, key=lambda column: plain_name(column) == "id", default=None)
    return Layout((text,), speaker=speaker, dialogue=dialogue, order=order)


def _beside(question: Sequence[str], columns: Sequence[str]) -> Sequence[str]:
    """Where a row holds two questions with their answers, the columns that go with the chosen one."""
    starts = [place for place, column in enumerate(columns) if plain_name(column) in QUESTION[0].split()]
    answers = [column for column in columns if plain_name(column) in ANSWER[0].split()]
    if len(question) != 1 or len(starts) < 2 or len(answers) < 2 or (start := columns.index(question[0])) not in starts:
        return columns
    return columns[start : next((place for place in starts if place > start), None)]


def _pair(
    columns: Sequence[str], question: Sequence[str], answer: Sequence[str], shared: Layout, whole: bool
) -> Layout:
    """A question and its answer, or else a document."""
    options = _options(columns)
    others = [column for column in columns if column not in options]
    title, history = usual(others, "title questiontitle 标题 问题标题"), usual(others, "history")
    asking = question[0] if question else pick_column(others, QUESTION, "read.question")
    details = usual(others, _DETAILS)
    # Beside a document's text, a column such as "model" or "target" is no answer.
    if not answer and (
        asking or details or title or usual(others, "instruction instruct") or not usual(others, "text body 正文")
    ):
        answer = _present(pick_column(others, ANSWER, "read.answer") or usual(others, _CHOSEN))
    if history and not answer:
        return shared._replace(turns=history, url=None)
    if not answer and (text := pick_column(others, TEXT, "read.text")):
        if asking and plain_name(asking) in QUESTION[0].split():
            choices = f"--set read.answer={text} or read.text={text}"
            raise InputError(f"is '{text}' the answer, or a document? Say with {choices}.")
        return Layout(_present(title, text), url=shared.url, document=True)
    if not question:
        more = usual(others, "description 病情描述 描述 content 内容") or (None if asking else usual(others, "text"))
        parts = (
            usual(others, "instruction instruct 指令"),
            title,
            asking,
            details,
            more,
            usual(others, "input 输入 context"),
        )
        question = [column for column in _present(*parts) if column not in answer]
    if not question and not shared.rejected:  # Both sides of a pair may hold the whole dialogue.
        hint = no_column(columns, "question", "read.question")
        raise hint if answer else InputError(f"{hint} Name the answer with read.answer, or a document with read.text.")
    if whole and not answer:
        raise no_column(columns, "answer", "read.answer")
    if not answer:
        return shared._replace(opening=tuple(question), url=None)
    return shared._replace(
        opening=tuple(question),
        answer=_present(*answer, *([usual(others, "explanation 解析")] if options else [])),
        turns=history,
        url=None,
        reasoning=usual(others, _REASONING),
        options=options,
        label=usual(others, "ktotag label" if usual(answer, "completion") else "ktotag"),
    )


def _options(columns: Sequence[str]) -> tuple[str, ...]:
    lettered = {found[1]: column for column in columns if (found := _OPTION.fullmatch(plain_name(column)))}
    if {"a", "b"} <= lettered.keys():
        return tuple(lettered[letter] for letter in sorted(lettered))
    return _present(usual(columns, "options option choices 选项"))


def _present(*found: str | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(column for column in found if column))
