"""Nothing of the user's is lost, nothing private is stored, and no result is stale."""

import os
import shutil
import signal
import sqlite3
import time

import polars as pl
import pytest

import penjing
from penjing import InputError
from penjing.core.folder import read_json
from penjing.curation import ingest, publish

QUESTION, ANSWER = "平时应该怎样保护膝盖？", "控制体重，避免长时间下蹲，多做不负重的运动。"
FAST = {"dedup.semantic": False, "output.valid_share": 0}


def everything_in(folder):
    return "".join(
        str(pl.read_parquet(path, glob=False).rows()) if path.suffix == ".parquet" else path.read_text(errors="ignore")
        for path in folder.rglob("*")
        if path.is_file()
    )


def test_a_file_of_the_users_own_is_neither_deleted_nor_replaced(curate):
    folder = curate([(QUESTION, ANSWER)]).folder
    (folder / "train.parquet").write_text("mine")
    curate([(QUESTION, ANSWER)], into=folder)
    with pytest.raises(InputError, match="did not write this file"):
        curate([(QUESTION, ANSWER)], settings={"output.copies": "parquet"}, into=folder)
    assert (folder / "train.parquet").read_text() == "mine"


def test_records_that_differ_only_in_a_masked_detail_have_the_same_hash(curate):
    first, second = (curate([(f"My date of birth is {day} May 1961. Is tea fine?", "Yes.")]) for day in (14, 15))
    assert first["id"] == second["id"]


def test_the_names_of_files_and_folders_are_masked_and_still_found(curate, write, tmp_path):
    paths = [write([(QUESTION + name, ANSWER)], f"in/李秀英/{name}_13812345678.jsonl") for name in ("张伟", "王芳")]
    write(b"\0", "in/John_Smith.png")
    exam = write([{"question": "Which organ makes insulin in the body?"}], "li@example.com/exam.jsonl")
    folder = curate(tmp_path / "in", settings={"decontaminate.against": exam}).folder
    stored = everything_in(folder)
    assert not [name for name in ("13812345678", "李秀英", "张伟_", "Smith", "li@example") if name in stored]
    assert len(read_json(folder / "manifest.json")["inputs"]) == 2
    found = [penjing.explain(folder, f"{path}:1").records for path in paths]
    assert [[record["original"][0][-2:] for record in records] for records in found] == [["张伟"], ["王芳"]]


def test_chat_and_the_arena_mask_a_dialogue_whole(server, write, tmp_path):
    server.reply = lambda _: "What is your date of birth?"
    chat = penjing.chat(server.model)
    for text in ("My name is Alice Wong.", "14 May 1961", "Alice sleeps badly."):
        chat.ask(text)
    server.reply = lambda request: "A" if "Which assistant" in str(request) else "Call 415-555-2671, Alice."
    prompts = write([{"turns": ["My name is Alice Wong.", "Alice sleeps badly."]}])
    penjing.arena([server.model, f"{server.model}2"], tmp_path / "arena", judge=server.model, prompts=prompts)
    for text in (str(server.requests), everything_in(tmp_path / "arena")):
        assert not [detail for detail in ("Wong", "Alice sleeps", "1961", "555-2671") if detail in text]


def test_a_data_folder_does_not_replace_a_built_in_pack(curate, write):
    write("question,answer", "medical/data.csv")
    recipe = write('packs = ["privacy", "wording", "medical"]', "own.toml")
    assert curate([("我爸叫不醒了，没有呼吸", ANSWER)], recipe)["route"] == ["review"]
    with pytest.raises(InputError, match="holds no rule"):
        curate([QUESTION], write('packs = ["./medical"]', "empty.toml"))


def test_input_that_changes_during_a_run_is_not_cached(curate, write, tmp_path, monkeypatch):
    path, read_files = write(["The first text."], "a.jsonl"), ingest.read_files

    def changed_first(*arguments):
        time.sleep(0.02)
        write(["The other text."], "a.jsonl")
        return read_files(*arguments)

    with monkeypatch.context() as patched:
        patched.setattr(ingest, "read_files", changed_first)
        with pytest.raises(InputError, match="changed while it was being read"):
            curate(path, "general", into=tmp_path / "out")
    assert curate(write(["The first text."], "a.jsonl"), "general", into=tmp_path / "out")["original"] == [
        ["The first text."]
    ]


def test_other_weights_under_the_same_name_are_scored_again(curate, tiny, write, tmp_path):
    model, data = shutil.copytree(tiny, tmp_path / "model"), write([QUESTION, ANSWER])
    first = curate(data, "general", {"perplexity.model": model})
    penjing.finetune(data, tmp_path / "other", model=tiny, steps=3, full=True)
    shutil.copy(tmp_path / "other/model.safetensors", model)
    assert curate(data, "general", {"perplexity.model": model}, into=first.folder)["perplexity"] != first["perplexity"]


def test_brackets_in_the_output_path_are_no_pattern(curate, tmp_path):
    curate([(QUESTION, ANSWER)], settings=FAST | {"output.copies": "parquet"}, into=tmp_path / "out[v2]")
    assert pl.read_parquet(tmp_path / "out[v2]/train.parquet", glob=False).height == 1


def test_damaged_work_files_and_a_damaged_ledger_are_rebuilt(curate, write):
    path = write([(question, ANSWER) for question in ("我头有点晕", "我感觉我有点头晕")])
    first = curate(path)
    before = first.bytes()
    for file in (*first.folder.glob(".work/stages/*/*[0-9].parquet"), *first.folder.glob(".work/*.sqlite")):
        file.write_bytes(b"damage" + file.read_bytes()[6:])
    (first.folder / "ledger.parquet").write_bytes(b"PAR1 half")
    with pytest.raises(InputError, match=r"ledger\.parquet: this file is missing or damaged\. Run the command"):
        penjing.explain(first.folder, "头晕")
    assert curate(path, into=first.folder).bytes() == before


def test_a_full_disk_is_one_line_in_any_librarys_words(curate, monkeypatch):
    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(publish, "write_copies", full)
    with pytest.raises(penjing.PenjingError, match=r"No space left on the disk\. Free some"):
        curate([QUESTION])


def test_a_name_in_gbk_and_a_link_to_itself(curate, write, tmp_path):
    write([(QUESTION, ANSWER)], os.fsdecode(b"in/" + "问诊.jsonl".encode("gbk")))
    (loop := tmp_path / "in/loop.jsonl").symlink_to(loop)
    curated = curate(tmp_path / "in")
    assert curated["source"][0].endswith("问诊.jsonl")
    assert "loop.jsonl" in curated.summary["notes"][-1]
    with pytest.raises(InputError, match="not a regular file"):
        curate(loop)
    with pytest.raises(InputError, match="a link that leads nowhere"):
        curate([QUESTION], into=loop)


def test_ctrl_c_waits_until_the_ledgers_writer_is_idle(curate, monkeypatch):
    finished, write_table = [], publish.pq.ParquetWriter.write_table

    def interrupted(writer, table):
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.3)
        finished.append(writer.is_open)
        write_table(writer, table)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores Ctrl-C.
    monkeypatch.setattr(publish.pq.ParquetWriter, "write_table", interrupted)
    with pytest.raises(KeyboardInterrupt):
        curate([QUESTION])
    assert finished == [True]
