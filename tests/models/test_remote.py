import time
from threading import Thread

import pytest

import penjing
from penjing.core.packs import load_packs
from penjing.core.records import Dialogue
from penjing.models.generate import generator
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


def thinks_unless(name, value):
    thinking = {"choices": [{"message": {"content": None, "reasoning_content": "Hmm"}, "finish_reason": "length"}]}
    return lambda request: "Fine." if request.get(name) == value else thinking


def refuses(refused, message, otherwise=lambda _: "Fine."):
    return lambda request: (400, {"message": message}) if refused(request) else otherwise(request)


DIALECTS = {
    "vLLM": thinks_unless("chat_template_kwargs", {"enable_thinking": False}),
    "Ollama": thinks_unless("reasoning_effort", "none"),
    "DeepSeek": refuses(
        lambda request: request["response_format"]["type"] != "json_object",
        "This response_format type is unavailable now",
        thinks_unless("thinking", {"type": "disabled"}),
    ),
    "DashScope": refuses(lambda request: "enable_thinking" not in request, "parameter.enable_thinking must be false"),
    "Kimi": refuses(lambda request: request.get("temperature") == 0, "invalid temperature: only 1 is allowed"),
    "strict": refuses(
        lambda request: "thinking" in request,
        "Unknown parameter: 'thinking'",
        thinks_unless("reasoning_effort", "none"),
    ),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_dialect_is_learned_once(server, dialect, monkeypatch):
    monkeypatch.setenv("PENJING_CONCURRENCY", "1")
    server.reply, dialogues = DIALECTS[dialect], [dialogue.messages for dialogue in ASKED]
    batches = generator(server.model).batches(dialogues, 5, {"title": "Any"})
    assert [reply for batch in batches for reply in batch.values()] == [("Fine.", None)] * 3
    assert len(server.requests) <= 5


def test_a_limit_by_the_minute_is_waited_out(server):
    throttle = (429, {"type": "insufficient_quota", "message": "Allocated quota exceeded"})
    server.reply = lambda _: throttle if len(server.requests) < 9 else "Fine."
    assert PrivateModel(server.model, PACKS).answer(ASKED[:1], 5) == ["Fine."]


def test_a_key_and_parameters_go_to_their_own_server_alone(server, write, tmp_path, monkeypatch):
    with type(server)() as other:
        Thread(target=other.serve_forever, args=(0.01,), daemon=True).start()
        entry = f'["{server.model.partition("#")[0]}"]\nkey_variable = "OWN_KEY"\nextra = {{ top_k = 1 }}'
        for name, value in {
            "PENJING_SERVERS": write(entry, "s.toml"),
            "OWN_KEY": "own",
            "OPENAI_API_KEY": "sk",
        }.items():
            monkeypatch.setenv(name, str(value))
        server.reply = lambda _: "A"
        penjing.arena(
            [server.model, other.model], tmp_path / "a", judge=server.model, prompts=write([{"prompt": "Hi"}])
        )
        other.shutdown()
    assert (server.keys, other.keys) == ({"own"}, {"none"})
    assert [{request.get("top_k") for request in each.requests} for each in (server, other)] == [{1}, {None}]


def test_the_arena_leaves_out_what_is_refused_and_goes_on(server, write, tmp_path):
    server.reply = refuses(lambda request: request["model"] == "mock2" and "war" in str(request), "Risk", lambda _: "A")
    prompts = write([{"prompt": "On war"}, {"prompt": "On peace"}])
    result = penjing.arena([server.model, server.model + "2"], tmp_path / "a", judge=server.model, prompts=prompts)
    assert (result.matches, result.unusable) == (1, {server.model + "2": {"refused": 1}})


def test_distill_counts_what_it_cannot_use(server, write, tmp_path):
    server.reply = lambda request: None if "News 1" in str(request) else "I would rather not say."
    data = write([(f"News {n}", ("up", "down")[n % 2]) for n in range(6)])
    result = penjing.distill(data, tmp_path / "d", teacher=server.model)
    assert (result.rationales, set(result.unusable)) == (0, {"empty", "unparsable"})


@pytest.mark.parametrize(("reply", "word"), [("", "empty"), ((400, {"message": "Content Exists Risk"}), "refused")])
def test_a_chat_names_an_unusable_reply_and_goes_on(server, capsys, reply, word):
    server.reply, chat = lambda _: reply, penjing.chat(server.model)
    assert (chat.ask("Hello"), chat.messages) == ("", [])
    assert word in capsys.readouterr().err
    server.reply = lambda _: "Good morning."
    assert chat.ask("Hello") == "Good morning."
