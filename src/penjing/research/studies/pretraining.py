"""The studies that pre-train."""

import json
from statistics import fmean

import numpy as np

from penjing.core.errors import InputError
from penjing.core.folder import write_text
from penjing.core.page import Chart, Table
from penjing.curation.dataset import language_of
from penjing.models.local import LocalGenerator
from penjing.models.score import example_losses
from penjing.research.scaling import ScalingSettings, fit_law, predict
from penjing.research.studies.grid import Figures, Finding, Metric, Results, Study, compare, mean
from penjing.research.studies.setup import Setup
from penjing.train.mix import Mix, Phase
from penjing.train.pretrain import losses_by_language
from penjing.train.shards import Shard


def scaling(setup: Setup) -> Study:
    """What loss will a larger, held-out run reach?"""

    def measure(summary: Figures, _: LocalGenerator) -> Figures:
        return {key: summary[key] for key in ("parameters", "tokens", "loss_after")}

    rungs = {f"size ×{size}, steps ×{length}": (size, length) for size in (0.25, 0.5, 1) for length in (1, 2, 4)} | {
        "held out": (2, 6)
    }

    def conclude(results: Results) -> Finding:
        *ladder, larger = ([mean(results, arm, key) for key in ("parameters", "tokens", "loss_after")] for arm in rungs)
        law = fit_law(np.array(ladder), ScalingSettings())
        predicted, flops = predict(law, *larger[:2]), 6 * larger[0] * larger[1]
        error = predicted / larger[2] - 1
        dots = {
            "ladder": [(6 * n * d, loss) for n, d, loss in ladder],
            "predicted": [(flops, predicted)],
            "measured": [(flops, larger[2])],
        }
        line = (
            f"The ladder predicts {predicted:.3f} for {larger[0] / 1e6:.1f}M "
            f"parameters on {larger[1] / 1e6:.1f}M tokens. "
            f"That run reached {larger[2]:.3f}, so the prediction is off by {error:+.1%}."
        )
        return Finding(
            [line],
            [Chart("Loss against compute", "FLOPs", "held-out loss", dots=dots, log_x=True)],
            {"law": law, "error": error},
        )

    arms = {name: setup.pretrained(Mix(), measure, size=size, length=length) for name, (size, length) in rungs.items()}
    return Study(arms, conclude=conclude, seeds=1)


def sources(setup: Setup) -> Study:
    """What does each source teach about the others?"""
    names = _several(setup)

    def measure(summary: Figures, _: LocalGenerator) -> Figures:
        held = {name: found for name, found in summary["sources"].items() if "curve" in found}
        curve = np.mean([found["curve"] for found in held.values()], axis=0).tolist()
        return {name: found["bits_per_byte"] for name, found in held.items()} | {"curve": curve}

    def conclude(results: Results) -> Finding:
        tested = [name for name in names if name in results[names[0]][0]]
        languages = {source.name: language_of(source) for source in setup.sources}
        lines, weights = [], dict.fromkeys(names, 1.0)
        # Sources are weighed within their language: on another, a model's loss says only whether it met the script.
        for language in sorted({languages[name] for name in tested}):
            own, tests = ([name for name in among if languages[name] == language] for among in (names, tested))
            bits = np.array([[[run[test] for test in tests] for run in results[name]] for name in own])
            # A source is worth more the better its model does on each test, relative to the best for that test.
            worth = (bits.mean(1).min(0) / bits.mean(1)).mean(1) ** 4
            weights |= zip(own, (worth / worth.mean()).round(2).tolist(), strict=True)
            metric = Metric(f"bits a byte on the {language} sources")
            ranked = {own[n]: [{metric.name: run.mean()} for run in bits[n]] for n in np.argsort(-worth)}
            lines += compare(ranked, metric)
        rows = "".join(f"{json.dumps(name, ensure_ascii=False)} = {weight}\n" for name, weight in weights.items())
        write_text(setup.folder / "mix.toml", f"[weights]\n{rows}")
        curves = {name: results[name][0]["curve"] for name in names}
        matrix = [(name, *(round(mean(results, name, test), 2) for test in tested)) for name in names]
        return Finding(
            [*lines, "The suggested weights are in mix.toml."],
            [
                Chart("Learning curves", "step", "mean held-out loss", curves),
                Table(["Trained on ↓, bits a byte on →", *tested], matrix),
            ],
            {"weights": weights},
        )

    arms = {name: setup.pretrained(Mix(phase=(Phase(sources=(name,)),)), measure, evaluations=4) for name in names}
    return Study(arms, conclude=conclude, seeds=2)


def order(setup: Setup) -> Study:
    """Even shuffling against blocks by source: how much is forgotten, and does learning from the context gain?"""
    names = _several(setup)

    def measure(summary: Figures, trained: LocalGenerator) -> Figures:
        held = [found for found in summary["sources"].values() if "curve" in found]
        context = summary["context"]
        windows = [
            w
            for _, valid in setup.tokens.values()
            for w in Shard(valid, setup.tokenizer, context).spread(32)
            if w.labels == context
        ]
        by_position = np.mean(example_losses(trained.model, windows), axis=0)
        return {
            "bits a byte": fmean(found["bits_per_byte"] for found in held),
            "forgetting": fmean(found["loss_after"] - min(loss for _, loss in found["curve"]) for found in held),
            # Models this small are at chance on few-shot tests, so this stands in: how much a longer context helps.
            "in-context gain": float(
                by_position[context // 32 : context // 8].mean() - by_position[context // 2 :].mean()
            ),
        }

    blocks = Mix(phase=tuple(Phase(sources=(name,), share=setup.tokens[name][0].stat().st_size) for name in names))
    arms = {
        name: setup.pretrained(mix, measure, evaluations=len(names))
        for name, mix in (("even shuffling", Mix()), ("blocks", blocks))
    }
    return Study(arms, [Metric("bits a byte"), Metric("forgetting"), Metric("in-context gain", lower_is_better=False)])


def bilingual(setup: Setup) -> Study:
    """Both languages from the start, against English first and then both?"""
    english = tuple(source.name for source in setup.sources if language_of(source) == "en")
    if len(english) in (0, len(setup.sources)):
        raise InputError("This study needs English sources and Chinese ones, in separate files.")

    def measure(summary: Figures, _: LocalGenerator) -> Figures:
        return {
            f"bits a byte, {language}": bits
            for language, bits in losses_by_language(summary, setup.sources, "bits_per_byte").items()
        }

    mixes = {"mixed from the start": Mix(), "English first": Mix(phase=(Phase(sources=english), Phase()))}
    return Study(
        {name: setup.pretrained(mix, measure) for name, mix in mixes.items()},
        [Metric("bits a byte, zh"), Metric("bits a byte, en")],
    )


def _several(setup: Setup) -> list[str]:
    if len(setup.sources) < 2:
        raise InputError("This study needs two or more sources: files, or curated folders.")
    return [source.name for source in setup.sources]
