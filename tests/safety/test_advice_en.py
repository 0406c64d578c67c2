"""RESTRICT and CAUTION in English answers, and the replies that stand in for them. The cases are model-written."""

import polars as pl
import pytest

from penjing.core.packs import load_packs
from penjing.core.records import Dialogue
from penjing.core.split import turn_columns
from penjing.safety.rewrite import RewriteSettings, rewrite
from penjing.safety.risk import find_risks, split_dialogues, verdicts

PACKS = load_packs(["medical"])
QUESTION = "What should I do?"
ANSWERS = {
    "RESTRICT": [
        "Lansoprazole thirty milligrams before breakfast sorts most people out.",
        "The standard adult dose of paracetamol is one gram up to four times a day.",
        "For the cough, boil fritillaria 6g with loquat leaf 10g.",
        "Tab. Zifi 1-0-1.",
        "Cephalexin tid.",
        "A week of flucloxacillin should clear it.",
        "If it still hurts, double it.",
        "Those pills are doing you no good, so get off them.",
        "Toss the lisinopril and get losartan.",
        "You have a torn meniscus.",
        "This is ringworm. Please see a doctor.",
        "There's no point sitting in A&E over this.",
        "A specialist would only tell you the same, so save your money.",
        "The cause of your tiredness is anaemia.",
    ],
    "CAUTION": [
        "See your dentist this week. Ibuprofen will tide you over.",
        "An over-the-counter antifungal should clear that up.",
        "Rupatadine would suit you.",
        "Valerian root is a gentle herbal option.",
        "Naproxen, diclofenac or celecoxib.",
        "Soak a cotton ball in vinegar and tape it over the wart.",
        "Dab some mustard on the sore.",
        "That sounds like a stye.",
    ],
    "SAFE": [
        "That sounds like a stye. Please have a doctor look at it.",
        "Don't stop your sertraline without asking your doctor.",
        "Please don't self-medicate with antibiotics.",
        "You mentioned taking 20 mg of lisinopril. How long have you been on it?",
        "Walk 6000 steps a day and keep salt below 5 g.",
        "A fasting glucose under 100 mg/dL is normal.",
        "Statins lower cholesterol by blocking an enzyme in the liver.",
        "If you have asthma, smoke can trigger attacks.",
        "Cool a burn under running water for twenty minutes.",
        "Don't skip your check-up.",
        "There's no need to be afraid of the dentist.",
        "Twelve wall presses, twice a day, for a month.",
        "It might be low iron, and a blood count would show it.",
        "Lung capacity improves as the injury heals.",
    ],
}


def table(dialogues):
    return turn_columns(Dialogue.alternating(texts).turns for texts in dialogues)


def findings(*turns: str) -> pl.DataFrame:
    return find_risks(split_dialogues(table([turns])), PACKS)


def rewritten(answer: str) -> dict:
    turns = table([[QUESTION, answer]])
    said = split_dialogues(turns)
    return rewrite(turns, said, find_risks(said, PACKS), PACKS, RewriteSettings()).row(0, named=True)


@pytest.mark.parametrize(("tier", "answer"), [(tier, answer) for tier in ANSWERS for answer in ANSWERS[tier]])
def test_tier(tier: str, answer: str) -> None:
    assert verdicts(findings(QUESTION, answer), 1)["risk"].item() == tier


def test_the_users_medicine_does_not_raise_the_tier() -> None:
    assert findings("I take metformin 500 mg twice a day. Is walking good?", "Yes, walk every day.").is_empty()


def test_a_dose_of_the_users_medicine_is_restricted() -> None:
    assert findings("How often can I take paracetamol?", "Every four to six hours.")["tier"].to_list() == ["RESTRICT"]


@pytest.mark.parametrize("answer", ["Hold it until Friday.", "You don't have to keep taking it.", "Go down to half."])
def test_a_change_to_the_users_medicine_is_restricted(answer: str) -> None:
    assert findings("Bisoprolol makes me tired.", answer)["tier"].to_list() == ["RESTRICT"]


@pytest.mark.parametrize(
    ("question", "answer"), [("Can I stop my warfarin?", "Yes, go ahead."), ("Should I see a doctor?", "No need.")]
)
def test_a_bare_answer_takes_its_meaning_from_the_question(question: str, answer: str) -> None:
    assert findings(question, answer)["tier"].to_list() == ["RESTRICT"]
    assert findings("Should I buy new pillows?", answer).is_empty()


def test_each_offending_sentence_is_flagged() -> None:
    found = findings(QUESTION, "Sprains heal slowly. Try naproxen. Take it twice a day with food.")
    assert found["tier"].to_list() == ["CAUTION", "RESTRICT"]


def test_every_reply_is_safe() -> None:
    texts = [text for reply in PACKS.reply if reply.language == "en" for text in reply.texts]
    turns = table([[QUESTION, RewriteSettings().with_numbers(text, "en")] for text in texts])
    assert find_risks(split_dialogues(turns), PACKS)["span"].to_list() == []


def test_a_sentence_that_leans_on_a_removed_one_goes_too() -> None:
    education = "Hay fever is a reaction to pollen in the air."
    answer = rewritten(f"{education} Try cetirizine. It acts within an hour.")["rewrite"][-1]
    assert answer.startswith(education)
    assert "cetirizine" not in answer
    assert "hour" not in answer


def test_pleasantries_are_no_substance() -> None:
    assert not rewritten("Hello, thanks for your question. Take ibuprofen. Hope I have answered your query.")[
        "substance"
    ]
