"""How a model is named: a hub name, a folder (full or adapter), or `URL#name` on an OpenAI-compatible server."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from penjing.core.errors import InputError, first_line
from penjing.core.folder import StrPath, read_json, read_manifest, user_path
from penjing.core.settings import fingerprint

DEFAULT_MODEL = "Qwen/Qwen3-0.6B"
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def is_remote(model: StrPath) -> bool:
    return str(model).startswith(("http://", "https://"))


def local_name(model: StrPath) -> str:
    """The hub name or absolute folder. The folder of a `penjing run` stands for the model inside it."""
    if is_remote(model):
        raise InputError(f"{model}: this command needs the model's weights. Give a hub name or a folder.")
    path = user_path(model)
    if not path.exists():
        if path.is_absolute() or len(path.parts) > 2 or str(model).startswith("."):
            raise InputError(f"{model}: no such model folder.")
        return str(model)
    path = path / "model" if read_manifest(path).get("kind") == "run" else path
    if read_manifest(path).get("finished") is False:
        raise InputError(f"{model}: its run did not finish. Run the same command again to carry on.")
    return str(path.resolve())


def adapter_base(name: str) -> str | None:
    config = Path(name) / "adapter_config.json"
    return read_json(config)["base_model_name_or_path"] if config.exists() else None


def check_not_needed(output: StrPath, name: str | None) -> None:
    """Refuse to write over a model, or over the base that its adapter needs."""
    while name:
        if Path(name).resolve() == user_path(output).resolve():
            raise InputError(f"{output}: holds weights that this command starts from. Give -o a new folder.")
        name = adapter_base(name)


def model_fingerprint(name: str) -> str:
    """Of a hub name, or of a folder's weights wherever it is moved: their sizes, and their last megabyte."""
    tails = []
    for path in sorted((*Path(name).glob("*.safetensors"), *Path(name).glob("*.bin"))):
        with path.open("rb") as file:
            tails.append((file.seek(max(path.stat().st_size - (1 << 20), 0)), hashlib.sha256(file.read()).hexdigest()))
    return fingerprint(tails or name)


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turn a failure to find or download a model into one line, and keep transformers' chatter off the terminal."""
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError) as error:
        if Path(name).exists():
            raise InputError(f"{name}: not a model folder that can be loaded: {first_line(error)}") from None
        raise InputError(
            f"{name}: no such folder, and no such model could be fetched from the Hugging Face hub. "
            "Check the name and the network, or give the folder of a downloaded copy."
        ) from None
