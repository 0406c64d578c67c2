import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

import penjing
from penjing.core.records import as_messages
from penjing.models.examples import encode_dialogues
from penjing.models.local import LocalGenerator
from penjing.models.replies import Reply
from penjing.models.score import example_losses, local_scorer


def test_an_adapter_loads_in_stock_peft_and_its_export_matches(sample, tiny, tmp_path):
    result = penjing.finetune(sample.folder, tmp_path / "lora", model=tiny, steps=6)
    assert result["loss_after"] < result["loss_before"]
    penjing.export(tmp_path / "lora", tmp_path / "out", gguf=True)
    base, merged = (AutoModelForCausalLM.from_pretrained(folder) for folder in (tiny, tmp_path / "out"))
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "out")
    ids = tokenizer.apply_chat_template([{"role": "user", "content": "头痛"}], return_tensors="pt")["input_ids"]
    assert not torch.allclose(base(ids).logits, merged(ids).logits, atol=1e-3)
    adapted = PeftModel.from_pretrained(base, tmp_path / "lora")
    torch.testing.assert_close(adapted(ids).logits, merged(ids).logits, atol=1e-4, rtol=1e-4)
    assert tokenizer.convert_tokens_to_ids("<|im_end|>") in merged.generation_config.eos_token_id
    assert all(part in (tmp_path / "out/README.md").read_text() for part in ("Pre-training", "LoRA", "curated."))
    assert 'PARAMETER stop "<|im_end|>"' in (tmp_path / "out/Modelfile").read_text()


def test_scores_equal_the_model_s_own_loss_alone_or_in_a_batch(tiny):
    scorer, texts = (
        local_scorer(str(tiny)),
        ["头痛", "A longer text about knees. " * 9, "A longer text about hips. " * 9],
    )
    reference = AutoModelForCausalLM.from_pretrained(tiny)
    for text, losses in zip(texts, scorer.token_losses(texts), strict=True):
        ids = torch.tensor([[scorer.tokenizer.bos_token_id, *scorer.tokenizer.encode(text)]])
        assert losses.mean() == pytest.approx(reference(ids, labels=ids).loss.item(), abs=0.02)


def test_chat_answers_an_emergency_itself_and_streams_the_rest(tiny, command):
    done = command("chat", tiny, "--set", "max_tokens=8", input="我爸叫不醒了，没有呼吸\nHow do I sleep better?\n")
    assert done.returncode == 0, done.stderr
    assert "120" in done.stdout.splitlines()[0]


def test_each_sentence_is_passed_on_as_soon_as_it_is_whole(monkeypatch):
    conversation, pieces = (
        penjing.chat(str),
        ["Keep regular ", "hours. Take 10 mg of zolpidem ", "nightly. Avoid ", "coffee."],
    )
    left = iter(pieces)
    monkeypatch.setattr("penjing.models.generate.FunctionGenerator.stream", lambda *_: map(Reply, left))
    sentences = conversation.stream("How do I sleep better?")
    assert (next(sentences).strip(), left.__length_hint__()) == ("Keep regular hours.", 2)
    safe, referral = sentences
    assert (safe.strip(), "zolpidem" in referral) == ("Avoid coffee.", False)


@pytest.mark.parametrize("options", [("up", "down", "平"), ("the doctor said", "the doctor", "the nurse")])
def test_the_option_chosen_is_the_one_whose_opening_is_likeliest(tiny, options, monkeypatch):
    monkeypatch.setattr("penjing.models.local.compute_dtype", lambda: torch.float32)
    local, asked = LocalGenerator(str(tiny)), [as_messages([f"问题{n}" * n]) for n in range(1, 9)]
    torch.manual_seed(0)
    for weight in local.model.parameters():  # So that the choice depends on the question.
        torch.nn.init.normal_(weight, std=0.5)
    expected = []
    for dialogue in asked:
        whole = encode_dialogues(local.tokenizer, [[*dialogue, {"role": "assistant", "content": o}] for o in options])
        answers = [example.ids[example.labelled].tolist() for example in whole]
        apart = [next(n for n in range(1, 99) if [other[:n] for other in answers].count(a[:n]) == 1) for a in answers]
        costs = [losses[:n].sum() for losses, n in zip(example_losses(local.model, whole), apart, strict=True)]
        expected.append(options[costs.index(min(costs))])
    assert local.choose(asked, options) == expected


def test_prompts_that_outgrow_the_context_are_counted(tiny, capsys):
    LocalGenerator(str(tiny)).generate([as_messages(["长" * 600]), as_messages(["短"])], 1)
    assert "1 of 2 prompts are over 511 tokens" in capsys.readouterr().err
