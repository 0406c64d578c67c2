"""How a model is named: a hub name, a folder (full or adapter), or `URL#name` on a server, or an object."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from penjing.core.errors import InputError, first_line
from penjing.core.folder import StrPath, file_hash, read_json, read_manifest, user_path
from penjing.core.hub import cached_folder, fetched
from penjing.core.settings import fingerprint

DEFAULT_MODEL = "Qwen/Qwen3-0.6B"
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ModelLike = Any
"""A name, a path, a loaded model, or a model with its tokenizer as a pair. Where only answers are needed, also a
function from a list of messages to the reply."""
_WEIGHTS = ("*.safetensors", "*.bin")


def is_remote(model: ModelLike) -> bool:
    return isinstance(model, str) and model.startswith(("http://", "https://"))


def is_function(model: ModelLike) -> bool:
    return callable(model) and not _is_loaded(model)


def named(models: ModelLike) -> dict[str, ModelLike]:
    """One model, a list of them or a dictionary, by the names that results give them."""
    if isinstance(models, dict):
        return models
    alone = isinstance(models, str) or not isinstance(models, Iterable) or _is_loaded(models)
    names: dict[str, ModelLike] = {}
    for number, model in enumerate([models] if alone else models, 1):
        names[str(model) if isinstance(model, str | os.PathLike) else f"model {number}"] = model
    return names


def _is_loaded(given: Any) -> bool:
    parts = given if isinstance(given, tuple) else (given,)
    return bool(parts) and all(hasattr(part, "save_pretrained") for part in parts)


def as_folder(given: Any) -> Any:
    """A loaded model is saved to a folder that lasts as long as the process. Anything else is returned as it is."""
    if not _is_loaded(given):
        return given
    parts = given if isinstance(given, tuple) else (given,)
    folder = Path(tempfile.mkdtemp(dir=scratch_models().name))
    for part in parts:
        part.save_pretrained(str(folder))
    if not (folder / "tokenizer_config.json").exists():
        if not (origin := getattr(parts[0], "name_or_path", None)):
            raise InputError("This model has no tokenizer. Give the pair (model, tokenizer).")
        from transformers import AutoTokenizer

        with loading(origin):
            AutoTokenizer.from_pretrained(fetched(origin, "tokenizer"), trust_remote_code=False).save_pretrained(folder)
    return folder


@cache
def scratch_models() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="penjing-models-")


def local_name(model: ModelLike) -> str:
    """The hub name or absolute folder. The folder of a `penjing run` stands for the model inside it."""
    model = as_folder(model)
    if is_remote(model) or is_function(model):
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


def lineage(name: str | None) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The folder and manifest of a model that Penjing made, then of the one that it was made from, and so on."""
    seen = set()
    while name and name not in seen and (manifest := read_manifest(Path(name))):
        seen.add(name)
        yield Path(name), manifest
        name = manifest.get("base")


def check_not_needed(output: StrPath, name: str | None) -> None:
    """Refuse to write over a model, or over the base that its adapter needs."""
    while name:
        if Path(name).resolve() == user_path(output).resolve():
            raise InputError(f"{output}: holds weights that this command starts from. Give -o a new folder.")
        name = adapter_base(name)


def model_fingerprint(name: str) -> str:
    """Of the weights, the configuration and the tokenizer, wherever they are moved. Of a hub model, its revision."""
    if not Path(name).is_dir():
        return fingerprint(name, (folder := cached_folder(name)) and folder.name)
    patterns = (*_WEIGHTS, "*/*.safetensors", "config.json", "tokenizer.json", "chat_template.jinja")
    files = sorted(path for pattern in patterns for path in Path(name).glob(pattern))
    base = adapter_base(name)
    return fingerprint([*map(_hash_of, files)], base and model_fingerprint(base))


def format_1_fingerprint(name: str) -> str:
    """How a checkpoint in format 1 knows its base: by its hub name, or its weights' sizes and last megabyte."""
    tails = []
    for path in sorted(path for pattern in _WEIGHTS for path in Path(name).glob(pattern)):
        with path.open("rb") as file:
            tails.append((file.seek(max(path.stat().st_size - (1 << 20), 0)), hashlib.sha256(file.read()).hexdigest()))
    return fingerprint(tails or name)


def weights_hashes(name: str) -> dict[str, str]:
    """The SHA-256 of each of a model's weight files."""
    folder = Path(fetched(name))
    files = sorted(folder.glob("*.safetensors")) or sorted(folder.glob("*.bin"))
    return {file.name: _hash_of(file) for file in files}


def _hash_of(path: Path) -> str:
    if re.fullmatch("[0-9a-f]{64}", blob := path.resolve().name):  # The hub's cache names large files so.
        return blob
    return _unchanged_hash(path, path.stat().st_size, path.stat().st_ctime_ns)


@cache
def _unchanged_hash(path: Path, size: int, changed: int) -> str:
    return file_hash(path)


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turn a failure to load a model into one line, and keep transformers' chatter off the terminal."""
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError) as error:
        raise InputError(f"{name}: not a model that can be loaded: {first_line(error)}") from None
