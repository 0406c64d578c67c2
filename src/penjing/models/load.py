"""Load local causal language models and their tokenizers."""

from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

from penjing.core.errors import InputError, require_extra
from penjing.core.folder import read_manifest
from penjing.core.hub import fetched, import_bitsandbytes_offline
from penjing.models.hardware import device
from penjing.models.head import Model as Model
from penjing.models.head import choose_path
from penjing.models.mindllm import MindLLMConfig, MindLLMForCausalLM
from penjing.models.names import adapter_base, as_folder, loading, weights_hashes

Tokenizer = Any

# For a base model that has no chat template. It needs no new tokens.
_PLAIN_TEMPLATE = (
    "{% for m in messages %}{{ m.role | capitalize }}:\n{{ m.content }}"
    "{{ eos_token if m.role == 'assistant' }}\n{% endfor %}{{ 'Assistant:\n' if add_generation_prompt }}"
)

logging.disable_progress_bar()
import_bitsandbytes_offline()
AutoConfig.register(MindLLMConfig.model_type, MindLLMConfig, exist_ok=True)
AutoModelForCausalLM.register(MindLLMConfig, MindLLMForCausalLM, exist_ok=True)


def load_tokenizer(name: str) -> Tokenizer:
    base = adapter_base(name)
    with loading(name):
        own = not base or (Path(name) / "tokenizer_config.json").exists()
        tokenizer = AutoTokenizer.from_pretrained(
            fetched(name if own else str(base), "tokenizer"), trust_remote_code=False
        )
    tokenizer.backend_tokenizer.no_truncation()  # Some were saved with these turned on.
    tokenizer.backend_tokenizer.no_padding()
    tokenizer.chat_template = tokenizer.chat_template or _PLAIN_TEMPLATE
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def load_config(name: str) -> Any:
    """Of a model that also takes pictures or sound, the part that is for text."""
    if base := adapter_base(name):
        return load_config(base)
    with loading(name):
        return AutoConfig.from_pretrained(fetched(name, "config"), trust_remote_code=False).get_text_config()


def load_model(name: str, dtype: torch.dtype, on: str | None = None) -> Model:
    """An adapter comes merged into its base. `on` names a device other than the usual one."""
    if base := adapter_base(name):
        from peft import PeftModel

        if (known := read_manifest(Path(name)).get("base_weights")) and known != weights_hashes(base):
            raise InputError(f"{name}: was tuned on other weights than {base} holds now. Restore them, or tune again.")
        with loading(name):  # Merged in fp32, where a small update is not rounded away.
            model = PeftModel.from_pretrained(
                load_model(base, torch.float32, "cpu"), name, torch_device="cpu"
            ).merge_and_unload()
        set_precision(model, dtype)
        return model.requires_grad_(True).eval().to(on or device())
    with loading(name):
        model = AutoModelForCausalLM.from_pretrained(fetched(name), dtype=dtype, trust_remote_code=False)
    choose_path(model.eval().to(on or device()))
    return model


def set_precision(model: Model, dtype: torch.dtype) -> None:
    for parameter in model.parameters():  # Not `model.to`, which would also round the rotary frequencies.
        parameter.data = parameter.data.to(dtype)
    model.config.dtype = dtype


def load_4_bit(name: str, dtype: torch.dtype) -> Model:
    """As QLoRA has it: NF4 with double quantisation."""
    require_extra("bitsandbytes", "qlora")
    from bitsandbytes.nn.modules import Linear4bit
    from transformers import BitsAndBytesConfig

    if adapter_base(name):
        name = str(as_folder((load_model(name, dtype, "cpu"), load_tokenizer(name))))
    quantisation = BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype=dtype
    )
    with loading(name):
        model = AutoModelForCausalLM.from_pretrained(
            fetched(name), dtype=dtype, device_map=device(), quantization_config=quantisation, trust_remote_code=False
        )
    for layer in (module for module in model.modules() if isinstance(module, Linear4bit)):
        layer.support_avx512bf16_for_cpu = False  # That kernel repacks the weights, and has no backward pass.
    choose_path(model)
    return model


def context_length(config: Any) -> int:
    return int(getattr(config.get_text_config(), "max_position_embeddings", None) or 2048)


def decoder_layers(model: Model) -> list[nn.Module]:
    stacks = [list(module) for module in model.get_decoder().modules() if isinstance(module, nn.ModuleList)]
    return next(stack for stack in stacks if len(stack) == model.config.get_text_config().num_hidden_layers)
