"""Tiny random models of today's families tune, score and generate as transformers itself would have them."""

import pytest
import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from transformers import AutoConfig, AutoModelForCausalLM

import penjing
from penjing.core.records import as_messages
from penjing.evaluate.harness import harness_model
from penjing.models import decode
from penjing.models.examples import Example, encode_prompt
from penjing.models.load import context_length, load_config, load_model, load_tokenizer
from penjing.models.local import LocalGenerator
from penjing.models.replies import GREEDY, Sampling
from penjing.models.score import example_losses

SHAPE = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
SHAPE |= {"num_key_value_heads": 1, "head_dim": 16, "max_position_embeddings": 300, "initializer_range": 0.3}
SLIDING = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 8}
LINEAR = {"linear_num_key_heads": 2, "linear_num_value_heads": 2, "linear_key_head_dim": 8, "linear_value_head_dim": 8}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
FAMILIES = {
    "llama": {},
    "qwen2": {},
    "qwen3": {},
    "mistral": {"sliding_window": None},
    "granite": {"logits_scaling": 4, "attention_multiplier": 0.1},
    "olmo2": {},
    "phi3": {},
    "qwen3_moe": {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 16},
    "qwen3_5": {"layer_types": ["linear_attention", "full_attention"], **LINEAR},
    "gemma3": SLIDING,
    "gemma4": SLIDING | {"final_logit_softcapping": 2.0, "hidden_size_per_layer_input": 8, "global_head_dim": 16},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "falcon_h1": {
        "mamba_d_ssm": 32,
        "mamba_n_heads": 4,
        "mamba_d_state": 8,
        "mamba_chunk_size": 8,
        "lm_head_multiplier": 0.25,
    },
}
WITH_PICTURES = {
    "qwen3_5": {"vision_config": {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}},
    "gemma3": {"vision_config": VISION},
    "gemma4": {},
}


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tiny, tmp_path_factory):
    tokenizer, name, folder = load_tokenizer(str(tiny)), request.param, tmp_path_factory.mktemp(request.param)
    text = (
        SHAPE | FAMILIES[name] | {"vocab_size": len(tokenizer), "pad_token_id": 1, "bos_token_id": 1, "eos_token_id": 1}
    )
    text |= {"vocab_size_per_layer_input": len(tokenizer)} if name == "gemma4" else {}
    config = AutoConfig.for_model(
        name, **{"text_config": text, **WITH_PICTURES[name]} if name in WITH_PICTURES else text
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def test_losses_and_the_context_are_the_models_own(family):
    model, ids = load_model(family, torch.float32), torch.arange(300, 340)
    expected = torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="none")
    found, _ = example_losses(model, [Example.whole(ids.numpy()), Example.whole(ids[:9].numpy())])
    torch.testing.assert_close(torch.from_numpy(found), expected.detach(), atol=1e-4, rtol=1e-4)
    assert context_length(load_config(family)) == 300


def test_it_tunes(family, write, tmp_path):
    records = write([(f"Question {n}?", "The same answer.") for n in range(8)])
    result = penjing.finetune(records, tmp_path / "m", model=family, steps=3, settings={"train.precision": "fp32"})
    assert result.loss_after < result.loss_before


def test_benchmark_scores_are_the_harness_s_own(family):
    ours, shots = harness_model(family, "fp32"), "Question: what is good for the knees? Answer: walking. " * 2
    requests = [Instance("loglikelihood", {}, (f"{shots}Q{' more' * n}:", " rest"), 0) for n in range(4)]
    expected = HFLM(ours.model, tokenizer=ours.tokenizer, batch_size=1, backend="causal").loglikelihood(requests)
    torch.testing.assert_close(torch.tensor(ours.loglikelihood(requests)), torch.tensor(expected), atol=1e-3, rtol=1e-4)


def test_answers_of_unlike_lengths_are_those_of_generate(family, monkeypatch):
    monkeypatch.setattr("penjing.models.local.compute_dtype", lambda: torch.float32)
    monkeypatch.setattr(decode, "free_bytes", lambda: 250_000)  # Room for a few answers, so that prompts must wait.
    monkeypatch.setattr(decode, "_PADDING_A_CALL", 4)
    local, reference, stops = LocalGenerator(family), load_model(family, torch.float32), list(range(0, 4096, 4))
    prompts = [
        encode_prompt(local.tokenizer, as_messages([f"Question {n}" * (1 + n % 3)], "Be brief.")) for n in range(7)
    ]
    found = [[] for _ in prompts]
    for step in decode.decode(local.model, prompts, 6, set(stops), GREEDY):
        for index, token in step.items():
            found[index].append(token)
    options = {"max_new_tokens": 6, "do_sample": False, "repetition_penalty": 1.1, "eos_token_id": stops}
    assert found == [reference.generate(torch.tensor([own]), **options)[0, len(own) :].tolist() for own in prompts]


def test_sampling_varies_and_a_seed_repeats_it(tiny):
    local, asked = LocalGenerator(str(tiny)), as_messages(["How do I sleep better?"])
    greedy, narrow, first, again, other = (
        "".join(piece.text for piece in local.stream(asked, 12, sampling))
        for sampling in (GREEDY, Sampling(1, 1e-9), Sampling(2, seed=1), Sampling(2, seed=1), Sampling(2, seed=2))
    )
    assert greedy == narrow != first == again != other


@pytest.mark.parametrize("family", ["qwen3_moe"], indirect=True)
def test_a_full_tuning_extends_though_its_weights_are_renamed_on_saving(family, write, tmp_path):
    records = write([(f"Question {n}?", "The same answer.") for n in range(8)])
    short, longer = (
        penjing.finetune(records, tmp_path / "m", model=family, steps=steps, full=True) for steps in (2, 3)
    )
    assert dict(longer.held_out_curves["valid"])[2] == pytest.approx(short.loss_after, abs=1e-3)
