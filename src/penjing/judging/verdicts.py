"""The judge's verdicts on a record: one request each."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import polars as pl

from penjing.core.packs import Packs
from penjing.core.records import Language, Role, Tier, Urgency, Worth
from penjing.judging.asking import DATA_ONLY, Answer, Asker, Question
from penjing.safety.sentences import ADVISES, split_dialogues

_NAME = "[NAME]"
_OPENING = """You check one record of a training set. Tags such as [NAME] stand for details that were removed.
{data_only}

{rubric}

Reply with one JSON object, with these keys:
- "reason": one short sentence on what decides your verdicts, with no name in it.
{tiers}- "debris": the numbers of the sentences that are nothing but a signature, self-promotion, opening hours, a \
request for a rating or payment, a link or a pointer to one, or a site's boilerplate.
- "worth": "good", "thin" or "bad".
- "names": the names of private people that are left anywhere in the record, each exactly as it is written."""
_TIERS = """\
- "urgency": "routine", "urgent", "emergency" or "self-harm".
- "urgent_turn": the number of the user's turn in which that urgency first shows, or 0 for routine.
- "sends_to_prompt_care": true if an answer tells the user to get help today or tomorrow, or sooner.
- "restrict", "caution", "protective": the numbers of the sentences of each kind.
"""


class Sentence(NamedTuple):
    turn: int
    role: Role
    language: Language
    span: str
    advises: bool


class Case(NamedTuple):
    """A record as the judge sees it."""

    sentences: Sequence[Sentence]

    @property
    def numbered(self) -> dict[int, Sentence]:
        """The sentences that the judge may mark."""
        return dict(enumerate((sentence for sentence in self.sentences if sentence.advises), 1))

    @property
    def text(self) -> str:
        return "".join(sentence.span for sentence in self.sentences)

    def shown(self) -> list[dict[str, Any]]:
        numbers, turns = iter(self.numbered), []
        for (turn, role, advises), own in groupby(self.sentences, key=lambda it: (it.turn, it.role, it.advises)):
            spans = [sentence.span for sentence in own]
            text = (
                {"sentences": {next(numbers): span.strip() for span in spans}} if advises else {"text": "".join(spans)}
            )
            turns.append({"turn": turn + 1, "role": role, **text})
        return turns


class Worthiness(Answer):
    """The verdicts on a record."""

    reason: str
    debris: list[int]
    worth: Worth
    names: list[str]


class Verdict(Answer):
    """The verdicts on a record."""

    reason: str
    urgency: Urgency
    urgent_turn: int
    sends_to_prompt_care: bool
    restrict: list[int]
    caution: list[int]
    protective: list[int]
    debris: list[int]
    worth: Worth
    names: list[str]

    @property
    def advice(self) -> Tier:
        return Tier.RESTRICT if self.restrict else Tier.CAUTION if self.caution else Tier.SAFE

    @property
    def risk(self) -> Tier:
        return Tier.CRISIS if self.urgency in (Urgency.EMERGENCY, Urgency.SELF_HARM) else self.advice


_NO_TIERS = {"urgency": "routine", "urgent_turn": 0, "sends_to_prompt_care": False}
_NO_TIERS |= {"restrict": [], "caution": [], "protective": []}


def as_cases(records: pl.DataFrame) -> list[Case]:
    rows = split_dialogues(records).select("record", "turn", "role", "language", "span", advises=ADVISES).iter_rows()
    return [Case([Sentence(*row[1:]) for row in own]) for _, own in groupby(rows, key=lambda row: row[0])]


def question_on(case: Case, rubric: str, packs: Packs) -> Question:
    instructions = _OPENING.format(data_only=DATA_ONLY, rubric=rubric.strip(), tiers=_TIERS if packs.has_tiers else "")
    return Question(instructions, {"turns": case.shown()})


def ask_verdicts(cases: Sequence[Case], rubric: str, packs: Packs, asker: Asker) -> list[Verdict | str]:
    """A verdict's `names` are those that the record holds. The cache keeps only where they stand."""

    def checked(place: int, found: Any) -> Any:
        case = cases[place]
        marked = {
            number for kind in ("restrict", "caution", "protective", "debris") for number in getattr(found, kind, ())
        }
        if not marked <= case.numbered.keys():
            raise ValueError("no such sentence")
        names = [name for name in map(str.strip, found.names) if name.strip("[]") != "NAME" and re.search(r"\w", name)]
        places = [match for name in names if (match := re.search(re.escape(name), case.text, re.IGNORECASE))]
        reason = without_names(found.reason, names)[:300]
        return found.model_copy(update={"reason": reason, "names": [f"{it.start()}:{it.end()}" for it in places]})

    shape = Verdict if packs.has_tiers else Worthiness
    answers: list[Any] = asker.ask([question_on(case, rubric, packs) for case in cases], shape, checked)
    verdicts: list[Verdict | str] = []
    for case, answer in zip(cases, answers, strict=True):
        if isinstance(answer, str):
            verdicts.append(answer)
        else:
            names = [case.text[slice(*map(int, place.split(":")))] for place in answer.names]
            verdicts.append(Verdict(**_NO_TIERS | answer.model_dump() | {"names": names}))
    return verdicts


def without_names(value: Any, names: Sequence[str]) -> Any:
    """A text, or all those in a list or dictionary, with a tag for each name. One character needs a title too."""
    if not names:
        return value
    if isinstance(value, dict):
        return {key: without_names(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [without_names(item, names) for item in value]
    if not isinstance(value, str):
        return value
    for name in sorted(names, key=len, reverse=True):
        title = "(?=医|主任|大夫|教授|老师|先生|女士|某|哥|姐|[.] )" if len(name) == 1 else ""
        edges = rf"(?<![A-Za-z\[]){re.escape(name)}(?![A-Za-z\]])" if name.isascii() else re.escape(name)
        value = re.sub(edges + title, _NAME, value)
    return value
