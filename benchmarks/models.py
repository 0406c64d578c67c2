"""Training, scoring and benchmarking beside the usual tools: python benchmarks/models.py --data DIR [JOB...]"""

import json
import random
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from timing import PENJING, Bench, main, timed

import penjing
from penjing.core.folder import read_json, read_jsonl, write_jsonl
from penjing.curation.dataset import open_data, open_sources, text_of
from penjing.io.layouts import ReadSettings
from penjing.models.architectures import model_config
from penjing.models.hardware import compute_dtype
from penjing.models.load import load_model
from penjing.models.local import LocalGenerator
from penjing.models.names import SMALL_MODEL
from penjing.models.score import example_losses, local_scorer
from penjing.train.corpus import fitting_tokenizer, token_files
from penjing.train.shards import Shard

BASE_MODEL = "HuggingFaceTB/SmolLM2-135M"
PEER_SECONDS, TRIAL_STEPS = 900, 10
PEER_RATE = 2e-3
"""The Trainer's learning rate: the lowest of those that the job `rates` finds best."""


def peer(*arguments: object) -> tuple[Any, float, float]:
    run = timed(sys.executable, Path(__file__).parent / "peers" / "models.py", *arguments)
    return json.loads(run.last_line), run.seconds, run.gigabytes


def real_records(bench: Bench, count: int) -> list[dict[str, Any]]:
    """Single exchanges, half of them in each language."""
    files = [bench.data / "medical" / name for name in ("huatuo-zh.jsonl.gz", "meddialog-en.txt")]
    single = [[record for record in open_data(file).everything() if len(record["messages"]) == 2] for file in files]
    chosen = [record for records in single for record in random.Random(0).sample(records, count // 2)]
    return random.Random(0).sample(chosen, len(chosen))


def lora(bench: Bench) -> Iterator[str]:
    write_jsonl(records := bench.work / "dialogues.jsonl", real_records(bench, 68))
    output = bench.fresh("ours")
    run = timed(*PENJING, "finetune", records, "-o", output, "--model", SMALL_MODEL, "--steps", 8)
    own = read_json(output / "summary.json")["tokens_per_second"]
    theirs, _, memory = peer("trl_lora", SMALL_MODEL, records, bench.fresh("peer"), 8)
    yield (
        f"| LoRA | {own:.0f} tokens/s, {run.gigabytes:.1f} GB | tuned TRL | {theirs:.0f} "
        f"tokens/s, {memory:.1f} GB | {own / theirs:.1f}× |"
    )


def dpo(bench: Bench) -> Iterator[str]:
    """One epoch of the first 48 pairs of a real curated folder. Our time includes measuring the held-out pairs."""
    penjing.curate(bench.data / "medical" / "forums-en.jsonl.gz", bench.work / "forums")
    pairs = list(read_jsonl(bench.work / "forums" / "preferences.jsonl"))
    write_jsonl(records := bench.work / "pairs.jsonl", pairs[:48])
    write_jsonl(valid := bench.work / "valid-pairs.jsonl", pairs[48:50])
    local_scorer(SMALL_MODEL)  # Imports are timed on neither side.
    start, options = time.perf_counter(), {"valid": valid, "steps": 6, "settings": {"train.evaluations": 1}}
    penjing.finetune(records, bench.fresh("ours"), model=SMALL_MODEL, method="dpo", **options)
    own = time.perf_counter() - start
    runs = {
        way: peer("trl_dpo", SMALL_MODEL, records, bench.fresh("peer"), 6, *way)[0]
        for way in ((1, False), (1, True), (4, False))
    }
    theirs = min(runs.values())
    yield f"| DPO, 48 pairs | {own:.1f} s | TRL, at its best of three | {theirs:.1f} s | {theirs / own:.1f}× |"


def generation(bench: Bench) -> Iterator[str]:
    records = open_data(bench.data / "medical" / "forums-en.jsonl.gz").everything()
    prompts = random.Random(0).sample([record["messages"][:1] for record in records], 64)
    write_jsonl(path := bench.work / "prompts.jsonl", prompts)
    local = LocalGenerator(SMALL_MODEL)
    local.generate(prompts[:1], 1)
    start, replies = time.perf_counter(), local.generate(prompts, 256)
    own = sum(len(local.tokenizer.encode(reply.text)) for reply in replies) / (time.perf_counter() - start)
    speeds = {
        batch: written / seconds
        for batch in (16, 64)
        for seconds, written in [peer("generation", SMALL_MODEL, path, batch, 256)[0]]
    }
    best = max(speeds, key=speeds.get)
    theirs = speeds[best]
    yield f"| Generation | {own:.0f} tokens/s | `generate`, batch {best} | {theirs:.0f}/s | {own / theirs:.1f}× |"


def corpus(bench: Bench) -> tuple[Path, list[Shard]]:
    """A tokenizer, a 10M model's configuration and the training windows, in one folder; and the held-out shards."""
    folder, sources = bench.work / "corpus", open_sources(bench.data / "general", ReadSettings())
    tokenizer = fitting_tokenizer(sources, 10**7, folder)
    files = token_files(sources, tokenizer, folder).values()
    tokenizer.save_pretrained(folder)
    model_config("llama", 10**7, tokenizer, 256).save_pretrained(folder)
    shards = [Shard(train, tokenizer, 256) for train, _ in files]
    np.save(folder / "windows.npy", [window.ids[:256] for shard in shards for window in shard.spread(len(shard))])
    return folder, [Shard(valid, tokenizer, 256) for _, valid in files]


def rates(bench: Bench) -> Iterator[str]:
    folder, _ = corpus(bench)
    for rate in (5e-4, 1e-3, 2e-3, 4e-3):
        (_, loss), *_ = peer("trainer", folder, folder / "windows.npy", bench.fresh("peer"), 30, rate)
        yield f"| Trainer, 30 steps at {rate} | | | loss {loss:.3f} | |"


def pretraining(bench: Bench) -> Iterator[str]:
    """Each side's steps are set from a short trial, to fill its time. Ours is timed from the raw text."""
    folder, shards = corpus(bench)
    windows = [window for shard in shards for window in shard.spread(24)]

    def result(model: str, seconds: float, steps: int) -> str:
        losses = example_losses(load_model(str(bench.work / model), compute_dtype()), windows)
        return f"loss {np.concatenate(losses).mean():.3f} in {seconds:.0f} s ({steps} steps)"

    def ours(steps: int) -> float:
        output = bench.fresh("base")
        return timed(
            *PENJING, "pretrain", bench.data / "general", "-o", output, "--tokenizer", folder, "--steps", steps
        ).seconds

    def theirs(steps: int) -> tuple[float, float]:
        (step_seconds, _), seconds, _ = peer(
            "trainer", folder, folder / "windows.npy", bench.fresh("peer"), steps, PEER_RATE
        )
        return step_seconds, seconds

    trial, summary = ours(TRIAL_STEPS), read_json(bench.work / "base" / "summary.json")
    step_seconds = summary["tokens"] / TRIAL_STEPS / summary["tokens_per_second"]
    own_steps = TRIAL_STEPS + int((PEER_SECONDS / 3 - trial - 10) / step_seconds)
    own = ours(own_steps)
    steps = int(PEER_SECONDS / theirs(TRIAL_STEPS)[0])
    seconds = theirs(steps)[1]
    yield (
        f"| Pre-training 10M | {result('base', own, own_steps)} | Trainer | {result('peer', seconds, steps)} "
        f"| {seconds / own:.1f}× |"
    )


def scoring(bench: Bench) -> Iterator[str]:
    texts = [*map(text_of, real_records(bench, 48))]
    write_jsonl(records := bench.work / "texts.jsonl", ({"text": text} for text in texts))
    scorer, start = local_scorer(BASE_MODEL), time.perf_counter()
    scorer.token_losses(texts)
    own, (theirs, *_) = time.perf_counter() - start, peer("scoring", BASE_MODEL, records)
    yield (
        f"| Entropy of {len(texts)} records | {own:.1f} s | batched transformers "
        f"| {theirs:.1f} s | {theirs / own:.1f}× |"
    )


def mmlu(bench: Bench) -> Iterator[str]:
    runs = {
        batch: peer("harness", BASE_MODEL, "mmlu", bench.data / "benchmarks", 100, "auto", batch)
        for batch in (0, 1, 4, 16)
    }
    ((own, _), _, memory), best = runs.pop(0), min(runs, key=lambda batch: runs[batch][0][0])
    (theirs, _), _, their_memory = runs[best]
    yield (
        f"| 5-shot MMLU, 100 items | {own:.1f} s, {memory:.1f} GB | lm_eval, batch {best} | "
        f"{theirs:.1f} s, {their_memory:.1f} GB | {theirs / own:.1f}× |"
    )


def parity(bench: Bench) -> Iterator[str]:
    for task in ("mmlu", "cmmlu", "ceval"):
        (own, ours), (theirs, plain) = (
            peer("harness", BASE_MODEL, task, bench.data / "benchmarks", 200, "fp32", batch)[0] for batch in (0, 1)
        )
        same = f"{sum(a == b for a, b in zip(ours, plain, strict=True))} of {len(plain)} answers equal"
        yield f"| {task} in fp32: {same} | {own:.0f} s | lm_eval, batch 1 | {theirs:.0f} s | {theirs / own:.1f}× |"


if __name__ == "__main__":
    sys.stdout.write("| Job | Penjing | Peer | Its result | Ratio |\n|---|---|---|---|---|\n")
    main(
        {job.__name__: job for job in (lora, dpo, generation, pretraining, scoring, mmlu, rates, parity)},
        ("rates", "parity"),
    )
