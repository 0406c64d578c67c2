"""Frozen, typed settings, and the `--set key=value` overrides that change them."""

import difflib
import hashlib
import tomllib
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.fields import FieldInfo

from penjing.core.errors import InputError

Overrides = Mapping[str, Any]
"""Dotted keys and their values, such as `{"dedup.semantic": False}`."""


class Settings(BaseModel):
    """Settings sit beside the code that reads them. The string under a field is its help text."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    @classmethod
    def fields(cls, prefix: str = "") -> Iterator[tuple[str, type["Settings"], FieldInfo]]:
        """Every dotted key, with the class that declares it."""
        for name, field in cls.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
                yield from field.annotation.fields(f"{prefix}{name}.")
            else:
                yield prefix + name, cls, field

    @classmethod
    def resolve(cls, overrides: Overrides | None = None) -> Self:
        known = {key: field for key, _, field in cls.fields()}
        tree: dict[str, Any] = {}
        for key, value in flatten(overrides or {}).items():
            if key not in known:
                nearest = difflib.get_close_matches(key, known, n=1, cutoff=0)
                hint = f"Did you mean '{nearest[0]}'?" if nearest else "This command has none."
                raise InputError(f"Unknown setting '{key}'. {hint}")
            if typing.get_origin(known[key].annotation) is tuple and isinstance(value, str | Path):
                value = [item.strip(" \"'") for item in str(value).strip("[]").split(",") if item.strip()]
            *sections, name = key.split(".")
            branch = tree
            for section in sections:
                branch = branch.setdefault(section, {})
            branch[name] = str(value) if isinstance(value, Path) else value
        try:
            return cls.model_validate(tree)
        except ValidationError as error:
            raise InputError(f"Setting {first_fault(error)}.") from None


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    return f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path}: not valid UTF-8 TOML: {error}.") from None


def fingerprint(*parts: object) -> str:
    """A short name for whatever a result depends on. The parts must have a stable `repr`."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
