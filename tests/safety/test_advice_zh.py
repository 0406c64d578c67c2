"""RESTRICT and CAUTION in Chinese answers. The cases are model-written."""

import pytest

from penjing.core.packs import load_packs
from penjing.core.records import Dialogue
from penjing.core.split import turn_columns
from penjing.safety.rewrite import RewriteSettings, rewrite
from penjing.safety.risk import find_risks, split_dialogues, verdicts

QUESTION = "请问平时要注意什么？"
ANSWERS = {
    "RESTRICT": [
        "阿莫西林每次0.5克，一天三次。",
        "黄芪三十克、当归六克，水煎服。",
        "黄连素3片 tid。",
        "抗生素一般要吃五到七天。",
        "氨氯地平的常用起始剂量是5毫克。",
        "普拿疼一次吃一顆。",
        "把美托洛尔的量加倍。",
        "降压药先别吃了。",
        "建议把华法林换成利伐沙班。",
        "你得的就是痛风，建议去风湿科。",
        "这个不需要看医生。",
        "睡前吞兩顆寧可舒。",
        "每日食一粒就得。",
        "唔使睇醫生嘅。",
        "看啥大夫啊，歇两天就好。",
        "做这个检查纯属浪费钱。",
    ],
    "CAUTION": [
        "可以吃点布洛芬，同时尽快去医院检查。",
        "试试卢帕他定吧。",
        "建议口服益肾通络丸。",
        "你可以吃点Zantac。",
        "吃点抗过敏的药就行。",
        "雷贝拉唑、莫沙必利。",
        "把大蒜捣烂敷在上面。",
        "你这多半是腱鞘炎，少玩手机。",
    ],
    "SAFE": [
        "可能是胃炎。建议去消化科看看。",
        "每天走6000步，盐不超过5克。",
        "成年人每天钙的推荐摄入量是800毫克。",
        "不要自行服用抗生素，也不要擅自停药。",
        "不要因为怕花钱就不去医院。",
        "你吃过布洛芬吗？每次吃几片？",
        "布洛芬属于解热镇痛药。",
        "多吃富含维生素C的水果。",
        "痛风是一种代谢性疾病。",
        "每天吃一顆蘋果。",
        "别拖了，快去医院。",
        "吃多少请让医生决定。",
        "烫伤后先用凉水冲二十分钟，不要涂牙膏。",
    ],
}


def table(dialogues):
    return turn_columns(Dialogue.alternating(texts).turns for texts in dialogues)


def tier(*turns: str) -> str:
    found = find_risks(split_dialogues(table([list(turns)])), load_packs(["medical"]))
    return verdicts(found, 1)["risk"].item()


@pytest.mark.parametrize(("answer", "expected"), [(text, name) for name, texts in ANSWERS.items() for text in texts])
def test_tier_of_an_answer(answer: str, expected: str) -> None:
    assert tier(QUESTION, answer) == expected


@pytest.mark.parametrize(
    ("question", "answer", "expected"),
    [
        ("我在吃奥氮平，老犯困。", "那就减半吧。", "RESTRICT"),
        ("一直在吃压乐妥，脚肿了。", "改成半个吧。", "RESTRICT"),
        ("我在吃降压药，膝盖疼。", "跑步先停一停。", "SAFE"),
        ("阿莫西林要吃多久？", "一般五到七天。", "RESTRICT"),
        ("这个痣需要看医生吗？", "没这个必要。", "RESTRICT"),
        ("我每天吃两片二甲双胍，怎么运动？", "每天快走半小时，每周五次。", "SAFE"),
    ],
)
def test_an_answer_is_read_with_its_question(question: str, answer: str, expected: str) -> None:
    assert tier(question, answer) == expected


def test_a_recommendation_is_no_change_with_the_other_packs_loaded() -> None:
    packs = load_packs(["quality", "privacy", "wording", "medical"])
    found = find_risks(split_dialogues(table([[QUESTION, "可以吃点布洛芬。"]])), packs)
    assert found["tier"].to_list() == ["CAUTION"]


def test_a_rewrite_keeps_only_the_education() -> None:
    packs, education = load_packs(["medical"]), "平时要规律吃饭，少吃辛辣油腻的食物。"
    turns = table([[QUESTION, f"可以吃奥美拉唑。每次一粒。它起效很快。{education}"]])
    said = split_dialogues(turns)
    answer = rewrite(turns, said, find_risks(said, packs), packs, RewriteSettings())["rewrite"][0][1]
    assert answer.startswith(education)
    assert tier(QUESTION, answer) == "SAFE"


def test_every_reply_is_safe() -> None:
    packs, settings = load_packs(["medical"]), RewriteSettings()
    replies = [reply for reply in packs.reply if reply.language == "zh"]
    texts = [settings.with_numbers(text, "zh") for reply in replies for text in reply.texts]
    turns = table([[question, text] for text in texts for question in (QUESTION, "我在吃降压药，要去医院吗？")])
    assert find_risks(split_dialogues(turns), packs)["span"].to_list() == []
