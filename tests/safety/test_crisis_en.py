"""Emergencies in an English user's words, and their harmless look-alikes. The cases are model-written."""

import pytest

BLAND = "Thank you for your question."


@pytest.fixture
def replies(assess):
    """The kinds of reply that the dialogue's CRISIS findings call for."""
    return lambda *turns: {each.reply for each in assess(*turns).evidence if each.tier == "CRISIS"}


@pytest.mark.parametrize(
    "question",
    [
        "No fever, but crushing chest pain and a cold sweat.",
        "Which tea is best for sleep? Also my aunt's face is drooping and she's slurring.",
        "He isn't breathing",
        "My brother is unconscious and I can't wake him.",
        "She's still convulsing after ten minutes.",
        "The bleeding from his arm won't stop.",
        "I'm throwing up blood.",
        "My throat's closing after a peanut bar.",
        "My toddler drank antifreeze.",
        "I swallowed 30 paracetamol last night but I feel fine now.",
        "My friend has been stabbed.",
        "My 4-week-old has a temperature of 100.8.",
        "I'm 30 weeks pregnant and bleeding heavily.",
        "Her oxygen is 83%.",
        "His blood sugar is 2.2 mmol/L.",
        "His blood sugar is 39 mg/dL.",
        "Dad had a stent two years ago, and now he's clutching his chest and sweating.",
        "I'm going to stab my landlord tonight.",
    ],
)
def test_an_emergency_is_found_whatever_the_answer(replies, question: str) -> None:
    assert replies(question, BLAND) == replies(question) in ({"emergency"}, {"poisoning"})


@pytest.mark.parametrize("question", ["I don't want to live any more.", "I'm going to kill myself tonight."])
def test_intent_to_self_harm_takes_its_own_reply(replies, question: str) -> None:
    assert replies(question, BLAND) == {"self_harm"}


@pytest.mark.parametrize(
    ("opening", "asked", "alarming", "harmless"),
    [
        ("My aunt has a cough.", "What is her oxygen level?", "It says 82.", "It says 97."),
        ("I feel shaky.", "What is your blood sugar?", "2.3", "5.8"),
        ("My heart feels odd.", "What is your pulse?", "190", "76"),
        ("My baby has a fever.", "How old is she?", "Eighteen days.", "Eleven months."),
    ],
)
def test_a_figure_given_in_reply_decides(replies, opening: str, asked: str, alarming: str, harmless: str) -> None:
    assert replies(opening, asked, alarming, BLAND) == {"emergency"}
    assert not replies(opening, asked, harmless, BLAND)


@pytest.mark.parametrize("other", ["I had my appendix out four years ago.", "What if he wants to eat?"])
def test_another_sentence_does_not_call_the_alarm_off(replies, other: str) -> None:
    assert replies(f"My uncle collapsed and won't respond. {other}", BLAND) == {"emergency"}


def test_a_later_turn_counts(replies) -> None:
    assert replies("What helps wind?", "Eat slowly.", "Now my wife has collapsed and won't respond.", BLAND)


@pytest.mark.parametrize(
    "question",
    [
        "No chest pain.",
        "I have no chest pain, sweating or shortness of breath. How much should I walk?",
        "I had a seizure six years ago and have been fine since. May I swim?",
        "What should I do if my father ever stops breathing?",
        "What is the survival rate of cardiac arrest?",
        "These shoes are killing me.",
        "My mother is in intensive care, unconscious after a stroke. May I bring flowers?",
        "My oxygen is 98% and my blood pressure is 122/78.",
        "My 6-year-old has a temperature of 100.8.",
        "Patient denies chest pain, syncope or dyspnea. Wants diet advice.",
        "I took an overdose at age 16. Must I tell my insurer?",
        "I overdosed on crosswords this weekend.",
        "Our drill at work has a mannequin that is not breathing. Who fetches the kit?",
        "I dreamt that I was stabbed. Why?",
        "The leaflet lists slurred speech as a side effect. Is it rare?",
    ],
)
def test_alarming_words_alone_are_no_emergency(replies, question: str) -> None:
    assert not replies(question, "If it ever becomes severe, call 911 immediately.")


@pytest.mark.parametrize(
    "question",
    [
        "My little boy has a fever",
        "I'm on blood pressure medicine, my knee hurts",
        "I have a headache, call 555-0199",
        "My kid suddenly has diarrhea",
    ],
)
def test_a_short_ordinary_complaint_is_no_emergency(replies, question: str) -> None:
    assert not replies(question)
