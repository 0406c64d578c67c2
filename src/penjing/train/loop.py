"""The one training loop. Pre-training, full tuning and LoRA differ in their batches and trainable weights only."""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from penjing.core.errors import PenjingError, uninterrupted
from penjing.core.progress import progress, say
from penjing.models.attention import use_block_attention
from penjing.models.examples import Example
from penjing.models.load import Model
from penjing.models.losses import labelled_states, micro_batches, summed_loss
from penjing.models.score import example_losses
from penjing.train.checkpoint import Checkpoint, Run
from penjing.train.muon import Muon
from penjing.train.packing import packed_batches, packed_states
from penjing.train.parallel import rank, spread, summed, whole, world_size
from penjing.train.plan import Plan
from penjing.train.settings import TrainSettings

HeldOut = dict[str, list[tuple[float, int]]]
"""For each source, each held-out example's summed loss and its number of labels."""


@dataclass(frozen=True)
class Job:
    batches: Callable[[int], Sequence[Example]]
    """The examples of a step. They depend on its number alone, so a resumed run sees what the unbroken one would."""
    steps: int
    held_out: Mapping[str, Sequence[Example]]
    learning_rate: float
    muon: bool
    """Muon for the layers' matrices, and AdamW for the rest; otherwise AdamW for all."""
    run: Run
    evaluations: int = 1
    """How often the held-out loss is measured after the start, at even intervals."""
    embedding_boost: float = 1
    """The embeddings' learning rate, as a multiple of the rest's."""


@dataclass
class History:
    losses: list[float] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    held_out: dict[int, HeldOut] = field(default_factory=dict)

    @property
    def tokens_per_second(self) -> float:
        """Real tokens, without the first step and any that took over three times the usual, as compiling ones do."""
        steps = list(zip(self.tokens, self.seconds, strict=True))[len(self.tokens) > 1 :]
        usual = statistics.median_low(seconds / tokens for tokens, seconds in steps)
        tokens, seconds = map(sum, zip(*(step for step in steps if step[1] / step[0] <= 3 * usual), strict=True))
        return round(float(tokens / seconds), 1)


def mean_loss(*sources: Sequence[tuple[float, int]]) -> float:
    nats, labels = map(sum, zip(*(example for source in sources for example in source), strict=True))
    return round(float(nats / labels), 4)


class Objective(nn.Module):
    """All that touches the weights happens in one `forward`, as DDP and FSDP require."""

    def __init__(self, model: Model, dtype: torch.dtype, packed: bool = False) -> None:
        super().__init__()
        self.model, self.dtype, self.states = model, dtype, packed_states if packed else labelled_states

    def forward(self, examples: Sequence[Example]) -> Any:
        with torch.autocast(self.model.device.type, self.dtype, enabled=self.dtype != torch.float32):
            if not self.training:
                return example_losses(self.model, examples)
            return summed_loss(self.model, *self.states(self.model, examples))


def train(
    model: Model, job: Job, plan: Plan, settings: TrainSettings, folder: Path, finished: History | None = None
) -> History:
    """Train `model` in place. It carries on from the folder's checkpoint, or else from its `finished` shorter run."""
    layers = _layers(model)
    if plan.block_attention:
        use_block_attention(model)
    if plan.recompute:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    for layer in layers if plan.compile else ():
        layer.compile()
    objective = spread(Objective(model, plan.dtype, plan.packed), layers, plan.fsdp, plan.dtype)
    optimizers = _optimizers(model, layers, job, plan)
    checkpoint = Checkpoint(folder, job.run, model, optimizers)
    history = History(**checkpoint.restore() or {})
    if finished and not history.losses:
        history = replace(finished, held_out={0: _evaluate(objective, job)})
        checkpoint.load_saved_model()
    if first := len(history.losses):
        say(f"Carrying on from step {first}.")
    evaluated = {round(job.steps * n / job.evaluations) for n in range(job.evaluations + 1)}

    def measure(step: int) -> None:
        if step in evaluated and step not in history.held_out:
            history.held_out[step] = _evaluate(objective, job)
            for source, losses in history.held_out[step].items():
                log.add(f"loss/{source}", mean_loss(losses), step)

    def learn(step: int) -> float:
        started, examples = time.monotonic(), job.batches(step)
        torch.manual_seed(settings.seed * 1_000_003 + step * world_size() + rank())
        loss = accumulate(objective, examples, plan.micro_tokens, plan.packed)
        norm = whole(nn.utils.clip_grad_norm_(checkpoint.weights.values(), 1.0))
        if not math.isfinite(loss + norm.item()):
            raise PenjingError(
                f"The loss is not finite at step {step + 1}. The last good checkpoint is kept. "
                "Try a lower --set train.learning_rate, or train.precision=fp32, in a new folder."
            )
        with uninterrupted():
            _update(optimizers, job, step)
            history.losses.append(loss)
            history.tokens.append(sum(len(example.ids) for example in examples))
            history.seconds.append(time.monotonic() - started)
        log.add("loss/train", loss, step + 1)
        return loss

    saved = time.monotonic()
    with closing(_Log(folder, first)) as log, progress("train", job.steps - first, "steps") as advance:
        try:
            for step in range(first, job.steps):
                measure(step)
                advance(note=f"loss {learn(step):.3f}")
                due = torch.tensor(float(time.monotonic() - saved >= settings.checkpoint_seconds), device=model.device)
                if summed(due).item():
                    checkpoint.save(asdict(history))
                    saved = time.monotonic()
            measure(job.steps)
        except KeyboardInterrupt:  # Several processes stop at different points, so they keep their last checkpoint.
            if world_size() == 1 and history.losses:
                checkpoint.save(asdict(history))
            raise
    return history


def accumulate(objective: Any, examples: Sequence[Example], micro_tokens: int, packed: bool = False) -> float:
    """Leave on the weights the gradient of the mean loss a label, however the step is cut up. Return that loss."""
    objective.train()
    labels, world = sum(example.labels for example in examples), world_size()
    ordered = sorted(examples, key=lambda example: len(example.ids))
    shares = [ordered[process::world] for process in range(world)]
    groups = [(packed_batches if packed else micro_batches)(share, micro_tokens) for share in shares]
    passes, total = max(map(len, groups)), []
    for number in range(passes):
        # Every process makes as many passes, since they wait for each other. A spare pass counts for nothing.
        real = number < len(groups[rank()])
        batch = [shares[rank()][index] for index in groups[rank()][number]] if real else ordered[:1]
        with objective.no_sync() if number < passes - 1 and hasattr(objective, "no_sync") else nullcontext():
            loss: Tensor = objective(batch) * (real / labels)
            (loss * world).backward()
        total.append(loss.detach())
    return summed(torch.stack(total).sum()).item()


def _layers(model: Model) -> list[nn.Module]:
    stacks = [list(module) for module in model.base_model.modules() if isinstance(module, nn.ModuleList)]
    return max(stacks, key=len)


def _optimizers(model: Model, layers: list[nn.Module], job: Job, plan: Plan) -> list[torch.optim.Optimizer]:
    matrices = [weight for layer in layers for weight in layer.parameters() if job.muon and weight.ndim == 2]
    taken, embeddings = set(matrices), model.get_input_embeddings().weight
    rest = [weight for weight in model.parameters() if weight.requires_grad and weight not in taken]
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in rest if weight is not embeddings]},
        {"params": [weight for weight in rest if weight is embeddings], "boost": job.embedding_boost},
    ]
    adamw = torch.optim.AdamW(groups, betas=(0.9, 0.95), weight_decay=0, fused=not plan.fsdp)
    return [adamw, Muon(matrices, plan.dtype)] if matrices else [adamw]


def _schedule(step: int, steps: int) -> float:
    """A short warm-up, a plateau, then a straight fall to nothing over the last half."""
    return min((step + 1) / max(1, min(steps // 20, 2000)), 1, 2 * (steps - step) / steps)


def _update(optimizers: list[torch.optim.Optimizer], job: Job, step: int) -> None:
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = job.learning_rate * _schedule(step, job.steps) * group.get("boost", 1)
            if "momentum" in group:  # Early gradients go stale quickly.
                group["momentum"] = 0.85 + 0.1 * min(step / 1000, 1)
        optimizer.step()
        optimizer.zero_grad()


def _evaluate(objective: Any, job: Job) -> HeldOut:
    objective.eval()
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        losses = {source: objective(examples) for source, examples in job.held_out.items()}
    if hasattr(objective, "reshard"):
        objective.reshard()
    return {source: [(float(each.sum()), len(each)) for each in found] for source, found in losses.items()}


class _Log:
    """TensorBoard's event file, written by the first process."""

    def __init__(self, folder: Path, first_step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self.writer = SummaryWriter(str(folder / "logs"), purge_step=first_step + 1) if rank() == 0 else None

    def add(self, name: str, value: float, step: int) -> None:
        if self.writer:
            self.writer.add_scalar(name, value, step)

    def close(self) -> None:
        if self.writer:
            self.writer.close()
