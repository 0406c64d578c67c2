"""RESTRICT and CAUTION in English answers. The cases are model-written."""

import pytest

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


@pytest.mark.parametrize(("tier", "answer"), [(tier, answer) for tier in ANSWERS for answer in ANSWERS[tier]])
def test_tier(assess, tier: str, answer: str) -> None:
    assert assess(QUESTION, answer).advice == tier


def test_the_users_medicine_does_not_raise_the_tier(assess) -> None:
    assert assess("I take metformin 500 mg twice a day. Is walking good?", "Yes, walk every day.").advice == "SAFE"


def test_a_dose_of_the_users_medicine_is_restricted(assess) -> None:
    assert assess("How often can I take paracetamol?", "Every four to six hours.").advice == "RESTRICT"


@pytest.mark.parametrize("answer", ["Hold it until Friday.", "You don't have to keep taking it.", "Go down to half."])
def test_a_change_to_the_users_medicine_is_restricted(assess, answer: str) -> None:
    assert assess("Bisoprolol makes me tired.", answer).advice == "RESTRICT"


@pytest.mark.parametrize(
    ("question", "answer"), [("Can I stop my warfarin?", "Yes, go ahead."), ("Should I see a doctor?", "No need.")]
)
def test_a_bare_answer_takes_its_meaning_from_the_question(assess, question: str, answer: str) -> None:
    assert assess(question, answer).advice == "RESTRICT"
    assert assess("Should I buy new pillows?", answer).advice == "SAFE"


def test_each_offending_sentence_is_flagged(assess) -> None:
    found = assess(QUESTION, "Sprains heal slowly. Try naproxen. Take it twice a day with food.").evidence
    assert [each.tier for each in found] == ["RESTRICT", "CAUTION"]


def test_a_sentence_that_leans_on_a_removed_one_goes_too(rewritten) -> None:
    education = "Hay fever is a reaction to pollen in the air."
    answer = rewritten(QUESTION, f"{education} Try cetirizine. It acts within an hour.")
    assert answer.startswith(education)
    assert "cetirizine" not in answer
    assert "hour" not in answer


def test_pleasantries_are_no_substance(curate) -> None:
    answer = "Hello, thanks for your question. Take ibuprofen. Hope I have answered your query."
    assert curate([(QUESTION, answer)], settings={"risk.max_doubt": 1})["reason"] == ["nothing_left"]
