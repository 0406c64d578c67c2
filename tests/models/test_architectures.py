import subprocess
import sys

import pytest
import torch
from transformers import MiniMaxConfig, MiniMaxForCausalLM

import penjing
from penjing.models.architectures import (
    ARCHITECTURES,
    count_parameters,
    fitting_vocabulary,
    model_config,
    new_model,
    parse_size,
)


class Vocabulary(list):
    bos_token_id = eos_token_id = 1


def config_of(arch, size, tokens=None):
    parameters = parse_size(size)
    return model_config(arch, parameters, Vocabulary(range(tokens or fitting_vocabulary(parameters))), 2048)


def test_the_paper_presets_have_their_parameter_counts():
    assert count_parameters(config_of("gpt-neo", "1.3b", 50_257)) == 1_315_575_808  # EleutherAI's GPT-Neo 1.3B.
    assert 3.0e9 < count_parameters(config_of("mindllm", "3b")) < 3.2e9


@pytest.mark.parametrize("size", ["1m", "10m", "125M", "1b", "3b"])
def test_a_size_gives_about_that_many_parameters(size):
    assert count_parameters(config_of("llama", size)) == pytest.approx(parse_size(size), rel=0.12)


def test_mindllm_matches_an_independent_implementation_and_its_own_cache():
    ours = new_model(config := config_of("mindllm", "0.3m", 300), seed=0).eval()
    alpha, shared = (2 * config.num_hidden_layers) ** 0.25, config.to_dict()
    names = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    names += ("num_key_value_heads", "head_dim", "rms_norm_eps", "rope_parameters")
    reference = MiniMaxForCausalLM(
        MiniMaxConfig(
            **{name: shared[name] for name in names},
            hidden_act="gelu",
            num_local_experts=1,
            num_experts_per_tok=1,
            layer_types=["full_attention"] * config.num_hidden_layers,
            full_attn_alpha_factor=alpha,
            mlp_alpha_factor=alpha,
        )
    ).eval()
    with torch.no_grad():
        # The reference has a norm on its embeddings, which does nothing to rows of unit size.
        embeddings = ours.model.embed_tokens.weight
        embeddings /= embeddings.square().mean(1, keepdim=True).sqrt()
        reference.model.embed_tokens.weight.copy_(embeddings)
        reference.lm_head.weight.copy_(embeddings)
        following = [layer.input_layernorm for layer in reference.model.layers[1:]] + [reference.model.norm]
        for mine, theirs, last_norm in zip(ours.model.layers, reference.model.layers, following, strict=True):
            theirs.self_attn.load_state_dict(mine.self_attn.state_dict())
            theirs.mlp.experts.gate_up_proj[0] = torch.cat([mine.mlp.gate_proj.weight, mine.mlp.up_proj.weight])
            theirs.mlp.experts.down_proj[0] = mine.mlp.down_proj.weight
            theirs.post_attention_layernorm.weight.copy_(mine.input_layernorm.weight.uniform_(0.5, 1.5))
            last_norm.weight.copy_(mine.post_attention_layernorm.weight.uniform_(0.5, 1.5))
        ids = torch.randint(300, (2, 12))
        logits = ours(ids).logits
        torch.testing.assert_close(logits, reference(ids).logits, atol=1e-3, rtol=1e-4)
        cache = ours(ids[:, :-1], use_cache=True).past_key_values
        torch.testing.assert_close(ours(ids[:, -1:], cache=cache).logits, logits[:, -1:], atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("arch", ARCHITECTURES[1:])
def test_each_architecture_learns_and_loads_in_plain_transformers(arch, samples, tiny, tmp_path):
    result = penjing.pretrain(samples, tmp_path / "m", arch=arch, size="0.4m", tokenizer=tiny, steps=8)
    assert result["loss_after"] < result["loss_before"] - 0.3
    with pytest.raises(penjing.InputError, match="No GGUF"):
        penjing.export(tmp_path / "m", tmp_path / "e", gguf=True)
    if arch == "mindllm":
        code = (
            "import sys, transformers as t; m = t.AutoModelForCausalLM.from_pretrained(sys.argv[1], "
            "trust_remote_code=True)"
        )
        code += "; print(type(m.model.layers[0]).__name__, 'penjing' in sys.modules)"
        done = subprocess.run([sys.executable, "-c", code, tmp_path / "m"], capture_output=True, text=True)
        assert done.stdout.split() == ["DeepNormLayer", "False"], done.stderr[-1000:]
