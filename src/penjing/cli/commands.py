"""The commands. Each calls the function of the same name in `penjing`, which imports what it needs."""

import json
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer import Argument, Option

import penjing
from penjing.cli import show
from penjing.cli.show import quoted
from penjing.core.errors import InputError
from penjing.core.progress import say

app = typer.Typer(
    help="From raw Chinese and English text to a safe training set and a small, evaluated model. Try `penjing demo`.",
    epilog="An output folder holds a config.toml, and `penjing COMMAND --config FILE` repeats its run.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
tokenizer_app = typer.Typer(help="Train or extend a tokenizer.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(tokenizer_app, name="tokenizer")

DEFAULT_MODEL = "Qwen/Qwen3-0.6B"
Inputs = Annotated[list[str], Argument(metavar="INPUT...", help="Files, folders or globs.")]
Data = Annotated[str, Argument(metavar="DATA", help="A curated folder, or any file that curate reads.")]
Folder = Annotated[Path, Argument(metavar="DIR", help="A curated folder.")]
ModelName = Annotated[str, Argument(metavar="MODEL", help="A hub name, a folder, or URL#name.")]
Models = Annotated[list[str], Argument(metavar="MODEL...", help="Hub names, folders, or URL#name.")]
Output = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write.")]
Report = Annotated[Path | None, Option("--output", "-o", metavar="DIR", help="A folder to write a report in.")]
Recipe = Annotated[str, Option(metavar="R", help="medical, law, finance, general, web, or a TOML file.")]
OwnRecipe = Annotated[str | None, Option(metavar="R", help="By default the model's own, or medical.")]
Judge = Annotated[str | None, Option(metavar="M", help="A strong model that decides: URL#name, a local one, or batch.")]
Policy = Annotated[str | None, Option(metavar="P", help="patient (the default), clinician, or a TOML file.")]
Model = Annotated[str, Option(metavar="M", help="A hub name or a folder.")]
Steps = Annotated[int | None, Option(metavar="N", help="Optimiser steps; by default, enough to cover the data.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting; may be repeated.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


def _settings(pairs: list[str] | None) -> dict[str, str]:
    if bad := [pair for pair in pairs or () if "=" not in pair]:
        raise InputError(f"--set {bad[0]}: write it as KEY=VALUE.")
    return {key.strip(): value for key, _, value in (pair.partition("=") for pair in pairs or ())}


def _print(result: dict[str, Any], as_json: bool, lines: Callable[[], Iterable[str]]) -> None:
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps(result, ensure_ascii=False, default=str) if as_json else "\n".join(lines()))


def _version(asked: bool) -> None:
    if asked:
        print(f"penjing {penjing.__version__}")
        raise typer.Exit


@app.callback()
def options(_: Annotated[bool, Option("--version", callback=_version, help="Show the version.")] = False) -> None:
    pass


@app.command(epilog="Example: penjing demo -o demo")
def demo(output: Output = Path("penjing-demo"), set_: Set = None, as_json: Json = False) -> None:
    """Run the whole job on the sample inside the package."""
    result = penjing.demo(output, settings=_settings(set_))
    _print(result, as_json, lambda: show.ran(result, output))


@app.command(epilog="Example: penjing run zh.txt en.txt -o out --steps 200")
def run(
    inputs: Inputs,
    output: Output,
    recipe: Recipe = "medical",
    judge: Judge = None,
    policy: Policy = None,
    model: Model = DEFAULT_MODEL,
    steps: Steps = None,
    set_: Set = None,
    as_json: Json = False,
) -> None:
    """Curate, tune, and report on whether it helped."""
    result = penjing.run(
        inputs, output, recipe=recipe, judge=judge, policy=policy, model=model, steps=steps, settings=_settings(set_)
    )
    _print(result, as_json, lambda: show.ran(result, output))


@app.command(epilog="Example: penjing preview dialogues/")
def preview(inputs: Inputs, recipe: Recipe = "medical", set_: Set = None, as_json: Json = False) -> None:
    """Show how each file will be read."""
    result = penjing.preview(inputs, recipe=recipe, settings=_settings(set_))
    _print(result, as_json, lambda: [*show.previews(result), f"Next: `penjing curate {quoted(*inputs)} -o data`"])
    if any("error" in file for file in result.files):
        raise typer.Exit(2)


@app.command(epilog="Example: penjing curate dialogues/ -o data --set dedup.semantic=false")
def curate(
    inputs: Inputs,
    output: Output,
    recipe: Recipe = "medical",
    judge: Judge = None,
    policy: Policy = None,
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="A Ray cluster's HOST:PORT, or 'local'.")] = None,
    set_: Set = None,
    as_json: Json = False,
) -> None:
    """Clean, mask, deduplicate, filter and route raw text."""
    result = penjing.curate(
        inputs, output, recipe=recipe, judge=judge, policy=policy, cluster=cluster, settings=_settings(set_)
    )
    _print(result, as_json, lambda: show.curated(result, output))


@app.command(epilog="Example: penjing explain data dialogues.txt:120")
def explain(
    folder: Annotated[Path, Argument(metavar="DIR", help="A curated folder, or a model.")],
    query: Annotated[str, Argument(help="An id, FILE:LINE, or some of the text.")],
    set_: Set = None,
    as_json: Json = False,
) -> None:
    """Tell what became of a record, and why."""
    result = penjing.explain(folder, query, settings=_settings(set_))
    _print(
        result,
        as_json,
        lambda: [*show.stories(result), "Next: to change a decision, `penjing review` on the curated folder"],
    )


@app.command(epilog="Example: penjing review data --set port=8000")
def review(
    folder: Folder,
    apply: Annotated[bool, Option("--apply", help="Only apply the stored decisions, and open no page.")] = False,
    set_: Set = None,
    as_json: Json = False,
) -> None:
    """Open the review page."""
    result = penjing.apply_decisions(folder) if apply else penjing.review(folder, settings=_settings(set_))
    _print(result, as_json, lambda: show.curated(result, folder))


@app.command(epilog="Example: penjing teach judged -o my-reader")
def teach(
    folders: Annotated[list[str], Argument(metavar="DIR...", help="Curated folders, judged or reviewed.")],
    output: Output,
    set_: Set = None,
    as_json: Json = False,
) -> None:
    """Train a reader from a judge's and reviewers' verdicts."""
    result = penjing.teach(folders, output, settings=_settings(set_))
    step = f"Next: `penjing curate INPUT -o data --set reader={quoted(output)}`"
    _print(result, as_json, lambda: [*show.agreement(result), step])


@app.command(epilog="Example: penjing select data -o chosen --model base --set budget=5000")
def select(data: Data, output: Output, model: Model, set_: Set = None, as_json: Json = False) -> None:
    """Choose records by their entropy under a model."""
    result = penjing.select(data, output, model=model, settings=_settings(set_))
    _print(result, as_json, lambda: [
        f"Selected {result['selected']:,} of {result['records']:,} records", show.report(output),
        f"Next: `penjing finetune {quoted(output)} -o tuned --model {quoted(model)}`",
    ])  # fmt: skip


@app.command("label-prices", epilog="Example: penjing label-prices news.csv --prices prices/ -o labelled")
def label_prices(
    news: Annotated[list[str], Argument(metavar="NEWS", help="Dated news or posts, each with a ticker.")],
    prices: Annotated[list[str], Option(metavar="PATH...", help="Files or folders of daily prices.")],
    output: Output,
    set_: Set = None,
    as_json: Json = False,
) -> None:
    """Label news by the price move that followed it."""
    result = penjing.label_prices(news, output, prices=prices, settings=_settings(set_))
    _print(result, as_json, lambda: show.curated(result, output))


@app.command(epilog="Example: penjing distill labelled -o reasoned --teacher http://localhost:8000/v1#qwen")
def distill(
    data: Data,
    output: Output,
    teacher: Annotated[str, Option(metavar="M", help="A hub name, a folder, or URL#name.")],
    set_: Set = None,
    as_json: Json = False,
) -> None:
    """Add a teacher's reasoning to labelled records."""
    result = penjing.distill(data, output, teacher=teacher, settings=_settings(set_))
    _print(result, as_json, lambda: [
        f"Kept {result['rationales']:,} rationales for {result['asked']:,} records",
        *(f"Dropped {count:,}: {reason}" for reason, count in result["dropped_because"].items()),
        f"Next: `penjing finetune {quoted(output)} -o model`",
    ])  # fmt: skip


@tokenizer_app.command("train", epilog="Example: penjing tokenizer train corpus/ -o tok --vocab-size 32000")
def train_tokenizer(
    inputs: Inputs,
    output: Output,
    vocab_size: Annotated[int, Option(metavar="N", help="Up to 125,700.")],
    set_: Set = None,
    as_json: Json = False,
) -> None:
    """Train a SentencePiece BPE tokenizer."""
    result = penjing.train_tokenizer(inputs, output, vocab_size=vocab_size, settings=_settings(set_))
    _print(
        result,
        as_json,
        lambda: [
            show.compression(result),
            f"Next: `penjing pretrain {quoted(*inputs)} -o base --tokenizer {quoted(output)}`",
        ],
    )


@tokenizer_app.command(
    "extend", epilog="Example: penjing tokenizer extend zh/ -o neo-zh --model EleutherAI/gpt-neo-125m --add 8000"
)
def extend_tokenizer(
    inputs: Inputs,
    output: Output,
    model: Model,
    add: Annotated[int, Option(metavar="N", help="Tokens to add.")],
    set_: Set = None,
    as_json: Json = False,
) -> None:
    """Add Chinese tokens to an English model."""
    result = penjing.extend_tokenizer(inputs, output, model=model, add=add, settings=_settings(set_))
    _print(
        result,
        as_json,
        lambda: [
            show.compression(result),
            f"Next: `penjing pretrain {quoted(*inputs)} -o base --model {quoted(output)}`",
        ],
    )


@app.command(epilog="Example: penjing pretrain corpus/ -o base --arch mindllm --size 10m")
def pretrain(
    inputs: Inputs,
    output: Output,
    arch: Annotated[str | None, Option(metavar="A", help="llama (the default), mindllm or gpt-neo.")] = None,
    size: Annotated[str | None, Option(metavar="S", help="Parameters, from 1m to 3b; 10m by default.")] = None,
    tokenizer: Annotated[str | None, Option(metavar="DIR", help="By default one is trained.")] = None,
    model: Annotated[str | None, Option(metavar="M", help="Carry on from this model.")] = None,
    mix: Annotated[Path | None, Option(metavar="FILE", help="Weights and phases, in TOML.")] = None,
    steps: Steps = None,
    lora: Annotated[bool, Option("--lora", help="With --model, train a LoRA adapter and not all weights.")] = False,
    set_: Set = None,
    as_json: Json = False,
) -> None:
    """Pre-train a model."""
    result = penjing.pretrain(
        inputs,
        output,
        arch=arch,
        size=size,
        tokenizer=tokenizer,
        model=model,
        mix=mix,
        steps=steps,
        lora=lora,
        settings=_settings(set_),
    )
    _print(
        result,
        as_json,
        lambda: [*show.losses(result), f"Next: `penjing finetune DATA -o tuned --model {quoted(output)} --full`"],
    )


@app.command(epilog="Example: penjing finetune data -o model --steps 200")
def finetune(
    data: Annotated[list[str], Argument(metavar="DATA...", help="Curated folders, or any files that curate reads.")],
    output: Output,
    model: Model = DEFAULT_MODEL,
    method: Annotated[str, Option(metavar="sft|dpo", help="Learn from the answers, or from preferences.")] = "sft",
    valid: Annotated[str | None, Option(metavar="FILE", help="Hold this out, in place of a share of DATA.")] = None,
    steps: Steps = None,
    full: Annotated[bool, Option("--full", help="Tune all weights, and not a LoRA adapter.")] = False,
    qlora: Annotated[bool, Option("--qlora", help="Hold the base in 4 bits, to save memory.")] = False,
    set_: Set = None,
    as_json: Json = False,
) -> None:
    """Tune a model on curated records."""
    result = penjing.finetune(
        data,
        output,
        model=model,
        method=cast(Any, method),
        valid=valid,
        steps=steps,
        full=full,
        qlora=qlora,
        settings=_settings(set_),
    )
    _print(result, as_json, lambda: [*show.losses(result), f"Next: `penjing chat {quoted(output)}`"])


@app.command(epilog="Example: penjing chat out/model")
def chat(
    model: ModelName,
    recipe: OwnRecipe = None,
    set_: Set = None,
    as_json: Json = False,
) -> None:
    """Chat with a model, behind the recipe's risk check."""
    conversation = penjing.chat(model, recipe=recipe, settings=_settings(set_))
    screen = sys.stderr if as_json else sys.stdout
    say("Type a question. Ctrl-D ends the chat.")
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=screen, flush=True)
        if not (line := sys.stdin.readline()):
            break
        if line.strip():
            for sentence in conversation.stream(line):
                print(sentence, end="", file=screen, flush=True)
            print(file=screen)
    say(f"Next: `penjing export {quoted(model)} -o exported --gguf`")
    if as_json:
        _print({"messages": conversation.messages}, as_json, list)


@app.command(epilog="Example: penjing serve out/model --set port=8000")
def serve(model: ModelName, recipe: OwnRecipe = None, set_: Set = None) -> None:
    """Serve a model to OpenAI clients on this machine, behind the guard."""
    penjing.serve(model, recipe=recipe, settings=_settings(set_))


@app.command(epilog="Example: penjing export out/model -o exported --gguf")
def export(
    model: ModelName,
    output: Output,
    gguf: Annotated[bool, Option("--gguf", help="Also write a GGUF file and an Ollama Modelfile.")] = False,
    set_: Set = None,
    as_json: Json = False,
) -> None:
    """Write a merged model for other runtimes."""
    result = penjing.export(model, output, gguf=gguf, settings=_settings(set_))
    step = f"`ollama create NAME -f {quoted(output / 'Modelfile')}`" if gguf else "load it with transformers or vLLM"
    _print(result, as_json, lambda: [f"Wrote {result['parameters']:,} parameters to {output}", f"Next: {step}"])


@app.command(epilog="Example: penjing bench base tuned --task cmmlu --task medical -o scores")
def bench(
    models: Models,
    tasks: Annotated[list[str], Option("--task", metavar="T...", help="A suite, a harness task, or your own file.")],
    output: Output,
    data: Annotated[Path | None, Option(metavar="DIR", help="Local files in the benchmark's own layout.")] = None,
    set_: Set = None,
    as_json: Json = False,
) -> None:
    """Score models on benchmarks."""
    result = penjing.bench(models, output, tasks=tasks, data=data, settings=_settings(set_))
    _print(result, as_json, lambda: [*show.scores(result), f"Next: open {output / 'report.html'}"])


@app.command(
    epilog="Example: penjing arena base tuned --prompts prompts.jsonl --judge http://localhost:8000/v1#qwen -o arena"
)
def arena(
    models: Models,
    judge: Annotated[str, Option(metavar="M", help="The model that ranks the answers.")],
    output: Output,
    prompts: Annotated[str | None, Option(metavar="FILE", help="By default the judge writes consultations.")] = None,
    recipe: Recipe = "medical",
    set_: Set = None,
    as_json: Json = False,
) -> None:
    """Have a judge rank models' answers, and rate the models."""
    result = penjing.arena(models, output, judge=judge, prompts=prompts, recipe=recipe, settings=_settings(set_))
    _print(
        result,
        as_json,
        lambda: [*show.ratings(result), result["judge"]["verdict"], f"Next: open {output / 'report.html'}"],
    )


@app.command(epilog="Example: penjing rate arena/matches.jsonl")
def rate(
    matches: Annotated[Path, Argument(help='Rows of {"a","b","winner"}, or of {"ranking"}.')],
    output: Report = None,
    set_: Set = None,
    as_json: Json = False,
) -> None:
    """Rate models on the Elo scale from their matches."""
    result = penjing.rate(matches, output, settings=_settings(set_))
    _print(result, as_json, lambda: [*show.ratings(result), "Next: where intervals overlap, play more matches."])


@app.command(epilog="Example: penjing study order corpus/ -o order --steps 300")
def study(
    name: Annotated[
        str,
        Argument(help="scaling, sources, order, bilingual, entropy, ability, length, reasoning, curation or compare."),
    ],
    inputs: Inputs,
    output: Output,
    model: Annotated[str | None, Option(metavar="M", help="The base model, for studies that tune.")] = None,
    steps: Steps = None,
    set_: Set = None,
    as_json: Json = False,
) -> None:
    """Answer a question with a grid of small trainings."""
    result = penjing.study(name, inputs, output, model=model, steps=steps, settings=_settings(set_))
    _print(result, as_json, lambda: [*result["conclusion"], f"Next: open {output / 'report.html'}"])


@app.command("fit-scaling", epilog="Example: penjing fit-scaling runs.csv --set budget=1e21 --set drop_highest=5")
def fit_scaling(
    runs: Annotated[Path, Argument(help="A table of parameters, tokens (or FLOPs) and loss.")],
    output: Report = None,
    set_: Set = None,
    as_json: Json = False,
) -> None:
    """Fit a scaling law to training runs."""
    result = penjing.fit_scaling(runs, output, settings=_settings(set_))
    _print(result, as_json, lambda: [*show.scaling(result), "Next: --set budget=FLOPS sizes another budget."])
