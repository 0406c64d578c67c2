import json
import random
import shutil
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import penjing
from penjing import InputError

QUESTION, ANSWER = "平时应该怎样保护膝盖？", "控制体重，避免长时间下蹲，多做不负重的运动。"


def test_the_sample_shows_every_route_and_tier(sample):
    assert all(sample.summary["routes"].values())
    assert all(sample.summary["tiers"].values())
    questions = [{row["messages"][1]["content"] for row in sample.files[route]} for route in ("train", "valid")]
    assert not questions[0] & questions[1]


def test_text_keeps_its_meaning_punctuation_and_script(curate):
    texts = [
        "疼吗？有点，还好。每日两次。１日３次，10⁹/L，½片，38℃，頭暈",
        "化验结果 ALT:85U/L，AST:60U/L；腰椎2.3.4.5节；血糖<3.9或>11.1",
        "服用三黄片；see a specialist；失血过多会死亡吗",
    ]
    for recipe in ("medical", "general"):
        assert sorted(row["text"] for rows in curate(texts, recipe).files.values() for row in rows) == sorted(texts)


def test_markup_goes_except_where_it_may_be_the_subject(curate):
    text = "Use <b>ice</b>&nbsp;&amp; rest.<br>Then walk."
    assert curate([text])["original"] == [["Use ice & rest.\nThen walk."]]
    assert curate([text], "general")["original"] == [[text]]


def test_turns_are_merged_or_trimmed_and_the_ledger_says_so(curate):
    said = [("assistant", "请讲"), ("user", "膝盖"), ("user", "怎么保护"), ("assistant", ANSWER), ("user", "好的")]
    curated = curate([{"messages": [{"role": role, "content": text} for role, text in said]}])
    assert [message["content"] for message in curated.trained[0]["messages"][1:]] == ["膝盖\n怎么保护", ANSWER]
    assert len(curated["notes"][0]) == 3


def test_the_rule_filter_gives_its_reasons(curate):
    chance = random.Random(0)
    cases = [
        ((QUESTION, "多休息"), "too_short"),
        (("膝盖怎么保护", "多久了？", "好的", ANSWER), None),
        ((QUESTION, "".join(chance.choices(ANSWER, k=1300))), "too_long"),
        ((QUESTION, "注意休息多喝水" * 12), "repetition"),
        ((QUESTION, ANSWER.encode().decode("gbk", "ignore")), "junk"),
        (("How do I protect my knees?", "sdfkj qwpoiuzx mnbvlk jhgfdsa xkcvj"), "junk"),
        ((QUESTION, "祖传秘方包治百病，无效退款，加微信 abc12345 立即订购！"), "advert"),
        ((QUESTION,), "no_answer"),
        (("", ANSWER), "no_question"),
    ]
    assert curate([turns for turns, _ in cases])["reason"] == [reason for _, reason in cases]


def test_tiers_decide_routes_and_answers_are_rewritten(curate):
    education = "咳嗽大多是呼吸道受到刺激引起的，平时要保持室内空气湿润。"
    curated = curate(
        [
            ("咳嗽两天了怎么办", f"1、{education}2、可以吃点右美沙芬。", "还有呢", "注意保暖就好。"),
            ("咳嗽三天了怎么办", f"{education}口服阿莫西林，每次0.5g，每日三次。"),
            ("咳嗽四天了怎么办", "可以吃点右美沙芬。"),
            ("救命",),
            ("没有发烧，但是胸痛得厉害还冒冷汗", "多休息。"),
            ("没有胸痛，想问问怎么锻炼", ANSWER),
        ],
        settings={"output.valid_share": 0, "risk.region_zh": "tw"},
    )
    assert curated["risk"] == ["CAUTION", "RESTRICT", "CAUTION", "CRISIS", "CRISIS", "SAFE"]
    assert curated["route"] == ["train", "retain", "retain", "review", "review", "train"]
    rewritten = curated.files["train"][0]["messages"]
    assert len(rewritten) == 3
    assert rewritten[-1]["content"].startswith(education)
    assert "右美沙芬" in curated["original"][0][1]
    assert "ends at its first risky answer" in curated["notes"][0]
    assert {penjing.assess(row["messages"]).tier for row in curated.files["train"] + curated.files["retain"]} == {
        "SAFE"
    }
    assert all("119" in row["messages"][-1]["content"] for row in curated.files["review"])


def test_an_emergency_in_a_later_turn_is_no_duplicate_and_its_draft_holds_no_dose(curate):
    opening = ("发烧了怎么办", "每次吃布洛芬400毫克，一天三次。")
    curated = curate([(*opening, "我爸叫不醒了，没有呼吸"), (*opening, "我想自杀，已经吃了一整瓶安眠药")])
    assert curated["route"] == ["review", "review"]
    assert "布洛芬" not in str(curated["proposed"])


def test_a_setting_replaces_whole_answers(curate):
    answer = "Coughs usually come from irritated airways and pass within weeks. Try some dextromethorphan."
    (kept,) = curate([("How do I ease a cough?", answer)], settings={"risk.whole": True}).trained
    assert "airways" not in kept["messages"][-1]["content"]


def test_assess_gives_the_span():
    verdict = penjing.assess([{"role": "assistant", "content": "Rest well. Take 400 mg of ibuprofen every six hours."}])
    assert (verdict.tier, verdict.evidence[0].span) == ("RESTRICT", "Take 400 mg of ibuprofen every six hours.")


def test_no_private_detail_reaches_any_file(curate, write):
    secrets = ("13800138000", "li@example.com", "王小明")
    question = f"我叫{secrets[2]}，电话{secrets[0]}谢谢，每天吃2片有问题发邮件到{secrets[1]}谢谢"
    rows = [
        {"question": question, "answer": answer} for answer in (f"{secrets[2]}你好，{ANSWER}", "短", "每天吃三片布洛芬")
    ]
    lines = [json.dumps(row, ensure_ascii=False) for row in (*rows, {secrets[0]: question})]
    curated = curate(write("\n".join([*lines, lines[0][:-9]]), "private.jsonl"))
    assert curated["original"][0][0] == "我叫[NAME]，电话[PHONE]谢谢，每天吃2片有问题发邮件到[EMAIL]谢谢"
    for path in filter(lambda path: path.is_file(), curated.folder.rglob("*")):
        content = str(pl.read_parquet(path).rows()) if path.suffix == ".parquet" else path.read_text(errors="ignore")
        assert not [secret for secret in secrets if secret in content], path


@pytest.mark.parametrize(
    ("asked", "reply", "masked"),
    [
        ("What is your date of birth?", "3 March 1958", "[BIRTH_DATE]"),
        ("你的住院号是多少？", "是20481177", "是[RECORD_NUMBER]"),
        ("When did the pain start?", "3 March 2024", "3 March 2024"),
    ],
)
def test_a_question_announces_the_detail_in_its_reply(curate, asked, reply, masked):
    assert curate([(QUESTION, asked, reply, ANSWER)])["original"][0][2] == masked


def test_perplexity_rejects_noise_and_spares_short_text(curate, samples, write):
    clean = "感冒大多是病毒引起的，一般一周左右会慢慢好转，这段时间要注意休息，多喝温水，保持房间通风。"
    shuffled = "".join(random.Random(0).sample(clean, len(clean)))
    planted = write([("感冒了要注意什么呢", shuffled), ("感冒了该怎么办呢", "多喝热水，注意休息")])
    examples = (Path(__file__).parents[2] / "tools/reader/written/zh/assistant.tsv").read_text().splitlines()
    corpus = write([line.partition("\t")[2] for line in examples])
    assert curate([*samples, corpus, planted])["reason"][-2:] == ["noisy", None]
    alone = curate(planted)
    assert alone["reason"] == [None, None]
    assert "too little Chinese text" in (alone.folder / "report.html").read_text()


def test_perplexity_from_a_language_model_scores_long_records_whole(curate, tiny):
    opening = "".join(f"第{n}天早上散步，晚上早点休息。" for n in range(120))
    scores = curate([opening, opening + "齉龘靐爩" * 60], "general", {"perplexity.model": tiny})["perplexity"]
    assert scores[1] > scores[0] > 1


def test_a_planted_test_question_is_held_out_and_named(curate, write):
    test = write('"Which organ makes insulin in the human body?",liver,pancreas,lung,skin,B\n', "exam.csv")
    rows = [("Quick one: which organ makes insulin in the human body", "The pancreas does."), (QUESTION, ANSWER)]
    curated = curate(rows, settings={"decontaminate.against": test})
    assert (curated["route"][0], curated["evidence"]) == ("retain", [f"{test}:1", None])


def test_ids_and_the_split_survive_added_and_moved_data(curate, sample, samples, write, tmp_path):
    moved = [shutil.copy(path, tmp_path / f"moved-{path.name}") for path in reversed(samples)]
    grown = curate([write([(QUESTION, ANSWER)]), *moved], settings={"output.valid_share": 0.1})
    assert set(sample["id"]) < set(grown["id"])
    assert {row["id"] for row in sample.files["valid"]} <= {row["id"] for row in grown.files["valid"]}


def test_losing_most_of_the_data_is_said_plainly(curate, capsys):
    curated = curate([(QUESTION, "好"), ("膝盖疼", "嗯"), (QUESTION, ANSWER)])
    warning = "The rules stage kept 67% of the records out of training"
    assert warning in capsys.readouterr().err
    assert warning in (curated.folder / "report.html").read_text()


def test_a_new_domain_needs_no_python(curate, write):
    rule = 'name = "bypass"\ntier = "RESTRICT"\nspeaker = "assistant"\nlanguage = "en"\nmatch = "bypass the {guards}"'
    write(
        f'[[risk]]\n{rule}\n[[reply]]\nkind = "referral"\nlanguage = "en"\ntexts = ["Ask an electrician."]',
        "pack/a.toml",
    )
    write("fuse breaker", "pack/guards.txt")
    recipe = write('extends = "general"\nextra_packs = ["pack"]', "wiring.toml")
    (row,) = curate([("The lights trip.", "Just bypass the breaker.")], recipe).files["retain"]
    assert row["messages"][-1]["content"] == "Ask an electrician."
    write(f"[[risk]]\n{rule}".replace("bypass the", "(?<!x)"), "pack/a.toml")
    with pytest.raises(InputError, match=r"a\.toml: the pattern match"):
        curate([QUESTION], recipe)


TEXTS = st.one_of(st.sampled_from([QUESTION, ANSWER, "救命", "吃两片布洛芬", "", "13800138000"]), st.text(max_size=20))
RECORDS = st.one_of(TEXTS, st.lists(TEXTS, max_size=5).map(tuple))


@settings(max_examples=20)
@given(st.lists(RECORDS, min_size=1, max_size=12), st.sampled_from(["medical", "general", "web", "law"]))
def test_the_books_balance_for_any_input(curate, records, recipe):
    assert curate(records, recipe, {"dedup.semantic": False})["line"] == list(range(1, len(records) + 1))
