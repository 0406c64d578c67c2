import polars as pl
import pytest

import penjing
from penjing.core.folder import read_json, read_jsonl
from penjing.research.entropy import SelectSettings, choose

SCORES = pl.DataFrame(
    {
        "id": [f"{n:02}" for n in range(12)],
        "entropy": [1.0, 2.5, 3.4, 6.0] * 3,
        "tokens": range(50, 650, 50),
        "language": "zh",
    }
)


@pytest.mark.parametrize(
    ("reference", "settings", "column", "expected"),
    [
        (2, {}, "entropy", [2.5] * 3),
        (2, {"nats": True}, "entropy", [3.4] * 3),
        (9, {}, "entropy", [6.0] * 3),
        (2, {"cluster": 0, "budget": 2}, "entropy", [1.0] * 2),
        (2, {"band": "1,2.4", "budget": 3}, "entropy", [3.4] * 3),
        (2, {"length": "long"}, "tokens", [450, 500, 550, 600]),
        (2, {"length": "paper-long"}, "tokens", [300, 350, 400]),
    ],
)
def test_what_is_chosen(reference, settings, column, expected):
    scores, figures = choose(SCORES, {"zh": reference}, SelectSettings.resolve(settings))
    assert scores.filter("selected")[column].to_list() == expected
    assert "length" in settings or figures["zh"]["in_band"] == (reference != 9)


def test_select_reads_the_reference_from_the_model_and_caches_scores(sample, tiny, tmp_path, monkeypatch):
    first = penjing.select(sample.folder, tmp_path, model=tiny)
    assert first["languages"]["zh"]["reference"] == read_json(tiny / "summary.json")["languages"]["zh"]
    selected = pl.read_parquet(tmp_path / "scores.parquet").filter("selected")["id"].to_list()
    assert [row["id"] for row in read_jsonl(tmp_path / "selected.jsonl")] == selected
    monkeypatch.setattr("penjing.models.score.local_scorer", None)
    assert (
        "nearest was taken"
        in penjing.select(sample.folder, tmp_path, model=tiny, settings={"reference": 0.1})["notes"][0]
    )
    assert (
        "hardly any are left out"
        in penjing.select(sample.folder, tmp_path, model=tiny, settings={"band": "0,9"}).notes[0]
    )
    assert penjing.select(sample.folder, tmp_path / "../short", model=tiny, settings={"length": "short"}).selected
