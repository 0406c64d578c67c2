import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from transformers import AutoTokenizer

import penjing
from penjing.models.load import load_model, load_tokenizer
from penjing.models.names import SMALL_MODEL


@pytest.fixture(scope="module")
def trained(samples, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    summary = penjing.train_tokenizer(samples, folder, vocab_size=1000)
    assert (summary["vocab_size"], set(summary["bytes_per_token"])) == (1000, {"zh", "en"})
    return AutoTokenizer.from_pretrained(folder)


@given(st.text())
@example("  疼吗？有点，还好　１日３次 , ▁ <0x41> 😀\r\n\tdef f(x):\n        return x ")
def test_any_text_round_trips(trained, text):
    assert trained.decode(trained.encode(text)) == text


def test_chatml_tokens_are_single(trained):
    assert trained.tokenize("<|im_start|>a<|im_end|>") == ["<|im_start|>", "a", "<|im_end|>"]


def test_an_extended_model_keeps_its_english_and_shortens_chinese(samples, tmp_path):
    summary = penjing.extend_tokenizer(samples, tmp_path, model=SMALL_MODEL, add=1500)
    old, new = load_tokenizer(SMALL_MODEL), load_tokenizer(str(tmp_path))
    english = samples[0].read_text()[:20_000].encode("ascii", "ignore").decode() + " It’s “fine” — café."
    assert new.encode(english) == old.encode(english)
    assert summary["added"] == 1500
    assert summary["bytes_per_token"]["zh"] > 1.5 * summary["bytes_per_token_before"]["zh"]
    ids = new.encode("医生，孩子咳嗽。")
    assert new.decode(ids) == "医生，孩子咳嗽。"
    rows = load_model(str(tmp_path), torch.float32).get_input_embeddings().weight
    assert new.decode(ids[:1]) == "医生"
    torch.testing.assert_close(rows[ids[0]], rows[old.encode("医生")].mean(0))


def test_our_own_tokenizer_can_be_extended(tiny, write, tmp_path):
    texts = [f"饕餮纹青铜鼎出土于第{n}号墓葬，铭文记载了祭祀的经过。" for n in range(40)]
    result = penjing.extend_tokenizer(write(texts), tmp_path / "m", model=tiny, add=60)
    old, new = (load_tokenizer(str(folder)) for folder in (tiny, tmp_path / "m"))
    assert result.bytes_per_token["zh"] > 2 * result.bytes_per_token_before["zh"]
    assert (new.decode(new.encode(texts[0] + "龘")), new.encode("A sore knee.")) == (
        texts[0] + "龘",
        old.encode("A sore knee."),
    )
