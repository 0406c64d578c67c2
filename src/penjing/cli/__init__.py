"""The command line: parse, call, print."""

import os
import sys

from penjing.cli.commands import app
from penjing.core.errors import InputError, PenjingError, first_line
from penjing.core.progress import say


def main() -> None:
    """Exit with 0 when done, 2 for bad input or usage, and 1 for anything else."""
    for stream, encoding in ((sys.stdout, None if sys.stdout.isatty() else "utf-8"), (sys.stderr, None)):
        stream.reconfigure(encoding=encoding, errors="backslashreplace")  # type: ignore[union-attr]
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    try:
        app(prog_name="penjing")
    except PenjingError as error:
        say(f"penjing: {' '.join(str(error).splitlines())}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        say(
            f"penjing: {first_line(error)}. Mend that and run the same command again: it carries on from finished work."
        )
        sys.exit(1)
