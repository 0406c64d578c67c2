"""Every command on a small and a large input, beside a floor: python benchmarks/commands.py --data DIR [JOB...]"""

import io
import random
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import sentencepiece
import torch
from timing import Bench, main, timed

from penjing.core.folder import read_json, read_jsonl, write_jsonl
from penjing.curation.ledger import scan_ledger
from penjing.evaluate.study import peak_flops
from penjing.formats.files import InputFile
from penjing.formats.read import read_records
from penjing.formats.shapes import ReadSettings
from penjing.models.load import load_model, load_tokenizer
from penjing.models.names import SMALL_MODEL

PARAMETERS = 135e6
CALL = """
import io, sys, time, penjing, penjing.cli
getattr(penjing, sys.argv.pop(1))
sys.stdin, start = io.StringIO("Write a long story about a tree."), time.perf_counter()
try:
    penjing.cli.main()
finally:
    print(time.perf_counter() - start)
"""
"""Runs a command, and prints how long its function took once imported."""
Floor = tuple[str, Callable[[dict[str, Any]], float]]
"""What cannot be avoided, and from the large run's summary its seconds."""


def row(bench: Bench, function: str, small: str, large: str, size: str, floor: Floor | None = None) -> str:
    """In the command lines, D/ is the data, W/ the work folder, and M the 135M model."""
    cells = []
    for name, line in ((f"{function}-small", small), (function, large)):
        places = {"D/": bench.data, "W/": bench.work}
        words = [places[w[:2]] / w[2:] if w[:2] in places else SMALL_MODEL if w == "M" else w for w in line.split()]
        output = [bench.fresh(name)] if words[-1] == "-o" else []
        run = timed(sys.executable, "-c", CALL, function, *words, *output)
        cells.append(f"{run.seconds:.1f} ({float(run.last_line):.1f})")
    summary = read_json(output[0] / "summary.json") if output else {}
    least = f"{floor[0]}: {floor[1](summary):.1f}" if floor else "Its peer, above"
    return f"| `{function}` | {cells[0]} | {size} | {cells[1]} | {run.gigabytes:.1f} | {least} |"


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def products(flops: Callable[[dict[str, Any]], float]) -> Floor:
    return "Matrix products at peak", lambda summary: flops(summary) / peak_flops()


def generating(rows: int, prompt: int, tokens: int) -> Floor:
    def plain(_: object) -> float:
        model, ids = load_model(SMALL_MODEL, torch.bfloat16), torch.full((rows, prompt), 100)
        return seconds(lambda: model.generate(ids, min_new_tokens=tokens, max_new_tokens=tokens))

    return "transformers' `generate`", plain


def texts(path: Path) -> list[str]:
    return [text for record in read_records(InputFile(path, True), ReadSettings()) for text in record.texts]


def learning_pieces(paths: list[Path], size: int) -> Floor:
    lines = [line[:1000] for path in paths for text in texts(path) for line in text.splitlines()]
    options = {"model_type": "bpe", "vocab_size": size, "minloglevel": 2, "model_writer": io.BytesIO()}
    train = sentencepiece.SentencePieceTrainer.train
    return "SentencePiece alone", lambda _: seconds(lambda: train(sentence_iterator=iter(lines), **options))


def data(bench: Bench) -> Iterator[str]:
    large = bench.data / "medical" / "medquad-en.jsonl.gz"
    law = "curate D/law/lawbench-zh.json.gz --recipe law -o"
    yield row(bench, "curate", law, f"curate D/medical/{large.name} -o", "16,423 English answers")
    ledger = "Reading the ledger", lambda _: seconds(scan_ledger(bench.work / "curate").collect)
    yield row(bench, "explain", "explain W/curate-small 借款", "explain W/curate glaucoma", "The same", ledger)
    zh = "label-prices D/finance/news-zh.csv.gz --prices D/finance/prices-zh.csv.gz -o"
    en = "label-prices D/finance/posts-en.jsonl.gz --prices D/finance/prices-en -o"
    posts = (
        "`curate` on them",
        lambda _: (
            timed(
                sys.executable,
                "-m",
                "penjing",
                "curate",
                bench.data / "finance/posts-en.jsonl.gz",
                "--recipe",
                "finance",
                "-o",
                bench.fresh("posts"),
            ).seconds
        ),
    )
    yield row(bench, "label_prices", zh, en, "26,421 posts", posts)


def fits(bench: Bench) -> Iterator[str]:
    chance = random.Random(0)
    for count in (100, 200_000):
        pairs = (chance.sample("abcdefghijklmnopqrst"[: 3 + count // 10_000], 2) for _ in range(count))
        write_jsonl(bench.work / f"{count}.jsonl", ({"a": a, "b": b, "winner": chance.choice("ab")} for a, b in pairs))
    parsing = "Parsing alone", lambda _: seconds(lambda: [*read_jsonl(bench.work / "200000.jsonl")])
    yield row(bench, "rate", "rate W/100.jsonl", "rate W/200000.jsonl", "200,000 matches", parsing)
    sizes = [(10 ** chance.uniform(7, 10), 10 ** chance.uniform(8, 12)) for _ in range(5000)]
    runs = ({"n": n, "d": d, "loss": 1.7 + 400 / n**0.34 + 1500 / d**0.3 + chance.random() / 50} for n, d in sizes)
    write_jsonl(bench.work / "runs.jsonl", runs)
    small = "fit-scaling D/labelled/chinchilla-runs.csv"
    importing = "Importing SciPy", lambda _: timed(sys.executable, "-c", "import scipy.optimize").seconds
    yield row(bench, "fit_scaling", small, "fit-scaling W/runs.jsonl", "5,000 runs", importing)


def training(bench: Bench) -> Iterator[str]:
    small, law = "D/instructions/alpaca-zh.json.gz", sorted(bench.data.glob("law/*"))
    lines = f"tokenizer train {small} --vocab-size 2000 -o", "tokenizer train D/law --vocab-size 16000 -o"
    yield row(bench, "train_tokenizer", *lines, "5 MB of law, 16,000 tokens", learning_pieces(law, 16000))
    lines = f"tokenizer extend {small} --model M --add 500 -o", "tokenizer extend D/law --model M --add 8000 -o"
    yield row(bench, "extend_tokenizer", *lines, "The same, 8,000 tokens", learning_pieces(law, 16000))
    lines = f"pretrain {small} --size 1m --steps 2 -o", "pretrain D/law --arch mindllm --steps 25 -o"
    flops = products(lambda summary: 6 * summary["parameters"] * summary["tokens"])
    yield row(bench, "pretrain", *lines, "10M `mindllm`, 102,400 tokens", flops)
    lines = (
        f"finetune {small} --model W/pretrain-small --steps 2 -o",
        "finetune D/law/advice-zh.json.gz --model M --steps 2 -o",
    )
    flops = products(lambda summary: 4 * PARAMETERS * summary["tokens"])
    yield row(bench, "finetune", *lines, "LoRA on 135M, 16 long Chinese answers", flops)

    def copy() -> None:
        load_model(SMALL_MODEL, torch.float32).save_pretrained(bench.fresh("copy"))

    copying = "Loading and saving", lambda _: seconds(copy)
    yield row(
        bench, "export", "export W/finetune-small -o", "export W/finetune --gguf -o", "That adapter, with GGUF", copying
    )


def using(bench: Bench) -> Iterator[str]:
    """Needs the small model that `training` leaves."""
    tiny, answers = "W/pretrain-small", texts(bench.data / "medical" / "medquad-en.jsonl.gz")[1::500]
    write_jsonl(bench.work / "answers.jsonl", ({"text": text} for text in answers))
    tokens = sum(map(len, load_tokenizer(SMALL_MODEL)(answers)["input_ids"]))
    lines = f"select W/answers.jsonl --model {tiny} -o", "select W/answers.jsonl --model M --set reference=2 -o"
    yield row(bench, "select", *lines, f"{tokens:,} English tokens, 135M", products(lambda _: 2 * PARAMETERS * tokens))
    lines = f"chat {tiny} --set max_tokens=8", "chat M --recipe general --set max_tokens=100"
    yield row(bench, "chat", *lines, "100 tokens from 135M", generating(1, 32, 100))
    lines = (
        f"distill W/label_prices --teacher {teacher} --set limit=32 --set max_tokens=32 -o" for teacher in (tiny, "M")
    )
    yield row(bench, "distill", *lines, "32 rationales of 32 tokens, 135M", generating(32, 110, 32))
    lines = (f"bench {model} --task cmmlu --data D/benchmarks --set limit=20 -o" for model in (tiny, "M"))
    yield row(bench, "bench", *lines, "20 CMMLU items, 135M")
    write_jsonl(bench.work / "prompts.jsonl", ({"prompt": text[:80]} for text in answers[:8]))
    lines = (
        f"arena {model} W/finetune-small --judge {tiny} --prompts W/prompts.jsonl --set max_tokens=64 -o"
        for model in (tiny, "M")
    )
    yield row(bench, "arena", *lines, "8 answers of 64 tokens, 135M", generating(8, 80, 64))


if __name__ == "__main__":
    sys.stdout.write("| Function | Small, s | Large input | Large, s | GB | Floor, s |\n|---|---|---|---|---|---|\n")
    main({job.__name__: job for job in (data, fits, training, using)})
