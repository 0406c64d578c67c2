"""Find a hub model or dataset in the cache, or else download it. Libraries are given a model's folder, not its name."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from penjing.core.errors import InputError, first_line
from penjing.core.folder import read_json

_Loaded = TypeVar("_Loaded")
_PATIENCE_SECONDS = 5
_SMALL_FILES = ("*.json", "*.jinja", "*.model", "*.tiktoken", "*.txt")
_OTHER_RUNTIMES = ("onnx/*", "openvino/*", "coreml/*", "original/*", "runs/*", "consolidated*")
_ONE_OF_THESE = {
    "config": ("config.json",),
    "tokenizer": ("tokenizer.json", "tokenizer.model", "vocab.*"),
    "weights": ("model.safetensors", "pytorch_model.bin"),
}
HUB_REMEDY = (
    "Check the name and the network. Set HF_ENDPOINT to use a mirror, or HF_HUB_OFFLINE=1 to use only the cache, "
    "or give a local folder."
)


def fetched(name: str, part: str = "weights") -> str:
    """The folder that holds a model's "config", its "tokenizer", or with "weights" all of it."""
    if Path(name).exists():
        return name
    if (folder := cached_folder(name)) and _holds(folder, part):
        return str(folder)
    from huggingface_hub import HfApi, constants, snapshot_download

    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        listed = [file.rfilename for file in HfApi().model_info(name, timeout=_PATIENCE_SECONDS).siblings or ()]
        patterns = [*_SMALL_FILES]
        if part == "weights":
            safe = any(fnmatch(file, "model*.safetensors") for file in listed)
            patterns.append("*.safetensors" if safe else "*pytorch_model*.bin")
        return str(snapshot_download(name, allow_patterns=patterns, ignore_patterns=[*_OTHER_RUNTIMES]))
    except Exception as error:  # The hub's client raises its HTTP library's errors, which share no base class.
        raise InputError(
            f"{name}: no such folder, not in the cache, and the hub did not give it ({first_line(error)[:100]}). "
            + HUB_REMEDY
        ) from None


def import_bitsandbytes_offline() -> None:
    """PEFT imports it wherever it is installed, and on some CPUs that import asks the hub for a kernel."""
    if "bitsandbytes" not in sys.modules and find_spec("bitsandbytes"):
        for library in ("bitsandbytes", "kernels"):
            logging.getLogger(library).setLevel(logging.ERROR)
        from huggingface_hub import constants

        with _offline(constants), warnings.catch_warnings(action="ignore"):
            import_module("bitsandbytes")


def cached_or_fetched(name: str, load: Callable[[], _Loaded]) -> _Loaded:
    """Call what loads the dataset `name`: first without the network, and again only if the hub answers promptly."""
    from huggingface_hub import HfApi, constants

    constants.HF_HUB_DISABLE_TELEMETRY = True
    with suppress(Exception), _offline(constants), _offline(sys.modules.get("datasets.config", constants)):
        return load()
    try:
        HfApi().dataset_info(name, timeout=_PATIENCE_SECONDS)
        return load()
    except Exception as error:
        raise InputError(
            f"{name}: not in the cache, and the hub did not give it ({first_line(error)[:100]}). {HUB_REMEDY}"
        ) from None


@contextmanager
def _offline(settings: Any) -> Iterator[None]:
    usual, settings.HF_HUB_OFFLINE = settings.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        settings.HF_HUB_OFFLINE = usual


def cached_folder(name: str) -> Path | None:
    from huggingface_hub.constants import HF_HUB_CACHE

    repository = Path(HF_HUB_CACHE, f"models--{name.replace('/', '--')}")
    revision = repository / "refs" / "main"
    return repository / "snapshots" / revision.read_text().strip() if revision.is_file() else None


def _holds(folder: Path, part: str) -> bool:
    if part == "weights":
        if not (folder / "config.json").exists():
            return False
        for index in folder.glob("*.index.json"):
            if all((folder / shard).exists() for shard in read_json(index)["weight_map"].values()):
                return True
    return any(any(folder.glob(pattern)) for pattern in _ONE_OF_THESE[part])
