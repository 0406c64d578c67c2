"""Export a model for other runtimes."""

from pathlib import Path

import torch

from penjing.core.folder import StrPath, claim, finish, read_manifest, write_text
from penjing.core.result import Result
from penjing.core.settings import Overrides, Settings
from penjing.models.card import model_card
from penjing.models.gguf_file import check_gguf, write_gguf
from penjing.models.load import load_config, load_model, load_tokenizer
from penjing.models.names import ModelLike, check_not_needed, local_name
from penjing.models.save import save_model


class Export(Result):
    parameters: int
    gguf: str | None


def export(model: ModelLike, output: StrPath, *, gguf: bool = False, settings: Overrides | None = None) -> Export:
    """Write the merged model with its chat template, stop tokens and a model card; with `gguf`, for llama.cpp too."""
    Settings.resolve(settings)
    name = local_name(model)
    check_not_needed(output, name)
    tokenizer, manifest = load_tokenizer(name), read_manifest(Path(name))
    if gguf:
        check_gguf(load_config(name), tokenizer)
    with claim(output, "export") as folder:
        merged = load_model(name, torch.float32)  # In bf16, much of a small adapter would be rounded away.
        for stale in ("model.gguf", "Modelfile"):
            (folder / stale).unlink(missing_ok=True)
        save_model(merged, tokenizer, folder)
        write_text(folder / "README.md", model_card(name, merged.num_parameters()))
        recipe = manifest.get("recipe")
        file = write_gguf(merged, tokenizer, folder, recipe and recipe["system"]["en"]) if gguf else None
        return finish(
            folder,
            Export(parameters=merged.num_parameters(), gguf=str(file) if file else None),
            base=name,
            recipe=recipe,
        )
