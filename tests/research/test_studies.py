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


@pytest.mark.parametrize(("name", "arms"), [("entropy", 6), ("length", 3), ("curation", 2), ("ability", 2)])
def test_tuning_studies_run_every_arm(name, arms, sample, samples, tiny, write, tmp_path):
    exams = [
        write("\n".join(f"What is {n} plus {k} in all?,1,2,3,4,B" for n in range(8)), f"{k}.csv")
        for k in ("one", "two")
    ]
    inputs = {"curation": samples, "ability": exams}.get(name, sample.folder)
    result = penjing.study(name, inputs, tmp_path / "study", model=tiny, steps=1, settings={"seeds": 1})
    assert len(result["runs"]) == arms
    assert result["conclusion"][0] in (tmp_path / "study/report.html").read_text()
