"""Load local causal language models and their tokenizers."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

from penjing.models.hardware import device
from penjing.models.mindllm import MindLLMConfig, MindLLMForCausalLM
from penjing.models.names import adapter_base, loading

Model = Any
"""A transformers causal language model, whose classes share no useful static type."""
Tokenizer = Any

# For a base model that has no chat template. It needs no new tokens.
_PLAIN_TEMPLATE = (
    "{% for m in messages %}{{ m.role | capitalize }}:\n{{ m.content }}"
    "{{ eos_token if m.role == 'assistant' }}\n{% endfor %}{{ 'Assistant:\n' if add_generation_prompt }}"
)

logging.disable_progress_bar()
AutoConfig.register(MindLLMConfig.model_type, MindLLMConfig, exist_ok=True)
AutoModelForCausalLM.register(MindLLMConfig, MindLLMForCausalLM, exist_ok=True)


def load_tokenizer(name: str) -> Tokenizer:
    base = adapter_base(name)
    with loading(name):
        own = not base or (Path(name) / "tokenizer_config.json").exists()
        tokenizer = AutoTokenizer.from_pretrained(name if own else base, trust_remote_code=False)
    tokenizer.backend_tokenizer.no_truncation()  # Some were saved with these turned on.
    tokenizer.backend_tokenizer.no_padding()
    tokenizer.chat_template = tokenizer.chat_template or _PLAIN_TEMPLATE
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def load_config(name: str) -> Any:
    if base := adapter_base(name):
        return load_config(base)
    with loading(name):
        return AutoConfig.from_pretrained(name, trust_remote_code=False)


def load_model(name: str, dtype: torch.dtype) -> Model:
    """An adapter comes merged into its base."""
    if base := adapter_base(name):
        from peft import PeftModel

        with loading(name):  # Merged in fp32, where a small update is not rounded away.
            model = PeftModel.from_pretrained(load_model(base, torch.float32), name).merge_and_unload()
        for parameter in model.parameters():  # Not `model.to`, which would also round the rotary frequencies.
            parameter.data = parameter.data.to(dtype)
        model.config.dtype = dtype
        return model.requires_grad_(True).eval()
    with loading(name):
        return AutoModelForCausalLM.from_pretrained(name, dtype=dtype, trust_remote_code=False).to(device()).eval()


def context_length(config: Any) -> int:
    return int(getattr(config, "max_position_embeddings", None) or 2048)
