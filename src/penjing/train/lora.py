"""LoRA adapters, through PEFT."""

from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners.lora import Linear
from torch import Tensor
from torch.nn import functional

from penjing.models.load import Model


def add_lora(model: Model, base: str, rank: int, seed: int) -> Any:
    """Adapt `model` in place, and return PEFT's wrapper, which saves the adapter."""
    torch.manual_seed(seed)
    config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM")
    config._register_custom_module({torch.nn.Linear: _FusedLinear})  # PEFT documents this hook, despite its name.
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
