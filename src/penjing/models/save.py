"""Save a model, and never over another by accident."""

import shutil
from pathlib import Path
from typing import Any

from transformers import GenerationConfig

from penjing.core.errors import InputError
from penjing.core.folder import move_durably, update_manifest
from penjing.models.adapters import fold_earlier_adapters
from penjing.models.examples import stop_token_ids
from penjing.models.load import Model, Tokenizer


def holds_model(folder: Path) -> bool:
    return any(folder.glob("*.safetensors"))


def other_model_error(folder: Path) -> InputError:
    return InputError(
        f"{folder}: holds a finished model from other data or settings. Give -o a new folder, or delete this one."
    )


def save_model(model: Model, tokenizer: Tokenizer, folder: Path, weights: dict[str, Any] | None = None) -> None:
    """With its chat template and stop tokens, so that any runtime ends an answer where it should.

    Weights that are already in the folder stay until the new ones are wholly on disk.
    """
    staging = folder / ".work" / "saving"
    shutil.rmtree(staging, ignore_errors=True)
    model.generation_config = GenerationConfig(
        eos_token_id=stop_token_ids(tokenizer), pad_token_id=tokenizer.pad_token_id
    )
    if hasattr(model, "active_peft_config"):
        model.save_pretrained(staging, state_dict=weights, save_embedding_layers=False)
        fold_earlier_adapters(staging)
    else:
        model.save_pretrained(staging, state_dict=weights)
    tokenizer.save_pretrained(staging)
    update_manifest(folder, finished=False)
    names = {path.name for path in staging.iterdir()}
    ordinary = (folder / "manifest.json").stat().st_mode
    for name in names:
        if name.endswith(".safetensors"):  # The library lets only their owner read them.
            (staging / name).chmod(ordinary)
        move_durably(staging / name, folder / name)
    for stale in folder.glob("model*.safetensors*"):
        if stale.name not in names:
            stale.unlink()
    staging.rmdir()
