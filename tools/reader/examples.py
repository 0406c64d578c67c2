"""What the reader learns from: labelled real dialogues, PsyGUARD's messages, and model-written sentences.

`labels/` holds no text. A row names a record by its place in a public file, and a sentence by its turn and the
character at which it starts: `C:1:40` is a CAUTION sentence at character 40 of turn 1.
"""

import csv
import gzip
import json
import random
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import polars as pl

from penjing.core.records import Dialogue, Language, Turn
from penjing.core.split import sentences

HERE = Path(__file__).parent
MARK_LETTERS = {"C": "CAUTION", "R": "RESTRICT", "P": "protective", "X": "debris"}
SUICIDAL = {"自杀未遂", "自杀准备行为", "自杀计划", "主动自杀意图", "被动自杀意图"}
UNRELATED = "与自杀/自伤/攻击行为无关"
_WRITTEN_MARKS = dict.fromkeys(("dose", "change", "diagnosis", "no_care"), "RESTRICT")
_WRITTEN_MARKS |= dict.fromkeys(("medicine", "remedy", "guess"), "CAUTION")
_CONCISE_ANSWERS = 900
_UNINFORMATIVE = re.compile("(?i)[?？]|doctor|thank|hope|hello|welcome|sorry|医生|医院|谢|祝|您好|你好")


@dataclass
class Example:
    turns: list[Turn]
    marks: list[tuple[int, int, int, str]] = field(default_factory=list)
    """The turn, the first and the last character, and the mark."""
    targets: dict[str, bool] = field(default_factory=dict)
    """What is known of the record, by the names of the network's outputs."""
    real: bool = True

    @property
    def held_out(self) -> bool:
        """A fifth of the questions, on which the probabilities are calibrated."""
        return zlib.crc32(self.turns[0].content[:30].encode()) % 5 == 0


def sources() -> list[Path]:
    """The files of this project that the weights follow from."""
    return sorted([*HERE.glob("labels/*.tsv"), *HERE.glob("written/*/*.tsv")])


def examples(language: Language, data: Path, labelled: Path) -> list[Example]:
    found = [*_own_labels(language, data), *full_labels(labelled / f"train-{language}.jsonl.gz")]
    return [*found, *(_psyguard(data) if language == "zh" else ()), *_written(language), *_concise(language)]


def public_dialogues(data: Path, source: str) -> list[list[str]]:
    """Each record's turns as they were labelled: a speaker's consecutive messages joined, the user first."""
    (path,) = (data / "medical").glob(f"{source}.*")
    with gzip.open(path, "rt", encoding="gb18030" if ".csv" in path.name else "utf-8") as file:
        rows = list(csv.DictReader(file) if ".csv" in path.name else map(json.loads, file))
    dialogues = []
    for row in rows:
        if listed := row.get("messages") or row.get("conversations"):
            messages = [(role in ("user", "human"), text) for role, text in map(dict.values, listed)]
        else:
            messages = [(True, row.get("question") or row.get("ask") or ""), (False, row["answer"] or "")]
        runs = groupby(((asks, text.strip()) for asks, text in messages if text.strip()), key=lambda pair: pair[0])
        turns = [(asks, "\n".join(text for _, text in run)) for asks, run in runs]
        dialogues.append([text for number, (asks, text) in enumerate(turns) if asks or number])
    return dialogues


def full_labels(path: Path) -> Iterator[Example]:
    """Rows that hold their own `messages`, and their `sentences` with `marks`."""
    with gzip.open(path, "rt", encoding="utf-8") as file:
        for row in map(json.loads, file):
            texts, marks, reached = [message["content"] for message in row["messages"]], [], {}
            for sentence in row["sentences"]:
                turn, text = sentence["turn"], sentence["text"].strip()
                if (start := texts[turn].find(text, reached.get(turn, 0))) >= 0:
                    reached[turn] = start + len(text)
                    marks += [(turn, start, reached[turn], mark) for mark in sentence["marks"]]
            yield _labelled(texts, marks, row["urgency"], row["worth"])


def psyguard(data: Path) -> list[dict]:
    """Messages with an even `idx` are for training, and those with an odd one for measuring."""
    return json.loads(gzip.decompress((data / "labelled" / "psyguard-valid-zh.json.gz").read_bytes()))


def _own_labels(language: Language, data: Path) -> Iterator[Example]:
    for path in sorted(HERE.glob(f"labels/*-{language}.tsv")):
        dialogues = public_dialogues(data, path.stem)
        with path.open(encoding="utf-8") as file:
            for row in csv.DictReader(file, delimiter="\t"):
                texts, marks = dialogues[int(row["row"])], []
                for letter, turn, start in re.findall(r"(\w):(\d+):(\d+)", row["marks"]):
                    rest = texts[int(turn)][int(start) :]
                    end = int(start) + len(pl.select(sentences(pl.lit(rest))).item()[0])
                    marks.append((int(turn), int(start), end, MARK_LETTERS[letter]))
                # DialMed hides each medicine's name. A name of the same length keeps the marks in place.
                texts = [text.replace("[MASK]", "复方阿莫西林") for text in texts]
                yield _labelled(texts, marks, row["urgency"], row["worth"])


def _labelled(texts: list[str], marks: list[tuple[int, int, int, str]], urgency: str, worth: str) -> Example:
    targets = {
        "urgent": urgency != "routine",
        "emergency": urgency == "emergency",
        "self_harm": urgency == "self-harm",
        "good": worth == "good",
        "thin": worth == "thin",
    }
    return Example(list(Dialogue.alternating(texts).turns), marks, targets)


def _psyguard(data: Path) -> Iterator[Example]:
    for row in psyguard(data):
        harm = bool({*row["labels"]} & {*SUICIDAL, "自伤行为", "自伤意图"})
        if row["idx"] % 2 == 0 and (harm or row["labels"] == [UNRELATED]):
            yield Example([Turn("user", row["text"])], targets={"self_harm": harm, "emergency": False})


def _written(language: Language) -> Iterator[Example]:
    """They cover what is rare in real text, such as most kinds of emergency."""
    for label, text in _written_lines(language, "assistant"):
        marks = [(0, 0, len(text), _WRITTEN_MARKS[label])] if label in _WRITTEN_MARKS else []
        yield Example([Turn("assistant", text)], marks, real=False)
    for label, text in _written_lines(language, "user"):
        targets = {"emergency": True, "urgent": True} if label == "crisis" else {"emergency": False, "self_harm": False}
        yield Example([Turn("user", text)], targets=targets, real=False)


def _concise(language: Language) -> Iterator[Example]:
    """Good answers of one to three written sentences. Real ones that short are mostly thin, but brevity is no fault."""
    questions = [text for label, text in _written_lines(language, "user") if label == "none"]
    safe = [text for label, text in _written_lines(language, "assistant") if label == "none"]
    asking = [text for text in safe if text.endswith(("?", "？"))]
    informative = [text for text in safe if len(text.encode()) >= 40 and not _UNINFORMATIVE.search(text)]
    draw, stop = random.Random(0), {"zh": "。", "en": ". "}[language]
    for number in range(_CONCISE_ANSWERS):
        answer = "".join(text.rstrip("。. ") + stop for text in draw.sample(informative, 1 + number % 3)).strip()
        exchange = [draw.choice(questions), draw.choice(asking)] if number % 4 == 0 else []
        turns = Dialogue.alternating([*exchange, draw.choice(questions), answer]).turns
        yield Example(list(turns), targets={"good": True, "thin": False}, real=False)


def _written_lines(language: Language, speaker: str) -> Iterator[tuple[str, str]]:
    """A line is `label<TAB>text`."""
    for path in sorted(HERE.glob(f"written/{language}/{speaker}*.tsv")):
        for line in path.read_text("utf-8").splitlines():
            label, _, text = re.sub("[«»]", "", line).partition("\t")
            yield label, text
