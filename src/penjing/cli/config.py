"""`--config FILE`: an output folder's `config.toml` as the defaults of its command."""

from pathlib import Path
from typing import Any

from penjing.core.errors import InputError

_COMMANDS = {"train_tokenizer": ["tokenizer", "train"], "extend_tokenizer": ["tokenizer", "extend"]}


def with_config(arguments: list[str]) -> tuple[list[str], dict[str, Any] | None]:
    """The arguments, with the file's settings in front of those given; and the defaults for Typer."""
    arguments = [
        part for each in arguments for part in (each.split("=", 1) if each.startswith("--config=") else [each])
    ]
    if "--config" not in arguments[:-1]:
        return arguments, None
    from penjing.core.settings import flatten, read_toml

    place = arguments.index("--config")
    path, rest = Path(arguments[place + 1]), arguments[:place] + arguments[place + 2 :]
    defaults = read_toml(path / "config.toml" if path.is_dir() else path)
    name = str(defaults.pop("command", ""))
    words = _COMMANDS.get(name, [name.replace("_", "-")])
    if rest[: len(words)] != words:
        raise InputError(f"{path}: is for `penjing {' '.join(words)}`." if name else f"{path}: names no `command`.")
    settings = [
        f"--set={key}={','.join(map(str, value)) if isinstance(value, list) else value}"
        for key, value in flatten(defaults.pop("settings", {})).items()
    ]
    _check_and_shape(defaults, words, path)
    for word in reversed(words):
        defaults = {word: defaults}
    return [*words, *settings, *rest[len(words) :]], defaults


def _check_and_shape(defaults: dict[str, Any], words: list[str], path: Path) -> None:
    """Refuse an unknown key, and make a list of a single value where the command takes several."""
    from typer.main import get_command

    from penjing.cli.commands import app

    command: Any = get_command(app)
    for word in words:
        command = command.commands[word]
    known = {parameter.name: parameter for parameter in command.params}
    for key, value in defaults.items():
        if key not in known:
            raise InputError(f"{path}: `penjing {' '.join(words)}` has no option '{key}'.")
        if (known[key].multiple or known[key].nargs == -1) and not isinstance(value, list):
            defaults[key] = [value]
