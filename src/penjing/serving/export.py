"""Export a model for other runtimes."""

from pathlib import Path
from typing import Literal

import torch

from penjing.core.folder import StrPath, claim, finish, read_json, read_manifest, write_text
from penjing.core.result import Result
from penjing.core.settings import Overrides, Settings
from penjing.curation.config import repeatable
from penjing.models.examples import set_thinking
from penjing.models.load import load_config, load_model, load_tokenizer, set_precision
from penjing.models.names import ModelLike, check_not_needed, local_name
from penjing.models.save import save_model
from penjing.serving.card import model_card
from penjing.serving.gguf_file import GgufType, check_gguf, write_gguf
from penjing.serving.modelfile import modelfile


class ExportSettings(Settings):
    precision: Literal["fp32", "bf16"] = "fp32"
    """Of the safetensors. bf16 is half the size, and rounds away some of a small adapter's effect."""
    gguf_type: GgufType = "f16"
    """Of the GGUF file's matrices. q8_0 is about half the size of the others."""


class Export(Result):
    parameters: int
    gguf: str | None


@repeatable
def export(model: ModelLike, output: StrPath, *, gguf: bool = False, settings: Overrides | None = None) -> Export:
    """Write the merged model with its chat template, stop tokens and a model card; with `gguf`, for llama.cpp too."""
    chosen, name = ExportSettings.resolve(settings), local_name(model)
    check_not_needed(output, name)
    tokenizer, manifest = load_tokenizer(name), read_manifest(Path(name))
    trained = read_json(Path(name) / "summary.json") if manifest else {}
    if "examples" in trained:  # It was tuned, perhaps before tuning set this itself.
        set_thinking(tokenizer, trained.get("thinks", False))
    if gguf:
        check_gguf(load_config(name), tokenizer)
    merged = load_model(name, torch.float32)
    with claim(output, "export") as folder:
        for stale in ("model.gguf", "Modelfile"):
            (folder / stale).unlink(missing_ok=True)
        recipe, file = manifest.get("recipe"), folder / "model.gguf"
        if gguf:
            write_gguf(merged, tokenizer, file, chosen.gguf_type)
            system = recipe and recipe["system"][trained.get("language", "en")]
            write_text(folder / "Modelfile", modelfile(tokenizer, file.name, system))
        set_precision(merged, torch.bfloat16 if chosen.precision == "bf16" else torch.float32)
        save_model(merged, tokenizer, folder)
        write_text(folder / "README.md", model_card(name, merged.num_parameters()))
        summary = Export(parameters=merged.num_parameters(), gguf=str(file) if gguf else None)
        return finish(folder, summary, base=name, recipe=recipe)
