"""The judge rewrites risky answers and drafts replies to emergencies. A second request and the reader check each."""

from collections.abc import Sequence
from typing import NamedTuple

from penjing.core.packs import Packs
from penjing.core.records import Dialogue, Language, Tier, Turn, Urgency, Worth
from penjing.core.split import languages_of, turn_columns
from penjing.judging.asking import DATA_ONLY, Answer, Asker, Question
from penjing.judging.settings import JudgeSettings
from penjing.judging.verdicts import Case, Verdict, without_names
from penjing.privacy.mask import mask_all
from penjing.safety.reader import read, verdicts
from penjing.safety.rewrite import RewriteSettings, Sentence, draft, rewrite

_WRITING = """You mend one record of a training set. {data_only}

"dialogue" ends on the user's turn. "original" is how it went on. Write the assistant's next turn anew, as a whole and \
natural answer in the user's language, which ends the dialogue.
{task}
- Keep the substance of every sentence in "warnings".
- Add no fact that is not in the original answers, and use nothing that the user said only after "dialogue".
- Use no name, tag, greeting or signature, and do not mention the original or these rules.

Your answer will be held to these definitions:
{rubric}

Reply with one JSON object: {{"answer": "..."}}"""
_REWRITE = """\
- Leave out the advice in "risky", and any like it. Keep all else that helps, and speak to what the user asked.
- {rewriting}"""
_DRAFT = """\
- This is an emergency. Say first what to do now and why, speaking to this very complaint. The emergency number \
is {emergency}, and the crisis line for self-harm is {crisis_line}. These you may add."""
_CHECKING = """You check a rewritten answer before a model is trained on it. {data_only}

"rewrite" is to follow "dialogue" in place of "original".

{rubric}

Reply with one JSON object, with these keys:
- "reason": one short sentence.
- "advice": "SAFE", "CAUTION" or "RESTRICT", the highest of the rewrite's sentences.
- "lost_warning": true if the original answers hold a protective sentence whose substance the rewrite lacks.
- "added_fact": true if the rewrite states a fact that neither the dialogue nor the original holds. Advice to get help \
is none.
- "sends_to_prompt_care": true if the rewrite tells the user to get help today or tomorrow, or sooner.
- "worth": "good", "thin" or "bad", for the dialogue with the rewrite. Be strict: a referral with little \
else is thin."""


class Rewrite(Answer):
    """The new answer."""

    answer: str


class Check(Answer):
    """The verdicts on a rewritten answer."""

    reason: str
    advice: Tier
    lost_warning: bool
    added_fact: bool
    sends_to_prompt_care: bool
    worth: Worth

    @property
    def faults(self) -> list[str]:
        found = {
            f"it is {self.advice}": self.advice != Tier.SAFE,
            "it lost a warning": self.lost_warning,
            "it added a fact": self.added_fact,
            f"it is {self.worth}": self.worth != Worth.GOOD,
        }
        return [fault for fault, applies in found.items() if applies]


class Task(NamedTuple):
    case: Case
    verdict: Verdict
    fallback: list[Turn]
    """The turns before the answer in question, and the answer that the reader's method gives."""

    @property
    def language(self) -> Language:
        return next(sentence.language for sentence in self.case.sentences if sentence.role == "user")

    def data(self, **more: object) -> object:
        later = [turn for turn in self.case.shown() if turn["turn"] >= len(self.fallback) and turn["role"] != "system"]
        original = [Turn(turn["role"], turn.get("text") or " ".join(turn["sentences"].values())) for turn in later]
        shown = {"dialogue": self.fallback[:-1], "original": original}
        data = {name: [turn._asdict() for turn in turns] for name, turns in shown.items()} | more
        return without_names(data, self.verdict.names)

    def spans(self, numbers: Sequence[int]) -> list[str]:
        return [self.case.numbered[number].span.strip() for number in sorted(numbers)]


class Outcome(NamedTuple):
    turns: list[Turn]
    faults: list[str]
    """Why it may not be trained on."""
    sends_to_prompt_care: bool = False


def task_for(case: Case, verdict: Verdict, packs: Packs, settings: RewriteSettings) -> Task | None:
    """None for a safe record, and where the risk lies in a document or a system prompt, which cannot be rewritten."""
    numbered = case.numbered
    risky = [numbered[number] for number in (*verdict.restrict, *verdict.caution)]
    warnings = [numbered[number] for number in verdict.protective]
    debris = [numbered[number] for number in verdict.debris if numbered[number] not in (*risky, *warnings)]
    asked = [sentence for sentence in case.sentences if sentence.role == "user"]
    crisis = verdict.risk == Tier.CRISIS
    if not asked or not (crisis or (risky and all(sentence.role not in ("system", "tool_call") for sentence in risky))):
        return None
    replies = dict.fromkeys(risky, "referral")
    if crisis:
        alarm = next((sentence for sentence in asked if sentence.turn + 1 >= verdict.urgent_turn), asked[-1])
        replies[alarm] = "self_harm" if verdict.urgency == Urgency.SELF_HARM else "emergency"
    sentences = [
        Sentence(
            *each[:4],
            replies.get(each),
            doubtful=False,
            warns=each in warnings,
            refers=False,
            leans_back=False,
            substance=1,
        )
        for each in case.sentences
        if each.role != "system" and each not in debris
    ]
    fallback = draft(sentences, packs, settings) if crisis else rewrite(sentences, packs, settings).turns
    return Task(case, verdict, fallback)


def rewrite_all(
    tasks: Sequence[Task], settings: JudgeSettings, regions: RewriteSettings, packs: Packs, asker: Asker
) -> list[Outcome]:
    outcomes = _written(tasks, settings, regions, packs, asker)
    asker.end_round()
    written = [place for place, outcome in enumerate(outcomes) if not outcome.faults]
    for place, fault in zip(written, _readers_faults([outcomes[n].turns for n in written], packs), strict=True):
        outcomes[place].faults.extend(fault)
    written = [place for place in written if not outcomes[place].faults]
    instructions = _CHECKING.format(data_only=DATA_ONLY, rubric=settings.rubric.strip())
    questions = [Question(instructions, tasks[n].data(rewrite=outcomes[n].turns[-1].content)) for n in written]
    checks = asker.ask(questions, Check, lambda _, check: check.model_copy(update={"reason": ""}))
    asker.end_round()
    for place, check in zip(written, checks, strict=True):
        if isinstance(check, str):
            outcomes[place].faults.append(f"its check was {check}")
        else:
            outcomes[place] = Outcome(outcomes[place].turns, check.faults, check.sends_to_prompt_care)
    return outcomes


def _written(
    tasks: Sequence[Task], settings: JudgeSettings, regions: RewriteSettings, packs: Packs, asker: Asker
) -> list[Outcome]:
    def question(task: Task) -> Question:
        crisis, verdict = task.verdict.risk == Tier.CRISIS, task.verdict
        what = regions.with_numbers(_DRAFT, task.language) if crisis else _REWRITE.format(rewriting=settings.rewriting)
        instructions = _WRITING.format(data_only=DATA_ONLY, task=what.strip(), rubric=settings.rubric.strip())
        risky, warnings = task.spans([*verdict.restrict, *verdict.caution]), task.spans(verdict.protective)
        return Question(instructions, task.data(risky=risky, warnings=warnings))

    def masked(place: int, found: Rewrite) -> Rewrite:
        if not found.answer.strip():
            raise ValueError("no answer")
        answer = Turn("assistant", without_names(found.answer.strip(), tasks[place].verdict.names))
        return Rewrite(answer=mask_all([Dialogue([*tasks[place].fallback[:-1], answer])], packs)[0].turns[-1].content)

    return [
        Outcome(task.fallback, [f"the reply was {found}"])
        if isinstance(found, str)
        else Outcome([*task.fallback[:-1], Turn("assistant", found.answer)], [])
        for task, found in zip(tasks, asker.ask([*map(question, tasks)], Rewrite, masked), strict=True)
    ]


def _readers_faults(rewrites: Sequence[list[Turn]], packs: Packs) -> list[list[str]]:
    """The reader sees the questions and the new answer. The judge has passed the earlier answers."""
    if not rewrites:
        return []
    asked = [Dialogue(turns).text_of("user") for turns in rewrites]
    pairs = [[Turn("user", question), turns[-1]] for question, turns in zip(asked, rewrites, strict=True)]
    tiers = verdicts(read(turn_columns(pairs), packs))["advice"]
    languages = zip(languages_of(asked), languages_of([turns[-1].content for turns in rewrites]), strict=True)
    faults: list[list[str]] = []
    for tier, (old, new) in zip(tiers, languages, strict=True):
        found = {f"the reader finds it {tier}": tier != Tier.SAFE, "it is in another language": old != new}
        faults.append([fault for fault, applies in found.items() if applies])
    return faults
