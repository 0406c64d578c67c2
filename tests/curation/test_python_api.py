import json
import pickle

import datasets
import pandas as pd
import polars as pl
import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

import penjing
from penjing.core.records import as_messages

PAIRS = [("How long should I walk? Call 415-555-2671.", "Twenty minutes is a start."), ("Is tea fine?", "Tea is fine.")]
ROWS = [{"messages": as_messages(pair)} for pair in PAIRS]
OPTIONS = {"recipe": "general", "settings": {"output.valid_share": 0}}


@pytest.mark.parametrize(
    "make",
    [
        list,
        pl.DataFrame,
        pd.DataFrame,
        lambda rows: pl.DataFrame(rows).to_pandas(),
        datasets.Dataset.from_list,
        lambda _: [penjing.Dialogue.alternating(pair) for pair in PAIRS],
    ],
)
def test_records_in_memory_give_what_their_file_gives(make, write, tmp_path):
    result = penjing.curate(make(ROWS), tmp_path / "memory", **OPTIONS)
    assert result.route("train") == penjing.curate(write(ROWS), tmp_path / "file", **OPTIONS).route("train")
    assert result.ledger["line"].to_list() == [1, 2]
    assert result.explain("memory:1").records[0]["private"] == ["PHONE"]


def test_a_result_is_typed_frozen_and_still_a_dictionary(tmp_path):
    result = penjing.curate(ROWS, tmp_path, **OPTIONS)
    assert result.records == result["records"] == 2
    assert json.loads(json.dumps(result)) == json.loads((tmp_path / "summary.json").read_text())
    assert pickle.loads(pickle.dumps(result)).folder == tmp_path
    assert ">train</th>" in result._repr_html_()
    with pytest.raises(AttributeError):
        result.records = 3
    with pytest.raises(TypeError, match="cannot be changed"):
        result["records"] = 3


def test_a_users_filter_and_scorer_get_a_reason_like_ours(tmp_path):
    seen = []
    tea = penjing.Filter("about_tea", lambda record: seen.append(record.text) or "tea" in record.text_of("user"))
    size = penjing.Scorer("answer_size", lambda record: len(record.text_of("assistant")), at_least=5)
    result = penjing.curate([*ROWS, {"question": "Why?", "answer": "So."}], tmp_path, stages=[tea, size], **OPTIONS)
    assert result.ledger.select("reason", "score_answer_size").rows() == [
        (None, 26),
        ("about_tea", 12),
        ("answer_size", 3),
    ]
    assert "[PHONE]" in seen[0]
    assert "about_tea" in (tmp_path / "report.html").read_text()
    assert "about_tea" in dict(result.explain("Is tea").records[0]["story"])["route"]
    changed = penjing.Filter("about_tea", lambda record: False)
    assert penjing.curate(ROWS, tmp_path, stages=[changed], **OPTIONS).reasons == {}
    with pytest.raises(penjing.PenjingError, match="memory:1: the stage 'broken' raised ZeroDivisionError"):
        penjing.curate(ROWS, tmp_path, stages=[penjing.Filter("broken", lambda record: 1 / 0)], **OPTIONS)


def test_models_can_be_objects(tiny, tmp_path):
    loaded = AutoModelForCausalLM.from_pretrained(tiny), AutoTokenizer.from_pretrained(tiny)
    by_name = penjing.finetune(ROWS, tmp_path / "name", model=tiny, steps=1)
    assert penjing.finetune(ROWS, tmp_path / "object", model=loaded, steps=1).loss_after == by_name.loss_after
    base = json.loads((tmp_path / "object/adapter_config.json").read_text())["base_model_name_or_path"]
    assert base == str(tmp_path / "object/base")
    assert penjing.chat(lambda messages: f"You wrote {len(messages)} messages.").ask("Hello") == "You wrote 2 messages."
