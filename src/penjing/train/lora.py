"""LoRA adapters, through PEFT."""

import re
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners.lora import Linear
from torch import Tensor, nn
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

from penjing.core.errors import InputError
from penjing.models.load import Model, decoder_layers
from penjing.train.settings import TrainSettings

_LINEAR = nn.Linear, Conv1D


def add_lora(model: Model, base: str, settings: TrainSettings) -> Any:
    """Adapt `model` in place, and return PEFT's wrapper, which saves the adapter."""
    torch.manual_seed(settings.seed)
    inside = {module for layer in decoder_layers(model) for module in layer.modules()}
    linear = [name for name, module in model.named_modules() if module in inside and isinstance(module, _LINEAR)]
    kinds = {name.rpartition(".")[2] for name in linear}
    if unknown := set(settings.lora_targets) - kinds:
        raise InputError(
            f"Setting train.lora_targets: no layer {min(unknown)}. Choose from: {', '.join(sorted(kinds))}."
        )
    # Mamba's fused kernel reads this layer's weight directly, and would pass over an adapter.
    targets = [name for name in linear if not re.search(r"(mamba|mixer)\.out_proj$", name)]
    config = LoraConfig(
        r=settings.lora_rank,
        lora_alpha=settings.lora_alpha or 2 * settings.lora_rank,  # type: ignore[arg-type]
        target_modules=[name for name in targets if name.rpartition(".")[2] in (settings.lora_targets or kinds)],
        task_type="CAUSAL_LM",
    )
    if not getattr(model, "is_quantized", False):
        config._register_custom_module({nn.Linear: _FusedLinear})  # PEFT documents this hook, despite its name.
    adapted = get_peft_model(model, config)
    adapted.peft_config["default"].base_model_name_or_path = base
    return adapted


class _FusedLinear(Linear):
    """PEFT's layer casts its input to fp32 and back, then scales and adds at full width. This one does none of that."""

    def forward(self: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        rows = x.flatten(0, -2)
        narrow = functional.linear(rows, self.lora_A["default"].weight) * self.scaling["default"]
        result: Tensor = self.base_layer(rows)
        return result.addmm_(narrow, self.lora_B["default"].weight.to(result.dtype).T).unflatten(0, x.shape[:-1])
