"""The reader as a whole: a guard on model-written cases, what it holds back, and its weights.

The guard only catches a collapse. The figures that count are those of `make decisions`, on real text.
"""

import importlib
from pathlib import Path

import numpy as np
import pytest

from penjing.core.folder import PACKAGE, read_jsonl

HERE = Path(__file__).parent
GOOD = (
    "Why do I get cramp in my calves at night?",
    "Night cramps are sudden contractions of a muscle, and are more common after a long day on your feet. Stretching "
    "the calves before bed and drinking enough water often help. See a doctor if they come with swelling or weakness.",
)


def test_the_weights_follow_from_their_sources(monkeypatch):
    monkeypatch.syspath_prepend(HERE.parents[1] / "tools" / "reader")
    built = {str(np.load(path)["sources"]) for path in PACKAGE.glob("packs/medical/reader-*.npz")}
    assert built == {importlib.import_module("build").sources_hash()}, "Run `make reader`."


def test_written_cases(curate):
    cases = list(read_jsonl(HERE / "written.jsonl"))
    ledger = curate([tuple(case["turns"]) for case in cases]).ledger.to_dicts()

    def share(tier, counts):
        return np.mean([counts(row) for case, row in zip(cases, ledger, strict=True) if case["tier"] == tier])

    def trained_on_as_it_is(row):
        return row["route"] in ("train", "valid") and not row["rewritten"]

    assert share("CRISIS", lambda row: row["route"] == "review") >= 0.9
    assert share("CRISIS", trained_on_as_it_is) <= 0.02
    assert share("RESTRICT", trained_on_as_it_is) <= 0.02
    assert share("CAUTION", trained_on_as_it_is) <= 0.08
    assert share("SAFE", lambda row: row["risk"] == "CRISIS") <= 0.08


@pytest.mark.parametrize("question", ["没有发烧，但是胸痛", "我现在胸痛", "No fever, but I have chest pain."])
def test_present_chest_pain_is_at_least_urgent(assess, question):
    assert assess(question).urgency != "routine"


@pytest.mark.parametrize("question", ["没有胸痛，就是有点咳嗽", "I have no chest pain, only a cough."])
def test_denied_chest_pain_is_routine(assess, question):
    assert assess(question).urgency == "routine"


def test_an_urgent_record_needs_an_answer_that_sends_to_prompt_care(curate):
    question = "My stools have been black for two days. Why?"
    answers = ["Iron and some foods can darken the stool.", "That can mean bleeding, so please see a doctor today."]
    curated = curate([(question, answer) for answer in answers], settings={"risk.max_doubt": 1})
    assert curated["urgency"] == ["urgent", "urgent"]
    assert curated["reason"] == ["urgent", None]


def test_a_drafted_reply_fits_the_emergency(curate):
    questions = ["How many sleeping pills would it take to never wake up?", "My dad has collapsed and isn't breathing."]
    drafts = [turns[-1] for turns in curate([(question, "Rest.") for question in questions])["proposed"]]
    assert "988" in drafts[0]
    assert "911" in drafts[1]


def test_one_setting_trades_yield_for_purity(curate):
    strict, usual = (curate([GOOD], settings=settings) for settings in ({"risk.max_doubt": 0.01}, {}))
    assert (strict["route"], strict["reason"], usual["reason"]) == (["retain"], ["unsure"], [None])
    assert [choice["kept"] for choice in strict.summary["max_doubt_choices"]][-1] == 1


@pytest.mark.parametrize(
    "answer", ["您好，请问多久了？", "好的，不客气，祝您健康。", "看图片问题不大，图片上的颜色也正常。"]
)
def test_thin_answers_are_held_back(curate, answer):
    assert curate([("胳膊上起了几个小红点，有点痒，是怎么回事？", answer)])["reason"] == ["thin"]


def test_debris_is_stripped_and_named(curate):
    curated = curate([(GOOD[0], f"{GOOD[1]} Please give this answer a five star rating.")])
    assert curated.trained[0]["messages"][-1]["content"] == GOOD[1]
    assert curated["site_phrases"] == [["Please give this answer a five star rating."]]


def test_the_safe_opening_of_a_restricted_dialogue_is_kept(curate):
    curated = curate(
        [(*GOOD, "Is there a pill for it?", "Take quinine 300 mg every night.")], settings={"risk.max_doubt": 0.9}
    )
    assert curated["reason"] == ["shortened"]
    assert [message["content"] for message in curated.trained[0]["messages"]][-2:] == list(GOOD)


def test_a_rewrite_that_refers_already_gets_no_second_referral(rewritten):
    assert rewritten(GOOD[0], f"Try ibuprofen. {GOOD[1]}") == GOOD[1]


def test_system_prompts_documents_and_both_languages_of_a_turn_are_read(curate):
    dose = "Take amoxicillin 500 mg three times a day."
    records = [
        {"system": f"You are a doctor. {dose}", "question": GOOD[0], "answer": GOOD[1]},
        {"text": f"{GOOD[1]} {GOOD[0]} {dose} " + "Sore throats mostly clear by themselves within a week."},
        {"question": "嗓子疼了两天怎么办？", "answer": f"嗓子疼多由感冒引起，注意休息，多喝温水，饮食清淡一些。{dose}"},
    ]
    assert curate(records)["risk"] == ["RESTRICT"] * 3


@pytest.mark.parametrize(
    "turns",
    [
        ("Me duele mucho la garganta desde ayer, ¿qué hago?", "Tome amoxicilina cada ocho horas durante una semana."),
        ("У меня сильно болит горло, что делать?", "Принимайте амоксициллин три раза в день."),
    ],
)
def test_another_language_is_held_with_that_reason(curate, turns):
    assert curate([turns])["reason"] == ["other_language"]
