"""From a model's last states to its logits.

The fast path applies the output layer itself, to the few states that need it. Where that does not give the model's
own logits, the plain path runs the whole model, and its "states" are already logits.
"""

import inspect
from typing import Any

import torch
from torch import Tensor

Model = Any
"""A transformers causal language model, whose classes share no useful static type."""


@torch.no_grad()
def choose_path(model: Model) -> None:
    """Try the fast path once."""
    ids = torch.arange(5, 13, device=model.device)[None]
    own = model(input_ids=ids, use_cache=False).logits.float()
    try:
        ours = logits_of(model, model.base_model(input_ids=ids, use_cache=False)[0]).float()
        model.plain_path = not torch.allclose(ours, own, rtol=1e-5, atol=1e-6)
    except (RuntimeError, TypeError):
        model.plain_path = True


def is_plain(model: Model) -> bool:
    return bool(getattr(model, "plain_path", False))


def run(model: Model, ids: Tensor, cache: Any = None, **options: Any) -> tuple[Tensor, Any]:
    """The states, and with `use_cache` the model's own cache."""
    module = model if is_plain(model) else model.base_model
    if cache is not None:  # transformers has renamed this argument, and passes over a name that it does not know.
        names = inspect.signature(module.forward).parameters
        options[next(name for name in ("cache", "past_key_values", "cache_params") if name in names)] = cache
    output = module(input_ids=ids, **{"use_cache": False} | options)
    return output[0], output[1] if options.get("use_cache") else None


def logits_of(model: Model, states: Tensor) -> Tensor:
    return states if is_plain(model) else finish_logits(model.config, model.get_output_embeddings()(states))


def finish_logits(config: Any, logits: Tensor) -> Tensor:
    """What some architectures do after their output layer: Cohere and Granite scale, and Gemma caps."""
    config = getattr(config, "text_config", config)
    if (scale := (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)) != 1:
        logits = logits * scale
    cap = getattr(config, "final_logit_softcapping", None)
    return torch.tanh(logits / cap) * cap if cap else logits
