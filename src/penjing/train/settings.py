"""The settings of the training loop."""

from typing import Literal

from pydantic import Field

from penjing.core.settings import Settings


class TrainSettings(Settings):
    learning_rate: float | None = Field(None, gt=0)
    """The peak learning rate. By default it follows from the kind of training and the model's size."""
    batch: int | None = Field(None, ge=1)
    """Records, or windows of text, in one step: 8 for tuning, and by the model's size for pre-training."""
    epochs: float | None = Field(None, gt=0)
    """How often to go through the data when --steps is not given: twice for tuning, once for pre-training."""
    context: int | None = Field(None, ge=8)
    """The most tokens in one example: 2,048 for tuning, and by the model's size for pre-training."""
    lora_rank: int = Field(16, ge=1)
    """The rank of the LoRA adapter, which covers every linear layer."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """By default bf16 where the hardware has it."""
    compile: bool | None = None
    """Compile the layers. By default, when the run is long enough to repay it and a compiler exists."""
    fsdp: bool | None = None
    """With several processes, shard the model among them. By default, when a whole copy would not fit each."""
    checkpoint_seconds: float = Field(300, ge=0)
    """The time between checkpoints."""
    seed: int = Field(0, ge=0)
    """Seeds new weights and the order of the data."""

    def identity(self) -> list[tuple[str, object]]:
        """The settings that a resumed run must share with its start."""
        return sorted(self.model_dump(exclude={"checkpoint_seconds", "compile", "fsdp"}, exclude_defaults=True).items())

    def setup(self) -> list[tuple[str, object]]:
        """The settings that a longer run must share with the one that it extends."""
        return [(name, value) for name, value in self.identity() if name != "epochs"]
