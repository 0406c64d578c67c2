"""An adapter that was tuned from an adapter is saved as one, on the first base, since PEFT loads no chain."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from penjing.core.errors import InputError
from penjing.core.folder import read_json, write_json
from penjing.models.names import adapter_base

_CONFIG, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_VARIANTS = ("use_dora", "use_rslora", "rank_pattern", "alpha_pattern", "modules_to_save", "lora_bias")


def check_foldable(name: str | None) -> None:
    while name and (base := adapter_base(name)):
        config = read_json(Path(name) / _CONFIG)
        if config["peft_type"] != "LORA" or any(map(config.get, _VARIANTS)) or not (Path(name) / _WEIGHTS).exists():
            raise InputError(f"{name}: is no plain LoRA adapter. Merge it with `penjing export`, and tune the result.")
        name = base


def fold_earlier_adapters(folder: Path) -> None:
    """Two updates of low rank add up to one with the sum of their ranks. The latest stays last, and unchanged."""
    config = read_json(folder / _CONFIG)
    while adapter_base(earlier := config["base_model_name_or_path"]):
        before = read_json(Path(earlier) / _CONFIG)
        old, new = (load_file(Path(place) / _WEIGHTS) for place in (earlier, folder))
        folded = {}
        for name, known in (old | new).items():
            axis = int("lora_B" in name)
            absent = [
                known.new_zeros((len(known), own["r"]) if axis else (own["r"], known.shape[1]))
                for own in (before, config)
            ]
            rescaled = old.get(name, absent[0]) * (_scale(before) / _scale(config) if axis else 1)
            folded[name] = torch.cat([rescaled, new.get(name, absent[1])], axis)
        config |= {
            "r": before["r"] + config["r"],
            "lora_alpha": _scale(config) * (before["r"] + config["r"]),
            "target_modules": sorted({name.removeprefix("base_model.model.").split(".lora_")[0] for name in folded}),
            "base_model_name_or_path": before["base_model_name_or_path"],
        }
        save_file(folded, folder / _WEIGHTS, {"format": "pt"})
        write_json(folder / _CONFIG, config)


def _scale(config: dict[str, Any]) -> float:
    return float(config["lora_alpha"] / config["r"])
