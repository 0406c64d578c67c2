"""What a tuning is given, what it measures along the way, and what it records."""

import json
import shutil
import sys
import tomllib
from collections import Counter
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import datasets
import numpy as np
import pytest
import torch
import trl
from peft import PeftModel
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

import penjing
from penjing.core.folder import file_hash, read_json, read_jsonl
from penjing.core.records import as_messages
from penjing.models.attention import use_own_attention
from penjing.models.load import load_model, load_tokenizer
from penjing.train.encoding import Encoder
from penjing.train.job import Job, Run
from penjing.train.objective import Objective, accumulate, preferences
from penjing.train.optimizer import Optimizer
from penjing.train.plan import Plan
from penjing.train.settings import TrainSettings

RECORDS = [(f"第{n}个问题是什么？", f"这是第{n}个回答。" * (1 + n % 3)) for n in range(12)]
PAIRS = [
    {"prompt": f"My knee has hurt for {n} days.", "chosen": "Please see a doctor.", "rejected": f"Take {n} pills now."}
    for n in range(2, 30)
]
IDS = torch.arange(300, 320)[None]


def trained(folder):
    return list(read_jsonl(folder / "trained.jsonl"))


@pytest.mark.parametrize("packed", [False, True])
def test_dpo_has_the_loss_and_gradients_of_trl(tiny, tmp_path, packed):
    tokenizer, reference = load_tokenizer(str(tiny)), load_model(str(tiny), torch.float32)
    ours, theirs = (load_model(str(tiny), torch.float32) for _ in range(2))
    tokenizer.chat_template = tokenizer.chat_template.replace(
        "<|im_end|>\n", "<|im_end|>"
    )  # TRL labels the newline too.
    rows = [
        {"prompt": as_messages([pair["prompt"]])}
        | {side: [{"role": "assistant", "content": pair[side]}] for side in ("chosen", "rejected")}
        for pair in PAIRS[5:11]
    ]
    pairs = [pair for _, pair in Encoder(tokenizer, 256).pairs([row | {"id": ""} for row in rows])]
    use_own_attention(ours)
    objective = Objective(ours, plan := Plan(torch.float32, 150, packed=packed), beta=0.2)
    for pair, margin in zip(pairs, preferences(objective, pairs), strict=True):
        pair.reference = margin
    for model in (ours, theirs):
        torch.manual_seed(0)
        for weight in model.parameters():
            weight.data += 0.02 * torch.randn_like(weight)
    loss = accumulate(objective, pairs, plan)
    arguments = trl.DPOConfig(tmp_path, beta=0.2, bf16=False, use_cpu=True, gradient_checkpointing=False, report_to=[])
    trainer = trl.DPOTrainer(
        theirs, reference, arguments, train_dataset=datasets.Dataset.from_list(rows), processing_class=tokenizer
    )
    expected = trainer.compute_loss(theirs, trainer.data_collator(list(trainer.train_dataset)))
    expected.backward()
    assert abs(loss - np.log(2)) > 0.005
    torch.testing.assert_close(loss, expected.detach(), atol=1e-5, rtol=1e-4)
    gradients = [[weight.grad for weight in model.parameters()] for model in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_dpo_learns_from_a_raw_file_or_a_curated_folder(write, curate, tiny, tmp_path):
    curated = curate(PAIRS, "general", {"dedup.semantic": False})
    for name, data in (("raw", write(PAIRS)), ("curated", curated.folder)):
        result = penjing.finetune(data, tmp_path / name, model=tiny, method="dpo", steps=6)
        assert result.loss_before == pytest.approx(np.log(2), abs=1e-3)
        assert result.loss_after < result.loss_before - 0.005
    with pytest.raises(penjing.InputError, match="no pair of a chosen and a rejected"):
        penjing.finetune(write(RECORDS), tmp_path / "none", model=tiny, method="dpo")


def test_qlora_and_lora_for_pretraining_give_adapters_that_learn(write, samples, tiny, tmp_path):
    results = {
        "qlora": penjing.finetune(write(RECORDS), tmp_path / "qlora", model=tiny, steps=6, qlora=True),
        "lora": penjing.pretrain(
            write([row[0] + row[1] for row in RECORDS]), tmp_path / "lora", model=tiny, steps=6, lora=True
        ),
    }
    for name, result in results.items():
        assert result.loss_after < result.loss_before - 0.02
        assert result.trained_parameters < result.parameters / 2
        adapted = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny), tmp_path / name)
        assert not torch.allclose(adapted(IDS).logits, load_model(str(tiny), torch.float32)(IDS).logits, atol=1e-3)


def test_an_overfitting_run_stops_early_and_saves_its_best_weights(write, tiny, tmp_path):
    valid = write([("How do I sleep better?", "Keep regular hours, and see a doctor if it lasts.")])
    settings = {
        "train.learning_rate": 0.01,
        "train.evaluations": 30,
        "train.snapshots": True,
        "train.precision": "fp32",
    }
    result = penjing.finetune(write(RECORDS), tmp_path / "m", model=tiny, valid=valid, steps=60, settings=settings)
    curve = dict(result.held_out_curves["valid"][1:])
    assert result.saved_step == min(curve, key=curve.get) < result.steps < 60
    assert result.loss_after == curve[result.saved_step] < curve[result.steps]
    assert len(result.held_out_curves["general text"]) == len(curve) + 1
    saved = [
        load_file(folder / "adapter_model.safetensors")
        for folder in (tmp_path / "m", tmp_path / f"m/snapshots/step-{result.saved_step}")
    ]
    torch.testing.assert_close(*saved, atol=0, rtol=0)
    assert sum(row["times"] for row in trained(tmp_path / "m")) == 8 * result.saved_step


def test_datasets_are_mixed_by_weight_and_measured_apart(write, tiny, tmp_path):
    files = [write([(f"{name} {n}?", f"Answer {n}.") for n in range(21)], f"{name}.jsonl") for name in ("a", "b")]
    settings = {"weights": "3,0.5", "train.epochs": 2, "train.batch": 1, "train.keep_best": False}
    result = penjing.finetune(files, tmp_path / "m", model=tiny, settings=settings)
    assert result.held_out_curves.keys() == {"a", "b", "general text"}
    times = {name: Counter(row["times"] for row in trained(tmp_path / "m") if row["source"] == name) for name in "ab"}
    assert (list(times["a"]), times["b"].most_common(1)[0][0]) == ([6], 1)


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({}, [0.2, 1, 1, 0.5]),
        ({"schedule": "cosine", "warmup_steps": 0}, [1, 0.854, 0.5, 0.146]),
        ({"schedule": "linear", "warmup_steps": 50}, [0.02, 0.52, 0.5, 0.25]),
        ({"schedule": "constant", "optimizer": "muon", "weight_decay": 0.5}, [0.2, 1, 1, 1]),
    ],
)
def test_schedules_and_optimisers(tiny, settings, rates):
    job, chosen = Job(list, 100, {}, 1, False, Run("", 100, "")), TrainSettings(**settings)
    optimizer = Optimizer(load_model(str(tiny), torch.float32), job, Plan(torch.float32, 1), chosen)
    assert [optimizer.rate(step) for step in (0, 25, 50, 75)] == pytest.approx(rates, abs=1e-3)
    assert len(optimizer.parts) == 1 + ("optimizer" in settings)
    assert optimizer.parts[-1].param_groups[0]["weight_decay"] == settings.get("weight_decay", 0)


def test_the_rate_and_the_gradient_norm_reach_a_tracking_service(write, tiny, tmp_path, monkeypatch):
    logged, options = [], {"model": tiny, "steps": 2}
    run = SimpleNamespace(log=lambda figures, step: logged.extend(figures), finish=lambda: logged.append("finished"))
    monkeypatch.setitem(
        sys.modules,
        "swanlab",
        SimpleNamespace(init=lambda **_: run, Settings=dict, __spec__=ModuleSpec("swanlab", None)),
    )
    penjing.finetune(write(RECORDS), tmp_path / "m", **options, settings={"train.log": "swanlab"})
    assert {"learning rate", "gradient norm", "loss/valid", "finished"} <= set(logged)


def test_an_adapter_from_an_adapter_loads_in_stock_peft_and_can_be_extended(write, tiny, tmp_path, monkeypatch):
    data, first = write(RECORDS), {"train.lora_targets": "q_proj,up_proj", "train.lora_alpha": 40, "train.lora_rank": 4}
    penjing.finetune(data, tmp_path / "first", model=tiny, steps=6, settings=first)
    options = {"model": tmp_path / "first", "settings": {"train.precision": "fp32"}}
    with monkeypatch.context() as patched:
        patched.setattr("penjing.models.save.fold_earlier_adapters", lambda folder: None)
        penjing.finetune(data, tmp_path / "chain", steps=4, **options)
    short = penjing.finetune(data, tmp_path / "folded", steps=4, **options)
    stock = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny), tmp_path / "folded")
    torch.testing.assert_close(
        stock(IDS).logits, load_model(str(tmp_path / "chain"), torch.float32)(IDS).logits, atol=1e-4, rtol=0
    )
    longer = penjing.finetune(data, tmp_path / "folded", steps=5, **options)
    assert dict(longer.held_out_curves["valid"])[4] == pytest.approx(short.loss_after, abs=1e-3)
    assert {path.stat().st_mode for path in (tmp_path / "folded").glob("*.[js]*s*")} == {data.stat().st_mode}


def test_a_model_says_what_it_was_trained_on_and_refuses_a_changed_base(sample, tiny, tmp_path):
    base = shutil.copytree(tiny, tmp_path / "base")
    penjing.select(sample.folder, tmp_path / "chosen", model=base, settings={"length": "short", "budget": 6})
    penjing.finetune(tmp_path / "chosen", tmp_path / "m", model=base, steps=1, settings={"referrals": False})
    penjing.export(tmp_path / "m", tmp_path / "out")
    card = (tmp_path / "out/README.md").read_text()
    assert "trained on 6 records" in card
    assert all(file_hash(path)[:12] in card for path in (base / "model.safetensors", sample.folder / "train.jsonl"))
    chosen = next(read_jsonl(tmp_path / "chosen/selected.jsonl"))
    found = [
        penjing.explain(tmp_path / "out", record["id"]).records[0] for record in (chosen, sample.files["retain"][0])
    ]
    assert [dict(record["story"])["trained on"][:3] for record in found] == ["yes", "no,"]
    save_file(
        {name: 2 * weight for name, weight in load_file(tiny / "model.safetensors").items()}, base / "model.safetensors"
    )
    with pytest.raises(penjing.InputError, match="was tuned on other weights"):
        penjing.export(tmp_path / "m", tmp_path / "again")


def test_pretraining_from_a_model_carries_on_with_new_text(write, tiny, tmp_path):
    data = write(
        [
            f"Text number {n} is about the knee, the hip and the ankle, and how to look after them. " * 9
            for n in range(99)
        ]
    )
    options = {"steps": 2, "settings": {"train.context": 16, "train.batch": 2}}
    penjing.pretrain(data, tmp_path / "first", model=tiny, **options)
    more = write(["One short text.", "And another."], "added.jsonl")
    penjing.pretrain([more, data], tmp_path / "second", model=tmp_path / "first", **options)
    first, second = ({row["id"] for row in trained(tmp_path / name)} for name in ("first", "second"))
    assert 2 <= len(first) <= 8
    assert not first & second


def test_a_config_repeats_a_run_from_anywhere(command, write, tiny, tmp_path):
    write(RECORDS, "records.jsonl")
    options = ["--model", tiny, "--steps", 2, "--full", "--set", "train.seed=3", "--set", "weights=2"]
    assert command("finetune", "records.jsonl", "-o", "a", *options, cwd=tmp_path).returncode == 0
    done = command("finetune", "--config", tmp_path / "a/config.toml", "-o", tmp_path / "b", "--json")
    assert json.loads(done.stdout)["curve"] == read_json(tmp_path / "a/summary.json")["curve"], done.stderr
    assert file_hash(tmp_path / "a/model.safetensors") == file_hash(tmp_path / "b/model.safetensors")
    assert tomllib.loads((tmp_path / "b/config.toml").read_text())["settings"] == {"train.seed": "3", "weights": "2"}
    assert "is for `penjing finetune`" in command("curate", "--config", tmp_path / "a").stderr


def test_a_config_holds_no_key_and_takes_no_word_for_a_path(curate, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hk").mkdir()
    folder = curate(
        RECORDS[:1], settings={"risk.region_zh": "hk"}, judge=server.model.replace("//", "//me:secret@")
    ).folder
    config = tomllib.loads((folder / "config.toml").read_text())
    assert (config["judge"], config["settings"]) == (server.model, {"risk.region_zh": "hk"})
