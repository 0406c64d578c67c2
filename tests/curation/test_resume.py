import errno
import itertools
import signal
import sqlite3
import subprocess
import sys
import time

import pytest

from penjing import InputError
from penjing.core import engine
from penjing.core.folder import CURATED, claim
from penjing.curation import ingest

FAST = {"dedup.semantic": False}


def stages(curated):
    return {path.name for path in (curated.folder / ".work" / "stages").iterdir()}


def test_output_does_not_depend_on_how_the_input_is_sharded(curate, sample, samples, monkeypatch):
    monkeypatch.setattr(ingest, "SHARD_BYTES", 20_000)
    assert curate(samples, settings={"output.valid_share": 0.1}).bytes() == sample.bytes()


def test_after_a_kill_the_same_command_gives_the_same_bytes(curate, samples, tmp_path):
    folder = tmp_path / "killed"
    line = [sys.executable, "-m", "penjing", "curate", *samples, "-o", folder, "--set", "dedup.semantic=false"]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(folder.glob(".work/stages/risk-*")):
            time.sleep(0.005)
        process.send_signal(signal.SIGKILL)
    assert not (folder / "summary.json").exists()
    read = {path: path.stat().st_mtime_ns for path in folder.glob(".work/stages/read-*/*")}
    assert curate(samples, settings=FAST, into=folder).bytes() == curate(samples, settings=FAST).bytes()
    assert read
    assert read == {path: path.stat().st_mtime_ns for path in read}


@pytest.mark.parametrize("writes", [0, 6, 15])
def test_after_a_full_disk_the_same_command_carries_on(curate, samples, tmp_path, monkeypatch, writes):
    count, write_parquet = itertools.count(), engine.pl.DataFrame.write_parquet

    def failing(frame, path, **options):
        if next(count) < writes:
            return write_parquet(frame, path, **options)
        path.write_bytes(b"PAR1 half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr(engine.pl.DataFrame, "write_parquet", failing)
        with pytest.raises(OSError, match="No space"):
            curate(samples, settings=FAST, into=tmp_path / "full")
    assert curate(samples, settings=FAST, into=tmp_path / "full").bytes() == curate(samples, settings=FAST).bytes()


def test_a_new_threshold_reruns_only_what_depends_on_it(curate, write, monkeypatch):
    path = write([(question, "先量一下血压再说。") for question in ("我头有点晕", "我感觉我有点头晕")])
    first = curate(path)
    before = stages(first)
    monkeypatch.setattr("penjing.models.embed.embed", None)
    second = curate(path, settings={"dedup.cosine": 1}, into=first.folder)
    assert (first.duplicates, second.duplicates) == (1, 0)
    assert {name.rpartition("-")[0] for name in stages(second) - before} == {"dedup", "route"}
    assert sqlite3.connect(second.folder / ".work/embeddings.sqlite").execute(
        "SELECT count(*) FROM results"
    ).fetchone() == (3,)


def test_changed_input_is_noticed(curate, write):
    first = curate(write(["The first text."], "a.jsonl"), "general")
    assert curate(write(["The other text."], "a.jsonl"), "general", into=first.folder)["original"] == [
        ["The other text."]
    ]


def test_a_second_run_and_a_foreign_folder_are_refused(curate, write, tmp_path):
    with claim(tmp_path / "busy", CURATED), pytest.raises(InputError, match="another Penjing run"):
        curate(["Text."], into=tmp_path / "busy")
    mine = write("mine", "foreign/train.jsonl")
    with pytest.raises(InputError, match="not made by Penjing"):
        curate(["Text."], into=mine.parent)
    assert list(mine.parent.iterdir()) == [mine]
