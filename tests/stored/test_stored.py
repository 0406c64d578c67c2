"""What users stored opens whole. Each `format-N` folder was written by the release that introduced that format."""

import json
import shutil
import sqlite3
from pathlib import Path

import pytest
import torch

import penjing
from penjing.core.folder import FORMAT_VERSION, read_json

VERSIONS = range(1, FORMAT_VERSION + 1)


@pytest.fixture(params=VERSIONS)
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).with_name(f"format-{request.param}"), tmp_path / "stored")


def resume(stored):
    """The stored run was stopped after two of its four steps."""
    settings = {"train.context": 16, "train.batch": 2, "train.precision": "fp32"}
    return penjing.finetune(
        stored / "texts.jsonl", stored / "unfinished", model=stored / "base", steps=4, settings=settings
    )


def test_a_curated_folder_opens_and_its_pending_decision_is_applied(stored, opened):
    assert opened(stored / "curated")["route"] == ["review", "train", "reject"]
    assert penjing.explain(stored / "curated", "叫不醒")["records"][0]["risk"] == "CRISIS"
    penjing.apply_decisions(stored / "curated")
    assert opened(stored / "curated")["route"] == ["train", "train", "reject"]


def test_a_checkpoint_resumes(stored, capsys):
    before = torch.load(stored / "unfinished/checkpoint.pt")["progress"]["losses"]
    assert [loss for _, loss in resume(stored)["curve"][:2]] == pytest.approx(before, abs=1e-4)
    assert "Carrying on from step 2" in capsys.readouterr().err


def test_a_newer_format_is_refused(stored):
    newer, checkpoint, manifest = (
        FORMAT_VERSION + 1,
        stored / "unfinished/checkpoint.pt",
        stored / "curated/manifest.json",
    )
    torch.save(torch.load(checkpoint) | {"format_version": newer}, checkpoint)
    with pytest.raises(penjing.InputError, match=r"checkpoint\.pt: stored in format"):
        resume(stored)
    sqlite3.connect(stored / "curated/decisions.sqlite").execute(f"PRAGMA user_version = {newer}")
    with pytest.raises(penjing.InputError, match=r"decisions\.sqlite: stored in format"):
        penjing.apply_decisions(stored / "curated")
    manifest.write_text(json.dumps(read_json(manifest) | {"format_version": newer}))
    with pytest.raises(penjing.InputError, match="curated: stored in format"):
        penjing.explain(stored / "curated", "叫不醒")
