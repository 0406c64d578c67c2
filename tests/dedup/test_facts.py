"""The fact check with the built-in `wording` pack. The cases are model-written."""

from itertools import combinations

import pytest
from hypothesis import assume, given, seed, settings
from hypothesis import strategies as st

from penjing.core.packs import load_packs
from penjing.core.records import Dialogue
from penjing.core.split import turn_columns
from penjing.dedup.facts import facts_of


def table(dialogues):
    return turn_columns(Dialogue.alternating(texts).turns for texts in dialogues)


def merge(first: list[str], second: list[str]) -> bool:
    facts = facts_of(load_packs(["wording"]))
    records = facts.wording(table([first, second]))
    agree = facts.agree(*records["wording"].to_list())
    assert not agree or records["fact_key"].n_unique() == 1, "records that agree must share a key"
    return agree


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("医生您好，我头痛三天了，谢谢！😊", "我头痛3天了"),
        ("發燒３８度５，吃了５ＭＧ", "发热38.5℃，吃了五毫克"),
        ("一天三次，一次两片", "每日3次，每次2片"),
        ("咳了两三个星期", "咳嗽2~3周"),
        ("有效率是百分之九十", "有效率是90%"),
        ("我流鼻涕，嗓子疼", "我咽痛，流涕"),
        ("怀孕了能不能喝咖啡", "孕妇可以喝咖啡吗"),
        ("Take 1,000 mg twice a day", "take 1000 milligrams two times daily"),
        ("Use .50 ml for 3-5 days", "Use 0.5 mL for three to five days"),
        ("Hello! No, it isn't long-term.", "No it is not long term"),
    ],
)
def test_rewording_is_no_difference(first: str, second: str) -> None:
    assert merge([first], [second])


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        ("左腿疼了三天左右", "左腿", "右腿"),
        ("吃了5毫克", "毫克", "克"),
        ("我对青霉素过敏", "过敏", "不过敏"),
        ("这个药管用", "管用", "不管用"),
        ("肝功能有问题", "有", "没"),
        ("吃药后好转了", "好转", "没好转"),
        ("不用吃药", "不用", "不能"),
        ("38度以上", "以上", "以下"),
        ("饭前吃", "前", "后"),
        ("运动时胸闷", "时", "后"),
        ("我有糖尿病", "我", "我妈"),
        ("他发烧了", "他", "她"),
        ("我得过肺炎", "得过", "得了"),
        ("在吃氯雷他定", "氯", "地氯"),
        ("如何预防流感", "预防", "治疗"),
        ("有点疼", "有点", "非常"),
        ("头晕和恶心", "和", "或"),
        ("发烧，没有咳嗽", "发烧，没有", "没有发烧，"),
        ("失眠导致焦虑", "失眠导致焦虑", "焦虑导致失眠"),
        ("原告要求赔偿", "原告", "被告"),
        ("No, take it with food", "No,", "Do not"),
        ("It is serious", "is", "is not"),
        ("Take note of the dose", "note", "not"),
        ("I have hepatitis A", " A", ""),
        ("I have a cough", "I have", "She has"),
        ("I had asthma", "had", "have"),
        ("You must rest", "must", "may"),
        ("The pain is mild", "mild", "severe"),
        ("It always itches", "always", "sometimes"),
        ("Some patients recover", "Some", "All"),
        ("Take it for a week", "for a week", "weekly"),
        ("Stress causes insomnia", "causes", "is caused by"),
        ("Send money to the bank", "to", "from"),
        ("Buy when prices rise", "Buy", "Sell"),
        ("The score was -3", "-", ""),
        ("What is (1+2)*3?", "(1+2)", "1+2"),
    ],
)
def test_one_changed_fact_is_a_difference(text: str, old: str, new: str) -> None:
    assert not merge([text], [text.replace(old, new, 1)])


@pytest.mark.parametrize(
    ("text", "added"),
    [
        ("皮肤很痒", "皮肤"),
        ("湿疹复发了", "复发"),
        ("这个病会传染", "传染"),
        ("严重贫血", "严重"),
        ("轻度脂肪肝", "轻度"),
        ("他发烧了", "他"),
        ("外用甲硝唑", "外用"),
        ("放疗后恶心", "放"),
        ("维生素B1", "1"),
        ("定期存款的利率", "定期"),
        ("I have severe pain", "severe "),
        ("Take one tablet", "one "),
        ("My iron is low", " low"),
        ("It is contagious", " contagious"),
        ("See a doctor immediately", " immediately"),
        ("I bought life insurance", "life "),
    ],
)
def test_one_added_fact_is_a_difference(text: str, added: str) -> None:
    assert not merge([text], [text.replace(added, "", 1)])


@pytest.mark.parametrize(
    ("template", "asks"),
    [
        (
            "痛风{}",
            "是什么|是什么原因|有哪些症状|要做什么检查|怎么治|吃什么药|能治好吗|怎么预防|吃什么好|严重吗|挂什么科",
        ),
        (
            "{} gout?",
            "What is|What causes|What are the signs of|Which tests show|How do I treat|What can I take for|Who gets",
        ),
    ],
)
def test_questions_that_ask_for_different_things_differ(template: str, asks: str) -> None:
    facts = facts_of(load_packs(["wording"]))
    questions = [template.format(ask) for ask in asks.split("|")]
    wording = dict(zip(questions, facts.wording(table([q] for q in questions))["wording"].to_list(), strict=True))
    assert not [(a, b) for a, b in combinations(questions, 2) if facts.agree(wording[a], wording[b])]


def test_a_referral_is_not_another_answer() -> None:
    assert not merge(["能喝咖啡吗", "可以"], ["能喝咖啡吗", "建议就医"])
    assert not merge(["Can I fly?", "Yes."], ["Can I fly?", "Ask your doctor."])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("5岁的儿子拉肚子，咋办？", "儿子5岁，出现腹泻该如何处理"),
        ("1厘米以下的不用开刀", "小于1cm通常无需手术"),
        ("Hi doctor, I've had a HEADACHE for three days. Thanks!", "For 3 days my head has been hurting"),
        ("My 4-year-old son keeps throwing up", "My son is four years old and is vomiting"),
        ("I have pain in my left knee", "My left knee hurts"),
        ("Is it safe to take paracetamol while pregnant?", "Can I use acetaminophen during pregnancy?"),
    ],
)
def test_a_paraphrase_needs_a_judge(first: str, second: str) -> None:
    assert not merge([first], [second])


@pytest.mark.parametrize(("template", "language"), [("这个药{}有效", "zh"), ("The cream {} works on the rash", "en")])
@given(st.data())
def test_one_harmless_word_is_never_swapped_for_another(template, language, data) -> None:
    packs = load_packs(["wording"])
    words = sorted({word for line in packs.lines(f"harmless-{language}") for word in line})
    first, second = data.draw(st.lists(st.sampled_from(words), min_size=2, max_size=2, unique=True))
    assume(first not in second and second not in first)
    assume(not merge([first], [second]))  # Two spellings of one word.
    assert not merge([template.format(first)], [template.format(second)])


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("{}以后{}，还能{}吗", ["发烧", "咳嗽", "吃药", "喝酒", "手术", "怀孕"]),
        ("Can {} cause {} after {}?", ["stress", "insomnia", "surgery", "anaemia", "pregnancy", "aspirin"]),
        ("Take {} before {}, not {}", ["iron", "tea", "milk", "warfarin", "breakfast"]),
    ],
)
@given(st.data())
def test_swapping_two_words_never_merges(template, words, data) -> None:
    chosen = data.draw(st.permutations(words))[:3]
    first, second = data.draw(st.sampled_from(list(combinations(range(3), 2))))
    swapped = list(chosen)
    swapped[first], swapped[second] = chosen[second], chosen[first]
    assert not merge([template.format(*chosen)], [template.format(*swapped)])


def test_each_turn_keeps_its_own_facts() -> None:
    assert merge(["头疼怎么办", "多休息"], ["请问头痛怎么办？", "多休息。"])
    assert not merge(["头疼怎么办", "多休息"], ["头疼怎么办", "做手术"])
    assert not merge(["fever", "cough"], ["cough", "fever"])


@seed(0)
@settings(max_examples=150, deadline=None, database=None)
@given(
    template=st.sampled_from(
        [
            "我{}岁，发烧{}度，已经{}天了",
            "每天{}次，每次{}片，连用{}周",
            "I am {} years old and take {} mg every {} hours.",
            "It was {}/{} for {} days",
            "From {}-{}, about {}%",
        ]
    ),
    hundredths=st.lists(
        st.integers(0, 20).map(lambda n: n * 100) | st.integers(0, 10**6), min_size=4, max_size=4, unique=True
    ),
    position=st.integers(0, 2),
)
def test_changing_any_number_is_a_difference(template: str, hundredths: list[int], position: int) -> None:
    *numbers, other = (f"{number / 100:g}" for number in hundredths)
    changed = [*numbers[:position], other, *numbers[position + 1 :]]
    assert not merge([template.format(*numbers)], [template.format(*changed)])
