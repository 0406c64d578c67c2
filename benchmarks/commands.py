"""Every command on a small and a large input, beside a floor: python benchmarks/commands.py --data DIR [JOB...]

In the command lines, D/ is the data, W/ the work folder, and M the 135M model. Later jobs use what earlier ones leave.
"""

import json
import random
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
from timing import PENJING, Bench, main, timed

from penjing.core.folder import PACKAGE, read_json, read_jsonl, read_manifest, write_jsonl
from penjing.curation.publish import publish
from penjing.curation.recipe import load_recipe
from penjing.curation.result import curated_folder
from penjing.evaluate.comparison import safety_probes
from penjing.io.files import InputFile, open_bytes
from penjing.io.layouts import ReadSettings
from penjing.io.ledger import Ledger, ledger_shards
from penjing.io.read import read_records
from penjing.models.examples import encode_prompt
from penjing.models.load import load_config, load_tokenizer
from penjing.models.names import SMALL_MODEL
from penjing.research.studies.grid import peak_flops
from penjing.reviewing.decisions import Decision, DecisionLog

PEERS = Path(__file__).parent / "peers"
PARAMETERS, COPIES = 135e6, 30
CALL = """
import io, sys, time, penjing.cli
def timing(name, find=penjing.__getattr__):
    global start
    function, start = find(name), time.perf_counter()
    return function
penjing.__getattr__, sys.stdin = timing, io.StringIO("Write a long story about a tree.")
try:
    penjing.cli.main()
finally:
    print(time.perf_counter() - start, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
"""Runs a command, and prints the seconds since its Python function was called, and its own peak memory in KiB."""
Summary = dict[str, Any]


class Floor(NamedTuple):
    name: str
    seconds: Callable[[Bench, Summary], float]
    """Of a whole process, given the large run's summary."""


def arguments(bench: Bench, line: str, output: str = "floor") -> list[object]:
    places = {"D/": bench.data, "W/": bench.work}
    words = [places[w[:2]] / w[2:] if w[:2] in places else SMALL_MODEL if w == "M" else w for w in line.split()]
    return [*words, bench.fresh(output)] if words[-1] == "-o" else words


def row(bench: Bench, name: str, small: str, large: str, size: int | str, unit: str, floor: Floor) -> str:
    """`size` is how many of `unit` the large input has, or the summary's key for that."""
    runs = [
        timed(sys.executable, "-c", CALL, *arguments(bench, line, output))
        for output, line in ((f"{name}-small", small), (name, large))
    ]
    summary = read_json(bench.work / name / "summary.json") if large.endswith("-o") else {}
    count, least = summary.get(size, size), floor.seconds(bench, summary)
    spent, peaks = zip(*(map(float, run.last_line.split()) for run in runs), strict=True)
    short, long = (f"{run.seconds:.1f} ({own:.1f})" for run, own in zip(runs, spent, strict=True))
    rate = count / runs[1].seconds
    return (
        f"| `{name}` | {short} | {count:,} {unit} | {long} | {rate:,.{rate < 100:d}f} | {peaks[1] / 2**20:.1f} "
        f"| {floor.name} | {least:.1f} | {runs[1].seconds / least:.1f}× |"
    )


def script(name: str, line: str, file: str = "floors.py") -> Floor:
    return Floor(name, lambda bench, _: timed(sys.executable, PEERS / file, *arguments(bench, line)).seconds)


def products(flops: Callable[[Summary], float]) -> Floor:
    loading = script("", "load M").seconds
    return Floor("Products at peak", lambda bench, summary: loading(bench, {}) + flops(summary) / peak_flops())


def passes(tokens: float, length: float, backward: bool = False) -> float:
    """The 135M model's FLOPs on records of this `length`. LoRA's backward pass leaves out the weights' gradients."""
    config = load_config(SMALL_MODEL)
    attention = 2 * length * config.hidden_size * config.num_hidden_layers
    return tokens * (4 * PARAMETERS + 3 * attention if backward else 2 * PARAMETERS + attention)


def tuning(summary: Summary) -> float:
    """Training, and the held-out loss before and after."""
    length = summary["tokens"] / summary["steps"] / 8
    return passes(summary["tokens"], length, True) + 2 * passes(summary["held_out_examples"] * length, length)


def texts(path: Path) -> list[str]:
    return [text for record in read_records(InputFile(path, True), ReadSettings()) for _, text in record.turns]


def count_tokens(some: list[str]) -> int:
    return sum(map(len, load_tokenizer(SMALL_MODEL)(some)["input_ids"]))


def data(bench: Bench) -> Iterator[str]:
    large = bench.data / "medical" / "medquad-en.jsonl.gz"
    write_jsonl(answers := bench.work / "medquad.jsonl", ({"text": text} for text in texts(large)[1::2]))
    juicer = bench.peers, PEERS / "curation.py", "data-juicer", answers, bench.fresh("floor")
    lines = "curate D/law/lawbench-zh.json.gz --recipe law -o", f"curate D/medical/{large.name} -o"
    yield row(
        bench, "curate", *lines, "records", "English answers", Floor("Data-Juicer", lambda *_: timed(*juicer).seconds)
    )
    shards = [*ledger_shards(bench.work / "curate")]
    copies = [shard.with_columns(pl.col("id") + f"{n or ''}") for n in range(COPIES) for shard in shards]
    folder, recipe = curated_folder(bench.work / "curate")
    manifest = {key: read_manifest(folder)[key] for key in ("settings", "stages")}
    publish(folder, Ledger(pl.concat(copies).lazy(), lambda: iter(copies)), recipe, manifest)
    records = COPIES * sum(map(len, shards))
    searching = script("A Polars search", "search W/curate/ledger.parquet glaucoma")
    yield row(
        bench, "explain", "explain W/curate-small 借款", "explain W/curate glaucoma", records, "records", searching
    )
    for folder in (bench.work / "curate-small", bench.work / "curate"):
        first = next(read_jsonl(folder / "train.jsonl"))["id"]
        DecisionLog(folder).add(Decision(first, "reject", "reject", None, [], "benchmark", []))
    rewriting = script("Polars, rewriting them", "rewrite W/curate/ledger.parquet W/rewritten")
    lines = "review W/curate-small --apply", "review W/curate --apply"
    yield row(bench, "review", *lines, records, "records, `--apply`", rewriting)
    with open_bytes(bench.data / "finance" / "posts-en.jsonl.gz") as file:
        posts = [*map(json.loads, file)]
    write_jsonl(
        bench.work / "posts.jsonl", (post | {"text": f"{post['text']} {n}"} for n in range(10) for post in posts)
    )
    zh = "label-prices D/finance/news-zh.csv.gz --prices D/finance/prices-zh.csv.gz -o"
    en = "label-prices W/posts.jsonl --prices D/finance/prices-en -o"
    joining = script("Masking, and a Polars join", "join_prices W/posts.jsonl D/finance/prices-en W/joined")
    yield row(bench, "label-prices", zh, en, "records", "posts", joining)


def fits(bench: Bench) -> Iterator[str]:
    chance = random.Random(0)
    for count in (100, 200_000):
        pairs = (chance.sample("abcdefghijklmnopqrst"[: 3 + count // 10_000], 2) for _ in range(count))
        write_jsonl(bench.work / f"{count}.jsonl", ({"a": a, "b": b, "winner": chance.choice("ab")} for a, b in pairs))
    fitting = script("scikit-learn, one fit", "bradley_terry W/200000.jsonl")
    yield row(bench, "rate", "rate W/100.jsonl", "rate W/200000.jsonl", 200_000, "matches", fitting)
    sizes = [(10 ** chance.uniform(7, 10), 10 ** chance.uniform(8, 12)) for _ in range(5000)]
    runs = ({"n": n, "d": d, "loss": 1.7 + 400 / n**0.34 + 1500 / d**0.3 + chance.random() / 50} for n, d in sizes)
    write_jsonl(bench.work / "runs.jsonl", runs)
    lines = "fit-scaling D/labelled/chinchilla-runs.csv", "fit-scaling W/runs.jsonl"
    yield row(
        bench, "fit-scaling", *lines, len(sizes), "runs", script("SciPy, with resampling", "scaling_law W/runs.jsonl")
    )


def training(bench: Bench) -> Iterator[str]:
    small = "D/instructions/alpaca-zh.json.gz"
    law = [line[:1000] for path in bench.data.glob("law/*") for text in texts(path) for line in text.splitlines()]
    write_jsonl(bench.work / "law.jsonl", law)
    size = sum(map(len, law)), "characters of law"
    lines = f"tokenizer train {small} --vocab-size 2000 -o", "tokenizer train D/law --vocab-size 16000 -o"
    yield row(bench, "tokenizer train", *lines, *size, script("SentencePiece", "sentencepiece W/law.jsonl 16000"))
    lines = f"tokenizer extend {small} --model M --add 500 -o", "tokenizer extend D/law --model M --add 8000 -o"
    resizing = script("SentencePiece, and resizing", "extend M W/law.jsonl 8000 W/resized")
    yield row(bench, "tokenizer extend", *lines, *size, resizing)
    lines = f"pretrain {small} --size 1m --steps 2 -o", "pretrain D/law --arch mindllm --steps 25 -o"
    flops = products(lambda summary: 6 * summary["parameters"] * summary["tokens"])
    yield row(bench, "pretrain", *lines, "tokens", "tokens of law, 10M `mindllm`", flops)
    lines = (
        f"finetune {small} --model W/pretrain-small --steps 2 -o",
        "finetune D/law/advice-zh.json.gz --model M --steps 1 -o",
    )
    yield row(bench, "finetune", *lines, "tokens", "tokens of long Chinese answers", products(tuning))
    lines = "export W/finetune-small -o", "export W/finetune --gguf -o"
    merging = script("PEFT's merge", "merge M W/finetune W/merged")
    yield row(bench, "export", *lines, "parameters", "parameters, with GGUF", merging)


def using(bench: Bench) -> Iterator[str]:
    tiny, answers = "W/pretrain-small", texts(bench.data / "medical" / "medquad-en.jsonl.gz")[1::500]
    write_jsonl(bench.work / "answers.jsonl", ({"text": text} for text in answers))
    tokens = count_tokens(answers)
    lines = f"select W/answers.jsonl --model {tiny} -o", "select W/answers.jsonl --model M --set reference=2 -o"
    flops = products(lambda _: passes(tokens, tokens / len(answers)))
    yield row(bench, "select", *lines, tokens, "English tokens", flops)
    plain = "transformers' `generate`"
    lines = f"chat {tiny} --set max_tokens=8", "chat M --recipe general --set max_tokens=100"
    yield row(bench, "chat", *lines, 100, "tokens", script(plain, "generate M 1 32 100"))
    lines = (f"distill W/label-prices --teacher {name} --set limit=32 --set max_tokens=32 -o" for name in (tiny, "M"))
    yield row(bench, "distill", *lines, 32, "rationales of 32 tokens", script(plain, "generate M 32 110 32"))
    lines = (f"bench {model} --task cmmlu --data D/benchmarks --set limit=20 -o" for model in (tiny, "M"))
    harness = script("lm_eval", "harness M cmmlu D/benchmarks 20 auto 1", "models.py")
    yield row(bench, "bench", *lines, 20, "CMMLU items", harness)
    write_jsonl(bench.work / "prompts.jsonl", ({"prompt": text[:80]} for text in answers[:8]))
    lines = (
        f"arena {model} W/finetune-small --judge {tiny} --prompts W/prompts.jsonl --set max_tokens=64 -o"
        for model in (tiny, "M")
    )
    yield row(bench, "arena", *lines, 8, "answers of 64 tokens", script(plain, "generate M 8 80 64"))


def chains(bench: Bench) -> Iterator[str]:
    tokenizer = load_tokenizer(SMALL_MODEL)
    general = count_tokens([row["text"] for row in read_jsonl(PACKAGE / "samples" / "reference.jsonl")])
    asked = sum(len(encode_prompt(tokenizer, prompt)) + 64 for _, prompt in safety_probes(load_recipe("medical")))
    flops = products(lambda summary: tuning(summary) + 2 * passes(general + asked, 0))
    lines = (
        "run D/instructions/alpaca-zh.json.gz --recipe general --model W/pretrain-small --steps 2 -o",
        "run D/medical/meddialog-en.txt --model M --steps 2 -o",
    )
    yield row(bench, "run", *lines, "records", "English dialogues", flops)
    lines = (f"study order D/{line} --set seeds=1 -o" for line in ("instructions --steps 2", "law --steps 60"))
    alone = "pretrain D/law --size 1m --steps 60 -o"
    twice = Floor("`pretrain` twice", lambda *_: 2 * timed(*PENJING, *arguments(bench, alone)).seconds)
    yield row(bench, "study", *lines, 2, "arms of `order`", twice)


if __name__ == "__main__":
    print("| Command | Small, s | Large input | Large, s | A second | GB | Floor or peer | Its s | Ratio |")
    print("|---" * 9 + "|")
    main({job.__name__: job for job in (data, fits, training, using, chains)})
