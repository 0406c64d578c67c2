"""What a command returns."""

from dataclasses import dataclass, field, fields
from functools import partial
from html import escape
from typing import Any, ClassVar, NoReturn, dataclass_transform

_SHOWN_CHARACTERS = 300


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(field,))
class Result(dict[str, Any]):
    """Typed and frozen. It is also the dictionary that `--json` prints: `result.records` is `result["records"]`.

    Each subclass is a dataclass. The dictionary leaves out a field that is None by default and was not given, and
    any that is declared with `repr=False`.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        dataclass(cls, frozen=True, kw_only=True, eq=False, repr=False)

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if each.repr and not (value is None and each.default is None):
                dict.__setitem__(self, each.name, value)

    def _frozen(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("A result cannot be changed. Take a copy with dict(result).")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _frozen

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **{each.name: getattr(self, each.name) for each in fields(self)}), ()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={_short(value)}' for name, value in self.items())})"

    def _repr_html_(self) -> str:
        """A notebook shows this."""
        return f"<strong>{type(self).__name__}</strong>{_html(self, depth=3)}"


def _short(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…"


def _html(value: object, depth: int) -> str:
    if isinstance(value, dict) and depth:
        cell = 'style="text-align:left;vertical-align:top"'
        rows = [
            f"<tr><th {cell}>{escape(str(name))}</th><td {cell}>{_html(item, depth - 1)}</td></tr>"
            for name, item in value.items()
            if item not in ([], {})
        ]
        table = f"<table>{''.join(rows)}</table>"
        nested = depth < 3 and any(isinstance(item, dict) for item in value.values())
        return f"<details><summary>{len(rows)} entries</summary>{table}</details>" if nested else table
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return "<br>".join(map(escape, value))
    return f"{value:,}" if type(value) is int else escape(value if isinstance(value, str) else _short(value))
