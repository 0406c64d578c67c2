"""The privacy pack and the masking engine. The cases are model-written, and their personal details invented."""

import re
import time

import polars as pl
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from penjing.core.fold import fold
from penjing.core.packs import load_packs
from penjing.core.records import Document
from penjing.privacy.details import mask_column
from penjing.privacy.mask import mask

PACKS = load_packs(["privacy"])

# What stands between « and » becomes the tag. Everything else must stay as it is.
PRIVATE = {
    "PHONE": [
        "电话«13800000000»谢谢",
        "«１３８－１２３４－５６７８»，血压140/90",
        "«13812345678»万分感谢",
        "家里«（0571）87654321»",
        "手机号«幺三八一二三四五六七八»",
        "電話：\n«9123 4567»",
        "Call «(415) 555-0132» or «+44 (0)20 7946 0958».",
        "my mobile is «98765 43210»",
        "its «two one two five five five zero one eight eight» thanks",
        "my cell is «five five five, twelve twelve»",
        "«555 0142» is my cell",
        "try «6175550122» tonight",
    ],
    "EMAIL": ["每天吃2片有问题发邮件到«li@example.com»谢谢", "«john dot doe at example dot com»", "«li#example.com»"],
    "ID_NUMBER": [
        "«11010519900307123X»今年30岁",
        "«110105900307123»是老证",
        "身份证号«11010519901307123»",
        "身分證字號«A123456789»，香港的是«A123456(7)»",
        "«粤B·D12345»撞了我",
        "«123-45-6789» is mine",
        "NHS number «943 476 5919», plate «AB12 CDE»",
        "his social is «078051120» and hes 80",
        "ssn «five one two four four nine zero eight one»",
    ],
    "PASSPORT": ["«E12345678»过期了", "passport no. «533380006»"],
    "BANK_CARD": [
        "«6222021234567890123»转账5000元",
        "«378282246310005», CVV «123»",
        "Pay «GB82 WEST 1234 5698 7654 32» today",
        "account number «12345678», sort code «12-34-56»",
    ],
    "HANDLE": ["加我vx：«abc123»", "扣扣«87654321»", "微信号是«sunshine»", "«wxid_ab12cd34»", "DM me «@jane_doe»."],
    "PASSWORD": ["密码是«Abc@1234»，登不上", "password: «sunshine»", 'password is "«blue sky»"', "PIN «4821»."],
    "IP_ADDRESS": ["来自«203.0.113.7»的", "«2001:db8::1»", "IP是«1.2.3.4»"],
    "LINK": ["见«https://example.com/a?b=1»，ALT 85", "See «www.example.com/x».", "(«example.org/a»)"],
    "RECORD_NUMBER": [
        "住院号：«ZY0012345» 床号12",
        "病歷號碼\n«12345678»",
        "«（2021）京0105民初12345号»判决",
        "MRN «1234567» 45 yo",
        "claim #«CLM-2023-0045»",
    ],
    "ADDRESS": [
        "我住在«北京市朝阳区建国路88号3号楼2单元501室»，头疼",
        "我在«中山路123号»等你",
        "家住«成都市武侯区锦绣花园»",
        "«台北市大安區忠孝東路四段100號5樓之2»",
        "«42 Maple Street, Springfield, IL 62704» is home",
        "«Flat 2, 14 Elm Road, Leeds LS1 4AB»",
        "i live at «55 main st» with my son",
        "I live on «Maple Avenue», zip «62704»",
        "near «LS1 4AB»",
        "住«成都市金牛区茶店子66号»，能上门吗",
        "«北京市朝阳区北花园街6号院12号楼»",
        "im at «418 n birch ave» can someone come",
        "i live at «forty two maple street»",
        "I'm at «Hauptstrasse 14, Berlin» this week",
        "«PSC 1234, Box 5678\nAPO AE 09012»",
    ],
    "BIRTH_DATE": [
        "出生日期：«1985年3月12日»",
        "宝宝«2023-05-06»出生，体重3.2kg",
        "生日是«民國75年3月2日»",
        "I was born on «March 12th, 1985».",
        "«03/12/1985» is my date of birth",
        "She was born «4 July 2019» and has a rash",
        "born on «the ninth of June, 1990»",
        "born «march third nineteen eighty five»",
    ],
    "NAME": [
        "我叫«张伟»今年35岁",
        "我叫«王芳»头疼三天",
        "姓名：«买买提» 性别：男",
        "患者«赵丽»因腹痛入院",
        "我媽媽«陳美玲»今年70歲",
        "«钱大勇»，男，45岁",
        "我姓«王»，我女儿叫«朵朵»",
        "my name is «priya sharma» and i am 30",
        "I'm «Sarah O'Neil», 34, and my son «Ethan» has a fever",
        "i am «john», a smoker",
        "Hi, this is «David Chen».",
        "Mrs. «Patel», 67, presented with pain",
        "I am Mr «Okafor»",
        "Patient: «Kofi Mensah»",
        "Name: «SMITH, JOHN»",
        "Hi, «Laura» here. Is it safe? - «Laura»",
        "Thanks,\n«Emily Clark»",
    ],
}
LOOK_ALIKES = [
    "化验结果 ALT:85U/L，AST:60U/L，血糖<3.9或>11.1",
    "腰椎2.3.4.5节，10.12.13.14号都疼",
    "国药准字H20051234，国食健字G20110001",
    "乙肝DNA 13500000000 IU/ml，营收13812345678元",
    "拨打120、400-161-9995或010-82951332",
    "《民法典》第1165条，法释〔2020〕17号，股票代码600519",
    "末次月经2023年3月1日，我2020年3月1日生了宝宝",
    "我叫了救护车，我叫王医生看过了，这叫高血压",
    "患者高血压十年，孩子凌晨呕吐，我是武汉的",
    "鲁迅生于1881年9月25日。故宫位于北京市东城区景山前街4号",
    "密码是6位数，微信转了5000给他",
    "my name is on the list, and I am Type 2",
    "I gave my son Tylenol. Thanks, Dr. Lee",
    "Call 911, 116 123 or 1-800-222-1222",
    "rs1801133, NM_000546.6, E11.9, NDC 0002-3227-30, ISBN 978-7-117-12345-6",
    "pH 7.35 7.45 7.40, platelets 250 300 1500, doses at 0600 1400 2200",
    "my password is not working",
    "我住3号病房，我们区医院3号窗口取药",
    "had 2 abnormal ct scans, it is 20 minutes drive, and I'm on 150 mg st johns wort",
    "count one two three four five six seven eight nine ten slowly",
    "social anxiety since 2019, and the study id is NCT04368728",
    "Lincoln was born on February 12, 1809",
]
MARKED = [(tag, case) for tag, cases in PRIVATE.items() for case in cases]
TEXTS = [re.sub("[«»]", "", case) for _, case in MARKED]


def masked_text(text):
    return mask(Document(text), PACKS).text


@pytest.mark.parametrize(("tag", "case"), MARKED)
def test_only_the_detail_is_masked(tag: str, case: str) -> None:
    masked = mask_column(pl.Series([re.sub("[«»]", "", case)]), PACKS)
    assert masked.row(0) == (re.sub("(?s)«.*?»", f"[{tag}]", case), [tag] * case.count("«"))


@pytest.mark.parametrize("text", LOOK_ALIKES)
def test_look_alikes_are_untouched(text: str) -> None:
    assert masked_text(text) == text


def test_every_rule_has_a_case_and_a_cue_that_covers_it() -> None:
    folded = fold(pl.Series(TEXTS), keep_case=True)
    for rule in PACKS.private:
        pattern = re.compile(PACKS.expand(rule.match), re.ASCII)
        matched = folded.filter(pl.Series([bool(pattern.search(text)) for text in folded]))
        assert len(matched), rule.match
        assert matched.str.contains(PACKS.regex(rule.cue)).all(), rule.match


@seed(0)
@settings(deadline=None, database=None)
@given(st.lists(st.sampled_from([*TEXTS, *LOOK_ALIKES, " ", "，", "\n", "1", "电话", "password: "]), max_size=5))
def test_masking_is_idempotent(pieces: list[str]) -> None:
    once = masked_text("".join(pieces))
    assert masked_text(once) == once


@pytest.mark.parametrize("unit", ["1", "a", " ", "a.", "@", "王", "路1"])
def test_long_runs_take_linear_time(unit: str) -> None:
    masked_text("")
    start = time.process_time()
    masked_text(unit * 50_000)
    assert time.process_time() - start < 5  # A quadratic pattern takes over a billion steps.
