"""Training speed on one GPU, on random weights and text: python benchmarks/gpu.py [--small]

It needs `pip install liger-kernel`, and no data or network. `--small` shrinks the models, to try the script on a CPU.
"""

import argparse
import random
import string
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, Qwen3Config, TrainerCallback

import penjing
from penjing.core.records import as_messages
from penjing.models.hardware import compute_dtype, device
from penjing.models.tokenizer import train_tokenizer
from penjing.research.studies.grid import peak_flops

H100_FLOPS = 989e12
QWEN3 = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28, "vocab_size": 151_936}
SMALL = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "vocab_size": 2048}
CHANCE = random.Random(0)
WORDS = ["".join(CHANCE.choices(string.ascii_lowercase, k=5)) for _ in range(500)]


def text(words: int) -> str:
    return " ".join(CHANCE.choices(WORDS, k=words))


def pretraining(work: Path, small: bool) -> str:
    """Utilisation counts six operations for each weight and token, and attention's, against the card's peak."""
    context, batch, size = (128, 4, "1m") if small else (2048, 64, "1.3b")
    documents = [{"text": text(context)} for _ in range(20 * batch)]
    settings = {"train.context": context, "train.batch": batch, "train.compile": not small, "train.evaluations": 1}
    result = penjing.pretrain(documents, work / "pretrained", size=size, steps=40, settings=settings)
    config = Qwen3Config.get_config_dict(work / "pretrained")[0]
    flops = 6 * result.parameters + 12 * config["num_hidden_layers"] * config["hidden_size"] * context
    on_h100 = torch.cuda.is_available() and "H100" in torch.cuda.get_device_name()
    peak, name = (H100_FLOPS, "an H100 SXM's rated") if on_h100 else (peak_flops(), "the measured")
    speed = result.tokens_per_second
    return f"Pre-training {size}: {speed:,.0f} tokens/s, {flops * speed / peak:.0%} of {name} peak"


def lora(work: Path, small: bool) -> str:
    import datasets
    import peft
    import trl

    steps, batch = (4, 4) if small else (60, 48)
    lengths = [min(int(CHANCE.lognormvariate(5, 0.7)), 1200) + 1 for _ in range(steps * batch)]
    dialogues = [
        as_messages([text(length // 2 + 1), text(length)], "You are a health assistant.") for length in lengths
    ]
    tokenizer = train_tokenizer([text(50_000)], 2048)
    config = Qwen3Config(
        **SMALL if small else QWEN3, num_attention_heads=16, num_key_value_heads=8, tie_word_embeddings=True
    )
    for part in (AutoModelForCausalLM.from_config(config, dtype=compute_dtype()), tokenizer):
        part.save_pretrained(work / "base")
    settings = {"train.batch": batch, "train.compile": not small, "train.evaluations": 1}
    rows = [{"messages": messages} for messages in dialogues]
    own = penjing.finetune(rows, work / "ours", model=work / "base", steps=steps, settings=settings).tokens_per_second
    torch.cuda.empty_cache()

    class Times(TrainerCallback):
        def on_step_end(self, *_, **__):
            ends.append(time.perf_counter())

    ends, liger = [], find_spec("liger_kernel") is not None and device().type == "cuda"
    arguments = trl.SFTConfig(
        work / "theirs", max_steps=steps, per_device_train_batch_size=batch // 2, gradient_accumulation_steps=2,
        gradient_checkpointing=False, max_length=2048, use_liger_kernel=liger, bf16=compute_dtype() == torch.bfloat16,
        use_cpu=device().type == "cpu", logging_steps=1, save_strategy="no", report_to=[], disable_tqdm=True,
    )  # fmt: skip
    pairs = datasets.Dataset.from_list([{"prompt": each[:-1], "completion": each[-1:]} for each in dialogues])
    weights = AutoModelForCausalLM.from_pretrained(work / "base", dtype=compute_dtype())
    adapter = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    trainer = trl.SFTTrainer(weights, arguments, train_dataset=pairs, peft_config=adapter, callbacks=[Times()])
    trainer.train()
    seen, warm = [entry["num_tokens"] for entry in trainer.state.log_history if "loss" in entry], steps // 4
    theirs = (seen[-1] - seen[warm]) / (ends[-1] - ends[warm])
    return f"LoRA: {own:,.0f} tokens/s; TRL {'with' if liger else 'without'} Liger {theirs:,.0f}; {own / theirs:.1f}×"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true")
    with tempfile.TemporaryDirectory() as scratch:
        print("\n".join([job(Path(scratch), parser.parse_args().small) for job in (pretraining, lora)]))
