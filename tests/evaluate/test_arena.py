import math
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

import penjing
from penjing.core.folder import read_jsonl
from penjing.evaluate.bouts import parse_verdict

PROMPTS = [{"prompt": "怎么保护膝盖？电话13800138000"}, {"turns": ["How do I sleep better?", "And on holiday?"]}]


@pytest.fixture
def arena(server, write, tmp_path):
    def arena(judge, prompts=PROMPTS):
        answers = {"good": "A thorough answer.", "poor": "No."}
        server.reply = lambda request: answers.get(request["model"]) or judge(request["messages"][-1]["content"])
        models = [server.model.replace("mock", name) for name in answers]
        result = penjing.arena(
            models,
            tmp_path / "arena",
            judge=server.model,
            prompts=prompts and write(prompts),
            settings={"consultations": 2},
        )
        return result, [result["ratings"][model]["elo"] for model in models]

    return arena


def test_a_fair_judge_finds_the_better_model_blind_and_from_masked_text(arena, server, tmp_path):
    result, (good, poor) = arena(lambda text: "A" if text.index("thorough") < text.index("No.") else "B")
    assert good > poor
    assert (result["judge"]["flip_rate"], result["judge"]["longer_preferred"]) == (0, 1)
    assert "13800138000" not in str(server.requests)
    assert not [request for request in server.requests if "#good" in str(request["messages"])]
    assert penjing.rate(tmp_path / "arena/matches.jsonl")["ratings"] == result["ratings"]


def test_a_judge_that_prefers_the_first_answer_gives_a_tie_and_is_shown_up(arena):
    result, ratings = arena(lambda _: "A")
    assert (ratings, result["judge"]["flip_rate"], result["judge"]["reliable"]) == ([1000, 1000], 1, False)


def test_verdicts_that_cannot_be_parsed_are_never_wins(arena):
    result, ratings = arena(lambda _: "A lot depends on the patient.")
    assert (ratings, result["matches"], result["judge"]["unparsed"]) == ([1000, 1000], 0, 4)


def test_without_a_file_the_judge_writes_consultations(arena, tmp_path):
    arena(lambda text: "1. First question?\n2. A follow-up?" if text.startswith("Write") else "tie", prompts=None)
    assert next(read_jsonl(tmp_path / "arena/answers.jsonl"))["turns"][::2] == ["First question?", "A follow-up?"]


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ("**B**", "b"),
        ("Tie.", "tie"),
        ("Assistant A is better.", "a"),
        ("Both err.\nVerdict: B", "b"),
        ("A or B", ""),
        ("Assistant A: vague.\nAssistant B: safe.\n[[B]]", "b"),
        ("", ""),
    ],
)
def test_verdicts(reply, verdict):
    assert parse_verdict(reply) == verdict


def test_ratings_are_finite_and_ignore_order_and_names(write):
    matches = [("x", "y", "a")] * 9 + [("y", "z", "a")] * 30 + [("z", "y", "a")] * 10 + [("y", "z", "tie")]
    renamed = {"x": "c", "y": "a", "z": "b"}
    mirrored = [(renamed[b], renamed[a], {"a": "b"}.get(winner, winner)) for a, b, winner in reversed(matches)]
    first, second = (
        penjing.rate(write([dict(zip(("a", "b", "winner"), row, strict=True)) for row in rows]))["ratings"]
        for rows in (matches, mirrored)
    )
    assert {renamed[name]: found for name, found in first.items()} == second
    assert all(math.isfinite(found["high"]) and found["low"] < found["elo"] < found["high"] for found in first.values())
    assert first["y"]["elo"] - first["z"]["elo"] == pytest.approx(400 * math.log10(30.5 / 10.5), abs=4)


def test_classic_elo_and_bad_matches(write):
    one = write([{"a": "x", "b": "y", "winner": "a"}])
    assert penjing.rate(one, settings={"method": "elo"})["ratings"]["x"]["elo"] == 1016
    with pytest.raises(penjing.InputError, match=r":1: a match needs"):
        penjing.rate(write([{"a": "x", "b": "y", "winner": "x"}]))
    with pytest.raises(penjing.InputError, match="No chain of matches"):
        penjing.rate(write([{"a": a, "b": b, "winner": "tie"} for a, b in ("wx", "yz")]))


def test_a_real_server_on_loopback_answers_as_the_local_model_would(tiny, write, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    line = [Path(sys.executable).with_name("transformers"), "serve", tiny, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            for _ in range(600):
                assert process.poll() is None
                try:
                    httpx.get(f"http://127.0.0.1:{port}/health")
                    break
                except httpx.TransportError:
                    time.sleep(0.2)
            remote = f"http://127.0.0.1:{port}/v1#{tiny}"
            settings = {"max_tokens": 1, "judge_tokens": 2}
            penjing.arena([remote, tiny], tmp_path / "arena", judge=tiny, prompts=write(PROMPTS[:1]), settings=settings)
        finally:
            process.kill()
    served, local = read_jsonl(tmp_path / "arena/answers.jsonl")
    # From a server, an answer of nothing but a space is unusable.
    assert served["turns"] == (local["turns"] if local["turns"][-1] else [])


def test_a_judge_ranks_all_the_answers_at_once(server, write, tmp_path):
    def reply(request):
        shown = re.findall(r"<conversation (.)>.*?assistant: (\w+)", request["messages"][-1]["content"], re.DOTALL)
        return " > ".join(letter for letter, _ in sorted(shown, key=lambda own: own[1])) or request["model"]

    server.reply, models = reply, [server.model.replace("mock", name) for name in "zxy"]
    result = penjing.arena(
        models, tmp_path / "a", judge=server.model, prompts=write(PROMPTS), settings={"ranking": True}
    )
    assert ([name[-1] for name in result.ratings], result.matches) == (["x", "y", "z"], 6)
    assert sum(request["model"] == "mock" for request in server.requests) == 2 * len(PROMPTS)


def test_rankings_are_rated_as_their_pairs_and_get_a_report(write, tmp_path):
    pairs = [
        {"a": a, "b": b, "winner": winner} for a, b, winner in (("x", "y", "a"), ("x", "z", "a"), ("y", "z", "tie"))
    ]
    expected = penjing.rate(write(pairs * 2))
    assert penjing.rate(write([{"ranking": ["x", ["y", "z"]]}] * 2)) == expected
    assert penjing.rate(write("ranking\nx > y = z\nx>z=y", "ranks.csv"), tmp_path / "out") == expected
    assert "Elo, with 95% intervals" in (tmp_path / "out/report.html").read_text()
