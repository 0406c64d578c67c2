"""What the loop is asked to do, and its record of how that went."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from penjing.models.examples import Example, Pair

Batch = Sequence[Example] | Sequence[Pair]
Losses = Sequence[tuple[float, int]]
"""For each example, its summed loss and its number of labels."""
GENERAL = "general text"
"""The held-out source that shows forgetting. It has no say in which weights are best."""
_CLEARLY_WORSE = 1.01


class Run(NamedTuple):
    """What a training is known by."""

    setup: str
    """A fingerprint of the data, the base's weights and the settings."""
    steps: int
    format_1_name: str
    extendable: bool = True
    """A mix with phases is not, since more steps would move them."""

    @property
    def name(self) -> str:
        return f"{self.setup}-{self.steps}"

    def is_named(self, name: str) -> bool:
        return name in (self.name, self.format_1_name)

    def extends(self, name: str) -> bool:
        setup, _, steps = name.partition("-")
        return self.extendable and setup == self.setup and int(steps) < self.steps


@dataclass(frozen=True)
class Job:
    batches: Callable[[int], Batch]
    """The examples of a step. They depend on its number alone, so a resumed run sees what the unbroken one would."""
    steps: int
    held_out: Mapping[str, Batch]
    learning_rate: float
    muon: bool
    """Whether Muon is the default."""
    run: Run
    embedding_boost: float = 1
    """The embeddings' learning rate, as a multiple of the rest's."""
    beta: float | None = None
    """DPO's, where the batches hold pairs."""


@dataclass
class History:
    losses: list[float] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    held_out: dict[int, dict[str, Losses]] = field(default_factory=dict)
    """By step and source."""
    saved_step: int = 0
    """The step whose weights the model ends with."""

    @classmethod
    def stored(cls, values: Mapping[str, Any]) -> "History":
        held_out = {int(step): losses for step, losses in values["held_out"].items()}
        steps = values.get("losses", []), values.get("tokens", []), values.get("seconds", [])
        return cls(*steps, held_out, values.get("saved_step", max(held_out)))

    @property
    def tokens_per_second(self) -> float:
        """Real tokens, without the first step and any that took over three times the usual, as compiling ones do."""
        steps = list(zip(self.tokens, self.seconds, strict=True))[len(self.tokens) > 1 :]
        usual = statistics.median_low(seconds / tokens for tokens, seconds in steps)
        tokens, seconds = map(sum, zip(*(step for step in steps if step[1] / step[0] <= 3 * usual), strict=True))
        return round(float(tokens / seconds), 1)

    def own_losses(self, step: int) -> Losses:
        return [each for source, losses in self.held_out[step].items() if source != GENERAL for each in losses]

    def loss_at(self, step: int) -> float:
        return mean_loss(self.own_losses(step))

    def curve(self, source: str) -> list[tuple[int, float]]:
        return [(step, mean_loss(found[source])) for step, found in sorted(self.held_out.items())]

    def best_step(self) -> int:
        """Of equals, the latest."""
        return min((step for step in self.held_out if step), key=lambda step: (self.loss_at(step), -step))

    def has_stalled(self, patience: int) -> bool:
        losses = [self.loss_at(step) for step in sorted(self.held_out) if step]
        return len(losses) > patience and min(losses[-patience:]) > _CLEARLY_WORSE * min(losses)


def mean_loss(losses: Losses) -> float:
    nats, labels = map(sum, zip(*losses, strict=True))
    return round(float(nats / labels), 4)
