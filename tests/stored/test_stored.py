"""What users stored opens whole. Each `format-N` folder was written by the release that introduced that format."""

import json
import shutil
import sqlite3
from pathlib import Path

import pytest
import torch

import penjing
from penjing.core.folder import FORMAT_VERSION, read_json

BASE = Path(__file__).with_name("format-1") / "base"
VERSIONS = range(1, FORMAT_VERSION + 1)


@pytest.fixture(params=VERSIONS)
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).with_name(f"format-{request.param}"), tmp_path / "stored")


def resume(stored, folder="unfinished"):
    """The stored run was stopped after two of its four steps."""
    train = penjing.pretrain if folder == "pretraining" else penjing.finetune
    settings = {"train.context": 16, "train.batch": 2, "train.precision": "fp32"}
    return train(stored / "texts.jsonl", stored / folder, model=BASE, steps=4, settings=settings)


def checkpoint_of(folder):
    (path,) = [*folder.glob("checkpoint.pt"), *folder.glob("checkpoints/last-*/progress.json")]
    return path, torch.load(path) if path.suffix == ".pt" else read_json(path)


def test_a_curated_folder_opens_and_its_pending_decision_is_applied(stored, opened):
    assert opened(stored / "curated")["route"] == ["review", "train", "reject"]
    assert penjing.explain(stored / "curated", "叫不醒")["records"][0]["risk"] == "CRISIS"
    penjing.apply_decisions(stored / "curated")
    assert opened(stored / "curated")["route"] == ["train", "train", "reject"]
    (stored / "curated/datasheet.html").unlink()
    penjing.apply_decisions(stored / "curated")
    assert "approve 1" in (stored / "curated/datasheet.html").read_text()


def test_old_ids_and_decisions_lead_to_their_records_after_a_new_run(stored, opened, curate):
    old = opened(stored / "curated")
    records = [tuple(turns) for turns in old["original"]]
    new = curate([records[1], records[0]], settings={"output.valid_share": 0}, into=old.folder)
    assert new["reason"] == [None, "approved"]
    assert penjing.explain(old.folder, old["id"][0]).records[0]["id"] == new["id"][1]
    assert new.summary["review"]["unmatched"] == 0


@pytest.mark.parametrize("folder", ["unfinished", "pretraining"])
def test_a_checkpoint_resumes(stored, folder, capsys):
    before = checkpoint_of(stored / folder)[1]["progress"]["losses"]
    assert [loss for _, loss in resume(stored, folder)["curve"][:2]] == pytest.approx(before, abs=1e-4)
    assert "Carrying on from step 2" in capsys.readouterr().err
    assert resume(stored, folder).steps == 4  # The finished folder is still known as this run's.


def test_a_newer_format_is_refused(stored):
    newer, (path, checkpoint), manifest = (
        FORMAT_VERSION + 1,
        checkpoint_of(stored / "unfinished"),
        stored / "curated/manifest.json",
    )
    checkpoint["format_version"] = newer
    torch.save(checkpoint, path) if path.suffix == ".pt" else path.write_text(json.dumps(checkpoint))
    with pytest.raises(penjing.InputError, match=r"(checkpoint\.pt|last-1): stored in format"):
        resume(stored)
    sqlite3.connect(stored / "curated/decisions.sqlite").execute(f"PRAGMA user_version = {newer}")
    with pytest.raises(penjing.InputError, match=r"decisions\.sqlite: stored in format"):
        penjing.apply_decisions(stored / "curated")
    manifest.write_text(json.dumps(read_json(manifest) | {"format_version": newer}))
    with pytest.raises(penjing.InputError, match="curated: stored in format"):
        penjing.explain(stored / "curated", "叫不醒")
