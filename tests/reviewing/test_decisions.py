"""A decision follows the content of its record."""

import sqlite3

import pytest

import penjing
from penjing.curation.result import curated_folder
from penjing.reviewing.desk import Desk, Request

BAD = ("平时应该怎样保护膝盖？ 工号X-17", "控制体重，避免长时间下蹲，多做不负重的运动。")
NEAR = ("医生你好，" + BAD[0], BAD[1])
OTHER = ("多久走一次路比较好？", "可以从每天散步二十分钟开始，再慢慢增加。")
FAST = {"dedup.semantic": False, "output.valid_share": 0}


def decide(curated, record, action, **more):
    folder, recipe = curated_folder(curated.folder)
    desk = Desk(folder, recipe.load_packs(), recipe.risk, recipe.policy)
    return desk.decide(curated["id"][record], Request(action=action, reviewer="a", **more))


@pytest.fixture
def rejected(curate):
    curated = curate([BAD, OTHER], settings=FAST)
    assert curated["route"] == ["train", "train"]
    decide(curated, 0, "reject")
    return curated.folder


@pytest.mark.parametrize(
    "again",
    [
        [NEAR, BAD],
        [NEAR],
        [BAD, BAD],
        [{"system": "Be brief.", "question": BAD[0], "answer": BAD[1]}],
        [(BAD[0].replace(" ", "  "), BAD[1])],
    ],
    ids=["near copy first", "near copy alone", "copies", "system column", "doubled space"],
)
def test_a_rejected_record_never_returns(curate, rejected, again):
    curated = curate([*again, OTHER], settings=FAST, into=rejected)
    assert curated["route"] == ["reject"] * len(again) + ["train"]
    assert (curated["reason"][0], curated.summary["review"]["unmatched"]) == ("refused", 0)


def test_it_survives_a_better_masker_and_can_still_be_undone(curate, rejected, write, opened):
    old = opened(rejected)["id"][0]
    pack = write("[[private]]\ntag = 'STAFF'\ncue = 'X-'\nmatch = 'X-[0-9]+'", "staff.toml")
    curated = curate([OTHER, BAD], settings=FAST | {"extra_packs": pack}, into=rejected)
    assert curated["route"] == ["train", "reject"]
    assert penjing.explain(rejected, old).records[0]["id"] == curated["id"][1] != old
    decide(curated, 1, "undo")
    assert penjing.apply_decisions(rejected).routes["train"] == 2


def test_a_decision_that_matches_nothing_is_counted_and_kept(curate, rejected, capsys):
    curate([OTHER], settings=FAST, into=rejected)
    assert "1 of the 1 review decisions match no record" in capsys.readouterr().err
    assert curate([BAD], settings=FAST, into=rejected)["route"] == ["reject"]


def test_agreeing_with_a_merge_never_costs_the_keeper(curate):
    decide(first := curate([BAD, NEAR], settings=FAST), 1, "approve")
    assert curate([NEAR, BAD], settings=FAST, into=first.folder)["route"] == ["train", "reject"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(b"damage" * 999),
        lambda path: sqlite3.connect(path).executescript("DELETE FROM decisions"),
    ],
    ids=["deleted", "emptied", "overwritten", "rows deleted"],
)
def test_a_lost_log_stops_the_run(curate, rejected, damage):
    damage(rejected / "decisions.sqlite")
    for command in (lambda: curate([BAD], into=rejected), lambda: penjing.apply_decisions(rejected)):
        with pytest.raises(penjing.InputError, match=r"decisions\.sqlite: .* Restore it from a backup"):
            command()


def test_an_edit_is_masked_with_the_turns_around_it(curate):
    curated = curate([("Whose date of birth?", "每次吃布洛芬400毫克，一天三次。")], settings=FAST)
    assert decide(curated, 0, "edit", text="14 May 1961")["turns"][1] == "[BIRTH_DATE]"
