"""Write a Llama, Qwen2 or Qwen3 model as a GGUF file for llama.cpp."""

import json
from pathlib import Path
from typing import Any, Literal

import gguf
import torch

from penjing.core.errors import InputError
from penjing.core.folder import atomic
from penjing.models.examples import turn_end_token
from penjing.models.load import Model, Tokenizer

_ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "qwen2": gguf.MODEL_ARCH.QWEN2, "qwen3": gguf.MODEL_ARCH.QWEN3}
GgufType = Literal["f16", "bf16", "q8_0"]


def check_gguf(config: Any, tokenizer: Tokenizer) -> None:
    if config.model_type not in _ARCHITECTURES:
        why = {"mindllm": "llama.cpp has no DeepNorm", "gpt_neo": "llama.cpp has no GPT-Neo"}
        reason = why.get(config.model_type, "only Llama, Qwen2 and Qwen3 are written")
        raise InputError(f"No GGUF for a {config.model_type} model: {reason}. Export it without --gguf.")
    scaling = config.rope_parameters.get("rope_type", "default")
    if scaling != "default" and (scaling, config.model_type) != ("llama3", "llama"):
        raise InputError(f"No GGUF for a model with {scaling} rotary embeddings. Export it without --gguf.")
    if getattr(config, "sliding_window", None):
        raise InputError("No GGUF for a model with a sliding window. Export it without --gguf.")
    _pre_tokenizer(json.loads(tokenizer.backend_tokenizer.to_str()))


def write_gguf(model: Model, tokenizer: Tokenizer, path: Path, kind: GgufType) -> None:
    config = model.config
    head = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    architecture = _ARCHITECTURES[config.model_type]
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    with atomic(path) as scratch:
        writer = gguf.GGUFWriter(scratch, gguf.MODEL_ARCH_NAMES[architecture])
        writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{kind.upper()}"])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        writer.add_context_length(config.max_position_embeddings)
        writer.add_embedding_length(config.hidden_size)
        writer.add_block_count(config.num_hidden_layers)
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_head_count(config.num_attention_heads)
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_key_length(head)
        writer.add_value_length(head)
        writer.add_rope_dimension_count(head)
        writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        _add_vocabulary(writer, tokenizer, config.vocab_size)
        if config.rope_parameters.get("rope_type") == "llama3":  # By how much each frequency is slowed.
            unscaled = config.rope_parameters["rope_theta"] ** -(torch.arange(0, head, 2) / head)
            writer.add_tensor("rope_freqs.weight", (unscaled / model.model.rotary_emb.inv_freq.cpu()).numpy())
        for name, weight in model.named_parameters():
            if config.model_type == "llama" and ("q_proj" in name or "k_proj" in name):
                # transformers rotates the two halves of a head, and llama.cpp neighbouring pairs.
                weight = weight.unflatten(0, (-1, 2, head // 2)).transpose(1, 2).reshape(weight.shape)
            stored = gguf.GGMLQuantizationType[kind.upper() if weight.ndim == 2 else "F32"]
            if weight.shape[-1] % gguf.GGML_QUANT_SIZES[stored][0]:  # Its rows do not fall into whole blocks.
                stored = gguf.GGMLQuantizationType.F16
            array = gguf.quantize(weight.detach().float().cpu().numpy(), stored)
            writer.add_tensor(str(names.get_name(name, try_suffixes=(".weight", ".bias"))), array, raw_dtype=stored)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


def _pre_tokenizer(state: dict[str, Any]) -> str | None:
    """llama.cpp's name for how a byte-level tokenizer splits words; None for SentencePiece."""
    if state["model"].get("byte_fallback"):
        return None
    splitting = json.dumps(state["pre_tokenizer"])
    signs = {"Digits": "smollm", r"\\p{N}{1,3}": "llama-bpe", r"|\\p{N}|": "qwen2", '"use_regex": true': "gpt-2"}
    if name := next((name for sign, name in signs.items() if sign in splitting), None):
        return name
    raise InputError("No GGUF for this tokenizer: llama.cpp would split text differently. Export it without --gguf.")


def _add_vocabulary(writer: gguf.GGUFWriter, tokenizer: Tokenizer, size: int) -> None:
    state = json.loads(tokenizer.backend_tokenizer.to_str())
    by_id = {number: token for token, number in tokenizer.get_vocab().items()}
    added, pre_tokenizer = tokenizer.added_tokens_decoder, _pre_tokenizer(state)

    def kind(number: int) -> gguf.TokenType:
        if number in added:
            return gguf.TokenType.CONTROL if added[number].special else gguf.TokenType.USER_DEFINED
        if number not in by_id:
            return gguf.TokenType.UNUSED
        is_byte = not pre_tokenizer and by_id[number].startswith("<0x") and len(by_id[number]) == 6
        return gguf.TokenType.BYTE if is_byte else gguf.TokenType.NORMAL

    tokens = [by_id.get(number, f"[PAD{number}]") for number in range(size)]
    if pre_tokenizer:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(pre_tokenizer)
        writer.add_token_merges([" ".join(pair) for pair in state["model"]["merges"]])
    else:
        writer.add_tokenizer_model("llama")
        writer.add_token_scores([-float(number) for number in range(size)])
        writer.add_add_space_prefix(tokenizer.tokenize("a")[0].startswith("▁"))
        tokens = [token.replace(" ", "▁") for token in tokens]
    writer.add_token_list(tokens)
    writer.add_token_types([kind(number) for number in range(size)])
    writer.add_bos_token_id(tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_eot_token_id(turn_end_token(tokenizer))
    writer.add_add_bos_token(tokenizer("a").input_ids[0] == tokenizer.bos_token_id)
    writer.add_chat_template(tokenizer.chat_template)
