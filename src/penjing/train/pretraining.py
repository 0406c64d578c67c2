"""Pre-train on a mix of token shards, from new weights or from an existing model."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from penjing.core.errors import InputError
from penjing.core.folder import read_json, read_manifest
from penjing.core.settings import fingerprint
from penjing.models.architectures import count_parameters, fitting_learning_rate, fitting_step_tokens
from penjing.models.examples import Example
from penjing.models.load import Tokenizer
from penjing.models.names import format_1_fingerprint, model_fingerprint
from penjing.train.job import GENERAL, Job, Run
from penjing.train.mix import Mix, Mixer, Position
from penjing.train.run import general_text, train_model
from penjing.train.settings import TrainSettings, Tuned
from penjing.train.shards import Shard

_HELD_OUT_TOKENS = 65_536
"""For each source, at most."""


def pretrain_on(
    sources: Mapping[str, tuple[Path, Path]],
    config: Any,
    base: str | None,
    tokenizer: Tokenizer,
    folder: Path,
    *,
    context: int,
    mix: Mix,
    steps: int | None,
    settings: TrainSettings,
    tuned: Tuned = "full",
) -> tuple[dict[str, Any], list[tuple[str, str, int]]]:
    """`sources` gives each one's training and held-out token files. Returns the summary and the records trained on."""
    shards = {name: Shard(files[0], tokenizer, context) for name, files in sources.items()}
    windows = {name: len(shard) for name, shard in shards.items()}
    parameters = count_parameters(config)
    batch = settings.batch or max(1, fitting_step_tokens(min(parameters, 10**7) if base else parameters) // context)
    steps = steps or math.ceil((settings.epochs or 1) * sum(windows.values()) / batch)
    most = min(_HELD_OUT_TOKENS, max(steps * batch * context // (32 * len(sources)), 4096)) // context + 1
    held_out = {
        name: found for name, files in sources.items() if (found := Shard(files[1], tokenizer, context).spread(most))
    }
    if not held_out or not sum(windows.values()):
        raise InputError("There is too little text to train on and to hold some out. Give at least two records.")
    mixer = Mixer(mix, windows, steps * batch, settings.seed, _positions(base, shards))

    def batches(step: int) -> list[Example]:
        return [shards[name][window] for name, window in map(mixer.at, range(step * batch, (step + 1) * batch))]

    data, shape = [files[0].name for files in sources.values()], (config.model_type, parameters)
    unusual = [(tuned, mix.runs)] if tuned != "full" or mix.runs else []
    setup = fingerprint(data, model_fingerprint(base) if base else shape, mix, settings.setup(), *unusual)
    format_1 = fingerprint(data, format_1_fingerprint(base) if base else shape, mix, steps, settings.identity())
    rate = settings.learning_rate or (
        fitting_learning_rate(parameters) / (3 if base else 1) if tuned == "full" else 5e-4
    )
    job = Job(
        batches,
        steps,
        held_out | ({GENERAL: general_text(tokenizer, context)} if base else {}),
        rate,
        muon=tuned == "full",
        run=Run(setup, steps, format_1, extendable=len(mix.phase) == 1),
        embedding_boost=1 if base else 3,
    )
    if len(mix.phase) > 1:  # A phase may raise the loss on what it leaves out, by design.
        settings = settings.model_copy(update={"keep_best": False})
    summary, history = train_model(config, base, tokenizer, job, settings, folder, tuned=tuned, longest=context)
    trained: list[tuple[str, str, int]] = []
    figures: dict[str, dict[str, Any]] = {}
    for name, shard in shards.items():
        times = mixer.times(name, history.saved_step * batch)
        trained += [(name, *record) for record in shard.records_in(times)]
        figures[name] = {
            "tokens": len(shard.ids),
            "epochs": round(float(times.sum() / max(len(shard), 1)), 3),
            "position": [*(start := mixer.starts[name])._replace(seen=start.seen + int(times.sum()))],
        }
        if name in held_out:
            losses = dict(history.curve(name))
            text = tokenizer.batch_decode(
                [example.ids[example.labelled].tolist() for example in held_out[name]], skip_special_tokens=True
            )
            # Tokenizers split Chinese very differently, so only a loss per byte compares across them.
            bits = sum(example.labels for example in held_out[name]) / (math.log(2) * len("".join(text).encode()))
            figures[name] |= {
                "loss_before": losses[0],
                "loss_after": losses[history.saved_step],
                "bits_per_byte_before": round(losses[0] * bits, 4),
                "bits_per_byte": round(losses[history.saved_step] * bits, 4),
                "curve": sorted(losses.items()),
            }
    return summary | {"context": context, "sources": figures, "trained_records": len(trained)}, trained


def _positions(base: str | None, shards: Mapping[str, Shard]) -> dict[str, Position]:
    """Where the base stopped in each source that it was pre-trained on too, with the same windows."""
    summary = read_json(Path(base) / "summary.json") if base and read_manifest(Path(base)) else {}
    return {
        name: Position(*found["position"])
        for name, found in summary.get("sources", {}).items()
        if name in shards and "position" in found
        if (found["tokens"], summary["context"]) == (len(shards[name].ids), shards[name].context)
    }
