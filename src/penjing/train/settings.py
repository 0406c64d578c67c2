"""The settings of the training loop."""

from typing import Literal

from pydantic import Field

from penjing.core.settings import Settings

_FREE_TO_CHANGE = {"checkpoint_seconds", "compile", "fsdp", "snapshots", "log"}


class TrainSettings(Settings):
    learning_rate: float | None = Field(None, gt=0)
    """The peak learning rate. By default it follows from the kind of training and the model's size."""
    batch: int | None = Field(None, ge=1)
    """Records, or windows of text, in one step: for tuning 8, or on a GPU enough to fill it; for pre-training, by
    the model's size."""
    epochs: float | None = Field(None, gt=0)
    """How often to go through the data when --steps is not given: twice for tuning, once for pre-training."""
    context: int | None = Field(None, ge=8)
    """The most tokens in one example: 2,048 for tuning, and by the model's size for pre-training."""
    lora_rank: int = Field(16, ge=1)
    """The rank of the LoRA adapter."""
    lora_alpha: float | None = Field(None, gt=0)
    """The adapter's update is scaled by this over the rank. By default it is twice the rank."""
    lora_targets: tuple[str, ...] = ()
    """The layers to adapt, such as q_proj,v_proj. By default, every linear layer of the decoder."""
    optimizer: Literal["auto", "adamw", "muon"] = "auto"
    """Muon takes the layers' matrices, and leaves the rest to AdamW. By default LoRA and DPO use AdamW alone."""
    schedule: Literal["wsd", "cosine", "linear", "constant"] = "wsd"
    """How the learning rate falls. `wsd` holds it for half of the run, and then takes it straight down to nothing."""
    warmup_steps: int | None = Field(None, ge=0)
    """The steps over which the learning rate rises. By default, a twentieth of the run and at most 2,000."""
    weight_decay: float | None = Field(None, ge=0)
    """The decay of matrices. By default it is 0.1 under Muon, and none under AdamW."""
    evaluations: int | None = Field(None, ge=1)
    """How often the held-out loss is measured after the start. By default, 4 to 10 times."""
    keep_best: bool = True
    """Save the weights with the lowest held-out loss, and not the last. A mix with phases always keeps the last."""
    patience: int = Field(3, ge=1)
    """With `keep_best`, stop when the held-out loss is over 1% above its lowest so many times in a row."""
    snapshots: bool = False
    """Also save the model under `snapshots/` each time that it is measured."""
    log: tuple[Literal["wandb", "swanlab"], ...] = ()
    """Send the figures to these services, as well as to TensorBoard's files. Install their packages yourself."""
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    """By default bf16 where the hardware has it, and otherwise fp16 on a GPU and fp32 on a CPU."""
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
        return sorted(self.model_dump(exclude=_FREE_TO_CHANGE, exclude_defaults=True).items())

    def setup(self) -> list[tuple[str, object]]:
        """The settings that a longer run must share with the one that it extends."""
        return [(name, value) for name, value in self.identity() if name != "epochs"]


Tuned = Literal["full", "lora", "qlora"]
"""Which weights learn: all, or an adapter on the base, or an adapter on the base in 4 bits."""
