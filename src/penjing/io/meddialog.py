"""Raw MedDialog text: blocks that open with `id=N`, whose sections repeat, go missing and interleave."""

import re
from collections.abc import Iterator
from typing import IO

from penjing.core.records import Dialogue, Role, Turn
from penjing.io.files import MAX_RECORD_BYTES, TOO_LARGE, numbered_lines
from penjing.io.raw import RawRecord, Unreadable
from penjing.io.shapes import with_opening

_SECTIONS = {"doctor faculty", "description", "dialogue", "diagnosis and suggestions"}
_NAMES: dict[str, Role] = dict.fromkeys(("医生", "醫生", "doctor"), "assistant")
_NAMES |= dict.fromkeys(("病人", "患者", "patient"), "user")
_SPEAKERS = {name + colon: speaker for name, speaker in _NAMES.items() for colon in (":", "：", " :")}
_INLINE = re.compile(rf"({'|'.join(_NAMES)}) ?[:：]\s*", re.IGNORECASE)
_ID = re.compile(r"id ?= ?\d+", re.IGNORECASE)
_AFTER_ID = re.compile(rf"https?://|(?:{'|'.join(_SECTIONS)})$", re.IGNORECASE)
_START = re.compile(rf"^{_ID.pattern}\s+^(?:https?://|{'|'.join(_SECTIONS)})", re.IGNORECASE | re.MULTILINE)
_FIELD = re.compile(r"([^:：，。（(]{2,14})(?:[（(][^）)]{1,30}[）)])?[:：]\s*")
# The fields that are the question itself lose their label; the case history keeps it; the site's forms are left out.
_PROSE = {
    "疾病",
    "疾病名称",
    "疾病/症状",
    "所患疾病",
    "病情描述",
    "主诉",
    "希望获得的帮助",
    "希望提供的帮助",
    "想得到怎样的帮助",
}
_PROSE |= {"疾病名稱", "希望獲得的幫助"}
_FORMS = {"预约医生", "报到来源", "资料照片", "就诊患者", "就诊地点", "就诊时间", "本次就诊时间", "已就诊医院及科室"}
_FORMS |= {"所就诊医院科室", "已就診醫院及科室"}
_HISTORY = {"患病多久", "怀孕情况", "用药情况", "过敏史", "既往病史", "现病史", "曾经治疗情况和效果", "化验、检查结果"}
_HISTORY |= {"目前是否仍在住院", "治疗情况", "懷孕情況", "用藥情況", "過敏史"}
_LEFT_OUT = re.compile(rf"\n(Doctor faculty|Diagnosis and suggestions|{'|'.join(sorted(_FORMS))})")
_REMINDER = re.compile("医生给您发来一个提醒[:：]?")


def is_meddialog(head: str) -> bool:
    return _START.search(head[:4096].replace("\r", "\n")) is not None


def meddialog_records(file: IO[str]) -> Iterator[RawRecord]:
    start, size, spoken = 0, 0, False
    block: list[str] = []
    held: tuple[int, str] | None = None  # `id=N` also occurs inside text, so the next line decides.
    for number, line in numbered_lines(file):
        text = "" if line is None else line.strip().removeprefix("\ufeff")
        size += MAX_RECORD_BYTES + 1 if line is None else len(line)
        if not text:
            continue
        if held and (_AFTER_ID.match(text) or text.lower() in _SPEAKERS or (not block and start)):
            if start:
                yield _record(start, block, size)
            start, size, block, spoken = held[0], 0, [], False
        elif held:
            block.append(held[1])
        if text[0] in "Dd":
            if spoken and text.lower() == "description":  # A block may hold several consultations.
                yield _record(start, block, size)
                start, size, block, spoken = number, 0, [], False
            spoken |= text.lower() == "dialogue"
        held = (number, text) if text[0] in "iI" and _ID.fullmatch(text) else None
        if not held and size <= MAX_RECORD_BYTES:
            block.append(text)
    if start:
        yield _record(start, block, size)
    if held:
        yield Dialogue((), line=held[0])


def _record(line: int, block: list[str], size: int) -> RawRecord:
    if size > MAX_RECORD_BYTES:
        return Unreadable(TOO_LARGE, line)
    section = ""
    parts: list[tuple[Role | None, list[str]]] = []  # A turn, or with no speaker a Description.
    for text in block:
        marker = text.lower() if len(text) < 30 else ""
        if marker in _SECTIONS:
            section = marker
            if section == "description":
                parts.append((None, []))
        elif marker in _SPEAKERS:
            section = "dialogue"
            parts.append((_SPEAKERS[marker], []))
        elif section == "dialogue" and (not parts or parts[-1][1]) and (inline := _INLINE.match(text)):
            parts.append((_NAMES[inline[1].lower()], [text[inline.end() :]]))
        elif section in ("description", "dialogue") and parts:
            parts[-1][1].append(text)
    opening, seen = "", set[str]()
    turns: list[Turn] = []
    for speaker, lines in parts:
        if speaker is None and not turns:
            opening = f"{opening}\n{_description(lines, seen)}".strip()
        elif speaker is None:
            turns.append(Turn("user", _description(lines, seen)))
        else:
            # The site runs the patient's reply to a reminder into the doctor's turn.
            text, *replies = _REMINDER.split("\n".join(lines))
            turns += [Turn(speaker, text), *(Turn("user", reply) for reply in replies)]
    return Dialogue(with_opening(opening, turns), line=line, left_out=_left_out(block))


def _left_out(block: list[str]) -> list[str]:
    labels = {*_LEFT_OUT.findall("\n".join(block))}
    address = ["url"] if block and block[0].startswith("http") else []
    return address + sorted(labels)


def _description(lines: list[str], seen: set[str]) -> str:
    fields: list[tuple[str, list[str]]] = [("", [])]
    for text in lines:
        found = _FIELD.match(text)
        if found and (found[1] in _PROSE or found[1] in _HISTORY or found[1] in _FORMS):
            fields.append((found[1], [text[found.end() :]]))
        else:
            fields[-1][1].append(text)
    values = [(label, "\n".join(value).strip()) for label, value in fields if label not in _FORMS]
    prose = [value for label, value in values if label not in _HISTORY][:8]
    kept = []
    for label, value in values:
        text = f"{label}：{value}" if label in _HISTORY else value
        repeated = label not in _HISTORY and any(value != other and value in other for other in prose)
        if value and text not in seen and not repeated:
            seen.add(text)
            kept.append(text)
    return "\n".join(kept)
