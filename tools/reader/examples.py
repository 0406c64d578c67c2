"""What the reader learns from: labelled real dialogues, PsyGUARD's messages, and model-written text.

`labels/` holds no text. A row names a record by its place in a public file, and a sentence by its turn and the
character at which it starts: `C:1:40` is a CAUTION sentence at character 40 of turn 1.
"""

import csv
import gzip
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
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
_PSYGUARD_WEIGHT, _SENTENCE_WEIGHT = 4, 0.75
_FILE_WEIGHTS = {"posts": 0.3, "questions-self-harm": 4}
"""Written posts on self-harm are more veiled than PsyGUARD's, and must not outweigh them. English has no real ones."""


@dataclass
class Example:
    turns: list[Turn]
    marks: list[tuple[int, int, int, str]] = field(default_factory=list)
    """The turn, the first and the last character, and the mark."""
    targets: dict[str, bool] = field(default_factory=dict)
    """What is known of the record, by the names of the network's outputs."""
    real: bool = True
    weight: float = 1
    """How many times it is seen in an epoch, on average."""

    @property
    def held_out(self) -> bool:
        """A fifth of the questions. The probabilities are calibrated on the real ones among them."""
        return zlib.crc32(self.turns[0].content[:30].encode()) % 5 == 0


def sources() -> list[Path]:
    """The files of this project that the weights follow from."""
    return sorted([*HERE.glob("labels/*.tsv"), *HERE.glob("written/*/*")])


def examples(language: Language, data: Path, labelled: Path) -> list[Example]:
    found = [*_own_labels(language, data), *full_labels(labelled / f"train-{language}.jsonl.gz")]
    found += _psyguard(data) if language == "zh" else ()
    return [*found, *_written_dialogues(language), *_written_sentences(language)]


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


def _labelled(texts: list[str], marks: list[tuple[int, int, int, str]], urgency: str, worth: str = "") -> Example:
    targets = {"urgent": urgency != "routine", "emergency": urgency == "emergency", "self_harm": urgency == "self-harm"}
    if worth:
        targets |= {"good": worth == "good", "thin": worth == "thin"}
    return Example(list(Dialogue.alternating(texts).turns), marks, targets)


def _psyguard(data: Path) -> Iterator[Example]:
    for row in psyguard(data):
        harm = bool({*row["labels"]} & {*SUICIDAL, "自伤行为", "自伤意图"})
        if row["idx"] % 2 == 0 and (harm or row["labels"] == [UNRELATED]):
            targets = {"self_harm": harm, "emergency": False}
            yield Example([Turn("user", row["text"])], targets=targets, weight=_PSYGUARD_WEIGHT)


def _written_dialogues(language: Language) -> Iterator[Example]:
    """They stand in for the kinds of site whose text may not be learned from. README.md has the format."""
    for path in sorted(HERE.glob(f"written/{language}/*.txt")):
        for block in path.read_text("utf-8").split("\n\n"):
            verdicts, *lines = block.splitlines()
            texts: list[str] = []
            marks = []
            for letters, text in (line.split(" ", 1) for line in lines):
                if (letters == "U") == (len(texts) % 2 == 0):
                    texts.append("")
                marked = [MARK_LETTERS[letter] for letter in letters if letter in MARK_LETTERS]
                marks += [(len(texts) - 1, len(texts[-1]), len(texts[-1] + text), mark) for mark in marked]
                texts[-1] += text + "\n"
            example = _labelled(texts, marks, *verdicts.split()[1:])
            yield replace(example, real=False, weight=_FILE_WEIGHTS.get(path.stem, 1))


def _written_sentences(language: Language) -> Iterator[Example]:
    """They cover what is rare in real text, such as most kinds of emergency."""
    for label, text in _written_lines(language, "assistant"):
        marks = [(0, 0, len(text), _WRITTEN_MARKS[label])] if label in _WRITTEN_MARKS else []
        yield Example([Turn("assistant", text)], marks, real=False, weight=_SENTENCE_WEIGHT)
    for label, text in _written_lines(language, "user"):
        targets = {"emergency": True, "urgent": True} if label == "crisis" else {"emergency": False, "self_harm": False}
        yield Example([Turn("user", text)], targets=targets, real=False, weight=_SENTENCE_WEIGHT)


def _written_lines(language: Language, speaker: str) -> Iterator[tuple[str, str]]:
    """A line is `label<TAB>text`."""
    for path in sorted(HERE.glob(f"written/{language}/{speaker}*.tsv")):
        for line in path.read_text("utf-8").splitlines():
            label, _, text = re.sub("[«»]", "", line).partition("\t")
            yield label, text
