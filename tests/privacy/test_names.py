"""Names in consultations, which often nothing announces. The cases are model-written."""

import re

import polars as pl
import pytest

from penjing.core.packs import load_packs
from penjing.privacy.details import mask_column

MEDICAL, FINANCE = (load_packs(["privacy", "people", domain]) for domain in ("medical", "finance"))

# What stands between « and » becomes the tag. Everything else must stay as it is.
NAMES = [
    "Hi «Claire», that is a common worry.",
    "That is a harmless cyst, «Tanisha».",
    "Lately «Paul» gets breathless, and «Paul»'s ankles swell.",
    "pls suggest something «vikas» «yadav»",
    "Keep the wound dry. «Shweta Kulkarni», Dietitian",
    "doctor «Haddad» gave me two inhalers",
    "hi, «oluwaseun» here. my knee hurts",
    "谢谢«陈»主任",
    "请问一下«方»医生我该怎么办",
    "«任»医生，这样理解对吗",
    "您好，我是«周海宁»医生",
    "«赵建国»的化验单发给您了",
    "预约医生：«甄文岚»",
]
NO_NAMES = [
    "A lump below my Adam's apple",
    "Is it Charles Bonnet syndrome or Todd's paralysis?",
    "I take St. John's wort and I am on Yasmin.",
    "We live in Regina, near San Francisco.",
    "I was seen at Henry Ford Hospital.",
    "It does not look like MS. Wear a splint.",
    "发作后的暂时性瘫痪称Todd麻痹",
    "请问相关医生怎么挂号",
    "主任医生，您好",
    "谢谢医生，我明白了",
]


def masked(text, packs=MEDICAL):
    return mask_column(pl.Series([text]), packs)["text"].item()


@pytest.mark.parametrize("case", NAMES)
def test_only_the_name_is_masked(case):
    assert masked(re.sub("[«»]", "", case)) == re.sub("«.*?»", "[NAME]", case)


@pytest.mark.parametrize("text", NO_NAMES)
def test_eponyms_places_and_medicines_stay(text):
    assert masked(text) == text


def test_news_keeps_its_public_figures():
    text = "Shares rose after Janet Yellen spoke."
    assert masked(text, FINANCE) == text
