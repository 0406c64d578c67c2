"""Errors that reach the user as one line: the place, the cause and the remedy."""

from importlib.util import find_spec


class PenjingError(Exception):
    """A failure with a known cause. The command exits with status 1."""


class InputError(PenjingError):
    """Bad input or usage. The command exits with status 2."""


def require_extra(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise InputError(f"This needs the '{extra}' extra. In Penjing's source folder, run: pip install '.[{extra}]'")


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
