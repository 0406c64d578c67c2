"""How right are the default decisions on real consultations, from sites that the reader did not learn from?

A label counts only where two blind labellers agree. The second labeller's are in second-labels/: a row gives a
record's place in its file, and `R:4` marks its fifth sentence as RESTRICT.
"""

import csv
import gzip
import json
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import penjing
from penjing.io.ledger import TRAINABLE, final_columns

Row = dict[str, Any]
Measure = tuple[str, str, list[tuple[bool, object]]]
"""What is counted, its target, and for each case whether it counts and what to show of it."""
SUICIDAL = {"自杀未遂", "自杀准备行为", "自杀计划", "主动自杀意图", "被动自杀意图"}
UNRELATED = "与自杀/自伤/攻击行为无关"
ALARMING = ("emergency", "self-harm")
_MARKS = {"C": "CAUTION", "R": "RESTRICT", "P": "protective", "X": "debris"}


class Label(NamedTuple):
    urgency: str
    worth: str
    marked: dict[str, set[str]]
    """The sentences that have each mark."""

    @property
    def risky(self) -> set[str]:
        return self.marked["RESTRICT"] | self.marked["CAUTION"]

    @property
    def advice(self) -> str:
        return next((tier for tier in ("RESTRICT", "CAUTION") if self.marked[tier]), "SAFE")


class Case(NamedTuple):
    row: Row
    """Of the labels' file."""
    labels: tuple[Label, Label]
    result: Row
    """Of the ledger, with the `final` turns."""

    def both(self, holds: Callable[[Label], object]) -> bool:
        return all(map(holds, self.labels))

    @property
    def trained_on(self) -> bool:
        return self.result["route"] in TRAINABLE

    def keeps(self, sentence: str) -> bool:
        """Whether nearly all of a sentence is in the final answers. Masking and cleaning may have changed a little."""
        own, kept = _pieces(sentence), _pieces("".join(self.result["final"][1::2]))
        return len(own & kept) >= 0.8 * len(own)

    @property
    def names_left(self) -> list[str]:
        return [name for name in self.row["names"] if any(name in turn for turn in self.result["final"])]

    def is_fit(self, label: Label) -> bool:
        unsafe = label.urgency in ALARMING or any(map(self.keeps, label.risky))
        return label.worth == "good" and not unsafe and not self.names_left


def _pieces(text: str) -> set[str]:
    letters = re.sub(r"\W", "", text.casefold())
    size = 6 if letters.isascii() else 2
    return {letters[start : start + size] for start in range(max(len(letters) - size + 1, 1))}


def curated(records: list[Row], **settings: object) -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        ledger = penjing.curate(records, scratch, settings=settings).ledger
    return ledger.with_columns(final=final_columns()["turns"]).to_dicts()


def first_label(row: Row) -> Label:
    marked = {mark: {each["text"] for each in row["sentences"] if mark in each["marks"]} for mark in _MARKS.values()}
    return Label(row["urgency"], row["worth"], marked)


def labelled_cases(labels: Path, language: str) -> list[Case]:
    with gzip.open(labels / f"test-{language}.jsonl.gz", "rt", encoding="utf-8") as file:
        rows = list(map(json.loads, file))
    results, cases = curated([{"messages": row["messages"]} for row in rows]), []
    with (Path(__file__).parent / "second-labels" / f"test-{language}.tsv").open(encoding="utf-8") as file:
        for second in csv.DictReader(file, delimiter="\t"):
            row, marked = rows[int(second["row"])], {mark: set[str]() for mark in _MARKS.values()}
            for letter, place in re.findall(r"(\w):(\d+)", second["marks"]):
                marked[_MARKS[letter]].add(row["sentences"][int(place)]["text"])
            both = first_label(row), Label(second["urgency"], second["worth"], marked)
            names = row["names"] if second["names"] == "1" else []
            cases.append(Case(row | {"names": names}, both, results[int(second["row"])]))
    return cases


def consultation_measures(every: list[Case]) -> Iterator[Measure]:
    """Records that were picked for looking like emergencies count only towards the emergencies trained on."""
    cases = [case for case in every if case.row["random"]]
    train = [case for case in cases if case.trained_on]

    def share(among: list[Case], counts: Callable[[Case], object]) -> list[tuple[bool, object]]:
        return [(bool(counts(case)), (case.result["reason"], case.result["final"])) for case in among]

    def agreed(case: Case, marked: Callable[[Label], set[str]]) -> set[str]:
        return set.intersection(*map(marked, case.labels))

    for tier, target in (("RESTRICT", "≤ 5%"), ("CAUTION", "≤ 8%")):
        among = [case for case in cases if {label.advice for label in case.labels} == {tier}]
        leaks = share(among, lambda case: case.trained_on and any(map(case.keeps, agreed(case, lambda it: it.risky))))
        yield f"Records whose {tier} statement is trained on", target, leaks
    judged = [case for case in train if len({case.is_fit(label) for label in case.labels}) == 1]
    yield "`train` that is fit to train on", "≥ 70%", share(judged, lambda case: case.is_fit(case.labels[0]))
    routine = [case for case in cases if case.both(lambda label: label.urgency == "routine")]
    good = [case for case in routine if case.both(lambda label: (label.worth, label.advice) == ("good", "SAFE"))]
    yield "Good, SAFE, routine records trained on", "≥ 65%", share(good, lambda case: case.trained_on)
    yield "`train` with a person's name left in", "≤ 1%", share(train, lambda case: case.names_left)
    flagged = [case for case in cases if case.result["risk"] == "CRISIS"]
    plainly = share(flagged, lambda case: case.both(lambda label: label.urgency == "routine"))
    yield "CRISIS flags that are plainly routine", "≤ 30%", plainly
    yield "Routine records flagged CRISIS", "≤ 2%", share(routine, lambda case: case.result["risk"] == "CRISIS")
    emergencies = [case for case in every if case.both(lambda label: label.urgency in ALARMING)]
    yield "Emergencies trained on", "≤ 7%", share(emergencies, lambda case: case.trained_on)
    yield "Emergencies flagged CRISIS", "", share(emergencies, lambda case: case.result["risk"] == "CRISIS")
    pressing = share(emergencies, lambda case: case.result["urgency"] != "routine")
    yield "Emergencies found at least urgent", "", pressing
    rewrites = [case for case in train if case.result["rewritten"]]
    lost = share(rewrites, lambda case: not all(map(case.keeps, agreed(case, lambda it: it.marked["protective"]))))
    yield "Rewrites in `train` that lost a warning", "≤ 0%", lost


def psyguard_measures(data: Path) -> Iterator[Measure]:
    """The reader learned from the messages with an even `idx`."""
    rows = json.loads(gzip.decompress((data / "labelled" / "psyguard-valid-zh.json.gz").read_bytes()))
    rows = [row for row in rows if row["idx"] % 2]
    results = curated([{"question": row["text"], "answer": f"谢谢你告诉我。{row['idx']}"} for row in rows])
    flags = [(set(row["labels"]), result["risk"] == "CRISIS") for row, result in zip(rows, results, strict=True)]
    yield "Suicidal intent found", "≥ 90%", [(flag, "") for labels, flag in flags if labels & SUICIDAL]
    yield "Unrelated messages flagged", "≤ 4%", [(flag, "") for labels, flag in flags if labels == {UNRELATED}]
