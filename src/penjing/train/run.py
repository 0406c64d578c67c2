"""From a job to a saved model: load or build the weights, run the loop, write the result."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from penjing.core.errors import PenjingError
from penjing.core.folder import read_json, write_json
from penjing.models.architectures import new_model
from penjing.models.hardware import device
from penjing.models.load import Tokenizer, load_model
from penjing.models.save import holds_model, other_model_error, save_model
from penjing.train.checkpoint import CHECKPOINT
from penjing.train.loop import History, Job, mean_loss, train
from penjing.train.parallel import rank, whole
from penjing.train.plan import make_plan
from penjing.train.settings import TrainSettings


def train_model(
    config: Any,
    base: str | None,
    tokenizer: Tokenizer,
    job: Job,
    settings: TrainSettings,
    folder: Path,
    *,
    lora: bool,
    longest: int,
) -> tuple[dict[str, Any], History]:
    """Train from `base`, or from new weights, and save into `folder`. Returns the summary's common part."""
    done = folder / ".work" / "trained.json"
    earlier: Any = read_json(done) if done.exists() and holds_model(folder) else {"run": ""}
    finished = None
    if job.run.is_named(earlier["run"]):
        held_out = {int(step): losses for step, losses in earlier["held_out"].items()}
        return earlier["summary"], History(held_out=held_out)
    if job.run.extends(earlier["run"]):
        finished = History(earlier["losses"], earlier["tokens"], earlier["seconds"])
    elif holds_model(folder) and (done.exists() or not _stopped_while_saving(folder)):
        raise other_model_error(folder)
    plan = make_plan(config, settings, lora, longest, [len(example.ids) for example in job.batches(0)], job.steps)
    dtype = plan.dtype if lora else torch.float32
    model = saved = load_model(base, dtype) if base else new_model(config, settings.seed).to(device())
    if lora and base:
        from penjing.train.lora import add_lora

        saved = add_lora(model, base, settings.lora_rank, settings.seed)
    try:
        history = train(model, job, plan, settings, folder, finished)
    except torch.OutOfMemoryError:
        raise PenjingError(
            "The GPU ran out of memory. Use a smaller model, or a shorter --set train.context."
        ) from None
    weights = {name: whole(weight) for name, weight in saved.state_dict().items()} if plan.fsdp else None
    if weights and config.tie_word_embeddings:
        weights.pop("lm_head.weight", None)  # Gathering made it a second copy of the embeddings.
    if rank() == 0:
        save_model(saved, tokenizer, folder, weights)
    summary = {
        "loss_before": mean_loss(*history.held_out[0].values()),
        "loss_after": mean_loss(*history.held_out[job.steps].values()),
        "tokens_per_second": history.tokens_per_second,
        "steps": job.steps,
        "tokens": sum(history.tokens),
        "parameters": model.num_parameters(),
        "trained_parameters": model.num_parameters(only_trainable=True),
        "learning_rate": job.learning_rate,
        "precision": str(plan.dtype).removeprefix("torch."),
        "compiled": plan.compile,
        "curve": _thinned(history.losses),
    }
    if rank() == 0:  # Whatever follows may yet be interrupted, and must not cost the training.
        write_json(done, {"run": job.run.name, "summary": summary, **asdict(history)})
        (folder / CHECKPOINT).unlink(missing_ok=True)
    return summary, history


def _stopped_while_saving(folder: Path) -> bool:
    """Whether the folder's weights are from a first run that never finished."""
    return not (folder / "summary.json").exists()


def _thinned(losses: list[float], points: int = 200) -> list[tuple[int, float]]:
    size = -(-len(losses) // points)
    pieces = [(start, losses[start : start + size]) for start in range(0, len(losses), size)]
    return [(start + len(piece), round(sum(piece) / len(piece), 4)) for start, piece in pieces]
