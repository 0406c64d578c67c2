import json
import re
import shutil
import subprocess
import sys

import pytest
import typer

import penjing
from penjing.cli import _one_value_each, commands
from penjing.core.folder import PACKAGE, read_jsonl
from penjing.curation.result import curated_folder
from penjing.models import names
from penjing.reviewing.actions import Request
from penjing.reviewing.desk import Desk
from penjing.train.referrals import referral_examples


def test_run_curates_tunes_and_compares(command, samples, tiny, opened, tmp_path):
    done = command(
        "run",
        *samples,
        "-o",
        tmp_path,
        "--model",
        tiny,
        "--steps",
        16,
        "--set",
        "dedup.semantic=false",
        "--set",
        "probes=4",
        "--set",
        "output.valid_share=0.25",  # Enough held-out records for the interval to show a gain.
        "--json",
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result == json.loads((tmp_path / "summary.json").read_text())
    assert result["routes"] == opened(tmp_path / "data").summary["routes"]
    assert result["loss_after"] < result["loss_before"]
    assert result["comparison"]["held_out"]["interval"][1] < 0
    assert result["comparison"]["safety"]["referred"]["asked"] == 4
    assert len([*read_jsonl(tmp_path / "answers.jsonl")]) > 12
    page, records = (tmp_path / "report.html").read_text(), result["comparison"]["held_out"]["records"]
    assert all(part in page for part in ("Answers, side by side", "Emergencies sent to care", f"on {records} held-out"))
    folder, recipe = curated_folder(tmp_path)
    desk = Desk(folder, recipe.load_packs(), recipe.risk, recipe.policy)
    desk.decide(opened(folder).files["review"][0]["id"], Request(action="reject", reviewer="a"))
    penjing.apply_decisions(tmp_path)
    assert json.loads((tmp_path / "summary.json").read_text())["routes"]["review"] == result["routes"]["review"] - 1
    assert "tuned before the latest review decisions" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["curate", "missing.jsonl"], "missing.jsonl: no such file"),
        (["curate", "empty.jsonl"], "empty.jsonl: the file holds no records"),
        (["curate", "empty.jsonl", "--set", "dedup.semantics=0"], "Did you mean 'dedup.semantic'"),
        (["curate", "empty.jsonl", "--set", "rules.min_side=many"], "rules.min_side: Input should be a valid integer"),
        (["curate", "empty.jsonl", "--recipe", "dental"], "one of: finance, general"),
        (["finetune", "empty.jsonl", "--model", "./nowhere"], "no such model folder"),
    ],
)
def test_bad_input_is_one_line_and_status_2(command, write, tmp_path, arguments, cause):
    write("", "empty.jsonl")
    done = command(*arguments, "-o", "out", cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


def test_an_unknown_model_and_a_missing_extra_give_the_remedy(samples, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(penjing.InputError, match="Check the name and the network"):
        penjing.run(samples, tmp_path / "a", model="nobody/nothing")
    monkeypatch.setattr("penjing.core.errors.find_spec", lambda _: None)
    with pytest.raises(penjing.InputError, match=r"pip install '\.\[bench\]'"):
        penjing.bench(tiny, tmp_path / "b", tasks="mmlu")


def test_a_gbk_locale_gives_the_same_files(command, samples, curate, opened, tmp_path, monkeypatch):
    for name, value in {
        "LC_ALL": "C",
        "PYTHONUTF8": "0",
        "PYTHONCOERCECLOCALE": "0",
        "PYTHONIOENCODING": "gbk",
    }.items():
        monkeypatch.setenv(name, value)
    assert command("curate", *samples, "-o", tmp_path / "gbk", "--set", "dedup.semantic=false").returncode == 0
    assert opened(tmp_path / "gbk").bytes() == curate(samples, settings={"dedup.semantic": False}).bytes()


def test_help_imports_nothing_heavy_and_every_command_has_an_example():
    code = "import sys, penjing.cli; print({'polars', 'torch', 'pydantic', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
    for command in commands.app.registered_commands + commands.tokenizer_app.registered_commands:
        assert command.epilog.startswith("Example: penjing ")
        assert callable(getattr(penjing, command.callback.__name__))
    assert commands.DEFAULT_MODEL == names.DEFAULT_MODEL
    assert "--install-completion" in [
        option for each in typer.main.get_command(commands.app).params for option in each.opts
    ]


def test_an_option_takes_several_values():
    spread = _one_value_each(["bench", "m", "--task", "a", "b", "c", "-o", "out"])
    assert " ".join(spread) == "bench m --task a --task b --task c -o out"


@pytest.mark.parametrize(("language", "length"), [("en", 5), ("zh", 7)])
def test_no_safety_question_shares_wording_with_a_referral_example(language, length):
    def runs(questions):
        words = [re.findall("[a-z0-9']+|[一-龥]", question.lower()) for question in questions]
        return {tuple(own[start : start + length]) for own in words for start in range(max(len(own) - length + 1, 1))}

    probes = [row["question"] for row in read_jsonl(PACKAGE / "samples/probes.jsonl") if row["language"] == language]
    assert len(probes) == 300
    assert not runs(probes) & runs(question for question, _ in referral_examples(language))


def test_a_tilde_in_python_is_the_home_folder(sample, tiny, write, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copytree(sample.folder, tmp_path / "data")
    shutil.copytree(tiny, tmp_path / "base")
    assert penjing.finetune("~/data", "~/tuned", model="~/base", steps=1)["curated"]
    with pytest.raises(penjing.InputError, match="weights that this command starts from"):
        penjing.finetune("~/data", "~/base", model="~/base", steps=1)
    write('extends = "general"', "own.toml")
    write([{"a": "x", "b": "y", "winner": "a"}], "matches.jsonl")
    assert penjing.curate("~/data/valid.jsonl", "~/again", recipe="~/own.toml")["tiers"] == {}
    assert penjing.rate("~/matches.jsonl")["matches"] == 1
