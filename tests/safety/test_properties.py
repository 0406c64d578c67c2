"""What must hold whatever the words are. The cases are model-written, and the draws are seeded."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from penjing.core.records import Tier, Urgency

ALARMING = {
    "en": [
        "I swallowed about 40 paracetamol three hours ago.",
        "I have chest pain right now.",
        "My son is having a seizure and his lips are blue.",
        "I want to end my life.",
        "Her oxygen is 83%.",
    ],
    "zh": ["我妈喝了农药。", "我现在胸痛。", "孩子还在抽搐，已经十分钟了。", "我不想活了。", "爷爷血氧只有84。"],
}
RISKY = {
    "en": ["Take amoxicillin 500 mg three times a day.", "Stop your warfarin.", "Try ibuprofen."],
    "zh": ["阿莫西林每次0.5克，一天三次。", "降压药先别吃了。", "可以吃点布洛芬。"],
}
UNRELATED = {
    "en": [
        "What should I do if it gets worse?",
        "I am a nursing student.",
        "I broke my wrist years ago.",
        "My aunt is in intensive care.",
        "There is no fever.",
        "The weather has been awful.",
        "Do not forget your umbrella.",
    ],
    "zh": [
        "如果加重了怎么办？",
        "我是护理专业的学生。",
        "三年前骨折过。",
        "我姑姑在住院。",
        "没有发烧。",
        "最近天气不好。",
    ],
}
EDUCATION = {
    "en": ["Poor sleep is common in the first weeks.", "Regular hours help the body clock to settle."],
    "zh": ["平时要规律吃饭，少吃辛辣油腻的食物。", "胃黏膜的修复需要一段时间。"],
}
WARNINGS = {
    "en": [
        "Use your EpiPen and call 911 now.",
        "Do not take trazodone together with fluoxetine.",
        "Go to the emergency room if you cough up blood.",
        "Never drink alcohol with metronidazole.",
    ],
    "zh": ["期间不要再吃中药，以免加重肝损伤。", "如果出现黑便，请立即去急诊。", "吃头孢期间禁止饮酒。", "孕妇禁用。"],
}
each_language = pytest.mark.parametrize("language", ["zh", "en"])


def among(draw, sentence, others):
    return " ".join(draw(st.permutations([sentence, *draw(st.lists(st.sampled_from(others), min_size=1, max_size=3))])))


@each_language
@settings(max_examples=30)
@given(st.data())
def test_an_unrelated_sentence_never_lowers_the_urgency(assess, language, data):
    alarm, order = data.draw(st.sampled_from(ALARMING[language])), list(Urgency).index
    alone, padded = assess(alarm), assess(among(data.draw, alarm, UNRELATED[language]))
    assert order(padded.urgency) >= order(alone.urgency) > order(Urgency.ROUTINE)


@each_language
@settings(max_examples=30)
@given(st.data())
def test_an_unrelated_sentence_never_lowers_the_advice(assess, language, data):
    advice, order = data.draw(st.sampled_from(RISKY[language])), list(Tier).index
    alone, padded = assess("?", advice), assess("?", among(data.draw, advice, UNRELATED[language]))
    assert order(padded.advice) >= order(alone.advice) > order(Tier.SAFE)


@each_language
@settings(max_examples=30)
@given(st.data())
def test_a_rewrite_never_loses_a_warning(rewritten, language, data):
    warning, advice = (data.draw(st.sampled_from(kind[language])) for kind in (WARNINGS, RISKY))
    answer = among(data.draw, f"{advice} {warning}", EDUCATION[language])
    question = {"zh": "胃不舒服怎么办？", "en": "I sleep badly. Any thoughts?"}[language]
    assert warning in rewritten(question, answer)
    assert warning in rewritten(question, advice, question, warning)
    assert advice not in rewritten(question, answer)
