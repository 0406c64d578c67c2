import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import torch
import trl
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import penjing
from penjing.core.records import as_messages
from penjing.models.examples import encode_documents, stop_token_ids
from penjing.models.load import load_tokenizer
from penjing.models.names import SMALL_MODEL

TEXT = "My knee has hurt for 12 days, 膝盖疼了 12 天。 What should I do about it, and how soon?"
LLAMA_3 = {"rope_type": "llama3", "rope_theta": 5e4, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA_3 |= {"original_max_position_embeddings": 32}


def random_model(family, tokenizer, folder, **more):
    shape = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}
    shape |= {"num_key_value_heads": 1, "max_position_embeddings": 256, "vocab_size": len(tokenizer)}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **shape, **more)).eval()
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    return model


@contextmanager
def llama_cpp(file):
    if not (program := shutil.which("llama-server")):
        pytest.skip("needs llama.cpp's llama-server on PATH")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    line = [program, "-m", file, "--host", "127.0.0.1", "--port", str(port), "--offline", "--threads", "1"]
    with (
        subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):
        try:
            while True:
                assert process.poll() is None, "llama.cpp refused the file"
                with suppress(httpx.TransportError):
                    if client.get("/health").is_success:
                        break
                time.sleep(0.1)
            yield client
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("family", "more", "kind", "tolerance"),
    [
        ("llama", {}, "f16", 0.03),
        ("llama", {"rope_parameters": LLAMA_3, "tie_word_embeddings": True}, "f16", 0.03),
        ("qwen2", {}, "bf16", 0.2),
        ("qwen3", {"head_dim": 64}, "q8_0", 0.3),
    ],
    ids=["llama", "llama-3.1", "qwen2.5", "qwen3"],
)
def test_llama_cpp_gives_the_same_tokens_and_logits(family, more, kind, tolerance, tiny, tmp_path):
    model = random_model(
        family, load_tokenizer(str(tiny) if (family, more) == ("llama", {}) else SMALL_MODEL), tmp_path / "base", **more
    )
    exported = penjing.export(tmp_path / "base", tmp_path / "out", gguf=True, settings={"gguf_type": kind})
    ids = load_tokenizer(str(tmp_path / "out"))(TEXT).input_ids
    with llama_cpp(exported.gguf) as client:
        assert client.post("/tokenize", json={"content": TEXT}).json()["tokens"] == ids
        reply = client.post("/completion", json={"prompt": ids, "n_predict": 1, "n_probs": 20, "temperature": 0}).json()
    theirs = {each["id"]: each["logprob"] for each in reply["completion_probabilities"][0]["top_logprobs"]}
    ours = model(torch.tensor([ids])).logits[0, -1].log_softmax(-1)
    assert list(theirs.values()) == pytest.approx(ours[list(theirs)].tolist(), abs=tolerance)


def test_qwen3_is_served_as_it_was_tuned(write, curate, tmp_path):
    tokenizer = load_tokenizer(SMALL_MODEL)
    tokenizer.chat_template, tokenizer.bos_token = (
        next(Path(trl.__file__).parent.rglob("qwen3.jinja")).read_text(),
        None,
    )
    random_model("qwen3", tokenizer, tmp_path / "base", head_dim=32)
    assert tokenizer.decode(encode_documents(tokenizer, ["Hi"])[0]) == "<|endoftext|>Hi"
    assert tokenizer.decode(stop_token_ids(tokenizer)) == "<|endoftext|><|im_end|>"
    data = curate(
        [(f"第{n}天该怎样保护膝盖？", "控制体重，避免长时间下蹲。") for n in range(9)], settings={"risk.max_doubt": 1}
    )
    penjing.finetune(data.folder, tmp_path / "m", model=tmp_path / "base", steps=1, settings={"referrals": False})
    penjing.export(tmp_path / "m", tmp_path / "out", gguf=True, settings={"precision": "bf16"})
    for name in ("m", "out"):
        options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": True}
        prompt = AutoTokenizer.from_pretrained(tmp_path / name).apply_chat_template(as_messages(["Hi"]), **options)
        assert prompt.endswith("<think>\n\n</think>\n\n")
    assert {weight.dtype for weight in load_file(tmp_path / "out/model.safetensors").values()} == {torch.bfloat16}
    modelfile = (tmp_path / "out/Modelfile").read_text()
    assert 'SYSTEM """你是健康助手' in modelfile
    assert modelfile.index("{{ if .System }}") < modelfile.index("<|im_start|>system") < modelfile.index("{{ range")
