"""The one training loop. Pre-training, tuning and DPO differ in their batches and trainable weights only."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.exc import TorchDynamoException

from penjing.core.errors import PenjingError, first_line, uninterrupted
from penjing.core.folder import read_json, write_json
from penjing.core.progress import progress, say
from penjing.models.attention import use_own_attention
from penjing.models.examples import Pair
from penjing.models.load import Model, decoder_layers
from penjing.train.checkpoint import SINGLE_FILE, Checkpoints
from penjing.train.job import History, Job, Losses, mean_loss
from penjing.train.logs import Log, logs
from penjing.train.objective import Objective, accumulate, measure, preferences
from penjing.train.optimizer import Optimizer
from penjing.train.parallel import largest, rank, spread, world_size
from penjing.train.plan import Plan
from penjing.train.settings import TrainSettings

_PAIRS_AT_ONCE = 256


class Loop:
    def __init__(self, model: Model, job: Job, plan: Plan, settings: TrainSettings, folder: Path) -> None:
        self.job, self.plan, self.settings, self.folder = job, plan, settings, folder
        if plan.own_attention:
            use_own_attention(model)
        if plan.recompute:
            model.gradient_checkpointing_enable({"use_reentrant": False})
        layers = decoder_layers(model)
        if plan.compile:  # Each length of row takes several of the compiler's entries, and it keeps only eight.
            torch._dynamo.config.recompile_limit = 128
        for layer in layers if plan.compile else ():
            layer.compile(dynamic=False)
        self.compiled = plan.compile
        self.objective = spread(Objective(model, plan, job.beta), layers, plan.fsdp, plan.dtype)
        self.optimizer = Optimizer(model, job, plan, settings)
        self.checkpoints = Checkpoints(folder, job.run, self.optimizer)
        self.history = History()
        self._unread: list[Tensor] = []
        """The loss and gradient norm of the latest steps. Reading them waits for the GPU, so that is done seldom."""
        self._read_at = 0.0

    def train(self, finished: History | None, snapshot: Callable[[int], None]) -> History:
        """Train the model in place. Carry on from the folder's checkpoint, or else from its `finished` shorter run."""
        job, settings = self.job, self.settings
        if job.beta is not None:
            self._measure_references()
        self._restore(finished)
        history, first = self.history, len(self.history.losses)
        due = {round(job.steps * n / self._evaluations()) for n in range(self._evaluations() + 1)}

        def evaluate(step: int) -> None:
            if step not in history.held_out:
                found = self._held_out()
                with uninterrupted():
                    history.held_out[step] = found
                    if settings.keep_best and 0 < step < job.steps and history.best_step() == step:
                        self.checkpoints.save("best", history)
                log(step, {f"loss/{source}": mean_loss(losses) for source, losses in found.items()})
                if settings.snapshots and step:
                    snapshot(step)
                self._read_at = time.monotonic()

        with logs(self.folder, first, settings) as log, self._stoppable(log) as stopping:
            if first in due or (finished and first == len(finished.losses)):
                evaluate(first)
            saved = self._read_at = time.monotonic()
            with progress("train", job.steps - first, "steps") as advance:
                for step in range(first + 1, job.steps + 1):
                    self._learn(step - 1)
                    late = time.monotonic() - saved >= settings.checkpoint_seconds
                    save, stop = largest(late, stopping.is_set())
                    if save or stop or step % self.plan.read_every == 0 or step in due:
                        advance(self._read(log), note=f"loss {history.losses[-1]:.3f}")
                    if step in due:
                        evaluate(step)
                        if settings.keep_best and step < job.steps and history.has_stalled(settings.patience):
                            say(f"Stopped early, at step {step}: the held-out loss keeps rising.")
                            break
                    if save or stop:
                        self.checkpoints.save("last", history)
                        saved = self._read_at = time.monotonic()
                    if stop:
                        say(f"Stopped at step {step}. Run the same command again to carry on.")
                        raise SystemExit(128 + signal.SIGTERM)
        history.saved_step = len(history.losses)
        if settings.keep_best and history.best_step() != history.saved_step:
            history.saved_step = len((self.checkpoints.restore("best") or history).losses)
        return history

    def _restore(self, finished: History | None) -> None:
        if history := self.checkpoints.restore("last"):
            self.history = history
        elif finished or (self.folder / SINGLE_FILE).exists():
            start = self._held_out()  # Those runs were measured on another share of the held-out records.
            if finished and not (self.folder / SINGLE_FILE).exists():
                self.checkpoints.load_saved_model()
                self.history = finished
            else:
                self.history = self.checkpoints.restore_single_file()
            self.history.held_out = {0: start}
        if first := len(self.history.losses):
            say(f"Carrying on from step {first}.")

    def _evaluations(self) -> int:
        """As many as add about a fifth to the time."""
        trained = self.job.steps * sum(len(example.ids) for example in self.job.batches(0))
        held = sum(len(example.ids) for examples in self.job.held_out.values() for example in examples)
        return self.settings.evaluations or max(1, min(max(trained // (2 * held), 4), 10, self.job.steps // 4))

    def _held_out(self) -> dict[str, Losses]:
        return {source: measure(self.objective, batch, self.job.beta) for source, batch in self.job.held_out.items()}

    def _measure_references(self) -> None:
        """DPO compares with the model as it starts. That is measured once, so no second model is held."""
        batches = [*self.job.held_out.values(), *map(self.job.batches, range(self.job.steps))]
        pairs = list({id(pair): pair for batch in batches for pair in batch if isinstance(pair, Pair)}.values())
        path = self.folder / ".work" / f"references-{self.job.run.name}.json"
        found: Any = read_json(path) if path.exists() else []
        with progress("reference", len(pairs), "pairs") as advance:
            while part := pairs[len(found) : len(found) + _PAIRS_AT_ONCE]:
                found += preferences(self.objective, part)
                advance(len(part))
        for pair, reference in zip(pairs, found, strict=True):
            pair.reference = reference
        if rank() == 0:
            write_json(path, found)

    def _learn(self, step: int) -> None:
        batch = self.job.batches(step)
        torch.manual_seed(self.settings.seed * 1_000_003 + step * world_size() + rank())
        try:
            with torch.compiler.set_stance("default" if self.compiled else "force_eager"):
                loss = accumulate(self.objective, batch, self.plan, self.optimizer.scaler.scale)
        except TorchDynamoException as error:
            say(f"Compiling failed, so the layers run as they are: {first_line(error)[:200]}")
            self.compiled = False
            self.objective.zero_grad()
            self._learn(step)
            return
        with uninterrupted():
            self._unread.append(torch.stack([loss.float(), self.optimizer.step(step).float()]))
            self.history.tokens.append(sum(len(example.ids) for example in batch))

    def _read(self, log: Log) -> int:
        """Move the unread steps into the history, and say how many they were."""
        history = self.history
        with uninterrupted():
            steps, self._unread = torch.stack(self._unread).tolist() if self._unread else [], []
            now = time.monotonic()
            for loss, norm in steps:
                step = len(history.losses)
                if not math.isfinite(loss + norm):
                    raise PenjingError(
                        f"The loss is not finite at step {step + 1}. The last good checkpoint is kept. "
                        "Try a lower --set train.learning_rate, or train.precision=fp32, in a new folder."
                    )
                history.losses.append(loss)
                history.seconds.append((now - self._read_at) / len(steps))
                log(step + 1, {"loss/train": loss, "learning rate": self.optimizer.rate(step), "gradient norm": norm})
            self._read_at = now
        return len(steps)

    @contextmanager
    def _stoppable(self, log: Log) -> Iterator[threading.Event]:
        """SIGTERM sets the event, so that all processes stop after the same step. Ctrl-C stops at once."""
        stopping = threading.Event()
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, lambda *_: stopping.set()))
            try:
                yield stopping
            except KeyboardInterrupt:  # Several processes stop at different points, so they keep their last checkpoint.
                if world_size() == 1 and self._read(log) + len(self.history.losses):
                    self.checkpoints.save("last", self.history)
                raise
