import time

import pytest

import penjing
from penjing.core.packs import load_packs
from penjing.core.records import Dialogue
from penjing.privacy.private_model import PrivateModel

PACKS = load_packs(["privacy"])
ASKED = [Dialogue.alternating([f"Question {n}"]) for n in range(3)]


def test_rate_limits_and_time_outs_are_retried_and_null_is_no_answer(server, monkeypatch):
    monkeypatch.setenv("PENJING_TIMEOUT", "0.5")
    replies = iter([lambda: (429, {"message": "slow down"}), lambda: time.sleep(1), lambda: None])
    server.reply = lambda _: next(replies)()
    assert PrivateModel(server.model, PACKS).answer(ASKED[:1], 5) == [None]
    assert len(server.requests) == 3


def test_an_empty_quota_is_not_retried_and_nothing_is_paid_for_twice(server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    monkeypatch.setenv("PENJING_CONCURRENCY", "1")
    quota = (429, {"type": "insufficient_quota", "message": "No credit for sk-very-secret"})
    server.reply = lambda request: quota if len(server.requests) == 3 else request["messages"][0]["content"]
    with pytest.raises(penjing.PenjingError, match=r"No credit for \[KEY\]"):
        PrivateModel(server.model, PACKS, tmp_path / "cache").answer(ASKED, 5)
    assert PrivateModel(server.model, PACKS, tmp_path / "cache").answer(ASKED, 5) == [
        "Question 0",
        "Question 1",
        "Question 2",
    ]
    assert len(server.requests) == 4
    assert b"very-secret" not in (tmp_path / "cache").read_bytes()


def test_a_server_that_wants_the_newer_parameter_gets_it(server):
    server.reply = lambda request: (
        (400, {"message": "Use max_completion_tokens"}) if "max_tokens" in request else "Fine."
    )
    assert PrivateModel(server.model, PACKS).answer(ASKED[:1], 5) == ["Fine."]


def test_chat_sends_masked_text_and_withholds_a_dose(server):
    server.reply = lambda _: "头痛常和睡眠不足有关。布洛芬每次0.4g，每日三次。平时少熬夜。"
    answer = penjing.chat(server.model).ask("我头痛，电话13800138000")
    assert answer.startswith("头痛常和睡眠不足有关。平时少熬夜。\n")
    assert server.requests[0]["messages"][-1]["content"] == "我头痛，电话[PHONE]"


def test_chat_reads_an_answer_with_the_question_before_it_and_moves_on_afterwards(server):
    server.reply, chat = lambda _: "What is her oxygen level?", penjing.chat(server.model)
    answers = [chat.ask(said) for said in ("My aunt has a cough.", "It says 82.", "What should she pack?")]
    assert ["911" in answer for answer in answers] == [False, True, False]
