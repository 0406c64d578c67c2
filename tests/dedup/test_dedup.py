import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from penjing.core.folder import PACKAGE, read_jsonl
from penjing.dedup import keepers, neighbours

ANSWER = "建议注意休息，持续不好就去医院看看。"
LONG = "".join(row["text"] for row in read_jsonl(PACKAGE / "samples" / "reference.jsonl") if row["language"] == "zh")[
    :600
]


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ("孩子咳嗽三天了", "孩子咳嗽三天了", "exact_duplicate"),
        ("孩子发烧38度怎么办？", "你好，孩子發熱３８℃怎麼辦", "near_duplicate"),
        ("我头有点晕", "我感觉我有点头晕", "semantic_duplicate"),
        ("孩子发烧38度", "孩子发烧39度", None),
        ("I take 5 mg of warfarin", "I take 50 mg of warfarin", None),
        ("乳腺炎会导致乳腺癌吗", "乳腺癌会导致乳腺炎吗", None),
        (f"{LONG}诊断是胃炎", f"{LONG}诊断是胃癌", None),
    ],
    ids=lambda value: str(value)[-10:],
)
def test_duplicates_go_and_different_facts_stay(curate, first, second, reason):
    curated = curate([(first, ANSWER), (second, ANSWER)], "general")
    assert curated["reason"] == [None, reason]
    assert curated["duplicate_of"] == [None, reason and curated["id"][0]]


def test_the_same_question_with_another_answer_stays(curate):
    assert curate([("我头有点晕", ANSWER), ("我头有点晕", "先量一下血压，再告诉我数值。")]).duplicates == 0


def test_indentation_in_code_and_a_number_on_a_web_page_are_facts(curate):
    assert curate([("Fix it", f"if x:\n    a()\n{indent}b()") for indent in ("", "    ")], "general").duplicates == 0
    assert curate([f"{LONG}\n每日最大剂量：{dose}毫克" for dose in (5, 50)], "web").duplicates == 0


def test_texts_shorter_than_a_shingle(curate):
    assert curate(["头痛", "发烧", "头痛", ""], "general")["reason"] == [None, None, "exact_duplicate", "empty"]


def test_of_many_identical_rows_one_survives(curate):
    assert len(curate([("多久走一次路比较好？", ANSWER)] * 20_000).trained) == 1


def test_a_template_filled_in_for_many_diseases_survives_whole(curate):
    names = [f"{a}{b}ia" for a in ("neur", "card", "hepat", "derm", "myel") for b in ("alg", "opath", "oplas", "osten")]
    template = (
        "How is {0} inherited? " + "This condition is inherited in a pattern that needs both copies of the gene. " * 2
    )
    assert curate([template.format(name) for name in names], "general").duplicates == 0


def test_a_shared_system_prompt_makes_no_duplicates_and_another_hides_none(curate):
    rows = [(LONG, "头痛怎么办呢"), (LONG, "脚痛怎么办呢"), ("简短", "头痛怎么办呢")]
    curated = curate([{"system": system, "question": question, "answer": ANSWER} for system, question in rows])
    assert curated["duplicate_of"] == [None, None, curated["id"][0]]


def test_there_are_no_chains(curate):
    parts = [LONG[start : start + 50] + "。" for start in range(0, 600, 50)]
    curated = curate(["\n".join(parts[start : start + 10]) for start in range(3)], "web", {"phrases.enabled": False})
    assert curated["duplicate_of"] == [None, curated["id"][0], None]


def test_the_keeper_is_never_a_rejected_record_while_its_duplicate_would_pass(curate):
    answer = "头痛多和睡眠不足、紧张有关，先保证休息，规律作息，少看屏幕。"
    assert curate([("头痛", answer), ("医生你好，头痛", answer)])["reason"] == ["near_duplicate", None]


def test_a_large_group_of_paraphrases_goes_through_the_neighbour_search(curate):
    openings, endings = ("", "我", "我感觉", "感觉", "我觉得"), ("有点头晕", "头有点晕", "头晕", "头晕了", "有些头晕")
    curated = curate([(opening + ending, ANSWER) for opening in openings for ending in endings], "general")
    assert curated.duplicates >= 20
    assert set(curated["duplicate_of"]) - {None} <= {row["id"] for row in curated.trained}


@settings(max_examples=10)
@given(st.lists(st.integers(0, 9999), min_size=2, max_size=20, unique=True), st.integers(0, 600))
def test_changing_any_number_defeats_a_merge(curate, numbers, place):
    assert curate([f"{LONG[:place]} {number} {LONG[place:]}" for number in numbers], "general").duplicates == 0


def test_the_plain_baseline_merges_what_the_fact_check_keeps_apart(curate):
    records = [
        (f"孩子发烧{degrees}度，精神还可以，应该怎么护理？", "多喝水，注意休息，观察精神状态。") for degrees in (38, 39)
    ]
    records.append(("平时应该怎样保护膝盖？", "控制体重，避免长时间下蹲。"))
    assert [curate(records, settings={"dedup.plain": plain}).duplicates for plain in (False, True)] == [0, 1]


def test_faiss_in_its_own_process_finds_what_the_blocked_product_does(monkeypatch):
    vectors = np.random.default_rng(0).normal(size=(300, 16)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    monkeypatch.setattr(neighbours, "_PRODUCTS_AT_ONCE", 3000)
    exact = neighbours.nearest(vectors, 4)
    assert (exact == np.argsort(-vectors @ vectors.T)[:, :4]).all()
    monkeypatch.setattr(neighbours, "_EXACT_UP_TO", 10)
    assert (neighbours.nearest(vectors, 4) == exact).mean() > 0.99
    assert "faiss" not in sys.modules


def test_the_plain_baseline_leaves_one_of_a_large_cluster(monkeypatch):
    vectors = (1 + 0.05 * np.random.default_rng(0).normal(size=(300, 64))).astype(np.float32)
    monkeypatch.setattr(keepers, "cached_vectors", lambda *_: vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    matches = keepers._by_cosine_alone(pl.DataFrame({"turns": [["text"]] * 300}), "", None)
    assert (len(matches), {match.keeper for match in matches.values()}) == (299, {0})
