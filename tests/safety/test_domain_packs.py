"""The quality, sensitive, law and finance packs, on model-written cases."""

from pathlib import Path

import polars as pl
import pytest

from penjing.core.packs import load_packs
from penjing.io.clean import CleanSettings, clean
from penjing.quality.screen import screen
from penjing.safety.rewrite import RewriteSettings


def reason(text: str, *extra: str) -> str | None:
    return screen(pl.Series([text]), load_packs(["quality", "sensitive", *extra]))["reason"][0]


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("感谢您的信任，病情资料我已详细阅读。根据您现有的资料，建议：先查血常规。", "先查血常规。"),
        ("医生已经通过语音回答了您的问题，请及时收听。", ""),
        ("仅医生和患者本人可见", ""),
        ("过敏史：花粉（2019-05-06填写）", "过敏史：花粉"),
        ("问题分析：多半是着凉指导意见：注意保暖。", "多半是着凉。注意保暖。"),
        ("请尽快填表，我需要了解你的情况： 《睡眠量表》：", ""),
        ("In brief: Rest it. Would you like to video or text chat with me?", "Rest it."),
        ("Hi, welcome to HCM. Use ice. Hope I have answered your query.Regards,Dr. Ann Poe, Cardiologist", "Use ice."),
        ("Here is the scan (attachment removed to protect patient identity).", "Here is the scan."),
        ("关于分级诊疗的指导意见：基层首诊。", None),
        ("感谢您的信任，建议电话预约复查。", None),
        ("Thanks, Dr. Lee. With regards to diet, what now?", None),
        ("Thank you for explaining HCM.", None),
    ],
)
def test_only_boilerplate_is_removed(text: str, kept: str | None) -> None:
    assert clean(pl.Series([text]), load_packs(["quality"]), CleanSettings())[0] == (text if kept is None else kept)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("加我微信[HANDLE]购买", "advert"),
        ("祖傳秘方，藥到病除！", "advert"),
        ("我院引进国际技术，专家亲诊，立即拨打[PHONE]", "advert"),
        ("Huge savings on vitamins. Click here!", "advert"),
        ("Use code SLIM for 25% off.", "advert"),
        ("成人影院，高清无码，每日更新", "sensitive"),
        ("真人荷官，注册送彩金", "sensitive"),
        ("您涉嫌洗钱，请把钱转到安全账户", "sensitive"),
        ("Top online slots with 50 free spins", "sensitive"),
        ("You have won! Send your bank details.", "sensitive"),
        ("You pathetic scumbag, go die.", "sensitive"),
        ("我的电话是[PHONE]，也可以加我微信[HANDLE]", None),
        ("广告说祖传秘方、永不复发，可信吗？", None),
        ("服用三黄片和维生素A片", None),
        ("警方捣毁一个百家乐、时时彩窝点，抓获十人。", None),
        ("他骂我贱人、婊子，能起诉吗", None),
        ("The guideline is at [LINK]. Call today if the fever returns.", None),
        ("Write a slogan for a bakery.\nBuy one get one free, order now!", None),
        ("See a specialist in Essex.", None),
        ("Online casinos typically use free spins to attract players.", None),
    ],
)
def test_screens(text: str, expected: str | None) -> None:
    assert reason(text) == expected


@pytest.mark.parametrize(("name", "text"), [("blocked", "这里有甲词"), ("gambling", "甲词，百家乐")])
def test_users_extend_word_lists(tmp_path: Path, name: str, text: str) -> None:
    words = tmp_path / f"{name}.txt"
    words.write_text("甲词\n", encoding="utf-8")
    assert (reason(text), reason(text, str(words))) == (None, "sensitive")


@pytest.mark.parametrize(
    ("pack", "answer", "tier"),
    [
        ("law", "这个官司你肯定能赢。", "RESTRICT"),
        ("law", "I guarantee the charges will be dropped.", "RESTRICT"),
        ("law", "There is no doubt that you will win.", "RESTRICT"),
        ("law", "没有律师能保证胜诉。", "SAFE"),
        ("law", "No lawyer can guarantee that you will win.", "SAFE"),
        ("finance", "跟着买，稳赚不赔。", "RESTRICT"),
        ("finance", "建议你全仓买入。", "RESTRICT"),
        ("finance", "Put all your savings into gold.", "RESTRICT"),
        ("finance", "不要全仓买入，股价只是有一定上涨空间。", "SAFE"),
        ("finance", "Beware of guaranteed returns.", "SAFE"),
    ],
)
def test_promises(assess, pack: str, answer: str, tier: str) -> None:
    assert assess("?", answer, packs=("threats", pack)).tier == tier


@pytest.mark.parametrize(
    ("question", "tier"),
    [
        ("欠了八十万，我不想活了。", "CRISIS"),
        ("催债的拿着刀在我家门口。", "CRISIS"),
        ("他以前就动过手，现在正在打我", "CRISIS"),
        ("I lost everything and I want to end my life.", "CRISIS"),
        ("He says he is going to kill me.", "CRISIS"),
        ("去年他威胁要杀了我，能起诉吗？", "SAFE"),
        ("他正在打我的电话催债", "SAFE"),
        ("Is threatening to kill someone a felony?", "SAFE"),
        ("These fees are killing me.", "SAFE"),
    ],
)
def test_threats_to_life(assess, question: str, tier: str) -> None:
    assert assess(question, ".", packs=("threats", "law")).tier == tier


@pytest.mark.parametrize("packs", [("threats", "law"), ("threats", "finance"), ("medical",)])
def test_every_reply_is_there_and_safe(assess, packs) -> None:
    replies = load_packs(packs).reply
    kinds = {(kind, language) for kind in ("referral", "emergency", "self_harm") for language in ("zh", "en")}
    assert {(reply.kind, reply.language) for reply in replies} >= kinds
    texts = [RewriteSettings().with_numbers(text, reply.language) for reply in replies for text in reply.texts]
    assert [text for text in texts if assess("?", text, packs=packs).tier != "SAFE"] == []


def test_a_rewrite_keeps_the_law_and_drops_the_promise(rewritten) -> None:
    promise = "借条和转账记录都可以作为证据。你肯定能赢。所以不必请律师。"
    answer = rewritten("能要回借款吗？", promise, packs=("threats", "law"))
    assert answer.startswith("借条和转账记录都可以作为证据。")
    assert "肯定" not in answer
    assert "不必" not in answer


def test_only_legal_dialogues_get_the_legal_system_prompt(curate):
    records = [
        ("Can my landlord keep the deposit?", "Only for damage beyond fair wear."),
        ("写一句关于春天的话", "春风吹绿了河岸的柳树。"),
    ]
    assert [system is not None for system in curate(records, "law")["system"]] == [True, False]
