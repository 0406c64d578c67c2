"""`config.toml`: the arguments and settings that made an output folder, for `--config` to repeat."""

import inspect
import os
import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import tomlkit

from penjing import __version__
from penjing.core.folder import user_path, write_text
from penjing.core.packs import load_packs
from penjing.core.settings import flatten
from penjing.privacy.mask import mask_paths

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_DATA = ("inputs", "data", "valid", "news", "prices", "folders", "output", "matches", "runs")
_MAY_BE_PATHS = (
    *("model", "models", "teacher", "judge", "tokenizer", "encoder", "reader", "mix", "prompts", "reference_text"),
    *("against", "extra_packs"),
)
_BUILT_IN_FIRST = ("recipe", "policy", "packs", "tasks")
"""A bare word given for one of these is a built-in name, even if a file has that name too."""


def repeatable(command: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Have a command write its `config.toml` into its `output`, once it has finished."""

    @wraps(command)
    def recorded(*positional: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
        result = command(*positional, **named)
        call = inspect.signature(command).bind(*positional, **named)
        call.apply_defaults()
        if call.arguments["output"] is not None and os.environ.get("RANK", "0") == "0":
            write_text(user_path(call.arguments["output"]) / "config.toml", _document(command.__name__, call.arguments))
        return result

    return recorded


def _document(command: str, arguments: dict[str, Any]) -> str:
    document, settings = tomlkit.document(), tomlkit.table()
    document.add(tomlkit.comment(f"Written by Penjing {__version__}. Options on the command line overrule it."))
    document["command"] = command
    given = {name: value for name, value in arguments.items() if name != "settings"}
    for table, values in ((document, given), (settings, flatten(arguments.get("settings") or {}))):
        for name, value in values.items():
            if value is not None and not (isinstance(value, list | tuple) and not value):
                try:
                    table[name] = _written(name, value)
                except TypeError:
                    table.add(tomlkit.comment(f"`{name}` was a Python object, which no file can hold."))
    document["settings"] = settings
    return tomlkit.dumps(document)


def _written(name: str, value: Any) -> Any:
    """A path is written whole, with any private detail in it masked."""
    if isinstance(value, list | tuple):
        return [_written(name, item) for item in value]
    if isinstance(value, bool | int | float):
        return value
    if not isinstance(value, str | os.PathLike):
        raise TypeError
    text, key = os.fspath(value), name.rpartition(".")[2]
    if text.startswith(("http://", "https://")):
        return re.sub(r"(?<=://)[^/#]*@|\?[^#]*", "", text)  # Either part may hold a key.
    may_be_path = key in _MAY_BE_PATHS or (key in _BUILT_IN_FIRST and not text.isalnum())
    if (key in _DATA and not text.startswith("hf:")) or (may_be_path and text and os.path.exists(user_path(text))):  # noqa: PTH110
        return mask_paths([Path(os.path.abspath(user_path(text)))], load_packs(["privacy"]))[0]  # noqa: PTH100
    return text
