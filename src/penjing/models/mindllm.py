"""MindLLM-3B's architecture: RoPE, RMSNorm and GeGLU in DeepNorm's post-norm blocks.

This file is copied beside each saved model, so that transformers alone can load it. It imports nothing of Penjing.
"""

from typing import Any

import torch
from torch import nn
from transformers.models.llama.configuration_llama import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaDecoderLayer, LlamaForCausalLM


class MindLLMConfig(LlamaConfig):
    model_type = "mindllm"


class DeepNormLayer(LlamaDecoderLayer):
    """`x = Norm(alpha·x + f(x))`. Llama's two norms keep their names, and come after the attention and the GeGLU."""

    def __init__(self, config: MindLLMConfig, layer_idx: int) -> None:
        super().__init__(config, layer_idx)
        self.alpha = (2 * config.num_hidden_layers) ** 0.25

    def forward(self, hidden_states: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        attended, _ = self.self_attn(hidden_states, *args, **kwargs)
        hidden_states = self.input_layernorm(self.alpha * hidden_states + attended)
        result: torch.Tensor = self.post_attention_layernorm(self.alpha * hidden_states + self.mlp(hidden_states))
        return result


class MindLLMForCausalLM(LlamaForCausalLM):
    config_class = MindLLMConfig
    _no_split_modules = ["DeepNormLayer"]  # noqa: RUF012 (transformers declares it so)

    def __init__(self, config: MindLLMConfig) -> None:
        super().__init__(config)
        for number in range(config.num_hidden_layers):
            self.model.layers[number] = DeepNormLayer(config, number)
        self.model.norm = nn.Identity()  # The last block already ends in a norm.
        self.post_init()

    @torch.no_grad()
    def initialize_deepnorm(self) -> None:
        """For a new model only: Xavier weights, those of the value, output and feed-forward scaled by beta."""
        beta = (8 * self.config.num_hidden_layers) ** -0.25
        for name, weight in self.model.layers.named_parameters():
            if weight.ndim == 2:
                nn.init.xavier_normal_(weight, gain=1 if "q_proj" in name or "k_proj" in name else beta)


MindLLMConfig.register_for_auto_class()
MindLLMForCausalLM.register_for_auto_class("AutoModelForCausalLM")
