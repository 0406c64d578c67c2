import re

import pytest

import penjing
from penjing.research.studies.grid import Metric, compare
from penjing.train.mix import read_mix

LAW = {"E": 1.7, "A": 400, "B": 1500, "alpha": 0.34, "beta": 0.3}
QUICK = {"size": "0.3m", "seeds": 1, "train.context": 64, "train.batch": 2}


def runs(sizes):
    rows = [(n, 6 * n * d, 1.7 + 400 / n**0.34 + 1500 / d**0.3) for n in sizes for d in (1e8, 1e9, 1e10, 1e11)]
    return "Model Size,Training FLOP,Loss\n" + "\n".join(",".join(map(str, row)) for row in rows)


def test_a_known_law_is_recovered_and_its_optimum_is_one(write):
    law = penjing.fit_scaling(
        write(runs((1e7, 1e8, 1e9, 1e10)) + "\n1e7,1e15,99", "a.csv"), settings={"drop_highest": 1}
    )
    assert {name: law[name] for name in LAW} == pytest.approx(LAW, rel=0.01)
    size, tokens = law["optimum"]["parameters"], law["optimum"]["tokens"]
    assert all(1.7 + 400 / (size * k) ** 0.34 + 1500 / (tokens / k) ** 0.3 > law["optimum"]["loss"] for k in (0.7, 1.4))
    with pytest.raises(penjing.InputError, match="too few"):
        penjing.fit_scaling(write(runs((1e7,)), "b.csv"))


def test_a_size_is_given_its_tokens_and_loss_and_a_report(write, tmp_path):
    table = write(runs((1e7, 1e8, 1e9, 1e10)), "a.csv")
    best = penjing.fit_scaling(table).optimum
    assert penjing.fit_scaling(
        table, tmp_path / "out", settings={"parameters": best["parameters"]}
    ).prediction == pytest.approx(best)
    assert (tmp_path / "out/report.html").read_text().count("<svg") == 2


def test_a_difference_within_seed_noise_is_called_so():
    arms = {"base": (1.0, 1.1, 0.9), "close": (1.05, 0.95, 1.1), "far": (2.0, 2.1, 1.9)}
    close, far = compare({arm: [{"loss": x} for x in losses] for arm, losses in arms.items()}, Metric("loss"))
    assert ("within seed noise" in close, far.endswith("worse.")) == (True, True)
    shares = {"base": [{"right": 0.28}] * 3, "tuned": [{"right": 0.21}] * 3}
    few, many = (compare(shares, Metric("right", False, items))[0] for items in (169, 5000))
    assert ("that of 169 items" in few, many.endswith("worse.")) == (True, True)


@pytest.mark.parametrize("name", ["scaling", "sources", "order", "bilingual"])
def test_pretraining_studies_conclude_and_resume(name, samples, tmp_path, capsys):
    options = {"steps": 2, "settings": QUICK | {"size": "0.6m"} if name == "scaling" else QUICK}
    first = penjing.study(name, samples, tmp_path, **options)
    assert first["conclusion"]
    assert penjing.study(name, samples, tmp_path, **options) == first
    assert "\n0 of" in capsys.readouterr().err
    if name == "sources":
        assert read_mix(tmp_path / "mix.toml").weights == first["weights"]


@pytest.mark.parametrize(("name", "arms"), [("entropy", 7), ("length", 3), ("curation", 2), ("ability", 2)])
def test_tuning_studies_run_every_arm(name, arms, sample, samples, tiny, write, tmp_path):
    exams = [
        write("\n".join(f"What is {n} plus {k} in all?,1,2,3,4,B" for n in range(8)), f"{k}.csv")
        for k in ("one", "two")
    ]
    inputs = {"curation": samples, "ability": exams}.get(name, sample.folder)
    result = penjing.study(name, inputs, tmp_path / "study", model=tiny, steps=1, settings={"seeds": 1})
    assert len(result["runs"]) == arms
    assert result["conclusion"][0] in (tmp_path / "study/report.html").read_text()


def test_a_planted_effect_is_found_by_loss_by_a_benchmark_and_by_a_judge(tiny, write, server, tmp_path):
    questions = [f"Is number {n} a number?" for n in range(40)]
    datasets = [write([(question, answer) for question in questions], f"{answer}.jsonl") for answer in ("yes", "no")]
    exam = write([{"question": f"Is {n} a number?", "choices": ["a", "b"], "answer": "A"} for n in range(4)])
    server.reply = lambda request: (
        "A" if "assistant: yes" in request["messages"][-1]["content"].partition("</conversation A>")[0] else "B"
    )
    scoring = {
        "score.tasks": [str(exam)],
        "score.judge": server.model,
        "score.prompts": write([{"prompt": "Is number 99 a number?"}]),
    }
    settings = {"seeds": 2, "train.learning_rate": 5e-3} | scoring
    result = penjing.study("compare", datasets, tmp_path / "study", model=tiny, steps=25, settings=settings)
    verdicts = {line.partition(":")[0]: line.rpartition(": ")[2] for line in result.conclusion}
    assert (verdicts["Held-out loss"], verdicts["Elo"]) == ("worse.", "worse.")
    assert f"score on {exam}" in result.runs["no"][1]
    assert penjing.chat(result.runs["no"][0]["model"], recipe="general").ask(questions[0]) == "no"


def test_curation_settings_are_compared(samples, tiny, tmp_path):
    settings = {"seeds": 1, "variants": "risk.max_doubt=0.4+dedup.semantic=false"}
    result = penjing.study("compare", samples, tmp_path, model=tiny, steps=1, settings=settings)
    usual, strict = map(int, re.findall(r"([0-9]+) for", result.conclusion[-1]))
    assert strict < usual


def test_blocks_by_source_are_found_to_forget(samples, tmp_path):
    result = penjing.study("order", samples, tmp_path, steps=100, settings=QUICK | {"seeds": 2, "train.batch": 8})
    assert next(line for line in result.conclusion if line.startswith("Forgetting")).endswith("worse.")
