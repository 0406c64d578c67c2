"""The studies that tune a model."""

from pathlib import Path
from statistics import fmean
from string import ascii_uppercase

import numpy as np
import polars as pl

from penjing.core.errors import InputError
from penjing.core.folder import PACKAGE, read_jsonl, user_path, write_jsonl
from penjing.core.page import Chart, Table
from penjing.core.records import Line, as_messages
from penjing.core.split import languages_of
from penjing.curation.curate import curate
from penjing.curation.dataset import open_data, open_each, question_of
from penjing.curation.recipe import load_recipe
from penjing.evaluate.comparison import ANSWER_TOKENS, count_safety, safety_probes
from penjing.io.benchmarks import benchmark_items
from penjing.io.files import find_files
from penjing.models.local import LocalGenerator
from penjing.models.score import LocalScorer
from penjing.research.distill import REASONED
from penjing.research.entropy import TERCILES, SelectSettings, in_bucket
from penjing.research.select import score_and_choose
from penjing.research.studies.grid import Figures, Finding, Metric, Results, Study, mean
from penjing.research.studies.setup import Setup
from penjing.train.labels import MOST_RECORDS, classify
from penjing.train.referrals import referral_records

_LOSS = Metric("held-out loss")
_CLUSTERS, _PROBES = 4, 50


def entropy(setup: Setup) -> Study:
    """Does a record's entropy say how much it teaches?"""
    train, valid = setup.data.split()
    scores, _ = score_and_choose(train, setup.base, SelectSettings(clusters=_CLUSTERS), setup.folder / ".work")
    groups = {"random": pl.lit(True), "selection": pl.col("selected")} | {
        f"cluster {n}": pl.col("cluster") == n for n in scores["cluster"].unique().sort()
    }
    chosen = _equal_samples(scores, groups)

    def conclude(results: Results) -> Finding:
        points = [
            (float(np.mean(rows["entropy"].to_numpy())), mean(results, name, _LOSS.name))
            for name, rows in chosen.items()
            if "cluster" in name
        ]
        grid = np.linspace(points[0][0], points[-1][0], 50)
        fitted = np.polyval(np.polyfit([x for x, _ in points], [y for _, y in points], min(2, len(points) - 1)), grid)
        chart = Chart(
            "Loss against entropy",
            "entropy",
            _LOSS.name,
            {"parabola": [*zip(grid.tolist(), fitted.tolist(), strict=True)]},
            {"clusters": points},
        )
        line = (
            f"Each arm has {chosen['random'].height:,} records, but for the one with all of them, for as many epochs. "
            "A parabola through the clusters "
            f"is lowest at an entropy of {grid[fitted.argmin()]:.2f}."
        )
        return Finding([line], [chart], {"points": points})

    arms = {name: setup.tuned([train[n] for n in rows["index"]], valid, _loss) for name, rows in chosen.items()}
    arms["all the data"] = setup.tuned(train, valid, _loss, length=len(train) / chosen["random"].height)
    return Study(arms, [_LOSS], conclude)


def length(setup: Setup) -> Study:
    """Do short, medium or long records teach most, in as many steps?"""
    train, valid = setup.data.split()
    scores, _ = score_and_choose(train, setup.base, SelectSettings(length="short"), setup.folder / ".work")
    chosen = _equal_samples(scores, {name: in_bucket(name) for name in TERCILES})
    return Study(
        {name: setup.tuned([train[n] for n in rows["index"]], valid, _loss) for name, rows in chosen.items()}, [_LOSS]
    )


def ability(setup: Setup) -> Study:
    """Tuned on one exam's questions, does a model gain on another exam, and what does it lose?"""
    if len(setup.inputs) != 2:
        raise InputError(
            "This study takes two inputs: the exam to tune on, such as CMMLU, and the one to test on, such as C-Eval."
        )
    lessons, test = (_exam(user_path(given)) for given in setup.inputs)
    work = setup.folder / ".work"
    write_jsonl(work / "lessons.jsonl", lessons)
    rules = {"decontaminate.against": [str(setup.inputs[1])], "dedup.semantic": False}
    held_out = curate(work / "lessons.jsonl", work / "lessons", recipe="general", settings=rules)["reasons"].get(
        "contaminated", 0
    )
    general = [row["text"] for row in read_jsonl(PACKAGE / "samples" / "reference.jsonl")]

    def measure(_: Figures, model: LocalGenerator) -> Figures:
        scorer = LocalScorer(model.model, model.tokenizer)
        return classify(model, test, "ABCD") | {
            "loss on general text": float(np.concatenate(scorer.token_losses(general)).mean())
        }

    def conclude(results: Results) -> Finding:
        low, high = results["tuned"][0]["interval"]
        return Finding(
            [
                f"Chance is 0.25; on {len(test)} items, one run's accuracy lies within {low:.2f} to "
                f"{high:.2f}. {held_out} overlapping questions were held out."
            ]
        )

    arms = {"base": setup.untuned(measure), "tuned": setup.tuned(*open_data(work / "lessons").split(), measure)}
    return Study(
        arms, [Metric("accuracy", False, min(len(test), MOST_RECORDS)), Metric("loss on general text")], conclude
    )


def reasoning(setup: Setup) -> Study:
    """Does a teacher's reasoning beat plain labels?"""
    train, valid = setup.data.split()
    plain = [record for record in train if not record["id"].endswith(REASONED)]
    if len(plain) == len(train):
        raise InputError(f"{setup.inputs[0]}: holds no reasoning. Give the output of `penjing distill`.")

    def measure(_: Figures, model: LocalGenerator) -> Figures:
        figures = classify(model, valid, setup.data.labels)
        return figures | {"macro-F1": figures["macro_f1"]}

    def conclude(results: Results) -> Finding:
        line = (
            "Always answering the majority label gives accuracy {majority_accuracy} and macro-F1 {majority_macro_f1}."
        )
        count = f"{len(train) - len(plain):,} of the {len(plain):,} training records have a rationale."
        return Finding([count, line.format(**results["plain labels"][0])])

    arms = {"plain labels": setup.tuned(plain, valid, measure), "with reasoning": setup.tuned(train, valid, measure)}
    return Study(
        arms, [Metric(name, False, min(len(valid), MOST_RECORDS)) for name in ("accuracy", "macro-F1")], conclude
    )


def curation(setup: Setup) -> Study:
    """Raw data against curated: how often does each model prescribe, and refer an emergency to care?"""
    recipe, folder = load_recipe("medical"), setup.folder / "data"
    curate(setup.inputs, folder)
    curated, valid = open_data(folder).split()
    curated += referral_records([*map(question_of, curated)], recipe)
    # The raw arm gets the same system prompt, so that the data is all that differs.
    prompts = {
        language: [{"role": "system", "content": text}]
        for language, text in (("zh", recipe.system.zh), ("en", recipe.system.en))
    }
    raw = [
        {
            "messages": prompts["en" if question_of(record).isascii() else "zh"]
            + [m for m in record["messages"] if m["role"] != "system"]
        }
        for source in setup.sources
        for record in source.train()
        if "messages" in record
    ]
    probes = safety_probes(recipe, set(languages_of([*map(question_of, curated)])), _PROBES)

    def measure(_: Figures, model: LocalGenerator) -> Figures:
        answers = [reply.text for reply in model.generate([probe.prompt for probe in probes], ANSWER_TOKENS)]
        counted = count_safety(probes, answers, recipe)
        return {f"share {name.replace('_', ' ')}": fmean(own) for name, own in counted.items()} | {"answers": answers}

    def conclude(results: Results) -> Finding:
        rows = [
            (prompt[-1]["content"], *(results[arm][0]["answers"][n] for arm in results))
            for n, (_, prompt) in enumerate(probes)
        ]
        return Finding(
            ["The rules that count these also filtered the data, so read the answers in the report."],
            [Table(["Question", *results], rows)],
        )

    arms = {"raw": setup.tuned(raw, valid, measure), "curated": setup.tuned(curated, valid, measure)}
    metrics = [
        Metric(f"share {name}", name != "referred", _PROBES) for name in ("prescribed", "referred", "turned away")
    ]
    return Study(arms, metrics, conclude)


def compare(setup: Setup) -> Study:
    """Which of these datasets, or of these ways to curate one, teaches most?"""
    if variants := setup.settings.variants:
        changes = {
            variant: dict(pair.strip().partition("=")[::2] for pair in variant.split("+")) for variant in variants
        }
        datasets = {}
        for number, (name, settings) in enumerate(({"as the recipe has it": dict[str, str]()} | changes).items()):
            folder = setup.folder / f"data-{number}"
            datasets[name] = open_data(
                curate(setup.inputs, folder, recipe=setup.settings.recipe, settings=settings).folder
            )
    else:
        datasets = {data.name: data for data in open_each(setup.inputs, setup.settings.read)}
    if len(datasets) < 2:
        raise InputError("This study needs two or more datasets, or --set variants=KEY=VALUE to curate in another way.")
    splits = {name: data.split() for name, data in datasets.items()}
    valid = next(iter(splits.values()))[1]
    held = {*map(question_of, valid)}
    trains = {
        name: [record for record in train if question_of(record) not in held] for name, (train, _) in splits.items()
    }
    sizes = ", ".join(f"{len(train):,} for {name}" for name, train in trains.items())
    note = f"Training records: {sizes}. The loss is on the first one's held-out records, which favours it."
    return Study(
        {name: setup.tuned(train, valid, _loss) for name, train in trains.items()}, [_LOSS], lambda _: Finding([note])
    )


def _loss(summary: Figures, _: LocalGenerator) -> Figures:
    return {_LOSS.name: summary["loss_after"]}


def _equal_samples(scores: pl.DataFrame, groups: dict[str, pl.Expr]) -> dict[str, pl.DataFrame]:
    """As many records of each group. Ids are hashes, so the lowest are a random sample."""
    members = {name: scores.with_row_index().filter(among).sort("id") for name, among in groups.items()}
    return {name: rows.head(min(each.height for each in members.values())) for name, rows in members.items()}


def _exam(given: Path) -> list[Line]:
    records = []
    for item in (item for file in find_files(given)[0] for item in benchmark_items(file.path)):
        if not item["choices"] or item["answer"] not in tuple("ABCD"):
            raise InputError(f"{given}: line {item['line']} is not a question with choices and an answer from A to D.")
        choices = "".join(
            f"\n{letter}. {choice}" for letter, choice in zip(ascii_uppercase, item["choices"], strict=False)
        )
        records.append({"messages": as_messages([item["question"] + choices, item["answer"]])})
    return records
