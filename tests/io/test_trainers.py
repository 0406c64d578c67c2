import json

import datasets
import polars as pl
from trl.data_utils import is_conversational

from penjing.core.folder import read_jsonl

DIALOGUE = ("多久走一次路比较好？", "你平时活动多吗？", "不太多", "可以从每天散步二十分钟开始。")


def test_train_loads_in_datasets_and_trl_with_alternating_roles(sample, tmp_path):
    rows = datasets.load_dataset("json", data_files=str(sample.folder / "train.jsonl"), cache_dir=tmp_path)["train"]
    assert rows.column_names == ["id", "messages"]
    for row in rows:
        roles = [message["role"] for message in row["messages"]]
        assert is_conversational(row)
        assert roles == ["system", *["user", "assistant"] * (len(roles) // 2)]
    info = json.loads((sample.folder / "dataset_info.json").read_text())["penjing_train"]
    assert (info["file_name"], info["formatting"], info["tags"]["role_tag"]) == ("train.jsonl", "sharegpt", "role")


def test_copies_hold_the_same_dialogue_and_go_when_no_longer_wanted(curate):
    curated = curate([DIALOGUE], settings={"output.copies": "sharegpt,alpaca,parquet", "output.valid_share": 0})
    assert pl.read_parquet(curated.folder / "train.parquet").to_dicts() == curated.trained
    (alpaca,) = read_jsonl(curated.folder / "train.alpaca.jsonl")
    assert (*alpaca["history"][0], alpaca["instruction"], alpaca["output"]) == DIALOGUE
    assert curate(curated.folder / "train.sharegpt.jsonl")["original"] == [list(DIALOGUE)]
    assert not list(curate([DIALOGUE], into=curated.folder).folder.glob("train.*.jsonl"))
