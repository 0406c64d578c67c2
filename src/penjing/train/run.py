"""From a job to a saved model: load or build the weights, run the loop, write the result."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from penjing.core.errors import PenjingError
from penjing.core.folder import MODEL, PACKAGE, claim, finish, read_json, read_jsonl, write_json
from penjing.core.progress import say
from penjing.models.adapters import check_foldable
from penjing.models.architectures import count_parameters, new_model
from penjing.models.examples import Example, encode_documents, windows
from penjing.models.hardware import device
from penjing.models.head import is_plain
from penjing.models.load import Tokenizer, load_4_bit, load_model
from penjing.models.losses import ROUND_TO
from penjing.models.save import holds_model, other_model_error, save_model
from penjing.models.score import tokens_at_once
from penjing.train.checkpoint import FINISHED, began_before_format_3, remove_checkpoints
from penjing.train.job import History, Job
from penjing.train.logs import check_services
from penjing.train.loop import Loop
from penjing.train.parallel import rank, whole
from penjing.train.plan import make_plan
from penjing.train.settings import TrainSettings, Tuned


def train_model(
    config: Any,
    base: str | None,
    tokenizer: Tokenizer,
    job: Job,
    settings: TrainSettings,
    folder: Path,
    *,
    tuned: Tuned,
    longest: int,
) -> tuple[dict[str, Any], History]:
    """Train from `base`, or from new weights, and save into `folder`. Returns the summary's common part."""
    check_services(settings)
    done = folder / FINISHED
    earlier: Any = read_json(done) if done.exists() and holds_model(folder) else {"run": ""}
    finished = None
    if job.run.is_named(earlier["run"]):
        history = History.stored(earlier)
        return _measurements(history) | earlier["summary"], history
    if job.run.extends(earlier["run"]):
        kept = History.stored(earlier).saved_step
        finished = History(earlier["losses"][:kept], earlier["tokens"][:kept], earlier["seconds"][:kept])
    elif holds_model(folder) and (done.exists() or not _stopped_while_saving(folder)):
        raise other_model_error(folder)
    plan = make_plan(config, settings, tuned, longest, [len(example.ids) for example in job.batches(0)], job.steps)
    if base is None:
        model = saved = new_model(config, settings.seed).to(device())
    elif tuned == "full":
        model = saved = load_model(base, torch.float32)
    else:
        from penjing.train.lora import add_lora

        check_foldable(base)
        model = (load_4_bit if tuned == "qlora" else load_model)(base, plan.dtype)
        saved = add_lora(model, base, settings)

    if is_plain(model):
        plan = plan._replace(micro_tokens=min(plan.micro_tokens, tokens_at_once(model)), round_to=ROUND_TO)

    def save(into: Path) -> None:
        weights = {name: whole(weight) for name, weight in saved.state_dict().items()} if plan.fsdp else None
        if weights and config.tie_word_embeddings:
            weights.pop("lm_head.weight", None)  # Gathering made it a second copy of the embeddings.
        if rank() == 0 and into == folder:
            save_model(saved, tokenizer, folder, weights)
        elif rank() == 0:
            with claim(into, MODEL):
                save_model(saved, tokenizer, into, weights)
                finish(into, {}, base=base)

    try:
        loop = Loop(model, job, plan, settings, folder)
        history = loop.train(finished, snapshot=lambda step: save(folder / "snapshots" / f"step-{step}"))
    except torch.OutOfMemoryError:
        raise PenjingError(
            "The GPU ran out of memory. Use a smaller model, or a shorter --set train.context."
        ) from None
    save(folder)
    summary = _measurements(history) | {
        "tokens_per_second": history.tokens_per_second,
        "steps": len(history.losses),
        "tokens": sum(history.tokens),
        "parameters": count_parameters(config) if tuned == "qlora" else model.num_parameters(),
        "trained_parameters": model.num_parameters(only_trainable=True),
        "learning_rate": job.learning_rate,
        "precision": str(plan.dtype).removeprefix("torch."),
        "compiled": loop.compiled,
        "curve": _thinned(history.losses),
    }
    if history.loss_at(history.saved_step) > history.loss_at(0):
        say("The held-out loss is higher than before training. Try a lower train.learning_rate, or more data.")
    if rank() == 0:  # Whatever follows may yet be interrupted, and must not cost the training.
        write_json(
            done, {"run": job.run.name, "older": began_before_format_3(folder), "summary": summary, **asdict(history)}
        )
        remove_checkpoints(folder)
    return summary, history


def general_text(tokenizer: Tokenizer, context: int) -> list[Example]:
    """A little of the packaged prose, in both languages."""
    texts = [row["text"] for row in read_jsonl(PACKAGE / "samples" / "reference.jsonl")][::8]
    return [window for ids in encode_documents(tokenizer, texts) for window in windows(ids, context)]


def _measurements(history: History) -> dict[str, Any]:
    return {
        "loss_before": history.loss_at(0),
        "loss_after": history.loss_at(history.saved_step),
        "saved_step": history.saved_step,
        "held_out_curves": {source: history.curve(source) for source in history.held_out[0]},
    }


def _stopped_while_saving(folder: Path) -> bool:
    """Whether the folder's weights are from a first run that never finished."""
    return not (folder / "summary.json").exists()


def _thinned(losses: list[float], points: int = 200) -> list[tuple[int, float]]:
    size = -(-len(losses) // points)
    pieces = [(start, losses[start : start + size]) for start in range(0, len(losses), size)]
    return [(start + len(piece), round(sum(piece) / len(piece), 4)) for start, piece in pieces]
