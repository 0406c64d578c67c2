"""The command line: parse, call, print."""

import atexit
import gc
import json
import os
import sys

from penjing.cli.commands import app
from penjing.cli.config import with_config
from penjing.core.errors import AwaitingBatchError, InputError, PenjingError, first_line
from penjing.core.progress import say


def main() -> None:
    """Exit with 0 when done, 2 for bad input or usage, and 1 for anything else."""
    for stream, encoding in ((sys.stdout, None if sys.stdout.isatty() else "utf-8"), (sys.stderr, None)):
        stream.reconfigure(encoding=encoding, errors="backslashreplace")  # type: ignore[union-attr]
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    gc.set_threshold(100_000)  # Imports and parsing make many objects and little garbage.
    atexit.register(gc.freeze)
    try:
        arguments, defaults = with_config(_one_value_each(sys.argv[1:]))
        app(arguments, prog_name="penjing", default_map=defaults)
    except SystemExit as stop:
        if stop.code == 130:
            say("penjing: stopped. Run the same command again to carry on.")
        raise
    except AwaitingBatchError as waiting:
        print(json.dumps({"awaiting": [*map(str, waiting.files)]}) if "--json" in sys.argv else waiting)
    except PenjingError as error:
        say(f"penjing: {' '.join(str(error).splitlines())}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        say(
            f"penjing: {first_line(error)}. Mend that and run the same command again: it carries on from finished work."
        )
        sys.exit(1)


def _one_value_each(arguments: list[str]) -> list[str]:
    """Typer gives an option one value, so `MODEL --task a b` becomes `MODEL --task a --task b`."""
    if len(arguments) < 2 or arguments[1].startswith("-"):  # The arguments are yet to come.
        return arguments
    spread: list[str] = []
    for argument in arguments:
        if len(spread) > 1 and spread[-2] in ("--task", "--prices") and not argument.startswith("-"):
            spread.append(spread[-2])
        spread.append(argument)
    return spread
